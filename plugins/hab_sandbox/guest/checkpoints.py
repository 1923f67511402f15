"""Finding the files that have changed since the sandbox started, and writing such files back.

All state is in the guest's memory, so the agent sees no file or process of ours. Entries have the fields of
`hab.record.checkpoints.File`. Paths are bytes here, and escaped text on the wire.
"""

from __future__ import annotations

import json
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from . import CHUNK
from .commands import running
from .processes import Process, others, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link", stat.S_IFIFO: "pipe"}
_NOT_FILES = (b"/proc", b"/sys", b"/dev")
#: The clock that the kernel stamps files with. It ticks every few milliseconds.
_CLOCK_REALTIME_COARSE = 5
#: A process that is ending, a command that a guest is just starting, and the host's poll of the mailbox.
_OUR_COMMANDS = rb"\A\Z|from guest\b|mailbox\.connect"
_MAX_PROCESSES, _MAX_COMMAND_BYTES = 20, 200


class Refusal(Exception):
    """Why the sandbox can give no checkpoint, in words for the user."""


class Watcher:
    """Compares the writable files with how they were at the start, by ctime, which no program can set."""

    def __init__(self, settings: Json) -> None:
        self._settings = settings
        self._skipped = re.compile(settings["skipped"].encode())
        self._older = {(process.pid, process.born) for process in others()}
        self._start: dict[bytes, int] = {}
        self._folder_modes: dict[bytes, int] = {}
        #: What the host was last told of each path that differs from the start. None is a deleted one.
        self._told: dict[bytes, int | None] = {}
        self._in_memory = _tmpfs_devices()
        newest = 0
        with ExitStack() as relock:
            for path, status, mark, _ in self._walk(relock):
                self._start[path], newest = mark, max(newest, status.st_ctime_ns)
                if stat.S_ISDIR(status.st_mode):
                    self._folder_modes[path] = status.st_mode
        _wait_for_tick(newest)

    def changes(self, send: Callable[[bytes], None]) -> Json:
        """Send the contents of the files that changed since the last call, and then a description of them as JSON."""
        files: dict[str, Json | None] = {}
        with ExitStack() as relock:
            now, changed = self._compare(relock)
            _wait_for_tick(max((status.st_ctime_ns for _, status, _ in changed), default=0))
            room = self._settings["max_bytes"]
            for path, status, first_name in sorted(changed, key=lambda each: each[1].st_size):
                files[_text(path)] = entry = _entry(path, status, first_name, is_new=path not in self._start)
                entry["is_only_touched"] = self._folder_modes.get(path) == status.st_mode
                if entry["kind"] == "file" and status.st_size <= min(room, self._settings["max_file_bytes"]):
                    with suppress(OSError):
                        entry["sent"] = entry["size"] = _send_file(path, status, send)
                        room -= entry["sent"]
        files.update({_text(path): None for path in self._told if path not in now})
        deleted = (path for path, mark in now.items() if mark is None and self._told.get(path, 0) is not None)
        files.update({_text(path): {"kind": "deleted"} for path in deleted})
        self._told = now
        description = json.dumps({"files": files, **self._processes()}).encode()
        send(description)
        return {"description_bytes": len(description)}

    def write(self, files: Json, contents: bytes) -> None:
        """Give each path its entry, or remove it if that is None. The next `changes` shows whatever failed."""
        entries = {_bytes(name): entry for name, entry in files.items() if not self._skipped.fullmatch(_bytes(name))}
        with ExitStack() as relock:
            for folder in sorted({folder for path in entries for folder in _parents(path)}):
                with suppress(OSError):
                    _unlock(folder, os.lstat(folder), stat.S_IRWXU, relock)
            for path in sorted((path for path, entry in entries.items() if entry is None), reverse=True):
                with suppress(OSError):
                    _remove(path)
            wanted = sorted((path for path in entries if entries[path]), key=lambda p: ("same_as" in entries[p], p))
            for path in wanted:
                with suppress(OSError):
                    _make(path, entries[path], memoryview(contents))
        for path in sorted(wanted, reverse=True):
            with suppress(OSError):
                _set_attributes(path, entries[path])

    def _compare(self, relock: ExitStack) -> tuple[dict[bytes, int | None], list[tuple[bytes, os.stat_result, bytes]]]:
        now: dict[bytes, int | None] = {}
        changed, missing, limit = [], set(self._start), self._settings["max_changed"]
        for path, status, mark, first_name in self._walk(relock):
            missing.discard(path)
            if mark != self._start.get(path):
                now[path] = mark = mark + self._checksum(path, status)
                if mark != self._told.get(path):
                    changed.append((path, status, first_name))
                if len(now) > limit:
                    break
        now.update(dict.fromkeys(missing))
        if len(now) > limit:
            raise Refusal(f"more than {limit:,} files had been changed")
        return now, changed

    def _checksum(self, path: bytes, status: os.stat_result) -> int:
        """On a tmpfs, a write through `mmap` need not change the ctime. Mapping a file does move its atime past it."""
        checksum = 0

        def add(data: bytes) -> None:
            nonlocal checksum
            checksum = zlib.crc32(data, checksum)

        may_be_mapped = status.st_dev in self._in_memory and status.st_atime_ns > status.st_ctime_ns
        if may_be_mapped and stat.S_ISREG(status.st_mode) and status.st_size <= self._settings["max_file_bytes"]:
            with suppress(OSError):
                _send_file(path, status, add)
        return checksum

    def _walk(self, relock: ExitStack) -> Iterator[tuple[bytes, os.stat_result, int, bytes]]:
        """Each path, its status, a number that changes with it, and the first of its names if it has hard links."""
        folders, left = [(b"/", os.lstat("/").st_dev), (b"/dev/shm", -1)], self._settings["max_files"]
        linked: dict[tuple[int, int], list[tuple[bytes, os.stat_result]]] = {}
        while folders:
            folder, device = folders.pop()
            for path, status in _listing(folder):
                if path in _NOT_FILES or self._skipped.fullmatch(path):
                    continue
                if status.st_dev != device and _is_read_only(path, status):
                    continue
                if (left := left - 1) < 0:
                    raise Refusal(f"the sandbox has more than {self._settings['max_files']:,} writable files")
                if stat.S_ISDIR(status.st_mode):
                    _unlock(path, status, stat.S_IRUSR | stat.S_IXUSR, relock)
                    folders.append((path, status.st_dev))
                elif status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                    linked.setdefault((status.st_dev, status.st_ino), []).append((path, status))
                    continue
                yield path, status, _mark(status, path), path
        for names in linked.values():
            first_name = min(path for path, _ in names)
            yield from ((path, status, _mark(status, first_name), first_name) for path, status in names)

    def _processes(self) -> Json:
        """The commands that were left running in the background, and the files that running commands are writing."""
        table = {each.pid: each for each in others() if not each.ended and (each.pid, each.born) not in self._older}
        background: list[str] = []
        written: set[bytes] = set()
        for process in table.values():
            with suppress(OSError):
                if not _is_orphan(process, table):
                    written.update(_open_for_writing(process.pid))
                elif process.parent == 1:
                    command = read(f"/proc/{process.pid}/cmdline").replace(b"\0", b" ").strip()
                    background += [] if re.search(_OUR_COMMANDS, command) else [_shortened(command)]
        return {"processes": background[:_MAX_PROCESSES], "open": [_text(p) for p in written if p in self._told]}


