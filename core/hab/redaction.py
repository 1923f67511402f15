"""Keeping keys out of everything that is recorded, printed or sent."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)$", re.IGNORECASE)
#: A name such as SORT_KEY may or may not hold a secret. These always do.
_SURELY_SECRET_NAME = re.compile(r"API|ACCESS|AUTH|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
#: What is neither an ordinary word nor a number.
_LIKE_A_KEY = re.compile(r"\S{16,}|(?=.*\d)(?=.*[A-Za-z])\S+")
_FIELD_NAME = re.compile(r"[a-z_]+")
# Shorter values, such as the placeholder `EMPTY` of local servers, would blank out ordinary words.
_SHORTEST = 8
_SHORTEST_API_KEY = 20
_declared: set[str] = set()
_task_data: set[str] = set()


def keep_secret(value: str) -> None:
    """Have `redact` remove `value` too, whatever the variable that it came from is called."""
    _declared.add(value)


def redact[T](value: T) -> T:
    """Text, bytes or JSON data with `[redacted]` in place of each secret.

    Secrets are the values given to `keep_secret`, and those of environment variables whose names end in KEY,
    TOKEN, SECRET, PASSWORD or CREDENTIALS. docs/reference/privacy.md lists the exceptions.
    """
    candidates = {each.strip() for each in _declared} | _guessed()
    secrets = sorted((each for each in candidates if len(each) >= _SHORTEST), key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, bytes):
            return clean(item.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(item, str):
            for secret in secrets:
                item = item.replace(secret, "[redacted]")
            return item
        if isinstance(item, dict):
            return {key if _FIELD_NAME.fullmatch(str(key)) else clean(key): clean(each) for key, each in item.items()}
        return [clean(each) for each in item] if isinstance(item, list | tuple) else item

    return clean(value) if secrets else value


def allow_task_data(files: Iterable[Path]) -> None:
    """A variable's value that is part of a task's data, such as a trial's id, is no secret, whatever its name."""
    suspects = {value for value in _guessed() if _SHORTEST <= len(value) < _SHORTEST_API_KEY} - _declared
    for path in files if suspects else ():
        data = path.read_bytes()
        _task_data.update(value for value in suspects if value.encode(errors="surrogateescape") in data)


def _guessed() -> set[str]:
    named = ((name, os.environ.get(name, "").strip()) for name in os.environ if _SECRET_NAME.search(name))
    return {
        value for name, value in named if _SURELY_SECRET_NAME.search(name) or _LIKE_A_KEY.fullmatch(value)
    } - _task_data
