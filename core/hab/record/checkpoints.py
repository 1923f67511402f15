"""An attempt's checkpoints: the files that differed from the sandbox's start at each model call, and at the end.

The journal lists the files, and a tar archive beside it holds their contents, in pieces named by their hashes. A run
may be untrusted, so no name from it is ever opened on the host.
"""

import bisect
import functools
import gzip
import hashlib
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal, Self

from attrs import field, frozen

from hab.errors import HabError
from hab.files import load_json
from hab.record.journal import Journal
from hab.record.ledger import Attempt, Run
from hab.terminal import listed

FORMAT = 1
ARCHIVE = "checkpoints.tar"
#: Contents are stored in pieces, so a log that grows at every step costs only its last piece each time.
PIECE_BYTES = 64 << 10
MAX_FILE_BYTES, MAX_BYTES = 128 << 20, 512 << 20
NONE_TAKEN = "The attempt has no checkpoints."
_BLOCK = tarfile.BLOCKSIZE


@frozen(kw_only=True)
class File:
    """One path in a checkpoint. Names are UTF-8, with `\\xNN` for any other byte and `\\\\` for a backslash."""

    #: `special` is a socket or a device. `deleted` is a path that the sandbox had at its start.
    kind: Literal["file", "folder", "link", "pipe", "special", "deleted"]
    #: The sandbox did not have this path at its start.
    is_new: bool = False
    #: A folder that the sandbox had at its start, of which only the time has changed.
    is_only_touched: bool = False
    mode: int = 0
    mtime_ns: int = 0
    #: The user and group, unless they are those of the sandbox's own user.
    owner: tuple[int, int] | None = None
    size: int = 0
    #: The SHA-256 of each piece of a file. None if the file is not stored.
    pieces: tuple[str, ...] | None = None
    #: Where a symbolic link points.
    target: str | None = None
    #: The path that this one is a hard link to.
    same_as: str | None = None
    #: It held a key, and is stored without it.
    is_redacted: bool = False

    @property
    def is_unstored(self) -> bool:
        return self.kind == "file" and self.pieces is None

    @property
    def substance(self) -> object:
        """Equal for two entries that differ only in their times or hard links."""
        return self.kind, self.mode, self.owner, self.size, self.pieces, self.target


@frozen(kw_only=True)
class Checkpoint:
    """A `checkpoint` line of the journal. `call` is None at the end."""

    call: int | None = None
    #: The reading of the agent's clock.
    agent_sec: float = 0.0
    #: What differs from the checkpoint before. None for a path that is again as it was at the start, or gone.
    files: Mapping[str, File | None] = field(factory=dict)
    #: The commands that were running in the background.
    processes: tuple[str, ...] = ()
    #: Why no more checkpoints were taken. Such a line is not a checkpoint.
    stopped: str | None = None
    format: int = FORMAT

    def apply(self, files: dict[str, File]) -> None:
        for path, file in self.files.items():
            files.pop(path, None) if file is None else files.update({path: file})


