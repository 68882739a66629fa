"""Tables as papers, READMEs and other programs publish them."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from fractions import Fraction as F

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gambit_bridge as gb
from gambit_bridge.io import files
from gambit_bridge.tables import compression
from gambit_bridge.tables.sources import open_table

RATES = [[94, 86], [30, 60], [0, 50]]
SCORES = "label,score\n0,0.1\n1,0.5\n0,0.4\n1,0.9\n"


@pytest.fixture
def read_table(tmp_path):
    def read_content(content, name="t.csv", header=False, **data):
        if isinstance(content, str):
            content = content.replace(" // ", "\n").encode()
        (tmp_path / name).write_bytes(content)
        return open_table(name, tmp_path, data, needs_header=header)

    return read_content


def parse_rational_columns(table):
    return [
        table.parse_rationals(k).tolist() for k in range(len(table.names)) if not table.is_text(k)
    ]


def parse_float_columns(table):
    return [table.parse_floats(k) for k in range(len(table.names)) if table.is_numeric(k)]


def serialize_workbook(workbook):
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


CELL_TEMPLATES = (
    "**#**|__#__|*#*|`#`|***#***|<b>#</b>|<u>**#**</u>|[#](a_(b).md)|\\textbf{#}|$#$|#*|#**|#†|#¹"
    "|#[^1]|#[2]|#^a|#<sup>a</sup>|# ↑|↓#|# ▲1.5|# (+1.2)|# ± 0.2|#±0.2|# +/- 0.2|# +- .2|# (0.2)"
    "|# ± nan|#(2)|# (± 0.2)|**#** ± 0.2|**# ± 0.2**†|$# \\pm 0.2$|#<sub>±0.2</sub>"
    "|$#_{\\pm 0.2}$|#% ± 0.2%|#\\%|#\u00a0±\u00a00.2|# [1.5 - 99]|**#***"
)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("template", CELL_TEMPLATES.split("|"))
def test_numbers_with_markup_are_parsed(read_table, template, separator):
    rows = [["model", "clean", "fgsm", "pgd"]]
    rows += [[m, *(template.replace("#", f"{r[k]}.0") for r in RATES)] for k, m in enumerate("ab")]
    assert (
        parse_rational_columns(read_table("\n".join(map(separator.join, rows)), header=True))
        == RATES
    )


@given(value=st.decimals(0, 100, places=2), uncertainty=st.decimals(0, 9, places=1))
def test_uncertainty_with_decimal_commas_is_stripped(read_table, value, uncertainty):
    table = read_table(
        f"m;x // a;{value} ± {uncertainty} // b;1.5 ({uncertainty})".replace(".", ",")
    )
    assert parse_rational_columns(table) == [[F(value), F(3, 2)]]


@pytest.mark.parametrize("cell", ["<0.1", "~50", "47 (94%)", "1.5-2.5", "50 / 48", "10^3", "5.0 ♠"])
def test_unparsable_numeric_column_is_rejected_not_dropped(read_table, cell):
    with pytest.raises(gb.InputError, match=r"row 1.*'pgd'"):
        parse_rational_columns(
            read_table(f"model,clean,pgd // a,94,{cell} // b,86,{cell}", header=True)
        )


def test_markup_is_stripped_from_names_unless_it_distinguishes_them(read_table):
    table = read_table(
        "**Model**,Clean (↑),FGSM†,ASR $\\downarrow$,PGD,PGD* // "
        "[a_b_c](x),1,2,3,4,5 // **net***,1,2,3,4,5 // net,1,2,3,4,5 // R&amp;D (2),1,2,3,4,5"
    )
    assert table.names == ["Model", "Clean", "FGSM", "ASR ↓", "PGD", "PGD*"]
    assert table.get_texts(0) == ["a_b_c", "net*", "net", "R&D (2)"]
    assert [table.get_column_index(name, "") for name in ("fgsm†", "asr", "PGD*")] == [2, 3, 5]


README = """# Title
| Script | Use |
|---|---|
| a.py | trains |

