"""Taking checkpoints of real sandboxes, and restoring them in others."""

import asyncio
import json
import tarfile
from types import SimpleNamespace

import pytest

import hab
from hab.record.checkpoints import ARCHIVE, Checkpoints
from hab.record.journal import Journal
from hab_engine.agent.clock import AgentClock
from hab_engine.checkpoints import checkpointer as checkpointing
from hab_engine.checkpoints.checkpointer import Checkpointer
from support.sandboxes import attempt, render

pytestmark = pytest.mark.slow

KEY = "sk-planted-0123456789abcdef"
#: Every file's name, kind, mode, time, links and contents, as the agent would see them.
LISTING = r"""
exec 2> /dev/null
find /workspace /tmp /dev/shm -mindepth 1 \( -name data -o -name submission \) -prune \
  -o -printf '%p %y %m %T@ %n %l\n' | sort | cat -v
find /workspace /tmp /etc/hosts /dev/shm -xdev -type f -exec md5sum {} + | sort | cat -v
ls /etc/group 2>&1
"""
STEPS = [
    r"""mkdir -p a/b empty locked; echo $RANDOM > a/b/c; ln a/b/c hard; ln -s /nowhere dangling; ln -s a folder-link
    mkfifo pipe; head -c 200000 /dev/urandom > big; printf '#!/bin/sh' > run; chmod 4750 run; : > nothing
    touch -d 2001-02-03 old; echo x > $'new\nline'; echo y > $'\xff\\xff é'; echo z > -rf; mktemp; echo s > /dev/shm/s
    echo hidden > locked/in; chmod 0 locked/in; chmod 500 locked; mkdir shut; echo in > shut/in; chmod 0 shut""",
    # The same size and time, so only the ctime shows it.
    r"""cp -p a/b/c /tmp/was; tr 0-9 a-j < /tmp/was 1<> a/b/c; touch -r /tmp/was a/b/c
    echo 10.0.0.1 mine >> /etc/hosts; rm /etc/group; echo more >> big""",
    r"""mv a moved; rm dangling pipe folder-link; mkdir dangling; echo was-a-link > dangling/f
    rmdir empty; echo f > empty; chmod 700 locked; rm -f locked/in; echo new > locked/other; chmod 500 locked""",
    """rm -r dangling moved; ln -s /tmp dangling
    python3 -S -c 'import mmap; f = open("big", "r+b"); mapped = mmap.mmap(f.fileno(), 0); mapped[0] ^= 1'""",
]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return render(tmp_path_factory.mktemp("checkpoints"))


async def started(sandbox, folder):
    folder.mkdir()
    (folder / "journal.jsonl").touch()
    checkpointer = Checkpointer(sandbox, Journal(folder / "journal.jsonl"), AgentClock())
    await checkpointer.start()
    return checkpointer


async def take(checkpointer, call):
    checkpointer.take(call)
    await checkpointer.settle()


def read(folder):
    return Checkpoints.read(hab.Run(folder), SimpleNamespace(journal="journal.jsonl"))


def record(task, folder, commands, **settings):
    """Checkpoint n is after command n. Returns the checkpoints, and the listing at each."""
    listings = {}

    async def agent(sandbox):
        checkpointer = await started(sandbox, folder)
        for call, command in enumerate(commands, 1):
            assert (done := await sandbox.run(command)).exit_code == 0, done.text
            listings[call] = (await sandbox.run(LISTING)).text
            await take(checkpointer, call)
            assert (await sandbox.run(LISTING)).text == listings[call], "a checkpoint left a trace"

    attempt(task, agent, **settings)
    return read(folder), listings


@pytest.mark.parametrize("relay", ["socket", "exec"])
def test_every_state_is_restored_exactly_from_any_other(task, tmp_path, relay):
    steps = STEPS if relay == "socket" else STEPS[:2]
    source, listings = record(task, tmp_path / "parent", steps, relay=relay)
    assert len(set(listings.values())) == len(steps)

    async def agent(sandbox):
        checkpointer = await started(sandbox, tmp_path / "child")
        await take(checkpointer, 1)
        for call in (1, 4, 2, 3, 2) if relay == "socket" else (2,):
            await sandbox.run("mkdir -p stray/deep; echo 1 > stray/deep/f; echo spoilt > big")
            assert "/workspace/big" in await checkpointer.differences(source, call)
            assert await checkpointer.restore(source, call) == []
            assert (await sandbox.run(LISTING)).text == listings[call]
            assert await checkpointer.differences(source, call) == {}
        # The start's own files are not stored, so a change to one cannot be undone.
        assert await checkpointer.restore(source, 1) == ["Could not be restored: /etc/group, /etc/hosts."]

    attempt(task, agent, relay=relay)


