"""Decompression, with limits on the size and the compression ratio."""

import io
import zipfile
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gambit_bridge.core.errors import InputError, format_values

_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
DECOMPRESSIBLE_SUFFIXES = (*_DECOMPRESSORS, ".zip")
MAX_DECOMPRESSED_BYTES = 10**9
MAX_COMPRESSION_RATIO = 100  # measured scores compress by a factor of 2 to 50
# Sizes up to which any ratio is accepted. Sorted, discrete scores compress almost without limit.
RATIO_EXEMPT_BYTES = 200 * 10**6
RATIO_EXEMPT_MARKUP_BYTES = 10 * 10**6  # JSON and Markdown need a Python object for each cell
_CHUNK_BYTES = 1 << 24
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for a bad offset.
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile)


def decompress_file(data: bytes, name: str) -> tuple[bytes, str]:
    """Return the content and the name of the file inside `data`, the compressed file `name`."""
    suffix, inner_name = Path(name).suffix.lower(), Path(name).stem
    with wrap_decompression_errors(name):
        if suffix == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(data))
            member = _get_single_member(archive, name)
            validate_decompressed_size(member.file_size, len(data), name)
            stream, inner_name = archive.open(member), member.filename
        else:
            stream = _DECOMPRESSORS[suffix](io.BytesIO(data))
        buffer = io.BytesIO()
        while chunk := stream.read(_CHUNK_BYTES):
            validate_decompressed_size(buffer.tell() + len(chunk), len(data), name)
            buffer.write(chunk)
    return buffer.getvalue(), inner_name


@contextmanager
def wrap_decompression_errors(name: str) -> Iterator[None]:
    try:
        yield
    except TimeoutError, InputError:
        raise
    except (*_ARCHIVE_ERRORS, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(f"{name} cannot be decompressed: {error}") from error


def validate_decompressed_size(size: int, file_size: int, name: str) -> None:
    """Reject a decompressed `size` that is too large, in itself or for `file_size` on disk."""
    if size > MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"{name} decompresses to more than the limit of {MAX_DECOMPRESSED_BYTES / 1e9:g} GB; "
            "give the table as a plain CSV or Parquet file"
        )
    validate_compression_ratio(size, file_size, name)


def validate_compression_ratio(
    size: int, file_size: int, name: str, is_markup: bool = False
) -> None:
    """Keep memory use proportional to `file_size`, the number of bytes on disk."""
    exempt_bytes = RATIO_EXEMPT_MARKUP_BYTES if is_markup else RATIO_EXEMPT_BYTES
    if size > max(exempt_bytes, MAX_COMPRESSION_RATIO * file_size):
        raise InputError(
            f"{name} has {file_size:,} bytes and decompresses to more than the limit of "
            f"{exempt_bytes / 1e6:g} MB for a compression ratio above {MAX_COMPRESSION_RATIO}; "
            "give the table as an uncompressed CSV file"
        )


def _get_single_member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    # macOS adds hidden files to every archive.
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not Path(member.filename).name.startswith(".")
    ]
    if len(members) != 1:
        contents = format_values(member.filename for member in members) or "no file"
        raise InputError(f"{name} holds {contents}; extract it, and give the one table")
    return members[0]