```
| x | y |
|---|---|
| 1 | 2 |
```
## CIFAR-10
Model | Clean ↑ | FGSM ↑ | PGD ↑
:--|--:|--:|--:
plain | **94** | 30 | 0
[hard\\|ened](m) | 86 | **60** | **50**
"""
SECOND = "\n## MNIST\n<details>\n\n| Model | Clean |\n|-|-|\n| a | 99 |\n</details>\n"


@pytest.mark.parametrize("name", ["README.md", "table.txt"])
def test_only_numeric_table_of_a_readme_is_selected(read_table, name):
    table = read_table(README, name, header=True)
    assert (table.get_texts(0), parse_rational_columns(table)) == (["plain", "hard|ened"], RATES)


def test_several_markdown_tables_are_listed(read_table):
    with pytest.raises(gb.InputError, match=r"data.sheet.*\n  1: 'CIFAR-10'.*\n  2: 'MNIST'"):
        read_table(README + SECOND, "a.md")
    assert parse_rational_columns(read_table(README + SECOND, "a.md", sheet="cifar10")) == RATES
    assert parse_rational_columns(read_table(README + SECOND, "a.md", sheet=2)) == [[99]]
    with pytest.raises(gb.InputError, match="no table 3"):
        read_table(README + SECOND, "a.md", sheet=3)


BODY = " // plain,94,30,0 // hardened,86,60,50"
PGD = ["Clean", "PGD 4/255", "PGD 8/255"]


@pytest.mark.parametrize(
    ("header_rows", "names"),
    [
        ("Model,Clean,PGD, // ,,4/255,8/255", PGD),
        ("Model,Clean,PGD // ,,4/255,8/255", PGD),
        ("Results,,, // ,,, // Model,Clean,PGD,PGD // ,,4/255,8/255", PGD),
        (",,PGD, // Model,Clean,4/255,8/255", PGD),
        ("Model,Clean,PGD,PGD // Model,Clean,4/255,8/255", PGD),
        ("attack,Clean,PGD,PGD // eps,,4/255,8/255 // Model,,,", PGD),
        ("Model,Clean,PGD, // ,0,4,8", ["Clean 0", "PGD 4", "PGD 8"]),
        ("Model,Clean,FGSM,PGD // ,,4,8", ["Clean", "FGSM 4", "PGD 8"]),
        ("Model,Clean,PGD, // ,,ε=4,ε=8", ["Clean", "PGD ε=4", "PGD ε=8"]),
        (",,Error, // Model,Clean,FGSM,PGD", ["Clean", "Error FGSM", "Error PGD"]),
        ("Model,Clean,FGSM,PGD // ,%,%,%", ["Clean %", "FGSM %", "PGD %"]),
        (",A title,, // Model,Clean,FGSM,PGD", ["Clean", "FGSM", "PGD"]),
        ("Dataset,CIFAR,Norm,Linf // Model,Clean,FGSM,PGD", ["Clean", "FGSM", "PGD"]),
    ],
)
def test_two_header_rows_are_joined(read_table, header_rows, names):
    table = read_table(header_rows + BODY, header=True)
    assert (table.names[1:], parse_rational_columns(table)) == (names, RATES)


@pytest.mark.parametrize("name", ["50% pruned", "3×3 conv", "two\nlines"])
def test_unusual_model_names_under_two_header_rows_are_kept(read_table, name):
    table = read_table(f'Model,Clean,PGD, // ,,4,8 // "{name}",94,30,0 // b,86,60,50', header=True)
    assert (table.names[0], table.get_texts(0), parse_rational_columns(table)) == (
        "Model",
        [name, "b"],
        RATES,
    )


def test_data_row_is_not_read_as_a_second_header(read_table):
    assert parse_rational_columns(
        read_table("model,clean,pgd," + BODY + " // c,1,2,3", header=True)
    )[0] == [94, 86, 1]


def test_merged_header_cells_in_workbooks_and_dataframes_are_joined(read_table, tmp_path):
    text = ("Model,Clean,PGD, // ,,4/255,8/255" + BODY).replace(" // ", "\n")
    workbook = openpyxl.Workbook()
    for line in text.splitlines():
        workbook.active.append(line.split(","))
    for cells in ("A1:A2", "B1:B2", "C1:D1"):
        workbook.active.merge_cells(cells)
    frames = [pd.read_csv(io.StringIO(text), header=rows) for rows in (0, [0, 1])]
    tables = [open_table(frame, tmp_path, {}, needs_header=True) for frame in frames]
    for table in [read_table(serialize_workbook(workbook), "t.xlsx", header=True), *tables]:
        assert (table.names, parse_rational_columns(table)) == (["Model", *PGD], RATES)


def create_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


COMPRESSORS = {
    ".gz": gzip.compress,
    ".BZ2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".zip": lambda data: create_zip(**{"d/t.csv": data, "__MACOSX/._t.csv": "x"}),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_are_read_and_validated(read_table, monkeypatch, suffix):
    content = COMPRESSORS[suffix](SCORES.encode("utf-16"))
    assert parse_rational_columns(read_table(content, "t.csv" + suffix)) == parse_rational_columns(
        read_table(SCORES)
    )
    with pytest.raises(gb.InputError, match="cannot be decompressed"):
        read_table(content[:-12], "t.csv" + suffix)
    monkeypatch.setattr(compression, "MAX_DECOMPRESSED_BYTES", 50)
    with pytest.raises(gb.InputError, match="more than the limit"):
        read_table(content, "t.csv" + suffix)


def test_numpy_comment_header_is_read(read_table):
    table = read_table("# label score // 0 0.25 // 1 0.5")
    assert (table.names, parse_rational_columns(table)) == (
        ["label", "score"],
        [[0, 1], [0.25, 0.5]],
    )


def test_spaces_in_a_range_do_not_split_a_row(read_table):
    table = read_table("tpr,95% CI,tnr,95% CI // 33.3,10.5 - 90.5,100,20.5 - 100")
    assert (table.parse_rationals(0)[0], table.parse_rationals(2)[0]) == (F("33.3"), 100)


def test_json_and_json_lines_are_flattened(read_table):
    records = [{"label": 0, "m": {"score": 0.1}}, {"m": {"score": "0.5*"}, "label": 1}]
    lines = "\r\n\r\n".join(map(json.dumps, records))
    for table in (
        read_table(lines, "t.txt"),
        read_table(gzip.compress(lines.encode()), "t.jsonl.gz"),
        read_table(json.dumps(records, indent=1), "t.json"),
    ):
        assert (table.names, parse_rational_columns(table)) == (
            ["label", "m.score"],
            [[0, 1], [F("0.1"), 0.5]],
        )
    with pytest.raises(gb.InputError, match="line 3 is not valid JSON"):
        read_table(lines[:-3], "t.jsonl")


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a & 1", "t.tex", "LaTeX.*CSV"),
        ("\\begin{tabular}{lr} // a & 1 // \\end{tabular}", "t.txt", "LaTeX.*CSV"),
        ("Model & Clean \\\\ // a & 1 \\\\", "t.csv", "LaTeX.*CSV"),
        (b"\x93NUMPY\x01\x00v\x00", "t.dat", "NumPy.*CSV"),
        (create_zip(a="1"), "t.npz", "NumPy.*CSV"),
        ("% a remark // @RELATION r // @data // 1,2", "t.csv", "ARFF.*CSV"),
        (create_zip(a="1", b="2"), "t.zip", "holds 'a', 'b'"),
        (bytes(range(256)), "t.csv", "not text"),
        ("Words only.", "t.md", "no Markdown table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_unsupported_formats_are_rejected_by_name(read_table, content, name, message):
    with pytest.raises(gb.InputError, match=message):
        read_table(content, name)


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"), min_size=1))
def test_unicode_is_kept(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert files.decode_text(text.encode(encoding), "t") == text


def test_cp1252_text_is_decoded():
    assert files.decode_text("94 ± 2 – é".encode("cp1252"), "t") == "94 ± 2 – é"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('y,s,n // 0,0.1,a // 1,0.4,"5 inch // 0,0.6,e // 1,0.7,f', "line 3: the quote.*5 inch"),
        ('y;s;n // 0;0.1;"5 in // 1;0.4;b // 0;0.6;"7 in // 1;0.7;f', "line 2: the quote"),
        ('y,s,n // 0,0.1,"a // 1,0.4,7" // 0,0.6,c', "line 2: the quote"),
        ('n,y,s // a,0,0.1 // "b,1,0.4 // c,0,0.6 // d,1,0.7', "line 3: the quote"),
        ('"a,0,0.1 // b,1,0.4 // c,0,0.6 // d,1,0.7', "line 1: the quote"),
        ("id,y,s // 1,0,0.1 // #2,1 // 3,1,0.7", "line 3: the row '#2,1'.*truncated"),
        ("id,y,s // #a,0,0.1 // #b,1,0.7 // #c,1,0.8 // #d", "line 5: the row '#d'"),
        ("y,s // 0,0.1 // 1,0_3 // 1,0.7", "row 2.*0_3"),
        ("y,s // 0,0.1 // 1,90% // 1,0.7", "row 2.*'90%'"),
        ("y,s // 0,10% // 1,90% // 1,0.7", "row 3.*'0.7'"),
        ("0.1x // 0.2 // 0.4", "row 1.*0.1x"),
        ("O.1 // 0.2 // 0.4", "row 1.*O.1"),
        ("0..1 // 0.2 // 0.4", "row 1.*0..1"),
        ("score // 0.1x // 0.2 // 0.4", "row 1.*0.1x"),
        ("1,oops // 0,0.2 // 1,0.4", "row 1.*oops"),
        ("l,0.5 // 0,0.2 // 1,0.4", "row 1.*'l'"),
        ("ham,0.1x // spam,0.2 // ham,0.4", "row 1.*0.1x"),
        ("0 0.1 // 0,0.2 // 1,0.4 // 1,0.5", "line 1"),
    ],
)
def test_malformed_row_error_names_its_location(read_table, text, message, newline):
    with pytest.raises(gb.InputError, match=message):
        parse_float_columns(read_table(text.replace(" // ", newline)))


@pytest.mark.parametrize(
    "text",
    [
        'y,n,s // 0,"two // lines, ""quoted""",0.1 // 1,5" disk,0.5 // 1,x,0.7',
        "y,s // 0,0.1 // # a remark, or two, or three // 1,0.5 // #end // 1,0.7",
        "```csv // y,s // 0,0.1 // 1,0.5 // 1,0.7 // ```",
        "f1 // 0.1 // 0.5 // 0.7",
        "label,0 // 0,0.1 // 1,0.5 // 1,0.7",
        "2024-01-05 // 0,0.1 // 1,0.5 // 1,0.7",
        "fpr,tpr,97.5% // 0,0,0.1 // 0.5,0.6,0.5 // 1,1,0.7",
        "y;s // 0;0,1 // 1;0,5 // 1;0,7",
    ],
)
def test_unusual_but_valid_rows_are_read(read_table, text):
    table = read_table(text)
    assert table.parse_floats(len(table.names) - 1).tolist() == [0.1, 0.5, 0.7]


