"""The cached records of one snapshot."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hab.files.downloads import disk_faults, write_cached
from hab.terminal import say

_CRC_BYTES = 4


def record_name(trial: str) -> str:
    """Where in its snapshot's cache a trial's record is."""
    return f"trials/{trial}.record"


class SnapshotCache:
    """Named byte strings, one a file. Each ends in a CRC, so that a spoiled one counts as missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    # A build looks up tens of thousands of records, and pathlib and file objects would double the cost of each.
    def get(self, name: str) -> bytes | None:
        try:
            file = os.open(f"{self.folder}/{name}", os.O_RDONLY)
            try:
                data = os.read(file, max(0, os.fstat(file).st_size - _CRC_BYTES))
                return data if os.read(file, _CRC_BYTES) == _crc(name, data) else None
            finally:
                os.close(file)
        except OSError:
            return None

    def put(self, name: str, data: bytes) -> None:
        write_cached(self.folder / name, data + _crc(name, data))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time, so that processes neither fetch a record twice nor add up their connections."""
        import filelock

        lock = filelock.FileLock(self.folder / "lock")
        with disk_faults(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=2)
            except filelock.Timeout:
                say(f"Waiting for another hab process, which is filling {self.folder}")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _crc(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(_CRC_BYTES)
