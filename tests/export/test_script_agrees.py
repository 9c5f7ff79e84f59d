"""`predict` and an export's script give the same rows and the same warnings."""

import builtins
import os
import re
import subprocess
import symtable
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import tailorfed
from tailorfed.data.encode.table_encoder import Corrections
from tailorfed.data.new_rows import read_new_rows
from tailorfed.errors import InputError
from tailorfed.export.description import describe
from tailorfed.export.script import predict_script
from tailorfed.export.standalone.array_file import read_x
from tailorfed.export.standalone.table_file import read_table_inputs
from tailorfed.export.table_encoding import TableEncoding, input_blocks

HEADER = "site,a,cost,ward,day,flag\n"
ROWS = [f"東京,0.{row},{row + 1}0,icu,2021-03-0{row + 1},{row % 2}\n" for row in range(6)]
FILES = {
    "clean": HEADER + "".join(ROWS),
    "empty rows": HEADER + "".join([*ROWS[:2], ",,,,,\n", *ROWS[2:]]) + ",,,,,\n,,,,,\n",
    "dashes for units": HEADER + ",-,-,,-,-\n" + "".join(ROWS),
    "units": HEADER + ",mm,EUR,,yyyy-mm-dd,\n" + "".join(ROWS),
    "total": HEADER + "".join(ROWS) + "Total,1.5,210,,,3\nSource: the registry\n",
    "title, comment, header again": "Visits\n\n" + HEADER + "".join([*ROWS[:3], "# more\n", HEADER, *ROWS[3:]]),
    "surprises": HEADER + "".join(ROWS[:4]) + '東京,inf,"1,250",eye,1990-01-01,1\n東京,1000000,,,2021-03-01,0\n',
}


@pytest.fixture(scope="module")
def shops():
    random, rows = np.random.default_rng(0), 800
    frame = pd.DataFrame({"site": "東京", "a": random.normal(size=rows), "cost": random.lognormal(4, 2, rows).round(2)})
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(200, size=rows), unit="D")
    frame = frame.assign(ward=random.choice(["icu", "skin"], rows), day=days, flag=np.arange(rows) % 40 == 0)
    return frame.astype({"flag": int}).assign(y=random.choice(["痛い", "né"], rows))


@pytest.fixture(scope="module")
def schema(shops):
    return tailorfed.load(shops, client="site", target="y", time="none").prepare(0).schema


@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
@pytest.mark.parametrize("kind", FILES)
def test_the_same_rows_and_remarks(schema, tmp_path, kind, encoding):
    (path := tmp_path / "new.csv").write_text(FILES[kind], encoding=encoding)
    description = describe(schema, "onnx", client="東京", method="local")
    values, remarks, *_ = read_table_inputs(path, description)
    rows = read_new_rows(path, schema)
    assert len(rows.x) == 6
    assert values["a"][:4].tolist() == [0, 0.1, 0.2, 0.3] and len(values["a"]) == 6
    assert sorted(remarks) == sorted(rows.notes)


def read_both_ways(path, schema):
    """The model's inputs and the remarks, after checking that the script has the same."""
    description = describe(schema, "torch", client="東京", method="local")
    values, remarks, *_ = read_table_inputs(path, description)
    rows = read_new_rows(path, schema)
    blocks = [np.stack([values[entry["name"]] for entry in block], axis=1) for block in input_blocks(description)]
    x = TableEncoding(schema.inputs, description)(*map(torch.tensor, blocks))
    np.testing.assert_allclose(x, rows.x, rtol=0, atol=1e-6)
    assert sorted(remarks) == sorted(rows.notes)
    return rows.x, rows.notes


def with_reading(schema, **changes):
    reading = schema.inputs.reading.model_copy(update=changes)
    return schema.model_copy(update={"inputs": schema.inputs.model_copy(update={"reading": reading})})


def test_a_workbook_gives_the_rows_of_its_text_file(schema, shops, tmp_path):
    rows = shops[:3].assign(a=[1.234, 1000, 2], cost=[1, 2, 3], ward="icu")
    rows.to_csv(tmp_path / "new.csv", index=False)
    with pd.ExcelWriter(tmp_path / "new.xlsx") as writer:
        rows.to_excel(writer, index=False, startrow=1)
        writer.sheets["Sheet1"].merge_cells("D3:D5")
    x, notes = read_both_ways(tmp_path / "new.xlsx", with_reading(schema, decimal=","))
    np.testing.assert_array_equal(x, read_new_rows(tmp_path / "new.csv", schema).x)
    assert "row 4 (1000)" in notes[0]


