"""Choosing the messages of each LLM span, so that a trace does not grow with the square of its steps."""

from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab_laminar import messages

#: LLM spans repeat all that their call was shown until the repeats add up to this.
_REPEAT_BYTES = 1_000_000


@frozen
class Input:
    """What one LLM span shows, and the number of messages that it leaves to earlier spans."""

    messages: list[hab.Json]
    n_left_out: int


def inputs(steps: Sequence[hab.Step]) -> Iterator[Input]:
    """Each step's input. It always has the task, the model's last reply and all after it, and whatever is new."""
    repeated_bytes = 0
    for step in steps:
        shown = step.shown
        replies = [at for at, event in enumerate(shown) if isinstance(event, hab.Reply)]
        middle = range(replies[0], replies[-1]) if replies else range(0)
        # Only a conversation's first call can have something new before its last reply.
        repeats = {at for at in middle if shown[at] not in step.first_shown} if step.starts_conversation else {*middle}
        if repeated_bytes <= _REPEAT_BYTES:
            repeated_bytes += sum(messages.size(messages.message(shown[at])) for at in repeats)
        is_whole = repeated_bytes <= _REPEAT_BYTES and not step.unknown_results
        yield _without(shown, set() if is_whole else repeats)


def _without(shown: Sequence[hab.Event], left_out: set[int]) -> Input:
    kept: list[hab.Json] = []
    skipped = 0
    for at, event in enumerate(shown):
        if at in left_out:
            skipped += 1
            continue
        if skipped:
            kept.append(messages.gap(skipped))
        kept.append(messages.message(event))
        skipped = 0
    return Input(kept, len(left_out))
