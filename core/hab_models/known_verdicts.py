"""Questions with known answers, on which `hab judge-agreement --harness NAME` measures a harness's model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from attrs import field, frozen

import hab


@frozen(kw_only=True)
class Item:
    """One known verdict, in the data set's own labels."""

    known: str
    #: The verdicts that others gave, such as a paper's model, by their names.
    others: Mapping[str, str] = field(factory=dict)
    #: Items of one kind have the same labels to choose from.
    kind: str = ""


@frozen(kw_only=True)
class Question:
    """What the harness asks its model at once, and the items that the reply decides."""

    #: The patient. Items about one patient are not independent, and intervals allow for that.
    subject: str
    items: Sequence[Item]
    #: Everything that affects the reply but the model. A stored reply is used again while this stays the same.
    identity: object
    #: A label for each item, or None where the model gave no usable one. Raises `Fault` if the model cannot be reached.
    ask: Callable[[hab.Model], Awaitable[Sequence[str | None]]]


@frozen(kw_only=True)
class Measure:
    """One way to count agreement."""

    name: str
    description: str
    #: The items that count.
    includes: Callable[[Item], bool] = lambda _: True
    #: Two labels agree if this gives the same for both.
    meaning: Callable[[str], object] = str


@frozen(kw_only=True)
class KnownVerdicts:
    """A data set, as one harness would ask about it."""

    #: The data's terms, as `DataFiles.facts` gives them.
    facts: hab.Json
    questions: Sequence[Question]
    #: The first is the headline figure.
    measures: Sequence[Measure]
    #: What a reader must know to compare the figures.
    notes: Sequence[str] = ()


@runtime_checkable
class HasKnownVerdicts(Protocol):
    """A harness whose model can be measured on its own."""

    def known_verdicts(self, source: str | None) -> KnownVerdicts:
        """Open `source`, which is the user's `--source`."""
