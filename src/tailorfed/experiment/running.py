"""`tailorfed.run` and `tailorfed.resume`."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tailorfed.core.contract.capabilities import capability
from tailorfed.core.contract.method import Method
from tailorfed.core.planning.search import Searches
from tailorfed.data.dataset import Dataset
from tailorfed.data.loading import load
from tailorfed.errors import InputError
from tailorfed.evaluate.results.build import build_results
from tailorfed.evaluate.selection import ALONE
from tailorfed.experiment.output.display import Display
from tailorfed.experiment.output.protection_results import add_protection, budget_warnings
from tailorfed.experiment.output.reporting import read_results, write_report
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.planning.baselines import with_fair_baselines
from tailorfed.experiment.planning.client_models import ClientModels, Models
from tailorfed.experiment.planning.protecting import within_protection
from tailorfed.experiment.planning.resources import name_of_profiles, name_of_public
from tailorfed.experiment.planning.tuning import tune_augment, tune_schedule
from tailorfed.experiment.results.result import Result
from tailorfed.experiment.results.stored_run import StoredRun
from tailorfed.experiment.settings.settings import Settings, parse_settings, read_toml
from tailorfed.experiment.streams.settings import refuse_option
from tailorfed.experiment.training import provenance
from tailorfed.experiment.training.comparison import Comparison
from tailorfed.experiment.training.stored_code import check_cluster, trust_cluster
from tailorfed.experiment.training.trials import add_trials
from tailorfed.models.build import is_builtin
from tailorfed.option_names import python_api
from tailorfed.store.extension import Extension, complete_extension
from tailorfed.store.files import write_atomically, write_json
from tailorfed.store.frozen import write_frozen
from tailorfed.store.models import ModelWriter
from tailorfed.store.run_folder import RunFolder
from tailorfed.user_code.importing import IN_MEMORY
from tailorfed.user_code.trust import only_trusted_code

Methods = method_list.MethodSpec | Iterable[method_list.MethodSpec]
_MOST_CLIENTS_INDENTED = 1000  # indenting takes several times as long, and nobody reads a larger file by eye


@python_api
def run(
    data: Dataset,
    methods: Methods | None = None,
    *,
    model: Models = "mlp",
    out: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    public: Any = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Trains the methods and the baselines `local` and `fedavg`, and finds who gains over training alone.

        result = tailorfed.run(data, ["ditto", tailorfed.methods.PFedMe(lam=15)], model="mlp:100", out="runs/a")

    Args:
        data: What `tailorfed.load` returned.
        methods: Names or instances. By default auto.
        model: "linear", "mlp", "mlp:400,100", "cnn", a `torch.nn.Module`, a function that makes one, or
            "module:factory". For different models, a list that is dealt out in turn, or a dict by client.
        out: The run folder, which must be new or empty. Without it the run lasts as long as the result does.
        set: Methods' settings, such as `{"ditto.lam": 0.1}`. A list of values trains one variant for each.
        public: Rows that every client may see, for methods that need them.
        quiet: Print nothing.
        **options: The command's other options, such as `rounds`, `budget`, `epochs`, `batch_size`, `lr`,
            `optimizer`, `sample`, `seed`, `repeats`, `metric`, `eval_every`, `baselines`, `head`, `executor`, `device`,
            `runtime`, `ray_address`, `ray_workers`, `profiles`, `schedule`, `augment`, `deadline`, `quorum`,
            `new_clients`, `shots`, `adapt_rounds`, `fgsm`, `secure_sum`, `encrypt`, `dp_epsilon`, `dp_level`,
            `aggregate` and `bad_members`.

    Raises:
        InputError: Something cannot be used as given. Nothing has been trained or written.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"run takes what tailorfed.load returns, not a {type(data).__name__}. Load it first.")
    models = ClientModels.of(model, options.pop("client_model", None))
    options["profiles"] = name_of_profiles(options.get("profiles"))
    settings = parse_settings(options)
    trust_cluster(settings.machine.ray_address)
    settings.check_round_length()
    settings, chosen = _choose_methods(methods, set or {}, settings, mixed=len(models.assign(data.clients)[0]) > 1)
    public_name = name_of_public(public)
    described = {"source": data.source, "data": data.options, "public": public_name, **models.describe()}
    settings = settings.but(**described, methods=tuple(map(method_list.describe_method, chosen.values())))
    if out is not None:
        RunFolder(out).check_free()
    comparison = Comparison(data, settings, chosen, models, public_name if isinstance(public, str | Path) else public)
    folder = RunFolder(tempfile.mkdtemp(prefix="tailorfed-") if out is None else out)
    display = Display(quiet)
    try:
        with comparison.connected():
            folder.create(provenance.manifest(comparison), comparison.settings.to_toml())
            display.say([*comparison.first.federation.notes, _training_note(comparison)])
            display.warn(comparison.first.federation.warnings)
            display.warn(budget_warnings(comparison.settings, len(comparison.model_of), settings.training.rounds))
            with folder.locked():
                write_frozen(folder, comparison.first.models)
                _keep_initial_weights(comparison, folder)
                _train(comparison, folder, display)
                result = _result(comparison, folder)
    except BaseException:
        if out is None:
            shutil.rmtree(folder.path, ignore_errors=True)
        raise
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder.path, ignore_errors=True)
    return result if quiet else _announced(result)


@python_api
def resume(
    folder: str | os.PathLike[str],
    *,
    rounds: int | None = None,
    data: Dataset | None = None,
    model: Models | None = None,
    methods: Methods = (),
    public: Any = None,
    runtime: str | None = None,
    ray_address: str | None = None,
    ray_workers: int | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> Result:
    """Goes on after an interruption, to the same weights as if there had been none. `rounds` extends a run.

    A finished run stays as it is until its extension has finished too. A stream also takes in the rows that have
    been appended to its data.

    A run folder holds no data and no code. Pass `data`, `model`, `methods` or `public` again only where the run had
    them from memory, or where they have moved. Naming a `runtime` forgets the run's `ray_address` and `ray_workers`.
    """
    place = RunFolder(folder)
    stored = place.read_manifest()
    given = method_list.make_methods(methods)
    if model is not None:
        ClientModels.of(model).trust()
    if "team" in stored and "stream" in stored:
        raise InputError(f"{place.path} is a team member's folder. Go on with the same `tailorfed join`.")
    if "team" in stored:
        raise InputError(f"{place.path} holds a member's part of a team's training, which is over. Create a new team.")
    if "stream" in stored:
        from tailorfed.experiment.streams.streaming import resume_stream

        if rounds is not None:
            refuse_option("rounds")
        with only_trusted_code():
            settings = parse_settings(read_toml(place.settings))
            settings = _moved(settings, runtime=runtime, ray_address=ray_address, ray_workers=ray_workers)
            settings = _moved(settings, runtime=None, device=device)
            trust_cluster(ray_address)
            return resume_stream(place, settings, data, model, given, public, quiet)
    with place.locked(), only_trusted_code():
        complete_extension(place.path)
        extension = Extension(place.path)
        finished = _finished_results(place)
        settings = parse_settings(read_toml(place.settings))
        rounds = parse_settings({"rounds": rounds}).training.rounds
        if rounds is not None and rounds < (settings.training.rounds or 0):
            raise InputError(f"The run is set to {settings.training.rounds} rounds, and --rounds can only raise that.")
        if extension.has_begun:
            begun = parse_settings(read_toml(RunFolder(extension.path).settings))
            if rounds is None or rounds >= (begun.training.rounds or 0):
                settings = begun
            else:
                extension.discard()
        settings = _moved(settings, runtime=runtime, ray_address=ray_address, ray_workers=ray_workers)
        settings = _moved(settings, runtime=None, device=device)
        settings = settings.but(data=settings.data.as_stored(stored))
        trust_cluster(ray_address)
        check_cluster(settings.machine.ray_address)
        data = (data or _reload(settings)).in_edition_of(settings.data, stored["schema"])
        if public is None and (settings.training.public or "").startswith(IN_MEMORY):
            raise InputError("The run had its public rows from memory. Pass them again: resume(folder, public=...).")
        models = ClientModels.of(settings.model, settings.client_model) if model is None else ClientModels.of(model)
        chosen = dict(zip(stored["methods"], method_list.restore(settings.methods, given), strict=False))
        settings = settings.but(rounds=rounds or settings.training.rounds, source=data.source or settings.source)
        public = settings.training.public if public is None else public
        comparison = Comparison(data, settings, chosen, models, public, place)
        display = Display(quiet)
        display.warn(provenance.check_unchanged(comparison, stored))
        display.warn(budget_warnings(comparison.settings, len(comparison.model_of), rounds))
        with comparison.connected():
            if finished and finished["run"]["rounds"] != comparison.settings.training.rounds:
                _extend(comparison, extension, finished, display)
            else:
                write_atomically(place.settings, comparison.settings.to_toml())
                _train(comparison, place, display)
        result = _result(comparison, place)
    return result if quiet else _announced(result)


def _finished_results(folder: RunFolder) -> dict[str, Any] | None:
    try:
        return read_results(folder)
    except InputError:
        return None


def _extend(comparison: Comparison, extension: Extension, before: dict[str, Any], display: Display) -> None:
    extension.begin(comparison.settings.to_toml())
    after = _train(comparison, RunFolder(extension.path), display)
    for label, entry in after["methods"].items():
        if entry["status"] != "ok" and before["methods"][label]["status"] == "ok":
            extension.discard()
            raise InputError(
                f"The run is not extended, and keeps the models of its {before['run']['rounds']} rounds. Try fewer "
                f"--rounds, or a new run, because {entry['error']}"
            )
    extension.commit()


def _moved(settings: Settings, **place: Any) -> Settings:
    parse_settings(place)
    changed = {name: value for name, value in place.items() if value is not None or place["runtime"]}
    return settings.but(**changed)


def _choose_methods(
    methods: Methods | None, changes: Mapping[str, Any], settings: Settings, mixed: bool
) -> tuple[Settings, dict[str, Method]]:
    chosen = method_list.make_methods(method_list.default_methods(settings, mixed) if methods is None else methods)
    method_list.check_search(settings, chosen)
    if settings.evaluation.baselines:
        chosen = method_list.with_baselines(chosen, shared_model=not mixed)
    if not chosen:
        raise InputError("There is no method to train. Name one with --method.")
    settings, changes = tune_schedule(settings, changes, [method.name for method in chosen])
    settings, changes = tune_augment(settings, changes, chosen)
    labelled = method_list.labelled(within_protection(settings, method_list.apply_settings(chosen, changes)))
    if settings.evaluation.baselines and ALONE not in labelled:  # only variants of it
        labelled = {ALONE: method_list.make_method(ALONE), **labelled}
    return with_fair_baselines(settings, labelled)


def _reload(settings: Settings) -> Dataset:
    if settings.source is None:
        raise InputError("The run had its data from memory. Pass it again: tailorfed.resume(folder, data=...).")
    if Path(settings.source).is_absolute() and not Path(settings.source).exists():
        raise InputError(f"The run's data is no longer at {settings.source}. Say where it is now with --data.")
    return load(settings.source, **settings.data.model_dump())


def _keep_initial_weights(comparison: Comparison, folder: RunFolder) -> None:
    """A new client starts from them. It gets the first model, and a built-in one follows from the seed."""
    if not (isinstance(spec := comparison.specs[0], str) and is_builtin(spec)):
        writer = ModelWriter(folder.initial, 1)
        writer.add(0, comparison.first.models[0].initial)
        writer.close()


def _training_note(comparison: Comparison) -> str:
    settings = comparison.settings
    models = comparison.first.models
    weights = sum(tensor.numel() for tensor in models[0].initial.values())
    model = f"{len(models)} different models"
    if len(models) == 1:
        name = next(iter(settings.client_model.values()), settings.model[0]).removeprefix(IN_MEMORY)
        model = f"{name} ({weights:,} weights, head {', '.join(map(repr, models[0].head_layers))})"
    training = settings.training
    clipped = f", gradients clipped to {training.clip:g}" if training.clip else ""
    steps = f"{training.optimizer} at lr {training.lr:g}{clipped}, batches of {training.batch_size}"
    if any(capability(method, Searches) for method in comparison.methods.values()):
        return f"Searching for each client's best model in {training.rounds} rounds, starting from {model}: {steps}."
    return f"Training {model} for {training.rounds} rounds: {steps}."


def _train(comparison: Comparison, folder: RunFolder, display: Display) -> dict[str, Any]:
    """Returns the results that it has written."""
    settings = comparison.settings
    assert settings.evaluation.metric
    about = provenance.about_run(settings, Path(settings.source).name if settings.source else "in memory")
    try:
        repeats = comparison.train(folder, display)
        results = build_results(
            repeats, settings.evaluation.metric, about, show_small=settings.evaluation.show_small_clients
        )
        add_trials(results, comparison, repeats[0], folder, display)
        add_protection(results, settings, {label: entry.plan for label, entry in comparison.first.entries.items()})
        write_report(folder, results)
        stored = results.stored()
        indent = 1 if len(comparison.model_of) <= _MOST_CLIENTS_INDENTED else None
        write_json(folder.results, stored, indent=indent)  # last, since it marks the run as finished
    except sqlite3.OperationalError as error:
        raise OSError(f"a checkpoint could not be written or read ({error})") from error
    return stored


def _result(comparison: Comparison, folder: RunFolder) -> Result:
    public = {label: entry.public for label, entry in comparison.first.entries.items() if entry.public}
    return Result(StoredRun(folder, comparison.specs, list(comparison.methods.values()), public))


def _announced(result: Result) -> Result:
    result.summary()
    return result
