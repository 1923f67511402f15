"""An episode as the engine sees it: an attempt of the bash loop whose model is the caller."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from typing import Self, cast

import attrs
from attrs import frozen

import hab
import hab_models
from hab_engine.attempt import begin, execute, finish
from hab_engine.plan import Slot
from hab_engine.session import Session
from hab_env.messages import CallerConversation, revise

_BARE_CALLS = "each step is only a tool call: the environment was not told what the model was sent or wrote"
_OVER = "Error: the episode is over, so this call has no result."


@frozen
class Result:
    """`reward` is the value to train on. `attempt` is the episode's line in the run's ledger."""

    reward: float
    passed: bool | None
    attempt: hab.Attempt


class CallerModel:
    """A provider and model whose replies come from the caller. It calls `on_ask` when the loop needs a reply."""

    def __init__(self, on_ask: Callable[[], None]) -> None:
        #: The conversation, with each event as first sent. The caller, and not the loop, decides what to drop.
        self.events: tuple[hab.Event, ...] = ()
        self.tools: tuple[hab.Tool, ...] = ()
        self._on_ask = on_ask
        self._meter = hab_models.Meter()
        self._reply: asyncio.Future[hab.Reply] | None = None
        self._fault: hab.Fault | None = None

    @asynccontextmanager
    async def model(self, meter: hab_models.Meter, recorder: hab.Recorder, *_unused: object) -> AsyncIterator[Self]:
        self._meter, self._recorder = meter, recorder
        if self._fault:
            meter.ended(self._fault)
        yield self

    async def complete(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool] = ()) -> hab.Reply:
        if not self.events:
            self._recorder.offer(tools)
        self.events, self.tools = (*self.events, *history[len(self.events) :]), tuple(tools)
        self._reply = asyncio.get_running_loop().create_future()
        asked_at = time.time()
        # The agent's clock is paused, since a trainer may spend any time on other episodes or on its weights.
        with self._meter.waiting():
            self._on_ask()
            reply = await self._reply
        self._meter.ended(reply)
        return attrs.evolve(reply, started_at=asked_at, finished_at=time.time())

    @property
    def is_asking(self) -> bool:
        return self._reply is not None and not self._reply.done()

    def answer(self, outcome: hab.Reply | hab.Stop) -> None:
        """End the wait for a reply."""
        assert self._reply
        if isinstance(outcome, hab.Reply):
            self._reply.set_result(outcome)
        else:
            self._meter.ended(outcome)
            self._reply.set_exception(outcome)

    def fail(self, fault: hab.Fault) -> None:
        """End the attempt with no verdict, even in the middle of a command."""
        self._fault = fault
        self._meter.ended(fault)


class EpisodeAttempt:
    """Its methods run on the engine's loop, and any thread may wait for `started` and `result`."""

    def __init__(self, session: Session, slot: Slot, *, graded: bool) -> None:
        self._session, self._slot, self._graded = session, slot, graded
        self.model = CallerModel(self._on_ask)
        self.started: Future[None] = Future()
        self.result: Future[Result] = Future()
        for future in (self.started, self.result):
            future.set_running_or_notify_cancel()  # So that a waiter who gives up cannot cancel it.
        self.is_over = False
        self._has_bare_calls = False
        self._conversation: CallerConversation | None = None
        self._one_at_a_time = asyncio.Lock()
        #: The loop has asked for a reply, or else its sandbox is gone.
        self._callers_turn = asyncio.Event()
        #: The caller has finished or abandoned the episode.
        self._released = asyncio.Event()

    async def run(self) -> None:
        """Run the whole attempt. `result` raises any error."""
        try:
            self.result.set_result(self._result(await self._attempt()))
        except Exception as error:
            self.result.set_exception(error)
            if not self.started.done():
                self.started.set_exception(error)
        self.is_over = True
        self._callers_turn.set()

    async def _attempt(self) -> hab.Attempt:
        session, slot = self._session, self._slot
        self._folder = folder = begin(session, slot)
        execution = await execute(session, folder, cast("hab_models.Provider", self.model))
        if (outcome := folder.outcome()) and not outcome.failure:
            # An agent that has ended by itself or at a limit is recorded only after the caller calls `finish`.
            self._take_last_turn()
            self.is_over = True
            self._callers_turn.set()
            await self._released.wait()
        if self._conversation:
            await asyncio.to_thread(revise, folder.recorder, self._conversation)
        return await finish(session, folder, execution)

    async def step(self, reply: hab.Reply, *, is_bare: bool) -> list[hab.ToolResult]:
        """Give the loop a reply, and return a result for each of its calls."""
        async with self._one_at_a_time:
            await self._wait_for_turn()
            if self._released.is_set():
                raise hab.HabError("The episode has been finished or closed.", "Start another.")
            at = len(self.model.events)
            if self.model.is_asking:
                if is_bare and not self._has_bare_calls:
                    self._folder.recorder.note(incomplete=_BARE_CALLS)
                    self._has_bare_calls = True
                self._callers_turn.clear()
                self.model.answer(reply)
                await self._wait_for_turn()
            results = {each.call_id: each for each in self.model.events[at:] if isinstance(each, hab.ToolResult)}
            return [results.get(call.id) or hab.ToolResult(call.id, _OVER, True) for call in reply.tool_calls]

    async def finish(self, conversation: CallerConversation | None, stop_reason: str) -> None:
        """End the agent phase, after any pending steps."""
        async with self._one_at_a_time:
            await self._callers_turn.wait()
            if not self._released.is_set():
                self._conversation = conversation
                self._released.set()
                if self.model.is_asking:
                    self.model.answer(hab.Stop(stop_reason))

    def abandon(self) -> None:
        if not self._released.is_set():
            self._released.set()
            self.model.fail(hab.Fault(hab.Ending.INTERRUPTED, "The episode was abandoned before it was finished."))

    async def _wait_for_turn(self) -> None:
        """Raises the attempt's fault, if any."""
        await self._callers_turn.wait()
        if not self.model.is_asking and not self.is_over:
            # The engine has just ended the agent phase, and is still stopping the sandbox.
            self._callers_turn.clear()
            await self._callers_turn.wait()
        if self.result.done():
            self.result.result()

    def _on_ask(self) -> None:
        self._callers_turn.set()
        if not self.started.done():
            self.started.set_result(None)

    def _take_last_turn(self) -> None:
        """The loop asks for no reply after its last turn, so that turn is only in the record."""
        if not self._released.is_set():
            n_known = sum(isinstance(event, hab.Reply) for event in self.model.events)
            for turn in self._folder.recorder.trajectory().turns[n_known:]:
                self.model.events += turn.events
        if not self.started.done():  # The time ran out before the loop had asked for anything.
            self.started.set_result(None)

    def _result(self, attempt: hab.Attempt) -> Result:
        if attempt.error:
            raise hab.Fault(attempt.error.kind, attempt.error.message)
        reward = attempt.metadata.get("graded_reward", attempt.reward) if self._graded else attempt.reward
        if reward is None:
            raise hab.HabError(f"{attempt.task_id} has no right answer, and so no reward.", "Train on other tasks.")
        return Result(reward, attempt.passed, attempt)
