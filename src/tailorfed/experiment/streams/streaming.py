"""`tailorfed.stream`, and going on with one."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from tailorfed.core.context import Problem
from tailorfed.core.method import Method
from tailorfed.data.dataset import Dataset, description
from tailorfed.data.options import DataOptions
from tailorfed.data.phrases import counted, some_of
from tailorfed.data.schema import Schema
from tailorfed.data.streams.feed import Feed
from tailorfed.data.streams.rows import StreamRows, stream_rows
from tailorfed.errors import InputError, did_you_mean
from tailorfed.execute.choice import start_executor
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.planning.client_models import build_for, check_same_model, name_of
from tailorfed.experiment.planning.plans import plan_method
from tailorfed.experiment.settings.defaults import with_defaults
from tailorfed.experiment.settings.settings import Settings, parse_settings, read_toml
from tailorfed.experiment.streams import planning
from tailorfed.experiment.streams.result import StreamResult, publish, stream_results
from tailorfed.experiment.streams.settings import (
    DEFAULT_EPOCHS,
    FORMAT,
    OF_A_RUN,
    StreamOptions,
    StreamSettings,
    parse_stream,
)
from tailorfed.experiment.training import provenance
from tailorfed.experiment.training.display import Display
from tailorfed.models.build import ModelSpec
from tailorfed.option_names import python_api
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.store.files import check_format, write_atomically, write_json
from tailorfed.store.models import ModelWriter
from tailorfed.store.run_folder import RunFolder
from tailorfed.streams.concepts import Concepts
from tailorfed.streams.detectors.detector import FEWEST_ROWS
from tailorfed.streams.plan import Outcome
from tailorfed.streams.results import LAST_VALUE, Scorer
from tailorfed.streams.simulation import Pace, Simulation, check_past, stored_progress


@python_api
def stream(
    data: Any,
    methods: Any = None,
    *,
    model: ModelSpec = "mlp",
    out: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> StreamResult:
    """Follows each client's rows in time order: predicts them, watches for drift, and only then trains on them.

        result = tailorfed.stream("readings.csv", client="station", target="smog", time="hour")
        result.alarms  # [{"client": "north", "time": 1234, "kind": "real", ...}]

    `tailorfed.resume` goes on after an interruption, and with rows that have been appended since.

    Args:
        data: What `tailorfed.load` takes, or has returned. Only the path of a table or a folder of tables is read in
            bounded memory.
        methods: Names or instances. By default fedavg, ditto and feddrift.
        model: As for `run`, but one for all clients.
        out: The run folder, which must be new or empty. Without it the stream lasts as long as the result does.
        set: Settings of methods and remedies, such as `{"replay.memory": 100}`.
        quiet: Print nothing.
        **options: Those of `load`, with `time`; `remedy`, `detect`, `error_detector`, `changes`, `period`, `warm_up`
            and `probes`; and of `run`'s, `epochs`, `steps`, `batch_size`, `lr`, `optimizer`, `weight_decay`, `clip`,
            `seed`, `metric`, `baselines`, `head`, `executor` and `threads`.

    Raises:
        InputError: Something cannot be used as given. Nothing has been trained or written.
    """
    reading = {name: options.pop(name) for name in DataOptions.model_fields if name in options}
    if reading and isinstance(data, Dataset):
        raise InputError(f"The data is loaded already, so give {some_of(list(reading))} to tailorfed.load.")
    if reading.get("dictionary"):
        raise InputError("A simulated stream takes no dictionary. Leave it out.")
    if isinstance(model, list | tuple | Mapping):
        raise InputError("In a stream all clients have the same model. Give one.")
    for name in options.keys() - OF_A_RUN - StreamOptions.model_fields.keys():
        raise InputError(
            f"A stream has no setting {name!r}. {did_you_mean(name, [*OF_A_RUN, *StreamOptions.model_fields])}"
        )
    own = parse_stream({name: options.pop(name, None) for name in StreamOptions.model_fields})
    if options.get("steps") and options.get("epochs"):
        raise InputError("--epochs and --steps both say how long a round is. Keep one.")
    settings = parse_settings({"epochs": None if options.get("steps") else DEFAULT_EPOCHS} | options)
    chosen, own = planning.choose_methods(methods, set or {}, own)
    if out is not None:
        RunFolder(out).check_free()

    rows = stream_rows(data, reading)
    timeline = rows.timeline(rows.clients)
    own, warm = planning.settle_warm_up(own, timeline)
    schema, remarks = rows.fit_schema(timeline, warm)
    feed = rows.feed(rows.clients, timeline, schema)
    described = {"source": rows.source, "data": rows.options, "model": (name_of(model),), "rounds": None}
    settings = with_defaults(settings, feed.first_rows(warm)).model_copy(update=described)
    settings = settings.but(methods=tuple(map(method_list.describe_method, chosen)))
    setup = _Setup(rows, feed, settings, own, chosen, model, remarks)
    folder = RunFolder(tempfile.mkdtemp(prefix="tailorfed-") if out is None else out)
    try:
        folder.create(setup.manifest(), settings.to_toml())
        with folder.locked(), closing(Checkpoint(folder.stream)) as checkpoint:
            result = setup.follow(folder, checkpoint, quiet)
    except BaseException:
        if out is None:
            shutil.rmtree(folder.path, ignore_errors=True)
        raise
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder.path, ignore_errors=True)
    return result


def go_on(folder: RunFolder, data: Any, model: Any, methods: Sequence[Method], quiet: bool) -> StreamResult:
    """With whatever rows the data has now. `data` is where it has moved to, or a `Dataset`."""
    stored = folder.read_manifest()
    check_format(stored["stream"].get("format"), FORMAT, folder.manifest)
    with folder.locked(), closing(Checkpoint(folder.stream)) as checkpoint:
        settings = parse_settings(read_toml(folder.settings))
        schema = Schema.model_validate(stored["schema"])
        settings = settings.but(data=settings.data.as_stored(stored))
        rows = _reread(data, settings, schema)
        progress = stored_progress(checkpoint)
        known = progress.clients or stored["clients"]
        if gone := [name for name in known if name not in rows.clients]:
            raise InputError(
                f"The rows of {some_of(gone)}, which the stream has learned from, are gone. Put them back."
            )
        clients = list(dict.fromkeys([*known, *rows.clients]))
        feed = rows.feed(clients, rows.timeline(clients), schema)
        settings = settings.but(source=rows.source or settings.source)
        own = parse_stream(stored["stream"]["settings"])
        chosen = method_list.restore(settings.methods, list(methods))
        rest = settings, own, chosen, model or settings.model[0], stored["stream"]["remarks"]
        setup = _Setup(rows, feed, *rest)
        check_same_model(setup.model, stored["models"][0])
        if setup.manifest()["settings"] != stored["settings"]:
            raise InputError(f"{folder.settings} has changed since the stream began. Set it back, or start anew.")
        if new := rows.new_classes(schema):
            check_past(feed, checkpoint, len(setup.stream_plans))
            target = rows.examples.target
            schema = schema.model_copy(update={"classes": target.classes, "label_type": target.label_type})
            setup = _Setup(rows, rows.feed(clients, feed.timeline, schema), *rest)
            Display(quiet).warn([f"The class {some_of(new)} is new, so the stream starts again from its first row."])
            folder.results.unlink(missing_ok=True)
            checkpoint.clear()  # first, so that after a kill the class is either new again or known to all
            write_json(folder.manifest, setup.manifest())
        elif len(clients) > len(known) and any(stream_plan.by_task for stream_plan in setup.stream_plans.values()):
            raise InputError(
                f"{some_of(clients[len(known) :])} came after the stream's tasks were locked, and has no weights of "
                "them. Start a new stream on the whole file."
            )
        return setup.follow(folder, checkpoint, quiet)


def _reread(data: Any, settings: Settings, schema: Schema) -> StreamRows:
    if is_in_place := data is None:
        if settings.source is None:
            raise InputError("The stream had its data from memory. Pass it again: tailorfed.resume(folder, data=...).")
        if not Path(data := settings.source).exists():
            raise InputError(f"The stream's data is no longer at {data}. Say where it is now with --data.")
    if isinstance(data, Dataset):
        data = data.in_edition_of(settings.data)
    options = settings.data.model_dump() | {"task": schema.task}  # new rows must not change what was inferred
    if schema.inputs.kind != "table":
        return stream_rows(data, options)
    if is_in_place:
        options |= {name: options[name] or getattr(schema.inputs.reading, name) for name in ("decimal", "date_order")}
    return stream_rows(data, options, {column.name: column.kind for column in schema.inputs.columns})


class _Setup:
    """Making one checks everything that can be checked before training."""

    def __init__(
        self,
        data: StreamRows,
        feed: Feed,
        settings: Settings,
        own: StreamSettings,
        methods: list[Method],
        spec: ModelSpec,
        remarks: Mapping[str, Sequence[str]],
    ) -> None:
        assert own.warm_up and settings.evaluation.metric
        self._data = data
        self._feed = feed
        self._settings = settings
        self._own = own
        self._methods = methods
        self._spec = spec
        self._of_warm_up = remarks
        schema = feed.schema
        self._pace = Pace(own.period, own.warm_up, planning.change_times(own, data.examples.dated))
        self._drift_monitor = planning.make_lookout(own, schema, settings.training.seed)
        self.model = build_for(spec, schema, seed=settings.training.seed, head=settings.training.head)
        self._size = int(feed.timeline.sizes.sum())
        self._model_of = np.zeros(len(feed.clients), int)
        problem = Problem(schema.task, schema.outputs, len(feed.clients), own.period * len(feed.clients))
        self.stream_plans = {}
        for label, chosen in planning.choices(
            method_list.labelled(methods), own, settings.evaluation.baselines
        ).items():
            plan = plan_method(settings, chosen.method, [self.model], self._model_of, problem)
            self.stream_plans[label] = planning.make_course(chosen, plan, self.model, settings.evaluation.metric)

    def manifest(self) -> dict[str, Any]:
        plans = {label: stream_plan.plan for label, stream_plan in self.stream_plans.items()}
        stored = provenance.contents(self._feed, [self._spec], [self.model], self._model_of, plans)
        for label, plan in plans.items():
            stored["methods"][label]["method"] = method_list.describe_method(plan.method)
        fixed = self._settings.flat(mode="json", include={"methods", *OF_A_RUN} - {"executor", "threads"})
        own = {"format": FORMAT, "settings": self._own.model_dump(mode="json"), "remarks": self._of_warm_up}
        split = {"group": self._data.examples.group_column, "time": self._data.options.time}
        return {"format": 1, **stored, "split": split, "fingerprints": {}, "settings": fixed, "stream": own}

    def follow(self, folder: RunFolder, checkpoint: Checkpoint, quiet: bool) -> StreamResult:
        feed = self._feed
        settings = self._settings
        display = Display(quiet)
        notes, warnings = self._remarks()
        try:
            with start_executor(settings.machine.executor, "cpu", settings.machine.threads) as executor:
                simulation = Simulation(feed, self._pace, self._drift_monitor, self.stream_plans, checkpoint, executor)
                display.say(notes)
                display.warn(warnings)
                with display.rounds("stream", sum(simulation.progress.done), self._size, "row") as show:
                    simulation.run(lambda rows: show(rows, ""))
                notes += [f"A step ran on the slower reference executor: {why}." for why in executor.fallbacks]
                folder.results.unlink(missing_ok=True)  # it vouches for the models, which are about to change
                results = self._results(simulation, folder) | {"notes": notes, "warnings": warnings}
        except sqlite3.OperationalError as error:
            raise OSError(f"a checkpoint could not be written or read ({error})") from error
        write_atomically(folder.settings, settings.to_toml())
        write_json(folder.manifest, self.manifest())
        publish(folder, results)
        result = StreamResult(folder, [self._spec], self._methods)
        if not quiet:
            result.summary()
        return result

    def _remarks(self) -> tuple[list[str], list[str]]:
        examples = self._data.examples
        sizes = self._feed.timeline.sizes
        notes = [
            f"{description(self._size, len(sizes), examples.target)}, in the order of {self._data.options.time!r}.",
            *examples.notes,
            *self._of_warm_up["notes"],
        ]
        short = [name for name, size in zip(self._feed.clients, sizes, strict=True) if size < FEWEST_ROWS]
        too_short = (
            f"{counted(len(short), 'client')} ({some_of(short)}) with fewer than {FEWEST_ROWS} rows cannot raise"
        )
        warnings = [*examples.warnings, *(f"In the warm-up: {own}" for own in self._of_warm_up["warnings"])]
        return notes, [*warnings, *[f"{too_short} an alarm: too short to judge."] * bool(short)]

    def _results(self, simulation: Simulation, folder: RunFolder) -> dict[str, Any]:
        """Writes each method's models on the way."""
        feed = self._feed
        progress = simulation.progress
        everyone = range(len(self._feed.clients))
        is_dated = self._data.examples.dated
        metric = self._settings.evaluation.metric or ""
        methods = {}
        scorer = Scorer(metric, feed.schema, feed.clients, feed.timeline, progress.done, progress.round, is_dated)

        def saved(label: str) -> Iterator[tuple[Outcome, Concepts]]:
            writer = ModelWriter(folder.method(list(self.stream_plans), label).models, len(feed.clients))
            for client, outcome in enumerate(simulation.outcomes(label)):
                writer.add(client, outcome.weights)
                yield outcome, simulation.intake(client).concepts
            writer.close()

        for label, stream_plan in self.stream_plans.items():
            entry = None if label in progress.errors else scorer.method(stream_plan, saved(label))
            methods[label] = entry or {"status": "failed", "error": progress.errors[label]}
            if entry and (groups := simulation.groups(label)) is not None:
                entry["model_of_client"] = dict(zip(feed.clients, map(int, groups), strict=True))
        if self._settings.evaluation.baselines:
            methods[LAST_VALUE] = scorer.baseline(map(simulation.last_value, everyone))
        alarms = scorer.alarms(map(simulation.intake, everyone))
        return stream_results(scorer, methods, alarms, self._settings, self._own, self._pace.changes)
