"""Workbooks, units, quotes, encodings and folders that are easily misread without a word."""

import datetime
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import tailorfed
from tailorfed.data.load_table import read_table
from tailorfed.data.names.spelling import find_label
from tailorfed.data.options import DataOptions
from tailorfed.data.read.files.raw import Request
from tailorfed.data.read.files.sources import open_source
from tailorfed.data.read.parsing.dates import read_dates
from tailorfed.data.read.remarks import Remarks
from tailorfed.errors import InputError


def read(source, **options):
    return read_table(source, DataOptions(**{"client": "site", "target": "y", **options}))


def visits(rows=24, **columns):
    random = np.random.default_rng(0)
    plain = {"site": np.repeat(["a", "b"], rows // 2), "x": random.normal(size=rows).round(2)}
    return pd.DataFrame(plain | columns).assign(y=columns.get("y", random.normal(size=rows).round(2)))


def workbook(frame, above=()):
    book = openpyxl.Workbook()
    for row in (*above, list(frame), *frame.to_numpy().tolist()):
        book.active.append(row)
    return book


def test_a_merged_cell_fills_its_range_but_a_title_stays_a_title(tmp_path):
    frame = visits()
    book = workbook(frame, above=[["Visits of 2024"]])
    book.active.append(["Source: the registry"])
    for cells in ("A1:C1", "A3:A14", "A15:A26", "A27:C27"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    table = read(tmp_path / "t.xlsx")
    assert table.client.tolist() == frame["site"].tolist()
    assert table.target.tolist() == frame["y"].tolist()


def test_merged_cells_that_were_saved_as_text_are_refused():
    with pytest.raises(InputError, match=r"Only 2 of 24 rows .* name a client in 'site'"):
        read(visits(site=["a", *[""] * 11, "b", *[""] * 11]))


def test_a_header_of_two_rows_with_merged_cells(tmp_path):
    frame = visits(low=np.arange(24) % 5)
    book = workbook(frame, above=[["site", "Blood pressure", None, "y"]])
    for cells in ("A1:A2", "B1:C1", "D1:D2"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").features.to_dict("list") == frame[["x", "low"]].to_dict("list")


def test_two_sheets_with_the_columns_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        visits(24).to_excel(writer, sheet_name="2023", index=False)
        visits(30).to_excel(writer, sheet_name="2024", index=False)
    with pytest.raises(InputError, match=r"'2023', '2024'.*--sheet"):
        read(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx", sheet="2024").target) == 30


def test_a_sheet_that_goes_on_without_a_header_needs_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        visits(24).to_excel(writer, sheet_name="one", index=False)
        visits(30).to_excel(writer, sheet_name="two", index=False, header=False)
    with pytest.raises(InputError, match=r"'one', 'two'.*--sheet"):
        read(tmp_path / "t.xlsx")


def with_saved_values(book, path, value):
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>%s</v>" % value, old.read(name)))


@pytest.mark.parametrize("saved", [b"", b"0"])  # as openpyxl and XlsxWriter leave them
def test_formulas_that_were_never_calculated_are_named(tmp_path, saved):
    book = workbook(visits(bmi=[20.5] * 20 + ["=B2*2"] * 4))
    with_saved_values(book, tmp_path / "t.xlsx", saved)
    with pytest.raises(InputError, match=r"4 formulas without a saved value, in 'bmi': C22, C23, C24, C25"):
        read(tmp_path / "t.xlsx")
    assert list(read(tmp_path / "t.xlsx", drop="bmi").features) == ["x"]
    with_saved_values(book, tmp_path / "t.xlsx", b"7.5")
    assert read(tmp_path / "t.xlsx").features["bmi"].tolist() == [20.5] * 20 + [7.5] * 4


def test_an_uncalculated_total_does_no_harm(tmp_path):
    book = workbook(visits())
    book.active.append(["Total", "=SUM(B2:B25)", "=SUM(C2:C25)"])
    book.save(tmp_path / "t.xlsx")
    assert len(read(tmp_path / "t.xlsx").target) == 24


AMOUNTS = 50.5 + np.arange(24)


@pytest.mark.parametrize("form", ["{}kg", "{} kg/m2", "{}µg/m³", "{}mmol/L", "{}m", "{}°C", "{}/min", "'{}'", '="{}"'])
def test_numbers_with_one_unit_or_in_quotes(form):
    assert read(visits(w=list(map(form.format, AMOUNTS)))).features["w"].tolist() == AMOUNTS.tolist()


@pytest.mark.parametrize("form", ["{} mm Hg", "{} x10^9/L", "{} mL/min/1.73m2", "USD {}", "R$ {}", '{}"'])
def test_longer_units(form):
    assert read(visits(w=list(map(form.format, AMOUNTS)))).features["w"].tolist() == AMOUNTS.tolist()


def test_a_few_amounts_in_several_units_are_categories():
    sizes = [f"{rooms} {kind}" for rooms in range(1, 7) for kind in ("BHK", "Bedroom")] * 10
    table = read(visits(120, size=sizes))
    assert table.features["size"].tolist() == sizes
    assert "different units ('bhk', 'bedroom')" in table.warnings[0]


def test_a_plural_is_the_same_unit():
    years = [f"{count} year{'s' * (count != 1)}" for count in range(24)]
    assert read(visits(w=years)).features["w"].tolist() == list(range(24))


@pytest.mark.parametrize(
    ("forms", "named"),
    [
        (["{} g", "{} kg", "{} kg"], "'g', 'kg'"),
        (["{}kg"] * 23 + ["{}lbs"], "'kg', 'lb'"),
        (["${}", "€{}"], r"'\$', '€'"),
        (["{} cm", "{}"], "'cm' and none"),
    ],
)
def test_mixed_units_are_named(forms, named):
    frame = visits(w=[forms[row % len(forms)].format(amount) for row, amount in enumerate(AMOUNTS)])
    with pytest.raises(InputError, match=rf"'w' has numbers in different units \({named}\)"):
        read(frame)
    assert read(frame, categorical="w").features["w"].tolist() == frame["w"].tolist()


@pytest.mark.parametrize("form", [lambda row: f"{row}{'AB'[row % 2]}", lambda row: f"{row + 4}th", "'{:04}'".format])
def test_codes_that_start_with_digits_stay_categories(form):
    codes = list(map(form, range(24)))
    assert read(visits(seat=codes)).features["seat"].tolist() == codes


DATE_FORMS = [
    *("'%Y-%m-%d %H:%M'", "'%d.%m.%Y", '="%Y-%m-%d"', "[%Y-%m-%d %H:%M]", "#%Y-%m-%d#", "%d %B %Y", "%d/%b/%Y"),
    *("%Y年%m月%d日", "%Y. %m. %d. %H:%M", "%Y%m%dT%H%M%S", "%d%b%Y:%H:%M:%S", "%a %b %d %H:%M:%S %Y"),
]


@pytest.mark.parametrize("form", DATE_FORMS)
def test_dates_in_quotes_and_rarer_forms(tmp_path, form):
    days = pd.Series(pd.date_range("2021-03-01", periods=24))
    visits(when=days.dt.strftime(form).mask(days.index == 3, "''")).to_csv(tmp_path / "t.csv", index=False, sep=";")
    found = read(tmp_path / "t.csv", time="when", decimal=".").time
    np.testing.assert_array_equal(found, (days.drop(3) - pd.Timestamp(0)).dt.total_seconds())


@pytest.mark.parametrize("length", [300, 3_000])
def test_long_values_are_categories(length):
    kinds = ["A" * length + ending for ending in "xy"] * 60
    data = tailorfed.load(visits(120, kind=kinds), client="site", target="y").prepare(0)
    column = next(column for column in data.schema.inputs.columns if column.name == "kind")
    assert (column.kind, len(column.values)) == ("category", 2)


def test_a_blank_header_beside_the_name_that_pandas_gives_one(tmp_path):
    visits().to_csv(tmp_path / "once.csv")
    pd.read_csv(tmp_path / "once.csv").to_csv(tmp_path / "twice.csv")
    assert set(read(tmp_path / "twice.csv").features) == set(pd.read_csv(tmp_path / "twice.csv")) - {"site", "y"}


@pytest.mark.parametrize(("header", "units", "first"), [("day", "yyyy-mm-dd", "2021-03-01"), ("pulse", "1/min", "61")])
def test_a_row_of_units_where_few_sensors_report(tmp_path, header, units, first):
    top = f"{header},y,b,c\n{units},ppb,ppb,ppb\n"
    (tmp_path / "all.csv").write_text(top + "".join(f"{first},{row}.5,1,{row % 3}\n" for row in range(8)))
    (tmp_path / "few.csv").write_text(top + "".join(f"{first},{row}.5,,\n" for row in range(8)))
    (tmp_path / "one.csv").write_text(f"{top}{first},9.5,,\n")
    (tmp_path / "none.csv").write_text(top)
    table = read(tmp_path, client=None)
    assert table.client.tolist() == ["all"] * 8 + ["few"] * 8 + ["one"]
    assert "none.csv, which has a header but no rows" in table.warnings[0]


def test_the_person_may_be_a_data_frames_index():
    table = read(visits(patient=np.arange(24) // 3).set_index("patient"), group="patient")
    assert table.people.tolist() == (np.arange(24) // 3).tolist()


def test_a_row_with_one_unit(tmp_path):
    header, body = visits().to_csv(index=False).split("\n", 1)
    (tmp_path / "t.csv").write_text(f"{header}\n,-,$\n{body}")
    assert "Skipped 1 line of units" in read(tmp_path / "t.csv").notes[0]


@pytest.mark.parametrize("written", ["2016.5", "1467417600", "1467417600000", "20160702", "42553"])
def test_dates_written_as_numbers(written):
    day_first, _ = read_dates(pa.array([written]), numbers_too=True)
    assert pd.Timestamp(day_first[0], unit="s") == pd.Timestamp("2016-07-02")


def test_stored_notes_quote_no_cell():
    born = [f"1953{month:02}{day}" for month in range(1, 13) for day in (17, 23)]
    table = read(visits(dob=born, pay=["71,234"] * 24, y=["common"] * 23 + ["kuru"]))
    said = " ".join([*table.notes, *table.warnings])
    assert "'dob' were read as dates" in said and "'pay', a number like 1,234 was read as 1234" in said
    assert not re.search("1953|71,?234|kuru", said)


@pytest.mark.parametrize(
    ("encoding", "column", "names"),
    [
        ("cp932", "病院", ["東京", "大阪"]),
        ("gb18030", "医院", ["北京", "上海"]),
        ("cp949", "병원", ["서울", "부산"]),
        ("cp1251", "Больница", ["Москва", "Казань"]),
        ("cp1252", "Hôpital", ["Zürich", "Genève"]),
        ("cp1252", "site", ["µg/m³", "°C"]),
        ("cp1252", "site", ["O\u2019Brien", "Škoda"]),
        ("cp932", "sex", ["男", "女"]),
    ],
)
def test_encodings_that_spreadsheets_save(tmp_path, encoding, column, names):
    frame = visits(400, site=names * 200).rename(columns={"site": column})
    frame.to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
    assert read(tmp_path / "t.csv", client=column).client.tolist() == names * 200


def test_partitioned_folders(tmp_path):
    frame = visits(site=["St. Gallen/Ost", "b"] * 12, year=np.repeat([2023, 2024], 12))
    frame.to_parquet(tmp_path, partition_cols=["site", "year"])
    (tmp_path / "_SUCCESS").touch()
    for options in ({}, {"client": None}):
        table = read(tmp_path, **options)
        found = sorted(zip(table.client, table.features["year"], table.target, strict=True))
        assert found == sorted(frame[["site", "year", "y"]].itertuples(index=False, name=None))
    pieces = open_source(tmp_path, Request(streaming=True), Remarks()).pieces
    assert sorted(name for piece in pieces for name in piece.columns["site"].to_pylist()) == sorted(frame["site"])
    assert read(tmp_path / "site=b").client.tolist() == ["b"] * 12


def test_a_folder_of_tables_for_each_client(tmp_path):
    for name in ("a/1.csv", "a/2.csv", "b/1.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        visits().drop(columns="site").to_csv(tmp_path / name, index=False)
    assert read(tmp_path, client=None).client.tolist() == ["a"] * 48 + ["b"] * 24


@pytest.mark.parametrize("codes", [["250.1", "250.10", "V10"], ["250.1", "250.10", "401.9"], ["038", "38", "E9"]])
def test_codes_that_are_equal_as_numbers_are_different_classes(tmp_path, codes):
    visits(y=codes * 8).to_csv(tmp_path / "t.csv", index=False)
    table = read(tmp_path / "t.csv", task="classification")
    assert [table.classes[number] for number in table.target] == codes * 8
    assert [table.classes[find_label(code.lower(), table.classes)] for code in codes] == codes


def test_a_number_that_two_files_write_differently_is_one_class(tmp_path):
    visits(y=["0.5", "1"] * 12).to_csv(tmp_path / "a.csv", index=False)
    visits(y=["0.50", "1.00"] * 12).to_csv(tmp_path / "b.csv", index=False)
    assert len(read(tmp_path, task="classification").classes) == 2


@pytest.mark.parametrize(("cell", "state"), [("Z300000", "visible"), ("XFD2", "hidden")])
def test_a_huge_sheet_beside_the_table_matters_only_if_it_could_be_the_table(tmp_path, cell, state):
    book = workbook(visits())
    notes = book.create_sheet("notes")
    notes[cell] = "stray"
    notes.sheet_state = state
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").target.tolist() == visits()["y"].tolist()
    book.copy_worksheet(book.active)[cell] = "stray"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="2 sheets that could be the table"):
        read(tmp_path / "t.xlsx")


def test_only_values_count_towards_a_sheets_size_however_its_xml_is_written(tmp_path):
    def saved_with(row):
        workbook(visits()).save(content := io.BytesIO())
        with zipfile.ZipFile(content) as plain, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as changed:
            for name in plain.namelist():
                changed.writestr(name, plain.read(name).replace(b"</sheetData>", row + b"</sheetData>"))
        return tmp_path / "t.xlsx"

    assert len(read(saved_with(b'<row r="9000"><c r="ZZ9000" s="0"></c></row>')).target) == 24
    with pytest.raises(InputError, match="more than 5,000,000 cells"):
        read(saved_with(b'<row r="9000"><c t="n" r="ZZ9000"><v>1</v></c></row>'))


def test_a_stray_zero_byte_does_not_decide_the_encoding(tmp_path):
    (tmp_path / "t.csv").write_bytes(("site,y\nbe\0rn,1\n" + "bern,0\n" * 10_000 + "Zürich,1\n").encode())
    sites = open_source(tmp_path / "t.csv", Request(wanted=("site",)), Remarks()).table.columns["site"]
    assert set(sites.to_pylist()) == {"bern", "Zürich"}


def test_dates_before_1900_in_a_workbook(tmp_path):
    days = [datetime.datetime(1880 + row, 3, 1, 6) for row in range(24)]
    workbook(visits(when=pd.Series(days, dtype=object))).save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx", time="none").features["when"].tolist() == days


def test_a_value_far_from_a_workbooks_table_is_refused_before_the_sheet_is_loaded(tmp_path):
    book = workbook(visits())
    book.active["CA1000000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="Delete stray values"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("cells", [["same", '"', '"'], ['5" nail', '"Best" nail', "nail"]])
def test_quotes_that_are_plain_characters(tmp_path, cells):
    (tmp_path / "t.csv").write_text("site,kind,y\n" + "".join(f"a,{cell},{row}.5\n" for row, cell in enumerate(cells)))
    assert read(tmp_path / "t.csv").features["kind"].tolist() == [cell.replace('"Best"', "Best") for cell in cells]


def test_a_cell_whose_lines_look_like_rows_stays_one_cell(tmp_path):
    visits(address="Main St, 4, left\nBern, CH")[["site", "address", "x", "y"]].to_csv(tmp_path / "t.csv", index=False)
    assert len(read(tmp_path / "t.csv").target) == 24


@pytest.mark.parametrize(
    ("clock", "hours"),
    [
        ("24:00", 24),
        ("1:30 PM", 13.5),
        ("12:00:00.0am", 0),
        ("06:30:00+01", 5.5),
        ("6:30 GMT-0100", 7.5),
        ("6:00:00,0Z", 6),
    ],
)
def test_times_of_day(clock, hours):
    assert read_dates(pa.array([f"1970-01-01 {clock}", "1970-01-01 25:00"]))[0].tolist()[0] == hours * 3600
    assert np.isnan(read_dates(pa.array([f"1970-01-01 {clock} or so", "1970-01-01 25:00"]))).all()
