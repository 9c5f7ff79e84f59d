"""Kills a team's real processes: at random, or by preludes once at every stage, with a mark of each in `folder`."""

import json
import os
import random
import signal
import time

from tailorfed.network.coordinator.records.teams import OVER


def _stage(order):
    is_of_a_sum = order["kind"] in ("share", "mask", "unmask")
    return f"{order['kind']} {order['exchange'].get('sum', 'update')}" if is_of_a_sum else order["kind"]


def _die_once(mark):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def member_dies_at_every_stage(folder, once_sent):
    """With its answer made: before it is sent, or just after."""
    from tailorfed.network.link import Link
    from tailorfed.network.member import service

    read_instruction, upload, latest = service.read_instruction, Link._upload, []

    def reading(*given):
        order, downs = read_instruction(*given)
        latest[:] = [_stage(json.loads(order.model_dump_json()))]
        return order, downs

    def sending(*given, **options):
        answer = upload(*given, **options) if once_sent else None
        _die_once(folder / latest[0])
        return answer if once_sent else upload(*given, **options)

    service.read_instruction, Link._upload = reading, sending


def coordinator_dies_at_every_stage(folder):
    """With all answers in, and nothing made of them."""
    from tailorfed.network.payloads import open_payload
    from tailorfed.network.transport.task_queue import TaskQueue

    post, withdraw, latest = TaskQueue.post, TaskQueue.withdraw, []

    def posting(task_queue, orders):
        for posted in list(orders.values())[:1]:
            latest[:] = [_stage(json.loads(open_payload(b"".join(posted.payload)).message))]
        post(task_queue, orders)

    def withdrawing(task_queue, member_ids=None):
        if latest:
            _die_once(folder / latest[0])
        return withdraw(task_queue, member_ids)

    TaskQueue.post, TaskQueue.withdraw = posting, withdrawing


def member_dies_in_the_exact_survey():
    from tailorfed.network.member import service

    read_instruction = service.read_instruction

    def reading(*given):
        order, downs = read_instruction(*given)
        if order.kind == "survey" and not order.is_coarse and order.question["step"] > 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return order, downs

    service.read_instruction = reading


def harass(coordinator, team, victims, kills, rounds, longest_pause=0.03):
    """Kills at random moments, spread over the rounds, and starts the same command again. Returns how many died."""
    chance, died = random.Random(kills), 0
    order = [victims[number % len(victims)] for number in range(kills)]
    chance.shuffle(order)
    for number, victim in enumerate(order):
        if chance.random() < 0.8:  # otherwise at once, perhaps while the last victim is still coming back
            coordinator.reach(team, number * rounds // kills)
        time.sleep(chance.uniform(0, longest_pause))
        if victim.is_running and coordinator.status(team)["state"] not in OVER:
            victim.kill()
            victim.start()
            died += 1
    return died
