"""A member's answers to an inquiry, which trains nothing."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tailorfed.data.schema import Schema
from tailorfed.diagnosis.team.member import MemberDiagnosis
from tailorfed.diagnosis.team.messages import MOST_SLOPES, terms_of
from tailorfed.errors import InputError
from tailorfed.evaluate.people import count_people
from tailorfed.evaluate.tallies import tally, tally_scores, tally_size
from tailorfed.experiment.results.stored_run import StoredRun
from tailorfed.network.inquiries import Step, Told, why_no_inquiry
from tailorfed.network.link import read_message
from tailorfed.network.member.setup import Setup
from tailorfed.network.member.training.succession import outputs_of
from tailorfed.store.run_folder import RunFolder

_FEWEST_DIAGNOSED = 10  # people


class InquiryAnswers:
    """Answers the steps of one kind of inquiry. `models` is the run folder that an evaluation scores.

    Attributes:
        said: What it has told openly, and why it took no part, for the member's own screen.
    """

    def __init__(self, setup: Setup, kind: str, models: RunFolder | None = None) -> None:
        self._setup = setup
        self._kind = kind
        self._models = models
        self._diagnosis: MemberDiagnosis | None = None
        self._slopes = 0
        self._tallies: dict[str, np.ndarray] = {}
        self._tally_size = 0
        self.told: Told | None = None

    def answer(self, step: Step) -> Told | np.ndarray:
        """Returns an open answer, or a vector that may leave only in a sum. Raises `ValueError` for a wrong step."""
        if step.inquiry.kind != self._kind or why_no_inquiry(self._setup.task) or self._setup.task.format == 1:
            raise ConnectionError("The coordinator asks for work that is not in the task that you accepted.")
        if step.stage == "ready":
            self._record(step)
            self.told = self._prepare_diagnosis(step) if self._kind == "diagnose" else self._score()
            return self.told
        if step.stage == "tallies" and self._tallies:
            return np.concatenate([self._tallies.get(label, np.zeros(self._tally_size)) for label in step.labels])
        return self._diagnose(step)

    def _record(self, step: Step) -> None:
        """Stores which rows it answers from, so that no later total differs from these by a few people."""
        setup = self._setup
        if setup.history is not None and setup.site.split_record is not None:
            record = replace(setup.site.split_record, is_of_training=False)
            setup.history.record_split(setup.history.as_asked(setup.offer, step.inquiry), record)

    def _prepare_diagnosis(self, step: Step) -> Told:
        setup = self._setup
        self._diagnosis = None
        self._slopes = 0
        schema = read_message(Schema, step.agreed_schema)
        try:
            federation = setup.site.prepare(schema)
        except InputError:
            return Told(reason="its file does not fit")
        if count_people(federation.train).sum() < max(setup.site.min_cell, _FEWEST_DIAGNOSED):
            return Told(reason="too few people")
        self._diagnosis = MemberDiagnosis(federation.train, schema, setup.site.min_cell)
        return Told(inputs=self._diagnosis.inputs, outputs=self._diagnosis.outputs)

    def _diagnose(self, step: Step) -> Told | np.ndarray:
        diagnosis = self._diagnosis
        if diagnosis is not None and step.stage == "moments":
            return diagnosis.moments()
        if diagnosis is None or step.totals is None or self._slopes > MOST_SLOPES:
            raise ValueError("the question is out of turn")
        weights = np.array(step.weights).reshape(terms_of(diagnosis.inputs), diagnosis.outputs)
        if step.stage == "slope":
            self._slopes += 1
            return diagnosis.slope(step.totals, weights).ravel()
        self._diagnosis = None  # one verdict only, or many with other totals would tell more
        self.told = Told(findings=diagnosis.findings(step.totals, weights))
        return Told(reason="keeps its scores") if self._setup.choices.keeps_scores else self.told

    def _score(self) -> Told:
        """Scores every method on the people who came after the training or, without enough, on the test rows."""
        setup = self._setup
        self._tallies = {}
        if setup.choices.keeps_scores:
            return Told(reason="keeps its scores")
        if self._models is None or not self._models.results.exists():
            return Told(reason="has no such model")
        run = StoredRun(self._models, None, [])
        try:
            rows = setup.site.with_new_test_rows(from_all_parts=True).prepare(run.schema).test
            are_new = setup.site.split_record is not None and count_people(rows).sum() >= setup.site.min_cell
            if not are_new:
                rows = setup.site.prepare(run.schema).test
        except InputError:
            return Told(reason="its file does not fit")
        if count_people(rows).sum() < setup.site.min_cell:
            return Told(reason="too few people")
        metric = run.results["metric"]
        self._tally_size = tally_size(metric, run.schema)
        for label, method in run.results["methods"].items():
            if method["status"] == "ok":
                self._tallies[label] = tally(metric, outputs_of(run, label, rows), rows.y, run.schema)
        scores = {label: tally_scores(metric, sums, run.schema)[0] for label, sums in self._tallies.items()}
        rounded = {label: None if score is None else float(f"{score:.3g}") for label, score in scores.items()}
        return Told(scores=rounded, are_new=bool(are_new))
