"""`predict` and an export's script give the same rows and the same warnings."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tailorfed
from tailorfed.data.new_rows import read_new_rows
from tailorfed.export.description import describe
from tailorfed.export.standalone.array_file import read_x
from tailorfed.export.standalone.table_file import read_table
from tailorfed.export.standalone.table_values import table_remarks, table_values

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
    table, rows = read_table(path, description), read_new_rows(path, schema)
    values = table_values(table, description)
    assert len(rows.x) == 6
    assert values["a"][:4].tolist() == [0, 0.1, 0.2, 0.3] and len(values["a"]) == 6
    assert sorted(table_remarks(table, values, description)) == sorted(rows.notes)


def test_far_values_are_named_by_row_and_column(schema, shops, tmp_path):
    rows = shops[:4].assign(a=[1e6, 5, 0.3, -20], cost=shops["cost"].quantile(0.99), flag=1)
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
    notes = read_new_rows(path, table_run._schema).notes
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