class Archive:
    """A tar archive whose members are pieces, each gzipped and named `SHA256.gz`. It is only ever appended to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def add(self, pieces: Iterable[tuple[str, bytes]]) -> None:
        """Append pieces, given with their hashes."""
        with self.path.open("ab") as archive:
            archive.truncate(max(archive.tell() - 2 * _BLOCK, 0))  # The blocks that mark the end.
            for sha256, data in pieces:
                member, packed = tarfile.TarInfo(f"{sha256}.gz"), gzip.compress(data, 1, mtime=0)
                member.size = len(packed)
                archive.write(member.tobuf(tarfile.USTAR_FORMAT) + packed + bytes(-len(packed) % _BLOCK))
            archive.write(bytes(2 * _BLOCK))

    def read(self, hashes: Iterable[str]) -> Iterator[bytes]:
        """Raises `HabError` for a piece that is missing, or does not have its hash."""
        for sha256 in hashes:
            data = None
            with suppress(KeyError, OSError, zlib.error), self.path.open("rb") as archive:
                at, size = self._members[f"{sha256}.gz"]
                archive.seek(at)
                data = zlib.decompressobj(wbits=31).decompress(archive.read(min(size, 2 * PIECE_BYTES)), PIECE_BYTES)
            if data is None or hashlib.sha256(data).hexdigest() != sha256:
                raise HabError(f"{self.path} is missing, cut short or changed.", "Copy the run's whole folder again.")
            yield data

    @functools.cached_property
    def _members(self) -> dict[str, tuple[int, int]]:
        members = {}
        # An archive that a crash cut short is good as far as it goes.
        with suppress(tarfile.TarError), tarfile.open(self.path, "r:") as archive:
            for member in archive:
                members[member.name] = member.offset_data, member.size
        return members


class Checkpoints:
    """Reads an attempt's checkpoints. `call` is a model call's number in the journal, or None for the end."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.taken: dict[int | None, Checkpoint] = {}
        #: How many times the suite's service had been used at each checkpoint.
        self.n_exchanges: dict[int | None, int] = {}
        self.stopped: str | None = None
        self._step_calls: list[int] = []

    @classmethod
    def read(cls, run: Run, attempt: Attempt) -> Self:
        """Raises `HabError` if the journal is damaged. An attempt from an earlier release has none."""
        if attempt.journal is None:
            return cls(Archive(run.path / ARCHIVE))
        journal, archive = run.file(attempt.journal), archive_name(run, attempt)
        found, n_exchanges = cls(Archive(run.file(archive) if archive else journal.with_name(ARCHIVE))), 0
        try:
            for kind, value in Journal(journal).lines():
                if kind == "checkpoint" and value.get("format", FORMAT) != FORMAT:
                    raise HabError(f"{journal} has checkpoints of a later release of hab.", "Upgrade hab.")
                if kind == "checkpoint":
                    found._add(load_json(value, Checkpoint), n_exchanges)
                elif kind == "response" and "reply" in value:
                    bisect.insort(found._step_calls, int(value["call"]))
                n_exchanges += kind == "service"
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise HabError(f"{journal} is damaged ({error!r}).", "Restore it.") from error
        return found

    def _add(self, line: Checkpoint, n_exchanges: int) -> None:
        if line.stopped:
            self.stopped = self.stopped or line.stopped
        else:
            self.taken[line.call], self.n_exchanges[line.call] = line, n_exchanges

    @property
    def n_steps(self) -> int:
        return len(self._step_calls)

    def call_of(self, step: int) -> int | None:
        """The call of a step, whose checkpoint has the files before that step. None for the step after the last."""
        return self._step_calls[step - 1] if 1 <= step <= self.n_steps else None

    def call_after(self, step: int) -> int | None:
        """The call whose checkpoint has the files after a step."""
        last = next(reversed(self.taken), None)
        is_cut_off = last and step == self.n_steps and last > (self.call_of(step) or 0)  # In a call with no reply.
        return last if is_cut_off else self.call_of(step + 1)

    def why_missing(self, call: int | None) -> str | None:
        """None if this checkpoint was taken."""
        if call in self.taken:
            return None
        return self.stopped or ("That checkpoint was not taken." if self.taken else NONE_TAKEN)

    def why_not(self, call: int | None) -> str | None:
        """None if this checkpoint was taken, and holds the contents of all its files."""
        if missing := self.why_missing(call):
            return missing
        files = self.files(call)
        if unstored := sorted(path for path, file in files.items() if file.is_unstored):
            limits = f"{MAX_FILE_BYTES >> 20} MiB a file and {MAX_BYTES >> 20} MiB an attempt"
            return f"The checkpoint lacks {listed(unstored)}: it was unreadable, or past the limit of {limits}."
        if self.is_too_large(call):
            return f"The checkpoint's files are past the limit of {2 * MAX_BYTES >> 20} MiB for restoring."
        return None

    def is_too_large(self, call: int | None) -> bool:
        """Copies take no room in the archive, so a small run could otherwise fill a container's disk."""
        return sum(max(file.size, 0) for file in self.files(call).values() if file.pieces) > 2 * MAX_BYTES

    def files(self, call: int | None) -> dict[str, File]:
        """The paths that differed from the sandbox's start."""
        if missing := self.why_missing(call):
            raise HabError(missing)
        files: dict[str, File] = {}
        for checkpoint in self.taken.values():
            checkpoint.apply(files)
            if checkpoint.call == call:
                break
        return files

    def processes(self, call: int | None) -> tuple[str, ...]:
        return self.taken[call].processes if call in self.taken else ()

    def content(self, file: File) -> bytes:
        if file.pieces is None:
            raise HabError("The checkpoint does not hold that file's contents.")
        if file.size <= MAX_FILE_BYTES and len(file.pieces) == -(-file.size // PIECE_BYTES):
            data = b"".join(self.archive.read(file.pieces))
            if len(data) == file.size:
                return data
        raise HabError(f"A file in {self.archive.path} does not have the size that its journal gives.", "Restore it.")

    def answer(self, call: int | None, path: str) -> bytes | None:
        """The contents of `path`, if the agent had written a regular file there."""
        file = self.files(call).get(path)
        return self.content(file) if file and file.kind == "file" else None

    def verify(self) -> None:
        """Raise `HabError` unless the archive has every piece that a checkpoint names."""
        files = (file for each in self.taken.values() for file in each.files.values() if file)
        for _ in self.archive.read({piece for file in files for piece in file.pieces or ()}):
            pass


def archive_name(run: Run, attempt: Attempt) -> str | None:
    """The path of the attempt's archive in its run, if it has one. A copy of its journal needs a copy of this."""
    name = str(PurePosixPath(attempt.journal).with_name(ARCHIVE)) if attempt.journal else None
    return name if name and (run.path / name).exists() else None
