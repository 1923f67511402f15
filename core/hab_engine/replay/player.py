"""Playing a parent's record to a new attempt, up to the step at which it branches, or to its end.

A real harness is given the recorded replies, and so rebuilds its own state. At each call the sandbox is given the files
that the parent had, and the request is given the history that the parent's model saw.
"""

import asyncio
import functools
from collections.abc import Sequence
from typing import cast

import attrs

import hab
from hab.files import to_json
from hab.record.checkpoints import Checkpoints
from hab.record.lineage import NewPrompt, OwnSteps
from hab.record.query import Entry
from hab_engine.agent.meters import AgentMeter
from hab_engine.attempt_folder import AttemptFolder
from hab_engine.checkpoints.checkpointer import Checkpointer
from hab_engine.plan import Branch
from hab_engine.replay import cassette
from hab_engine.replay.activity import Activity
from hab_engine.replay.cassette import PROVIDER_STOPS, Cassette, RecordedCall, Request, is_needed, read_calls
from hab_engine.replay.commands import RecordedSandbox
from hab_engine.replay.files import Files
from hab_engine.replay.findings import Findings, Kind
from hab_engine.replay.history import Change, InsertedMessage, RecordedHistory, insert_messages
from hab_engine.replay.prompts import Prompts
from hab_engine.replay.service import RecordedExchanges, RecordedService
from hab_engine.replay.turns import Turns
from hab_models.calls import Answer, Call
from hab_models.clients.failures import CallFailure, refused
from hab_models.editing import Shown, show, with_matching_native

_LIMITS = (hab.Ending.TIME_LIMIT, hab.Ending.TOKEN_LIMIT, hab.Ending.COST_LIMIT)


