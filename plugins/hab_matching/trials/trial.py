"""The parts of a ClinicalTrials.gov record that say what a trial is and whom it is for."""

import functools
import html
import re

from attrs import field, frozen

from hab_matching.trials.criteria_split import Split, split_criteria

#: The registry's statuses under which nobody can join, in lower case and without commas.
_CLOSED = (
    *("active not recruiting", "completed", "suspended", "terminated", "withdrawn", "withheld"),
    *("no longer available", "temporarily not available", "approved for marketing"),
)
_OPEN = ("recruiting", "not yet recruiting", "enrolling by invitation", "available")


@frozen(kw_only=True)
class Trial:
    """A field that the record lacks is empty."""

    id: str = ""
    title: str = ""
    official_title: str = ""
    status: str = ""
    #: The date of the record's last change, as YYYY-MM-DD. XML records have none.
    updated: str = ""
    study_type: str = ""
    phase: str = ""
    conditions: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    interventions: tuple[str, ...] = ()
    summary: str = ""
    description: str = ""
    population: str = ""
    #: All the criteria as text. `inclusion` and `exclusion` list them.
    criteria: str = ""
    sex: str = ""
    #: Whether `sex` means the gender that a participant states.
    gender_based: bool = False
    gender_description: str = ""
    minimum_age: str = ""
    maximum_age: str = ""
    healthy_volunteers: str = ""
    locations: tuple[str, ...] = ()
    #: The criteria with the indentation that shows their nesting, where `criteria` has lost it.
    outline: str = field(default="", eq=False, repr=False)

    @property
    def is_open(self) -> bool:
        return self.status.lower() in _OPEN

    @property
    def is_closed(self) -> bool:
        """A trial whose status is unknown is neither open nor closed."""
        return self.status.lower().replace(",", "") in _CLOSED

    @property
    def limits(self) -> dict[str, str]:
        """The limits on sex and age, by their labels."""
        return {"Sex": self.sex, "Minimum age": self.minimum_age, "Maximum age": self.maximum_age}

    @property
    def inclusion(self) -> tuple[str, ...]:
        """Each criterion that a patient must meet, with its sub-items. Includes criteria under no heading."""
        return self._split.inclusion

    @property
    def exclusion(self) -> tuple[str, ...]:
        """Each criterion that rules a patient out, with its sub-items."""
        return self._split.exclusion

    @property
    def split_doubt(self) -> str:
        """Why `inclusion` and `exclusion` may misread the criteria, if they may. Use `whole_criteria` then."""
        return self._split.doubt

    @property
    def whole_criteria(self) -> str:
        """The criteria as the sponsor laid them out."""
        return self.outline or self.criteria

    @property
    def has_criteria(self) -> bool:
        """Headings with nothing under them do not count."""
        return bool(self.inclusion or self.exclusion)

    @functools.cached_property
    def _split(self) -> Split:
        return split_criteria(self.whole_criteria)


def unescape(text: str) -> str:
    """The registry escapes some text twice, which leaves entities in it."""
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
