"""A simulated federation cut up into a team's members."""

from dataclasses import replace

import numpy as np

from tailorfed.data.federation import Rows
from tailorfed.evaluate.outcome import Repeat
from tailorfed.evaluate.results import build_results
from tailorfed.evaluate.team_results import SiteScores, build_team_results, site_scores


def member(repeat, client):
    whole = repeat.federation
    splits = {
        name: Rows(rows.x[rows.of(client)], rows.y[rows.of(client)], np.array([0, rows.sizes[client]]))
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


def member_results(repeat, metric, client=0):
    clients = repeat.federation.clients
    team = {"name": "heart", "member": clients[client], "members": len(clients)}
    return build_results([member(repeat, client)], metric, {"team": team})


def sent(repeat, metric):
    """What each member tells, after a trip through JSON."""
    return {
        name: SiteScores.model_validate_json(site_scores(member(repeat, i), metric).model_dump_json())
        for i, name in enumerate(repeat.federation.clients)
    }


def team_results(repeat, metric, sites=None):
    whole = repeat.federation
    splits = whole.train, whole.val, whole.test
    sizes = {name: tuple(rows.sizes[i] for rows in splits) for i, name in enumerate(whole.clients)}
    outcomes = {name: replace(of, val_outputs=None, test_outputs=None) for name, of in repeat.outcomes.items()}
    about = {"team": {"name": "heart", "members": len(whole.clients)}}
    return build_team_results(sites or sent(repeat, metric), sizes, outcomes, whole.schema, metric, about)
