"""Keeping keys out of everything that is recorded, printed or sent."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)$", re.IGNORECASE)
#: A name such as SORT_KEY may or may not hold a secret. Names like these always do.
_SURELY_SECRET_NAME = re.compile(r"API|ACCESS|AUTH|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
#: A value that is neither an ordinary word nor a number.
_LIKE_A_KEY = re.compile(r"\S{16,}|(?=.*\d)(?=.*[A-Za-z])\S+")
_FIELD_NAME = re.compile(r"[a-z_]+")
# Shorter values, such as the placeholder `EMPTY` of local servers, would blank out ordinary words.
_MIN_CHARS = 8
_MIN_API_KEY_CHARS = 20
_declared: set[str] = set()
_task_data: set[str] = set()


def keep_secret(value: str) -> None:
    """Make `redact` remove `value`, whatever the name of the variable that it came from."""
    _declared.add(value)


def redact[T](value: T) -> T:
    """Text, bytes or JSON data with `[redacted]` in place of each secret.

    Secrets are the values given to `keep_secret`, and those of environment variables whose names end in KEY,
    TOKEN, SECRET, PASSWORD or CREDENTIALS. docs/reference/privacy.md lists the exceptions.
    """
    # A copy, since another thread may add a renewed token meanwhile.
    candidates = {each.strip() for each in _declared.copy()} | _likely_secrets()
    secrets = sorted((each for each in candidates if len(each) >= _MIN_CHARS), key=len, reverse=True)

    def clean(item: Any) -> Any:
        if isinstance(item, bytes):
            for secret in secrets:
                item = item.replace(secret.encode(errors="surrogateescape"), b"[redacted]")
            return item
        if isinstance(item, str):
            for secret in secrets:
                item = item.replace(secret, "[redacted]")
            return item
        if isinstance(item, dict):
            return {key if _FIELD_NAME.fullmatch(str(key)) else clean(key): clean(each) for key, each in item.items()}
        return [clean(each) for each in item] if isinstance(item, list | tuple) else item

    return clean(value) if secrets else value


def allow_task_data(files: Iterable[Path]) -> None:
    """Stop redacting a variable's value if it appears in a task's data, as a trial's id might."""
    suspects = {value for value in _likely_secrets() if _MIN_CHARS <= len(value) < _MIN_API_KEY_CHARS} - _declared
    for path in files if suspects else ():
        data = path.read_bytes()
        _task_data.update(value for value in suspects if value.encode(errors="surrogateescape") in data)


def _likely_secrets() -> set[str]:
    named = ((name, os.environ.get(name, "").strip()) for name in os.environ if _SECRET_NAME.search(name))
    return {
        value for name, value in named if _SURELY_SECRET_NAME.search(name) or _LIKE_A_KEY.fullmatch(value)
    } - _task_data