@pytest.mark.parametrize("units", [None, "fraction"])
def test_percent_sign_among_fractions_is_rejected(read_table, units):
    table = read_table("fpr,tpr // 0.1,0.5 // 0.5%,0.9")
    with pytest.raises(gb.InputError, match=r"row 2, column 'fpr'.*0.5%"):
        table.normalize_rates({k: table.parse_rationals(k) for k in (0, 1)}, units, np.arange(2))


@pytest.mark.parametrize("metadata", [b"{", b"[1]", b"\xff", b'{"index_columns": 3}'])
def test_malformed_parquet_metadata_is_rejected(tmp_path, metadata):
    arrow = pa.table({"y": [0, 1], "s": [0.1, 0.9]}, metadata={b"pandas": metadata})
    pq.write_table(arrow, tmp_path / "t.parquet")
    with pytest.raises(gb.InputError, match="not a valid Parquet file"):
        open_table("t.parquet", tmp_path, {})


def test_empty_parquet_metadata_is_accepted(tmp_path):
    arrow = pa.table({"y": [0, 1], "s": [0.25, 0.5]}, metadata={b"pandas": b"{}"})
    pq.write_table(arrow, tmp_path / "t.parquet")
    assert parse_rational_columns(open_table("t.parquet", tmp_path, {})) == [[0, 1], [0.25, 0.5]]