def _listing(folder: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as children:
        for child in children:
            try:
                yield child.path, child.stat(follow_symlinks=False)
            except (FileNotFoundError, PermissionError):
                continue


def _tmpfs_devices() -> set[int]:
    mounts = (line.split() for line in read("/proc/self/mountinfo").splitlines() if b" - tmpfs " in line)
    return {os.makedev(*map(int, fields[2].split(b":"))) for fields in mounts}


def _is_read_only(path: bytes, status: os.stat_result) -> bool:
    try:
        return not stat.S_ISLNK(status.st_mode) and bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    except OSError:
        return True


def _mark(status: os.stat_result, first_name: bytes) -> int:
    # A folder's ctime says nothing more, and `_unlock` changes it.
    changed_at = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
    return hash((status[:2], status[4:7], status.st_mtime_ns, changed_at, first_name))


def _wait_for_tick(stamp_ns: int) -> None:
    """A write in the same tick as the last one would leave the ctime as it is, and so would never be noticed."""
    for _ in range(20):
        if time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > stamp_ns:
            return
        time.sleep(0.001)


def _unlock(path: bytes, status: os.stat_result, needed: int, relock: ExitStack) -> None:
    """Lend the owner any permission that the agent took from its own file."""
    if status.st_mode & needed != needed and status.st_uid == os.geteuid() != 0:
        _try_chmod(path, status.st_mode | needed)
        relock.callback(_try_chmod, path, status.st_mode)


def _try_chmod(path: bytes, mode: int) -> None:
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(mode))


