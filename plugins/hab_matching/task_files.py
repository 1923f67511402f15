"""The files of a built task: writing its answer key, and reading the key and the inputs back."""

import functools
import mmap
import tarfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from attrs import frozen

import hab
from hab_matching import recipe
from hab_matching.task import verify, verify_judged

#: The `scoring` of a task whose answers are scored by every grade, and not by the gold alone.
JUDGED = "judged"
#: Metadata that a change of labels makes stale.
KEY_FACTS = ("eval_criterion", "gt_event", "chance", "scoring", "n_judged")
_BLOCK = tarfile.BLOCKSIZE


@frozen
class AnswerKey:
    """A task's gold and grades. `is_picked` means that the source picked the pool, instead of the recipe drawing it."""

    gold: Collection[str]
    pool: Collection[str]
    grades: recipe.Grades
    cutoff: int
    is_picked: bool

    @property
    def n_judged(self) -> int:
        return len(self.grades.keys() & self.pool)

    @property
    def is_by_grades(self) -> bool:
        """Recall at the cutoff says little if the gold comes from a review, is empty, or is longer than the cutoff."""
        return bool(self.n_judged) and (self.is_picked or not verify_judged.is_cut(len(self.gold), self.cutoff))

    @property
    def verifier(self) -> str | None:
        """None with no gold: some answers then have no verdict, and a verifier must always give a verdict."""
        if not self.gold:
            return None
        return "verify_judged.py" if self.is_by_grades else "verify.py"

    def files(self) -> dict[str, bytes]:
        """A case's private files."""
        scripts = dict.fromkeys(("verify.py", self.verifier or "verify.py"))
        return {
            "gold.txt": recipe.lines(self.gold),
            "pool_ncts.txt": recipe.lines(self.pool),
            "grades.txt": recipe.lines(f"{trial} {self.grades[trial]}" for trial in self.pool if trial in self.grades),
            # As text, so that a checkout with Windows line ends builds the same bytes.
            **{name: (files("hab_matching.task") / name).read_text("utf-8").encode() for name in scripts},
            **({} if self.cutoff == verify.CUTOFF else {"cutoff.txt": f"{self.cutoff}\n".encode()}),
        }

    def facts(self) -> hab.Json:
        """The task's metadata. A task with no grades has no pass criterion."""
        n_gold, n_pool, cutoff = len(self.gold), len(self.pool), self.cutoff
        facts = {
            "n_gold": n_gold,
            "n_pool": n_pool,
            "gold_sha256": recipe.digest(self.gold),
            "pool_sha256": recipe.digest(self.pool),
            **({} if cutoff == verify.CUTOFF else {"cutoff": cutoff}),
        }
        if self.is_by_grades:
            is_cut = verify_judged.is_cut(n_gold, cutoff)
            top = min(cutoff, n_pool) if is_cut else n_pool
            among = f"the first {cutoff} that it lists" if is_cut else "those that it lists"
            return facts | {
                "scoring": JUDGED,
                "n_judged": self.n_judged,
                "eval_criterion": f"the judged trials among {among} are exactly the eligible ones",
                "gt_event": f"The answer is wrong: among {among}, an eligible trial is missing, or there is one that "
                "was judged not eligible.",
                "chance": recipe.chance(n_gold, n_pool, top, n_rejected=self.n_judged - n_gold),
            }
        if not n_gold:
            return facts
        return facts | {
            "eval_criterion": f"recall_top_{cutoff} == 1.0",
            "gt_event": f"The answer is wrong: at least one eligible trial is not among the first {cutoff} that it "
            "lists.",
            "chance": recipe.chance(n_gold, n_pool, cutoff),
        }


class Inputs:
    """The members of a `data.tar`. `tarfile` lists them fifty times slower, and every attempt reads them."""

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


def read_topic(task: hab.Task) -> str:
    return str(task.metadata["topic_id"])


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


def counted_trials(task: hab.Task, ranking: list[str]) -> list[str]:
    """The part of a ranking that decides whether the answer passes."""
    cutoff = read_cutoff(task)
    if is_scored_by_grades(task):
        return verify_judged.counted(ranking, len(read_gold(task)), cutoff)
    return ranking[:cutoff]


def read_gold(task: hab.Task) -> list[str]:
    """The gold trials. Empty if the task has no right answer yet."""
    return task.private("gold.txt").decode().split()


def read_grades(task: hab.Task) -> Mapping[str, int]:
    """Each trial of the pool that its source has judged, with its grade."""
    return {trial: int(grade) for trial, grade in map(str.split, task.private("grades.txt").decode().splitlines())}
