"""Which data is restricted, and where it may go. docs/reference/privacy.md says the same for users."""

import os
import tomllib
from pathlib import Path

from hab.conversation import Json
from hab.errors import HabError
from hab.files import read_text

SHARE_FLAG = "--share-restricted"


def is_restricted_path(path: Path) -> bool:
    """A folder is restricted until its `source.toml` says otherwise, and a file until the one beside it does."""
    if not (settings := (path if path.is_dir() else path.parent) / "source.toml").exists():
        return True
    try:
        value = tomllib.loads(read_text(settings, max_bytes=1 << 20)).get("restricted", True)
    except (ValueError, RecursionError) as error:
        raise HabError(f"{settings} is not valid TOML: {error}.", "Put text in quotation marks.") from error
    if not isinstance(value, bool):
        raise HabError(f"{settings}: restricted is {value!r}.", "Write true or false, without quotes.")
    return value


def is_restricted(metadata: Json) -> bool:
    """Whether a task or an attempt holds restricted text."""
    return bool(metadata.get("restricted"))


def is_withheld(metadata: Json, share_restricted: bool) -> bool:
    """Whether a task's text and name must be left out of any output that is meant to be shared."""
    return not share_restricted and is_restricted(metadata)


def named_model(flag: str = "--model") -> str:
    """The model for restricted text when `flag` names none. It is never a default."""
    if not (model := model_variable()):
        raise unnamed_model(flag)
    return model


def model_variable() -> str:
    return os.environ.get("HAB_MODEL", "").strip()


def unnamed_model(flag: str = "--model") -> HabError:
    return HabError(
        "This data is restricted, so it goes only to a model that you name.",
        f"Give {flag} PROVIDER/NAME, or set HAB_MODEL. If the data is public, put `restricted = false` in source.toml.",
    )
