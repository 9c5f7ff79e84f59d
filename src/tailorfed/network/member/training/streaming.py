"""A member's side of the orders in a team that follows a stream, done by the simulator's own learner."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np
import torch

from tailorfed.clients.contract import Downlink
from tailorfed.clients.faults import MethodError
from tailorfed.clients.passing import kept_apart
from tailorfed.core.architecture import Architecture
from tailorfed.core.plan import Plan
from tailorfed.core.record import Record
from tailorfed.core.tree import map_leaves
from tailorfed.data.federation import Federation, Rows
from tailorfed.evaluate.outcome import Outcome, Repeat
from tailorfed.execute.job import Executor
from tailorfed.experiment.planning import method_list as roster
from tailorfed.experiment.streams import planning
from tailorfed.experiment.streams.result import publish, stream_results
from tailorfed.experiment.streams.settings import FORMAT
from tailorfed.experiment.training import provenance
from tailorfed.network.member.outgoing.outlet import Outlet
from tailorfed.network.member.setup import Setup
from tailorfed.network.member.store.work import WorkStore
from tailorfed.network.member.training.growing_file import GrowingFile
from tailorfed.network.payloads import Payload
from tailorfed.network.protocol import Instruction, Part
from tailorfed.network.terms import Terms
from tailorfed.report.stream_words import alarm_words
from tailorfed.store import run_folder
from tailorfed.store.files import write_atomically, write_json
from tailorfed.store.models import ModelWriter
from tailorfed.streams.client import StreamingClient
from tailorfed.streams.concepts import Arrival, Intake
from tailorfed.streams.results import LAST_VALUE, Entry, Scorer
from tailorfed.streams.scores import LastValue

_TOLD_ROWS = 1000  # the latest, whose scores go into the team's report
_GLANCE_SECONDS = 0.05
_LONGEST_REST = 5.0


class StreamTrainer:
    """All that it knows of a method is in that method's state, so a reply that does not count uses up no rows."""

    def __init__(
        self,
        setup: Setup,
        terms: Terms,
        model: Architecture,
        plans: Mapping[str, Plan],
        store: WorkStore,
        executor: Executor,
        folder: run_folder.RunFolder,
        outlet: Outlet,
        say: Callable[[str], None],
    ) -> None:
        self.outlet = outlet
        stream = setup.task.stream_settings()
        assert stream
        self._setup = setup
        self.terms = terms
        self._model = model
        self._store = store
        self._folder = folder
        self._stream = stream
        self._say = say
        self._metric = terms.settings.evaluation.metric or ""
        self._file = GrowingFile(setup.choices.data, setup.read, terms.schema, say)
        self._drift_monitor = planning.make_lookout(stream, terms.schema, terms.settings.training.seed)
        self._slot: dict[int, Record] = {}
        self._learners = {
            label: StreamingClient(
                planning.make_course(own, plans[label], model, self._metric), [setup.offer.name], self._slot, executor
            )
            for label, own in planning.choices(setup.methods, stream, baselines=False).items()
        }
        self._idle_round = -1
        self._rest = 0.0
        self._published = 0

    def work(self, instruction: Instruction, downs: Mapping[str, Record]) -> tuple[Payload, dict[str, str]]:
        """The reply, which is stored by now unless there are no new rows, and the methods that failed."""
        if instruction.round == self._idle_round:  # nobody else has rows either
            self._wait()
        states = {}
        answers = {}
        faults = {}
        silent = []
        taken: dict[str | None, tuple[Arrival, Record] | None] = {}
        for label, part in instruction.parts.items():
            before = self._store.state(part.base, label)
            if part.base not in taken:
                taken[part.base] = self._take(before, part.done + 1, instruction)
            try:
                if new := taken[part.base]:
                    states[label], reply = self._learn(label, part, downs[label], before, *new)
                    answers[label] = {"reply": reply} if reply else {}
                    silent += [] if reply else [label]
            except MethodError as error:
                faults[label] = error
        if not all(taken.values()):
            self._idle_round = instruction.round
            self._publish(instruction, downs, if_new=True)
            return self.outlet.idle(instruction), {}
        self._rest = 0.0
        message, told = self.outlet.reply(instruction, answers, downs, faults, silent, downs)
        payload = self._store.put(
            instruction.id, message.model_dump_json(exclude_defaults=True), Record(**states), told
        )
        return payload, {label: str(error) for label, error in faults.items()}

    def conclude(self, instruction: Instruction, downs: Mapping[str, Record]) -> Repeat:
        """Writes the member's models and report. Returns its latest predictions, of which it tells the scores."""
        self._publish(instruction, downs, if_new=False)
        states = {
            label: own for label, part in instruction.parts.items() if (own := self._store.state(part.base, label))
        }
        y = max((state.y.numpy() for state in states.values()), key=len, default=np.zeros(0, np.int64))
        test = Rows(y[:, None], y, np.array([0, len(y)]))
        none = Rows(y[:0, None], y[:0], np.zeros(2, int))
        outcomes = {label: Outcome({}, test_outputs=state.outputs.numpy()) for label, state in states.items()}
        return Repeat(0, Federation((self._setup.offer.name,), none, none, test, self.terms.schema), outcomes)

    def _wait(self) -> None:
        self._rest = min(max(2 * self._rest, _GLANCE_SECONDS), _LONGEST_REST)
        until = time.monotonic() + self._rest
        while time.monotonic() < until and not self._file.has_changed():
            time.sleep(_GLANCE_SECONDS)

    def _take(self, before: Record | None, round: int, instruction: Instruction) -> tuple[Arrival, Record] | None:
        """The next rows, and what all methods keep of them."""
        intake = Intake.of(before and before.intake)
        last = LastValue.of(before and before.last)
        fewest = self._setup.site.min_cell  # an update from fewer rows would give them away
        if (chunk := self._file.following(intake.seen, intake.checksum, self._stream.period, fewest)) is None:
            return None
        earlier = len(intake.concepts.alarms)
        is_scored = intake.seen >= (self._stream.warm_up or 0)
        arrival = intake.take(0, chunk, self._drift_monitor)
        last.see(round, self._metric, chunk.y, chunk.times, is_scored)
        if len(intake.concepts.alarms) > earlier:
            for alarm in self._scorer(intake, instruction).alarms([intake])[earlier:]:
                self._say(f"Alarm. {alarm_words(alarm)}.")
        return arrival, Record(intake=intake.record(), last=last.record())

    def _learn(
        self, label: str, part: Part, down: Record, before: Record | None, arrival: Arrival, common: Record
    ) -> tuple[Record, Record | None]:
        """The next state, and the method's reply if it has trained."""
        learner = self._hold(label, before)
        is_scored = bool(arrival.positions[0] >= (self._stream.warm_up or 0))
        uplink = learner.stream_plan.plan.method.uplink
        apart = kept_apart(uplink)
        predicted = learner.play(part.done + 1, [arrival], _downlink(down), is_scored, apart)[0]
        outputs, y = (own if is_scored else own[:0] for own in (predicted, arrival.rows.y))
        if before:
            outputs = torch.cat([before.outputs, outputs])
            y = torch.cat([before.y, y])
        state = common.but(client_state=self._slot[0], outputs=outputs[-_TOLD_ROWS:], y=y[-_TOLD_ROWS:])
        if not apart.clients:
            return state, None
        stacked = apart.combined()
        return state, Record(**{name: map_leaves(lambda own: own[0], getattr(stacked, name)) for name in uplink})

    def _hold(self, label: str, state: Record | None) -> StreamingClient:
        self._slot.clear()
        self._slot.update({0: state.client_state} if state else {})
        return self._learners[label]

    def _scorer(self, intake: Intake, instruction: Instruction) -> Scorer:
        feed = self._file.feed
        sizes = [max(intake.seen, 1)]
        assert feed
        is_dated = self._setup.site.is_dated
        return Scorer(self._metric, feed.schema, feed.clients, feed.timeline, sizes, instruction.round, is_dated)

    def _publish(self, instruction: Instruction, downs: Mapping[str, Record], *, if_new: bool) -> None:
        """The member's folder becomes a stream's, with its models and report as they are now."""
        states = {label: self._store.state(part.base, label) for label, part in instruction.parts.items()}
        furthest = max(filter(None, states.values()), key=lambda state: int(state.intake.seen), default=None)
        intake = Intake.of(furthest and furthest.intake)
        folder = self._folder
        offer = self._setup.offer
        if if_new and intake.seen == self._published:
            return
        self._file.following(intake.seen, intake.checksum, 1)  # after a restart it has not been read yet
        scorer = self._scorer(intake, instruction)
        self._published = intake.seen
        folder.results.unlink(missing_ok=True)
        methods = {label: self._entry(label, states, instruction, downs, scorer) for label in self._learners}
        methods[LAST_VALUE] = scorer.baseline([LastValue.of(furthest and furthest.last)])
        settings = self._setup.settings(self.terms.settings).model_copy(update={"rounds": None})
        remarks = {"notes": list(self._setup.site.notes), "warnings": list(self._setup.site.warnings)}
        plans = {label: learner.stream_plan.plan for label, learner in self._learners.items()}
        stored = provenance.contents(scorer, settings.model, [self._model], np.zeros(1, int), plans)
        for label, plan in plans.items():
            stored["methods"][label]["method"] = roster.describe_method(plan.method)
        own = {"stream": {"format": FORMAT}, "team": {"name": offer.team, "member": offer.name}, "fingerprints": {}}
        write_atomically(folder.settings, settings.to_toml())
        write_json(folder.manifest, {"format": run_folder.FORMAT, **stored, **own})
        publish(folder, stream_results(scorer, methods, scorer.alarms([intake]), settings, self._stream) | remarks)

    def _entry(
        self,
        label: str,
        states: Mapping[str, Record | None],
        instruction: Instruction,
        downs: Mapping[str, Record],
        scorer: Scorer,
    ) -> Entry:
        if label not in states:
            ending = instruction.endings.get(label)
            return {"status": "failed", "error": (ending and ending.error) or "The team has given it up."}
        state = states[label]
        learner = self._hold(label, state)
        concepts = Intake.of(state and state.intake).concepts
        try:
            (outcome,) = learner.outcomes(instruction.parts[label].done + 1, [concepts], _downlink(downs[label]))
        except MethodError as error:
            return {"status": "failed", "error": str(error)}
        writer = ModelWriter(self._folder.method(list(self._learners), label).models, 1)
        writer.add(0, outcome.weights)
        writer.close()
        return scorer.method(learner.stream_plan, [(outcome, concepts)])


def _downlink(down: Record) -> Downlink:
    return Downlink(down, lambda clients: Record())
