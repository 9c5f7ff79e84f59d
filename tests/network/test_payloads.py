"""The wire format, against the safetensors library's own reader and writer."""

import numpy as np
import pytest
import safetensors.torch
import torch

from tailorfed.core.tensors.record import Net, Record
from tailorfed.core.tensors.tree import flatten, paths
from tailorfed.core.tensors.weights import Weights
from tailorfed.errors import InputError
from tailorfed.network.credentials import Address, Invitation, new_secret
from tailorfed.network.payloads import Payload, TensorSpec, open_payload

TYPES = [torch.float32, torch.float64, torch.float16, torch.int64, torch.int8, torch.uint8, torch.bool]
NAMES = ["w", "head.bias", "ditto[lam=0.1]", "<b>", "zürich", '"', "7"]


def random_tree(chance, depth=0):
    if depth and (depth == 3 or chance.random() < 0.6):
        shape = chance.integers(0, 5, chance.integers(0, 4)).tolist()
        tensor = torch.tensor(chance.normal(size=shape) * 9).to(TYPES[chance.integers(len(TYPES))])
        return tensor.transpose(0, -1) if tensor.dim() and chance.random() < 0.5 else tensor
    fields = {str(name): random_tree(chance, depth + 1) for name in chance.choice(NAMES, chance.integers(4), False)}
    return (Record, Net, lambda **own: Weights(own))[chance.integers(3)](**fields)


def written(payload, path):
    path.write_bytes(b"".join(payload))
    return path


def test_any_tree_comes_back_as_it_was(tmp_path):
    for seed in range(150):
        tree = random_tree(np.random.default_rng(seed))
        payload, (tensors, layout) = Payload('{"é": 1}', tree), flatten(tree)
        opened = open_payload(written(payload, tmp_path / "p"))
        assert payload.size == (tmp_path / "p").stat().st_size <= TensorSpec.of(tree).size + 2000
        assert opened.message == '{"é": 1}'
        for read in (opened.tree(), open_payload(b"".join(payload)).tree_of(TensorSpec.of(tree))):
            assert flatten(read).layout == layout
            torch.testing.assert_close(list(flatten(read).tensors), list(tensors), atol=0, rtol=0)
        theirs = safetensors.torch.load_file(tmp_path / "p")
        torch.testing.assert_close(theirs, dict(zip(paths(layout), tensors, strict=True)), atol=0, rtol=0)


def test_a_large_tensor_goes_in_small_pieces(tmp_path):
    tree = Record(w=torch.arange(1_500_000.0))
    assert max(map(len, Payload("{}", tree))) < 2**21 < tree.w.nbytes
    assert torch.equal(open_payload(written(Payload("{}", tree), tmp_path / "p")).tree().w, tree.w)


def test_a_cut_or_changed_parcel_is_refused_or_still_of_its_form(tmp_path):
    tree = Record(reply=Weights({"w": torch.ones(3, 2), "n": torch.tensor(4)}))
    whole, chance, refused = b"".join(Payload("{}", tree)), np.random.default_rng(0), 0
    for end in range(len(whole)):
        (tmp_path / "p").write_bytes(whole[:end])
        for source in (tmp_path / "p", whole[:end]):
            with pytest.raises(ValueError, match="no whole payload"):
                open_payload(source)
    for _ in range(500):
        changed = bytearray(whole)
        changed[chance.integers(len(whole))] = chance.integers(256)
        try:
            assert TensorSpec.of(open_payload(bytes(changed)).tree_of(TensorSpec.of(tree))) == TensorSpec.of(tree)
        except ValueError:
            refused += 1
    assert refused > 100


def test_a_type_that_numpy_lacks_is_refused(tmp_path):
    about = {"format": "1", "message": "{}", "layout": "null"}
    safetensors.torch.save_file({"w": torch.ones(2, dtype=torch.bfloat16)}, tmp_path / "p", about)
    for source in (tmp_path / "p", (tmp_path / "p").read_bytes()):
        with pytest.raises(ValueError, match="no whole payload"):
            open_payload(source)


def test_an_invitation_survives_mail_and_says_when_it_did_not():
    invitation = Invitation(Address("https://[::1]:8443", "ab" * 32), new_secret())
    text = invitation.text()
    assert Invitation.parse(f" '{text[:50]}\r\n {text[50:]}' ") == invitation
    assert invitation.secret not in repr(invitation)
    for end in range(len(text) - 1):
        with pytest.raises(InputError, match="invitation"):
            Invitation.parse(text[:end])
    with pytest.raises(InputError, match="Upgrade"):
        Invitation.parse(text.replace("tailorfed1", "tailorfed2"))
