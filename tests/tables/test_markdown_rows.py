"""Every row and cell of a Markdown table is either read or reported."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb
from gambit_bridge.tables.sources import open_table

HEAD = "| model | clean | pgd |\n|--|--|--|\n"
ROWS = ["| a | 95 | 3 |\n", "| c | 90 | 20 |\n", "| d | 85 | 45 |\n", "| e | 84 | 47 |\n"]
GAPS = [
    "",
    "\n",
    " \t\n\n",
    "<!-- robust ones -->\n",
    "<!--\n| x | 1 | 2 |\n-->\n",
    "\n[//]: # (robust ones)\n",
    "<!-- a --> <!-- b -->\n",
]


def read_rows(directory, text, **settings):
    (directory / "t.md").write_bytes(text.encode())
    table = open_table("t.md", directory, settings, needs_header=True)
    return list(zip(*map(table.get_texts, range(len(table.names)))))


@given(
    gaps=st.lists(st.sampled_from(GAPS), min_size=4, max_size=4),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    prefix=st.sampled_from(["", "  ", "> "]),
    has_outer_pipes=st.booleans(),
    footer=st.sampled_from(["", "\nPaper | Code\n", "\n---\n", "\n```\n| z | 1 | 2 |\n```\n"]),
)
def test_rows_after_comments_and_blank_lines_are_read(
    tmp_path, gaps, newline, prefix, has_outer_pipes, footer
):
    rows = ROWS if has_outer_pipes else [row.strip("|\n") + "\n" for row in ROWS]
    lines = (HEAD + "".join(gap + row for gap, row in zip(gaps, rows))).splitlines(keepends=True)
    text = ("".join(prefix + line for line in lines) + footer).replace("\n", newline)
    expected = [("a", "95", "3"), ("c", "90", "20"), ("d", "85", "45"), ("e", "84", "47")]
    assert read_rows(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("| d | 85 | 45 | 40 |\n", "line 4: .*4 cells, but the header has 3"),
        ("<!--\n-->\n| d | v2 | 85 | 45 |\n", "line 6: .*4 cells"),
        ("\nRobust models:\n| d | 85 | 45 |\n", "line 6: .*separated from its table"),
        ("### Robust\n| d | 85 | 45 |\n", "line 5: .*separated from its table"),
        ("---\n| d | 85 | 45 |\n", "line 5: .*separated from its table"),
        ("<!-- robust\n| d | 85 | 45 |\n", "line 4: the comment is not closed"),
    ],
)
def test_invalid_row_error_names_the_line(tmp_path, lines, message):
    with pytest.raises(gb.InputError, match=message):
        read_rows(tmp_path, HEAD + ROWS[0] + lines)


@pytest.mark.parametrize(
    "row",
    ["| a | 95 | 3 | |", "| a | 95 | 3 | <!-- best -->", "| a | 95 <!-- x\ny --> | 3 |"],
)
def test_empty_extra_cells_and_inline_comments_are_ignored(tmp_path, row):
    assert read_rows(tmp_path, f"Use `<!--`.\n\n{HEAD}{row}\n") == [("a", "95", "3")]


def test_row_between_a_blank_line_and_a_closing_rule_is_read(tmp_path):
    text = f"{HEAD}{ROWS[0]}\n{ROWS[1]}|--|--|--|\n"
    assert read_rows(tmp_path, text) == [("a", "95", "3"), ("c", "90", "20")]


def test_errors_in_an_unselected_table_are_ignored(tmp_path):
    text = f"{HEAD}| a | 1 | 2 | 3 |\n\n{HEAD}{ROWS[1]}"
    assert read_rows(tmp_path, text, sheet=2) == [("c", "90", "20")]
