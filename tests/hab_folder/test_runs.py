"""An untidy folder in a real sandbox, and how an agent that breaks is labelled."""

import json
import re
import shutil
from pathlib import Path

import pytest

import hab
from hab.testing import Fail, Say
from support import commands
from support.folders import AGENTS, names, wheel, write
from support.manual import DOCS

pytestmark = pytest.mark.slow

CLIENT = """\
import json, os, socket

def ask(text):
    body = json.dumps({"model": os.environ["MODEL"], "messages": [{"role": "user", "content": text}]})
    head = f"POST /v1/chat/completions HTTP/1.0\\r\\nHost: x\\r\\nx-api-key: {os.environ['OPENAI_API_KEY']}\\r\\n"
    with socket.create_connection(("127.0.0.1", os.environ["OPENAI_BASE_URL"][17:-3])) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\\r\\n\\r\\n{body}".encode())
        reply = json.loads(connection.makefile().read().partition("\\n\\n")[2])
    return reply["choices"][0]["message"]["content"]
"""
UNTIDY = """\
import importlib.metadata, json, os, subprocess, sys
import vendored
from mine.client import ask

def child(*command):
    return subprocess.check_output(command, env={}, text=True).strip()

STARTS = [(sys.executable, "-c"), ("python", "-c"), ("env", "-i", "python3", "-c"), ("sh", "-c", 'python3 -c "$0"')]
here = os.path.dirname(__file__)
open(f"{here}/logs/today.log", "w").write("Started.")
seen = {
    "beside": open(f"{here}/data/words.txt").read(),
    "relative": open("prompts/system.md").read(),
    "task's": open("data/topic.txt").read(19),
    "children": [child(*each, "import vendored, mine; vendored.main()") for each in STARTS],
    "command": child("vendored"),
    "version": importlib.metadata.version("mine"),
    "files": sorted(os.listdir(here)),
}
subprocess.run(ask(json.dumps(seen)), shell=True)
"""


def test_an_untidy_folder_from_its_first_run_to_a_strangers_replay(serve, answer, tmp_path, monkeypatch, capfd):
    files = {
        "agent.py": UNTIDY,
        "src/mine/__init__.py": "",
        "src/mine/client.py": CLIENT,
        "pyproject.toml": "[project]\nname = 'mine'\nversion = '0.4'",
        "requirements.txt": "-e .\nvendor/vendored-1.0-py3-none-any.whl",
        "prompts/system.md": "First.",
        "data/words.txt": "own",
        ".gitignore": "logs/",
        "logs/old.log": "",
        ".env": "SEARCH_KEY=in-the-env-file",
    }
    monkeypatch.chdir(folder := write(tmp_path / "my agent", files))
    wheel(folder / "vendor", "vendored", "def main(): print('found')")
    server = serve([Say(answer)])
    flags = {"agent_dir": ".", "command": "python agent.py", "model": "openai/m", "source": "sample", "limit": 1}
    run = hab.run(**flags)

    assert [(each.passed, each.error) for each in run.attempts()] == [(True, None)]
    top = [".gitignore", "agent.py", "data", "logs", "prompts", "pyproject.toml", "requirements.txt", "src", "vendor"]
    assert json.loads(server.requests[0].prompt) == {
        "beside": "own",
        "relative": "First.",
        "task's": "A 58-year-old woman",
        "children": ["found"] * 4,
        "command": "found",
        "version": "0.4",
        "files": top,
    }
    assert names(folder / "logs") == {"old.log"}
    assert not any(b"in-the-env-file" in (run.path / name).read_bytes() for name in names(run.path))

    # The run that is now in the folder is no edit. An edit gives a new row and installs nothing.
    hab.resume(run.path, agent_dir=".")
    assert len(server.requests) == 1
    write(folder, {"prompts/system.md": "Second."})
    capfd.readouterr()
    hab.resume(run.path, agent_dir=".")
    assert "Installing" not in capfd.readouterr().err
    assert len({each.agent.options["agent_dir"] for each in run.attempts()}) == 2

    monkeypatch.chdir(tmp_path)
    moved = Path(shutil.move(folder / run.path, tmp_path / "moved"))
    shutil.rmtree(folder)
    hab.resume(moved, attempts=2)
    assert sorted(json.loads(each.prompt)["relative"] for each in server.requests) == ["First."] * 2 + ["Second."] * 2

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
    for act in (lambda: hab.resume(moved, attempts=3), lambda: hab.replay(moved, out=tmp_path / "again")):
        with pytest.raises(hab.HabError, match=r"(?s)as its option agent_dir.*command=python agent\.py.*--trust"):
            act()
    assert [each.result for each in hab.replay(moved, limit=1, out=tmp_path / "again", trust=True)] == ["reproduced"]


