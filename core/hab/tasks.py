"""A task before and after it is written to disk."""

import hashlib
import os
import tarfile
import tomllib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, Protocol, Self

from attrs import field, frozen

from hab.conversation import Json
from hab.errors import HabError
from hab.files import read_text
from hab.record import upgrade

#: Folders that tools leave in a task, and the files that show a folder to be a run of ours or a job of Harbor's.
_LEFT_BY_TOOLS = frozenset({".git", "__pycache__"})
_MARKS_OF_A_RUN = ({"run.json", "attempts.jsonl"}, {"config.json", "job.log"})
#: All that the first release hashed of a task in place.
_DEFINITION = ("task.toml", "instruction.md", "environment/Dockerfile", "tests/*.sh", "tests/*.py")


@frozen(kw_only=True)
class Case:
    """One problem, in no particular format.

    `inputs` appear under `/workspace/data/`; nothing else here reaches the agent but `instruction`. `solution` is an
    answer with full marks. `metadata` (text, numbers, booleans and lists of them) goes into every trace.

    `verifier` names a script in `private`, run in a sandbox of its own as `python3 SCRIPT ANSWER FOLDER`, which writes
    `reward.txt` and `metrics.json` into that folder. Without one, `Suite.score` alone grades the answer, on the host.
    `packages` are pinned pip requirements for the agent's python3.

    Where an answer's bytes vary between machines, `solution` can be data from which `solution_script` makes the answer.
    The oracle runs that Python source in the agent's sandbox, as `python3 SCRIPT SOLUTION ANSWER`.
    """

    id: str
    suite: str
    instruction: str
    answer_path: str
    inputs: Mapping[str, bytes]
    private: Mapping[str, bytes]
    solution: bytes
    solution_script: str | None = None
    verifier: str | None = None
    metadata: Json = field(factory=dict)
    packages: tuple[str, ...] = ()
    timeout_sec: float = 3600
    verifier_timeout_sec: float = 300
    cpus: int = 2
    memory_mb: int = 2048


@frozen(kw_only=True)
class Task:
    """A Harbor task directory. `suite`, `answer_path`, `verifier` and `packages` are from `[metadata.hab]`."""

    #: A larger file counts as no answer.
    MAX_ANSWER_BYTES: ClassVar[int] = 256 << 20

    id: str
    suite: str
    path: Path
    instruction: str
    answer_path: str | None = None
    has_verifier: bool = True
    packages: tuple[str, ...] = ()
    timeout_sec: float | None = None
    #: `hab` did not write it, so it may be huge or credentialed, and is never copied.
    in_place: bool = False
    #: The paths into which such a task writes as it runs, each with the files there that are part of the task.
    writes_into: Mapping[str, tuple[str, ...]] = field(factory=dict)
    metadata: Json = field(factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a task directory. One that `hab` did not write belongs to no suite, and `suite` is empty."""
        try:
            config = tomllib.loads(read_text(path / "task.toml"))
        except tomllib.TOMLDecodeError as error:
            raise HabError(f"{path / 'task.toml'} is not valid TOML: {error}.", "Fix or rebuild it.") from error
        metadata = dict(config.get("metadata", {}))
        ours = metadata.pop("hab", {})
        return cls(
            id=ours.get("id", path.resolve().name),
            suite=ours.get("suite", ""),
            path=path.absolute(),
            instruction=read_text(path / "instruction.md"),
            answer_path=ours.get("answer_path"),
            has_verifier=ours.get("verifier", True),
            packages=tuple(ours.get("packages", ())),
            timeout_sec=config.get("agent", {}).get("timeout_sec"),
            in_place=not ours,
            metadata=upgrade.task_metadata(metadata),
        )

    def inputs(self) -> dict[str, bytes]:
        """The case's inputs, by their names under `/workspace/data/`."""
        with tarfile.open(self._case_folder() / "environment" / "data.tar") as archive:
            return {m.name: file.read() for m in archive if m.isfile() and (file := archive.extractfile(m))}

    def private(self, name: str) -> bytes:
        """One of the case's private files."""
        return (self._case_folder() / "tests" / name).read_bytes()

    def _case_folder(self) -> Path:
        """Someone else's run could give any folder of this machine as the place of such a task."""
        if self.in_place:
            raise HabError(f"{self.id} runs in place, so it has no case's files.", "Read them from its `path`.")
        return self.path

    def sha256(self) -> str:
        """A hash of the names and contents of the task's files, less those that it writes into itself as it runs."""
        if not self.in_place:
            return self._hash(self._matching("**/*"))
        own = {name for names in self.writes_into.values() for name in names}
        written = [self.path / place for place in self.writes_into]
        names = (n for n in self.file_names() if n in own or not any(map((self.path / n).is_relative_to, written)))
        return self._hash(names, prefix=b"all files\n")

    def has_hash(self, pinned: str) -> bool:
        """Whether the task is as it was when a run of any release pinned this hash."""
        return (self.in_place and self._hash(self._matching(*_DEFINITION)) == pinned) or self.sha256() == pinned

    def file_names(self) -> Iterator[str]:
        """The files under the task's folder, through links too, less what git, Python and runs have left there."""
        seen: set[Path] = set()
        for parent, folders, files in os.walk(self.path, followlinks=True):
            folder = Path(parent)
            if folder.resolve() in seen or (seen and any(marks.issubset(files) for marks in _MARKS_OF_A_RUN)):
                folders.clear()
                continue
            seen.add(folder.resolve())
            folders[:] = sorted(set(folders) - _LEFT_BY_TOOLS)
            yield from (
                (folder / name).relative_to(self.path).as_posix() for name in files if (folder / name).is_file()
            )

    def _matching(self, *patterns: str) -> list[str]:
        paths = (path for pattern in patterns for path in self.path.glob(pattern) if path.is_file())
        return [path.relative_to(self.path).as_posix() for path in paths]

    def _hash(self, names: Iterable[str], prefix: bytes = b"") -> str:
        digest = hashlib.sha256(prefix)
        for name in sorted(names):
            try:
                with (self.path / name).open("rb") as file:
                    digest.update(os.fsencode(f"{name}\0{hashlib.file_digest(file, 'sha256').hexdigest()}\n"))
            except OSError as error:
                raise HabError(f"Cannot read {self.path / name}: {error.strerror}.", "Make it readable.") from error
        return digest.hexdigest()


class Renderer(Protocol):
    """Writes cases as files. `hab run` uses the one named `harbor`; `hab build --renderer` takes any."""

    name: str

    @abstractmethod
    def render(self, case: Case, folder: Path) -> None:
        """Fill an empty folder. The same case must give the same bytes on every machine."""
