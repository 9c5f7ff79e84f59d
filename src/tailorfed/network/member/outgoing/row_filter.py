"""The one way out of a member for all figures but its updates. Under row-level privacy it noises and charges them."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tailorfed.core.planning.plan import Plan
from tailorfed.data.small_cells import FEWEST_PEOPLE
from tailorfed.errors import InputError
from tailorfed.evaluate.outcome import Repeat
from tailorfed.experiment.planning.defaults import steepness
from tailorfed.experiment.settings.protection_options import DEFAULT_DELTA
from tailorfed.experiment.settings.settings import Settings
from tailorfed.privacy.accounting import SHARES
from tailorfed.privacy.row_noise import RowNoise, with_rows
from tailorfed.privacy.row_scores import noisy_scores
from tailorfed.store.files import read_json, sync_folder, write_json

if TYPE_CHECKING:
    from tailorfed.data.sites import SiteData
    from tailorfed.data.survey.questions import Question

FORMAT = 1
_ROUNDING = 1e-9
_SOME_COLUMN = "(not told, under row-level privacy)"


class RowFilter:
    """`settings` are those of the task that the member accepted. Without row-level privacy it changes nothing."""

    def __init__(self, settings: Settings, folder: Path, fewest: int = FEWEST_PEOPLE) -> None:
        self._folder = folder / "told"
        self._noise: RowNoise | None = None
        if settings.protection.dp_epsilon and settings.protection.dp_level == "row":
            self._noise = RowNoise(
                settings.protection.dp_epsilon,
                settings.protection.dp_delta or DEFAULT_DELTA,
                self._charge,
                fewest=fewest,
            )

    @property
    def is_on(self) -> bool:
        return self._noise is not None

    def rows(self, train: int, val: int, test: int) -> tuple[int, int, int]:
        return self._noise.rows(train, val, test) if self._noise else (train, val, test)

    def plans(self, plans: Mapping[str, Plan], train: int) -> dict[str, Plan]:
        """Returns the plans with the noised count of rows, by which the member then samples, steps and is weighted."""
        count = self.rows(train, 0, 0)[0]
        return {label: with_rows(plan, [count]) for label, plan in plans.items()}

    def steepness(self, x: np.ndarray, batch_size: int) -> float | None:
        return self._noise.steepness(x, batch_size) if self._noise else steepness(x, batch_size)

    def survey(self, site: SiteData, question: Question, **options: Any) -> np.ndarray:
        """Returns the answer to a question of the survey. `options` are those of `site.answer`."""
        if self._noise is None:
            return site.answer(question, **options)
        return self._noise.survey(question, site.answer(question, **options, select=self._noise.select))

    def final_scores(self, plans: Mapping[str, Plan], repeat: Repeat, metric: str) -> np.ndarray:
        """Returns the only scores that leave under row-level privacy. See `privacy.row_scores`."""
        assert self._noise
        return noisy_scores(self._noise, plans, repeat, metric)

    def error(self, text: str) -> str:
        """Returns the error as it may be sent. A message may quote a row, and no noise can cover that."""
        return "It failed at this member, whose own output has the reason." if self._noise else text

    def columns(self, differing: list[str]) -> list[str]:
        """Returns the disagreeing columns as they may be sent. Which they are follows from the rows, without noise."""
        return [_SOME_COLUMN] if self._noise and differing else differing

    def _charge(self, kind: str, name: str, share: float, noised: np.ndarray) -> np.ndarray:
        """A question that was answered before gets that answer, so that no one can average the noise away.

        The answer and its charge are one file, which is on disk before the answer is used.
        """
        path = self._folder / f"{kind}-{hashlib.sha256(name.encode()).hexdigest()}.json"
        if not path.exists():
            spent = sum(read_json(charge, FORMAT, ["share"])["share"] for charge in self._folder.glob(f"{kind}-*.json"))
            if spent + share > SHARES[kind] + _ROUNDING:
                raise InputError(
                    f"The coordinator asks for more than the part of your privacy budget that is for the {kind}. "
                    "Nothing more is sent. Ask its operator for a new team, or leave this one."
                )
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(exist_ok=True)
            write_json(path, {"format": FORMAT, "share": share, "told": noised.tolist()}, indent=None)
            for folder in (self._folder, self._folder.parent):
                sync_folder(folder)
        return np.array(read_json(path, FORMAT, ["told"])["told"])
