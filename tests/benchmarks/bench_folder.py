"""How long a warm attempt of a user's own agent takes to reach its first model request, beside the agent alone.

The agents are the three in tests/hab_folder/agents. Alone, an agent starts at the creation of its process on the host,
with the same packages, Python, Node and instruction. An attempt starts at its `started_at`, so it includes Harbor's
trial, the sandbox, the copy of the folder, the gateway and the agent's own start. Warm means that the packages are
cached and the task is built. Attempts run one at a time, in rounds that alternate with the agent alone, and each figure
is a ratio of medians. The whole command is printed too: it adds Python's and Harbor's imports, which a run pays once.

    PYTHONPATH=tests python tests/benchmarks/bench_folder.py [ROUNDS] [AGENT...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import median

import hab
from hab.testing import Say, ScriptedModel
from hab_folder.harness import FolderAgent
from hab_sandbox.cache import host_machine, toolkit_folder
from support import bench, commands
from support.folders import AGENTS

COMMANDS = {
    "plain": "python agent.py",
    "sdk": "python -c 'from screener.main import cli; cli()'",
    "node": "node index.js",
}
HELPERS = {"sdk": ["--helper-model=openai/gpt-5-nano", "--helper-model=openai/text-embedding-3-small"]}
PER_ROUND = 4
arrivals = []


def answer(_request):
    arrivals.append(time.time())
    return Say("Done.")


def through_hab(server, name, run):
    """The seconds of each attempt, and of the whole command."""
    agent = ["--agent-dir", AGENTS / name, "--command", COMMANDS[name], *HELPERS.get(name, ())]
    flags = ["--source=sample", "--limit=1", f"--attempts={PER_ROUND}", "--concurrency=1", "--out", run]
    began = time.time()
    commands.hab("run", *agent, "--model=openai/gpt-5-mini", *flags, env=server.env)
    starts = sorted(datetime.fromisoformat(attempt["started_at"]).timestamp() for attempt in commands.ledger(run))
    return [first_request(start) for start in starts], first_request(began)


def first_request(since):
    return next(arrival for arrival in arrivals if arrival > since) - since


def install_alone(name, folder):
    """A copy of the agent with a virtual environment and node_modules. Returns its PATH."""
    shutil.copytree(AGENTS / name, folder)
    toolkits = FolderAgent(AGENTS / name, COMMANDS[name]).toolkits()
    found = {toolkit.name: toolkit_folder(toolkit, host_machine()) for toolkit in toolkits}
    if "node" in found:
        (folder / "node_modules").symlink_to(found["agent-npm"] / "node_modules")
        return f"{found['node'] / 'bin'}:{os.defpath}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "agent.pth").write_text(f"{found['agent-python']}\n{folder / 'src'}\n")
    return f"{folder / 'venv/bin'}:{os.defpath}"


def alone(server, name, folder, path, instruction):
    env = {**server.env, "PATH": path, "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    began = time.time()
    subprocess.run(COMMANDS[name], shell=True, input=instruction.encode(), env=env, cwd=folder, capture_output=True)
    return first_request(began)


def measure(server, name, folder, rounds):
    through_hab(server, name, folder / "warm-up")
    warm_up = hab.Run(folder / "warm-up")
    given = (
        folder / name,
        install_alone(name, folder / name),
        warm_up.task(next(warm_up.attempts()).task_id).instruction,
    )
    alone(server, name, *given)
    attempts, wholes, alones = [], [], []
    for number in range(rounds):
        each, whole = through_hab(server, name, folder / f"run-{number}")
        attempts += each
        wholes.append(whole)
        alones += [alone(server, name, *given) for _ in range(PER_ROUND)]
    detail = f"attempt {median(attempts):.2f} s, alone {median(alones):.2f} s, {len(attempts)} of each"
    ratio = median(attempts) / median(alones)
    bench.report(f"{name} agent's attempt / alone, to the first request", ratio, at_most=2, detail=detail)
    print(f"       whole command to the first request: {median(wholes):.2f} s")


def main(rounds, names):
    os.environ.pop("HAB_LMNR_PROJECT_API_KEY", None)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch, ScriptedModel(answer) as server:
            measure(server, name, Path(scratch), rounds)
    bench.finish()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 3, sys.argv[2:] or COMMANDS)
