"""A base class for harnesses that run an agent's program in the sandbox."""

import asyncio
import json
import shlex
from collections.abc import Sequence
from urllib.parse import urlsplit

import hab
from hab.files import write_atomic
from hab.terminal import warn_once
from hab_toolkits.failures import HOSTS_FILE, WATCH_NODE, Cause, find_cause

_INSTRUCTION, _STDOUT, _NODE_HOOK = "/tmp/hab-instruction.md", "/tmp/hab-stdout", "/tmp/hab-hosts.cjs"
_KEPT_BYTES, _SHOWN_CHARS = 1 << 20, 700
_STUCK_SEC = 15.0
# Standard error is streamed, so that the host has it however the attempt ends. `cat` makes it a pipe, which a program
# can open as /dev/stderr. `tail` writes at the end of its input, which a background process may delay.
_SCRIPT = f"""\
: >{HOSTS_FILE}; exec <{_INSTRUCTION} 3> >(exec tail -c {_KEPT_BYTES} >{_STDOUT} 2>/dev/null); tail=$!
exec 2> >(exec cat 2>/dev/null 3>&-); cat=$!
(eval {{command}}) >&3 3>&-
status=$?; exec 2>/dev/null 3>&-
for ((i = 0; i < 50; i++)); do kill -0 $tail || kill -0 $cat || break; sleep 0.01; done
exit $status"""
#: These libraries would wait for hosts of their own, which a sandbox cannot reach.
_OFFLINE = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}


class CommandHarness(hab.Harness):
    """Subclass this and set `name`, `toolkits` and `command`. The command runs in bash in the sandbox.

    It gets the instruction on standard input. The model is `$MODEL`, reached at `$MODEL_URL` with the key
    `$MODEL_TOKEN` over the protocol `$MODEL_API`. The SDKs' standard variables are set too. The answer is scored
    whatever the exit status.
    """

    command: str
    #: Shown after the name of a package that the program lacks.
    missing_package_fix = "Add it to the harness's toolkits."

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        gateway = await model.gateway(sandbox)
        await asyncio.gather(
            sandbox.put(_INSTRUCTION, instruction.encode()), sandbox.put(_NODE_HOOK, WATCH_NODE.encode())
        )
        env, errors = _variables(gateway), _Tail()
        watching = asyncio.create_task(self._warn_if_stuck(sandbox, gateway, recorder, errors))
        try:
            ended = await sandbox.stream(_SCRIPT.format(command=shlex.quote(self.command)), errors.add, env=env)
            if ended.text:  # The sandbox's own words, such as that the shell was killed.
                errors.add(ended.text)
        finally:
            watching.cancel()
            _keep(recorder, "stderr.txt", errors.text())
        printed = hab.redact((await sandbox.get(_STDOUT) or b"").decode(errors="replace"))
        _keep(recorder, "stdout.txt", printed)
        if not ended.exit_code and _has_reply(recorder):
            return

        replies = [turn.reply for turn in recorder.trajectory().turns]
        output = errors.text().strip() or printed.strip()
        cause = find_cause(output, await _hosts_tried(sandbox, gateway), self.missing_package_fix)
        why = cause.text if cause else "" if replies else _other_protocol(output, env)
        message = _sentences(f"Exit status {ended.exit_code}.", why, _ending(output))
        if replies and cause and await self._could_not_work(cause, replies, sandbox):
            # Not a `Fault`, so that a failed model call still takes precedence as the true cause.
            raise hab.Stop(hab.Ending.HARNESS, message)
        raise hab.Stop(hab.Stop.exited(ended.exit_code, "").reason, message)

    async def _could_not_work(self, cause: Cause, replies: list[hab.Reply], sandbox: hab.Sandbox) -> bool:
        """Whether the program died, with no answer, of something that it needs whatever its model says."""
        written = json.dumps([(e.text, [(call.name, call.arguments) for call in e.tool_calls]) for e in replies])
        if not cause.is_fatal or any(name.lower() in written.lower() for name in cause.names):
            return False
        # A task with no answer file is judged by the state of the sandbox, which may be right already.
        has_answer = (await sandbox.run('[ -n "$HAB_ANSWER_PATH" ] && [ ! -s "$HAB_ANSWER_PATH" ]')).exit_code
        return not has_answer and await self._always_lacked(cause.names, sandbox)

    async def _always_lacked(self, names: Sequence[str], sandbox: hab.Sandbox) -> bool:
        """Whether the agent's own code asks for these. A model can cause such an error without naming what is in it."""
        return all(name in self.command for name in names)

    async def _warn_if_stuck(
        self, sandbox: hab.Sandbox, gateway: hab.Gateway, recorder: hab.Recorder, errors: "_Tail"
    ) -> None:
        """An agent that keeps retrying something would otherwise be silent until its time limit."""
        await asyncio.sleep(_STUCK_SEC)
        if _has_reply(recorder):
            return
        cause = find_cause("", await _hosts_tried(sandbox, gateway), "")
        is_waiting = any(kind == "request" for kind, _ in recorder.journal.lines())
        if why := _sentences(cause.text if cause else "", "" if is_waiting else _ending(errors.text().strip())):
            warn_once(f"{self.name} has had no reply from its model in {_STUCK_SEC:g} s. {why}")


class _Tail:
    """The last lines of a stream."""

    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, line: str) -> None:
        self._data += f"{line}\n".encode(errors="replace")
        if len(self._data) > 2 * _KEPT_BYTES:
            del self._data[:-_KEPT_BYTES]

    def text(self) -> str:
        return hab.redact(self._data.decode(errors="replace"))


def _keep(recorder: hab.Recorder, name: str, text: str) -> None:
    if text:
        write_atomic(recorder.journal.path.with_name(name), text.encode(errors="replace"))


def _has_reply(recorder: hab.Recorder) -> bool:
    return any(kind == "response" and "reply" in line for kind, line in recorder.journal.lines())


async def _hosts_tried(sandbox: hab.Sandbox, gateway: hab.Gateway) -> list[str]:
    lines = (await sandbox.get(HOSTS_FILE) or b"").decode(errors="replace").split()
    return [line[:300] for line in lines if line != urlsplit(gateway.url).netloc]


def _variables(gateway: hab.Gateway) -> dict[str, str]:
    env = {"MODEL": gateway.model, "MODEL_API": gateway.api, "MODEL_URL": gateway.url, "MODEL_TOKEN": gateway.token}
    for each in (gateway, *gateway.helpers):
        sdk = "ANTHROPIC" if each.api == "messages" else "OPENAI"
        env |= {f"{sdk}_BASE_URL": each.url, f"{sdk}_API_KEY": each.token}
    if gateway.api != "messages":
        env["OPENAI_DEFAULT_MODEL"] = gateway.model  # For an agent of the Agents SDK that names no model.
    return {**env, **_OFFLINE, "NODE_OPTIONS": f"--require={_NODE_HOOK}"}


def _other_protocol(output: str, env: dict[str, str]) -> str:
    for provider, sign in (("openai", "OPENAI_API_KEY"), ("anthropic", "Could not resolve authentication method")):
        if sign in output and f"{provider.upper()}_API_KEY" not in env:
            return f"The agent's client needs a model with its own protocol: use --model {provider}/NAME."
    return ""


def _ending(output: str) -> str:
    """`output` is redacted already, since the cut could fall inside a key."""
    tail = output[-_SHOWN_CHARS:]
    lines = tail if len(output) <= _SHOWN_CHARS else tail.partition("\n")[2] or tail
    return lines and f"Its output ends:\n{lines}"


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
