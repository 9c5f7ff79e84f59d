"""From what an initiator asks for to a checked task."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tailorfed.core.schedules import Asynchronous
from tailorfed.data.read.parsing.spelling import name_key
from tailorfed.data.read.tables.target import possible_columns
from tailorfed.errors import InputError
from tailorfed.experiment.planning import method_list as method_list
from tailorfed.experiment.planning.baselines import with_fair_baselines
from tailorfed.experiment.planning.combinations import check_for_a_team
from tailorfed.experiment.planning.plans import schedule_for
from tailorfed.experiment.planning.protecting import check_extra, within_protection
from tailorfed.experiment.planning.tuning import tune_augment, tune_schedule
from tailorfed.methods.catalogue import built_in
from tailorfed.models.build import build_architecture, is_builtin, refuse_misspelled_model
from tailorfed.network.coordinator.admin.stream_task import as_stream, check_stream_methods
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import Team, add_team
from tailorfed.network.hiding import check_hiding, with_default_hiding
from tailorfed.network.task import TeamRequest, parse_task
from tailorfed.network.task_code import SEEDING, name_in_task, task_methods
from tailorfed.tasks import CLASSIFICATION, choose_metric, find_task
from tailorfed.tasks.registry import task_of_metric
from tailorfed.user_code.importing import anchored, import_named


def create_team(
    home: Home, request: TeamRequest, actor: str, *, custom_code: bool = False, public: Path | None = None
) -> Team:
    """`custom_code` lets the request name modules to import, so it is for the coordinator's own command line alone."""
    code: dict[str, str] = {}

    def in_task(spec: str) -> str:
        if not custom_code:
            raise InputError(f"{spec!r} names code, which only `tailorfed team create` on the coordinator can do.")
        import_named(spec)
        if code.setdefault(name_in_task(spec), anchored(spec)) != anchored(spec):
            raise InputError(f"Two files have the name of {spec!r}. Rename one.")
        return name_in_task(spec)

    def model_in_task(spec: str) -> str:
        refuse_misspelled_model(spec)
        if not is_builtin(spec) and spec.rpartition(":")[2].isidentifier() and ":" in spec:
            return in_task(spec)
        _check_built_in(spec)
        return spec

    given = {part: _given(getattr(request, part)) for part in ("data", "training")}
    task = parse_task(request.model_dump(include={"about", "columns", "dictionary", "patience", "stream"}) | given)
    task, changes = as_stream(with_default_hiding(task), request.set)
    settings = task.settings()
    options = task.data_options()
    check_extra(settings)
    _check_columns(task.columns, options.target)
    task.given_outline()
    if settings.evaluation.metric:
        metric = settings.evaluation.metric
        choose_metric(metric, find_task(options.task) or task_of_metric(metric) or CLASSIFICATION)

    for spec in request.methods:
        names = spec.split(",") if isinstance(spec, str) else [str(spec.get("name"))]
        for name in [name for name in names if ":" in name]:
            in_task(name)
    chosen = method_list.make_methods(
        request.methods or (method_list.default_methods(settings) if task.stream is None else "ditto")
    )
    method_list.check_search(settings, chosen)
    if settings.evaluation.baselines:
        chosen = method_list.with_baselines(chosen, shared_model=False)  # fedavg would send more than was asked for
    settings, changes = tune_schedule(settings, changes, [method.name for method in chosen])
    settings, changes = tune_augment(settings, changes, chosen)
    tuned = {name: own for name in ("schedule_settings", "augment_settings") if (own := getattr(settings, name))}
    task = task.model_copy(update={"training": task.training | tuned})
    labelled = method_list.labelled(within_protection(settings, method_list.apply_settings(chosen, changes)))
    if task.stream is None:
        settings, labelled = with_fair_baselines(settings, labelled)
        task = task.model_copy(update={"training": task.training | {"client_scales": settings.client_scales}})
    sharing = [schedule_for(settings, method) for method in labelled.values() if method.uplink]
    if len({isinstance(schedule, Asynchronous) for schedule in sharing}) > 1:
        raise InputError("A team's methods are all asynchronous or none is. Add --schedule, or make two teams.")
    described = {label: method_list.describe_method(method) for label, method in labelled.items()}
    described = {
        label: own if own["name"] in built_in() else own | {"name": in_task(own["name"])}
        for label, own in described.items()
    }
    models = {name.strip(): model_in_task(spec) for name, spec in request.client_model.items()}
    update = {"methods": described, "model": model_in_task(request.model), "client_model": models}
    task = task.model_copy(update=update | {"public": public is not None})

    if settings.training.augment and options.task and options.task not in built_in()[settings.training.augment].tasks:
        raise InputError(f"{settings.training.augment} cannot do {options.task}. Use --augment data-sharing.")
    check_stream_methods(task, task_methods(task, code))
    methods = task_methods(task, code).values()
    for method in methods:
        if options.task and options.task not in method.tasks:
            raise InputError(f"{method.name} cannot do {options.task}. Choose another method.")
        if models and not method.mixed_models:
            raise InputError(f"{method.name} shares weights, so all members need one model. Leave out --client-model.")
        if method.needs_public and public is None:
            raise InputError(
                f"{method.name} needs rows that every member may see. Give them with `tailorfed team create --public "
                "FILE`; a team never sets its members' rows aside."
            )
    check_hiding(task, task_methods(task, code))
    with SEEDING:
        for method in labelled.values():
            check_for_a_team(settings, method)
    if public is not None and not any(method.needs_public for method in methods):
        raise InputError("--public is given, but none of the methods uses public rows. Add fedmd, or leave it out.")
    if public is not None and not public.exists():
        raise InputError(f"There is no {public} to take the public rows from. Check the path.")
    with home.transaction():
        team = add_team(home, request.name, task, code, actor)
        shutil.rmtree(home.team_folder(team.id), ignore_errors=True)  # left by a creation that did not finish
        home.team_folder(team.id).mkdir(mode=0o700, parents=True)
        if public is not None:
            kept = home.team_folder(team.id) / "public" / public.resolve().name
            kept.parent.mkdir()
            (shutil.copytree if public.is_dir() else shutil.copyfile)(public, kept)
    return team


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_columns(columns: Sequence[str], target: str | None) -> None:
    if columns and target is None:
        raise InputError("--target is missing, and a table needs one. Say which column to predict.")
    predicted = set(map(name_key, possible_columns(target))) if target else set()
    for name in [name for name in columns if name_key(name) in predicted]:
        raise InputError(f"--columns are those to learn from, and {name!r} is the target. Leave it out of them.")


def _check_built_in(spec: str) -> None:
    """The inputs' shape is not known yet, so this checks the spelling on a shape that every built-in model takes."""
    with SEEDING:
        build_architecture(spec, torch.zeros(2, 3, 20, 20) if "cnn" in spec else torch.zeros(2, 1), 2, seed=0)
