"""`--where`: the one way to choose tasks and attempts. docs/reference/reports.md gives its rules to users."""

import difflib
import fnmatch
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any, Protocol, Self

from attrs import evolve, field, frozen

from hab.errors import HabError
from hab.record.splits import SPLITS, TEST_FRACTION, split_of
from hab.terminal import one_line, warn_once

type Value = str | int | float | bool | None

#: Before a key, it asks for the metadata's value where a column has the same name.
METADATA = "metadata."
_MAX_VALUES, _MAX_KEYS, _MAX_CHARS = 20, 150, 60


class Item(Protocol):
    """A task or an attempt. It has the key `subject`, from which `split` is derived."""

    def keys(self) -> Iterable[str]: ...

    def values(self, key: str) -> tuple[Value, ...]:
        """The value, or each item of a list. A missing value gives `(None,)`."""

    def aliases(self, key: str) -> Iterable[str]:
        """Other names by which the value can be chosen."""


def as_patterns(given: Any) -> dict[str, tuple[str, ...]]:
    """`KEY=VALUE` strings, or a dict of values or lists of values, as each key's patterns. Raises `ValueError`."""
    if isinstance(given, Mapping):
        pairs: list[Sequence[Any]] = list(given.items())
    else:
        pairs = [text.split("=", 1) for text in ([given] if isinstance(given, str) else given or ())]
    patterns: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        if len(pair) != 2 or not (key := pair[0].strip()):
            raise ValueError("Give it as KEY=VALUE")
        values = pair[1] if isinstance(pair[1], list | tuple | set | frozenset) else [pair[1]]
        if not values:
            raise ValueError(f"Give {key} at least one value")
        patterns[key] = tuple(dict.fromkeys((*patterns.get(key, ()), *map(spell, values))))
    return patterns


@frozen
class Where:
    """A choice. An item must fit one pattern of every key. With no key it is false, and chooses everything."""

    patterns: Mapping[str, tuple[str, ...]] = field(factory=dict)
    test_fraction: float = TEST_FRACTION

    @classmethod
    def of(cls, where: Any = None, test_fraction: float | None = None) -> "Where":
        """From the arguments `where` and `test_fraction`, as a user gives them in Python or `RunOptions` holds them."""
        if test_fraction is not None and not (isinstance(test_fraction, int | float) and 0 <= test_fraction <= 1):
            raise HabError(f"test_fraction cannot be {test_fraction!r}.", "Give a share from 0 to 1.")
        try:
            made = where if isinstance(where, Where) else cls(as_patterns(where))
        except (ValueError, TypeError, AttributeError) as error:
            fix = f"{error}." if isinstance(error, ValueError) else "Give a dict, such as {'split': 'test'}."
            raise HabError(f"where cannot be {where!r}.", fix) from error
        return made if test_fraction is None else evolve(made, test_fraction=test_fraction)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def __str__(self) -> str:
        return " and ".join(f"{key}={text}" for key, text in self.shown().items())

    def shown(self) -> dict[str, str]:
        """Each key's patterns as one text, for a heading or a message."""
        texts = {key: " or ".join(patterns) for key, patterns in self.patterns.items()}
        fraction = f" (test fraction {self.test_fraction:g})"
        return {key: text + fraction if key == "split" else text for key, text in texts.items()}

    def also(self, **flags: str | Sequence[str] | None) -> Self:
        """With the flags that are short for `--where KEY=VALUE`. Those that were not given are None or empty."""
        added = as_patterns({key: values for key, values in flags.items() if values})
        for key in sorted(added.keys() & self.patterns.keys()):
            raise HabError(
                f"--where {key}= and --{key.removesuffix('_id')} both choose by {key}, so the choice is unclear.",
                "Give one of them. Repeat it to take any of several values.",
            )
        return evolve(self, patterns={**self.patterns, **added})

    def without(self, *keys: str) -> Self:
        return evolve(self, patterns={key: each for key, each in self.patterns.items() if key not in keys})

    def only(self, *keys: str) -> Self:
        return self.without(*self.patterns.keys() - set(keys))

    def values(self, item: Item, key: str) -> tuple[Value, ...]:
        """The item's values for any key of `--where` or `--by`."""
        return (split_of(str(item.values("subject")[0]), self.test_fraction),) if key == "split" else item.values(key)

    def matches(self, item: Item) -> bool:
        return all(any(self._fits(item, key, each) for each in patterns) for key, patterns in self.patterns.items())

    def _fits(self, item: Item, key: str, pattern: str) -> bool:
        return any(fits(value, pattern) for value in (*self.values(item, key), *item.aliases(key)))

    def select[T: Item](self, items: Sequence[T], noun: str = "attempt") -> list[T]:
        """The items that match, after `check`."""
        self.check(items, noun)
        return [item for item in items if self.matches(item)]

    def check(self, items: Iterable[Item], noun: str = "attempt") -> None:
        """Raise `HabError` if a key or a value does not exist, or no item matches. It reads the items once."""
        unmatched = [(key, pattern) for key, patterns in self.patterns.items() for pattern in patterns]
        keys, has_match = set[str](), False
        seen: dict[str, set[Value]] = {key: set() for key in self.patterns}
        for item in items if self else ():
            keys.update(item.keys())
            if "split" in keys and "split" in self.patterns:
                warn_once(f"split is hab's split by patient. For the metadata of that name, give {METADATA}split.")
            unmatched = [pair for pair in unmatched if not self._fits(item, *pair)]
            has_match = has_match or self.matches(item)
            if has_match and not unmatched and not _missing(self.patterns, keys):
                return
            for key, _ in unmatched:
                seen[key].update(SPLITS if key == "split" else item.values(key))
        if not keys:  # There is no filter, or no item yet.
            return
        _refuse_missing(self.patterns, keys, noun)
        for key, pattern in unmatched:
            if key == "split" and pattern.lower() in SPLITS:
                cause = f"No patient is in the {pattern} split, at a test fraction of {self.test_fraction:g}."
                raise HabError(cause, "Give another --test-fraction, or more tasks.")
            raise HabError(f"No {key} matches {pattern!r}.", _advice(pattern, seen[key], _MAX_VALUES))
        raise HabError(f"No {noun} has {self}.", f"Each of these matches some {noun}s, but no {noun} matches them all.")