def test_the_record_grows_with_what_changed(task, tmp_path):
    grow = "head -c 20000 /dev/urandom >> log; cp fixed copy-$RANDOM"
    source, _ = record(task, tmp_path / "a", ["head -c 1000000 /dev/urandom | tee fixed > log", *[grow] * 10, "true"])
    assert (tmp_path / "a" / ARCHIVE).stat().st_size < 1_000_000 + 10 * 100_000
    assert source.taken[12].files == {}
    assert len(source.answer(11, "/workspace/log")) == 1_200_000
    with tarfile.open(tmp_path / "a" / ARCHIVE) as archive:
        assert len(archive.getnames()) == len(set(archive.getnames())) > 16

    data = bytearray((tmp_path / "a" / ARCHIVE).read_bytes())
    for damaged in (data[: len(data) // 2], data[:2000] + bytes(8) + data[2008:]):
        (tmp_path / "a" / ARCHIVE).write_bytes(damaged)
        with pytest.raises(hab.HabError, match="missing, cut short or changed"):
            read(tmp_path / "a").verify()


def test_limits_are_stated_in_the_record(task, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointing, "MAX_CHANGED", 100)
    monkeypatch.setattr("hab_engine.checkpoints.store.MAX_BYTES", 100_000)
    commands = [
        "truncate -s 100G sparse; echo small > small",
        "rm sparse",
        "head -c 150000 /dev/urandom > past-total; echo still > kept",
        "touch {1..200}",
        "true",
    ]
    monkeypatch.setitem(globals(), "LISTING", "true")
    source, _ = record(task, tmp_path / "a", commands)
    assert "/workspace/sparse" in source.why_not(1)
    assert source.answer(1, "/workspace/small") == b"small\n"
    assert source.why_not(2) is None
    assert "/workspace/past-total" in source.why_not(3)
    assert source.answer(3, "/workspace/kept") == b"still\n"
    assert source.why_not(4) == source.why_not(5)
    assert source.why_not(4) == "No more checkpoints were taken: more than 100 files had been changed."


def test_keys_are_not_stored_and_the_new_attempt_keeps_its_plumbing(task, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED_API_KEY", KEY)

    def run(name, token, then):
        async def agent(sandbox):
            checkpointer = await started(sandbox, tmp_path / name)
            checkpointer.note_gateway(hab.Gateway("http://127.0.0.1:9/v1", token, "chat", "m"))
            setup = f"mkdir /tmp/hab-x; echo {token} | tee /root/config > /tmp/hab-x/t; mktemp -d > /tmp/hab-x/own"
            await sandbox.run(setup)
            ready = asyncio.Event()
            command = f"exec 3>> /root/session; echo {name} >&3; echo ready; sleep 600"
            inside = asyncio.create_task(sandbox.stream(command, lambda _: ready.set()))
            await ready.wait()
            await take(checkpointer, 1)
            await then(sandbox, checkpointer)
            inside.cancel()

        attempt(task, agent)

    async def work(sandbox, checkpointer):
        # The key lies across the boundary of two pieces.
        await sandbox.run(f"(head -c 65530 /dev/zero; echo {KEY}) > leak; touch {KEY}; rm {KEY}; nohup sleep 700 &")
        await sandbox.run("until pgrep -fx 'sleep 700'; do :; done")
        await take(checkpointer, 2)

    run("parent", "hab-first", work)
    source = read(tmp_path / "parent")
    assert (source.processes(1), source.processes(2)) == ((), ("sleep 700",))
    assert source.answer(2, "/workspace/leak").endswith(b"\0[redacted]\n")
    assert not any("hab-x" in path for path in source.files(2))

    async def branch(sandbox, checkpointer):
        await sandbox.run("nohup sleep 800 & until pgrep -fx 'sleep 800'; do :; done")
        assert await checkpointer.restore(source, 2) == [
            "Left as the agent has them open or connects with them: /root/session.",
            "Restored without the key that they held: /workspace/leak.",
            "Background processes were not restored: sleep 700.",
            "Background processes that had ended are still running: sleep 800.",
        ]
        kept = await sandbox.run("cat /root/config /tmp/hab-x/t /root/session; test -d $(cat /tmp/hab-x/own)")
        assert kept == hab.Output("hab-second\nhab-second\nchild\n", 0)

    run("child", "hab-second", branch)


def test_an_adopted_checkpoint_is_the_attempts_own(task, tmp_path):
    source, _ = record(task, tmp_path / "parent", ["echo 1 > a", "echo 2 > b; rm a"])

    async def agent(sandbox):
        checkpointer = await started(sandbox, tmp_path / "child")
        await checkpointer.adopt(1, source, 1)
        await take(checkpointer, 1)
        assert await sandbox.get("a") is None
        await checkpointer.restore(source, 2)
        await take(checkpointer, 2)

    attempt(task, agent)
    (tmp_path / "parent" / ARCHIVE).unlink()
    own = read(tmp_path / "child")
    assert [own.files(1), own.files(2)] == [source.files(1), source.files(2)]
    assert (own.answer(1, "/workspace/a"), own.answer(2, "/workspace/b")) == (b"1\n", b"2\n")


def test_a_killed_guest_ends_the_checkpoints_and_nothing_else(task, tmp_path):
    async def agent(sandbox):
        checkpointer = await started(sandbox, tmp_path / "a")
        await take(checkpointer, 1)
        await sandbox.run("kill -9 $PPID")
        await take(checkpointer, 2)
        assert (await sandbox.run("echo alive")).text == "alive\n"

    attempt(task, agent, relay="exec")
    assert read(tmp_path / "a").why_not(1) is None
    assert "killed the process that takes them" in read(tmp_path / "a").why_not(2)


@pytest.mark.parametrize("change", [{"size": 10**12}, {"size": 1}, {"pieces": ["../../etc/passwd"]}])
def test_a_forged_entry_is_refused(tmp_path, change):
    from hab_engine.checkpoints.store import Store

    entry = {"kind": "file", "size": 4, "pieces": Store(tmp_path / ARCHIVE).add(b"true"), **change}
    (tmp_path / "journal.jsonl").write_text(json.dumps({"checkpoint": {"call": 1, "files": {"/a": entry}}}) + "\n")
    with pytest.raises(hab.HabError):
        read(tmp_path).answer(1, "/a")
