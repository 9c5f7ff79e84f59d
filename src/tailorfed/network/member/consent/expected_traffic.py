"""The traffic that a member can expect, worked out at home before it accepts."""

from __future__ import annotations

import numpy as np

from tailorfed.clients.faults import MethodError
from tailorfed.core.contract.capabilities import StatesTraffic, capability
from tailorfed.core.contract.context import Problem
from tailorfed.core.planning.blank import blank_reply, made_up_rows
from tailorfed.core.planning.plan import Plan
from tailorfed.core.planning.search import Searches
from tailorfed.core.tensors.tree import leaves, size_in_bytes
from tailorfed.data.schema import Schema
from tailorfed.data.sites import Survey
from tailorfed.engine.server import MethodServer
from tailorfed.errors import InputError
from tailorfed.evaluate.team.member_scores import score_sums_size
from tailorfed.experiment.planning.defaults import settle_from_sums
from tailorfed.experiment.settings.input_sizes import InputSizes
from tailorfed.experiment.settings.settings import Settings
from tailorfed.network.hiding import Hiding, turns_per_round
from tailorfed.network.link import read_message
from tailorfed.network.member.setup import Setup
from tailorfed.network.task import OPEN_ENDED
from tailorfed.network.task_code import make_plans
from tailorfed.network.transport.replies import messages_for
from tailorfed.report.wording import size
from tailorfed.tasks import Task

_ASSUMED_PUBLIC_ROWS = 1000
_BYTES_OF_A_SCORE = 32  # in a secure sum
_SURVEYS = 4  # a team takes two, and each is about twice as long, as it also compares the members' units and codes
_PROTOCOL_BYTES = 3000  # in a round and each way: the messages, and the keys and shares of a small team


def most_rounds(setup: Setup) -> int:
    """Returns the most rounds that the team can train. Where the task leaves that open, small members get most."""
    return _settled(setup, setup.site.possible_tasks[0], rows=1).training.rounds or 0


def describe_traffic(setup: Setup, hiding: Hiding) -> str:
    try:
        agreed = setup.offer.agreed_schema
        schema, surveyed = _survey_alone(setup) if agreed is None else (read_message(Schema, agreed), 0)
        up, down = _round_traffic(_plans(setup, schema), hiding)
        at_the_end = _BYTES_OF_A_SCORE * score_sums_size(schema.task.metrics[0].name, schema, list(setup.methods))
    except (InputError, MethodError):
        return "It depends on the model, which cannot be built from your file alone. Ask the initiator."
    words = f"About {_rough(up)} sent and {_rough(down)} received in a round"
    if (
        rounds := _settled(setup, setup.site.possible_tasks[0], max(setup.site.sizes[0], 1)).training.rounds or 0
    ) != OPEN_ENDED:
        words += f", and up to about {_rough(surveyed + rounds * (up + down) + at_the_end)} in all"
    assumed = f", and {_ASSUMED_PUBLIC_ROWS:,} public rows" if setup.task.public else ""
    searches = any(method.selects_itself and capability(method, Searches) for method in setup.methods.values())
    less = " The search sends less once it has dropped weak models." if searches else ""
    return f"{words}, if the others' data is like yours{assumed}.{less}"


def _round_traffic(plans: dict[str, Plan], hiding: Hiding) -> tuple[int, int]:
    """Returns the bytes up and down in a round."""
    up = down = _PROTOCOL_BYTES
    for label, plan in plans.items():
        if plan.method.uplink:
            values, received = _exchange_sizes(plan)
            sent = hiding.bytes_per_value(label) * values
            is_encrypted = label not in (*hiding.masked, *hiding.open)
            up += turns_per_round(plan.schedule) * sent
            down += turns_per_round(plan.schedule) * (sent if is_encrypted else received)
    return up, down


def _exchange_sizes(plan: Plan) -> tuple[int, int]:
    """Returns the numbers in a reply and the bytes in a message: as the method states them, or of the first round."""
    if stated := capability(plan.method, StatesTraffic):
        return stated.round_traffic(plan.server_context(1))
    server = MethodServer(plan)
    message = messages_for(server.downlink(server.initial(), 1), [0])[0]
    public = made_up_rows(plan, plan.problem.public_rows) if plan.problem.public_rows else None
    return sum(tensor.numel() for tensor in leaves(blank_reply(plan, message, public))), size_in_bytes(message)


def _plans(setup: Setup, schema: Schema) -> dict[str, Plan]:
    """Returns the plans that a team of three such members would have."""
    rows = max(setup.site.sizes[0], 1)
    public_rows = _ASSUMED_PUBLIC_ROWS if setup.task.public else 0
    in_order = schema.is_in_order(setup.site.profile.split.time)
    problem = Problem(schema.task, schema.outputs, 3, 3 * rows, public_rows, bool(public_rows), in_order)
    return make_plans(setup.methods, setup.model, schema, _settled(setup, schema.task, rows), problem, 3)[1]


def _survey_alone(setup: Setup) -> tuple[Schema, int]:
    """Returns the schema from a survey of this member alone, which sends nothing, and the bytes of a team's survey."""
    site = setup.site
    surveyed = 0
    survey = Survey({setup.offer.name: site.profile}, setup.options, setup.task.given_outline())
    while question := survey.question:
        survey.receive(site.answer(question, hidden=False))
        surveyed += _SURVEYS * (8 * question.size + len(question.model_dump_json()) + _PROTOCOL_BYTES)
    inputs, shape = survey.inputs()
    classes = tuple(map(str, range(max(len(site.preview()[0].names), 2))))
    return Schema(task=site.possible_tasks[0], target="", classes=classes, input_shape=shape, inputs=inputs), surveyed


def _settled(setup: Setup, task: Task, rows: int) -> Settings:
    settings = setup.task.settings().but(metric=None)
    sizes = InputSizes.of(np.array([rows]), [], settings.training.batch_size)
    return settle_from_sums(settings, task, sizes, setup.methods.values())


def _rough(count: int) -> str:
    return size(float(f"{count:.2g}"))
