"""Files as people save them give the clean file's values, or a message that names the cause."""

import csv
import datetime
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tailorfed
from tailorfed.data import limits
from tailorfed.data.load_table import read_table
from tailorfed.data.options import DataOptions
from tailorfed.data.read.files.formats import is_table
from tailorfed.data.survey.fit_encoder import fit_encoder
from tailorfed.errors import InputError

HEADER = ["site", "age", "dose", "ward", "sick"]
ROWS = [
    ["Zürich", "61", "1.5", "heart, lung", "yes"],
    ["007", "45", "-0.25", "skin", "no"],
    ["NA", "38", "", "skin", "no"],
    ["a/b", "70", "12.75", "eye", "yes"],
    ["<b>", "52", "3.5", "eye", "no"],
]
quick = settings(derandomize=True, deadline=None, max_examples=60, database=None, phases=[Phase.generate])


def written(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, DataOptions(**{"client": "site", "target": "sick", **options}))


def assert_clean(table, times=1):
    assert table.client.tolist() == ["Zürich", "007", "NA", "a/b", "<b>"] * times
    assert [table.classes[number] for number in table.target] == ["yes", "no", "no", "yes", "no"] * times
    assert list(table.features) == ["age", "dose", "ward"]
    np.testing.assert_array_equal(table.features["age"], [61, 45, 38, 70, 52] * times)
    np.testing.assert_array_equal(table.features["dose"], [1.5, -0.25, np.nan, 12.75, 3.5] * times)
    assert table.features["ward"].tolist() == ["heart, lung", "skin", "skin", "eye", "eye"] * times


