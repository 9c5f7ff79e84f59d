"""A finished method's outcome on disk, so that a resumed run need not train it again."""

from __future__ import annotations

from dataclasses import astuple, fields
from pathlib import Path

from tailorfed.evaluate.outcome import CurvePoint, Outcome
from tailorfed.store.codec import decode_arrays, encode_arrays
from tailorfed.store.files import check_format, damaged, write_atomically

FORMAT = 1
_OUTPUTS = ("val_outputs", "test_outputs")
_PICTURE = "picture/"


def save_outcome(path: Path, outcome: Outcome) -> None:
    about = {field.name: getattr(outcome, field.name) for field in fields(outcome)}
    arrays = {name: array for name in _OUTPUTS if (array := about.pop(name)) is not None}
    arrays |= {_PICTURE + name: picture for name, picture in about.pop("pictures").items()}
    about["curve"] = [astuple(point) for point in outcome.curve]
    write_atomically(path, encode_arrays(arrays, {"format": FORMAT, **about}))


def load_outcome(path: Path) -> Outcome | None:
    if not path.exists():
        return None
    try:
        arrays, about = decode_arrays(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from None
    check_format(about.pop("format", None), FORMAT, path)
    about |= {name: arrays.get(name) for name in _OUTPUTS}
    about |= {"curve": tuple(CurvePoint(*point) for point in about["curve"]), "notes": tuple(about["notes"])}
    pictures = {name.removeprefix(_PICTURE): array for name, array in arrays.items() if name.startswith(_PICTURE)}
    return Outcome(**about, pictures=pictures)
