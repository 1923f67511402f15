"""A base class for harnesses that run an agent's program in the sandbox."""

import asyncio
import functools
import json
from urllib.parse import urlsplit

import hab
from hab.files import write_atomic
from hab.terminal import warn
from hab_toolkits.failures import HOSTS_FILE, WATCH_NODE, Cause, find_cause

_INSTRUCTION, _STDOUT, _NODE_HOOK = "/tmp/hab-instruction.md", "/tmp/hab-stdout", "/tmp/hab-hosts.cjs"
_KEPT_BYTES, _SHOWN_CHARS = 1 << 20, 700
_STUCK_SEC = 15.0
# The result is standard error alone. `tail` writes at the end of its input, which a background process may delay.
_SCRIPT = f"""\
: >{HOSTS_FILE}; exec <{_INSTRUCTION} 3> >(exec tail -c {_KEPT_BYTES} >{_STDOUT} 2>/dev/null); tail=$!
(
{{command}}
) >&3 3>&-
status=$?; exec 3>&-
for ((i = 0; i < 50; i++)); do kill -0 $tail 2>/dev/null && sleep 0.01 || break; done
exit $status"""
#: These libraries would wait for hosts of their own, which a sandbox cannot reach.
_OFFLINE = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
#: Every attempt of an agent would say the same.
warn_once = functools.cache(warn)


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
        env = _variables(gateway)
        watching = asyncio.create_task(self._warn_if_stuck(sandbox, gateway, recorder))
        try:
            errors = await sandbox.run(_SCRIPT.format(command=self.command), env=env)
        finally:
            watching.cancel()
        printed = (await sandbox.get(_STDOUT) or b"").decode(errors="replace")
        for name, text in (("stdout.txt", printed), ("stderr.txt", errors.text)):
            if text:
                write_atomic(recorder.journal.path.with_name(name), hab.redact(text).encode(errors="replace"))
        if not errors.exit_code and _has_reply(recorder):
            return

        replies = [turn.reply for turn in recorder.trajectory().turns]
        # Redact first, since the cut could fall inside a key.
        output = hab.redact(errors.text.strip() or printed.strip())
        cause = find_cause(output, await _hosts_tried(sandbox, gateway), self.missing_package_fix)
        why = cause.text if cause else "" if replies else _other_protocol(output, env)
        ending = "" if not output else f"Its output ends:\n{_last_lines(output)}"
        message = " ".join(filter(None, (f"Exit status {errors.exit_code}.", why, ending)))
        if replies and cause and await _could_not_work(cause, replies, sandbox):
            # Not a `Fault`, so that a failed model call still takes precedence as the true cause.
            raise hab.Stop(hab.Ending.HARNESS, message)
        raise hab.Stop(hab.Stop.exited(errors.exit_code, "").reason, message)

    async def _warn_if_stuck(self, sandbox: hab.Sandbox, gateway: hab.Gateway, recorder: hab.Recorder) -> None:
        """An agent that keeps retrying a host would otherwise be silent until its time limit."""
        await asyncio.sleep(_STUCK_SEC)
        if not _has_reply(recorder) and (cause := find_cause("", await _hosts_tried(sandbox, gateway), "")):
            warn_once(f"{self.name} has had no reply from its model in {_STUCK_SEC:g} s. {cause.text}")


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


async def _could_not_work(cause: Cause, replies: list[hab.Reply], sandbox: hab.Sandbox) -> bool:
    """Whether the program died of something that its sandbox lacks, with no answer, and not at the model's bidding."""
    written = json.dumps([(reply.text, [call.arguments for call in reply.tool_calls]) for reply in replies])
    if not cause.is_fatal or any(name.lower() in written.lower() for name in cause.names):
        return False
    # A task with no answer file is judged by the state of the sandbox, which may be right already.
    return not (await sandbox.run('[ -n "$HAB_ANSWER_PATH" ] && [ ! -s "$HAB_ANSWER_PATH" ]')).exit_code


def _other_protocol(output: str, env: dict[str, str]) -> str:
    for provider, sign in (("openai", "OPENAI_API_KEY"), ("anthropic", "Could not resolve authentication method")):
        if sign in output and f"{provider.upper()}_API_KEY" not in env:
            return f"The agent's client needs a model with its own protocol: use --model {provider}/NAME."
    return ""


def _last_lines(output: str) -> str:
    tail = output[-_SHOWN_CHARS:]
    return tail if len(output) <= _SHOWN_CHARS else tail.partition("\n")[2] or tail
