"""A simulated federation cut up into a team's members."""

from dataclasses import replace

import numpy as np
from evaluate.as_json import build_results, build_team_results, open_scores

from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.team.member_scores import OpenScores, score_sums, team_gains


def member(repeat, client):
    whole = repeat.federation
    splits = {
        name: rows.take(np.arange(len(rows))[rows.of(client)], np.array([0, rows.sizes[client]]))
        for name, rows in (("train", whole.train), ("val", whole.val), ("test", whole.test))
    }
    outcomes = {
        name: outcome
        if outcome.error
        else replace(
            outcome,
            val_outputs=outcome.val_outputs[whole.val.of(client)],
            test_outputs=outcome.test_outputs[whole.test.of(client)],
        )
        for name, outcome in repeat.outcomes.items()
    }
    return Repeat(repeat.seed, replace(whole, clients=(whole.clients[client],), **splits), outcomes)


def labels_of(repeat):
    return [name for name, outcome in repeat.outcomes.items() if outcome.error is None]


def hidden_total(repeat, metric, members=None):
    members = members or [member(repeat, i) for i in range(len(repeat.federation.clients))]
    return sum(score_sums(own, metric, labels_of(repeat)) for own in members)


def member_results(repeat, metric, client=0, total=None):
    clients = repeat.federation.clients
    team = {"name": "heart", "member": clients[client], "members": len(clients)}
    gains = team_gains(total, metric, repeat.federation.schema, labels_of(repeat))
    return build_results([member(repeat, client)], metric, {"team": team}, team_gains=gains, counted=True)


def team_results(repeat, metric, keeping=(), **changed):
    """The members in `keeping` tell nothing openly. `changed` are arguments of `build_team_results`."""
    whole = repeat.federation
    total = changed.pop("total") if "total" in changed else hidden_total(repeat, metric)
    members = dict.fromkeys(whole.clients)
    for i, name in enumerate(whole.clients):
        if name not in keeping and (told := open_scores(member_results(repeat, metric, i, total), member(repeat, i))):
            members[name] = OpenScores.model_validate_json(told.model_dump_json())
    sizes = [len(rows) for rows in (whole.train, whole.val, whole.test)]
    outcomes = {name: replace(of, val_outputs=None, test_outputs=None) for name, of in repeat.outcomes.items()}
    about = {"team": {"name": "heart", "members": len(whole.clients)}}
    return build_team_results(
        total, members, sizes, outcomes, whole.schema, metric, about, split=whole.split, **changed
    )
