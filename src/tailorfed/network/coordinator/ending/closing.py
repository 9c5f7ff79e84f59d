"""The end of training: the members' scores are summed, each gets its last order, and the team's report is written."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tailorfed.clients.faults import MethodError
from tailorfed.core.quorum import replies_needed
from tailorfed.core.record import Record
from tailorfed.core.search import SEARCH
from tailorfed.data.federation import SplitDescription
from tailorfed.data.owners import natural_key
from tailorfed.engine.server import MethodServer
from tailorfed.evaluate.results.groups import GROUP
from tailorfed.evaluate.team.member_scores import team_gains
from tailorfed.evaluate.team.totals import build_team_results
from tailorfed.experiment.results.protection_results import add_protection
from tailorfed.experiment.training.provenance import about_run
from tailorfed.network.coordinator.campaign import Campaign
from tailorfed.network.coordinator.ending.final_scores import from_format_1, stored_form, sum_final_scores, told_openly
from tailorfed.network.coordinator.records.progress import FinalScores
from tailorfed.network.coordinator.records.status import team_curves
from tailorfed.network.coordinator.records.teams import OVER, move, teams_with_news
from tailorfed.network.endings import outcome_of
from tailorfed.network.payloads import Payload, TensorSpec
from tailorfed.network.protocol import Ending, Instruction, InstructionKind, Part, Point, Received
from tailorfed.network.transport.floor import inner_rounds
from tailorfed.network.transport.gathering import gather
from tailorfed.network.transport.replies import MESSAGE_BYTES, messages_for, open_reply
from tailorfed.network.transport.task_queue import Posted
from tailorfed.privacy.row_scores import noisy_tallies
from tailorfed.report.page import render_report
from tailorfed.store.files import write_atomically, write_json


class Closing:
    def __init__(self, c: Campaign) -> None:
        self._c = c
        self._pictures = {}
        progress = c.progress
        curves = team_curves(c.home, c.team.id)
        self._downs: dict[str, dict[int, Record]] = {}
        self._marks = {}
        for label in c.labels:
            done = progress.starts or progress.round * inner_rounds(c.plans[label])
            mark = self._marks[label] = progress.tracks[label].kept or c.mark(label, done)
            with c.failing(label):
                side = MethodServer(c.plans[label])
                held = c.ledger.held_at(mark.step)
                turn = int(held[label].state.version) if c.is_asynchronous(label) else mark.done
                downlink = side.downlink(c.server(label, held), turn + 1)
                self._downs[label] = messages_for(downlink, list(range(len(progress.seats))))
                with suppress(MethodError):
                    self._pictures[label] = side.pictures(c.server(label, held), turn)
        self._endings = {
            label: Ending(error=track.error)
            if track.error
            else Ending(
                rounds=progress.round,
                selected_round=self._marks[label].round,
                curve=[Point(**point) for point in curves.get(label, [])],
                seconds=progress.seconds,
                bytes_up=track.bytes_up,
                bytes_down=track.bytes_down,
            )
            for label, track in progress.tracks.items()
        }

    def run(self) -> None:
        """Once the team is over this is called again whenever a member comes back late for its models."""
        c = self._c
        home = self._c.home
        seats = self._c.progress.seats
        with home.transaction():
            for seat in seats:
                home.execute("INSERT OR IGNORE INTO scores (tenure) VALUES (?)", seat.member_id)
            move(home, c.team.id, ["running", "paused"], "finishing", "coordinator")
        told = self._told()
        if c.progress.final is None:
            c.progress.final = final = self._sum_scores(told)
            if 0 < len(final.seats) < len(seats):
                c.progress.notes.append(
                    f"The team's total test scores are of {len(final.seats)} of its {len(seats)} members. The others "
                    "were away or had no scores when those were added up, or were too few to keep theirs hidden."
                )
            c.commit()
        if c.registry.team.state in OVER and c.team.id in teams_with_news(home):
            self._report()  # without waiting for others that are still to come
        instructions = {
            seat.member_id: self._last_order(number) for number, seat in enumerate(seats) if seat.member_id not in told
        }
        c.task_queue.post(instructions)
        needed = partial(self._needed, sum(map(c.registry.belongs, told)))
        gather(
            c.task_queue, c.registry, dict.fromkeys(instructions, 1), needed, None
        )  # writing models is no round: no deadline
        self._report()
        was_cut_short = c.progress.round < (c.settings.training.rounds or 0) and c.registry.team.state == "stopping"
        move(home, c.team.id, ["finishing", "stopping"], "stopped" if was_cut_short else "finished", "coordinator")
        c.task_queue.tidy()

    def _needed(self, earlier: int, asked: int) -> int:
        """`earlier` members have answered before a restart."""
        c = self._c
        if c.registry.team.state in (*OVER, "stopping"):
            return 0
        return replies_needed(c.settings.scheduling.quorum, asked + earlier) - earlier

    def _sum_scores(self, told: dict[str, str]) -> FinalScores:
        c = self._c
        labels = list(self._downs)
        seats = list(enumerate(self._c.progress.seats))
        if told:
            return from_format_1(
                c, labels, {number: told[seat.member_id] for number, seat in seats if seat.member_id in told}
            )
        id = f"{c.progress.step}.f"
        instructions = {
            number: self._order(number, id, "score") for number, seat in seats if c.registry.belongs(seat.member_id)
        }
        return sum_final_scores(c, labels, instructions, partial(self._needed, 0))

    def _told(self) -> dict[str, str]:
        """The scores that are in, by tenure."""
        query = "SELECT content FROM scores WHERE tenure = ?"
        found = {
            seat.member_id: self._c.home.execute(query, seat.member_id).fetchone()[0] for seat in self._c.progress.seats
        }
        return {member_id: content for member_id, content in found.items() if content is not None}

    def _order(self, seat: int, id: str, kind: InstructionKind, **more: Any) -> tuple[Instruction, Record]:
        progress = self._c.progress
        parts = {
            label: Part(base=self._marks[label].states.get(seat), done=self._marks[label].done) for label in self._downs
        }
        instruction = Instruction(
            id=id,
            kind=kind,
            round=progress.round,
            parts=parts,
            hold=self._c.hold_for(seat),
            endings=self._endings,
            members=len(progress.seats),
            **more,
        )
        return instruction, Record(**{label: own[seat] for label, own in self._downs.items()})

    def _last_order(self, seat: int) -> Posted:
        c = self._c
        final = self._final
        gains = team_gains(self._total(), c.metric, c.schema, final.labels)
        instruction, downs = self._order(
            seat, str(c.progress.step), "finish", gains=gains, is_counted=seat in final.seats
        )
        payload = Payload(instruction.model_dump_json(exclude_defaults=True), downs)
        most = MESSAGE_BYTES * (len(self._endings) + 1)
        keep = partial(self._keep, c.progress.seats[seat].member_id, instruction)
        return Posted(instruction.id, payload, most, partial(self._scores, instruction), keep)

    @property
    def _final(self) -> FinalScores:
        assert self._c.progress.final
        return self._c.progress.final

    def _total(self) -> np.ndarray | None:
        """Of the members' `score_sums`."""
        return None if self._final.total is None or self._final.is_noisy else np.array(self._final.total)

    def _noisy_tallies(self) -> dict[str, np.ndarray] | None:
        c = self._c
        final = self._final
        if final.total is None or not final.is_noisy:
            return None
        return noisy_tallies(np.array(final.total), c.plans, c.metric, c.schema)

    def _keep(self, member_id: str, instruction: Instruction, received: Received) -> None:
        """Before the acknowledgement, on which the member ends for good."""
        statement = "UPDATE scores SET content = ?, is_news = 1 WHERE tenure = ? AND content IS NULL"
        self._c.home.execute(statement, self._scores(instruction, received), member_id)

    def _scores(self, instruction: Instruction, received: Received) -> str:
        reply, opened = open_reply(received, instruction)
        opened.tree_of(TensorSpec.record({}))
        return stored_form(self._c, reply.scores)

    def _totals(self) -> tuple[tuple[int, int, int], SplitDescription]:
        """The team's training, validation and test rows, and what its split stands for."""
        progress = self._c.progress
        if progress.totals is None:
            train, val, test = np.sum([seat.sizes for seat in progress.seats], axis=0).tolist()
            return (train, val, test), SplitDescription()
        return progress.totals.rows, SplitDescription(**progress.totals.split)

    def _report(self) -> None:
        c = self._c
        progress = self._c.progress
        seats = sorted(progress.seats, key=lambda seat: natural_key(seat.name))
        scores = self._told()
        told = {seat.name: told_openly(c, self._final.labels, scores.get(seat.member_id)) for seat in seats}
        outcomes = {
            label: outcome_of(ending, c.plans[label].method.settings()) for label, ending in self._endings.items()
        }
        instruction = [progress.seats.index(seat) for seat in seats]
        for label, own in self._pictures.items():
            shown = own if SEARCH in own else {GROUP: own[GROUP][instruction]} if GROUP in own else {}
            outcomes[label] = replace(outcomes[label], pictures=shown)
        about = about_run(c.settings.but(model=(c.team.task.model,)), "its members' own")
        rows, split = self._totals()
        results = build_team_results(
            self._total(),
            told,
            rows,
            outcomes,
            c.schema,
            c.metric,
            about | {"rounds": progress.round, "team": {"name": c.team.name, "members": len(seats)}},
            progress.notes,
            [*progress.warnings, *c.troubles()],
            split,
            self._noisy_tallies(),
        )
        add_protection(
            results, c.settings, c.plans, dict.fromkeys(c.plans, c.rounds_charged), c.hiding.summary(c.settings)
        )
        maps = {label: own["collaboration"] for label, own in self._pictures.items() if "collaboration" in own}
        pictures = {label: {"collaboration": own[instruction][:, instruction]} for label, own in maps.items()}
        write_json(c.folder / "results.json", results)
        write_atomically(c.folder / "report.html", render_report(results, pictures))
        entries = {label: entry["clients"] for label, entry in results["methods"].items() if entry["status"] == "ok"}
        test = {
            seat.member_id: {label: own[seat.name] for label, own in entries.items()}
            for seat in seats
            if told[seat.name]
        }
        groups = {label: entry["groups"] for label, entry in results["methods"].items() if "groups" in entry}
        c.show(test=test, best_method=results["best_method"], groups=groups)
        with c.home.transaction():
            for member_id in scores:
                c.home.execute("UPDATE scores SET is_news = 0 WHERE tenure = ?", member_id)
