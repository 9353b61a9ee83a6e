import pandas as pd
import pytest
from markdown_it import MarkdownIt

from zinflate import InputError, read
from zinflate.output.export import csv_text, export

AWKWARD = ["<script>", "=1+1", "a|b", "50%_\\x", "@SUM(A1)", "-2+3", "[x](y) *z* &amp;"]


@pytest.mark.parametrize("name", ["table.csv", "table.CSV.gz"])
def test_csv_comes_back_as_it_was(tmp_path, name):
    table = pd.DataFrame({"id": [f"{n:03d}" for n in range(7)], "=level": AWKWARD, "estimate": -1 / 3, "n": -2})
    export(table, tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), table, check_exact=True)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_no_csv_cell_is_a_formula_but_negative_numbers_stay_numbers(dtype):
    table = pd.DataFrame({"+a": pd.Series(["=1+1", "\t=2", "-1.5", "x\r=3", None], dtype=dtype), "b": -1})
    assert csv_text(table) == "'+a,b\n'=1+1,-1\n'\t=2,-1\n-1.5,-1\n\"x\n=3\",-1\n,-1\n"


def test_markdown_renders_each_cell_as_its_own_text(tmp_path):
    export(pd.DataFrame({"<b>": [*AWKWARD, "two\nlines"], "x": -0.5}), tmp_path / "table.md")
    tokens = MarkdownIt().enable("table").parse((tmp_path / "table.md").read_text())
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.children]
    assert cells[::2] == [[("text", text)] for text in ["<b>", *AWKWARD, "two lines"]]
    assert cells[3] == [("text", "-0.500")]


def test_latex_escapes_every_special_character(tmp_path):
    export(pd.DataFrame({"a&b": ["50%_\\x", "[1]<|"], "p": [-0.5, None]}), tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"a\&b & p \\",
        r"\hline",
        r"50\%\_\textbackslash{}x & -0.500 \\",
        r"{[}1{]}\textless{}\textbar{} & - \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_an_unknown_extension_leaves_the_file_alone(tmp_path):
    (tmp_path / "table.xlsx").write_text("mine")
    with pytest.raises(InputError, match=r"\.csv"):
        export(pd.DataFrame({"a": [1]}), tmp_path / "table.xlsx")
    assert (tmp_path / "table.xlsx").read_text() == "mine"