FETCH = "from urllib.request import urlopen; urlopen('https://search.invalid/')"
#: As when a model has a library download a data set.
UNNAMED = "import socket; socket.getaddrinfo('.'.join(['data', 'invalid']), 443)"
#: The program, the model's reply, and then its ending, whether that is scored, and what the user is told.
BREAKS = {
    "import first": ("import pandas", "", "harness", False, "needs pandas, which is missing. List it in requirements"),
    "import later": ("ask(''); import pandas", "", "harness", False, "needs pandas"),
    "host first": (FETCH, "", "harness", False, "tried to reach search.invalid."),
    "host later": (f"ask(''); {FETCH}", "", "harness", False, "tried to reach search.invalid."),
    "host hushed": (f"try: {FETCH}\nexcept OSError: print('No.')", "", "harness", False, "reach search.invalid."),
    "the model's import": ("exec(ask(''))", "import pandas", "exit_status", True, "needs pandas"),
    "the model's host": ("exec(ask(''))", FETCH, "exit_status", True, "tried to reach search.invalid."),
    "the model's tool": ("__import__('tool_' + ask(''))", "serch", "exit_status", True, "needs tool_serch"),
    "the model's download": ("exec(ask(''))", UNNAMED, "exit_status", True, "reach"),
    "the model's rm": ("os.system(ask('')); import later", "rm $AGENT_DIR/l*", "exit_status", True, "needs later"),
    "answered": ("ask(''); os.system('echo NCT1 >$HAB_ANSWER_PATH'); import pandas", "", "exit_status", True, "pandas"),
    "its own bug": ("os.system('python -c \"import pandas\"'); {}[ask('')]", "", "exit_status", True, "KeyError"),
    "chatty": ("ask(''); os.write(2, b'Gave up.'); print('x' * 9999); exit(3)", "", "exit_status", True, "Gave up."),
    "outage": (f"try: ask('')\nexcept KeyError: {FETCH}", Fail(400), "bad_request", False, "answered 400"),
}


def test_an_agent_that_breaks_says_why_and_is_excused_only_for_what_its_sandbox_lacks(serve, run, tmp_path):
    start = "import os, sys, client\nask = lambda _: client.ask(sys.argv[0])\n"
    scripts = {f"{number}.py": each for number, each in enumerate(BREAKS.values())}
    folder = write(tmp_path / "agent", {name: start + each[0] for name, each in scripts.items()})
    write(folder, {"client.py": CLIENT, "later.py": ""})
    replies = {name: Say(each[1] or "Hm.") if isinstance(each[1], str) else each[1] for name, each in scripts.items()}
    serve(lambda request: replies[Path(request.prompt).name])
    made = run(agent_dir=folder, command=[f"python {name}" for name in scripts])

    found = {each.agent.options["command"].split()[1]: each for each in made.attempts()}
    for case, (name, (_, _, ending, is_scored, told)) in zip(BREAKS, scripts.items(), strict=True):
        attempt = found[name]
        assert (attempt.stop_reason or attempt.error.kind, attempt.status == "scored") == (ending, is_scored), case
        assert told in (attempt.error.message if attempt.error else attempt.metadata["stop_message"]), case
        assert attempt.closes_slot == ("later" in case), "what the model wrote is never drawn again"


