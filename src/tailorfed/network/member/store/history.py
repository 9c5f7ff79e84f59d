"""What a member remembers of each task that it has taken part in: its split, its consent and its privacy budget."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path

import numpy as np

from tailorfed.data.split.earlier.record import SplitRecord
from tailorfed.data.split.earlier.row_keys import RowKeys
from tailorfed.network.budgets import Spending
from tailorfed.network.protocol import Inquiry, Offer
from tailorfed.network.task import parse_task
from tailorfed.store.codec import decode_arrays, encode_arrays
from tailorfed.store.files import check_format, damaged, read_json, sync_folder, write_atomically, write_json

FORMAT = 1
_SPLIT = "split.safetensors"
_BUDGET = "budget.json"
_ASKED = "inquiry-"


class History:
    """The folder `history`, with a subfolder for each task. It has hashes of rows and IDs, so it stays at the site."""

    def __init__(self, member_folder: Path) -> None:
        self._member_folder = member_folder
        self._path = member_folder / "history"

    @property
    def exists(self) -> bool:
        return bool(self._entries())

    def splits_before(self, offer: Offer) -> tuple[SplitRecord, ...]:
        """Returns the splits of all other tasks, oldest first."""
        return tuple(_read_split(path) for path in self._files_of_others(offer, _SPLIT))

    def has_splits_before(self, offer: Offer) -> bool:
        """Returns whether it has the split of an earlier training."""
        return any(_ASKED not in path.parent.name for path in self._files_of_others(offer, _SPLIT))

    @staticmethod
    def as_asked(offer: Offer, inquiry: Inquiry) -> Offer:
        """Returns the offer under which an inquiry has an entry of its own."""
        return offer.model_copy(update={"task_id": f"{_ASKED}{inquiry.id}"})

    def ledger_before(self, offer: Offer) -> list[Spending]:
        """Returns what all other tasks have cost."""
        return list(map(_read_spending, self._files_of_others(offer, _BUDGET)))

    def ledger(self) -> list[Spending]:
        return [_read_spending(entry / _BUDGET) for entry in self._entries() if (entry / _BUDGET).exists()]

    def has_accepted(self, offer: Offer) -> bool:
        return any(map(self._is_of(offer), self._entries()))

    def has_others(self, offer: Offer) -> bool:
        return any(_ASKED not in entry.name for entry in filterfalse(self._is_of(offer), self._entries()))

    def is_charged(self, offer: Offer) -> bool:
        return any((entry / _BUDGET).exists() for entry in filter(self._is_of(offer), self._entries()))

    def record_consent(self, offer: Offer) -> None:
        """Keeps a copy of the disclosure that the member has accepted."""
        disclosure = self._member_folder / "disclosure.json"
        entry = self._entry(offer)
        if disclosure.exists():
            shutil.copyfile(disclosure, entry / disclosure.name)

    def record_split(self, offer: Offer, record: SplitRecord) -> None:
        """Stores the split. Call it before anything that follows from it is sent."""
        entry = self._entry(offer)
        write_atomically(entry / _SPLIT, _encoded(record), private=True)
        sync_folder(entry)

    def charge(self, offer: Offer) -> None:
        """Enters the task's whole privacy budget, or that it has none. Call it before anything is sent under it."""
        entry = self._entry(offer)
        spending = Spending.of(offer.training, parse_task(offer.task))
        write_json(entry / _BUDGET, {"format": FORMAT, "spending": spending.model_dump()})
        sync_folder(entry)

    def _entries(self) -> list[Path]:
        return sorted(self._path.glob("[0-9]" * 5 + "-*"))

    def _is_of(self, offer: Offer) -> Callable[[Path], bool]:
        return lambda entry: entry.name.partition("-")[2] == offer.task_id

    def _files_of_others(self, offer: Offer, name: str) -> list[Path]:
        others = filterfalse(self._is_of(offer), self._entries())
        return [entry / name for entry in others if (entry / name).exists()]

    def _entry(self, offer: Offer) -> Path:
        entries = self._entries()
        entry = next(filter(self._is_of(offer), entries), self._path / f"{len(entries) + 1:05}-{offer.task_id}")
        self._path.mkdir(mode=0o700, exist_ok=True)
        entry.mkdir(exist_ok=True)
        for parent in (self._path, self._member_folder):
            sync_folder(parent)
        return entry


def _read_spending(path: Path) -> Spending:
    return Spending.model_validate(read_json(path, FORMAT, ["spending"])["spending"])


def _encoded(record: SplitRecord) -> bytes:
    arrays = {"people": record.people, "marks": record.marks, "is_used": record.is_used}
    arrays |= {f"view {name}": view.keys.view(np.int64) for name, view in record.views.items()}
    if record.person_keys is not None:
        arrays["person_keys"] = record.person_keys.view(np.int64)
    if record.is_new is not None:
        arrays["is_new"] = record.is_new
    columns = {name: view.columns for name, view in record.views.items()}
    return encode_arrays(arrays, {"format": FORMAT, "columns": columns, "is_of_training": record.is_of_training})


def _read_split(path: Path) -> SplitRecord:
    try:
        arrays, about = decode_arrays(path.read_bytes())
        check_format(about.get("format"), FORMAT, path)
        views = {
            name: RowKeys(tuple(columns), arrays[f"view {name}"].view(np.uint64))
            for name, columns in about["columns"].items()
        }
        person_keys = arrays["person_keys"].view(np.uint64) if "person_keys" in arrays else None
        return SplitRecord(
            views,
            person_keys,
            arrays["people"],
            arrays["marks"],
            arrays["is_used"],
            about["is_of_training"],
            arrays.get("is_new"),
        )
    except (ValueError, KeyError) as error:
        raise damaged(path, error) from None
