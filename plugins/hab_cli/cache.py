"""`hab cache`: shows what uses the disk, and removes entries safely while runs are in progress."""

import json
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import click
from attrs import frozen

import hab
from hab.cache import last_used, unless_in_use
from hab.files import home
from hab.terminal import count, print_table, printable, say

_REMOVED = ".removed"


@frozen
class Kind:
    """A kind of entry. `pattern` finds its entries under the cache."""

    name: str
    pattern: str = ""
    needs_network: bool = True

    @property
    def is_known(self) -> bool:
        return bool(self.pattern)

    @property
    def removed_by(self) -> str:
        return f"hab cache prune{' --all' if self.needs_network else ''}" if self.is_known else "you"


_KINDS = (
    Kind("unpacked task data", "sandbox/v1/data/[!.]*", needs_network=False),
    Kind("task files that runs share", "task-files/" + "[0-9a-f]" * 64, needs_network=False),
    Kind("indexes of your own records", "studies/v1/[!.]*", needs_network=False),
    Kind("tasks' pass marks", "pass-marks/v1/[!.]*", needs_network=False),
    Kind("agents' programs", "sandbox/v1/toolkits/[!.]*"),
    Kind("Python packages of tasks", "sandbox/v1/packages/[!.]*"),
    Kind("trial records", "corpus/v1/[!.]*"),
    Kind("downloads", "downloads/v1/[!.]*"),
)


@frozen
class CacheEntry:
    """A file or folder of the cache. A file is in use while a run's folder has a link to it."""

    kind: Kind
    path: Path
    size: int
    unused_days: float
    is_in_use: bool

    def remove(self) -> bool:
        """Returns False if a command has started to use it. It is moved first, so it never looks half removed."""
        (aside := home() / _REMOVED).mkdir(exist_ok=True)
        with unless_in_use(self.path) as is_free, suppress(FileNotFoundError):
            if is_free:
                self.path.rename(aside / f"{time.time_ns()}")
        for parent, _, _ in aside.walk():
            with suppress(OSError):  # A task's data may have folders that are read-only.
                parent.chmod(0o700)
        shutil.rmtree(aside, ignore_errors=True)
        return is_free

    def to_json(self) -> hab.Json:
        facts = {"bytes": self.size, "unused_days": round(self.unused_days, 2), "in_use": self.is_in_use}
        return {"kind": self.kind.name, "path": str(self.path), **facts}


def _scan() -> list[CacheEntry]:
    """Every entry, largest first. An unknown entry, such as a plugin's folder, is listed but never removed."""
    known = {kind.pattern.partition("/")[0] for kind in _KINDS}
    paths = [(kind, path) for kind in _KINDS for path in home().glob(kind.pattern)]
    paths += [(Kind(path.name), path) for path in home().glob("[!.]*") if path.name not in known]
    entries = []
    for kind, path in paths:
        with suppress(FileNotFoundError):
            with unless_in_use(path) as is_free:
                status = path.lstat()
            is_in_use = not is_free or (path.is_file() and status.st_nlink > 1)
            entries.append(
                CacheEntry(kind, path, _disk_usage(path), max(time.time() - last_used(path), 0) / 86_400, is_in_use)
            )
    return sorted(entries, key=lambda entry: -entry.size)


def _disk_usage(path: Path) -> int:
    total = 0
    for each in (path, *(parent / name for parent, _, names in path.walk() for name in names)):
        with suppress(OSError):
            total += each.lstat().st_blocks * 512
    return total


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array with one object per entry.")
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the cache's disk usage, or prune it."""
    if context.invoked_subcommand:
        return
    found = _scan()
    if as_json:
        click.echo(json.dumps([entry.to_json() for entry in found], indent=2))
        return
    rows = []
    for kind in dict.fromkeys(entry.kind for entry in found):
        of_kind = [entry for entry in found if entry.kind == kind]
        in_use = sum(entry.is_in_use for entry in of_kind)
        rows.append((kind.name, _total_size(of_kind), len(of_kind), in_use, kind.removed_by))
    print_table(("holds", "size", "entries", "in use", "removed by"), rows)
    click.echo(printable(f"\n{_total_size(found)} in {home()}"))


@cache.command()
@click.option("--all", "everything", is_flag=True, help="Also remove what would have to be downloaded again.")
@click.option(
    "--unused-days", type=click.FloatRange(min=0), default=0, metavar="N", help="Only entries unused for N days."
)
@click.option("--dry-run", is_flag=True, help="Show how much would be freed, and remove nothing.")
def prune(everything: bool, unused_days: float, dry_run: bool) -> None:
    """Remove unused entries that can be rebuilt offline."""
    chosen = [
        entry
        for entry in _scan()
        if entry.kind.is_known and (everything or not entry.kind.needs_network) and entry.unused_days >= unused_days
    ]
    removed = [entry for entry in chosen if not entry.is_in_use and (dry_run or entry.remove())]
    click.echo(f"{'Would free' if dry_run else 'Freed'} {_total_size(removed)} in {count(len(removed), 'item')}.")
    if kept := len(chosen) - len(removed):
        say(f"Kept {count(kept, 'item')} that a run uses.")


def _total_size(entries: Iterable[CacheEntry]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry.size for entry in entries))