def test_a_members_later_file_is_mended_as_its_first_was(schema, shops, tmp_path):
    teams = shops[:6].assign(flag=np.nan)
    own = teams.assign(ward=teams["ward"].map({"icu": "I", "skin": "S"}), a=(teams["a"] - 32) / 1.8)
    own.drop(columns="flag").rename(columns={"a": "Celsius"}).to_csv(tmp_path / "own.csv", index=False)
    mends = Corrections(
        rename={"Celsius": "a"}, recode={"ward": {"i": "icu", "s": "skin"}}, scale={"a": (1.8, 32)}, absent=("flag",)
    )
    x, _ = read_both_ways(tmp_path / "own.csv", with_reading(schema, mends=mends))
    np.testing.assert_allclose(x, read_new_rows(teams, schema).x, atol=1e-6)


@pytest.mark.parametrize(("units", "message"), [({"cost": "$"}, r"were in '\$'"), ({}, "had no unit")])
def test_another_unit_than_in_training_is_named(schema, tmp_path, units, message):
    (path := tmp_path / "new.csv").write_text(HEADER + "a,1,€5,icu,2021-03-01,0\n", encoding="utf-8")
    schema = with_reading(schema, units=units)
    description = describe(schema, "onnx", client="東京", method="local")
    for read in (lambda: read_new_rows(path, schema), lambda: read_table_inputs(path, description)):
        with pytest.raises(InputError, match=f"line 2: '€5' in column 'cost' is in '€', but the training .* {message}"):
            read()


@pytest.mark.parametrize("data", ["table", "image"])
def test_the_script_defines_every_name_that_it_uses(data):
    def used(scope):
        own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced()}
        return own.union(*map(used, scope.get_children()))

    script = symtable.symtable(predict_script(data).text, "predict.py", "exec")
    defined = {symbol.get_name() for symbol in script.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    assert used(script) - defined - set(dir(builtins)) == {"__file__"}
    assert not re.search(r"(?m)^ *(from|import) tailorfed", predict_script(data).text)


def test_far_values_are_named_by_row_and_column(schema, shops, tmp_path):
    rows = shops[:4].assign(a=[1e6, 5, 4.2, -20], cost=shops["cost"].quantile(0.99), flag=1)
    rows.to_csv(tmp_path / "new.csv", index=False)
    (note,) = read_new_rows(tmp_path / "new.csv", schema).notes
    assert "'a' is far outside" in note and "line 2 (1000000), line 3 (5), line 5 (-20)." in note
    assert not read_new_rows(shops, schema).notes


def test_the_script_itself_where_the_console_is_windows_1252(table_run, table_exports, visits, tmp_path):
    rows = visits[:5].assign(site="bern", age=[1e6, 60, 61, 62, 63], ward="痛い")
    (path := tmp_path / "new.csv").write_text(rows.to_csv(index=False) + "Total,1000246,,,,,,\n", encoding="utf-8")
    command = [sys.executable, table_exports["onnx"] / "predict.py", path]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert len(done.stdout.splitlines()) == 1 + len(table_run.predict(path)) == 6
    notes = read_new_rows(path, table_run.stored.schema).notes
    assert len(notes) == 3
    assert done.stderr.splitlines() == [note.encode("cp1252", "backslashreplace") for note in notes]


def test_deep_pages_reach_the_exported_model_as_in_training(tmp_path):
    for number, pages in enumerate(np.random.default_rng(0).integers(-900, 300, (10, 2, 8, 8), dtype=np.int32)):
        (folder := tmp_path / "a" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pages[0]).save(
            folder / f"{number}.tif", save_all=True, append_images=[Image.fromarray(pages[1])]
        )
    schema = tailorfed.load(tmp_path).prepare(0).schema
    x = read_x(tmp_path, describe(schema, "onnx", client="a", method="local")["inputs"][0])[0]
    np.testing.assert_allclose(x / 127.5 - 1, read_new_rows(tmp_path, schema).x, atol=1e-6)
