"""Writes a CSV of predictions to standard output, from the model in this folder.

    python predict.py FILE > predictions.csv

README.txt says what FILE may be. Read this script from `main`, at its end.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tailorfed.data.survival_times import beyond_curves, named_times, survival_columns
from tailorfed.errors import InputError
from tailorfed.export.standalone.runtimes import (
    DESCRIPTION_FILE,
    DESCRIPTION_FORMAT,
    MODEL_FILES,
    Arrays,
    ModelInputs,
    load_model,
    run_model,
)

# What a spreadsheet would run. Labels such as -1, + or -ve are left as they are.
_FORMULA = re.compile(r"\s*(?:[=@].|[+-].*[(|!])", re.DOTALL)


ReadInputs = Callable[[Path, dict[str, Any]], ModelInputs]


def main(read_inputs: ReadInputs) -> int:
    """Runs the script, and returns its exit code."""
    parser = argparse.ArgumentParser(description="Write a CSV of predictions to standard output.")
    parser.add_argument("file", type=Path, help="new rows, in the form that was trained on")
    parser.add_argument("--verbatim", action="store_true", help="do not guard names that look like formulas")
    parser.add_argument("--at", action="append", default=[], help="for a time to an event: times, as in 180,365")
    arguments = parser.parse_args()
    try:
        columns = _predict(Path(__file__).resolve().parent, arguments.file, read_inputs, named_times(arguments.at))
        _write_csv(columns, verbatim=arguments.verbatim)
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError as error:
        _say(f"Error: {error.name} is not installed. Run: pip install {error.name}")
        return 2
    except (InputError, OSError) as error:
        _say(f"Error: {error}")
        return 2
    return 0


def _predict(folder: Path, file: Path, read_inputs: ReadInputs, times: dict[str, float]) -> dict[str, Any]:
    description = _read_description(folder / DESCRIPTION_FILE)
    if times and "times" not in description:
        raise InputError("--at needs a model of the time to an event. Leave it out.")
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    inputs = read_inputs(file, description)
    for remark in inputs.remarks:
        _say(remark)
    runner = load_model((folder / MODEL_FILES[description["runtime"]]).read_bytes(), description)
    outputs = run_model(runner, inputs.values, description)
    columns = _output_columns(outputs, description)
    if times:
        columns |= survival_columns(outputs["outputs"][:, 1:], description["times"], times)
        if warning := beyond_curves(description["times"], times):
            _say(warning)
    if inputs.exposures is not None:
        columns["prediction"] = (inputs.exposures * columns["prediction"]).tolist()
    if inputs.files:
        columns["file"] = inputs.files
    return columns


def _read_description(path: Path) -> dict[str, Any]:
    try:
        description = json.loads(path.read_bytes())
    except ValueError:
        description = None
    if not isinstance(description, dict) or description.get("format") != DESCRIPTION_FORMAT:
        raise InputError(f"{path} is damaged, or was not written with this script. Export the model again.")
    return description


def _output_columns(outputs: Arrays, description: dict[str, Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for entry in description["outputs"]:
        values = outputs[entry["name"]]
        suffix = f"_{entry['outcome']}" if "outcome" in entry else ""
        if entry["name"] == f"probabilities{suffix}":
            classes = entry.get("classes", description["classes"])
            columns[f"prediction{suffix}"] = [classes[number] for number in values.argmax(axis=1)]
            columns |= {f"p{suffix}_{name}": values[:, number].tolist() for number, name in enumerate(classes)}
        elif entry["name"] == f"outputs{suffix}":
            places = entry["columns"] or {f"output_{place}": place for place in range(values.shape[1])}
            for name, place in places.items():
                kind, bar, rest = name.partition("_")
                columns[f"{kind}{suffix}{bar}{rest}"] = values[:, place].tolist()
        elif entry["name"] == f"prediction{suffix}":
            columns.setdefault(entry["name"], values.tolist())
    if (reach := description.get("half_width_90")) is not None:
        least = 0 if description.get("never_negative") else -float("inf")
        columns["lower_90"] = [max(value - reach, least) for value in columns["prediction"]]
        columns["upper_90"] = [value + reach for value in columns["prediction"]]
    return {"client": [description["client"]] * len(values), **columns}


def _write_csv(columns: dict[str, Any], *, verbatim: bool) -> None:
    guarded = False

    def cell(value: Any) -> str:
        nonlocal guarded
        if not isinstance(value, str):
            return f"{value:.9g}" if value == value else ""
        is_formula = not verbatim and bool(_FORMULA.match(value))
        guarded |= is_formula
        return f"'{value}" if is_formula else value

    with open(sys.stdout.fileno(), "w", encoding="utf-8", errors="backslashreplace", newline="", closefd=False) as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(map(cell, row) for row in zip(*columns.values(), strict=True))
    if guarded:
        _say("Names that a spreadsheet would run as formulas begin with '. --verbatim leaves them.")


def _say(message: str) -> None:
    print("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message), file=sys.stderr)
