"""Grading an answer: the same in a run, in `hab rescore` and in `hab score`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

import attrs

import hab
import hab_models
from hab.privacy import is_restricted, named_model
from hab.record.variants import short_hash

if TYPE_CHECKING:
    from hab_models.calls import Playback


class Providers(AsyncExitStack):
    """One provider for each model in use, opened when it is first needed and closed on leaving."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[tuple[str, bool], hab_models.Provider] = {}
        self._opening = asyncio.Lock()

    async def get(self, settings: hab.ModelSettings | None, *, offline: bool = False) -> "hab_models.Provider | None":
        if settings is None:
            return None
        async with self._opening:
            if (key := (repr(settings), offline)) not in self._open:
                if not offline:
                    hab_models.require_key(settings)
                self._open[key] = await self.enter_async_context(hab_models.Provider(settings, offline=offline))
        return self._open[key]

    @asynccontextmanager
    async def model(
        self,
        settings: hab.ModelSettings | None,
        meter: hab_models.Meter | None = None,
        recorder: hab.Recorder | None = None,
        playback: "Playback | None" = None,
    ) -> AsyncIterator[hab.Model | None]:
        """With a `playback`, the model answers from that alone."""
        if provider := await self.get(settings, offline=playback is not None):
            async with provider.model(meter, recorder, playback) as model:
                yield model
        else:
            yield None


def judge_settings(task: hab.Task, judge: str | None, options: hab.Json) -> hab.ModelSettings | None:
    """The user's judge or else, for a task that is not restricted, the suite's. None if the task needs none."""
    if (default := hab.registry().suite(task.suite).default_judge(task)) is None:
        return None
    return hab_models.resolve(judge or (named_model("--judge") if is_restricted(task.metadata) else default), options)


async def grade(task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
    """With a judge, every failure is of the kind `judge`, so that a retry asks the judge again and not the agent."""
    try:
        suite = hab.registry().suite(task.suite)
        score = await suite.score(task, submission, judge)
        graded = suite.graded_reward(task, submission, score)
        added = {} if graded is None else {"graded_reward": graded}
        return attrs.evolve(score, labels={**score.labels, **added, **(_identity(judge.settings) if judge else {})})
    except Exception as error:
        if judge is None:
            raise
        said = str(error) if isinstance(error, hab.Fault | hab.HabError) else repr(error)
        raise hab.Fault(hab.Ending.JUDGE, said, fatal=isinstance(error, hab.Fault) and error.fatal) from error


def _identity(judge: hab.ModelSettings) -> hab.Json:
    """A judge's name, and a hash of its address and of the settings that could change a verdict."""
    settings = judge.base_url, judge.reasoning_effort, judge.max_tokens, judge.temperature, judge.extra_body
    return {"judge": judge.id, "judge_settings": short_hash(settings)}
