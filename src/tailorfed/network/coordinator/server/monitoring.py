"""The metrics that Prometheus can read from a coordinator."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.status import team_status
from tailorfed.network.coordinator.records.teams import all_teams


class Counters:
    def __init__(self, home: Home) -> None:
        self.registry = CollectorRegistry()
        self.requests = Counter("tailorfed_requests", "Requests, by status", ["status"], registry=self.registry)
        self.uploads = Counter("tailorfed_uploads", "Members' uploads, by outcome", ["outcome"], registry=self.registry)
        ProcessCollector(registry=self.registry)
        self.registry.register(_Teams(home))


class _Teams(Collector):
    def __init__(self, home: Home) -> None:
        self._home = home

    def collect(self) -> Iterator[Metric]:
        states = GaugeMetricFamily(
            "tailorfed_team_state", "1 for the state that a team is in", labels=["team", "state"]
        )
        rounds = GaugeMetricFamily("tailorfed_team_round", "Rounds done", labels=["team"])
        members = GaugeMetricFamily("tailorfed_team_members", "Members that are so", labels=["team", "standing"])
        for team in all_teams(self._home):
            status = team_status(self._home, team)
            states.add_metric([team.name, team.state], 1)
            rounds.add_metric([team.name], status["round"])
            for condition in ("joined", "online", "awaited"):
                members.add_metric([team.name, condition], sum(member[condition] for member in status["members"]))
        yield from (states, rounds, members)
