"""Made-up hospital files with personal facts planted in them, and the means to look for those facts.

It also runs under the release at commit 0aa2da3: see privacy/release_messages/record.py.
"""

import hashlib
import itertools
import json
import re
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import safetensors.numpy

PEOPLE, VISITS = 40, 4  # at each site, and of each person
OF_ONE, OF_FOUR = "fibrodysplasia ossificans", "erdheim chester disease"
LONE = 17  # the row of site a whose `lab` is empty
MEASURED = ["weight", "bp", "chol"]


def planted_sites():
    """A table for each site, with both targets: `cost` and `readmitted`."""
    random, sites = np.random.RandomState(0), {}  # its stream never changes, and the fixture depends on it
    for number, site in enumerate("abc"):
        people = pd.DataFrame(
            {
                "Nachname": [f"Madeup{site.upper()}{person:02}son" for person in range(PEOPLE)],
                "ssn": [f"000-1{number}-{serial}" for serial in random.choice(range(1000, 10**4), PEOPLE, False)],
                "dob": pd.to_datetime(-random.choice(range(2001, 14_000, 2), PEOPLE, False), unit="D").astype(str),
                "salary": random.randint(30_000, 90_000, PEOPLE) + 0.25,
                "diagnosis": random.choice(["asthma", "diabetes", "angina"], PEOPLE),
            }
        )
        people.loc[[1, 2] if site == "a" else [1], "diagnosis"] = OF_FOUR
        if site == "a":
            people.loc[0, "diagnosis"] = OF_ONE
        rows = people.loc[people.index.repeat(VISITS)].reset_index(drop=True)
        for name, mean, spread in (("weight", 78, 14), ("bp", 130, 18), ("chol", 210, 35), ("lab", 4.5, 1.2)):
            rows[name] = random.normal(mean, spread, len(rows)).round(1)
        if site == "a":
            rows.loc[LONE, [*MEASURED, "lab"]] = 103.7, 98.2, 271.4, np.nan
        risk = (rows.weight - 78) / 14 + (rows.bp - 130) / 18 + random.normal(0.3 * number, 0.7, len(rows))
        sites[site] = rows.assign(cost=(3000 + 600 * risk).round(), readmitted=np.where(risk > 0, "yes", "no"))
    return sites


def write_planted(folder, target):
    folder.mkdir(parents=True, exist_ok=True)
    other = {"cost": "readmitted", "readmitted": "cost"}[target]
    for site, rows in planted_sites().items():
        rows.drop(columns=other).to_csv(folder / f"{site}.csv", index=False)
    return {site: folder / f"{site}.csv" for site in "abc"}


def record_messages(folder):
    """A coordinator's prelude. It keeps every body that comes in, every order, and each round's mean under `auto`."""
    from starlette.requests import Request

    from tailorfed.methods import Auto
    from tailorfed.network.transport.task_queue import TaskQueue

    stream, post, update, numbers = Request.stream, TaskQueue.post, Auto.update, itertools.count()
    folder.mkdir(exist_ok=True)

    async def recorded_stream(request):
        sender = hashlib.sha256(request.headers.get("authorization", "").encode()).hexdigest()[:8]
        with (folder / f"from-{sender}-{next(numbers):06}").open("wb") as file:
            async for chunk in stream(request):
                file.write(chunk)
                yield chunk

    def recorded_post(task_queue, orders):
        for posted in list(orders.values())[:1]:
            (folder / f"order-{posted.id}").write_bytes(b"".join(posted.payload))
        post(task_queue, orders)

    def recorded_update(auto, server, replies, s):
        arrays = {f"sent/{key}": own.shared.numpy() for key, own in vars(server.training).items()}
        arrays |= {f"mean/{key}": own.numpy() for key, own in vars(replies.shared).items()}
        arrays |= {f"sums/{key}": own.numpy() for key, own in vars(replies.sums).items()}
        save_arrays(arrays, folder / f"mean-{s.round:04}")
        return update(auto, server, replies, s)

    Request.stream, TaskQueue.post, Auto.update = recorded_stream, recorded_post, recorded_update


def record_with_survey(folder):
    """It also keeps each question of the survey with its total, which the coordinator has once the masks cancel."""
    from tailorfed.data.survey.inquiry import Interview

    receive = Interview.receive

    def recorded(interview, total, noise=0.0):
        number = len(list(folder.glob("question-*")))
        (folder / f"question-{number:03}").write_text(interview.question.model_dump_json())
        save_arrays({"total": total}, folder / f"total-{number:03}")
        receive(interview, total, noise)

    record_messages(folder)
    Interview.receive = recorded


def save_arrays(arrays, path):
    safetensors.numpy.save_file({name: np.array(own, order="C") for name, own in arrays.items()}, path)


def read_parcel(path):
    """Its message and its arrays, or None for any other file."""
    content = path.read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, ValueError):
        return None
    about = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    return about.get("message", ""), arrays


