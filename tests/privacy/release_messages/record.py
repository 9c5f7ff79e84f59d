"""Makes this folder's fixture: what a coordinator of the release got from members with the planted files.

    mkdir release && git archive 0aa2da3 | tar -x -C release
    PYTHONPATH=release/src:release/tests:tests python tests/privacy/release_messages/record.py

`acceptance.json` is what site a sent on joining. `linear.safetensors` has the weights that `auto`'s linear candidates
sent to it and got back, in a team that dropped the two identifiers, and `schema.json` says what those weights mean.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import planted
from federations import Coordinator

from tailorfed.data.schema import Schema
from tailorfed.methods.auto.candidate_set import key_of

HERE = Path(__file__).parent
PULLS = {key_of(1): 20, key_of(4): 2, key_of(5): 200}


def record(folder):
    files, wire = planted.write_planted(folder / "sites", "cost"), folder / "wire"
    coordinator = Coordinator(folder, prelude=partial(planted.record_messages, wire))
    try:
        coordinator.team("create", "whole", "--target", "cost")
        coordinator.join_all("whole", {"a": files["a"]})
        (acceptance,) = (path for path in wire.glob("from-*") if b"profile" in path.read_bytes())
        (HERE / "acceptance.json").write_bytes(acceptance.read_bytes())
        coordinator.executor = "auto"
        coordinator.train("dropped", files, "--target", "cost", "--drop", "Nachname,ssn", "--rounds", 20)
        charter = json.loads(coordinator.home.execute("SELECT content FROM charters").fetchone()[0])
    finally:
        coordinator.close()
    schema = planted.scalings_of(Schema.model_validate(charter["agreed_schema"]))
    each = [planted.linear_exchanges(rounds, PULLS) for rounds in planted.open_uploads(wire).values()]
    print("Errors of the recovery, by member:", [planted.recovery_error(own, schema) for own in each])
    planted.save_arrays(min(each, key=lambda own: planted.recovery_error(own, schema)), HERE / "linear.safetensors")
    (HERE / "schema.json").write_text(json.dumps(schema, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