def _entry(path: bytes, status: os.stat_result, first_name: bytes, *, is_new: bool) -> Json:
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "special")
    entry = {"kind": kind, "is_new": is_new, "mode": stat.S_IMODE(status.st_mode), "mtime_ns": status.st_mtime_ns}
    # The sandbox's own user may have another number in the next sandbox.
    if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
        entry["owner"] = status.st_uid, status.st_gid
    if kind == "file":
        entry["size"] = status.st_size
    if kind == "link":
        with suppress(OSError):
            entry["target"] = _text(os.readlink(path))
    if first_name != path:
        entry["same_as"] = _text(first_name)
    return entry


def _send_file(path: bytes, status: os.stat_result, send: Callable[[bytes], None]) -> int:
    """Returns the number of bytes sent. Raises `OSError` only if that is none."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (os.O_NOATIME if status.st_uid == os.geteuid() else 0)
    with ExitStack() as relock:
        _unlock(path, status, stat.S_IRUSR, relock)
        descriptor = os.open(path, flags)
    sent = 0
    with suppress(OSError):
        while data := os.read(descriptor, min(CHUNK, status.st_size - sent)):
            send(data)
            sent += len(data)
    os.close(descriptor)
    return sent


def _parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def _remove(path: bytes) -> None:
    with suppress(FileNotFoundError):
        os.rmdir(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


def _make(path: bytes, entry: Json, contents: memoryview) -> None:
    kind = entry["kind"]
    if kind == "folder" and os.path.isdir(path) and not os.path.islink(path):
        return
    with suppress(OSError):  # A mount point, such as a container's /etc/hosts, can only be written in place.
        _remove(path)
    if kind == "folder":
        os.mkdir(path)
    elif kind == "link":
        os.symlink(_bytes(entry["target"]), path)
    elif kind == "pipe":
        os.mkfifo(path)
    elif "same_as" in entry:
        os.link(_bytes(entry["same_as"]), path)
    else:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK), "wb") as file:
            file.write(contents[entry["at"] : entry["at"] + entry["size"]])


def _set_attributes(path: bytes, entry: Json) -> None:
    with suppress(OSError):
        os.lchown(path, *entry.get("owner", (os.geteuid(), os.getegid())))
    if not os.path.islink(path):
        os.chmod(path, entry["mode"])
    os.utime(path, ns=(entry["mtime_ns"],) * 2, follow_symlinks=False)


def _is_orphan(process: Process, table: dict[int, Process]) -> bool:
    """Whether the command that started it has ended. An agent inside the sandbox is a command that has not."""
    for _ in table:
        process = table.get(process.parent, process)
    return process.parent == 1 and process.pid not in running


def _open_for_writing(pid: int) -> Iterator[bytes]:
    folder = b"/proc/%d/fd/" % pid
    for name in os.listdir(folder):
        with suppress(OSError):
            if os.lstat(folder + name).st_mode & stat.S_IWUSR:
                yield os.readlink(folder + name)


def _shortened(command: bytes) -> str:
    """Cut between words, since the host would not recognise part of a key."""
    return _text(
        command if len(command) <= _MAX_COMMAND_BYTES else command[:_MAX_COMMAND_BYTES].rpartition(b" ")[0] + b" ..."
    )


def _text(name: bytes) -> str:
    return name.replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def _bytes(name: str) -> bytes:
    return re.sub(rb"\\(?:\\|x(..))", lambda m: bytes([int(m[1], 16)]) if m[1] else b"\\", name.encode())
