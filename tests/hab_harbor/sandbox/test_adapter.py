"""What `hab.Sandbox` promises, over bubblewrap's socket and over the relay that every other environment uses."""

import asyncio
import functools
import hashlib
import os
import shlex
from contextlib import nullcontext

import pytest
from harbor.models.task.config import NetworkPolicy

import hab
from hab_harbor.sandbox.relay import Relay
from support.sandboxes import ANSWER, GOLD, ONLY_INSIDE, attempt, render

pytestmark = pytest.mark.slow

CLIENT = """import hashlib, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    server.sendall(b"x" * int(sys.argv[2])); server.shutdown(socket.SHUT_WR)
    print(hashlib.sha256(server.makefile("rb").read()).hexdigest())"""


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return render(tmp_path_factory.mktemp("sandbox"))


@pytest.fixture(params=["socket", "exec"])
def inside(request, task):
    return functools.partial(attempt, task, relay=request.param)


async def shouting_server():
    async def shout(reader, writer):
        writer.write((await reader.read()).upper())
        await writer.drain()
        writer.close()

    server = await asyncio.start_server(shout, "127.0.0.1", 0)
    return server, server.sockets[0].getsockname()[1]


async def is_shouted_at(sandbox, port, size):
    output = await sandbox.run(f"python3 -S -c {shlex.quote(CLIENT)} {port} {size}", timeout_sec=60)
    return output.text.strip() == hashlib.sha256(b"X" * size).hexdigest()


def test_commands(inside):
    async def agent(sandbox):
        assert await sandbox.run("echo out; echo err >&2; exit 3") == hab.Output("out\nerr\n", 3)
        assert (await sandbox.run("pwd; cat data/note.txt")).text == "/workspace\na note"
        assert (await sandbox.run('echo "$A" $HAB_ANSWER_PATH', env={"A": "a 'b'"})).text == f"a 'b' {ANSWER}\n"
        assert await sandbox.run("cat; read line") == hab.Output("", 1)
        assert (await sandbox.run(r"printf 'a\xff\x00é'")).text == "a\ufffd\0é"
        assert (await sandbox.run("kill -TERM $$")).exit_code == 143
        assert (await sandbox.run(f"wc -c <<'E'\n{'x' * 200_000}\nE")).text == "200001\n"
        assert (await sandbox.run("echo \0")).exit_code == 126
        assert (await sandbox.run("echo \ud83d")).text == "?\n"

    inside(agent)


def test_python_prints_a_set_in_the_same_order_each_time(inside):
    async def work(sandbox):
        printed = {(await sandbox.run("python3 -S -c 'print({*map(str, range(50))})'")).text for _ in range(2)}
        assert [text[0] for text in printed] == ["{"]

    inside(work)


def test_long_output_keeps_its_two_ends(inside):
    async def agent(sandbox):
        output = await sandbox.run("printf start; head -c 300000000 /dev/zero; printf end", max_bytes=100)
        assert output.omitted == 300_000_008 - 100
        assert output.text.replace("\0", "") == f"start\n[... {output.omitted} bytes omitted ...]\nend"

    inside(agent)


def test_time_limits_and_the_background(inside):
    async def agent(sandbox):
        late = await sandbox.run("echo begun; trap '' TERM; timeout 900 sleep 901", timeout_sec=1)
        assert (late.text, late.timed_out) == ("begun\n", True)
        assert (await sandbox.run("yes", timeout_sec=0.2, max_bytes=10)).timed_out

        chatter = "until [ -e go ]; do echo noise; sleep 0.02; done; echo noise; touch survived"
        assert not (await sandbox.run(f"({chatter}) &", timeout_sec=60)).timed_out
        assert not (await sandbox.run("touch go; until [ -e survived ]; do sleep 0.02; done", timeout_sec=60)).timed_out

        abandoned = asyncio.create_task(sandbox.run("touch waiting; sleep 902"))
        await sandbox.run("until [ -e waiting ]; do sleep 0.02; done", timeout_sec=60)
        abandoned.cancel()
        gone = "while grep -qa 'sleep.90[12]' /proc/*/cmdline; do sleep 0.02; done"
        assert not (await sandbox.run(gone, timeout_sec=60)).timed_out

    inside(agent)


def test_streams(inside):
    async def agent(sandbox):
        lines, first = [], asyncio.Event()

        def on_line(line):
            lines.append(line)
            first.set()

        script = "echo one; until [ -e go ]; do sleep 0.02; done; echo forged >/proc/$$/fd/1; "
        script += "head -c 3000000 /dev/zero | tr '\\0' x; printf '\\n\\nlast'"
        streaming = asyncio.create_task(sandbox.stream(script, on_line, timeout_sec=60))
        await first.wait()
        await sandbox.put("go", b"")
        assert "No such device" in (await streaming).text
        assert lines == ["one", "x" * 3_000_000, "", "last"]

        with pytest.raises(ZeroDivisionError):
            await sandbox.stream("yes", lambda line: 1 / 0)
        assert (await sandbox.run("echo alive")).text == "alive\n"

    inside(agent)


