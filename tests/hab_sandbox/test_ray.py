"""`--sandbox ray` on a real cluster: a head with no CPUs, and two workers with room for two attempts each."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import attrs
import pytest

import hab
from hab.testing import Call, Say, ScriptedModel
from hab_harbor.runner import RayRunner
from hab_sandbox.ray import connect
from support import commands
from support.folders import wheel, write
from support.matching import grades, write_source
from support.noisy import COMMANDS, NoisyAgent
from support.ray_cluster import RayCluster
from support.sandboxes import ANSWER, GOLD, command_lines, foreign, is_running, job, render
from support.suites import plain_judge

pytestmark = pytest.mark.slow

RUNNER = RayRunner()
MODEL = "anthropic/claude-sonnet-5-5"


@pytest.fixture(scope="module")
def cluster():
    with RayCluster(workers=2, cpus=1, memory_mb=4096) as started, pytest.MonkeyPatch.context() as patch:
        for name, value in started.env.items():
            patch.setenv(name, value)
        try:
            yield started
        finally:
            if ray := sys.modules.get("ray"):
                ray.shutdown()
    wait_until(lambda: not is_running(started.env["RAY_TMPDIR"]))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def all_cpus_are_free():
    connect()
    ray = sys.modules["ray"]
    return ray.available_resources().get("CPU") == ray.cluster_resources().get("CPU")


def gold_of(run):
    return hab.Run(run).task(next((run / "tasks").iterdir()).name).private("gold.txt").decode()


def test_a_noisy_attempt_from_this_machine_is_branched_and_replayed_on_a_node(cluster, tmp_path, monkeypatch):
    with ScriptedModel(agent := NoisyAgent(0, 8, 6, COMMANDS[11:15])) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness="bash-loop", model=MODEL, source="sample", limit=1, out=tmp_path / "run")
        agent.is_branch = True
        new = hab.branch(run, next(run.attempts()), step=6, sandbox="ray", out=tmp_path / "branch")
    (note,) = next(new.attempts()).metadata["not_restored"]
    assert agent.faults_of_branch() == [] and "was bubblewrap, and is ray" in note
    (result,) = hab.replay(new, out=tmp_path / "again")
    assert result.result in ("unconfirmed", "disputed") and 6 not in {each.step for each in result.differences}


def test_harnesses_get_the_same_verdicts_as_locally_and_no_key_leaves_the_driver(cluster, tmp_path, monkeypatch):
    seen_on_nodes = []

    def verdicts(sandbox):
        run, started = tmp_path / sandbox, {}

        def script(request):
            if request.turn:
                return Say("Done.")
            is_first = started.setdefault(tuple(request.tools), request) is request
            seen_on_nodes.extend(environments_of(cluster))
            return Call("bash", {"command": f"echo '{gold_of(run) if is_first else 'NCT0'}' >$HAB_ANSWER_PATH"})

        with ScriptedModel(script) as model:
            for name, value in model.env.items():
                monkeypatch.setenv(name, value)
            harnesses = ["bash-loop", "pi", "oracle"]
            hab.run(harness=harnesses, model=MODEL, source="sample", limit=1, attempts=2, sandbox=sandbox, out=run)
        assert not any(model.key.encode() in seen for seen in seen_on_nodes)
        assert {line["metadata"]["sandbox"] for line in commands.ledger(run)} == {sandbox}
        return sorted((line["harness"], line["passed"]) for line in commands.ledger(run))

    expected = [("bash-loop", False), ("bash-loop", True), ("oracle", True), ("oracle", True)]
    assert verdicts("ray") == verdicts("bubblewrap") == [*expected, ("pi", False), ("pi", True)]
    assert any(seen.startswith(b"ray::Worker") for seen in seen_on_nodes)


def test_a_folder_and_its_packages_reach_a_node(cluster, tmp_path, monkeypatch):
    script = "python -c 'import vendored' && curl -s $MODEL_URL/chat/completions -H \"x-api-key: $MODEL_TOKEN\" -d @ask"
    ask = '{"model": "m", "messages": [{"role": "user", "content": "Hello."}]}'
    folder = write(tmp_path / "agent", {"ask": ask, "requirements.txt": "vendored-1.0-py3-none-any.whl"})
    wheel(folder, "vendored", "")
    with ScriptedModel([Say("From afar.")]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        given = {"agent_dir": folder, "command": f"{script} >$HAB_ANSWER_PATH", "model": "openai/m"}
        run = hab.run(**given, source="sample", limit=1, sandbox="ray", out=tmp_path / "run")
    (attempt,) = run.attempts()
    assert attempt.stop_reason == "completed" and b"From afar." in run.submission(attempt).answer


def test_restricted_data_reaches_the_sandbox_but_not_a_nodes_disk(cluster, tmp_path):
    source = write_source(tmp_path / "ward", {"1": grades(3, 3)}, notes={"1": "Mrs Zyxomma has gout."})
    run = hab.run(harness="bm25", source=source, sandbox="ray", out=tmp_path / "run")
    assert [(attempt.passed, attempt.metrics["n_predicted"]) for attempt in run.attempts()] == [(True, 6)]
    notes = (path.read_text() for cache in cluster.workers for path in Path(cache).rglob("topic.txt"))
    assert not any("Zyxomma" in note for note in notes)


def environments_of(cluster):
    """The command and variables of each process that a worker's raylet has started."""
    for pid in (pid for cache in cluster.workers for pid in cluster.processes(cache)):
        try:
            yield Path(f"/proc/{pid}/cmdline").read_bytes() + Path(f"/proc/{pid}/environ").read_bytes()
        except OSError:
            continue


