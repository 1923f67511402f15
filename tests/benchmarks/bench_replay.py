"""Whether noisy attempts replay and branch, what checkpoints cost, and how fast a branch and a replay are.

The models are scripted and on loopback. There are four parts:

- `noisy`: seeded attempts drawn from the commands in support/noisy.py, half under the bash loop and half under Pi, in
  the three protocols by turns. Each is made with a cache in /dev/shm, moved, and with the usual cache replayed and
  branched at a seeded step. The branch counts if the server is sent the parent's history, and if a command that lists
  and hashes the files prints what it printed in the parent. The replay counts if it passes with the parent's steps and
  answer, and those listings reproduce. Neither check reads a checkpoint. Further replays only sort the steps that
  differed into varying and disputed, so to save time only the first 20 attempts get them.
- `overhead`: one such attempt under each harness, with and without checkpoints, against a model that takes a second.
- `prefix`: a bash loop whose commands take a minute, and the time to a branch's first live call: from the start of
  its attempt, and from starting `hab branch`, which includes starting Python.
- `speed`: 30 steps that read the sample's records, against a model that answers at once, and then their replay. The
  figures are ratios of medians: of the attempts' own times, and of the whole commands.

    PYTHONPATH=tests python tests/benchmarks/bench_replay.py [PART...] [--attempts 100] [--steps 100] [--help]
"""

import argparse
import os
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from pathlib import Path
from statistics import median
from unittest import mock

import hab
from hab.files import home
from hab.testing import Say, ScriptedModel
from hab_branch import replaying
from hab_engine.checkpoints.checkpointer import Checkpointer
from support import bench, commands
from support.noisy import NoisyAgent
from support.slipping import bash

HARNESSES = ("bash-loop", "pi")
MODELS = (("anthropic/m", "messages"), ("openai/m", "chat"), ("openai/m", "responses"))
TASK = {"source": "sample", "limit": 1}
FLAGS = ("--model=anthropic/claude-sonnet-5-5", "--source=sample", "--limit=1")


def seconds_of(attempt):
    return (datetime.fromisoformat(attempt.finished_at) - datetime.fromisoformat(attempt.started_at)).total_seconds()


def noisy_attempt(seed, n_steps, is_repeated):
    """The harness, the replay's result, what went wrong, and the command of each disputed step."""
    harness, (model, api), agent = HARNESSES[seed % 2], MODELS[seed % 3], NoisyAgent(seed, n_steps)
    memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir=memory) as cache,
        ScriptedModel(agent) as server,
        mock.patch.dict(os.environ, server.env),
        mock.patch.object(replaying, "_MAX_REPLAYS", replaying._MAX_REPLAYS if is_repeated else 1),
    ):
        folder, tools = Path(scratch), "sandbox/v1/toolkits"  # They are not installed again.
        (home() / tools).mkdir(parents=True, exist_ok=True)
        Path(cache, tools).parent.mkdir(parents=True)
        Path(cache, tools).symlink_to(home() / tools)
        with mock.patch.dict(os.environ, HAB_HOME=cache):
            hab.run(harness=harness, model=model, options={"api": api}, **TASK, out=folder / "made")
        (parent,) = (run := hab.Run((folder / "made").rename(folder / "moved"))).attempts()
        agent.is_branch = True
        (replayed,) = hab.replay(run, out=folder / "replay", trust=True)
        faults = faults_of_replay(run, parent, replayed, hab.Run(folder / "replay"), agent)
        (branch,) = hab.branch(run, parent, step=agent.audit_step, out=folder / "b", trust=True, retries=0).attempts()
        faults += [f"the branch ended with {branch.error}"] if branch.error else agent.faults_of_branch()
        faults += [] if parent.metadata["num_steps"] == n_steps else ["the attempt was cut short"]
    disputed = {each.step for each in replayed.differences if not each.varies}
    return harness, replayed.result, faults, [*map(agent.command, disputed)]


def faults_of_replay(run, parent, replayed, replays, agent):
    again, audits = next(replays.attempts()), (agent.audit_step, agent.n_steps - 1)
    if again.status != "scored" or replayed.result == "diverged":
        return [f"the replay is {replayed.result}: {again.error or replayed.detail}"]
    checks = {
        "the replay has other steps": replays.trajectory(again).turns != run.trajectory(parent).turns,
        "the replay has another answer": replays.submission(again).answer != run.submission(parent).answer,
        "the replay had other files": any(step in audits for step in again.metadata.get("unconfirmed_steps", ())),
    }
    return [fault for fault, is_so in checks.items() if is_so]


def noisy(sizes):
    seeds = range(sizes.attempts)
    with ProcessPoolExecutor(sizes.jobs) as pool:
        outcomes = list(pool.map(noisy_attempt, seeds, [sizes.steps] * len(seeds), [s < sizes.repeated for s in seeds]))
    for seed, (harness, _, faults, _) in enumerate(outcomes):
        if faults:
            print(f"       seed {seed}, {harness}: {'; '.join(faults)}")
    n_right, what = sum(not faults for _, _, faults, _ in outcomes), "noisy attempts that replay and branch"
    detail = f"{n_right} of {len(outcomes)}, of {sizes.steps} steps"
    bench.report(what, n_right / len(outcomes), at_least=0.99, detail=detail)

    repeated = outcomes[: sizes.repeated]
    results = ", ".join(f"{n} {' '.join(key)}" for key, n in sorted(Counter(each[:2] for each in repeated).items()))
    disputed = Counter(command for *_, each in repeated for command in each)
    print(f"       {disputed.total()} of {len(repeated) * sizes.steps} honest steps were disputed: {results}")
    for command, n in disputed.most_common():
        print(f"       {n:5}  {command[:100]}")


