"""The caller's handle on one attempt."""

import asyncio
import functools
import weakref
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

import hab
from hab_env.engine_thread import EngineThread
from hab_env.episode_attempt import EpisodeAttempt, Result
from hab_env.messages import bare_call, read_conversation, read_reply, write_messages, write_tools
from hab_models import chat_messages as chat


class Episode:
    """One attempt at a task, in its own sandbox. Each method that waits has an async form, such as `acall`.

    A fault raises `hab.Fault`, at once and again from `finish`. An episode that is left without `finish` is abandoned:
    its sandbox is stopped, and it is recorded as cancelled.
    """

    def __init__(self, environment: object, engine: EngineThread, attempt: EpisodeAttempt) -> None:
        self._environment = environment  # It would close if nothing held it.
        self._engine, self._attempt = engine, attempt
        weakref.finalize(self, engine.abandon, attempt)

    @property
    def messages(self) -> list[chat.ChatMessage]:
        """The conversation so far, in OpenAI's chat format. It only grows, and each access returns a copy."""
        self._started().result()
        return write_messages(self._attempt.model.events)

    @property
    def tools(self) -> list[hab.Json]:
        """The `tools` of a chat request."""
        self._started().result()
        return write_tools(self._attempt.model.tools)

    @property
    def is_over(self) -> bool:
        """Whether it accepts no more calls, as after a reply that makes none, or at the limit on steps or time."""
        return self._attempt.is_over

    def step(self, reply: Any) -> list[chat.ChatMessage]:
        """Take the message that the model wrote when sent `messages` and `tools`, and run its tool calls.

        Returns the messages that answer it.
        """
        return write_messages(self._step(read_reply(reply)).result())

    def call(self, name: str, arguments: hab.Json | str) -> str:
        """Run one tool call, and return the text for the model. What the model wrote can be given to `finish`."""
        return self._step(bare_call(name, arguments), is_bare=True).result()[0].text

    def finish(
        self,
        messages: Sequence[Any] | None = None,
        *,
        tools: Sequence[hab.Json] | None = None,
        stop_reason: str = hab.Ending.COMPLETED,
    ) -> Result:
        """Stop the sandbox, then grade and record the episode. A second call gives the same result.

        `messages` is the whole conversation as your model saw it, which the record then holds, with `tools` if you
        offered others. `stop_reason` names a limit of your own, such as `max_tokens`.
        """
        return self._finish(messages, tools, stop_reason).result()

    def close(self) -> None:
        """Abandon the episode unless it is finished, and wait until its sandbox is gone."""
        self._engine.abandon(self._attempt)
        if not self._engine.is_inherited:
            self._attempt.result.exception()

    async def astep(self, reply: Any) -> list[chat.ChatMessage]:
        return write_messages(await asyncio.wrap_future(self._step(read_reply(reply))))

    async def acall(self, name: str, arguments: hab.Json | str) -> str:
        return (await asyncio.wrap_future(self._step(bare_call(name, arguments), is_bare=True)))[0].text

    async def afinish(
        self,
        messages: Sequence[Any] | None = None,
        *,
        tools: Sequence[hab.Json] | None = None,
        stop_reason: str = hab.Ending.COMPLETED,
    ) -> Result:
        return await asyncio.wrap_future(self._finish(messages, tools, stop_reason))

    async def aclose(self) -> None:
        self._engine.abandon(self._attempt)
        if not self._engine.is_inherited:
            await asyncio.gather(asyncio.wrap_future(self._attempt.result), return_exceptions=True)

    def __enter__(self) -> Self:
        try:
            self._started().result()
        except BaseException:
            self._engine.abandon(self._attempt)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        try:
            await asyncio.wrap_future(self._started())
        except BaseException:
            self._engine.abandon(self._attempt)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _started(self) -> Future[None]:
        self._engine.refuse_if_forked()
        return self._attempt.started

    def _step(self, reply: hab.Reply, *, is_bare: bool = False) -> Future[list[hab.ToolResult]]:
        return self._engine.submit(functools.partial(self._attempt.step, reply, is_bare=is_bare))

    def _finish(
        self, messages: Sequence[Any] | None, tools: Sequence[hab.Json] | None, stop_reason: str
    ) -> Future[Result]:
        given = read_conversation(messages, tools)
        if not self._attempt.result.done():
            self._engine.submit(functools.partial(self._attempt.finish, given, str(stop_reason)))
        return self._attempt.result
