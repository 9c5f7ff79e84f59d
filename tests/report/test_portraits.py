"""What a method shows of each client, from its hooks to results.json and the page."""

import base64
import io
import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from PIL import Image

import tailorfed
from tailorfed.methods import FedCP, Method, Record
from tailorfed.models.analysis.occlusion import occlusion_maps

OPTIONS = {"rounds": 3, "quiet": True, "baselines": False, "executor": "reference", "model": "mlp:4"}
NAMES = ("<b>a</b>", "b")


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    clients = {name: (random.random((20, 1, 8, 8), np.float32), np.arange(20) % 2) for name in NAMES}
    return tailorfed.load(clients)


@pytest.fixture(scope="module")
def fedcp(data):
    return tailorfed.run(data, FedCP(images=2), **OPTIONS)


def images_in(result):
    page = (result.path / "report.html").read_text(encoding="utf-8")
    found = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="(\w+),', page)
    return [(kind, np.asarray(Image.open(io.BytesIO(base64.b64decode(content))))) for content, kind in found]


def test_the_personal_share_is_that_of_the_final_model_on_the_training_rows(data, fedcp):
    train, shares = data.prepare(0).train, fedcp.results["methods"]["fedcp"]["shown"]["personal_share"]["clients"]
    for number, name in enumerate(fedcp.clients):
        model = fedcp.model(name)
        features = model[:-1](torch.from_numpy(train.x[train.of(number)]))
        halves = model.head.policy(features * model.head.context).unflatten(1, (2, -1))
        assert shares[name] == pytest.approx(halves.softmax(1)[:, 0].mean().item(), abs=1e-6)


def test_the_page_shows_training_images_only_and_names_as_text(data, fedcp):
    images, train = images_in(fedcp), data.prepare(0).train
    assert [kind for kind, _ in images] == ["image", "image", "global", "global", "personal", "personal"] * 2
    for at, pixels in enumerate(pixels for kind, pixels in images if kind == "image"):
        assert np.abs(train.x[train.of(at // 2), 0] - pixels / 255).max(axis=(1, 2)).min() < 0.06
    assert NAMES[0] not in (fedcp.path / "report.html").read_text(encoding="utf-8")


def test_images_can_be_kept_out(data):
    result = tailorfed.run(data, FedCP(images=0), **OPTIONS)
    assert not images_in(result)
    assert list(result.results["methods"]["fedcp"]["shown"]) == ["personal_share"]


def test_covering_finds_the_pixel_that_a_score_reads():
    image = torch.zeros(8, 8)
    image[2, 5], image[6, 1] = 3, 1
    first, second = occlusion_maps(lambda x: torch.stack([x[:, 2, 5], -2 * x[:, 6, 1]], dim=1), image)
    assert (first[2, 5], first[2, 6], first[6, 1], first.max()) == (3, 1.5, 0, 3)
    assert (second[6, 1], second[2, 5]) == (-2, 0)


@dataclass(frozen=True)
class Counting(Method):
    shows: ClassVar = {"rounds": "How often it trained.", "seat": "Its place on the server."}

    def init_client(self, c):
        return super().init_client(c).but(rounds=torch.tensor(0))

    def finish(self, state, work, down, c):
        return super().finish(state.but(rounds=state.rounds + 1), work, down, c)

    def send_each(self, server, clients, s):
        return Record(hundreds=100 * clients)

    def pictures(self, server, s):
        return {"seat": torch.arange(s.problem.clients) / 2}

    def client_numbers(self, net, state, down, c):
        return {"rounds": state.rounds + down.hundreds}


def test_numbers_come_from_the_state_and_the_message_of_the_round_that_was_kept(data):
    entry = tailorfed.run(data, Counting(), **OPTIONS | {"rounds": 12, "lr": 1.0}).results["methods"]["counting"]
    kept = entry["selected_round"]
    assert kept < 12
    assert list(entry["shown"]["rounds"]["clients"].values()) == [kept, kept + 100]
    assert list(entry["shown"]["seat"]["clients"].values()) == [0, 0.5]
