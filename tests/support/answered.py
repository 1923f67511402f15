"""Runs with a real plan, real tasks and real verdicts, whose answers a test gives. No agent or sandbox starts."""

import asyncio
import hashlib
import uuid
from contextlib import contextmanager

import attrs

import hab
from hab.choice import Choice
from hab.record.atif import iso_time
from hab_engine.building import no_progress
from hab_engine.grading import grade
from hab_engine.plan import Agent, Plan
from hab_engine.recording import with_verdict
from hab_engine.run_folder import RunFolder
from support.records import START, TURN_USAGE
from support.suites import choose

AGENT = Agent("bash-loop", "openai/model-a", name="a")


class Answering:
    """Adds attempts to a run that is being made."""

    def __init__(self, folder):
        self.folder, self.plan = folder, folder.plan

    def task(self, slot):
        return self.folder.task(slot.task_id)

    def add(self, slot, answer=None, *, verdict=None, stop_reason="completed", metadata=None, **fields):
        """The suite scores the answer, unless a `hab.Score` or a `hab.Failure` is given as the verdict."""
        task, identity, variant = self.task(slot), uuid.uuid4(), self.plan.agent(slot).variant()
        if answer is not None:
            (path := self.folder.path / "attempts" / identity.hex / "answer").parent.mkdir(parents=True)
            path.write_bytes(answer)
        submission = hab.Submission(answer=answer, stop_reason=stop_reason)
        facts = {"sampling": self.plan.sampling, "num_steps": 2, "agent_time_sec": 1.5, "hab_version": "0.1.0"}
        attempt = hab.Attempt(
            attempt_id=identity.hex,
            trace_id=str(identity),
            run_id=self.plan.run_id,
            suite=task.suite,
            task_id=task.id,
            task_sha256=self.folder.plan.tasks[task.id],
            instruction_sha256=hashlib.sha256(task.instruction.encode()).hexdigest(),
            repeat=slot.repeat,
            started_at=iso_time(START),
            finished_at=iso_time(START + 2),
            agent=variant,
            status="error",
            stop_reason=stop_reason,
            usage=TURN_USAGE,
            answer=None if answer is None else f"attempts/{identity.hex}/answer",
            answer_sha256=None if answer is None else hashlib.sha256(answer).hexdigest(),
            metadata={**task.metadata, **variant.metadata(), **facts, **(metadata or {})},
        )
        verdict = verdict or asyncio.run(grade(task, submission, None))
        attempt = with_verdict(attempt, task, submission, hab.Trajectory(steps=()), verdict)
        self.folder.run.append(attempt := attrs.evolve(attempt, **fields))
        return attempt


@contextmanager
def answered_run(path, *sources, suite="trial-matching", options=None, agents=(AGENT,), **plan):
    chosen = {key: plan.pop(key) for key in ("globs", "where", "limit") if key in plan}
    choice = Choice(suite_name=suite, selection=choose(*sources, **options or {}), **chosen)
    tasks = dict.fromkeys(listing.id for listing in choice.listings())
    with RunFolder.create(path, Plan(agents=tuple(agents), choice=choice, tasks=tasks, **plan)) as folder:
        folder.gather_tasks(no_progress)
        yield Answering(folder)


def solution(task):
    return (task.path / "solution" / "answer").read_bytes()