def test_binary_column_is_text(tmp_path):
    pq.write_table(pa.table({"h": [b"\xff\x00", None], "s": [1, 2]}), tmp_path / "t.parquet")
    for source in ("t.parquet", pd.DataFrame({"h": [b"\xff", b"a"], "s": [1, 2]})):
        assert parse_rational_columns(open_table(source, tmp_path, {})) == [[1, 2]]


def test_distant_cell_is_rejected_but_distant_formatting_is_ignored(read_table):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a", "b"])
    workbook.active.append([1, 2])
    workbook.active["ALL6000"].number_format = "0.00"
    assert parse_rational_columns(read_table(serialize_workbook(workbook), "t.xlsx")) == [[1], [2]]
    workbook.active["ALL6000"] = "x"
    with pytest.raises(gb.InputError, match=r"row 6,000 and column 1,000.*5,000,000 empty"):
        read_table(serialize_workbook(workbook), "t.xlsx")
    xml = (
        '<table:table table:name="s"><table:table-row table:number-rows-repeated="5999"/>'
        '<table:table-row><table:table-cell table:number-columns-repeated="999"/>'
        '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    with pytest.raises(gb.InputError, match=r"row 6,000 and column 1,000"):
        read_table(create_zip(**{"content.xml": xml}), "t.ods")
