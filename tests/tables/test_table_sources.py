"""Nested JSON, Arrow tables, unusual column types, hidden sheets and resource limits."""

import io
import json
import random
import zipfile
from compression import bz2, gzip, lzma, zstd
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gambit_bridge as gb
from gambit_bridge.tables import compression
from gambit_bridge.tables.sources import open_table

COLUMNS = {"label": [0, 0, 1, 1], "score": [0.125, 0.625, 0.375, 0.875]}
RECORDS = pd.DataFrame(COLUMNS).to_dict("records")
CSV = pd.DataFrame(COLUMNS).to_csv(index=False).encode()


def read_columns(source, directory, **settings):
    table = open_table(source, directory, settings)
    return {name: table.parse_floats(index).tolist() for index, name in enumerate(table.names)}


def create_zip(content, method=zipfile.ZIP_ZSTANDARD):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        archive.writestr("t.csv", content)
    return buffer.getvalue()


class ArrowStream:
    """A table that offers only the Arrow stream interface, and can be read only once."""

    def __init__(self, columns):
        self.__arrow_c_stream__ = pa.table(columns).to_reader().__arrow_c_stream__


@pytest.mark.parametrize(
    ("document", "sheet"),
    [
        ({"detector": "demo", "summary": {"count": 4}, "predictions": RECORDS}, None),
        ({"predictions": RECORDS}, None),
        ({"classes": ["a", "b"], "errors": [], "predictions": RECORDS}, None),
        ([{"run": {"output": RECORDS}}], None),
        ({"name": "demo", "data": COLUMNS}, None),
        (json.loads(pd.DataFrame(COLUMNS).to_json(orient="table", index=False)), None),
        ({"train": RECORDS[::-1], "test": RECORDS}, "test"),
        ({"a": {"rows": RECORDS[:2]}, "b": {"rows": RECORDS}}, "b.rows"),
        ({"splits": {"train": RECORDS[:2], "Test": RECORDS}}, "test"),
    ],
)
def test_records_under_a_json_key_are_read(tmp_path, document, sheet):
    (tmp_path / "t.json").write_text(json.dumps(document, indent=1))
    assert read_columns("t.json", tmp_path, sheet=sheet) == COLUMNS


@pytest.mark.parametrize(
    ("sheet", "message"), [(None, "several tables"), ("rows", "several tables"), ("c", "no table")]
)
def test_ambiguous_json_key_is_rejected(tmp_path, sheet, message):
    (tmp_path / "t.json").write_text(json.dumps({"a": {"rows": RECORDS}, "b": {"rows": RECORDS}}))
    with pytest.raises(gb.InputError, match=f"{message}.*data.sheet to one of 'a.rows', 'b.rows'"):
        read_columns("t.json", tmp_path, sheet=sheet)


@pytest.mark.parametrize("create_table", [pa.table, pa.record_batch, ArrowStream])
def test_arrow_tables_are_accepted_as_dataframes(create_table):
    game = gb.load(create_table(COLUMNS), game="roc")
    assert (list(game.fpr), list(game.tpr)) == ([1, 0.5, 0.5, 0, 0], [1, 1, 0.5, 0.5, 0])
    settings = {"data.negative_file": create_table({"score": COLUMNS["score"][:2]})}
    by_class = gb.load(create_table({"score": COLUMNS["score"][2:]}), game="roc", settings=settings)
    assert list(by_class.tpr) == list(game.tpr)
    robustness = create_table({"pgd": [0, 0.5], "cw": [0.25, 0.75]})
    assert gb.AACGame(accuracy=[0.9, 0.8], robustness=robustness).attacks == ("pgd", "cw")

    policy = gb.fit_policy(game)
    for columns in (COLUMNS, {"score": COLUMNS["score"]}):
        expected = gb.evaluate(policy, pd.DataFrame(columns), resamples=0)
        assert str(gb.evaluate(policy, create_table(columns), resamples=0)) == str(expected)
    expected = policy.draw(keys=pd.DataFrame(COLUMNS), secret="s" * 32)
    assert list(policy.draw(keys=create_table(COLUMNS), secret="s" * 32)) == list(expected)


@pytest.mark.parametrize("create_table", [pa.table, ArrowStream])
def test_detector_columns_are_read_from_an_arrow_table(create_table):
    scores = {"a": [0.1, 0.2, 0.3, 0.9], "b": [0.2, 0.1, 0.8, 0.3]}
    policy = gb.fit_policy(gb.ROCGame.from_predictions(COLUMNS["label"], create_table(scores)))
    assert policy.detectors == ("a", "b")
    assert policy.parse_scores(create_table({"b": [2.0], "a": [1.0]})).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "dtype", [">f8", ">f4", "float16", np.longdouble, "Sparse[float]", pd.SparseDtype(float, 0)]
)
def test_sparse_and_big_endian_columns_are_read(tmp_path, dtype):
    frame = pd.DataFrame(COLUMNS).astype(dtype)
    assert read_columns(frame, tmp_path) == COLUMNS
    assert list(gb.load(frame, game="roc").tpr) == [1, 1, 0.5, 0.5, 0]
    game = gb.ROCGame.from_predictions(frame["label"], frame["score"])
    assert list(game.tpr) == [1, 1, 0.5, 0.5, 0]


