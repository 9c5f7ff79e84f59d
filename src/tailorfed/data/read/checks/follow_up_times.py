"""Finds a follow-up time beside its event. Both are known only afterwards, so neither may predict the other."""

from __future__ import annotations

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from tailorfed.data.names.spelling import name_key, name_words
from tailorfed.data.outcomes.columns import outcomes_among
from tailorfed.data.phrases import shown
from tailorfed.data.read.table import Table
from tailorfed.tasks.task import EVENT

_FOLLOW_UP = "follow|followup|fu|fup|surv|survival|survived|censor|censoring|tte|lenfol|os|pfs|dfs|rfs|efs|dss|pfi|dfi"
_HAPPENING = (
    "event|death|died|dead|deceased|mortality|relapse|recurrence|recur|progression|metastasis|censored|cens|"
    "tod|verstorben|ereignis|deces|decede|evenement|muerte|fallecido|evento|obito"
)
_FILLER = "up|to|until|of|in|is|overall|free|disease|last|obs|observed|total|vital|flag|ind|indicator|occurred"
_SPAN = "time|duration|days|weeks|months|years|zeit|dauer|tage|monate|temps|duree|jours|mois|tiempo|tempo|dias|meses"
_VAGUE_SPAN = "t|day|week|month|stop"
_VAGUE_FLAG = "e|status|stat|fstat|delta|failure|failed|fail|estado|statut"
_ANY = f"(?:{_FOLLOW_UP}|{_HAPPENING}|{_FILLER})*"
# Names are matched without their separators, so that `survtime` is as `surv_time`.
_FOLLOW_UP_NAME = re.compile(
    rf"(?=.*(?:{_FOLLOW_UP}|{_HAPPENING})){_ANY}(?:(?:{_SPAN}|day|week|month){_ANY})+|follow(?:up)?|tte|lenfol"
)
_TIME_NAME = re.compile(rf"{_ANY}(?:(?:{_SPAN}){_ANY})+|{_VAGUE_SPAN}|(?:{_FOLLOW_UP})+")
_EVENT_NAME = re.compile(rf"(?=.*(?:{_FOLLOW_UP}|{_HAPPENING}|vital)){_ANY}(?:status|stat)?")
_FLAG_NAME = re.compile(_VAGUE_FLAG)
_LONGEST_NAME = 40

_FEWEST_TIMES = 6  # distinct values
_FEWEST_FOR_SHAPE = 20  # distinct values, and rows on each side
_MOST_FLAG_VALUES = 3  # a status may have a competing event
_EARLIER = 0.85  # of events, before nearly all other rows end
_NARROW = 0.25  # the middle half of the other rows' times, as a share of their median
_SAME = 0.3  # of the rows


def follow_up_problem(table: Table, accepted: Collection[str]) -> str | None:
    """Returns why the table may not be used as it is, or None. `accepted` are the keys of columns that may stay."""
    columns = {str(name): column for name, column in table.features.items() if name_key(str(name)) not in accepted}
    numbers = {name: column.to_numpy() for name, column in columns.items() if column.dtype.kind == "f"}
    if EVENT in table.task.roles:
        return _second_follow_up(table, numbers)
    targets = {outcome.name: outcome.values for outcome in outcomes_among(table.beside)}
    for target, values in (targets or {table.target_name: table.target}).items():
        compared = re.split("[<>=!]", target)[0]
        is_flag = pd.Series(values).nunique() <= _MOST_FLAG_VALUES
        for name, times in numbers.items() if is_flag else ():
            if _are_a_pair(name, times, compared, values):
                return _advice(name, target, name, "the time is not known when the event is predicted")
        for name, column in () if is_flag or table.task.has_classes else columns.items():
            if column.nunique() <= _MOST_FLAG_VALUES and _are_a_pair(target, values, name, column.to_numpy()):
                cause = "the event is not known when predicting, and the times without it were cut short"
                return _advice(target, name, name, cause)
    return None


def _advice(time: str, event: str, column: str, cause: str) -> str:
    return (
        f"{shown(time)} looks like the time to the event {shown(event)}, or to the end of follow-up. So {cause}. "
        f"To predict the time to the event, give --target {shown(time)} and --event {shown(event)}. "
        f"Otherwise add --drop {shown(column)}, or if it is really known beforehand, --accept {shown(column)}."
    )


def _second_follow_up(table: Table, numbers: dict[str, np.ndarray]) -> str | None:
    """The time to another event, such as a relapse, ends with the same follow-up."""
    for name, times in numbers.items():
        is_same = (times == table.target) & (times > 0)
        if is_same.mean() >= _SAME and len(np.unique(times[is_same])) >= _FEWEST_FOR_SHAPE:
            return (
                f"Column {shown(name)} equals the time {shown(table.target_name)} in {is_same.mean():.0%} of the rows, "
                f"so it is known only after follow-up. Add --drop {shown(name)}, and drop its event too. "
                f"If it is really known beforehand, keep it with --accept {shown(name)}."
            )
    return None


def _are_a_pair(time_name: str, times: np.ndarray, flag_name: str, flags: np.ndarray) -> bool:
    is_follow_up = _is_named(_FOLLOW_UP_NAME, time_name)
    is_time = is_follow_up or _is_named(_TIME_NAME, time_name)
    is_event = _is_named(_EVENT_NAME, flag_name)
    is_flag = is_event or _is_named(_FLAG_NAME, flag_name)
    if not (is_time or is_flag):
        return False
    codes = pd.factorize(flags)[0]
    is_known = ~np.isnan(times) & (codes >= 0)
    times = times[is_known]
    codes = codes[is_known]
    if len(np.unique(times)) < _FEWEST_TIMES or len(np.unique(codes)) < 2 or (times < 0).mean() > 0.05:
        return False
    is_clock = (np.diff(times) >= 0).mean() > 0.95  # a log has a time and a status too
    if is_time and (is_event or (is_flag and (is_follow_up or not is_clock))):
        return True
    return any(_end_together(times[codes == code], times[codes != code]) for code in np.unique(codes))


def _is_named(pattern: re.Pattern[str], name: str) -> bool:
    joined = "".join(name_words(name))
    return len(joined) <= _LONGEST_NAME and pattern.fullmatch(joined) is not None


def _end_together(censored: np.ndarray, events: np.ndarray) -> bool:
    """Returns whether these rows end at about one time, as at a study's end, and the others well before it."""
    if len(censored) < _FEWEST_FOR_SHAPE or len(np.unique(events)) < _FEWEST_FOR_SHAPE:
        return False
    early, low, middle, high = np.quantile(censored, [0.1, 0.25, 0.5, 0.75])
    is_narrow = high - low <= _NARROW * middle
    return bool(is_narrow and (events < early).mean() >= _EARLIER and np.quantile(events, 0.25) < middle / 2)