def require_keys(items: Iterable[Item], wanted: Collection[str]) -> None:
    """Raise `HabError` for a key of `--by` that no attempt has."""
    keys = set[str]()
    for item in items:
        keys.update(item.keys())
        if not _missing(wanted, keys):
            return
    if keys:
        _refuse_missing(wanted, keys, "attempt")


def _missing(wanted: Iterable[str], keys: Collection[str]) -> list[str]:
    return [key for key in wanted if key != "split" and key.removeprefix(METADATA) not in keys]


def _refuse_missing(wanted: Iterable[str], keys: Collection[str], noun: str) -> None:
    for key in _missing(wanted, keys):
        hint = " Only attempts have metrics and other results." if noun == "task" else ""
        raise HabError(f"No {noun} has the key {key!r}.", _advice(key, {*keys, "split"}, _MAX_KEYS) + hint)


def fits(value: Value, pattern: str) -> bool:
    """Whether `pattern` is the value or a glob for it, in any letter case. A number also fits any way to write it."""
    name = spell(value)
    if value is None:  # No glob stands for a missing value, or `cause=no*` would take every pass.
        return pattern.lower() == name
    # As typed too, since a range such as `[!a-z]` changes its meaning in lower case.
    pairs = ((name, pattern), (name.lower(), pattern.lower()))
    if any(text == glob or fnmatch.fnmatchcase(text, glob) for text, glob in pairs):
        return True
    try:
        return isinstance(value, int | float) and Decimal(pattern) == Decimal(str(+value))
    except InvalidOperation:
        return False


def spell(value: object) -> str:
    """A value as it is written in a filter."""
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def as_values(value: Any) -> tuple[Value, ...]:
    """A column's value as `Item.values` gives it."""
    if not isinstance(value, list | tuple | dict):
        return (value.isoformat() if isinstance(value, datetime) else value,)
    items = [value] if isinstance(value, dict) else value
    return tuple(dict.fromkeys(json.dumps(i) if isinstance(i, list | dict) else i for i in items)) or (None,)


def in_order(value: Value) -> tuple[int, float, str]:
    """A sort key: numbers, then text, then None."""
    return (2, 0, "") if value is None else (1, 0, value) if isinstance(value, str) else (0, value, "")


def _advice(given: str, known: Collection[Value], limit: int) -> str:
    texts = (one_line(spell(value)) for value in sorted(known, key=in_order))
    names = [text if len(text) <= _MAX_CHARS else f"{text[:_MAX_CHARS]}..." for text in texts]
    more = f", and {len(names) - limit:,} more" if len(names) > limit else ""
    listed = f"Choose from: {', '.join(names[:limit])}{more}."
    nearest = difflib.get_close_matches(given[:_MAX_CHARS], names, n=3)
    return f"Did you mean {' or '.join(nearest)}? {listed}" if nearest else listed
