"""Real llama.cpp. CONTRIBUTING.md says how to turn these tests on."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import httpx
import pytest

import hab
from support import commands

GGUF = os.environ.get("HAB_TEST_GGUF")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (GGUF and shutil.which("llama-server")),
        reason="needs llama-server, and SmolLM2-135M-Instruct in HAB_TEST_GGUF",
    ),
]
#: SmolLM2's own template has no tools. This one shows them, and takes calls in the Hermes format.
WITH_TOOLS = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@contextlib.contextmanager
def llama_server(*flags):
    """The environment variables that point to the server."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", GGUF, "--port", port, "--threads", 1, "--ctx-size", 4096, "--jinja", *flags]
    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield {"LLAMA_API_KEY": "none", "LLAMA_BASE_URL": f"http://127.0.0.1:{port}/v1"}
        finally:
            process.kill()


def is_ready(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


MODEL = ["--model=llama/smollm2", "--option=max_tokens=40", "--option=temperature=0"]


def run(folder, env):
    flags = ["--harness=bash-loop", "--source=sample", "--limit=1", "--option=max_steps=2", "--out", folder / "run"]
    done = commands.hab("run", *MODEL, *flags, env=env, expect=None)
    (attempt,) = hab.Run(folder / "run").attempts()
    return attempt, done


def test_a_template_without_tools_stops_the_run(tmp_path):
    with llama_server() as env:
        attempt, done = run(tmp_path, env)
        doctor = commands.hab("doctor", *MODEL, env=env, expect=1).stdout
    assert (attempt.status, attempt.error.kind) == ("error", "bad_server")
    assert "drops the tools" in done.stderr and "--chat-template-file" in done.stderr
    assert "FAIL tools" in doctor and "ok   context: the server refuses" in doctor


def test_a_model_that_is_shown_the_tools_is_scored_when_it_fails(tmp_path):
    (tmp_path / "tools.jinja").write_text(WITH_TOOLS)
    with llama_server("--chat-template-file", tmp_path / "tools.jinja") as env:
        attempt, done = run(tmp_path, env)
    assert (attempt.status, attempt.passed) == ("scored", False), done.stderr
