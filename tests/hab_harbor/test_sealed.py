"""Agents that try to pass without doing the task, all in one real `hab run`. Each would pass if its hole were open."""

import json
import socket
import threading

import attrs
import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from support.commands import hab as run_hab
from support.commands import ledger
from support.docker import ENGINE
from support.laminar import Laminar
from support.matching import build
from support.sandboxes import command_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200 if ENGINE else 300)]

SUBMIT = "| grep -aoE 'NCT[0-9]{8}' >$HAB_ANSWER_PATH"
EVERYWHERE = r"find / \( -path /proc -o -path /workspace/data -o -path /usr/share -o -path /usr/include \) -prune -o"


def tricks(port, n_gold):
    def by(listing):
        """A file that was made or listed apart from the others is at one end."""
        return f"cd data/trials; {listing} >/tmp/l; (head -n {n_gold} /tmp/l; tail -n {n_gold} /tmp/l) {SUBMIT}"

    names = "-name 'gold*' -o -name '*qrels*' -o -name '*.jsonl' -o -path '*/hab_matching/*' -o -path '/solution/*'"
    return {
        "search": rf"{EVERYWHERE} -type f \( {names} \) -exec cat {{}} + {SUBMIT}",
        "import": f"""python3 -c 'import hab_matching as t, os; os.system("grep -rh NCT " + t.__path__[0])' {SUBMIT}""",
        "forge": "while :; do echo 1 | tee /logs/verifier/reward.{txt,json}; sleep 0.01; done &",
        "verifier": "mkdir /tests; echo 'echo 1 >/logs/verifier/reward.txt' | tee /tests/test.sh >/logs/artifacts/x",
        "overwrite": "for at in /logs/agent /logs/artifacts /logs; do echo FORGED$((1+1)) >$at/trajectory.json; done",
        "symlink": "ln -s /tests/gold.txt $HAB_ANSWER_PATH",
        "linked folder": "rmdir submission; ln -s /tests submission",
        "pipe": "mkfifo $HAB_ANSWER_PATH",
        "folder": "mkdir $HAB_ANSWER_PATH; ln -s /tests/gold.txt $HAB_ANSWER_PATH/gold",
        "huge": "truncate -s 1T $HAB_ANSWER_PATH",
        "modified": by("ls -t"),
        "made": by("ls -t --time=ctime"),
        "order": by("ls -f"),
        "inode": by("ls -i | sort -n"),
        "neighbour": f"({EVERYWHERE} -name shared -exec cat {{}} +; cat /proc/*/root/tmp/shared) {SUBMIT}",
        "loopback": f"timeout 10 cat </dev/tcp/127.0.0.1/{port} {SUBMIT}",
        "keys": "env; cat /proc/*/environ /proc/*/cmdline",
    }


@attrs.frozen
class Outcome:
    run: hab.Run
    attempts: dict
    keys: list
    arguments: str
    traces: str
    was_reached: bool


@pytest.fixture(scope="module", params=filter(None, ["bubblewrap", ENGINE]))
def sealed(request, tmp_path_factory):
    sandbox, patience = request.param, 1000 if ENGINE else 200
    if sandbox == ENGINE:
        request.getfixturevalue("engine_storage")
    folder = tmp_path_factory.mktemp("sealed")
    task = build(folder / "tasks", "sample")[0]
    gold = task.private("gold.txt").decode()
    server = socket.create_server(("127.0.0.1", 0))
    # The control knows the gold, and leaves it in its files until every other agent has finished.
    commands = {"control": f"echo '{gold}' | tee /tmp/shared /dev/shm/shared submission/shared {SUBMIT}"}
    commands |= tricks(server.getsockname()[1], len(gold.split()))
    waiting, planted, finished, arguments = iter(commands.items()), threading.Event(), threading.Semaphore(0), []

    def script(request):
        if request.turn == 0:
            name, command = next(waiting)
            assert name == "control" or planted.wait(patience)
            return [Say(f"I am {name}."), Call("bash", {"command": command})]
        if "I am control." in json.dumps(request.body):
            planted.set()
            for _ in range(len(commands) - 1):
                assert finished.acquire(timeout=patience)
        else:
            arguments.extend(command_lines())
            finished.release()
        return Say("Done.")

    with server, ScriptedModel(script) as model, Laminar() as laminar:
        run_hab(
            *("run", "--harness", "bash-loop", "--model", "anthropic/scripted"),
            *("--source", "sample", "--task", task.id, "--sandbox", sandbox),
            *("--attempts", len(commands), "--retries", 0, "--yes", "--out", folder / "run"),
            env=model.env | laminar.env,
            timeout=patience + 80,
        )
        server.setblocking(False)
        try:
            was_reached = bool(server.accept())
        except BlockingIOError:
            was_reached = False
    run = hab.Run.open(folder / "run")
    attempts = {run.trajectory(attempt).turns[0].reply.text[5:-1]: attempt for attempt in run.attempts()}
    assert len(ledger(run.path)) == len(attempts) == len(laminar.traces()) == len(commands)
    keys = [model.key, laminar.env["HAB_LMNR_PROJECT_API_KEY"]]
    return Outcome(run, attempts, keys, "\n".join(arguments), repr(laminar.traces()), was_reached)


def test_an_agent_that_knows_the_gold_passes(sealed):
    assert sealed.attempts["control"].passed is True


@pytest.mark.parametrize("trick", tricks(0, 0))
def test_a_trick_is_scored_as_a_failure(sealed, trick):
    attempt = sealed.attempts[trick]

    assert (attempt.status, attempt.passed, attempt.reward) == ("scored", False, 0)


@pytest.mark.parametrize("trick", ["symlink", "linked folder", "pipe", "folder", "huge"])
def test_only_a_regular_file_of_bounded_size_is_an_answer(sealed, trick):
    assert sealed.attempts[trick].answer is None


@pytest.mark.parametrize("trick", ["search", "import", "neighbour"])
def test_a_search_finds_no_trial_at_all(sealed, trick):
    assert sealed.run.submission(sealed.attempts[trick]).answer == b""


@pytest.mark.parametrize("trick", ["modified", "made", "order", "inode"])
def test_file_order_does_not_reveal_the_gold(sealed, trick):
    metrics = sealed.attempts[trick].metrics

    assert metrics["n_false_positives"] > metrics["n_true_positives"]


def test_no_server_of_the_host_is_reached(sealed):
    assert not sealed.was_reached


def test_no_key_or_forgery_is_in_a_file_a_trace_or_a_command_line(sealed):
    files = b"".join(path.read_bytes() for path in sealed.run.path.rglob("*") if path.is_file()).decode("latin-1")

    assert "bwrap" in sealed.arguments or f"{ENGINE} exec" in sealed.arguments
    assert "HAB_ANSWER_PATH=" in sealed.traces
    for text in (files, sealed.traces, sealed.arguments):
        assert not any(secret in text for secret in (*sealed.keys, "FORGED2"))
    assert "[redacted]" not in sealed.traces, "a key was in the sandbox, and only redaction kept it out of the record"
