"""A trial's folder and the verifier's result, which is saved there in case the run dies before recording it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from attrs import frozen

import hab
from hab.files import dump_json, load_json, to_json, write_atomic
from hab.terminal import say

TRIAL_PREFIX = "hab-"
#: The prefix of the folder where a running trial unpacks a restricted task's data.
UNPACKED_PREFIX = ".data-"
_MAX_METRICS_BYTES = 16 << 20


@frozen
class _SavedExecution:
    """The content of `execution.json`. The answer itself is in the file `answer`."""

    format: Literal[1]
    answer_bytes: int | None
    verified: hab.Score


def trial_folder(folder: Path, attempt_id: str) -> Path:
    """The folder's name is also the trial's name, and the prefix of its containers' names."""
    return folder / f"{TRIAL_PREFIX}{attempt_id}"


def save_execution(trial: Path, execution: hab.Execution) -> None:
    if execution.verified is None:
        return
    if execution.answer is not None:
        write_atomic(trial / "answer", execution.answer)
    saved = _SavedExecution(1, None if execution.answer is None else len(execution.answer), execution.verified)
    write_atomic(trial / "execution.json", dump_json(to_json(saved)))


def load_execution(trial: Path) -> hab.Execution | None:
    """None if nothing was saved, or if the files are damaged, as after a power cut. Damage is reported."""
    if not (trial / "execution.json").exists():
        return None
    try:
        saved = load_json((trial / "execution.json").read_bytes(), _SavedExecution)
        if (trial / "answer").is_symlink():
            raise ValueError("the answer is a link")
        answer = None if saved.answer_bytes is None else (trial / "answer").read_bytes()
        if answer is not None and len(answer) != saved.answer_bytes:
            raise ValueError(f"the answer has {len(answer)} bytes of {saved.answer_bytes}")
    except (OSError, ValueError) as error:
        say(f"The verifier's result in {trial} is damaged ({error}), so it is not used.")
        return None
    return hab.Execution(answer=answer, verified=saved.verified)


def verified_execution(
    task: hab.Task, trial: Path, rewards: Mapping[str, float], answer: bytes | None
) -> hab.Execution:
    """The answer and its reward, with the verifier's other numbers and its `metrics.json` as metrics."""
    named = task.metadata.get("reward_key") if task.in_place else None
    if (key := _reward_key(named, rewards)) is None:
        problem = (
            f"The verifier of {task.id} gave {json.dumps(rewards)[:500]}, and none is named {named or 'reward'}. "
            "Start a new run that names the reward: --suite-option reward_key=NAME, or reward_key under [metadata] "
            "in task.toml."
        )
        # This ending stops the run, since a retry would fail in the same way.
        return hab.Execution(answer=answer, failure=hab.Failure(hab.Ending.BAD_SETTING, hab.redact(problem)))
    metrics = {}
    with suppress(OSError, ValueError), (trial / "verifier" / "metrics.json").open("rb") as file:
        if isinstance(found := json.loads(file.read(_MAX_METRICS_BYTES), parse_constant=lambda _: None), dict):
            metrics = found
    if not metrics or set(rewards) != {"reward"}:
        metrics |= rewards
    return hab.Execution(answer=answer, verified=hab.Score(float(rewards[key]), None, metrics))


def _reward_key(named: object, rewards: Mapping[str, float]) -> str | None:
    # Harbor gives the name `reward` to the number in a reward.txt.
    if len(rewards) == 1 and (not named or "reward" in rewards):
        return next(iter(rewards))
    return key if (key := str(named or "reward")) in rewards else None


def regular_file(folder: Path, name: str, max_bytes: int) -> bytes | None:
    """Read a file that an agent controls, or return None. A link could expose a host file, and a pipe would hang."""
    path = folder.resolve() / name
    is_inside = path.resolve() == path and path.is_relative_to(folder.resolve())
    return path.read_bytes() if is_inside and path.is_file() and path.stat().st_size <= max_bytes else None
