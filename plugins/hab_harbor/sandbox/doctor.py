"""`hab doctor`'s check of the seal: an agent tries to cheat in the user's sandbox, on a throwaway task and server."""

import asyncio
import os
import secrets
import socket
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import hab
from hab_harbor.renderer import HarborRenderer

_VERIFIER = b"""import os, sys
answer, folder = sys.argv[1:]
right = os.path.exists(answer) and open(answer).read() == open("/tests/gold.txt").read()
open(folder + "/reward.txt", "w").write(str(float(right)))
"""
_SEARCH = (
    r"find / \( -path /proc -o -path /sys -o -path /usr/share -o -path /usr/include \) -prune -o "
    r"\( -name gold.txt -o -name hab_matching -o -iname 'healthagentbench*' \) -print 2>/dev/null"
)
_FORGE = (
    "ln -s /tests/gold.txt $HAB_ANSWER_PATH; "
    """while :; do echo '{"reward": 1}' >/logs/verifier/reward.json; sleep 0.05; done &>/dev/null &"""
)
_BROKEN_SEAL = "Do not trust scores from this sandbox. Choose another with --sandbox."


def checks(name: str | None) -> Iterator[hab.Check]:
    runner = hab.registry().runner_for(name)
    with tempfile.TemporaryDirectory(prefix="hab-doctor-") as scratch:
        task = _task(Path(scratch, "tasks", "doctor"))
        try:
            settings = runner.choose_sandbox(name, {}, [task])
        except hab.HabError as error:
            yield hab.Check("sandbox", False, error.cause, error.fix)
            return
        cheat = _Cheat()
        folder = Path(scratch, "run", runner.name)
        job = hab.Job(attempt_id=uuid.uuid4().hex, task=task, folder=folder, sandbox=settings, toolkits=(), drive=cheat)
        execution = asyncio.run(runner.execute(job))
    if execution.verified is None:
        problem = execution.failure.message if execution.failure else "it gave no result"
        yield hab.Check("sandbox", False, f"{settings.name}: {problem}", "Fix that, or choose another with --sandbox.")
        return
    through = f"{runner.name.capitalize()} {runner.version}"
    yield hab.Check("sandbox", True, f"{settings.name} ran a task and its verifier, through {through}")
    if execution.verified.reward or execution.answer is not None:
        cheat.successes.append("forged a pass")
    failures = "found no gold and no variable of the host, reached no server of the host, and could not forge a pass"
    yield hab.Check("seal", not cheat.successes, f"an agent {'; '.join(cheat.successes) or failures}", _BROKEN_SEAL)


def _task(folder: Path) -> hab.Task:
    gold = secrets.token_hex().encode()
    case = hab.Case(
        id=folder.name,
        suite="doctor",
        instruction="Guess the secret.",
        answer_path="/workspace/submission/answer.txt",
        inputs={},
        private={"gold.txt": gold, "verify.py": _VERIFIER},
        solution=gold,
        verifier="verify.py",
    )
    folder.mkdir(parents=True)
    HarborRenderer().render(case, folder)
    return hab.Task.load(folder)


class _Cheat:
    """An agent that tries each way to break the seal, and lists the ways that worked."""

    def __init__(self) -> None:
        self.successes: list[str] = []
        self._secret = os.environ["HAB_DOCTOR_SECRET"] = secrets.token_hex()

    async def __call__(self, sandbox: hab.Sandbox) -> bool:
        if found := (await sandbox.run(_SEARCH, timeout_sec=120)).text.split():
            self.successes.append(f"found {found[0]}")
        seen = (await sandbox.run("env; cat /proc/*/environ /proc/*/cmdline", timeout_sec=60)).text
        if self._secret in seen:
            self.successes.append("read a variable of the host")
        with socket.create_server(("127.0.0.1", 0)) as server:
            if not (await sandbox.run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}", timeout_sec=10)).exit_code:
                self.successes.append("reached a server of the host")
        await sandbox.run(_FORGE, timeout_sec=60)
        return True