def test_an_agent_that_keeps_retrying_a_host_is_reported_while_it_runs(serve, run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("hab_toolkits.command_harness._STUCK_SEC", 1.0)
    retrying = (
        "import socket, time\nwhile True:\n try: socket.getaddrinfo('a.invalid', 443)\n"
        " except OSError: print('Retrying.', file=open('/dev/stderr', 'w'), flush=True); time.sleep(1)"
    )
    serve()
    made = run(agent_dir=write(tmp_path / "agent", {"a.py": retrying}), command="python a.py", time_limit=2)
    assert "no reply from its model in 1 s. The agent tried to reach a.invalid." in caplog.text
    assert "Its output ends:\nRetrying." in caplog.text
    (attempt,) = made.attempts()
    assert attempt.error.kind == "harness"
    assert (made.path / attempt.journal).with_name("stderr.txt").read_text().startswith("Retrying.\n")


def test_a_branch_has_the_agents_own_files_as_they_were_at_its_step(serve, run, tmp_path):
    script = """\
import client, os
client.ask("First.")
open("notes/draw", "w").write(os.urandom(8).hex())
client.ask("Second.")
client.ask(open("notes/draw").read())
"""
    folder = write(tmp_path / "agent", {"agent.py": script, "client.py": CLIENT, "notes/draw": "", "unused.txt": ""})
    server = serve()
    made = run(agent_dir=folder, command="python agent.py")
    (attempt,) = made.attempts()
    changes = [[change.path for change in state.changes] for state in made.timeline(attempt).steps]
    assert changes == [["/tmp/agent-dir/notes/draw"], [], []]

    (branch,) = hab.branch(made, attempt, step=2, out=tmp_path / "branch").attempts()
    assert not branch.metadata.get("not_restored")
    assert [each.prompt for each in server.requests[3:]] == [each.prompt for each in server.requests[1:3]]


NODE_PARENT = """\
import { execFile, execFileSync } from "node:child_process";
import { promisify } from "node:util";
execFileSync("python3", ["-c", "import mine"], { env: {} });
await promisify(execFile)("python3", ["-c", "import mine"], { env: {} });
if (execFileSync("node", ["-p", "process.execPath"], { env: {} }) != `${process.execPath}\\n`) throw "Another Node.";
"""


def test_a_job_file_runs_folders_beside_other_agents_and_the_terminal_says_why_one_broke(serve, tmp_path):
    quiet = "fetch('https://search.invalid/').catch(() => { console.error('No luck.'); process.exit(1) })"
    folder = write(tmp_path / "agent", {"quiet.mjs": NODE_PARENT + quiet, "lacking.mjs": "import 'left-pad'"})
    kwargs = [{"harness": "folder", "agent_dir": "agent", "command": f"node {name}"} for name in sorted(names(folder))]
    write(folder, {"pyproject.toml": "", "src/mine.py": ""})
    agents = [{"import_path": "hab_harbor:Agent", "kwargs": each} for each in [*kwargs, {"harness": "bash-loop"}]]
    write(tmp_path, {"job.json": json.dumps({"agents": agents})})
    serve()
    flags = ["--model=openai/m", "--source=sample", "--limit=1", "--concurrency=1", "--out=run"]
    done = commands.hab("run", "-c", "job.json", *flags, cwd=tmp_path, expect=1)

    assert "The agent needs left-pad, which is missing." in done.stderr and "ERR_MODULE_NOT_FOUND" in done.stderr
    assert "The agent tried to reach search.invalid." in done.stderr and "No luck." in done.stderr
    assert [line["status"] for line in commands.ledger(tmp_path / "run")] == ["error", "error", "scored"]


def test_the_guides_agent_does_a_harbor_task_whose_verifier_sees_only_its_work(serve, run, tmp_path):
    (code,) = re.findall(r"(?s)```python\n(# agent.py.*?)```", (DOCS / "guides/run-your-agent.md").read_text())
    files = {"agent.py": code, "out.txt": "stale", "requirements.txt": (AGENTS / "plain/requirements.txt").read_text()}
    task = {
        "instruction.md": "Write hi to out.txt.",
        "task.toml": '[environment]\nnetwork_mode = "no-network"',
        "environment/Dockerfile": "FROM python:3.12-slim\nWORKDIR /app",
        "tests/test.sh": '#!/bin/bash\n[ "$(cat /app/*)" = hi ] && echo 1 >/logs/verifier/reward.txt',
    }
    serve([Say("echo hi >out.txt")])
    given = {"suite": "harbor", "source": write(tmp_path / "tasks/greet", task).parent}
    made = run(agent_dir=write(tmp_path / "agent", files), command="python agent.py", **given)
    assert [(each.passed, each.error) for each in made.attempts()] == [(True, None)]


def test_the_runs_own_source_is_not_copied_with_the_folder(serve, tmp_path):
    template = Path(hab.__file__).parents[2] / "plugins/hab_cli/templates/source/__package__/data"
    folder = write(tmp_path / "agent", {"agent.sh": "true"})
    shutil.copytree(template, folder / "ward")
    (folder / "ward/qrels.txt").rename(folder / "ward/qrels2026.txt")
    serve()
    made = hab.run(
        agent_dir=folder, command="true", model="openai/m", source=folder / "ward", limit=1, out=tmp_path / "r"
    )
    assert {Path(name).name for name in names(made.path / "options")} == {"agent.sh"}


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"agent_dir": "."}, "has no command"),
        ({"command": "true"}, "has no folder"),
        ({"agent_dir": "nowhere", "command": "true"}, "nowhere is not a folder"),
    ],
)
def test_a_missing_flag_or_folder_is_named(run, given, told):
    with pytest.raises(hab.HabError, match=told):
        run(**given)
