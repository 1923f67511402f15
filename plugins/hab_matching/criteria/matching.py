"""Matching one patient: screen the pool, judge each criterion, and rank."""

import asyncio
import io
import itertools
import json
import tarfile
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import PurePosixPath

from attrs import Factory, define

import hab
from hab_matching.criteria import questions
from hab_matching.criteria.verdicts import CriterionVerdict
from hab_matching.trials import Trial, parse_trial

#: Checkpoints leave out this name. The archive has no times or owners, so a replay makes the same bytes.
_ARCHIVE = "/tmp/hab-criteria.tar"
_PACK = f"""cd /workspace/data && python3 -I -c '
import tarfile
def plain(member):
    bare = tarfile.TarInfo(member.name)
    bare.type, bare.size = member.type, member.size
    return bare
with tarfile.open("{_ARCHIVE}", "w", dereference=True) as archive:
    for name in ("topic.txt", "trials"):
        archive.add(name, filter=plain)
' && printf %s "$HAB_ANSWER_PATH\""""
_MAX_DATA_BYTES = 1 << 30
_SAVE_EVERY_SEC = 10
_UNSURE = 1


async def read_task(sandbox: hab.Sandbox) -> tuple[str, dict[str, Trial], str]:
    """The note, the pool and the answer's path. One archive saves a remote sandbox hundreds of round trips."""
    packed = await sandbox.run(_PACK)
    if packed.exit_code:
        problem = "The harness criteria needs topic.txt and trials/ in /workspace/data, so it only matches trials."
        raise hab.Fault(hab.Ending.HARNESS, f"{problem} It got: {packed.text.strip()[-200:]}", fatal=True)
    if (data := await sandbox.get(_ARCHIVE, max_bytes=_MAX_DATA_BYTES)) is None:
        raise hab.Fault(hab.Ending.HARNESS, f"The task's data is over {_MAX_DATA_BYTES >> 30} GiB.")
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    note = files.pop("topic.txt").decode()
    return note, {PurePosixPath(name).stem: parse_trial(files[name]) for name in sorted(files)}, packed.text


async def ask[T](model: hab.Model, question: questions.Question[T], max_asks: int) -> T:
    """Ask until the reply can be read, saying each time what was wrong. Raises `Unreadable` if every try fails."""
    history: list[hab.Event] = list(question.messages)
    for _ in range(max_asks):
        reply = await model.complete(history)
        try:
            if reply.finish != "end":
                raise questions.Unreadable(f"It ended early ({reply.finish}).")
            return question.read(reply.text)
        except questions.Unreadable as error:
            fault = str(error)
        # Providers refuse a history with an empty turn, or with a tool call that has no result.
        if reply.text.strip() and not reply.tool_calls:
            history += [reply, hab.Message("user", f"That reply cannot be used. {fault} Send it whole again.")]
    raise questions.Unreadable(fault)


