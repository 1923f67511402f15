"""Cheap searches for a prompt: an agent of one model call, and a sandbox that is only a dict of files.

The engine, the ledger, the model's client, the scoring and gepa are real. The guide's test has the rest.
"""

import hashlib
import itertools
import re
from pathlib import Path

import hab
from hab.record.splits import split_of
from hab.testing import Say
from hab_cli import practice
from hab_harbor.runner import HarborRunner

FIX = "List all three."
#: Each call costs a dollar, at the scripted model's 1,000 input tokens.
DOLLAR = {"price": {"input": 1000, "output": 0}}
TRIALS = [f"NCT9{n:07}" for n in range(1, 13)]


class Asks(hab.Harness):
    """Sends the note to its model, and submits the reply. Its system prompt is a text, and never a file."""

    name = "asks"

    def __init__(self, system_prompt: str = "Answer with trials."):
        self.system_prompt = system_prompt

    async def run(self, instruction, sandbox, model, recorder):
        note = await sandbox.get("/workspace/data/topic.txt")
        messages = [hab.Message("system", self.system_prompt), hab.Message("user", f"{instruction}\n{note.decode()}")]
        await sandbox.put("answer", (await model.complete(messages)).text.encode())


class _Files:
    def __init__(self, task):
        self._files, self._answer_path = task.inputs(), task.answer_path

    async def get(self, path, **_):
        return self._files.get("answer" if path == self._answer_path else path.removeprefix("/workspace/data/"))

    async def put(self, path, data, **_):
        self._files[path] = data

    async def run(self, command, **_):
        return hab.Output("", 127)

    async def stream(self, command, on_line, **_):
        return hab.Output("", 127)

    def starved_sec(self):
        return 0.0


def use_files_as_sandbox(patch):
    async def execute(_runner, job):
        await job.drive(_Files(job.task))
        return hab.Execution()

    async def clean(*_):
        pass

    patch.setattr(HarborRunner, "execute", execute)
    patch.setattr(HarborRunner, "clean", clean)
    patch.setattr(HarborRunner, "prepare", lambda *_: None)
    patch.setattr(HarborRunner, "choose_sandbox", lambda *_: hab.SandboxSettings("bubblewrap"))


def write_clinic(folder, n_train=4, n_test=6):
    """Every patient has asthma, and a note with a word of their own. Returns the notes by split."""
    practice.write_clinic(folder)
    for path in (folder / "notes").iterdir():
        path.unlink()
    notes = {"train": [], "test": []}
    for number in itertools.count():
        note = f"a patient called zq{number}x has had asthma ever since a hard winter on the coast"
        side = split_of(hashlib.sha256(note.encode()).hexdigest()[:16])
        if len(notes[side]) < {"train": n_train, "test": n_test}[side]:
            notes[side].append(note)
            (folder / "notes" / f"{side}{number}.txt").write_text(note)
        if len(notes["train"]) + len(notes["test"]) == n_train + n_test:
            break
    names = [path.stem for path in (folder / "notes").iterdir()]
    grades = (f"{name} 0 {trial} {2 * (trial in TRIALS[:3])}\n" for name in names for trial in TRIALS)
    Path(folder, "qrels.txt").write_text("".join(grades))
    return notes


def is_reflection(request):
    return "<current_prompt>" in request.prompt


def listing(n):
    return Say("\n".join(TRIALS[:n]))


def mendable(request):
    """As an agent, it lists two of the three trials unless it is told to. It is told once a miss is reported."""
    if not is_reflection(request):
        return listing(3 if FIX in request.system + request.prompt else 2)
    return added(request, FIX if "Cause: never_opened" in request.prompt else "Carry on.")


def added(request, advice):
    """A reflection that adds to the current prompt."""
    current = re.search(r"<current_prompt>(.*?)</current_prompt>", request.prompt, re.DOTALL)[1]
    return Say(f"I have thought about it.\n<prompt>{current}{advice}\n</prompt>")
