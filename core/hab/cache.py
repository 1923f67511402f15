"""Locks on the cache entries that a process uses, so that `hab cache prune` skips them."""

import fcntl
import functools
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hab.files import home

_USE = ".use"


def use(entry: Path) -> Path:
    """Lock a cache folder until this process ends. Call this before checking whether the folder exists."""
    with suppress(OSError):  # A cache that cannot be written cannot be pruned either.
        fcntl.lockf(_locks(home()), fcntl.LOCK_SH, 1, _byte(entry))
        _marker(entry).touch()
    return entry


def last_used(entry: Path) -> float:
    """When the entry was last used, in seconds since the epoch."""
    return (marker if (marker := _marker(entry)).exists() else entry).lstat().st_mtime


@contextmanager
def unless_in_use(entry: Path) -> Iterator[bool]:
    """Yield whether no other process holds `entry`. If so, it stays locked until the block ends."""
    locks = _locks(home())
    try:
        fcntl.lockf(locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _byte(entry))
    except (BlockingIOError, PermissionError):
        yield False
        return
    try:
        yield True
    finally:
        fcntl.lockf(locks, fcntl.LOCK_UN, 1, _byte(entry))


@functools.cache
def _locks(cache: Path) -> int:
    """Each entry is one byte of this file, so that one descriptor can lock any number of entries."""
    (cache / _USE).mkdir(parents=True, exist_ok=True)
    return os.open(cache / _USE / "locks", os.O_RDWR | os.O_CREAT, 0o666)


def _marker(entry: Path) -> Path:
    """The entry itself is never touched, since a program that is copying it would see that as a change."""
    return home() / _USE / str(_byte(entry))


def _byte(entry: Path) -> int:
    return zlib.crc32(bytes(entry.relative_to(home())))