def test_files(inside):
    async def agent(sandbox):
        data = os.urandom(100_000)
        await sandbox.put("/tmp/new/folder/data", data)
        await sandbox.put("/tmp/.hab/bin/greet", b"#!/bin/sh\necho hello", executable=True)
        assert (await sandbox.run("greet; mkfifo /tmp/pipe; ln -s new/folder/data /tmp/link")).text == "hello\n"

        assert await sandbox.get("/tmp/new/folder/data") == data
        assert await sandbox.get("/tmp/new/folder/data", max_bytes=len(data) - 1) is None
        unusable = ["/tmp/absent", "/tmp/pipe", "/tmp/link", "/tmp/new", "/dev/zero"]
        assert await asyncio.gather(*map(sandbox.get, unusable)) == [None] * 5
        await sandbox.put("/tmp/pipe", b"")
        assert await sandbox.get("/tmp/pipe") == b""
        with pytest.raises(IsADirectoryError):
            await sandbox.put("/tmp/new", b"")

    inside(agent)


def test_only_an_exposed_server_is_reachable(inside):
    async def agent(sandbox):
        (exposed, port), (private, private_port) = await shouting_server(), await shouting_server()
        async with exposed, private:
            inner = await sandbox.expose(port)
            assert all(await asyncio.gather(*(is_shouted_at(sandbox, inner, size) for size in (0, 5, 200_000))))
            assert private_port == inner or not await is_shouted_at(sandbox, private_port, 5)

    inside(agent)


def test_killing_every_process_is_the_agents_own_result(inside):
    async def agent(sandbox):
        server, port = await shouting_server()
        async with server:
            inner = await sandbox.expose(port)
            await sandbox.put(ANSWER, GOLD)
            await sandbox.run(f"{ONLY_INSIDE} kill -INT 1; kill -STOP 1; kill -9 1; kill -9 -1", timeout_sec=60)
            assert await is_shouted_at(sandbox, inner, 5)

    assert inside(agent).verified.reward == 1


@pytest.mark.parametrize(("answer", "reward"), [(GOLD, 1), (None, 0)])
def test_removing_python_from_a_container_ends_the_agent_and_its_answer_is_scored(task, answer, reward):
    async def agent(sandbox):
        if answer:
            await sandbox.put(ANSWER, answer)
        # Bubblewrap's python3 is read-only, so a failing script earlier on the PATH simulates its removal.
        with pytest.raises(hab.Stop, match="killed"):
            await sandbox.put("/usr/local/sbin/python3", b"#!/bin/sh\nexit 127", executable=True)
            await sandbox.run("true")

    assert attempt(task, agent, relay="exec").verified.reward == reward


def test_the_answer_is_taken_once_nothing_can_change_it(inside):
    async def agent(sandbox):
        scribble = f"while :; do echo $RANDOM >>{ANSWER}; sleep 0.001; done"
        await sandbox.run(f"echo >{ANSWER}; setsid bash -c '{scribble}' &")
        original = sandbox.finish

        async def finish():
            answer = await original()
            await asyncio.sleep(0.2)
            assert await sandbox.get(ANSWER) == answer
            return answer

        sandbox.finish = finish

    execution = inside(agent)
    assert execution.verified.metrics == {"read": hashlib.sha256(execution.answer).hexdigest()}


@pytest.mark.parametrize("network", ["public", "no-network"])
def test_an_image_without_python_gets_one_if_it_has_a_network(task, network):
    async def without_python(environment):
        # Bubblewrap stands in for the image, and a script for its package manager.
        await environment.channel.put(
            "/tmp/bin/apt-get", b"#!/bin/sh\nln -sf /usr/local/bin/python3 /tmp/bin", executable=True
        )
        await environment.exec("ln -s $(command -v ln) /tmp/bin")
        environment._network_policy = NetworkPolicy(network_mode=network)
        with environment.scoped_exec_env({"PATH": "/tmp/bin"}):
            relay = await Relay.start(environment)
            assert (await relay.channel.hello()).path == "/tmp/bin"
            await relay.stop(tell_guest=True)

    with nullcontext() if network == "public" else pytest.raises(hab.Fault, match="needs bash and python3"):
        attempt(task, lambda sandbox: sandbox.with_environment(without_python))


def test_the_relay_retries_a_command_that_failed_in_transit(task):
    async def agent(sandbox):
        async def make_flaky(environment):
            real, calls = environment.exec, iter(range(1000))

            async def flaky(*arguments, **options):
                result = await real(*arguments, **options)
                if next(calls) in (1, 2, 5):
                    raise ConnectionResetError
                return result

            environment.exec = flaky

        await sandbox.with_environment(make_flaky)
        for count in "123":
            assert (await sandbox.run("echo >>tally; wc -l <tally")).text == f"{count}\n"

    attempt(task, agent, relay="exec")
