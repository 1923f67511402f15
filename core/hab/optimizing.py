"""`hab.optimize`, and its arguments that `hab.run` lacks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from hab.api import RunOptions
from hab.conversation import Json
from hab.errors import HabError
from hab.record.ledger import Run
from hab.record.optimization import Optimization

type _Folder = Run | str | os.PathLike[str]

MAX_ATTEMPTS = 150


@frozen(kw_only=True)
class SearchOptions:
    """The flags that only `hab optimize` has. A search that is continued keeps those that are left out."""

    max_attempts: int | None = None
    target: str | None = None
    reflection_model: str | None = None
    reflection_options: Json = field(factory=dict)
    learn_from: tuple[Path, ...] = ()


def optimize(
    *,
    out: str | os.PathLike[str],
    max_attempts: int | None = None,
    target: str | None = None,
    reflection_model: str | None = None,
    reflection_options: Json | None = None,
    learn_from: _Folder | Sequence[_Folder] = (),
    **options: Any,
) -> Optimization:
    """Search for a better prompt on training patients, and test it once on the others. The attempts are a run at `out`.

    The other arguments are those of `hab.run`. If the search stops early, the same call or `hab.resume` continues it.
    """
    from hab.plugins import registry

    runs = learn_from if isinstance(learn_from, list | tuple) else [learn_from]
    for name, value, is_valid, wanted in (
        ("out", out, out is not None, "a folder"),
        ("max_attempts", max_attempts, isinstance(max_attempts, int | None), "a whole number"),
        ("target", target, isinstance(target, str | None), "instruction, or an option of the harness"),
        ("reflection_model", reflection_model, isinstance(reflection_model, str | None), "PROVIDER/NAME"),
        ("reflection_options", reflection_options, isinstance(reflection_options, Mapping | None), "a dict"),
        ("learn_from", learn_from, all(isinstance(each, Run | str | os.PathLike) for each in runs), "runs or folders"),
    ):
        if not is_valid:
            raise HabError(f"{name} cannot be {value!r}.", f"Give {wanted}.")
    search = SearchOptions(
        max_attempts=max_attempts,
        target=target,
        reflection_model=reflection_model,
        reflection_options=dict(reflection_options or {}),
        learn_from=tuple(each.path if isinstance(each, Run) else Path(str(each)) for each in runs),
    )
    if (found := registry().optimize(RunOptions.of({**options, "out": out}), search)) is None:
        raise HabError("No plugin implements hab_make_search.", "`hab plugins` says why the built-in plugin failed.")
    return found
