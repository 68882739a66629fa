"""A CSV file that grows as tasks finish, and can be resumed after any interruption.

The sidecar ``FILE.resume`` has the job's fingerprint, then a line for each complete batch of rows.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import IO, NamedTuple
from zlib import crc32

lazy from filelock import FileLock, Timeout

from gambit_bridge.core.errors import InputError
from gambit_bridge.io.files import PathLike, open_atomic, wrap_os_errors, write_text


class _BatchRecord(NamedTuple):
    """A line of the sidecar: a batch's half-open ranges of tasks and of bytes, and its CRC-32."""

    start_task: int
    stop_task: int
    start_byte: int
    stop_byte: int
    checksum: int

    def format_line(self) -> str:
        return " ".join(map(str, self)) + "\n"

    def read_rows(self, csv_file: IO[bytes]) -> bytes:
        csv_file.seek(self.start_byte)
        return csv_file.read(max(self.stop_byte - self.start_byte, 0))


@dataclass(frozen=True)
class Checkpoint:
    """An open CSV file and its sidecar, with the `records` of the batches that they hold."""

    csv_file: IO[bytes]
    sidecar_file: IO[bytes]
    records: list[_BatchRecord]

    def find_pending_tasks(self, task_count: int) -> list[range]:
        """Return the ranges of tasks below `task_count` that have no rows; some may be empty."""
        records = sorted(self.records)
        starts = [0, *(record.stop_task for record in records)]
        return list(map(range, starts, [*(record.start_task for record in records), task_count]))

    def append_batch(self, tasks: range, text: str) -> None:
        """Write `text`, the CSV rows of `tasks`, and then record the batch in the sidecar."""
        offset, data = self.csv_file.tell(), text.encode()
        self.csv_file.write(data)
        self.csv_file.flush()
        self.records.append(
            _BatchRecord(tasks.start, tasks.stop, offset, offset + len(data), crc32(data))
        )
        self.sidecar_file.write(self.records[-1].format_line().encode())
        self.sidecar_file.flush()


@contextmanager
def lock_output_file(path: PathLike) -> Iterator[None]:
    """Lock `path` against other sweeps. The system releases the lock if the process dies."""
    with wrap_os_errors("write", path):
        target = Path(path).resolve()
        lock_path = target.parent.resolve(strict=True) / f".{target.name}.lock"
        lock = FileLock(lock_path, timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another sweep is writing {path}. Wait for it to end, or choose another file"
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file; there, release() removes it
            lock_path.unlink()
        lock.release()


@contextmanager
def open_checkpoint(path: PathLike, fingerprint: str, header: str) -> Iterator[Checkpoint]:
    """Create the CSV file `path` with `header`, or resume it if its sidecar has `fingerprint`.

    When the block ends without an error, the rows are sorted by task and the sidecar is removed.
    """
    target, header_bytes = Path(path), header.encode()
    sidecar = target.with_name(f"{target.name}.resume")
    with wrap_os_errors("write", path):
        records = _read_valid_records(target, sidecar, fingerprint)
        write_text(sidecar, f"{fingerprint}\n" + "".join(r.format_line() for r in records))
        with target.open("r+b" if records else "w+b") as csv_file, sidecar.open("ab") as log:
            csv_file.write(header_bytes)
            csv_file.flush()
            csv_file.truncate(records[-1].stop_byte if records else len(header_bytes))
            csv_file.seek(0, os.SEEK_END)
            yield Checkpoint(csv_file, log, records)
        if records != sorted(records):
            with open_atomic(target) as sorted_file, target.open("rb") as csv_file:
                sorted_file.write(header_bytes)
                sorted_file.writelines(record.read_rows(csv_file) for record in sorted(records))
                sidecar.unlink()  # its offsets do not apply to the sorted file
        sidecar.unlink(missing_ok=True)


def _read_valid_records(target: Path, sidecar: Path, fingerprint: str) -> list[_BatchRecord]:
    """Return the records in `sidecar`, up to the first whose rows in `target` have changed."""
    if not sidecar.exists() or not target.exists():
        return []
    complete_lines = sidecar.read_text("ascii", "replace").rpartition("\n")[0]
    stored_fingerprint, *lines = complete_lines.split("\n")
    if stored_fingerprint != fingerprint or not all(
        len(line.split()) == len(_BatchRecord._fields) and line.replace(" ", "").isdigit()
        for line in lines
    ):
        raise InputError(
            f"{target} holds an unfinished sweep of another game, grid or version of "
            f"gambit-bridge. Finish that one, choose another file, or delete {sidecar} to restart"
        )
    records = (_BatchRecord(*map(int, line.split())) for line in lines)
    with target.open("rb") as csv_file:
        return list(takewhile(lambda r: crc32(r.read_rows(csv_file)) == r.checksum, records))
