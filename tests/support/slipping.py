"""A scripted model for trial matching that makes one known slip, and the commands that find it, in-process."""

import json
import threading
from collections import defaultdict
from random import Random

from attrs import frozen
from click.testing import CliRunner

import hab
from hab.cli import Choice
from hab.testing import Call, Say
from hab_engine import building
from hab_matching.commands import index
from hab_matching.recipe import digest

NOTES = "/tmp/found.txt"


@frozen
class Habits:
    """`pass_rate` holds for rollouts from before the slip. `recovery` is the share of later ones that notice it."""

    slip_step: int | None
    pass_rate: float = 1.0
    recovery: float = 0.0


class SlippingAgent:
    """Reads the patient, notes the gold trials in a file over `n_notes` steps, reads that back, and submits it.

    While `is_planting`, it leaves one trial out at the slip's step and makes no other mistake. After that it never
    makes that slip, but may spoil its submission. `habits(model, task_id)` says how it behaves.
    """

    def __init__(self, tasks, habits, n_notes=4):
        self._tasks = {task.inputs()["topic.txt"].decode().strip(): task for task in tasks}
        self._habits, self._n_notes = habits, n_notes
        self._draws = defaultdict(int)
        self._lock = threading.Lock()
        self.is_planting = True
        self.n_steps = n_notes + 4

    def __call__(self, request):
        step = request.turn + 1
        if step == 1:
            return [Say("I will read the note.", reasoning="The patient comes first."), bash("cat data/topic.txt")]
        task = self._tasks[request.results[0].strip()]
        model, gold = request.body["model"], task.private("gold.txt").decode().split()
        habits = self._habits(model, task.id)
        if step < self._n_notes + 2:
            batch = (
                (gold * self._n_notes)[step - 2 :: self._n_notes]
                if len(gold) < self._n_notes
                else gold[step - 2 :: self._n_notes]
            )
            read = f"grep -h -m1 '<brief_title>' data/trials/{batch[0]}.xml"
            if self.is_planting and step == habits.slip_step:
                return bash(
                    f"{read}\necho {gold[-1]} >> /tmp/ruled-out.txt\nprintf '%s\\n' {' '.join(batch)} >> {NOTES}"
                )
            return bash(f"{read}\ntouch /tmp/ruled-out.txt\nprintf '%s\\n' {' '.join(batch)} >> {NOTES}")
        if step == self._n_notes + 2:
            return bash(f"sort -u {NOTES}")
        if step > self._n_notes + 3:
            return Say("I have written the eligible trials.")
        draw = self._random(model, task.id)
        is_spoiled = habits.slip_step == step if self.is_planting else draw.random() >= habits.pass_rate
        does_recover = not self.is_planting and draw.random() < habits.recovery
        keep = "cat" if does_recover else "grep -vFf /tmp/ruled-out.txt"
        return bash(f"sort -u {NOTES} | {keep}{' | tail -n +2' if is_spoiled else ''} > {task.answer_path}")

    def _random(self, *key):
        """Each case has draws of its own, so the order in which attempts end changes no count."""
        with self._lock:
            self._draws[key] += 1
            return Random(f"{key} {self._draws[key]}")


def bash(command):
    return Call("bash", {"command": command})


def build_tasks(sources, folder):
    choice = Choice(selection=hab.Selection(sources=tuple(map(str, sources))))
    return building.build_tasks(choice, folder, ids=[listing.id for listing in choice.listings()])


def index_without(trial, run, folder):
    """An index of the run's one task of the sample, in which a gold trial is neither gold nor in the pool."""
    task = run.task(next(run.attempts()).task_id)
    CliRunner().invoke(index, ["--source", "sample", "--out", str(folder / "all.jsonl")], catch_exceptions=False)
    row = next(
        row for row in map(json.loads, (folder / "all.jsonl").read_text().splitlines()) if row["task_id"] == task.id
    )
    gold, pool = (
        [t for t in task.private(name).decode().split() if t != trial] for name in ("gold.txt", "pool_ncts.txt")
    )
    row |= {
        "gold": gold,
        "n_gold": len(gold),
        "gold_sha256": digest(gold),
        "n_pool": len(pool),
        "pool_sha256": digest(pool),
    }
    (folder / "index.jsonl").write_text(json.dumps(row) + "\n")
    return folder / "index.jsonl"


def replay(run, out, **options):
    """What came of each attempt, by its id."""
    return {result.attempt_id: result for result in hab.replay(run, out=out, **options)}


def branch(run, attempt, step, out, message=None, reply=None, **options):
    return hab.branch(run, attempt, step=step, out=out, message=message, reply=reply, **options)


def locate(run, rollouts=None, where=None, **options):
    return hab.locate(run, rollouts=rollouts, where=where, yes=True, **options)