def test_very_hidden_sheets_are_ignored(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["key", "value"])
    workbook.active.append([1, 2])
    workbook.active.sheet_state = "veryHidden"
    sheet = workbook.create_sheet("scores")
    for row in [list(COLUMNS), *zip(*COLUMNS.values())]:
        sheet.append(row)
    workbook.active = sheet
    workbook.save(tmp_path / "t.xlsx")
    assert read_columns("t.xlsx", tmp_path) == COLUMNS


@pytest.mark.parametrize(
    ("name", "compress"),
    [
        ("t.csv.zst", zstd.compress),
        ("t.csv.gz", gzip.compress),
        ("t.csv.bz2", bz2.compress),
        ("t.csv.xz", lzma.compress),
        ("t.zip", create_zip),
        ("t.xlsx", create_zip),
        ("t.ods", create_zip),
    ],
)
def test_high_compression_ratio_is_rejected(tmp_path, monkeypatch, name, compress):
    monkeypatch.setattr(compression, "RATIO_EXEMPT_BYTES", 100_000)
    (tmp_path / name).write_bytes(compress(b"label,score\n" + b"0,0.1\n1,0.9\n" * 50_000))
    with pytest.raises(gb.InputError, match="compression ratio above 100"):
        open_table(name, tmp_path, {})


def test_compression_ratio_limit_depends_on_the_format(tmp_path, monkeypatch):
    (tmp_path / "t.csv.zst").write_bytes(zstd.compress(b"0,0.1\n1,0.9\n" * 10**6) * 50)
    (tmp_path / "t.json.zst").write_bytes(zstd.compress(b'{"a":1}\n' * 2 * 10**6))
    for name, megabytes in (("t.csv.zst", 200), ("t.json.zst", 10)):
        with pytest.raises(gb.InputError, match=f"limit of {megabytes} MB"):
            open_table(name, tmp_path, {})
    monkeypatch.setattr(compression, "RATIO_EXEMPT_BYTES", 1000)
    pq.write_table(pa.table({"score": np.zeros(10**6)}), tmp_path / "t.parquet")
    with pytest.raises(gb.InputError, match="compression ratio"):
        open_table("t.parquet", tmp_path, {})
    scores = "\n".join(map(str, np.random.default_rng(0).random(1000).round(2)))
    (tmp_path / "t.gz").write_bytes(gzip.compress(scores.encode()))
    assert len(open_table("t.gz", tmp_path, {})) == 1000


def test_oversized_line_is_rejected(tmp_path):
    (tmp_path / "t.csv.zst").write_bytes(zstd.compress(b"0," * 3 * 10**6))
    with pytest.raises(gb.InputError, match="a line exceeds the maximum"):
        open_table("t.csv.zst", tmp_path, {})


@pytest.mark.parametrize("name", ["t.zip", "t.xlsx"])
def test_corrupt_zstandard_zip_raises_only_input_errors(tmp_path, name):
    content, generator = create_zip(CSV), random.Random(0)
    for index in range(len(content)):
        corrupt = bytearray(content)
        corrupt[index] ^= generator.randrange(1, 256)
        (tmp_path / name).write_bytes(corrupt)
        with suppress(gb.InputError):  # some bytes, such as the timestamp's, are not checked
            assert read_columns(name, tmp_path) == COLUMNS


@pytest.mark.parametrize("depth", [2000, 200_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deeply_nested_json_is_rejected(cli, tmp_path, depth, opening, closing):
    nested, path = opening * depth + "1" + closing * depth, tmp_path / "t.json"
    for text in (nested, f'{{"score":{nested}}}\n' * 2):
        path.write_text(text)
        assert "t.json" in cli("solve", path, "--game", "roc", status=2).stderr
    scores = tmp_path / "scores.csv"
    scores.write_bytes(CSV)
    path.write_text(f'{{"equilibria":{nested}}}')
    assert "t.json" in cli("check", scores, path, "--game", "roc", status=2).stderr
    policy = gb.fit_policy(gb.load(scores, game="roc")).to_json()
    path.write_text(policy.replace('"fitted": {', f'"fitted": {{"extra": {nested},', 1))
    assert "not a usable policy" in cli("evaluate", path, scores, status=2).stderr
