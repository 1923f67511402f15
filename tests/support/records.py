"""Valid run records, made from core values without running an agent. All of their content is invented.

run = RunBuilder(tmp_path / "run")
run.add("task_1", passed=False, trajectory=conversation(("ls", "topic.txt")), metadata={"year": 2022})
run.add("task_1", error="rate_limit")
"""

import hashlib
import io
import random
import tarfile
import uuid
from collections import Counter
from pathlib import Path

import attrs
import tomlkit

import hab
from hab.files import append_json, dump_json
from hab.record.atif import iso_time
from hab.record.history import store_images
from hab.record.upgrade import RunUpgrade

START = 1_790_000_000.0
INSTRUCTION = "List every trial that the patient can join in /workspace/submission/eligible_trials.txt."
BASH = hab.Tool(
    "bash",
    "Run a command.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
TREC_MEASURES = ("ndcg_at_10", "p_at_10", "r_precision", "mrr")
TURN_USAGE = hab.Usage(1000, 100, 400, 0.005)


def conversation(*commands, instruction=INSTRUCTION, closing="The answer is written.", reasoning="", start=START):
    """A trajectory with one turn for each `(command, output)`, two seconds apart, and then a closing turn."""
    steps = [hab.Message("system", "You work in a sandbox.", start), hab.Message("user", instruction, start)]
    for number, (command, output) in enumerate(commands, 1):
        at = start + 2 * (number - 1)
        reply = hab.Reply(
            reasoning=reasoning,
            tool_calls=(hab.ToolCall(f"call_{number}", "bash", {"command": command}),),
            finish="tool_calls",
            usage=TURN_USAGE,
            started_at=at,
            finished_at=at + 1,
        )
        steps.append(hab.Turn(reply, (hab.ToolResult(f"call_{number}", output, False, at + 1, at + 2),)))
    at = start + 2 * len(commands)
    steps.append(hab.Turn(hab.Reply(text=closing, usage=TURN_USAGE, started_at=at, finished_at=at + 1)))
    return hab.Trajectory(steps=tuple(steps), tools=(BASH,))


SHORT = conversation(("cat /workspace/data/topic.txt", "A 58-year-old woman with an invented illness."))


def task_metadata(task_id):
    return {
        "dataset": "Invented trials",
        "dataset_url": "https://example.org/invented",
        "licence": "MIT",
        "credit": "Model-written for tests.",
        "eval_criterion": "recall_top_50 == 1.0",
        "gt_event": "An eligible trial is missing from the first 50.",
        "subject": f"patient-{task_id}",
        "chance": 0.001,
        "year": 2021,
        "topic_id": task_id.rpartition("_")[2],
        "gold_source": "model-labelled",
        "n_gold": 4,
        "n_pool": 400,
    }


def matching_metrics(passed):
    found, recall = (4, 1.0) if passed else (2, 0.5)
    precision = found / 8
    return {
        "passed": int(passed),
        "recall": recall,
        "recall_top_20": recall,
        "recall_top_50": recall,
        "precision": precision,
        "f1": 2 * precision * recall / (precision + recall),
        "n_predicted": 8,
        "n_true_positives": found,
        "n_false_negatives": 4 - found,
        "n_discarded_outside_pool": 0,
    }


def with_metadata(attempt, metadata):
    """The attempt with the variant and lineage that this metadata describes, which is how format 2 stored them."""
    if metadata.keys() & {"injected", "edited_steps"}:
        slip = {"slip_step": metadata["error_step"]} if "error_step" in metadata else {}
        metadata = {"parent_attempt_id": "0" * 32, **slip, **metadata}
    line = attempt.to_json() | {"format": 2, "metadata": metadata}
    return hab.Attempt.from_json(RunUpgrade(Path("/nonexistent")).attempt(line))


class RunBuilder:
    """Writes a run folder. `run` is the `hab.Run`, `path` its folder and `attempts` what has been added."""

    def __init__(self, path, suite="invented"):
        self.path = Path(path)
        self.path.mkdir(parents=True)
        (self.path / "attempts.jsonl").touch()
        self.run = hab.Run(self.path)
        self.suite = suite
        self.attempts = []
        self._id = uuid.uuid4().hex
        self._tasks = {}
        self._scored = Counter()

    def task(self, task_id, *, suite=None, instruction=INSTRUCTION, metadata=None, inputs=None, private=None):
        """Write a task. `add` does so with these defaults for a task that it has not met. None removes a key."""
        folder = self.path / "tasks" / task_id
        (folder / "environment").mkdir(parents=True)
        (folder / "tests").mkdir()
        ours = {"id": task_id, "suite": suite or self.suite, "answer_path": "/workspace/submission/eligible_trials.txt"}
        facts = _present(task_metadata(task_id) | (metadata or {}))
        (folder / "task.toml").write_text(tomlkit.dumps({"metadata": facts | {"hab": ours}}))
        (folder / "instruction.md").write_text(instruction)
        with tarfile.open(folder / "environment" / "data.tar", "w") as archive:
            for name, data in (inputs or {}).items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        for name, data in (private or {}).items():
            (folder / "tests" / name).write_bytes(data)
        return self._load(task_id)[0]

    def add(
        self,
        task_id="task_1",
        *,
        passed=True,
        reward=None,
        error=None,
        harness="bash-loop",
        model="anthropic/model-a",
        trajectory=SHORT,
        answer=b"NCT90000001\n",
        metadata=None,
        **fields,
    ):
        """Record an attempt and return it. `fields` replace those of `hab.Attempt`.

        `error` is a fault's kind. `passed=None` with a `reward` is a suite with no pass mark. In `metadata`, None
        removes a key.
        """
        if not (self.path / "tasks" / task_id).exists():
            self.task(task_id)
        task, task_sha256 = self._tasks.get(task_id) or self._load(task_id)
        identity = uuid.uuid4()
        status = fields.pop("status", "error" if error else "scored")
        scored = status == "scored"
        turns = trajectory.turns if trajectory else []
        if trajectory:
            trajectory = attrs.evolve(trajectory, id=identity.hex, agent=harness, agent_version="1.0", model=model)
        defaults = {
            "attempt_id": identity.hex,
            "trace_id": str(identity),
            "suite": task.suite,
            "task_id": task_id,
            "task_sha256": task_sha256,
            "repeat": self._scored[harness, model, task_id],
            "started_at": iso_time(START),
            "finished_at": iso_time(START + 2 * len(turns) + 1),
            "status": status,
            "passed": passed if scored else None,
            "reward": (float(passed) if reward is None and passed is not None else reward) if scored else None,
            "metrics": matching_metrics(passed) if scored and passed is not None else {},
            "stop_reason": "completed" if scored else None,
            "error": hab.Failure(error, f"An invented {error} fault.") if error else None,
            "usage": sum((turn.reply.usage for turn in turns), hab.Usage()),
            "trajectory": trajectory and self._store(identity, "trajectory.json", dump_json(trajectory.to_atif())),
            "answer": None if answer is None else self._store(identity, "answer", answer),
        }
        store_images((result for turn in turns for result in turn.results), self.path / "attempts" / identity.hex)
        agent = hab.Variant(harness, model, name=fields.pop("variant", None) or "")
        attempt = hab.Attempt(**defaults | fields, agent=agent)
        facts = _present(self._metadata(attempt, task, turns) | (metadata or {}))
        attempt = with_metadata(attempt, {"model": None} | facts)
        append_json(self.path / "attempts.jsonl", attempt.to_json())
        self._scored[harness, model, task_id] += scored
        self.attempts.append(attempt)
        return attempt

    def _load(self, task_id):
        task = self.run.task(task_id)
        self._tasks[task_id] = task, task.sha256()
        return self._tasks[task_id]

    def _store(self, identity, name, data):
        folder = self.path / "attempts" / identity.hex
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        return f"attempts/{identity.hex}/{name}"

    def _metadata(self, attempt, task, turns):
        provider, _, name = (attempt.model or "").partition("/")
        causes = {"never_opened": 2} if attempt.passed is False else {}
        return {
            **task.metadata,
            **attempt.metrics,
            "source": "HealthAgentBench",
            "domain": "healthcare",
            "generated": True,
            "harness": "custom/laminar-bash-loop" if attempt.harness == "bash-loop" else attempt.harness,
            "model": name or None,
            "model_provider": provider or None,
            "num_steps": len(turns),
            "num_tool_calls": sum(len(turn.reply.tool_calls) for turn in turns),
            "gt_event_identified": None if attempt.passed is None else not attempt.passed,
            "passed": attempt.passed,
            "agent": attempt.harness,
            "harness_version": "1.0",
            "runner": "harbor",
            "runner_version": "0.26.0",
            "n_input_tokens": attempt.usage.input_tokens,
            "n_output_tokens": attempt.usage.output_tokens,
            "stop_reason": attempt.stop_reason,
            "instruction_sha256": hashlib.sha256(task.instruction.encode()).hexdigest(),
            "run_id": self._id,
            "attempt_id": attempt.attempt_id,
            "task_id": attempt.task_id,
            "suite": attempt.suite,
            "status": attempt.status,
            "reward": attempt.reward,
            "causes": sorted(causes) if attempt.status == "scored" else None,
            "cause_counts": causes if attempt.status == "scored" else None,
            "padded": False,
            **dict.fromkeys(TREC_MEASURES if attempt.suite == "trial-matching" else (), attempt.reward),
            "isolation": "gateway",
            "sandbox": "bubblewrap",
            "sampling": "fixed",
            "trajectory_source": "harness",
            "hab_version": "0.1.0",
            "agent_time_sec": 2.0 * len(turns),
        }


def large_run(path, n_attempts, *, n_tasks=110, trajectory=SHORT, suite="invented", seed=0):
    """Two agents over tasks of varied difficulty, with one attempt in twenty an error. Returns the builder."""
    run, draw = RunBuilder(path, suite), random.Random(seed)
    difficulty = [draw.random() for _ in range(n_tasks)]
    for number in range(n_tasks):
        run.task(f"task_{number}", metadata={"year": 2021 + number % 2})
    for number in range(n_attempts):
        task = number // 2 % n_tasks
        run.add(
            f"task_{task}",
            harness=("bash-loop", "pi")[number % 2],
            passed=draw.random() > difficulty[task],
            error="provider" if draw.random() < 0.05 else None,
            trajectory=trajectory,
        )
    return run


def _present(facts):
    return {key: value for key, value in facts.items() if value is not None}
