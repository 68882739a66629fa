"""Text and JSON files: decoding, atomic writes, and the output format that a suffix implies."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
lazy from bs4 import UnicodeDammit

from gambit_bridge.core.errors import InputError
from gambit_bridge.core.import_stubs import stub_imports

type PathLike = str | os.PathLike[str]

MAX_JSON_DEPTH = 100

_SUFFIX_BY_FORMAT = frozendict(
    text=".txt", json=".json", csv=".csv", markdown=".md", latex=".tex", html=".html", toml=".toml"
)
_FORMAT_BY_SUFFIX = {
    **{suffix: name for name, suffix in _SUFFIX_BY_FORMAT.items()},
    **{f".{name}": name for name in _SUFFIX_BY_FORMAT},
    ".htm": "html",
}
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip", ".lz4", ".lzma", ".br", ".7z")
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".rar")
_IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_UNSUPPORTED_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".docx", ".parquet", ".feather", ".arrow", ".tsv"),
    *(".jsonl", ".ndjson", ".yaml", ".yml", ".xml", ".pkl", ".pickle", ".joblib"),
    *(".nfg", ".efg", ".gbt"),
)


@contextmanager
def wrap_os_errors(verb: str, path: PathLike) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that reads "cannot `verb` `path`"."""
    try:
        yield
    except TimeoutError, BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot {verb} {path}: {error.strerror or error}") from error


def decode_text(data: bytes, source: object) -> str:
    """Return `data` decoded as UTF-8, UTF-16 or Windows-1252. `source` names it in errors."""
    if not data:  # UnicodeDammit would log a warning
        return ""
    # The first call imports bs4. Most of that time would go to soupsieve's CSS selectors.
    with stub_imports("soupsieve"):
        text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text[:1000]:  # binary data also decodes in a fallback encoding
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252")
    return text


def read_text(path: PathLike) -> str:
    with wrap_os_errors("read", path):
        return decode_text(Path(path).read_bytes(), path)


def parse_json(text: str, source: object) -> dict[str, Any]:
    """Return the JSON object in `text`. `source` names it in errors."""
    try:
        document = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from error
    if not isinstance(document, dict):
        raise InputError(f"{source} must contain one JSON object")
    validate_json_depth(document, source)
    return document


def validate_json_depth(document: object, source: object) -> None:
    """Reject nesting that a parser accepts but that would overflow the stack in later code."""
    containers = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        containers = [
            child
            for parent in containers
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
    if containers:
        raise InputError(f"{source} exceeds the maximum JSON nesting depth of {MAX_JSON_DEPTH}")


def format_json(document: object) -> str:
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


@contextmanager
def open_atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` only if the block ends without an error."""
    with wrap_os_errors("write", path):
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device is not replaceable
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        temporary_path = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary_path)
                yield file
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with open_atomic(path) as file:
        file.write(text.encode())


def infer_output_format(path: PathLike) -> str:
    """Return the format that the suffix of `path` names, or "text" if it names none."""
    return _FORMAT_BY_SUFFIX.get(Path(path).suffix.lower(), "text")


def validate_suffix(path: PathLike, output_format: str) -> None:
    """Reject a `path` whose suffix would make other programs misread `output_format`.

    ``.txt`` and unknown suffixes imply no format, so they are accepted for all of them.
    """
    suffix, implied_format = Path(path).suffix.lower(), infer_output_format(path)
    if suffix in COMPRESSED_SUFFIXES + _ARCHIVE_SUFFIXES:
        cause = "output is not compressed"
    elif suffix in _IMAGE_SUFFIXES:
        cause = f"the output format is {output_format}, not an image (--plot draws images)"
    elif suffix in _UNSUPPORTED_SUFFIXES or implied_format not in ("text", output_format):
        cause = f"the output format is {output_format}, not {suffix}"
    else:
        return
    raise InputError(
        f"cannot write {path}: {cause}. Use a name that ends in {_SUFFIX_BY_FORMAT[output_format]}"
    )