def open_uploads(folder):
    """By sender: for each round, the weights that `auto` sent and those that came back, by candidate."""
    found = {}
    for path in sorted(folder.glob("from-*")):
        message, arrays = read_parcel(path) or ("", {})
        if uploads := {name.split("/")[-1]: own for name, own in arrays.items() if "auto/reply/shared/" in name}:
            sent = read_parcel(folder / f"order-{json.loads(message)['order']}")[1]
            pairs = {key: (sent[f"auto/shared/{key}"], own) for key, own in uploads.items()}
            found.setdefault(path.name.split("-")[1], []).append(pairs)
    return found


def mean_uploads(folder):
    """As `open_uploads` for one sender, with the team's mean in its place."""
    rounds = (read_parcel(path)[1] for path in sorted(folder.glob("mean-*")))
    return [
        {name[5:]: (own[f"sent/{name[5:]}"], mean) for name, mean in own.items() if name.startswith("mean/")}
        for own in rounds
    ]


def linear_exchanges(rounds, pulls):
    """Each pull, weights sent and weights uploaded, of the fit on all rows. `pulls` are the candidates' lam by key."""
    found = [(pull, *(side[0] for side in own[key])) for key, pull in pulls.items() for own in rounds if key in own]
    return {name: np.array(own) for name, own in zip(("pull", "sent", "upload"), zip(*found, strict=True), strict=True)}


def recovered_rows(pull, sent, upload):
    """For each input, the encoded row and target of the one person who sets it, if the uploads are exact solves.

    A solve u has C u - b = pull (w - u), with C = 2 X'X and b = 2 X'y. Least squares gives C and b, row by row. The
    row of an input that one person sets is a multiple of that person's inputs, the bias's 1, and target.
    """
    sent, upload = sent.astype(np.float64), upload.astype(np.float64)
    known = np.column_stack([upload, -np.ones(len(upload))])
    rows = np.linalg.lstsq(known / pull[:, None], (sent - upload)[:, :-1], rcond=None)[0].T
    rows = rows[rows[:, -2] != 0]  # an input that nobody here sets
    return np.delete(rows / rows[:, [-2]], -2, axis=1)


def recovery_error(exchanges, schema):
    """How near the best recovered row comes to the patient with the empty cell, in standard deviations.

    `schema` has the inputs' `names`, and `scalings` with the centre and scale of each measured column and of `cost`.
    """
    patient, names = planted_sites()["a"].loc[LONE], [*schema["names"], "cost"]
    truth = [(patient[name] - center) / scale for name, (center, scale) in schema["scalings"].items()]
    guesses = recovered_rows(**exchanges)[:, [names.index(name) for name in schema["scalings"]]]
    return float(np.abs(guesses - truth).max(axis=1).min())


def scalings_of(schema):
    columns = {column.name: column for column in schema.inputs.columns}
    scalings = {name: (columns[name].scalings[0].center, columns[name].scalings[0].scale) for name in MEASURED}
    names = [name for column in columns.values() for name in column.feature_names]
    return {"names": names, "scalings": scalings | {"cost": (schema.target_mean, schema.target_scale)}}


def facts_in(*folders):
    """The kinds of planted facts that any file under these folders holds, each with a file that holds it."""
    people = pd.concat(planted_sites().values()).drop_duplicates("ssn")
    words = {
        "surname": people.Nachname,
        "ssn": people.ssn,
        "rare diagnosis": [OF_ONE, OF_FOUR],
        "birth date": people.dob,
    }
    patterns = {kind: re.compile("|".join(map(re.escape, own)).lower().encode()) for kind, own in words.items()}
    days = (pd.to_datetime(people.dob) - pd.Timestamp(0)).dt.days.to_numpy()
    numbers = {"birth date": np.concatenate([days, days * 86_400]), "salary": people.salary.to_numpy()}
    found = {}
    for path in (path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file()):
        for content in _contents(path):
            if isinstance(content, bytes):
                content = content.lower()
                found |= {kind: path for kind, pattern in patterns.items() if pattern.search(content)}
                found |= {"lone empty cell": path} if b"lab (missing)" in content else {}
                content = np.array(re.findall(rb"(?<![\w.])-?\d{4,10}(?:\.\d+)?(?![\w.])", content), np.float64)
            found |= {kind: path for kind, own in numbers.items() if np.isin(content, own).any()}
    return found


def _contents(path):
    """Texts and arrays of numbers."""
    content = path.read_bytes()
    if payload := read_parcel(path):
        yield payload[0].encode()
        for array in payload[1].values():
            yield from _of_array(array)
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            yield from map(archive.read, archive.namelist())
    else:
        yield content
    if content.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(path)) as database:
            yield "\n".join(database.iterdump()).encode()


def _of_array(array):
    """The survey spells a name as the sum of its bytes over the members that have it. Words are in fixed point."""
    values = array.ravel()
    if array.dtype == np.int64:
        values = np.concatenate([values[np.abs(values) < 2**32], values[values % 2**30 == 0] / 2**32])
    values = values[(values != 0) & (values * 4.0 == np.rint(values * 4.0))]  # every planted number is in quarters
    yield values
    for members in (1, 2, 3):
        letters = values / members
        yield np.where((letters % 1 == 0) & (letters > 0) & (letters < 128), letters, 0).astype(np.uint8).tobytes()
