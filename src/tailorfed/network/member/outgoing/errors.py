"""What a member tells the coordinator of a method's failure. An error's own text could quote a cell or a path."""

from __future__ import annotations

import builtins

from tailorfed.clients.faults import DivergedError, MethodError


def without_data(error: MethodError, label: str, round: int, member: str) -> str:
    """Returns a message that names only the kind of the error, and only as one of Python's own kinds."""
    cause = error.__cause__ or error.__context__
    place = f"{label} stopped in round {round} at client {member!r}"
    if isinstance(cause, DivergedError) or "are no longer finite" in str(error):
        return f"{place}: {DivergedError()}"[:1000]
    kinds = [kind.__name__ for kind in type(cause or error).__mro__ if getattr(builtins, kind.__name__, None) is kind]
    return f"{place}: {kinds[0]}. That member's own output has the message."[:1000]
