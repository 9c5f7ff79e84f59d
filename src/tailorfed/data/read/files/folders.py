"""Reads a folder of tables as one table."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tailorfed.data import limits
from tailorfed.data.names.spelling import name_key, name_words
from tailorfed.data.owners import natural_key
from tailorfed.data.phrases import counted, listed, shown
from tailorfed.data.read.files.cells import as_text
from tailorfed.data.read.files.formats import TABLE_ENDINGS, is_table, split_name
from tailorfed.data.read.files.raw import RawTable, Request
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError

_DOCUMENT_WORDS = {"readme", "license", "licence", "copying", "changelog", "citation", "codebook"}
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = (".", "~$", "__MACOSX", "_SUCCESS", "_metadata", "_common_metadata")
_MOST_REMARKS = 6
_MOST_LEVELS = 3
ReadFile = Callable[[Path, Remarks], RawTable]


def _entries(folder: Path, depth: int) -> list[Path]:
    """Lists a folder. Partitions, and other folders down to `depth` levels, are replaced by their content."""
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith(_HIDDEN))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
    if depth:
        entries.sort(key=lambda path: natural_key(path.name))  # recordings are numbered in the order they were made
    found = []
    for path in entries:
        is_opened = path.is_dir() and (depth or _PARTITION.fullmatch(path.name))
        found += _entries(path, max(depth - 1, 0)) if is_opened else [path]
    return found


def _in_its_folders(part: RawTable, path: Path, folder: Path) -> RawTable:
    """Adds what the names of a file's folders say: its client, and columns that Spark or Arrow write as site=a."""
    names = [unicodedata.normalize("NFC", name) for name in path.relative_to(folder).parts[:-1]]
    partitions = filter(None, map(_PARTITION.fullmatch, [folder.name, *names]))
    keys = tuple((unquote(found[1]), "" if found[2] == _NO_VALUE else unquote(found[2])) for found in partitions)
    if not names and not keys:
        return part
    owner = names[0] if names and not _PARTITION.fullmatch(names[0]) else keys[0][1]
    origin = replace(part.origins[0], stem=owner, is_nested=True, keys=keys)
    return replace(part.with_keys(keys), origins=(origin,))


def _without_empty_files(parts: list[RawTable], remarks: Remarks) -> list[RawTable]:
    """Drops the tables without rows. A row of units with nothing below it is recognized from the other files."""
    units = {tuple(filter(None, part.origins[0].units)) for part in parts}
    kept = []
    for part in parts:
        only_row: tuple[object, ...] = ()
        if len(part) == 1:
            only_row = tuple(filter(None, (column[0].as_py() for column in part.columns.values())))
        if not len(part) or (only_row and any(only_row == row for row in units)):
            remarks.warnings.append(f"Skipped {part.name}, which has a header but no rows.")
        else:
            kept.append(part)
    return kept


def read_folder(folder: Path, request: Request, remarks: Remarks, read_file: ReadFile) -> RawTable:
    """Reads each table in the folder with `read_file`, and joins them."""
    depths = (_MOST_LEVELS,) if request.nested else (0, 1)  # A client's tables may lie in a folder of its own.
    for depth in depths:
        entries = _entries(folder, depth)
        if paths := [path for path in entries if path.is_file() and is_table(path) and not _is_document(path)]:
            break
    if not paths:
        raise InputError(
            f"{folder} holds no tables. Their names end in {', '.join(TABLE_ENDINGS)}, or also .gz or .xz."
        )
    if skipped := sorted(set(entries) - set(paths)):
        remarks.notes.append(f"Skipped what is not a table in {folder}: {listed(path.name for path in skipped)}.")

    file_remarks = Remarks()
    txt_may_be_prose = any(split_name(path)[1] != ".txt" for path in paths)
    parts = []
    rows = 0
    size = 0
    for path in paths:
        if txt_may_be_prose and split_name(path)[1] == ".txt":
            part = _read_if_table(path, request, file_remarks, read_file)
        else:
            part = read_file(path, file_remarks)
        if part is not None:
            parts.append(_in_its_folders(part, path, folder))
            rows += len(part)
            size += sum(column.nbytes for column in part.columns.values() if pa.types.is_string(column.type))
            limits.check_shape(str(folder), rows, len(part.columns))
            limits.check_unpacked(str(folder), size)
    parts = _without_empty_files(parts, file_remarks)
    for messages, shown_messages in ((file_remarks.notes, remarks.notes), (file_remarks.warnings, remarks.warnings)):
        shown_messages += messages[:_MOST_REMARKS]
        if len(messages) > _MOST_REMARKS:
            shown_messages.append(
                f"There are {counted(len(messages) - _MOST_REMARKS, 'more remark')} like these on other files."
            )
    if not parts:
        raise InputError(f"The tables in {folder} have no rows. Export them again.")
    return _join(folder, parts, request)


def _is_document(path: Path) -> bool:
    return split_name(path)[1] == ".txt" and not _DOCUMENT_WORDS.isdisjoint(name_words(path.name.lower()))


def _read_if_table(path: Path, request: Request, remarks: Remarks, read_file: ReadFile) -> RawTable | None:
    """Reads a .txt file among tables of other kinds, or skips it. Such a file often describes the others."""
    pending = Remarks()
    try:
        part = read_file(path, pending)
        if not request.matches(part.columns):
            raise InputError("it lacks the columns that were named")
    except InputError as error:
        reason = str(error).removeprefix(str(path)).lstrip(", ").split(". ")[0].rstrip(".")
        remarks.warnings.append(f"Skipped {path}, which does not look like the other tables ({reason}).")
        return None
    remarks.notes += pending.notes
    remarks.warnings += pending.warnings
    return part


def _join(folder: Path, parts: list[RawTable], request: Request) -> RawTable:
    """Joins tables whose columns may differ in order, spelling and type."""
    owner: dict[str, RawTable] = {}
    first_spelling: dict[str, str] = {}
    for part in parts:
        for name in part.columns:
            if name not in owner and (name_key(name) not in first_spelling or part is parts[0]):
                owner[name] = part
                first_spelling.setdefault(name_key(name), name)

    columns = {}
    for name, having in owner.items():
        needed = request.needs(name)
        pieces = []
        for part in parts:
            found = part.find(name)
            if found is None and needed and not request.may_lack and not name.startswith("Unnamed: "):
                raise InputError(
                    f"{part.name} has no column {shown(name)}, which {having.name} has. {part.advice_on(name)} "
                    "Give every file the same columns, or leave this one out with --drop."
                )
            pieces.append(pa.nulls(len(part), pa.string()) if found is None else part.columns[found])
        if len({piece.type for piece in pieces}) > 1:
            pieces = [as_text(piece, name, part.name) for piece, part in zip(pieces, parts, strict=True)]
        columns[name] = pa.concat_arrays(pieces)
    return replace(
        parts[0],
        name=str(folder),
        columns=columns,
        origins=tuple(part.origins[0] for part in parts),
        origin_of=np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
        lines=np.concatenate([part.lines for part in parts]),
        is_folder=True,
    )
