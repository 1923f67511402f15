"""The harness and its options. Every command loads this file, so the work is in `matching`."""

import attrs

import hab


@attrs.define(kw_only=True, slots=False)
class Criteria(hab.Harness):
    """Screens the pool, judges each criterion of the remaining trials, and ranks. docs/criteria.md has the options."""

    name = "criteria"
    version = "2"
    exceptions_are_bugs = True

    parallel_calls: int = attrs.field(default=8, validator=[attrs.validators.ge(1), attrs.validators.le(256)])
    screen_batch: int = attrs.field(default=20, validator=attrs.validators.ge(1))
    max_asks: int = attrs.field(default=3, validator=attrs.validators.ge(1))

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
