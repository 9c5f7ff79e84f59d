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
from pathlib import Path
from typing import Any

from tailorfed.data.read.parsing.spelling import category_key, listed, shown
from tailorfed.errors import InputError
from tailorfed.export.standalone.array_file import read_x
from tailorfed.export.standalone.runtimes import (
    DESCRIPTION_FILE,
    DESCRIPTION_FORMAT,
    MODEL_FILES,
    Arrays,
    load_model,
    run_model,
)
from tailorfed.export.standalone.table_file import TextTable, read_table
from tailorfed.export.standalone.table_values import table_remarks, table_values

# What a spreadsheet would run. Labels such as -1, + or -ve are left as they are.
_FORMULA = re.compile(r"\s*(?:[=@].|[+-].*[(|!])", re.DOTALL)


def main() -> int:
    parser = argparse.ArgumentParser(description="Write a CSV of predictions to standard output.")
    parser.add_argument("file", type=Path, help="new rows, in the form that was trained on")
    parser.add_argument("--verbatim", action="store_true", help="do not guard names that look like formulas")
    arguments = parser.parse_args()
    try:
        _write_csv(_predict(Path(__file__).resolve().parent, arguments.file), verbatim=arguments.verbatim)
    except BrokenPipeError:  # the reader has seen enough, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ModuleNotFoundError as error:
        _say(f"Error: {error.name} is not installed. Run: pip install {error.name}")
        return 2
    except (InputError, OSError) as error:
        _say(f"Error: {error}")
        return 2
    return 0


def _predict(folder: Path, file: Path) -> dict[str, Any]:
    description = _read_description(folder / DESCRIPTION_FILE)
    if not file.exists():
        raise InputError(f"{file} does not exist. Check the path.")
    files: list[str] = []
    if description["data"] == "table":
        table = read_table(file, description)
        values = table_values(table, description)
        for remark in table_remarks(table, values, description):
            _say(remark)
        _mention_other_clients(table, description)
    else:
        x, files, remarks = read_x(file, description["inputs"][0])
        for remark in remarks:
            _say(remark)
        values = {"x": x}
    runner = load_model((folder / MODEL_FILES[description["runtime"]]).read_bytes(), description)
    return _output_columns(run_model(runner, values, description), description) | ({"file": files} if files else {})


def _read_description(path: Path) -> dict[str, Any]:
    try:
        description = json.loads(path.read_bytes())
    except ValueError:
        description = None
    if not isinstance(description, dict) or description.get("format") != DESCRIPTION_FORMAT:
        raise InputError(f"{path} is damaged, or was not written with this script. Export the model again.")
    return description


def _mention_other_clients(table: TextTable, description: dict[str, Any]) -> None:
    client = description["client"]
    named = set(table.columns.get(description["client_column"], ()))
    if others := sorted(name for name in named if name and category_key(name) != category_key(client)):
        _say(f"Some rows name other clients ({listed(others)}). All rows go through the model of {shown(client)}.")


def _output_columns(outputs: Arrays, description: dict[str, Any]) -> dict[str, Any]:
    if not description["classes"]:
        columns = {"prediction": outputs["prediction"].tolist()}
    else:
        classes = description["classes"]
        probabilities = outputs["probabilities"]
        columns = {"prediction": [classes[number] for number in probabilities.argmax(axis=1)]}
        columns |= {f"p_{name}": probabilities[:, number].tolist() for number, name in enumerate(classes)}
    return {"client": [description["client"]] * len(columns["prediction"]), **columns}


def _write_csv(columns: dict[str, Any], *, verbatim: bool) -> None:
    guarded = False

    def cell(value: Any) -> str:
        nonlocal guarded
        if not isinstance(value, str):
            return f"{value:.9g}"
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
