"""Fetching studies from ClinicalTrials.gov. The registry changes daily, so the result is pinned in the folder."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, define, frozen

import hab
from hab.files import dump_json, load_json, lock_folder, to_json, write_atomic
from hab.terminal import count, listed, say

if TYPE_CHECKING:
    from hab.files.web import DownloadHost

_NAME = "pin.json"


@frozen(kw_only=True)
class Query:
    """The studies to fetch from the registry: those that match every part that is given."""

    condition: str = ""
    status: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()


@define(kw_only=True)
class Pin:
    """The query, the pages fetched so far, and where to resume. The fetch is complete once it has a `date`."""

    format: int = 1
    query: Query
    started_at: str = Factory(lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    date: str = ""
    n_studies: int = 0
    #: Each page's file, and its SHA-256.
    pages: dict[str, str] = Factory(dict)
    #: The query's ids for which no study has arrived.
    absent: list[str] = Factory(lambda self: list(self.query.ids), takes_self=True)
    next_search: int = 0
    next_token: str = ""


def fetch(folder: Path, query: Query) -> Pin:
    """The pin of this query. The registry is asked only if the pin is absent or incomplete."""
    if (pin := _read(folder, query)).date:
        return pin
    from hab.files.web import with_host

    try:
        folder.mkdir(exist_ok=True)
        with lock_folder(folder, "Another hab is fetching into it."):
            pin = _read(folder, query)
            return pin if pin.date else with_host(lambda host: _finish(folder, pin, host))
    except OSError as error:
        advice = "Make room there, or make it writable. What was downloaded is saved."
        raise hab.Fault(hab.Ending.DISK, f"Cannot write in {folder}: {error.strerror}. {advice}") from error


def verify(folder: Path, pin: Pin) -> None:
    for name, sha256 in pin.pages.items():
        if not (path := folder / name).is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != sha256:
            raise hab.HabError(f"{path} is not as it was fetched on {pin.date}.", f"Restore it. {_start_again(folder)}")


def _read(folder: Path, query: Query) -> Pin:
    if not (path := folder / _NAME).exists():
        return Pin(query=query)
    try:
        pin = load_json(path.read_bytes(), Pin)
    except (OSError, ValueError) as error:
        raise hab.HabError(f"Cannot read {path}: {error}.", f"Restore it. {_start_again(folder)}") from error
    if pin.query != query:
        raise hab.HabError(f"{folder} was fetched for another [ctgov] than source.toml has now.", _start_again(folder))
    return pin


def _start_again(folder: Path) -> str:
    return f"To fetch today's studies in place of these, move {folder} out of the source."


async def _finish(folder: Path, pin: Pin, host: "DownloadHost") -> Pin:
    from hab_matching.sources import ctgov_api as api

    client, searches = api.Client(host), api.searches(pin.query)
    token_is_old = bool(pin.next_token)
    say(f"{'Resuming the fetch' if pin.pages else 'Fetching'} from ClinicalTrials.gov into {folder}")
    while pin.next_search < len(searches):
        try:
            page = await client.page(searches[pin.next_search], pin.next_token)
        except api.Refused:
            if not token_is_old:
                raise
            say("The registry's page token has expired, so the fetch starts again.")
            _discard(folder)
            return await _finish(folder, Pin(query=pin.query), host)
        token_is_old = False
        if page.ids:
            name = f"page-{len(pin.pages) + 1:04}.json"
            write_atomic(folder / name, page.body, sync=True)
            pin.pages[name] = hashlib.sha256(page.body).hexdigest()
            pin.n_studies += len(page.ids)
            pin.absent = sorted(set(pin.absent).difference(page.ids))
            say(f"Studies so far: {pin.n_studies:,}")
        pin.next_token, pin.next_search = page.next_token, pin.next_search + (not page.next_token)
        _write(folder, pin)
    if not pin.pages:
        _discard(folder)
        raise hab.HabError("No study of the registry matches [ctgov] in source.toml.", "Widen it.")
    if pin.absent:
        say(f"Warning: no study came for {count(len(pin.absent), 'id')}: {listed(pin.absent)}")
    pin.date = datetime.now(UTC).date().isoformat()
    _write(folder, pin)
    return pin


def _write(folder: Path, pin: Pin) -> None:
    write_atomic(folder / _NAME, dump_json(to_json(pin), indent=2), sync=True)


def _discard(folder: Path) -> None:
    for path in [folder / _NAME, *folder.glob("page-[0-9][0-9][0-9][0-9].json")]:
        path.unlink(missing_ok=True)
