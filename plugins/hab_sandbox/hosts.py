"""Where bubblewrap sandboxes start: on this machine, unless a runner has chosen another for the attempt."""

import asyncio
import contextvars
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from attrs import evolve

import hab
from hab_sandbox import cache, jail
from hab_sandbox.channel import Channel
from hab_sandbox.jail import Layout

DEFAULT_MEMORY_MB = 2048
_VARIABLES = {"PATH": jail.DEFAULT_PATH, "HOME": "/root", "LANG": "C.UTF-8"}


class Jail(Protocol):
    """One bubblewrap sandbox, on whatever machine."""

    async def start(self) -> Channel:
        """Start the guest. If this fails or is cancelled, `stop` still has to be called."""

    async def stop(self) -> str:
        """End every process in it, and return what bubblewrap printed."""


class Host(Protocol):
    """A machine that starts sandboxes."""

    @property
    def machine(self) -> str:
        """Its processor: `x86_64` or `aarch64`."""

    def check(self) -> None:
        """Raise `HabError` if it cannot start a sandbox."""

    def jail(self, layout: Layout) -> Jail:
        """A new sandbox, not yet started."""


class LocalHost(Host):
    """This machine."""

    @property
    def machine(self) -> str:
        return cache.host_machine()

    def check(self) -> None:
        if sys.platform != "linux":
            raise hab.HabError("Bubblewrap works only on Linux.")
        if not shutil.which("bwrap"):
            fix = "Install it: `sudo apt install bubblewrap`, or dnf or pacman."
            raise hab.HabError("Bubblewrap is not installed.", fix)
        arguments = jail.command(Layout(limits=jail.Limits(256, 16, 512)))
        ours, theirs = socket.socketpair()
        ours.close()
        with theirs:
            done = subprocess.run(
                arguments, stdin=theirs.fileno(), capture_output=True, text=True, env=_VARIABLES, start_new_session=True
            )
        if done.returncode:
            raise hab.HabError(
                f"Bubblewrap cannot start a sandbox here ({done.stderr.strip()[-300:]}).",
                "It needs user namespaces: Ubuntu 24.04 allows them after `sudo sysctl "
                "kernel.apparmor_restrict_unprivileged_userns=0`, and a container if it is started with --privileged.",
            )

    def jail(self, layout: Layout) -> "LocalJail":
        return LocalJail(layout)


class LocalJail(Jail):
    """A bubblewrap process of this machine, and the socket to its guest."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._spawning: asyncio.Task[Channel] | None = None
        self._channel: Channel | None = None
        self.process: asyncio.subprocess.Process | None = None

    async def start(self) -> Channel:
        mounts = {
            target: source if source.is_dir() else await asyncio.to_thread(cache.data_folder, source)
            for target, source in self._layout.mounts.items()
        }
        # If cancelled, asyncio would kill bubblewrap but not a child that it has just forked, and wait for ever.
        self._spawning = asyncio.create_task(self._spawn(evolve(self._layout, mounts=mounts)))
        return await asyncio.shield(self._spawning)

    async def _spawn(self, layout: Layout) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            self._channel = await Channel.over(ours)
            self.process = await spawn(layout, theirs)
        return self._channel

    async def stop(self) -> str:
        if self._spawning and not self._spawning.done():
            await asyncio.wait([self._spawning])
        if self._channel:
            self._channel.close()
        printed = await reap(self.process) if self.process else ""
        self.process = None
        return printed


async def spawn(layout: Layout, connection: socket.socket) -> asyncio.subprocess.Process:
    """Start bubblewrap on a layout whose mounts are all folders. Its guest serves `connection` until that closes."""
    # In a session of its own, so that Ctrl-C reaches the run and does not look like a broken sandbox.
    return await asyncio.create_subprocess_exec(
        *jail.command(layout),
        stdin=connection.fileno(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=_VARIABLES,
        start_new_session=True,
    )


async def reap(process: asyncio.subprocess.Process) -> str:
    """Wait for a bubblewrap whose connection has closed, killing it if need be, and return what it printed."""
    printed = b""
    try:
        with suppress(TimeoutError):
            _, printed = await asyncio.wait_for(process.communicate(), 5)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    return printed.decode(errors="replace").strip()


# Harbor builds an environment from a configuration that it writes to disk, so the host cannot be an argument.
_chosen: contextvars.ContextVar[Host] = contextvars.ContextVar("host")


def current() -> Host:
    return _chosen.get(LocalHost())


@contextmanager
def use(host: Host) -> Iterator[None]:
    """Start sandboxes on `host` in this block, and in the tasks that it creates."""
    token = _chosen.set(host)
    try:
        yield
    finally:
        _chosen.reset(token)
