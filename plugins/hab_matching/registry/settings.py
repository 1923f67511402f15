"""A folder's optional `source.toml`."""

import re
import tomllib
from pathlib import Path
from typing import Any

from attrs import fields_dict, frozen

import hab
from hab.files import read_text
from hab_matching.cohorts.ids import TRIAL_ID

_STATUSES = (
    *("RECRUITING", "NOT_YET_RECRUITING", "ENROLLING_BY_INVITATION", "ACTIVE_NOT_RECRUITING", "COMPLETED"),
    *("SUSPENDED", "TERMINATED", "WITHDRAWN", "AVAILABLE", "NO_LONGER_AVAILABLE", "TEMPORARILY_NOT_AVAILABLE"),
    *("APPROVED_FOR_MARKETING", "WITHHELD", "UNKNOWN"),
)


@frozen(kw_only=True)
class Query:
    """The studies to fetch from the registry: those that match every part that is given."""

    condition: str = ""
    status: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()


@frozen(kw_only=True)
class Settings:
    """What the file may set."""

    restricted: bool = True
    cutoff: int = hab.Source.cutoff
    #: With None, a pool is all the records.
    pool_size: int | None = None
    ctgov: Query | None = None


def read_settings(folder: Path) -> Settings:
    if not (path := folder / "source.toml").exists():
        return Settings()
    try:
        given = tomllib.loads(read_text(path, max_bytes=1 << 20))
    except (ValueError, RecursionError) as error:
        raise hab.HabError(f"{path} is not valid TOML: {error}.", "Put text in quotation marks.") from error
    _check_names(given, Settings, f"setting of {path}")
    if not isinstance(given.get("restricted", False), bool):
        raise hab.HabError(f"{path}: restricted is {given['restricted']!r}.", "Write true or false, without quotes.")
    for name in given.keys() & {"cutoff", "pool_size"}:
        if type(given[name]) is not int or given[name] < 1:
            raise hab.HabError(f"{path}: {name} is {given[name]!r}.", "Write a whole number from 1, without quotes.")
    if "ctgov" in given:
        given["ctgov"] = _query(given["ctgov"], path)
    return Settings(**given)


def _query(given: Any, path: Path) -> Query:
    given = given if isinstance(given, dict) else {}
    _check_names(given, Query, f"setting of [ctgov] in {path}", "Other settings go above [ctgov].")

    def listed(name: str) -> list[str]:
        value = given.get(name, [])
        return [str(each).strip() for each in (value if isinstance(value, list) else [value]) if str(each).strip()]

    conditions = listed("condition")
    ids = {each.upper() for text in listed("ids") for each in re.findall(r"[^\s,;]+", text)}
    statuses = {re.sub(r"\W+", "_", each.upper()) for each in listed("status")}
    if strange := sorted(statuses.difference(_STATUSES)):
        raise hab.unknown(f"status of the registry in {path}", strange[0], _STATUSES)
    if strange := sorted(each for each in ids if not TRIAL_ID.fullmatch(each)):
        raise hab.HabError(f"{path}: {strange[0]!r} is not a trial's id.", "An id is NCT and 8 digits.")
    if not conditions and not ids and not statuses:
        raise hab.HabError(f"{path}: [ctgov] does not say what to fetch.", "Give a condition, a status or ids.")
    condition = conditions[0] if len(conditions) == 1 else " OR ".join(f"({each})" for each in conditions)
    return Query(condition=condition, status=tuple(sorted(statuses)), ids=tuple(sorted(ids)))


def _check_names(given: dict[str, Any], kind: Any, called: str, hint: str = "") -> None:
    if strange := sorted(given.keys() - fields_dict(kind)):
        raise hab.unknown(called, strange[0], fields_dict(kind), hint)
