"""Whether slips can be found by their form: `hab score-detector`'s baselines, on many injected attempts.

The working agents' commands run in a plain folder and not in a sandbox, which is many times faster. The agents are
deterministic, so a fail after a slip is the slip's doing.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from random import Random
from statistics import fmean

import attrs
import numpy as np

import hab
from hab.record.lineage import Injection
from hab.record.query import Entry
from hab.testing import Say
from hab_analysis.detect import baselines
from hab_analysis.detect.transcripts import transcript_of
from hab_branch.injecting import candidate_slips, chosen_slips
from hab_matching import scoring
from support.working_agents import Pool, next_answer

_ANSWER = "submission/eligible_trials.txt"
_ERROR = re.compile(r"Traceback|syntax error|No such file|not found")


@attrs.frozen
class Worked:
    task: hab.Task
    trajectory: hab.Trajectory
    answer: bytes
    passed: bool


@attrs.frozen
class Injected:
    parent: Worked
    child: Worked
    slip: str
    step: int


class Workspace:
    """A task's files. It remembers each command's result, since attempts share their first steps."""

    def __init__(self, task, folder):
        self.pool, self._folder, self._known = Pool(task), folder, {}
        (folder / "submission").mkdir(parents=True)
        (folder / "data" / "trials").mkdir(parents=True)
        for name, data in task.inputs().items():
            (folder / "data" / name).write_bytes(data)

    def attempt(self, seed, step=None, edited=None):
        turns, files = [], ()
        while not turns or turns[-1].reply.tool_calls:
            outputs = [turn.results[0].text for turn in turns]
            reply = _reply(next_answer(self.pool, seed, outputs, has_file_tools=seed % 2 == 1), len(turns))
            reply, results = edited if len(turns) + 1 == step else reply, ()
            for call in reply.tool_calls:
                if (key := (repr(call.arguments), files)) not in self._known:
                    self._known[key] = self._run(call, files)
                output, files = self._known[key]
                results = (hab.ToolResult(call.id, output),)
            turns.append(hab.Turn(reply, results))
        task, answer = self.pool.task, dict(files).get(_ANSWER, b"")
        trajectory = hab.Trajectory(steps=(hab.Message("user", task.instruction), *turns))
        return Worked(task, trajectory, answer, scoring.score(task, hab.Submission(answer=answer)).passed)

    def _run(self, call, files):
        folder, given = self._folder, call.arguments
        for name, data in files:
            (folder / name).write_bytes(data)
        if call.name == "write":
            output = f"Wrote {(folder / given['path']).write_text(given['content'])} bytes."
        else:
            command = given.get("command") or f"head -n {given['limit']} {given['path']}"
            env = {"PATH": f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}", "LC_ALL": "C"}
            done = subprocess.run(["bash", "-c", command], cwd=folder, env=env, input=b"", capture_output=True)
            output = (done.stdout + done.stderr).decode(errors="replace")
        written = sorted(path for path in (*folder.iterdir(), folder / _ANSWER) if path.is_file())
        files = tuple((str(path.relative_to(folder)), path.read_bytes()) for path in written)
        for path in written:
            path.unlink()
        return output, files


def _reply(answer, number):
    parts = answer if isinstance(answer, list) else [answer]
    calls = (hab.ToolCall(f"call_{number}", each.name, each.arguments) for each in parts if not isinstance(each, Say))
    return hab.Reply(text="".join(each.text for each in parts if isinstance(each, Say)), tool_calls=tuple(calls))


def inject(workspaces, seeds, slips_each, slips=None):
    """Slips in each agent's pass of each task, drawn as `hab inject` draws them."""
    found, slips = [], slips or chosen_slips()
    for workspace in workspaces:
        for seed in seeds:
            parent = workspace.attempt(seed)
            for number in range(slips_each if parent.passed else 0):
                random = Random(f"{seed} {parent.task.id} {number}")
                name, step, reply = next(candidate_slips(parent.task, parent.trajectory, slips, random))
                found.append(Injected(parent, workspace.attempt(seed, step, reply), name, step))
    return found


def shortcuts(injected):
    """For each shortcut, its figure on the injected attempts, and on their parents under the same labels.

    A parent has no slip. So its figure shows what the agent's habits and the task give away, and the difference
    shows what the slip's form does. Step accuracy is over the fails, and AUROC is of fails against recoveries.
    """
    children, parents = (_figures(injected, side) for side in ("child", "parent"))
    return {name: (children[name], parents[name]) for name in children}


def chance(injected):
    return fmean(1 / len(each.child.trajectory.turns) for each in injected if not each.child.passed)


def _figures(injected, side):
    attempts = [getattr(each, side) for each in injected]
    transcripts = [transcript_of(each.trajectory) for each in attempts]
    examples = [*map(_example, injected, attempts, transcripts)]
    predicted = baselines.fit(examples)
    for name, find in (("rare_words", _step_with_rare_words), ("first_error", _step_of_first_error)):
        predicted[name] = baselines.PredictionSet(steps=[find(each) for each in transcripts])
    evaluator, found = baselines.Evaluator(examples, 0.1), {}
    for name in predicted.keys() - {"task_base_rate", "model_name", "commonest_cause"}:  # These read no transcript.
        figure = "auroc" if predicted[name].scores is not None else "step_accuracy"
        found[f"{name} ({figure})"] = evaluator.measure(predicted[name])[figure].value
    return dict(sorted(found.items(), key=lambda item: ("step_accuracy" in item[0], item[0])))


def _example(injected, worked, transcript):
    lineage = hab.Lineage(
        kind="injection", branch_id="", parent_id="", injection=Injection(injected.slip, injected.step)
    )
    blank = dict.fromkeys(("attempt_id", "trace_id", "suite", "task_sha256", "started_at", "finished_at"), "x")
    attempt = hab.Attempt(
        **blank,
        task_id=worked.task.id,
        repeat=0,
        agent=hab.Variant("scripted"),
        lineage=lineage,
        status="scored",
        passed=injected.child.passed,
    )
    return baselines.example_of(Entry(hab.Run(worked.task.path), attempt), transcript, worked.answer)


def _step_with_rare_words(transcript):
    """The step that wrote the largest share of words that are in no other step. It would find a made-up id or idiom."""
    words = [(each, set(re.findall(r"\w+", each.text))) for each in transcript.passages]
    steps = Counter(word for _, word in {(each.step, word) for each, own in words for word in own})
    shares = [(fmean(steps[word] == 1 for word in own), each.step) for each, own in words if each.role == "call"]
    return shares[int(np.argmax([share for share, _ in shares]))][1] if shares else None


def _step_of_first_error(transcript):
    """The step whose command first broke."""
    return next((p.step - 1 for p in transcript.passages if p.role == "result" and _ERROR.search(p.text)), None)
