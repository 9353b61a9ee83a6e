"""Each way of saving a table gives the same table, or a message that names the cause."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zinflate import InputError, read
from zinflate.data import columns, delimited, files

CLEAN = "id,y,arm,age\n001,0,None,31.5\n002,3,Zürich,\n010,12,drug,-4.25\n"
TABLE = pd.DataFrame(
    {
        "id": ["001", "002", "010"],
        "y": [0, 3, 12],
        "arm": ["None", "Zürich", "drug"],
        "age": [31.5, None, -4.25],
    }
)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def assert_is_the_table(frame):
    pd.testing.assert_frame_equal(frame[list(TABLE)], TABLE, check_dtype=False)


SAVINGS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("31.5", '"31,5"').replace("-4.25", '"-4,25"'),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Trial 7, final export\n\n" + CLEAN,
    "wordy title": "Trial 7, site A, adults, final, locked\n" + CLEAN,
    "padded title": "Trial 7,,,\nExported:,2024-01-05,,\n,,,\n" + CLEAN,
    "title and decimal commas": "Site A, B\n" + CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("002", "\n,,,\n  \n002") + ",,,\n,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "closing separators": CLEAN.replace("\n", ",\n"),
    "closing separators below the header": CLEAN.replace("\n", ",\n").replace("age,", "age"),
    "closing separator in the header": CLEAN.replace("age", "age,"),
    "R's missing": CLEAN.replace(",\n", ",NA\n"),
    "SAS's missing": CLEAN.replace(",\n", ", .\n"),
    "Stata's missing": CLEAN.replace(",\n", ",.a\n"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "pandas index": TABLE.to_csv(),
    "write.csv": '"","id","y","arm","age"\n"1","001",0,"None",31.5\n"2","002",3,"Zürich",NA\n'
    '"3","010",12,"drug",-4.25\n',
    "write.table": '"id" "y" "arm" "age"\n"1" "001" 0 "None" 31.5\n"2" "002" 3 "Zürich" NA\n'
    '"3" "010" 12 "drug" -4.25\n',
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_text_files_give_the_clean_table(saved, saving):
    assert_is_the_table(read(saved(SAVINGS[saving])))


@pytest.mark.parametrize(("extension", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_whole_or_refused(saved, extension, module):
    packed = module.compress(CLEAN.encode())
    assert_is_the_table(read(saved(packed, f"data.csv.{extension}")))
    with pytest.raises(InputError, match="Cannot read"):
        read(saved(packed[:-12], f"data.csv.{extension}"))


WRITERS = {
    "parquet": lambda path: TABLE.set_index("id").to_parquet(path),
    "xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=3, startcol=2),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, path, file_format_version=8),
    "XPT": lambda path: pyreadstat.write_xport(TABLE, path, file_format_version=5),
    "dta": lambda path: pyreadstat.write_dta(TABLE, path, variable_value_labels={"y": {0: "none"}}),
    "sav": lambda path: pyreadstat.write_sav(
        TABLE.fillna(-99), path, variable_value_labels={"y": {0: "none"}}, missing_ranges={"age": [-99]}
    ),
}


@pytest.mark.parametrize("extension", WRITERS)
def test_other_programs_files_keep_exact_zeros_and_missing_values(tmp_path, extension):
    path = tmp_path / f"data.{extension}"
    WRITERS[extension](path)
    frame = read(path)
    assert_is_the_table(frame)
    assert columns.numbers(frame, "y")[0] == 0


@pytest.mark.parametrize("extension", ["parquet", "xlsx", "xls", "xpt", "sas7bdat", "dta", "sav", "gz", "rds"])
@pytest.mark.parametrize("content", ["", CLEAN * 40], ids=["empty", "text"])
def test_a_file_that_is_not_its_format_is_refused(saved, extension, content):
    with pytest.raises(InputError, match="Cannot read"):
        read(saved(content, f"data.{extension}"))


def test_a_workbook_gives_its_table_below_a_title_and_past_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Read me": ["Locked in May"]}).to_excel(book, sheet_name="notes", index=False)
        TABLE.to_excel(book, sheet_name="data", index=False, startrow=2)
        book.sheets["data"]["A1"] = "Trial 7"
        pd.DataFrame({"name": ["y"], "label": ["days"]}).to_excel(book, sheet_name="codebook", index=False)
    assert_is_the_table(read(tmp_path / "book.xlsx"))


def test_a_sheets_numbers_are_never_ambiguous_but_its_text_can_be(tmp_path):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"age": ["31,5"], "x": [1.234]}).to_excel(path, index=False)
    assert read(path).iloc[0].tolist() == [31.5, 1.234]
    pd.DataFrame({"age": ["31,5"], "x": ["1.234"]}).to_excel(path, index=False)
    with pytest.raises(InputError, match="thousands"):
        read(path)


def test_a_merged_cell_fills_its_rows(tmp_path):
    TABLE.assign(site=["a", "a", "b"]).set_index(["site", "id"]).to_excel(tmp_path / "book.xlsx", startcol=1)
    assert read(tmp_path / "book.xlsx")["site"].tolist() == ["a", "a", "b"]


def test_sheets_with_the_same_columns_must_be_chosen_between(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        TABLE.assign(y=0).to_excel(book, sheet_name="raw", index=False)
        TABLE.to_excel(book, sheet_name="clean", index=False)
    with pytest.raises(InputError, match=r"book\.xlsx#raw"):
        read(tmp_path / "book.xlsx")
    assert_is_the_table(read(f"{tmp_path}/book.xlsx#clean"))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("count\n1\n2\n", [1, 2]),
        ("days of use\n1\n2\n", [1, 2]),
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ('n,x\n1,"1,250"\n2,"1,250,000"\n', [1250, 1250000]),
        ('n,x\n1.5,"1,250"\n2,900\n', [1250, 900]),
        ("n;x\n1;1,250\n2;900\n", [1.25, 900]),
        ("n;x\n1,5;1.250\n2;900\n", [1250, 900]),
        ("n;x\n1.5;1.250\n2;900\n", [1.25, 900]),
        ("n;x\n1;1.250,5\n2;1 900\n", [1250.5, 1900]),
        ("n,x\n1,1.250\n2,900\n", [1.25, 900]),
        ("n,x\n1,TRUE\n2,false\n", [1, 0]),
        ("n,x\n1,+3\n2,1e2\n", [3, 100]),
    ],
)
def test_numbers_are_read_as_their_writer_meant(saved, text, values):
    frame = read(saved(text))
    assert columns.covariate(frame, frame.columns[-1]).tolist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('n,x\n1,"1,250"\n2,900\n', "'1,250' in row 1.*thousands"),
        ("n;x\n1;900\n2;1.250\n", "'1.250' in row 2.*thousands"),
        ('choices,x\n"1,2",1.250\n3,23.456\n', "'1.250' in row 1.*thousands"),
        ("n;x\n1;1,5\n2;2,5\n3;lost\n", "'lost' in row 3"),
        ("n,x\n1,2\n3,4\n5,6,7\n8,9,10\n", "row 3 has 3 cell"),
        ("n,x,z\n1,2,3\n4,5\n6,7,8\n", "row 2 has 2 cell"),
        ("n,x\n1,2,5\n2,3,7\n", "header names 2 columns"),
        ('n,x,note\n1,2,"\n3,4,"\n5,6,ok\n', "quotation mark in row 1"),
        ('n,x,note\n1,2,ok\n3,4,"late\n5,6,ok\n', "quotation mark in row 2"),
        ("n,x\na,1\nb,2\nTotal,3\n", "row 3 is labelled 'Total'"),
        ("1,2\n3,4\n", "no row of column names"),
        ("n,x\n", "no rows"),
        ("n,x\n,\n", "no rows"),
        ("", "no row of column names"),
        ("x,x\n1,2\n", "2 columns called 'x'"),
        ("PK\x03\x04\0\0", "not text"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        columns.covariate(read(saved(text)), "x")


def test_the_last_row_of_a_long_file_counts_towards_a_type(saved):
    frame = read(saved("id,age,y\n" + "1,30,2\n" * 700_000 + "007,30.5,?\n"))
    assert frame.iloc[-1].tolist() == ["007", 30.5, "?"]
    with pytest.raises(InputError, match="row 700001"):
        columns.covariate(frame, "y")


@pytest.mark.parametrize("ids", [[2**53 + 1, 2**53], [10**20 + 1, 10**20], ["1.1", "1.10"]])
def test_ids_that_are_one_float_stay_apart(saved, ids):
    frame = read(saved(f"id,y\n{ids[0]},1\n{ids[1]},1\n,1\n"))
    assert len(columns.labels(frame, "id").categories) == 2


def test_a_note_may_hold_separators_and_line_breaks(saved):
    assert read(saved('n,note\n1,"late, ill\nsent home"\n2,ok\n'))["note"].tolist() == [
        "late, ill\nsent home",
        "ok",
    ]


def test_symbols_in_utf8_are_not_mistaken_for_another_encoding(saved):
    assert read(saved("dose;sign\n€;±\n#$%;≥\n")).to_numpy().tolist() == [["€", "±"], ["#$%", "≥"]]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 99),
            st.floats(allow_nan=False, allow_infinity=False),
            st.sampled_from(["a;b", "c, d", 'e"', "f\tg", "h|"]),
        ),
        min_size=1,
    ),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), ("|", ".")]),
)
def test_what_pandas_writes_is_read_back_exactly(rows, style):
    table = pd.DataFrame([(0, 0.5, "a"), *rows], columns=["y", "x", "label"])
    text = io.StringIO()
    table.to_csv(text, sep=style[0], decimal=style[1], index=False)
    pd.testing.assert_frame_equal(delimited.parse(text.getvalue().encode()), table, check_exact=True)


@given(st.text('ab01,;."\t \n\r-', max_size=40))
def test_any_text_gives_a_table_or_an_input_error(text):
    try:
        frame = delimited.parse(text.encode())
    except InputError:
        return
    assert len(frame) < len(text.splitlines())


def test_a_path_is_never_a_pattern(saved, tmp_path):
    saved("y\n1\n", "a1.csv")
    assert read(saved("y\n2\n", "a[1].csv"))["y"].tolist() == [2]
    with pytest.raises(InputError, match=r"no file.*Did you mean 'a1\.csv'"):
        read(tmp_path / "a1*.csv")


def test_the_size_limit_holds_for_what_a_file_unpacks_to(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="holds more than"):
        read(saved(gzip.compress(b"y\n" + b"1\n" * 1000), "data.csv.gz"))


def test_sources_other_than_files(tmp_path):
    assert read(TABLE) is TABLE
    assert read("example:calendar")["id"][0] == "001"
    for source, message in [
        ("example:calender", "calendar_subjects"),
        (tmp_path, "folder"),
        (np.ones(3), "ndarray"),
    ]:
        with pytest.raises(InputError, match=message):
            read(source)


def test_a_plain_csv_loads_no_other_reader(saved):
    script = "import sys, zinflate; zinflate.read(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, saved("y\n1\n")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "pyreadstat", "python_calamine", "charset_normalizer"} & set(loaded)
