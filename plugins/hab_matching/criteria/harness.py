"""The harness and its options. Listing the harnesses loads this file, so the heavy work is in `matching`."""

from typing import TYPE_CHECKING, Annotated

import attrs

import hab

if TYPE_CHECKING:
    from hab_models.known_verdicts import KnownVerdicts


@attrs.define(kw_only=True, slots=False)
class Criteria(hab.Harness):
    """Screens the pool, judges each criterion of the remaining trials, and ranks them."""

    name = "criteria"
    version = "2"
    exceptions_are_bugs = True
    takes_helpers = False

    parallel_calls: Annotated[int, "Model calls that one attempt makes at once. --concurrency multiplies this."] = (
        attrs.field(default=8, validator=[attrs.validators.ge(1), attrs.validators.le(256)])
    )
    screen_batch: Annotated[int, "Trials per screening call. Lower it for a model with a small context."] = attrs.field(
        default=20, validator=attrs.validators.ge(1)
    )
    max_asks: Annotated[int, "How many times a question is asked before the harness gives up on it."] = attrs.field(
        default=3, validator=attrs.validators.ge(1)
    )

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        from hab_matching.criteria.matching import Matching, read_task

        note, trials, answer_path = await read_task(sandbox)
        matching = Matching(instruction, note, trials, model, self.max_asks, self.parallel_calls)
        try:
            await matching.screen(self.screen_batch)
            await matching.judge(lambda: sandbox.put(answer_path, matching.answer()))
        finally:
            if matching.unread:
                recorder.note(unreadable_replies=matching.unread)

    def known_verdicts(self, source: str | None) -> "KnownVerdicts":
        """For `hab judge-agreement`."""
        from hab_matching.criteria.trialgpt import known_verdicts

        return known_verdicts(source, self.max_asks)
