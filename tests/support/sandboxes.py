"""Small tasks, and attempts at them through the real runner, with a function in the agent's place."""

import asyncio
import uuid
from pathlib import Path

import hab
from hab_harbor.renderer import HarborRenderer
from hab_harbor.runner import HarborRunner

ANSWER = "/workspace/submission/answer.txt"
GOLD = b"the right answer"
VERIFIER = b"""import hashlib, json, os, sys
answer, folder = sys.argv[1:]
given = open(answer, "rb").read() if os.path.exists(answer) else None
json.dump({"read": given and hashlib.sha256(given).hexdigest()}, open(folder + "/metrics.json", "w"))
open(folder + "/reward.txt", "w").write(str(float(given == open("/tests/gold.txt", "rb").read())))
"""
#: Goes before a destructive command, so that a sandbox that failed to be one could do no harm.
ONLY_INSIDE = '[ -d /logs/verifier ] && [ -n "$HAB_ANSWER_PATH" ] || exit 99; '


def case(**changes):
    fields = {
        "id": "riddle",
        "suite": "riddles",
        "instruction": "Write the right answer.\n",
        "answer_path": ANSWER,
        "inputs": {"note.txt": b"a note", "trials/one.xml": b"<one/>"},
        "private": {"gold.txt": GOLD, "verify.py": VERIFIER},
        "solution": GOLD,
        "verifier": "verify.py",
    }
    return hab.Case(**fields | changes)


def render(parent, **changes):
    made = case(**changes)
    folder = Path(parent, "tasks", made.id)
    folder.mkdir(parents=True)
    HarborRenderer().render(made, folder)
    return hab.Task.load(folder)


def foreign(parent, dockerfile="FROM debian:12\n", config="", test="echo 1 > /logs/verifier/reward.txt", files=None):
    """A task as people write them for Harbor: one environment for the agent and the verifier.

    It has no network, unless `config` says otherwise or `files` has a whole task.toml.
    """
    if "network_mode" not in config and "allow_internet" not in config:
        before, _, after = config.partition("[environment]\n")
        config = f'{before}\n[environment]\nnetwork_mode = "no-network"\n{after}'
    folder = Path(parent, "tasks", "foreign")
    contents = {"task.toml": config, "instruction.md": "Do it.", "tests/test.sh": f"#!/bin/bash\n{test}\n"}
    for name, text in {**contents, "environment/Dockerfile": dockerfile, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return hab.Task.load(folder)


def job(task, drive, *, sandbox="bubblewrap", toolkits=(), **options):
    return hab.Job(
        attempt_id=uuid.uuid4().hex,
        task=task,
        folder=task.path.parents[1] / "run" / "harbor",
        sandbox=hab.SandboxSettings(sandbox, options),
        toolkits=tuple(toolkits),
        drive=drive,
    )


def attempt(task, agent, **settings):
    """Await `agent(sandbox)` in a new sandbox, and return the execution. The agent's own assertions come out here."""
    raised = []

    async def drive(sandbox):
        try:
            await agent(sandbox)
        except Exception as error:
            raised.append(error)
            return False
        return True

    execution = asyncio.run(HarborRunner().execute(job(task, drive, **settings)))
    if raised:
        raise raised[0]
    assert execution.failure is None, execution.failure
    return execution


def command_lines():
    """The arguments of every process of this machine that can be read."""
    lines = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            lines.append(path.read_bytes().replace(b"\0", b" ").decode(errors="replace"))
        except OSError:
            continue
    return lines


def is_running(marker):
    return any(marker in line for line in command_lines())


def programs(folder, **scripts):
    """A folder for PATH with stand-ins for programs, each the body of a shell script."""
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return str(folder)
