"""A warm start: a training takes over the columns and the shared weights of an earlier one."""

from __future__ import annotations

from dataclasses import replace

from tailorfed.clients.faults import as_if_reloaded, on_server
from tailorfed.core.tensors.record import Record
from tailorfed.data.schema import Schema
from tailorfed.data.sites import Agreement, Outline
from tailorfed.engine.state import MethodState
from tailorfed.network.coordinator.records.home import Home
from tailorfed.network.coordinator.records.teams import Team
from tailorfed.network.coordinator.records.trainings import past_settings, training_folder
from tailorfed.network.coordinator.training.progress import Progress
from tailorfed.network.coordinator.training.store import read_tensors, tensors_path
from tailorfed.network.coordinator.training.team import TrainingTeam


def with_earlier_columns(home: Home, team: Team, agreement: Agreement) -> Agreement:
    """Returns the survey's counts with the encoding that the earlier weights need, if the training starts warm."""
    earlier = past_settings(home, team.id, team.task.warm_from) if team.task.warm_from else None
    if earlier is None:
        return agreement
    schema = Schema.model_validate(earlier.agreed_schema)
    note = f"It starts from the models of training {team.task.warm_from}, and encodes its columns as that one did."
    return replace(
        agreement,
        schema=schema,
        outline=Outline.model_validate(earlier.outline),
        class_rows=agreement.class_rows if agreement.schema.classes == schema.classes else (),
        notes=(agreement.notes[0], note),  # the others are on an encoding that is not used
        warnings=(),
    )


def start_warm(team: TrainingTeam) -> None:
    """Gives each method its first server state from the earlier training, if the task names one."""
    number = team.task.warm_from
    if number is None:
        return
    servers = {label: server for label, (server, _) in kept_servers(team.home, team.registry.team, number).items()}
    for label, plan in team.plans.items():
        state = team.progress.run.methods.setdefault(label, MethodState())  # for all, since sums go by this order
        if not plan.method.uplink:
            continue
        own_first = sorted(servers, key=lambda earlier: earlier != label)
        with state.isolating_failure(), on_server(plan.method.name, 0):
            tried = (plan.method.warm_server(servers[earlier], plan.server_context(0)) for earlier in own_first)
            if (server := next((found for found in tried if found is not None), None)) is not None:
                state.server = as_if_reloaded(server)
            else:
                team.progress.warnings.append(f"{label} can use no shared weights of training {number}.")


def kept_servers(home: Home, team: Team, number: int) -> dict[str, tuple[Record, int]]:
    """Returns each method's server state and turn in the round whose models the members of a training got."""
    query = """
        SELECT coalesce(
            (SELECT progress FROM past_trainings WHERE team = ?1 AND number = ?2),
            (SELECT content FROM progress WHERE team = ?1)
        )
    """
    progress = Progress.model_validate_json(home.execute(query, team.id, number).fetchone()[0])
    servers = {}
    for label, method in progress.methods.items():
        if progress.run.methods[label].error is None:
            step = progress.step if method.best is None else method.best.step
            turn = progress.run.methods[label].turn if method.best is None else method.best.turn
            servers[label] = read_tensors(tensors_path(training_folder(home, team, number), step))[label].server, turn
    return servers
