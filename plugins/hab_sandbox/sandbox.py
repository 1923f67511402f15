"""`hab.Sandbox` as requests to the guest."""

import posixpath
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

import hab
from hab_sandbox.channel import Channel, Hello, Killed

#: Where `hab run` puts the command of a suite's service.
_COMMANDS = "/tmp/.hab/bin"
_MAX_LINE_BYTES = 64 << 20
_KILLED = hab.Output("Killed\n", 137)


class GuestSandbox(hab.Sandbox):
    """A started sandbox, reached through a channel. `inherited` are the variables of the task's own environment."""

    def __init__(self, channel: Channel, answer_path: str | None, inherited: Mapping[str, str]) -> None:
        self._channel = channel
        self._born = 0
        self._answer_path = answer_path
        self._inherited = inherited
        # Otherwise Python prints a set in a different order each time, and a replay would not reproduce it.
        self._variables = {"PYTHONHASHSEED": inherited.get("PYTHONHASHSEED", "0")}
        self._variables |= {"HAB_ANSWER_PATH": answer_path} if answer_path else {}
        self._exposed: dict[int, int] = {}
        self._starved_earlier = 0.0
        self._watching: hab.Json | None = None

    async def prepare(self, toolkits: Sequence[hab.Toolkit]) -> Hello:
        """Greet the guest, put the toolkits on the PATH, and make the answer's folder."""
        hello = await self._channel.hello()
        self._born, path = hello.born, self._inherited.get("PATH", hello.path)
        self._variables["PATH"] = ":".join([_COMMANDS, *(f"{toolkit.path}/bin" for toolkit in toolkits), path])
        if self._answer_path:
            await self._channel.arrange(make=[posixpath.dirname(self._answer_path)])
        return hello

    async def run(
        self,
        command: str,
        *,
        timeout_sec: float | None = None,
        env: Mapping[str, str] | None = None,
        max_bytes: int = 1 << 20,
    ) -> hab.Output:
        return await self._run(command, timeout_sec, env, max_bytes, None)

    async def stream(
        self,
        command: str,
        on_line: Callable[[str], None],
        *,
        timeout_sec: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> hab.Output:
        unfinished = bytearray()

        def split(data: bytes) -> None:
            *lines, rest = data.split(b"\n")
            for line in lines:
                on_line((unfinished + line).decode(errors="replace"))
                unfinished.clear()
            unfinished.extend(rest[: _MAX_LINE_BYTES - len(unfinished)])

        output = await self._run(command, timeout_sec, env, 1 << 20, split)
        if unfinished:
            split(b"\n")
        return output

    async def put(self, path: str, data: bytes, *, executable: bool = False) -> None:
        await self._retry_if_killed(lambda channel: channel.put(path, data, executable=executable))

    async def get(self, path: str, *, max_bytes: int = 64 << 20) -> bytes | None:
        return await self._retry_if_killed(lambda channel: channel.get(path, max_bytes))

    async def expose(self, port: int) -> int:
        if port not in self._exposed:
            self._exposed[port] = await self._retry_if_killed(lambda channel: channel.expose(port))
        return self._exposed[port]

    async def watch_files(self, settings: hab.Json) -> None:
        await self._channel.about_files("watch_files", settings)
        self._watching = settings

    async def mark_start(self, own_paths: Sequence[str]) -> None:
        """Before the first model call: keep what is installed, and paths with these patterns, out of checkpoints."""
        with suppress(hab.HabError):  # The first checkpoint meets the same limit, and reports it.
            if self._watching:
                await self.watch_files({**self._watching, "skipped": "|".join([self._watching["skipped"], *own_paths])})

    async def changed_files(self, contents: IO[bytes], max_bytes: int) -> bytes:
        def keep(data: bytes) -> None:
            if contents.tell() + len(data) > max_bytes:
                raise hab.HabError("the sandbox sent more than was asked for")
            contents.write(data)

        result = await self._channel.about_files("changed_files", {}, on_data=keep)
        contents.seek(contents.tell() - result["description_bytes"])
        return contents.read()

    async def write_files(self, files: hab.Json, contents: bytes) -> None:
        await self._channel.about_files("write_files", {"files": files}, contents)

    def starved_sec(self) -> float:
        return self._starved_earlier + self._channel.starved_sec

    def worked_sec(self) -> float:
        return self._channel.worked_sec

    async def finish(self) -> bytes | None:
        """Kill the agent's processes, read its answer, and clear anything that could hang or mislead the verifier."""
        await self._retry_if_killed(lambda channel: channel.sweep(self._born))
        answer = await self.get(self._answer_path, max_bytes=hab.Task.MAX_ANSWER_BYTES) if self._answer_path else None
        emptied = ["/logs/agent", "/logs/verifier", *(["/logs/artifacts"] if self._answer_path else [])]
        unusable = [self._answer_path] if self._answer_path and answer is None else []
        await self._retry_if_killed(lambda channel: channel.arrange(remove=[*emptied, *unusable], make=emptied))
        return answer

    async def _run(
        self,
        command: str,
        timeout_sec: float | None,
        env: Mapping[str, str] | None,
        max_bytes: int,
        on_stdout: Callable[[bytes], None] | None,
    ) -> hab.Output:
        channel = await self._live_channel()
        try:
            done = await channel.run(
                command,
                env={**self._inherited, **self._variables, **(env or {})},
                timeout_sec=timeout_sec,
                max_bytes=max_bytes,
                merged=on_stdout is None,
                on_stdout=on_stdout,
            )
        except Killed:
            await self._live_channel()
            return _KILLED
        return hab.Output(done.stdout + done.stderr, done.exit_code, done.timed_out, done.omitted)

    async def _retry_if_killed[T](self, request: Callable[[Channel], Awaitable[T]]) -> T:
        try:
            return await request(await self._live_channel())
        except Killed:
            return await request(await self._live_channel())

    async def _live_channel(self) -> Channel:
        """Where an agent can kill the guest, a subclass starts another here and calls `_reconnect`."""
        return self._channel

    async def _reconnect(self, channel: Channel) -> None:
        self._starved_earlier, self._channel = self.starved_sec(), channel
        for host_port, inner_port in self._exposed.items():
            await channel.expose(host_port, inner_port)
