"""`hab.run` and `hab.resume`, and `RunOptions`: the one declaration of their arguments and of the commands' flags."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import attrs
import click
from attrs import frozen, validators

from hab.agents import Harness
from hab.conversation import Json
from hab.errors import HabError, unknown
from hab.record.ledger import Run
from hab.record.splits import TEST_FRACTION
from hab.where import as_patterns

_MAX_OPTION_SETS = 1000


def _as_tuple(given: Any) -> tuple[Any, ...]:
    values = () if given is None else given if isinstance(given, list | tuple) else [given]
    return tuple(os.fspath(value) if isinstance(value, os.PathLike) else value for value in values)


def _split_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ValueError("Give it as KEY=VALUE")
    return key.strip(), value


def as_dict(given: Any) -> dict[str, Any]:
    """A mapping, or `KEY=VALUE` strings, as a dict. Raises `ValueError` if a key has two values."""
    pairs: dict[str, Any] = {}
    for key, value in given.items() if isinstance(given, Mapping) else map(_split_pair, _as_tuple(given)):
        if key in pairs and pairs[key] != value:
            raise ValueError(f"{key} is given twice, with different values. Give it once")
        pairs[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return pairs


def _as_option_sets(given: Any) -> tuple[Json, ...]:
    """A dict is one set of options, and a list of dicts is several. `KEY=VALUE` strings give every combination."""
    items = _as_tuple(given)
    if items and all(isinstance(item, Mapping) for item in items):
        return tuple(map(as_dict, items))
    values: dict[str, dict[str, None]] = {}
    for key, value in map(_split_pair, items):
        values.setdefault(key, {})[value] = None
    if math.prod(map(len, values.values())) > _MAX_OPTION_SETS:
        raise HabError(f"These options make over {_MAX_OPTION_SETS:,} variants.", "Sweep over fewer values.")
    return tuple(dict(zip(values, combination, strict=True)) for combination in itertools.product(*values.values()))


def _as_shard(given: str | Iterable[int] | None) -> tuple[int, int]:
    text = "1/1" if given is None else given if isinstance(given, str) else "/".join(map(str, given))
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise HabError(f"The shard cannot be {text}.", "Give it as I/N, with I from 1 to N, such as 2/4.")
    return int(parts[1]), int(parts[2])


def default_suite() -> str:
    from hab.plugins import registry

    return registry().default_suite()


@frozen
class _Type:
    """A type of option: the arguments of its `click.option`, and those of its `attrs.field`."""

    for_click: Mapping[str, Any]
    for_attrs: Mapping[str, Any]


def _scalar(parse: type, wanted: str, is_valid: Callable[[Any], bool] = lambda _: True) -> _Type:
    def check(_options: object, _field: object, value: object) -> None:
        if not (isinstance(value, (int, float) if parse is float else parse) and is_valid(value)):
            raise ValueError(f"Give {wanted}")

    return _Type({"type": parse}, {"validator": validators.optional(check)})


def _repeated(converter: Callable[[Any], Any], parse: object = str, validator: object = None) -> _Type:
    return _Type({"type": parse, "multiple": True}, {"converter": converter, "validator": validator})


def _check_harness(_options: object, _field: object, harness: object) -> None:
    if not isinstance(harness, str | type):
        raise TypeError("Give a harness's name, or its class and not an instance")


_TEXT = _scalar(str, "text")
_COUNT = _scalar(int, "a whole number of at least 1", lambda n: n >= 1)
_ATTEMPTS = _scalar(int, "a whole number from 1 to 10,000", lambda n: 1 <= n <= 10_000)
_RETRIES = _scalar(int, "a whole number of at least 0", lambda n: n >= 0)
_AMOUNT = _scalar(float, "a finite number above 0", lambda x: 0 < x < math.inf)
_SHARE = _scalar(float, "a share from 0 to 1", lambda x: 0 <= x <= 1)
_SWITCH = _Type({"is_flag": True}, {"default": False})
_SHARD = _Type({}, {"converter": _as_shard})
_SUITE = _Type(
    {"default": default_suite, "show_default": True},
    {"default": attrs.Factory(default_suite), "validator": validators.instance_of(str)},
)
_PATH = _Type({"type": click.Path(path_type=Path)}, {"converter": attrs.converters.optional(Path)})
_FILE = _Type({"type": click.Path(dir_okay=False, path_type=Path)}, _PATH.for_attrs)
_FILES = _repeated(lambda given: tuple(map(Path, _as_tuple(given))), _FILE.for_click["type"])
_TEXTS = _repeated(_as_tuple, validator=validators.deep_iterable(validators.instance_of(str)))
_HARNESSES = _repeated(_as_tuple, validator=validators.deep_iterable(_check_harness))
_PAIRS = _repeated(as_dict)
_PATTERNS = _repeated(as_patterns)
_OPTION_SETS = _repeated(_as_option_sets)


@frozen
class Flag:
    """How a field of `RunOptions` appears on the command line."""

    for_click: Mapping[str, Any]
    #: Its heading in `--help`.
    group: str
    short: str | None
    #: Which of `run` and `resume` take it.
    commands: tuple[str, ...]


def _group(heading: str) -> Callable[..., Any]:
    """A function that declares an option under this heading."""

    def declare(
        kind: _Type, metavar: str | None, help: str, *, short: str | None = None, run: bool = True, resume: bool = False
    ) -> Any:
        commands = ("run",) * run + ("resume",) * resume
        flag = Flag({**kind.for_click, "metavar": metavar, "help": help}, heading, short, commands)
        arguments: dict[str, Any] = {"default": None, **kind.for_attrs}
        return attrs.field(**arguments, metadata={Flag: flag})

    return declare


_agents = _group("Agents (every combination of repeated values is a variant)")
_tasks = _group("Tasks")
_attempts = _group("Attempts")
_limits = _group("Limits")
_grading = _group("Sandbox and judge")
_output = _group("Output")
_general = _group("General")


@frozen(kw_only=True)
class RunOptions:
    """The flags of `hab run` and `hab resume`. A repeatable flag takes a list, and a `KEY=VALUE` flag takes a dict.

    A field here is all that a new flag needs. If the plan has a field of the same name, the run stores the value.
    """

    harness: tuple[str | type[Harness], ...] = _agents(
        _HARNESSES, "NAME", "The agent to run. `hab options` lists them.", resume=True
    )
    agent_dir: tuple[str, ...] = _agents(
        _TEXTS, "FOLDER", "Run your own agent from this folder. Its packages are installed for it.", resume=True
    )
    command: tuple[str, ...] = _agents(
        _TEXTS, "TEXT", "The command that starts that agent. It gets the task on standard input.", resume=True
    )
    model: tuple[str, ...] = _agents(
        _TEXTS, "PROVIDER/NAME", "The agent's model. Default: HAB_MODEL, or the default for your API key.", resume=True
    )
    options: tuple[Json, ...] = _agents(
        _OPTION_SETS, "KEY=VALUE", "An option of the harness or the model. See `hab options`.", resume=True
    )
    helper_model: tuple[str, ...] = _agents(
        _TEXTS, "PROVIDER/NAME", "Another model that the agent may call by name. Repeat it to allow more.", resume=True
    )
    helper_options: Json = _agents(
        _PAIRS, "[MODEL:]KEY=VALUE", "An option of one helper model, or of all, such as its price.", resume=True
    )
    instruction: tuple[Path, ...] = _agents(
        _FILES,
        "FILE",
        "Use this text as every task's instruction. {{task_instruction}} in it stands for the task's own.",
        resume=True,
    )
    name: str | None = _agents(_TEXT, "NAME", "A name for the variant, if there is one new variant.", resume=True)

    suite: str = _tasks(_SUITE, "NAME", "The suite of tasks.")
    source: tuple[str, ...] = _tasks(_TEXTS, "NAME_OR_FOLDER", "Where the suite gets its data. Repeatable.")
    task: tuple[str, ...] = _tasks(_TEXTS, "GLOB", "Only tasks whose names match. Repeatable.")
    where: Mapping[str, tuple[str, ...]] = _tasks(
        _PATTERNS,
        "KEY=VALUE",
        "Only those with this value or glob in any column, such as split=test. Repeatable: a repeated key takes any of "
        "its values.",
    )
    test_fraction: float | None = _tasks(_SHARE, "X", f"The share of patients in split=test. Default: {TEST_FRACTION}.")
    index: Path | None = _tasks(_FILE, "FILE", "Take the gold labels from this index.")
    limit: int | None = _tasks(_COUNT, "N", "Only the first N tasks.")
    suite_options: Json = _tasks(_PAIRS, "KEY=VALUE", "An option of the suite. See `hab options`. Repeatable.")

    attempts: int | None = _attempts(_ATTEMPTS, "N", "Attempts per task. Default: 1.", resume=True)
    until_failures: int | None = _attempts(_COUNT, "N", "Keep sampling until N attempts have failed.")
    until_passes: int | None = _attempts(_COUNT, "N", "Keep sampling until N attempts have passed.")
    shard: tuple[int, int] = _attempts(_SHARD, "I/N", "Run only part I of N of the attempts.")
    concurrency: int | None = _attempts(_COUNT, "N", "Attempts to run at once. Default: up to 4.", resume=True)
    retries: int | None = _attempts(_RETRIES, "N", "Retries after a transient fault. Default: 2.", resume=True)

    max_cost: float | None = _limits(_AMOUNT, "USD", "Stop when the whole run has cost this much.", resume=True)
    attempt_max_cost: float | None = _limits(_AMOUNT, "USD", "End and score an attempt at this cost.")
    attempt_max_tokens: int | None = _limits(_COUNT, "N", "End and score an attempt at N input and output tokens.")
    time_limit: float | None = _limits(_AMOUNT, "SEC", "End and score an attempt after this time. Default: the task's.")

    sandbox: str | None = _grading(_TEXT, "NAME", "Where agents run. Default: bubblewrap, else docker, else podman.")
    sandbox_options: Json = _grading(_PAIRS, "KEY=VALUE", "An option of the sandbox. Repeatable.")
    runner: str | None = _grading(_TEXT, "NAME", "The plugin that provides the sandbox. Default: harbor.")
    judge: str | None = _grading(_TEXT, "PROVIDER/NAME", "The judge's model, if the suite has a judge.")
    judge_options: Json = _grading(_PAIRS, "KEY=VALUE", "An option of the judge's model. Repeatable.")

    out: Path | None = _output(_PATH, "RUN", "A new or empty folder for the run. Default: a new folder in runs/.")
    metadata: Json = _output(_PAIRS, "KEY=VALUE", "Add this to every trace. Repeatable.")
    share_restricted: bool = _output(
        _SWITCH, None, "Also share restricted data: patients' text and names, and reviewers' comments."
    )

    config: Path | None = _general(_FILE, "FILE", "A Harbor job file. Flags override its settings.", short="-c")
    env_file: Path | None = _general(_FILE, "FILE", "Read unset environment variables from this file.", resume=True)
    trust: bool = _general(
        _SWITCH, None, "Let a run from elsewhere use the keys, code and files that it names.", run=False, resume=True
    )
    dry_run: bool = _general(_SWITCH, None, "Show the plan and stop.", resume=True)
    yes: bool = _general(_SWITCH, None, "Start a large paid run without asking.", short="-y", resume=True)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "RunOptions":
        """Raises `HabError` for an unknown name or an invalid value. `option` is accepted for `options`."""
        named = _with_plurals(given)
        for name, value in named.items():
            if name not in FLAGS:
                raise unknown("argument of hab.run", name, FLAGS)
            if problem := cls.problem(name, value):
                raise HabError(f"{name} cannot be {value!r}.", problem)
        return cls(**named)

    @classmethod
    def problem(cls, name: str, value: Any) -> str | None:
        """How to fix an invalid value of one option, or None if the value is valid."""
        try:
            cls(**{"suite": "", name: value})  # Finding the default suite would import every suite.
        except (TypeError, ValueError, AttributeError) as error:
            return f"{str(error.args[0]).rstrip('.')}."
        return None


FLAGS: Mapping[str, Flag] = {field.name: field.metadata[Flag] for field in attrs.fields(RunOptions)}


def names_for(command: str) -> list[str]:
    """The options that `run` or `resume` takes."""
    return [name for name, flag in FLAGS.items() if command in flag.commands]


def run(**options: Any) -> Run:
    """Run agents on tasks, and return the run once it has ended. The arguments are the fields of `RunOptions`.

    `harness` may be a subclass of `Harness`. Bad input raises `HabError`. A failed attempt is recorded, not raised.
    """
    return _call_hook(RunOptions.of(options), None)


def resume(path: str | os.PathLike[str], **options: Any) -> Run:
    """Finish a run. It takes the flags of `hab resume`. If `run` was given a class as `harness`, give it again."""
    for name in _with_plurals(options).keys() - names_for("resume"):
        raise unknown("argument of hab.resume", name, names_for("resume"))
    return _call_hook(RunOptions.of(options), Path(path))


def _with_plurals(given: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}s" if name.endswith("option") else name: value for name, value in given.items()}


def _call_hook(options: RunOptions, resumed: Path | None) -> Run:
    from hab.plugins import registry

    if (made := registry().run(options, resumed)) is None:
        raise HabError("No plugin implements hab_make_run.", "`hab plugins` says why the built-in plugin failed.")
    return made
