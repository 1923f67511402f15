"""`hab cache`: what takes the space, and freeing it while runs go on."""

import json
from collections.abc import Iterable

import click

from hab.files import home
from hab.terminal import count, print_table, printable, say
from hab_cli.cache import entries


@click.group(invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print an array with one object an entry.")
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the cache's disk usage, or prune it."""
    if context.invoked_subcommand:
        return
    found = entries.scan()
    if as_json:
        click.echo(json.dumps([entry.to_json() for entry in found], indent=2))
        return
    rows = []
    for kind in dict.fromkeys(entry.kind for entry in found):
        own = [entry for entry in found if entry.kind == kind]
        in_use = sum(entry.is_in_use for entry in own)
        rows.append((kind.name, _size(own), len(own), in_use, kind.removed_by))
    print_table(("holds", "size", "entries", "in use", "removed by"), rows)
    click.echo(printable(f"\n{_size(found)} in {home()}"))


@cache.command()
@click.option("--all", "everything", is_flag=True, help="Also remove what would have to be downloaded again.")
@click.option("--unused-days", type=click.FloatRange(min=0), default=0, metavar="N", help="Keep what was used since.")
@click.option("--dry-run", is_flag=True, help="Say what would go, and remove nothing.")
def prune(everything: bool, unused_days: float, dry_run: bool) -> None:
    """Remove what no running command uses and what can be made again with no network."""
    chosen = [
        entry
        for entry in entries.scan()
        if entry.kind.is_known and (everything or not entry.kind.needs_network) and entry.unused_days >= unused_days
    ]
    gone = [entry for entry in chosen if not entry.is_in_use and (dry_run or entry.remove())]
    click.echo(f"{'Would free' if dry_run else 'Freed'} {_size(gone)} in {count(len(gone), 'item')}.")
    if kept := len(chosen) - len(gone):
        say(f"Kept {count(kept, 'item')} that a run uses.")


def _size(some: Iterable[entries.Entry]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry.size for entry in some))
