"""How `auto` tells of its search, among a method's pictures."""

from __future__ import annotations

from enum import IntEnum

SEARCH = "search"  # [budget, spent, folds, held-out rows, borrowed rows, sharpness]
TRIED = "tried/"  # and a candidate's name: [fate, kept round, mean squared held-out error]
BLEND = "blend/"  # and a candidate's name: its share for each client


class Fate(IntEnum):
    UNTRIED = 0
    TRAINING = 1
    SETTLED = 2
    DROPPED = 3
    UNAFFORDABLE = 4
    DIVERGED = 5