def test_attempts_wait_for_resources_and_files_are_sent_once_to_each_node(cluster, tmp_path, monkeypatch):
    connect()
    from hab_sandbox.ray.node import Node

    monkeypatch.setenv("HAB_HOME", str(tmp_path / "drivers-cache"))
    big = os.urandom(5 << 20)
    task = render(tmp_path, inputs={"big": big}, packages=("six==1.17.0",))
    toolkit = hab.Toolkit("greeter", "1", lambda folder, machine: (folder / "hello").write_text(machine))
    call, unpacked, running, most, caches = Node.call, [], set(), [], set()

    async def spy(node, method, *arguments):
        if method == "unpack":
            unpacked.append((node.name, arguments[1]))
        return await call(node, method, *arguments)

    async def six():
        four_at_once = asyncio.Event()

        async def drive(sandbox):
            running.add(sandbox)
            most.append(len(running))
            if len(running) == 4:
                four_at_once.set()
            await asyncio.wait_for(four_at_once.wait(), 120)
            uses_them = "test -s /opt/hab/greeter/hello && python3 -c 'import six'"
            mounts = (await sandbox.run(f"{uses_them} && cat /proc/self/mountinfo")).text
            caches.update(cache for cache in cluster.workers if cache.name in mounts)
            assert "drivers-cache" not in mounts
            assert await sandbox.get("data/big") == big
            await sandbox.put(ANSWER, GOLD)
            running.remove(sandbox)
            return True

        jobs = [job(task, drive, sandbox="ray", toolkits=[toolkit]) for _ in range(6)]
        return await asyncio.gather(*map(RUNNER.execute, jobs))

    monkeypatch.setattr(Node, "call", spy)

    assert [execution.failure or execution.verified.reward for execution in asyncio.run(six())] == [1] * 6
    assert max(most) == 4
    assert caches == set(cluster.workers)
    assert len(unpacked) == len(set(unpacked)) == 2 * 3
    wait_until(all_cpus_are_free)


