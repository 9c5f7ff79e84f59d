"""Which clients a simulation keeps out of training, and which of their rows they may learn from afterwards."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tailorfed.core.contract.method import Method
from tailorfed.core.tensors import keys
from tailorfed.data.federation import Federation, Rows
from tailorfed.data.options import flag
from tailorfed.data.owners import number_in_order
from tailorfed.errors import InputError
from tailorfed.experiment.output.prediction import find_clients
from tailorfed.experiment.settings.options import DEFAULT_ADAPT_ROUNDS, DEFAULT_SHOTS
from tailorfed.experiment.settings.settings import Settings

_MOST_LEFT_OUT = 200  # each is a whole training


def check_leaving_out(settings: Settings, clients: Sequence[str], methods: Iterable[Method]) -> None:
    """Refuses a `--leave-one-out` that cannot be done."""
    if not settings.trials.leave_one_out:
        return
    if settings.trials.new_clients is not None:
        raise InputError("--leave-one-out and --new-clients both hold clients out. Keep one.")
    if len(clients) < 2:
        raise InputError("--leave-one-out needs two clients or more. Say which column names them with --client.")
    if len(clients) > _MOST_LEFT_OUT:
        raise InputError(
            f"--leave-one-out trains once for each client, and takes at most {_MOST_LEFT_OUT}, not {len(clients):,}. "
            "Hold out a share of them with --new-clients 0.2."
        )
    if not any(map(learns_from_others, methods)):
        raise InputError("Training alone has no model for a client that is left out. Add a --method, such as fedavg.")


def learns_from_others(method: Method) -> bool:
    """Returns whether the method has anything to give a client that brings no labelled rows."""
    return bool(method.uplink) or method.needs_pooled


def choose_newcomers(settings: Settings, clients: Sequence[str]) -> tuple[str, ...]:
    """Returns the names of the clients that are held out, in the order of `clients`."""
    asked = settings.trials.new_clients
    if asked is None:
        if settings.trials.shots or settings.trials.adapt_rounds is not None:
            option = "shots" if settings.trials.shots else "adapt_rounds"
            raise InputError(f"{flag(option)} is for clients that are held out of training. Add --new-clients 0.2.")
        return ()
    chosen = choose_clients(asked, clients, settings.training.seed, "new client", "--new-clients")
    if len(chosen) == len(clients):
        named = f", or write {asked}, with a comma for the client of that name" if str(asked) in clients else ""
        raise InputError(f"--new-clients leaves none of the {len(clients):,} clients to train. Hold out fewer{named}.")
    return tuple(clients[number] for number in chosen)


def choose_clients(
    asked: float | tuple[str, ...], clients: Sequence[str], seed: int, purpose: str, option: str
) -> list[int]:
    """Returns the indices of a share of clients, a count, or named ones. A draw depends only on seed and names."""
    if isinstance(asked, tuple):
        try:
            return sorted(set(find_clients(asked, clients)))
        except InputError as error:
            raise InputError(f"{option}: {error}") from None
    count = asked if isinstance(asked, int) else max(int(asked * len(clients) + 0.5), 1)
    return sorted(np.argsort([keys.derive_key(seed, purpose, name) for name in clients])[:count].tolist())


def with_shots(settings: Settings, newcomers: Federation | None) -> Settings:
    """Returns the settings with the defaults of the new clients' options."""
    if newcomers is None:
        return settings
    if not len(newcomers.test):
        raise InputError("The new clients have no test rows to be scored on. Hold out others, or keep test rows.")
    rounds = DEFAULT_ADAPT_ROUNDS if settings.trials.adapt_rounds is None else settings.trials.adapt_rounds
    return settings.but(shots=settings.trials.shots or DEFAULT_SHOTS, adapt_rounds=rounds)


def few_rows(newcomers: Federation, shots: int, seed: int) -> Federation:
    """Returns each client with `shots` of its training rows, or all if it has fewer. More shots only add rows.

    After a random split it is tested on all rows of the people whom it did not learn from. After any other split, it
    keeps its test rows, since the others may be too close to those that it or the trained clients learned from.
    """
    parts = (newcomers.train, newcomers.val, newcomers.test)
    train = newcomers.train
    rows = _joined(parts)
    starts = np.cumsum([0, *map(len, parts)])[:-1]
    people = np.arange(len(rows)) if rows.people is None else rows.people
    is_any_row_fair = newcomers.split.at_random or (shots == 0 and newcomers.split.time is None)
    learned = []
    tested = []
    for number, name in enumerate(newcomers.clients):
        ranges = [np.arange(*part.offsets[number : number + 2]) for part in parts]
        train_rows, val_rows, test_rows = (start + within for start, within in zip(starts, ranges, strict=True))
        persons = number_in_order(people[train_rows])
        turns = np.argsort(keys.generator(seed, "shots", name).permutation(persons.max(initial=-1) + 1))
        learned.append(train_rows[np.argsort(turns[persons], kind="stable")[:shots]])
        candidates = np.concatenate([train_rows, val_rows, test_rows]) if is_any_row_fair else test_rows
        is_known = np.isin(people[candidates], people[learned[-1]]) & is_any_row_fair
        tested.append(candidates[~is_known])

    def taken(chosen: list[np.ndarray]) -> Rows:
        return rows.take(np.concatenate(chosen), np.cumsum([0, *map(len, chosen)]))

    unused = train.take(np.arange(0), np.zeros_like(train.offsets))
    return replace(newcomers, train=taken(learned), val=unused, test=taken(tested))


def _joined(parts: Sequence[Rows]) -> Rows:
    """Returns the rows of all parts, as if they were one client's."""
    x = np.concatenate([part.x for part in parts])
    y = np.concatenate([part.y for part in parts])
    people = [part.people for part in parts if part.people is not None]
    return Rows(x, y, np.array([0, len(y)]), np.concatenate(people) if people else None)
