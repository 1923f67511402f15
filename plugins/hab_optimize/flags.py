"""The flags that a search began with: whether a later command continues it, and the command that uses its winner."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

import hab
from hab.api import FLAGS
from hab.cli import flag_name
from hab.files import dump_json
from hab.optimizing import MAX_ATTEMPTS, SearchOptions
from hab.record.optimization import PROMPT_FILE, START
from hab_engine.plan import Plan, SearchPlan
from hab_optimize.target import INSTRUCTION, reads_files

#: The flags of `hab run` that a later command may change.
RESUMED = ("max_cost", "concurrency", "retries", "trust", "dry_run", "yes")
#: These say how the search ran, and not what the agent is or what it was given.
_NOT_REPEATED = ("attempts", "test_fraction", "share_restricted")


def begun(options: hab.RunOptions, search: SearchOptions) -> SearchPlan:
    """What a new search stores, so that it can be continued with no flag."""
    return SearchPlan(flags=_typed(options), options=_over(SearchOptions(max_attempts=MAX_ATTEMPTS), search))


def continued(stored: SearchPlan, options: hab.RunOptions, search: SearchOptions) -> SearchOptions:
    """The search's options from now on. The agent and the tasks must be given as they were, or not at all."""
    given, fix = _typed(options), "Give it as it was to continue that search, or give another --out."
    # From Python, a harness's class has to be given again.
    is_class = all(isinstance(each, type) for each in options.harness)
    names = FLAGS if given.keys() - {"env_file", *["harness"] * is_class} else given
    differing = [name for name in (*given, *names) if sorted(given.get(name, ())) != sorted(stored.flags.get(name, ()))]
    differing += ["target"] * (search.target not in (None, stored.options.target))
    if name := next((name for name in differing if name != "env_file"), None):
        raise hab.HabError(f"{options.out} holds a search with another {flag_name(name)}.", fix)
    if search.max_attempts is not None and search.max_attempts < (least := stored.options.max_attempts or 0):
        raise hab.HabError(f"The search has --max-attempts {least}.", "It can only be raised.")
    return _over(stored.options, search)


def _over(old: SearchOptions, new: SearchOptions) -> SearchOptions:
    """A model keeps its options, such as its address, and another model inherits none."""
    is_same_model = new.reflection_model in (None, old.reflection_model)
    return SearchOptions(
        max_attempts=old.max_attempts if new.max_attempts is None else new.max_attempts,
        target=new.target or old.target,
        reflection_model=new.reflection_model or old.reflection_model,
        reflection_options={**(old.reflection_options if is_same_model else {}), **new.reflection_options},
        learn_from=tuple(path.absolute() for path in new.learn_from) or old.learn_from,
    )


def run_command(plan: Plan, found: hab.Optimization, run: Path) -> str:
    """The `hab run` command for the winner: the user's flags, with the model that was used and the winning prompt."""
    assert plan.search
    start, file, target = plan.agents[0], str(run / PROMPT_FILE), found.target
    given, prompt = {**plan.search.flags, "model": tuple(_texts(start.model))}, ""
    if found.winner != START and target == INSTRUCTION:
        given["instruction"] = (file,)
    elif found.winner != START:
        given["options"] = tuple(each for each in given.get("options", ()) if not each.startswith(f"{target}="))
        if reads_files(start, target):
            given["options"] += (f"{target}={file}",)
        else:
            prompt = f' --option {shlex.quote(target)}="$(cat {shlex.quote(file)})"'
    names = (name for name in FLAGS if name not in _NOT_REPEATED)
    words = (word for name in names for text in given.get(name, ()) for word in (flag_name(name), text))
    return shlex.join(["hab", "run", *words]) + prompt


def _typed(options: hab.RunOptions) -> dict[str, tuple[str, ...]]:
    """The flags that say what is searched, if they differ from their defaults."""
    given, defaults = (attrs.asdict(each, recurse=False) for each in (options, hab.RunOptions()))
    names = (name for name in FLAGS if name not in (*RESUMED, "out") and given[name] != defaults[name])
    return {name: tuple(map(hab.redact, _texts(given[name]))) for name in names}


def _texts(value: Any) -> Iterator[str]:
    """A flag's value as it is typed, once for each time that the flag is given."""
    if isinstance(value, Mapping):
        yield from (f"{key}={text}" for key, each in value.items() for text in _texts(each))
    elif isinstance(value, tuple):
        yield from (text for each in value for text in _texts(each))
    elif isinstance(value, type):
        yield str(getattr(value, "name", value.__name__))
    elif value is not None:
        yield str(value) if isinstance(value, str | Path) else dump_json(value).decode()