@define
class Matching:
    """The model's ratings and verdicts so far."""

    instruction: str
    note: str
    trials: Mapping[str, Trial]
    model: hab.Model
    max_asks: int
    parallel_calls: int
    ratings: dict[str, int] = Factory(dict)
    #: None for a trial that has no criteria, or whose replies could not be read.
    verdicts: dict[str, list[CriterionVerdict] | None] = Factory(dict)
    #: What went wrong, for each question that never got a readable reply.
    unread: dict[str, str] = Factory(dict)

    async def screen(self, batch_size: int) -> None:
        """Rate every trial. If a batch gets no readable reply, all its trials pass the screen."""

        async def rate(names: tuple[str, ...]) -> None:
            question = questions.screening(self.instruction, self.note, {name: self.trials[name] for name in names})
            ratings = await self._ask(question, f"screening {names[0]} to {names[-1]}")
            self.ratings |= ratings or dict.fromkeys(names, _UNSURE)

        batches = list(itertools.batched(self.trials, batch_size))
        await self._for_each(batches, rate)
        if 2 * len(self.unread) > len(batches):
            raise self._giving_up(len(self.unread), len(batches))

    async def judge(self, save: Callable[[], Awaitable[None]]) -> None:
        """Judge the best-rated trials first, and call `save` periodically, so that a limit leaves a useful answer."""
        saved_at, saving = 0.0, asyncio.Lock()

        async def judge_one(name: str) -> None:
            nonlocal saved_at
            question = questions.judging(self.instruction, self.note, name, self.trials[name])
            self.verdicts[name] = await self._ask(question, name) if self.trials[name].has_criteria else None
            async with saving:
                if time.monotonic() - saved_at > _SAVE_EVERY_SEC:
                    await save()
                    saved_at = time.monotonic()

        kept = sorted(filter(self.ratings.get, self.trials), key=lambda name: -self.ratings[name])
        try:
            await self._for_each(kept, judge_one)
        except hab.Stop:
            await save()
            raise
        await save()
        if self._is_mostly_unread():
            raise self._giving_up(len(self.unread.keys() & self.verdicts), len(self.verdicts))

    def answer(self) -> bytes:
        """The trials that no criterion rules out, surest first, and then every verdict as a comment."""
        possible = [name for name, found in self.verdicts.items() if not any(v.rules_out for v in found or ())]
        if self._is_mostly_unread():  # The answer would be the pool in no order, and could pass by luck.
            possible = [name for name in possible if self.verdicts[name]]
        lines = sorted(possible, key=self._rank)
        lines.append(f"# Of {len(self.trials)} trials, {sum(map(bool, self.ratings.values()))} passed the screen.")
        for name, verdicts in sorted(self.verdicts.items()):
            why = json.dumps(self.unread.get(name, "Its record has no criteria."))
            lines += [v.to_line() for v in verdicts] if verdicts else [f"# {name} was not judged: {why}"]
        return "".join(f"{line}\n" for line in lines).encode()

    def _rank(self, name: str) -> tuple[bool, int, float, float, str]:
        """Judged before unjudged, then by subject, by the inclusions shown to be met, and by the exclusions cleared."""
        verdicts = self.verdicts[name]

        def settled(kind: str) -> float:
            applicable = [
                verdict.verdict
                for verdict in verdicts or ()
                if verdict.kind in (kind, "whole") and verdict.verdict != "not_applicable"
            ]
            return (
                1 - applicable.count("not_enough_information") / len(applicable)
                if applicable
                else float(kind == "exclusion")
            )

        return verdicts is None, -self.ratings[name], -settled("inclusion"), -settled("exclusion"), name

    async def _ask[T](self, question: questions.Question[T], about: str) -> T | None:
        """None if every try fails."""
        try:
            return await ask(self.model, question, self.max_asks)
        except questions.Unreadable as fault:
            self.unread[about] = str(fault)
            return None

    async def _for_each[T](self, items: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """After a failure nothing more starts. Calls in flight are already paid for, so they finish."""
        queue = iter(items)
        errors: list[Exception] = []

        async def work_through() -> None:
            for item in itertools.takewhile(lambda _: not errors, queue):
                try:
                    await work(item)
                except Exception as error:
                    errors.append(error)

        await asyncio.gather(*(work_through() for _ in range(self.parallel_calls)))
        if errors:
            # A fault takes priority over a limit, since it means that the answer must not be scored.
            raise min(errors, key=lambda error: isinstance(error, hab.Stop))

    def _is_mostly_unread(self) -> bool:
        asked = [name for name in self.verdicts if self.trials[name].has_criteria]
        return 2 * sum(name in self.unread for name in asked) > len(asked)

    def _giving_up(self, n_unread: int, n_asked: int) -> hab.Stop:
        cause = f"{n_unread} of {n_asked} questions got no usable reply in {self.max_asks} tries."
        return hab.Stop(hab.Ending.INVALID_OUTPUT, f"{cause} The last: {[*self.unread.values()][-1]}")
