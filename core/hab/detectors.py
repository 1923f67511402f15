"""Detectors, which read a transcript and say whether, where and why the agent went wrong."""

import math
import re
from abc import abstractmethod
from typing import Literal, Protocol

from attrs import field, frozen

from hab.agents import Model
from hab.conversation import Image

_HEADING = re.compile(r"^(?=\\*### step )", re.MULTILINE)


@frozen
class Passage:
    """One piece of a transcript. A step has the new input of its model call, and then what the model wrote.

    A model is shown `tools`, `system`, `user`, `result`, and `context`: a reply that a harness put into the history.
    It writes `reasoning`, `assistant` and `call`.
    """

    step: int
    conversation: int
    role: Literal["tools", "system", "user", "result", "context", "reasoning", "assistant", "call"]
    text: str
    images: tuple[Image, ...] = ()

    @property
    def is_written(self) -> bool:
        return self.role in ("reasoning", "assistant", "call")


@frozen
class Transcript:
    """What an agent's model saw and wrote, in order, and nothing else."""

    passages: tuple[Passage, ...]

    @property
    def num_steps(self) -> int:
        return self.passages[-1].step if self.passages else 0

    @property
    def text(self) -> str:
        """Each passage under a heading. A line of the text that looks like a heading is escaped with a backslash."""
        return "\n\n".join(
            f"### step {each.step}, conversation {each.conversation}, {each.role}\n"
            + (_HEADING.sub(r"\\", each.text) if "### step " in each.text else each.text)
            + "".join(f"\n[image {image.name}]" for image in each.images)
            for each in self.passages
        )


@frozen
class Prediction:
    """A higher `score` (ideally a probability) means that the answer is more likely wrong.

    `step` counts model calls from 1.
    """

    score: float = field(converter=float)
    step: int | None = field(default=None)
    cause: str | None = None
    reason: str = ""

    @score.validator
    def _finite(self, _: object, score: float) -> None:
        if not math.isfinite(score):
            raise ValueError(f"a score must be a finite number, not {score}")

    @step.validator
    def _positive(self, _: object, step: int | None) -> None:
        if step is not None and (type(step) is not int or step < 1):
            raise ValueError(f"a step must be an int from 1, not {step!r}")


class Detector(Protocol):
    """Judges one transcript. Subclass this; constructor arguments are `--option`s."""

    name: str
    #: Identifies the prompt, rules or weights. A predictions file is extended only while this is unchanged.
    version: str = "1"
    needs_model: bool = False

    @abstractmethod
    async def detect(self, transcript: Transcript, model: Model | None) -> Prediction:
        """If this raises, the attempt has no prediction, and the next `hab detect` tries it again."""
