"""Running agents from Python."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from attrs import field, frozen, validators

from hab.agents import Harness
from hab.conversation import Json
from hab.errors import HabError, unknown
from hab.record.ledger import Run

_MOST_SETS = 1000
_COUNT: Any = validators.optional(validators.and_(validators.instance_of(int), validators.ge(1)))
_TEXT = validators.optional(validators.instance_of(str))
_TEXTS = validators.deep_iterable(validators.instance_of(str))
_AMOUNT: Any = validators.optional(
    validators.and_(validators.instance_of((int, float)), validators.gt(0), validators.lt(math.inf))
)


def _several(given: Any) -> tuple[Any, ...]:
    many = () if given is None else given if isinstance(given, list | tuple) else [given]
    return tuple(os.fspath(each) if isinstance(each, os.PathLike) else each for each in many)


def _path(given: Any) -> Path | None:
    return None if given is None else Path(given)


def _paths(given: Any) -> tuple[Path, ...]:
    return tuple(map(Path, _several(given)))


def _sets_of_pairs(given: Any) -> tuple[Json, ...]:
    """A dict is one set of options, and a list of dicts is several. So are `KEY=VALUE` texts that repeat a key."""
    several = _several(given)
    if several and all(isinstance(each, Mapping) for each in several):
        return tuple(map(_pairs, several))
    values: dict[str, dict[str, None]] = {}
    for key, value in (each.split("=", 1) for each in several):
        values.setdefault(key.strip(), {})[value] = None
    if math.prod(map(len, values.values())) > _MOST_SETS:
        raise HabError(f"These options make over {_MOST_SETS:,} variants.", "Sweep over fewer values.")
    return tuple(dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))


def _pairs(given: Any) -> dict[str, Any]:
    pairs = given.items() if isinstance(given, Mapping) else (each.split("=", 1) for each in _several(given))
    return {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in pairs}


def _shard(given: str | Iterable[int] | None) -> tuple[int, int]:
    text = "1/1" if given is None else given if isinstance(given, str) else "/".join(map(str, given))
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise HabError(f"The shard cannot be {text}.", "Give it as I/N, with I from 1 to N, such as 2/4.")
    return int(parts[1]), int(parts[2])


def _harnesses(_options: object, _field: object, given: tuple[object, ...]) -> None:
    if not all(isinstance(each, str | type) for each in given):
        raise TypeError("Give a harness's name, or its class and not an instance")


@frozen(kw_only=True)
class RunOptions:
    """The flags of `hab run`, by their names. One that can be repeated takes a list, and `KEY=VALUE` ones a dict."""

    harness: tuple[str | type[Harness], ...] = field(default=(), converter=_several, validator=_harnesses)
    model: tuple[str, ...] = field(default=(), converter=_several, validator=_TEXTS)
    options: tuple[Json, ...] = field(default=(), converter=_sets_of_pairs)
    instruction: tuple[Path, ...] = field(default=(), converter=_paths)
    name: str | None = field(default=None, validator=_TEXT)
    out: Path | None = field(default=None, converter=_path)
    config: Path | None = field(default=None, converter=_path)
    suite: str = field(default="trial-matching", validator=validators.instance_of(str))
    source: tuple[str, ...] = field(default=(), converter=_several, validator=_TEXTS)
    task: tuple[str, ...] = field(default=(), converter=_several, validator=_TEXTS)
    index: Path | None = field(default=None, converter=_path)
    limit: int | None = field(default=None, validator=_COUNT)
    suite_options: Json = field(factory=dict, converter=_pairs)
    attempts: int | None = field(default=None, validator=[_COUNT, validators.optional(validators.le(10_000))])
    concurrency: int | None = field(default=None, validator=_COUNT)
    retries: int | None = field(
        default=None, validator=validators.optional(validators.and_(validators.instance_of(int), validators.ge(0)))
    )
    shard: tuple[int, int] = field(default=None, converter=_shard)
    sandbox: str | None = field(default=None, validator=_TEXT)
    sandbox_options: Json = field(factory=dict, converter=_pairs)
    runner: str | None = field(default=None, validator=_TEXT)
    max_cost: float | None = field(default=None, validator=_AMOUNT)
    attempt_max_cost: float | None = field(default=None, validator=_AMOUNT)
    attempt_max_tokens: int | None = field(default=None, validator=_COUNT)
    time_limit: float | None = field(default=None, validator=_AMOUNT)
    until_failures: int | None = field(default=None, validator=_COUNT)
    until_passes: int | None = field(default=None, validator=_COUNT)
    judge: str | None = field(default=None, validator=_TEXT)
    judge_options: Json = field(factory=dict, converter=_pairs)
    metadata: Json = field(factory=dict, converter=_pairs)
    share_restricted: bool = False
    env_file: Path | None = field(default=None, converter=_path)
    dry_run: bool = False
    #: For a run that exists: do what it asks, though the user did not make it here.
    trust: bool = False
    #: Only the command ever asks.
    yes: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "RunOptions":
        """Raises `HabError` for an unknown name or a value that does not fit. `option` will do for `options`."""
        named = {f"{name}s" if name.endswith("option") else name: value for name, value in given.items()}
        for name, value in named.items():
            if name not in cls.__annotations__:
                raise unknown("argument of hab.run", name, cls.__annotations__)
            try:
                cls(**{name: value})
            except (TypeError, ValueError, AttributeError) as error:
                raise HabError(f"{name} cannot be {value!r}.", f"{str(error.args[0]).rstrip('.')}.") from error
        return cls(**named)


def run(**options: Any) -> Run:
    """Run agents on tasks, and return the run once it has ended. The arguments are those of `RunOptions`.

    `harness` may be a subclass of `Harness`. Bad input raises `HabError`. An attempt that fails is a line of the run.
    """
    return _through_hook(RunOptions.of(options), None)


def resume(path: str | os.PathLike[str], **options: Any) -> Run:
    """Finish a run. It takes the flags of `hab resume`, and needs as `harness` any class that `run` was given."""
    variant = ("harness", "model", "option", "options", "instruction", "name")
    allowed = (*variant, "dry_run", "yes", "attempts", "concurrency", "retries", "max_cost", "env_file", "trust")
    for name in options.keys() - allowed:
        raise unknown("argument of hab.resume", name, allowed)
    return _through_hook(RunOptions.of(options), Path(path))


def _through_hook(options: RunOptions, resumed: Path | None) -> Run:
    from hab.plugins import registry

    if (made := registry().run(options, resumed)) is None:
        raise HabError("No plugin implements hab_make_run.", "`hab plugins` says why the built-in plugin failed.")
    return made