class Player:
    """The prefix is the calls that are answered from the record. Until the fork, each request must repeat one."""

    def __init__(
        self,
        branch: Branch,
        parent: Entry,
        folder: AttemptFolder,
        meter: AgentMeter,
        sandbox: hab.Sandbox,
        checkpointer: Checkpointer,
        instruction: str,
    ) -> None:
        self._branch, self._parent, self._folder, self._meter = branch, parent, folder, meter
        calls, self._activity = read_calls(parent.run, parent.attempt), Activity.read(parent)
        self._fork = next((call for call in calls if call.reply and call.step == branch.step), None)
        self._prefix = [call for call in calls if self._is_in_prefix(call)]
        self._cassette = Cassette(calls)
        self._turns = Turns(_in_order_of_ending(self._prefix), meter.waiting)
        self._is_other_model = parent.attempt.model != folder.slot.model
        self._history = RecordedHistory(_without_reasoning if self._is_other_model else lambda reply: reply)
        self._messages: list[InsertedMessage] = []
        self._prompts = Prompts(instruction)
        self._findings = findings = Findings(parent.attempt, folder.recorder.journal)
        self._exchanges = RecordedExchanges(parent.run.submission(parent.attempt).exchanges, folder, findings)
        recorded = Checkpoints.read(parent.run, parent.attempt)
        fork_call = self._fork.number if self._fork else None
        self._files = Files(sandbox, checkpointer, recorded, findings, self._activity, fork_call)
        operations = self._activity.operations
        self._commands = RecordedSandbox(
            sandbox, operations, self._files, findings, self._go_live, meter.waiting, self._end_if_out_of_time
        )
        #: The sandbox for the harness.
        self.sandbox = cast(hab.Sandbox, self._commands) if self._activity.has_results else sandbox
        #: This attempt's number for each call that it has repeated, by the parent's step.
        self._numbers: dict[int, int] = {}
        self._has_forked = self._is_live = False

    def take(self, call: Call, settings: hab.ModelSettings) -> Answer:
        """Find the call in the record, and give it the recorded history and the user's messages and prompts."""
        shown = self._history.shown(call.history)
        request = Request([each.event for each in shown], call.tools, call.helper)
        recorded = (same := self._cassette.same(request)) or self._in_same_place(request)
        if recorded is None and not self._has_forked:
            return functools.partial(self._refuse, self._cassette.describe_difference(request))
        new, prompts = list[str](), list[NewPrompt]()
        if recorded:
            self._cassette.unused.remove(recorded)
        if recorded and (recorded is self._fork or self._is_in_prefix(recorded)):
            changes = [] if same else self._history.learn(call.history, self._history_for(call, recorded))
            shown = shown if same else self._history.shown(call.history)
            self._compare(call, recorded, changes)
            new += recorded.messages
            new += [self._branch.message] if recorded is self._fork and self._branch.message else []
            prompts += recorded.prompts
            prompts += [self._branch.prompt] if recorded is self._fork and self._branch.prompt else []
        self._messages += [InsertedMessage.at_end_of(shown, call.tools, text) for text in new]
        for prompt in prompts:
            self._prompts.add(prompt, shown, call)
        inserted = {**self._edit(shown, call, settings, recorded), "new": new, "prompts": to_json(prompts)}
        if [id(each.event) for each in shown] != [*map(id, call.history)]:
            show(call, settings, shown)
        self._has_forked |= not (recorded and self._is_in_prefix(recorded))
        return functools.partial(self._answer, call, recorded, inserted)

    def _edit(
        self, shown: list[Shown], call: Call, settings: hab.ModelSettings, recorded: RecordedCall | None
    ) -> hab.Json:
        """Put the user's messages and prompts in a request. Returns where they are, so that a replay can undo it."""
        places, size = insert_messages(shown, call.tools, self._messages), len(shown)
        # A replayed reply was not written under the new prompt, even if its call comes after the fork.
        is_as_recorded = recorded and self._is_in_prefix(recorded) and not recorded.reworded
        was = [] if is_as_recorded else self._prompts.apply(shown, call, settings)
        return {"at": [at + len(shown) - size for at in places], "was": was}

    def service(self, live: hab.Service) -> hab.Service:
        return RecordedService(self._exchange, live)

    async def end(self) -> None:
        """The agent has ended. A replay is graded on the files that its parent left."""
        if self._branch.step is None and self._prefix:
            await self._files.end()
            self._exchanges.reach(None, were_run=True)

    def metadata(self, sandbox: str) -> hab.Json:
        """What differed from the parent, and what could not be restored in this kind of sandbox."""
        parent, findings = self._parent.attempt, self._findings
        old, new = parent.agent.revision, self._folder.start.variant.revision
        if old.harness_version not in (None, new.harness_version):
            findings.not_restored(f"The agent was version {old.harness_version}, and is {new.harness_version}.")
        elif old.harness_code not in (None, new.harness_code):
            findings.not_restored("The harness's code has changed since the attempt was made.")
        if (before := parent.metadata.get("sandbox", sandbox)) != sandbox:
            findings.not_restored(f"The sandbox was {before}, and is {sandbox}, whose programs may differ.")
        return findings.metadata(is_replay=self._branch.step is None)

    def conclude(self) -> OwnSteps:
        """Raises `Fault` if the agent ended before it had repeated every call before the branch."""
        missing = [call.step for call in self._cassette.unused if call.reply and self._is_in_prefix(call)]
        if self._branch.step and self._branch.step not in self._numbers:
            missing.append(self._branch.step)
        if missing:
            raise hab.Fault(hab.Ending.DIVERGED, f"The agent ended without making the call of step {min(missing)}.")
        lineage = self._branch.lineage
        return OwnSteps(
            branch=lineage.step and self._own_step(lineage.step),
            slip=self._own_step(lineage.injection.step) if lineage.injection else None,
            edited=tuple(sorted(map(self._own_step, lineage.edited_steps))),
        )

    @functools.cached_property
    def _parent_turns(self) -> Sequence[hab.Turn]:
        trajectory = self._parent.run.trajectory(self._parent.attempt)
        return trajectory.turns if trajectory else ()

    def _is_in_prefix(self, call: RecordedCall) -> bool:
        step = self._branch.step
        return step is None or call.step < step or (call.step == step and call.reply is None)

    def _in_same_place(self, request: Request) -> RecordedCall | None:
        """A try that failed is not repeated after the fork, and a call after the fork is not made out of turn."""
        if not (found := self._cassette.in_same_place(request)):
            return None
        if found is self._fork or self._is_in_prefix(found):
            return found if is_needed(found) or not self._has_forked else None
        return found if self._cassette.is_due(found) else None

    def _history_for(self, call: Call, recorded: RecordedCall) -> Sequence[hab.Event]:
        """Another model gets the system prompt that the agent writes for it. Pi's tells the model its name."""
        firsts = [*call.history[:1], *recorded.history[:1]]
        have_prompts = [isinstance(each, hab.Message) and each.role == "system" for each in firsts] == [True, True]
        if self._is_other_model and not call.helper and have_prompts:
            if firsts[0].text != firsts[1].text:
                self._findings.not_restored("The system prompt is the one that the agent writes for the new model.")
            return [call.history[0], *recorded.history[1:]]
        return recorded.history

    def _compare(self, call: Call, recorded: RecordedCall, changes: Sequence[Change]) -> None:
        """Note how the request differs from the recorded one, and whether that shows another agent."""
        findings, is_changed = self._findings, False
        is_exact = self._activity.is_exact and self._commands.is_exact
        kind: Kind = "request" if is_exact else "output"
        for at, change in enumerate(changes):
            what = cassette.part_of(event := change.own or change.recorded or call.history[0]).kind
            old, new = (_written(each) for each in (change.recorded, change.own))
            if findings.compare(kind, f"call {recorded.number}, change {at}", f"A {what}", old, new):
                is_prompt = isinstance(event, hab.Message) and (event.role == "system" or recorded.number == 1)
                is_changed |= is_exact or is_prompt
        if is_changed:
            findings.not_restored("The agent's prompts are not the recorded ones. The model is shown those recorded.")
        is_comparable = not self._is_other_model and recorded.api == call.request.api
        if not is_comparable or list(recorded.tools) != list(call.tools):
            old, new = (cassette.definitions(each.tools, names_only=not is_comparable) for each in (recorded, call))
            if findings.compare(kind, f"call {recorded.number}, tools", "A tool's definition", old, new):
                findings.not_restored("The agent's tools are not the recorded ones. The model is offered the new ones.")

    def _own_step(self, parent_step: int) -> int:
        earlier = self._folder.contents().requests[: self._numbers[parent_step] - 1]
        return sum(request.reply is not None for request in earlier) + 1

    async def _answer(
        self, call: Call, recorded: RecordedCall | None, inserted: hab.Json
    ) -> hab.Reply | CallFailure | None:
        if inserted["at"] or inserted["was"] or inserted["prompts"]:
            self._folder.recorder.journal.write("inserted", {"call": call.number, **inserted})
        if recorded and recorded.reply:
            self._numbers[recorded.step] = call.number
        if recorded is None or not self._is_in_prefix(recorded):
            await self._go_live()
            if recorded and recorded is self._fork and (edited := self._branch.reply):
                return self._reply(call, recorded, with_matching_native(edited, call.request.api))
            return None
        await self._reach(recorded, call.number)
        await self._turns.take(recorded)
        if recorded.reply is None:
            return await self._failure(call, recorded)
        self._findings.step = recorded.step
        if not self._activity.is_exact:
            failed = [result.call_id for result in self._parent_turns[recorded.step - 1].results if result.is_error]
            self._folder.recorder.journal.write("played", {"call": call.number, "failed_tools": failed})
        is_last = self._branch.step is None and not self._cassette.unused
        if is_last and self._parent.attempt.stop_reason == hab.Ending.TIME_LIMIT:
            # The limit may have ended the parent's last command, and should end the replay's too.
            self._charge_time(recorded)
        reply = self._reply(call, recorded, recorded.reply)
        return CallFailure(reply, recorded.error["status"], recorded.error["body"]) if recorded.error else reply

    async def _reach(self, recorded: RecordedCall, own_number: int) -> None:
        await self._files.reach(recorded.number, own_number)
        self._reach_exchanges(recorded)
        if self._fork and not self._is_live and recorded.number in self._files.recorded.taken:
            self._meter.clock.rewind(0.0)  # The prefix is charged at the fork, for the time that it first took.

    async def _go_live(self) -> None:
        """Give the attempt the files and the clock of the branch's step."""
        assert self._fork
        await self._files.fork()
        if not self._is_live:
            self._has_forked = self._is_live = True
            self._reach_exchanges(self._fork)
            self._charge_time(self._fork)
            if not self._files.is_lazy and any(map(self._is_in_prefix, filter(is_needed, self._cassette.unused))):
                self._findings.not_restored(
                    "Calls overlapped, so earlier commands may have changed the restored files."
                )

    def _reach_exchanges(self, recorded: RecordedCall) -> None:
        n_made = self._activity.exchanges_before.get(recorded.number, 0)
        self._exchanges.reach(n_made, were_run=not self._files.is_lazy)

    def _charge_time(self, recorded: RecordedCall) -> None:
        """Set the clock as the parent had it. After its last checkpoint, commands have run again, and counted."""
        taken = self._files.recorded.taken
        last = max((number for number in taken if number and number <= recorded.number), default=0)
        if last == recorded.number:
            self._meter.clock.rewind(0.0)
        later = [call for call in self._prefix if call.number >= last]
        self._meter.clock.charge((taken[last].agent_sec if last else 0.0) + _time_taken(later))

    def _exchange(self, arguments: Sequence[str]) -> hab.Exchange | None:
        if self._is_live:
            return None
        if exchange := self._exchanges.take(arguments):
            return exchange
        raise self._end(hab.Fault(hab.Ending.DIVERGED, "The agent made a service call after the last one recorded."))

    def _reply(self, call: Call, recorded: RecordedCall, reply: hab.Reply) -> hab.Reply:
        self._meter.replayed(reply.usage)
        is_foreign = (self._is_other_model and not recorded.helper) or recorded.api not in (None, call.request.api)
        return _without_reasoning(reply) if is_foreign else reply

    async def _failure(self, call: Call, recorded: RecordedCall) -> CallFailure:
        kind = recorded.failure["kind"] if recorded.failure else None
        is_last = all(each.reply is None for each in self._cassette.unused)
        if (kind in _LIMITS or (kind is None and is_last)) and (limit := self._limit()):
            return refused(self._end(limit))
        if recorded.failure is None:
            await asyncio.Future()  # The agent cancelled this call, or did not wait for it.
        assert recorded.failure
        outcome = hab.Stop(kind) if kind in PROVIDER_STOPS else hab.Fault(**recorded.failure)
        error = recorded.error or attrs.asdict(refused(outcome))
        # If an outage did not end the parent, the agent's client recovered by retrying.
        call.forwarded = not is_needed(recorded)
        return CallFailure(outcome, error["status"], error["body"], transient=call.forwarded)

    async def _refuse(self, difference: str) -> CallFailure:
        is_over = self._branch.step is None and all(each.reply is None for each in self._cassette.unused)
        return refused(self._end((is_over and self._limit()) or hab.Fault(hab.Ending.DIVERGED, difference)))

    def _end_if_out_of_time(self) -> bool:
        """End a replay that has made all the calls of a parent that ran out of time. Its clock may lag."""
        limit = self._limit()
        if limit and limit.reason == hab.Ending.TIME_LIMIT and not self._cassette.unused:
            self._end(limit)
            return True
        return False

    def _limit(self) -> hab.Stop | None:
        """The limit that ended the parent, which must end its replay too."""
        reason = self._parent.attempt.stop_reason
        return hab.Stop(str(reason)) if self._branch.step is None and reason in _LIMITS else None

    def _end[T: Exception](self, reason: T) -> T:
        self._meter.end(reason)
        return reason


def _without_reasoning(reply: hab.Reply) -> hab.Reply:
    """Only its author can read signed reasoning."""
    return attrs.evolve(reply, reasoning="", native=())


def _written(event: hab.Event | None) -> str:
    part = cassette.part_of(event) if event else cassette.Part("", "")
    return part.text + "".join(f"[{image.name}]" for image in part.images)


def _in_order_of_ending(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    return sorted((call for call in calls if call.reply), key=lambda call: call.reply.finished_at if call.reply else 0)


def _time_taken(calls: Sequence[RecordedCall]) -> float:
    """The total time during which at least one call was in flight. The parent's clock counted that time."""
    total = busy_until = 0.0
    for start, end in sorted((call.reply.started_at, call.reply.finished_at) for call in calls if call.reply):
        total += max(end - max(start, busy_until), 0.0)
        busy_until = max(busy_until, end)
    return total
