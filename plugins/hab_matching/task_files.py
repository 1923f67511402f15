"""A built task, read back quickly: explanations are made for every attempt as it is recorded."""

import functools
import mmap
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import hab
from hab_matching.answer_key import JUDGED
from hab_matching.task import verify

_BLOCK = tarfile.BLOCKSIZE


class Inputs:
    """The members of a `data.tar`. `tarfile` would take fifty times as long to list them."""

    def __init__(self, archive: mmap.mmap) -> None:
        self._archive = archive
        self._places: dict[bytes, slice] = {}
        at = 0
        while (header := archive[at : at + _BLOCK]).strip(b"\0"):
            start, size = at + _BLOCK, int(header[124:135], 8)
            self._places[header[:100].rstrip(b"\0")] = slice(start, start + size)
            at = start + size + -size % _BLOCK

    def record(self, trial: str) -> bytes:
        name = f"trials/{trial}".encode()
        return self._archive[self._places.get(name + b".xml") or self._places[name + b".md"]]

    @functools.cached_property
    def note(self) -> str:
        return self._archive[self._places[b"topic.txt"]].decode()


@contextmanager
def open_inputs(task_path: Path) -> Iterator[Inputs]:
    path = task_path / "environment" / "data.tar"
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as archive:
            yield Inputs(archive)
    except (OSError, ValueError, KeyError) as error:
        raise hab.HabError(f"Cannot read the task's data in {path} ({error!r}).", "Restore or rebuild it.") from error


def read_pool(task: hab.Task) -> list[str]:
    return task.private("pool_ncts.txt").decode().split()


def read_ranking(task: hab.Task, answer: bytes | None) -> list[str]:
    """The trials of the pool that an answer names, in its order."""
    pool = set(read_pool(task))
    return [trial for trial in verify.named_trials(answer) if trial in pool]


def read_cutoff(task: hab.Task) -> int:
    """How many of an answer's first trials must hold all the gold."""
    return int(task.metadata.get("cutoff", verify.CUTOFF))


def is_scored_by_grades(task: hab.Task) -> bool:
    """Whether a trial that was judged not eligible fails an answer."""
    return task.metadata.get("scoring") == JUDGED


def read_gold(task: hab.Task) -> list[str]:
    """It is empty in a task that has no right answer yet."""
    return task.private("gold.txt").decode().split()


def read_grades(task: hab.Task) -> Mapping[str, int]:
    """Each trial of the pool that its source has judged, with its grade."""
    return {trial: int(grade) for trial, grade in map(str.split, task.private("grades.txt").decode().splitlines())}