SAVED = {
    "plain": written,
    "tabs": lambda rows: written(rows, delimiter="\t"),
    "bars": lambda rows: written(rows, delimiter="|"),
    "spaces": lambda rows: written([[cell or "?" for cell in row] for row in rows], delimiter=" "),
    "decimal commas": lambda rows: written(rows, delimiter=";").replace(".", ","),
    "all quoted": lambda rows: written(rows, quoting=csv.QUOTE_ALL),
    "space after commas": lambda rows: written(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "byte-order mark": lambda rows: written(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: written(rows, delimiter="\t").encode("utf-16"),
    "unmarked utf-16": lambda rows: written(rows).encode("utf-16-le"),
    "windows": lambda rows: written(rows, lineterminator="\r\n").encode("cp1252"),
    "old mac": lambda rows: written(rows, lineterminator="\r"),
    "title": lambda rows: "Visits by site, sick or not\nsite,all\n\n" + written(rows),
    "padded title": lambda rows: written([["Visits", "", "", "", ""], *rows]),
    "group names": lambda rows: written([["Who", "Who", "What", "What", "Outcome"], *rows]),
    "sep line": lambda rows: "sep=;\n" + written(rows, delimiter=";"),
    "blank rows": lambda rows: written([*rows[:3], [], [""] * 5, *rows[3:], [], [" "]]),
    "units": lambda rows: written([rows[0], ["", "years", "mg", "", ""], *rows[1:]]),
    "totals": lambda rows: written([*rows, ["Total", "266", "17.5", "", "2"], ["Source: the registry"]]),
    "header again": lambda rows: written([*rows[:3], rows[0], *rows[3:]]),
    "comments": lambda rows: written([["# made by hand"], *rows[:3], ["# second batch"], *rows[3:]]),
    "trailing commas": lambda rows: written([[*row, ""] for row in rows]),
    "stray spaces": lambda rows: written([[f" {cell} " for cell in row] for row in rows]),
    "gz": lambda rows: gzip.compress(written(rows).encode()),
    "xz": lambda rows: lzma.compress(written(rows).encode()),
}


@pytest.mark.parametrize("times", [1, 30])  # long files take a faster path
@pytest.mark.parametrize("form", SAVED)
def test_text_files(tmp_path, form, times):
    assert_clean(read(tmp_path / "t.csv", SAVED[form]([HEADER, *ROWS * times])), times)


def frame():
    return pd.DataFrame(ROWS, columns=HEADER).replace("", None).astype({"age": int, "dose": float})


def test_typed_sources(tmp_path):
    assert_clean(read(frame()))
    assert_clean(read(frame().set_index("site")))
    assert_clean(read(frame().astype({"age": "Int64", "dose": "Float32", "ward": "category", "site": object})))
    frame().set_axis([5, 3, 9, 1, 0]).to_parquet(tmp_path / "t.parquet")
    assert_clean(read(tmp_path / "t.parquet"))
    assert_clean(read(tmp_path / "t.parquet.gz", gzip.compress((tmp_path / "t.parquet").read_bytes())))


def test_workbook_with_a_notes_sheet_and_an_offset_table(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        pd.DataFrame({"note": ["made by hand"]}).to_excel(writer, sheet_name="Notes")
        frame().to_excel(writer, sheet_name="Visits", startrow=2, startcol=1, index=False)
    assert_clean(read(tmp_path / "t.xlsx"))
    with pytest.raises(InputError, match="Did you mean 'Visits'"):
        read(tmp_path / "t.xlsx", sheet="Visit")


def test_workbook_numbers_stay_numbers_beside_decimal_commas(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["site", "a", "b", "c", "sick"],
        ["x", 1.234, "1,5", datetime.date(2024, 2, 1), 0],
        ["y", 2, "2,5", None, 1],
    ):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    features = read(tmp_path / "t.xlsx").features
    assert features.iloc[0].tolist() == [1.234, 1.5, pd.Timestamp("2024-02-01")]


def test_arff(tmp_path):
    head = "% a comment\n@RELATION r\n" + "".join(f"@attribute '{name}' string\n" for name in HEADER) + "@DATA\n"
    body = written([[cell or "?" for cell in row] for row in ROWS], quotechar="'")
    assert_clean(read(tmp_path / "t.arff", head + "% more\n" + body))
    with pytest.raises(InputError, match="line 14, has 2 cells"):
        read(tmp_path / "t.arff", head + body + "x,1\n")


def test_names(tmp_path):
    assert_clean(read(tmp_path / "t.data", written(ROWS), names=HEADER))
    assert_clean(read(tmp_path / "t.data", written([HEADER, *ROWS]), names=HEADER))
    with pytest.raises(InputError, match="5 columns, but 4 names"):
        read(tmp_path / "t.data", written(ROWS), names=HEADER[1:])
    with pytest.raises(InputError, match="no header, name its columns with --names"):
        read(tmp_path / "t.data", written(ROWS))


def test_a_row_that_equals_a_header_of_numbers_is_kept(tmp_path):
    table = read(tmp_path / "t.csv", "0,1\n5,0\n0,1\n", client=None, target="1")
    assert table.features["0"].tolist() == [5, 0]


def test_row_names_as_r_writes_them(tmp_path):
    text = written([HEADER, *([number, *row] for number, row in enumerate(ROWS, 1))], delimiter="\t")
    assert_clean(read(tmp_path / "t.txt", text, drop="rownames"))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["", "Export of visits\n\n", "Visits, 2020\n"])
def test_cells_of_several_lines_do_not_hide_the_delimiter(tmp_path, delimiter, title):
    frame = pd.DataFrame(
        {"site": ["a", "b"] * 40, "address": "Main St, 4\nBern\nCH", "x": np.arange(80) % 7 / 2, "y": [0, 1, 1, 0] * 20}
    )
    (tmp_path / "t.csv").write_text(title + frame.to_csv(index=False, sep=delimiter))
    read, given = (tailorfed.load(own, client="site", target="y").prepare(0) for own in (tmp_path / "t.csv", frame))
    assert read.train.x.tolist() == given.train.x.tolist() and read.train.y.tolist() == given.train.y.tolist()


def test_stray_quotes_do_not_join_lines(tmp_path):
    lines = ['"It starts here\t1', "plain\u0085 words\t0", 'and ends here"\t1', "last\t0"]
    table = read(tmp_path / "t.txt", "\n".join(lines), client=None, names="text,sick")
    assert table.features["text"].tolist() == [line[:-2] for line in lines]


def test_each_file_of_a_folder_has_its_own_habits(tmp_path):
    (tmp_path / "north.v2.csv").write_text("x,y,day,sick\n1.250,0.5,03/04/2024,1\n2,1,03/14/2024,0\n")
    (tmp_path / "007.csv.gz").write_bytes(gzip.compress(b"Sick;Day;Y;X\n1;03/04/2024;0,5;1.250\n0;14/03/2024;1;2\n"))
    (tmp_path / "README.txt").write_text("Two sites.")
    (tmp_path / "about.txt").write_text("We thank the patients.")
    table = read(tmp_path, client=None)
    assert table.client.tolist() == ["007", "007", "north.v2", "north.v2"]
    assert table.features["X"].tolist() == [1250, 2, 1.25, 2]
    assert table.features["Day"].dt.month.tolist() == [4, 3, 3, 3]
    assert "README.txt" in table.notes[0]
    assert "about.txt" in table.warnings[0]


def test_folder_mistakes(tmp_path):
    with pytest.raises(InputError, match="holds no tables"):
        read(tmp_path, client=None)
    (tmp_path / "a.csv").write_text("x,dose,sick\n1,2,0\n")
    (tmp_path / "b.csv").write_text("x,dosis,sick\n2,2,1\n")
    with pytest.raises(InputError, match=r"'b': There is no column 'dose'.*Did you mean 'dosis'"):
        read(tmp_path, client=None)
    assert list(read(tmp_path, client=None, drop="dose,dosis").features) == ["x"]
    (tmp_path / "b.tsv").write_text("x\tsick\n2\t1\n")
    with pytest.raises(InputError, match="would both be the client 'b'"):
        read(tmp_path, client=None, drop="dose,dosis")


CLEAN = written([HEADER, *ROWS])
LONG = written([HEADER, *ROWS * 30])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", ",,\n,,\n", "has no rows"),
        ("t.csv", written([HEADER]), "a header but no rows"),
        ("t.csv", CLEAN + "x,1,2\n", "line 7, has 3 cells, but the table has 5"),
        ("t.csv", LONG + "x,1,2,a,b,yes\n", "line 152, has 6 cells"),
        ("t.csv", LONG + '\n\nx,1,2,"a\nb",yes\nx,1,oops,a,no\n', "line 156: 'oops' in column 'dose' is not a number"),
        ("t.csv", LONG + "\n\nx,1,oops,a,no\n", "line 154: 'oops'"),
        ("t.csv", CLEAN + 'x,1,2,"open,yes\n', "line 7: a quotation mark is not closed"),
        ("t.csv", CLEAN.replace("dose", "age"), "two columns named 'age'"),
        ("t.csv", CLEAN.replace("sick", "sicko"), "no column 'sick'.*Did you mean 'sicko'"),
        ("t.csv", CLEAN.replace("eye", "x" * 200_000), "over the limit"),
        ("t.csv", bytes(range(256)) * 9, "not a text table"),
        ("t.csv.gz", gzip.compress(LONG.encode(), mtime=0)[:-20], "damaged or cut short"),
        ("t.xlsx", CLEAN, "not a readable xlsx"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0 old", "old .xls"),
        ("t.parquet", CLEAN, "not a readable Parquet"),
        ("t.arff", CLEAN, "lacks its @attribute"),
        ("t.csv", ("a," * 20_000 + "site,sick\n") * 2, "limit is 10,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        read(tmp_path / name, content)
    assert name in str(refusal.value)


def test_other_encodings(tmp_path):
    content = CLEAN.replace("Zürich", "Москва").encode("cp1251")
    assert "--encoding" in read(tmp_path / "t.csv", content).warnings[0]
    assert read(tmp_path / "t.csv", encoding="cp1251").client[0] == "Москва"
    with pytest.raises(InputError, match="line 2, is not valid utf-8"):
        read(tmp_path / "t.csv", encoding="utf-8")
    with pytest.raises(InputError, match="not known"):
        read(tmp_path / "t.csv", encoding="klingon")


def test_small_files_that_unpack_to_much_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 100_000)
    monkeypatch.setattr(limits, "MOST_WORKBOOK_BYTES", 100_000)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"0" * 200_000))
    (tmp_path / "t.csv.xz").write_bytes(lzma.compress(b"0" * 200_000))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", "0" * 200_000)
    pyarrow.parquet.write_table(pa.table({"site": ["x" * 1000] * 200}), tmp_path / "t.parquet")
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 100_000
        with pytest.raises(InputError, match="100,000 bytes when unpacked"):
            read(path)


def test_is_table(tmp_path):
    assert all(is_table(tmp_path / name) for name in ["a.CSV", "a.b.tsv.xz", "a.data", "a.arff.gz", "a.xlsx"])
    assert not any(is_table(tmp_path / name) for name in ["a.names", "a.npz", "a.tar.gz", "csv", "a.pkl"])


@quick
@given(
    rows=st.lists(
        st.tuples(
            st.text('ab,;|"\n é中', max_size=8).map(lambda text: f"w{text}w"),
            st.floats(-1e12, 1e12),
            st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)),
        ),
        min_size=2,
        max_size=8,
    ),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    times=st.sampled_from([1, 60]),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter, quoting, times):
    rows = rows * times
    body = [[*row, number % 2] for number, row in enumerate(rows)]
    text = written([["site", "x", "day", "sick"], *body], delimiter=delimiter, quoting=quoting)
    options = {"decimal": ".", "categorical": "site", "client": None, "group": "none", "time": "none"}
    table = read(tmp_path_factory.getbasetemp() / "round-trip.csv", text, **options)
    found = table.features
    assert list(zip(found["site"], found["x"], found["day"].dt.date, strict=True)) == rows


PIECES = [
    "site",
    "sick",
    ",",
    ",",
    ";",
    "\t",
    "\n",
    "\n",
    '"',
    " ",
    "1",
    "0",
    "2.5",
    "1,234",
    "?",
    "-",
    "é",
    "\0",
    "1e999",
]


@settings(quick, max_examples=250)
@given(
    start=st.sampled_from(["", "site,x,sick\n", "site,x,sick\na,1,0\nb,2,1\n", "site;x;sick\na;1/2/2024;0\nb;;1\n"]),
    pieces=st.lists(st.sampled_from(PIECES), max_size=25),
    names=st.sampled_from([(), (), ("site", "x", "sick")]),
)
def test_any_text_is_read_or_refused(tmp_path_factory, start, pieces, names):
    try:
        table = read(tmp_path_factory.getbasetemp() / "any.csv", start + "".join(pieces), names=names)
        encoder = fit_encoder(table, [np.arange(len(table.target))]).encoder
    except InputError:
        return
    assert np.isfinite(encoder.encode(table.features)).all()