def test_files_and_commands_are_encrypted_and_no_other_process_is_admitted(cluster, tmp_path, monkeypatch):
    connect()
    from hab_sandbox.ray import tls
    from hab_sandbox.ray.node import Node

    word, call, through_ray, on_the_wire, intruders_got = uuid.uuid4().hex, Node.call, [], bytearray(), []

    async def record(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                on_the_wire.extend(data)
                writer.write(data)
        writer.close()

    async def intrude(driver):
        """With a key of its own, which is not the node's."""
        settings = tls.context(driver.certificate, is_server=False)
        with suppress(ssl.SSLError, ConnectionError):
            reader, writer = await asyncio.open_connection(driver.host, driver.port, ssl=settings)
            intruders_got.append(await reader.read(1))
            writer.close()

    async def tapped(node, method, *arguments):
        through_ray.append(repr(arguments))
        if method == "find":
            return await call(node, method, *arguments)
        driver, argument = arguments
        await intrude(driver)

        async def relay(reader, writer):
            far_reader, far_writer = await asyncio.open_connection(driver.host, driver.port)
            await asyncio.gather(record(reader, far_writer), record(far_reader, writer))

        async with await asyncio.start_server(relay, "127.0.0.1", 0) as tap:
            return await call(node, method, attrs.evolve(driver, port=tap.sockets[0].getsockname()[1]), argument)

    async def drive(sandbox):
        assert (await sandbox.run(f"grep -m1 {word} data/note")).text == f"{word}\n"
        await sandbox.put(ANSWER, GOLD)
        return True

    monkeypatch.setattr(Node, "call", tapped)
    note = f"{word}\n".encode() * 10_000
    execution = asyncio.run(RUNNER.execute(job(render(tmp_path, inputs={"note": note}), drive, sandbox="ray")))

    assert (execution.failure or execution.verified.reward) == 1
    assert len(on_the_wire) > len(note) and word.encode() not in on_the_wire and GOLD not in on_the_wire
    assert word not in "".join(through_ray) and not any(intruders_got)


def test_a_cluster_that_needs_no_token_is_refused_whether_or_not_the_driver_has_one(tmp_path):
    flags = ["--harness=oracle", "--source=sample", "--sandbox=ray", "--out", tmp_path / "run"]
    with RayCluster(workers=0, auth_mode="disabled") as started:
        for mode, complaint in (("token", "takes work without a token"), ("disabled", "token is turned off")):
            assert complaint in commands.hab("run", *flags, env=started.env | {"RAY_AUTH_MODE": mode}, expect=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_suites_service_answers_from_the_driver(cluster, tmp_path, monkeypatch):
    def script(request):
        if not request.tools:
            return plain_judge(request)
        return Say("Done.") if request.turn else Call("bash", {"command": "patient commit Migraine 'A triptan.'"})

    with ScriptedModel(script) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        run = hab.run(harness="bash-loop", model=MODEL, suite="encounters", limit=1, sandbox="ray", out=tmp_path / "a")

    [attempt] = run.attempts()
    assert attempt.status == "scored"
    assert len(run.submission(attempt).exchanges) == 1


def test_a_verified_outcome_is_recovered(cluster, tmp_path):
    async def drive(sandbox):
        await sandbox.put(ANSWER, GOLD)
        return True

    made = job(render(tmp_path), drive, sandbox="ray")
    execution = asyncio.run(RUNNER.execute(made))

    assert (execution.answer, execution.verified.reward) == (GOLD, 1)
    assert RUNNER.recover(made.folder, made.attempt_id, made.task) == execution


def test_cancelling_at_any_moment_releases_the_reservation_and_the_sandbox(cluster, tmp_path):
    task, marker = render(tmp_path), f"1000.{uuid.uuid4().int}"

    async def drive(sandbox):
        await sandbox.run(f"setsid sleep {marker} &")
        return True

    async def cancel_sooner_and_later():
        for delay in range(40):  # While Ray is granting the place.
            running = asyncio.create_task(RUNNER.execute(job(task, drive, sandbox="ray")))
            await asyncio.sleep(delay % 4 / 1000)
            running.cancel()
            await asyncio.wait([running])
        delay = 0.02
        while True:
            running = asyncio.create_task(RUNNER.execute(job(task, drive, sandbox="ray")))
            await asyncio.sleep(delay)
            running.cancel()
            await asyncio.wait([running])
            if not running.cancelled():
                return running.result()
            delay = delay * 1.6 + 0.02

    assert asyncio.run(cancel_sooner_and_later()).verified.reward == 0
    wait_until(all_cpus_are_free)
    wait_until(lambda: not any(cache.name in line for cache in cluster.workers for line in command_lines()))


def test_a_task_that_no_node_can_hold_is_refused_before_the_run(cluster, tmp_path, monkeypatch):
    task = render(tmp_path, memory_mb=5000)

    with pytest.raises(hab.HabError, match=r"riddle, which needs 0.25 CPUs and 5,000 MB.*have 1 CPUs and 4,096 MB"):
        RUNNER.choose_sandbox("ray", {}, [task])
    with pytest.raises(hab.HabError, match="needs 2 CPUs and 512 MB"):
        RUNNER.choose_sandbox("ray", {"override_cpus": "2", "override_memory_mb": "512"}, [task])
    assert RUNNER.choose_sandbox(None, {"override_memory_mb": "512"}, [task]).name == "ray"
    with pytest.raises(hab.HabError, match="needs a container"):
        RUNNER.choose_sandbox("ray", {}, [foreign(tmp_path, "FROM alpine\n")])
    with pytest.raises(hab.HabError, match="6,144 MB"):
        RUNNER.choose_sandbox("ray", {}, [foreign(tmp_path, config='[environment]\nmemory = "6G"')])

    # The same during a run, as when the only large node has been lost.
    monkeypatch.setattr("hab_sandbox.ray.cluster._CHECK_EVERY_SEC", 0.05)
    monkeypatch.setattr("hab_sandbox.ray.cluster._NO_NODE_SEC", 0.1)
    failure = asyncio.run(RUNNER.execute(job(task, None, sandbox="ray"))).failure
    assert (failure.kind, failure.message[:7]) == ("sandbox", "No node")


def test_the_doctor_checks_the_seal_on_a_node(cluster):
    checks = {check.name: check for check in hab.registry().checks("ray")}

    assert [checks[name].ok for name in ("sandbox", "seal", "ray")] == [True] * 3
    assert "2 nodes take sandboxes, with 2 CPUs and 8,192 MB" in checks["ray"].detail


def test_a_node_with_other_code_is_refused(cluster, monkeypatch):
    [node, _] = connect().checked_nodes()
    monkeypatch.setattr("hab_sandbox.ray.node.code_digest", lambda: "other")

    with pytest.raises(hab.HabError, match=r"has another version of hab\. Install the same"):
        node.check()


def test_a_killed_driver_leaves_nothing_and_a_lost_worker_is_an_error_that_is_retried(cluster, tmp_path):
    run, marker, stuck = tmp_path / "run", f"1000.{uuid.uuid4().int}", threading.Event()

    def script(request):
        if request.turn:
            return Say("Done.")
        answer = f"echo '{gold_of(run)}' >$HAB_ANSWER_PATH"
        return Call("bash", {"command": f"sleep {marker}" if stuck.is_set() else answer})

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*commands.HAB, *arguments], env=os.environ | model.env, **pipes)

    stuck.set()
    with ScriptedModel(script) as model:
        flags = ["--harness=bash-loop", f"--model={MODEL}", "--source=sample", "--limit=1", "--sandbox=ray"]
        with start("run", *flags, "--out", run) as driver:
            wait_until(lambda: is_running(marker) or driver.poll() is not None)
            driver.kill()
        wait_until(lambda: not is_running(marker) and all_cpus_are_free())

        with start("resume", run) as driver:
            wait_until(lambda: is_running(marker) or driver.poll() is not None)
            stuck.clear()
            [busy] = {cache for cache in cluster.workers for line in command_lines() if cache.name in line}
            cluster.kill_worker(busy)
            summary, printed = driver.communicate(timeout=200)

    assert driver.returncode == 0, printed
    assert "raylet" not in summary
    killed, lost, retried = commands.ledger(run)
    assert (killed["error"]["kind"], lost["error"]["kind"], lost["passed"]) == ("interrupted", "sandbox", None)
    assert "Ray node" in lost["error"]["message"]
    assert retried["passed"] is True
    assert not is_running(marker)


@pytest.mark.parametrize(
    ("address", "complaint"),
    [
        ("", "RAY_ADDRESS is not set"),
        ("local", "neither HOST:PORT nor auto"),
        ("ray://127.0.0.1:{port}", "neither HOST:PORT nor auto"),
        ("127.0.0.1:{port}", "No Ray cluster answers at 127.0.0.1"),
    ],
)
def test_a_bad_address_is_refused_at_once(cluster, monkeypatch, address, complaint):
    monkeypatch.setattr("hab_sandbox.ray.cluster.Cluster._joined", None)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address.format(port=unused.getsockname()[1]))
        with pytest.raises(hab.HabError, match=complaint):
            RUNNER.choose_sandbox("ray", {}, [])


def test_without_ray_the_extra_is_named(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)

    with pytest.raises(hab.HabError, match=r"pip install '\.\[ray\]'"):
        RUNNER.choose_sandbox("ray", {}, [])