def paced_attempt(harness, n_steps, has_checkpoints):
    agent, start = NoisyAgent(0, n_steps), Checkpointer.start
    with (
        tempfile.TemporaryDirectory() as scratch,
        ScriptedModel(lambda request: time.sleep(1) or agent(request)) as server,
        mock.patch.dict(os.environ, server.env),
        mock.patch.object(Checkpointer, "start", start if has_checkpoints else lambda self, _: start(self, "off")),
    ):
        given = {"harness": harness, "model": "anthropic/m", **TASK}
        hab.run(**given, attempt_max_tokens=1, out=Path(scratch, "warm"))  # Imports would dilute the ratio.
        (attempt,) = (run := hab.run(**given, out=Path(scratch, "run"))).attempts()
        n_taken = run.file(attempt.journal).read_text().count('{"checkpoint"')
        assert attempt.metadata["num_steps"] == n_steps and (n_taken > n_steps) == has_checkpoints
        return seconds_of(attempt)


def overhead(sizes):
    with ProcessPoolExecutor(4) as pool:  # They spend most of their time waiting for the model.
        pairs = {name: pool.map(paced_attempt, [name] * 2, [sizes.steps] * 2, [True, False]) for name in HARNESSES}
    for harness, (on, off) in pairs.items():
        detail = f"{on:.1f} s and {off:.1f} s"
        bench.report(f"{harness}, with / without checkpoints", on / off, at_most=1.1, detail=detail)


def prefix(sizes):
    n_slow, asked_at = 20, []
    slow = bash(f"sleep {sizes.prefix_sec / n_slow}; head -c 100000 /dev/urandom | tee $(mktemp) | md5sum")

    def script(request):
        asked_at.append(time.time())
        return slow if request.turn < n_slow else Say("Done.")

    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as server:
        run, waits = Path(scratch, "run"), defaultdict(list)
        commands.hab("run", "--harness=bash-loop", *FLAGS, "--out", run, env=server.env)
        took, (line,) = asked_at[-1] - asked_at[0], commands.ledger(run)
        for number in range(sizes.rounds):
            began, out = time.time(), Path(scratch, str(number))
            commands.hab("branch", run, line["attempt_id"], f"--step={n_slow + 1}", "--out", out, env=server.env)
            started = datetime.fromisoformat(commands.ledger(out)[0]["started_at"]).timestamp()
            waits["A branch's attempt"].append(asked_at[-1] - started)
            waits["`hab branch`"].append(asked_at[-1] - began)
        assert len(asked_at) == n_slow + 1 + sizes.rounds
    for what, seconds in waits.items():
        detail = f"{median(seconds):.2f} s and {took:.0f} s"
        bench.report(f"{what} to its first live call / its prefix", median(seconds) / took, at_most=0.05, detail=detail)


def timed(out, *arguments, env=None):
    """The seconds of each attempt, and of the whole command."""
    began = time.monotonic()
    commands.hab(*arguments, "--concurrency=1", "--out", out, env=env)
    return [*map(seconds_of, hab.Run(out).attempts())], time.monotonic() - began


def speed(sizes):
    reads = (bash(f"cat data/trials/$(ls data/trials | sed -n {step + 1}p)") for step in range(30))
    script = [*reads, bash("ls data/trials > submission/eligible_trials.txt"), Say("Done.")]
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as server:
        for harness in HARNESSES:
            seconds = defaultdict(list)
            for number in range(sizes.rounds):
                run, again = (Path(scratch, f"{harness}-{name}-{number}") for name in ("run", "replay"))
                live = timed(run, "run", f"--harness={harness}", *FLAGS, "--attempts=4", env=server.env)
                for side, (each, whole) in (("live", live), ("replay", timed(again, "replay", run, "--strict"))):
                    seconds["an attempt", side] += each
                    seconds["the command", side].append(whole)
            for what in ("an attempt", "the command"):
                replayed, live = (median(seconds[what, side]) for side in ("replay", "live"))
                detail = f"{replayed:.2f} s and {live:.2f} s, {len(seconds[what, 'live'])} of each"
                bench.report(f"{harness}, replay / instant model, {what}", replayed / live, at_most=1.2, detail=detail)


def main():
    parts = {part.__name__: part for part in (noisy, overhead, prefix, speed)}
    parser = argparse.ArgumentParser(formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts), help="the parts to run")
    parser.add_argument("--attempts", type=int, default=100, help="noisy attempts, under both harnesses together")
    parser.add_argument("--repeated", type=int, default=20, help="those that `hab replay` may replay more than once")
    parser.add_argument("--steps", type=int, default=100, help="steps of a noisy attempt, up to 120")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="noisy attempts at once")
    parser.add_argument("--prefix-sec", type=float, default=60, help="the length of the slow prefix")
    parser.add_argument("--rounds", type=int, default=3, help="repeats of each timing of `prefix` and `speed`")
    sizes = parser.parse_args()
    os.environ.pop("HAB_LMNR_PROJECT_API_KEY", None)
    for name in sizes.parts:
        parts[name](sizes)
    bench.finish()


if __name__ == "__main__":
    main()
