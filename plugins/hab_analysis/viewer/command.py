"""`hab view`."""

import gc
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import hab
from hab.cli import runs_argument, share_option
from hab.terminal import say
from hab_analysis.results.options import by_option, where_option

if TYPE_CHECKING:
    from hab_analysis.viewer.contents import Compared


@click.command()
@runs_argument
@by_option
@where_option
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8642, or any free one if that is taken.")
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write one page, and start no server.")
@click.option("--no-text", is_flag=True, help="Show results and causes, but no note, record or trajectory.")
@share_option
@click.option("--author", metavar="NAME", help="Sign your marks on steps with this. Default: your login name.")
def view(
    runs: list[hab.Run],
    by: Sequence[str],
    where: dict[str, str],
    port: int | None,
    launch: bool,
    html: Path | None,
    no_text: bool,
    share_restricted: bool,
    author: str | None,
    compared: "Compared | None" = None,
) -> None:
    """Browse results and trajectories from a local server."""
    gc.set_threshold(1_000_000)  # A ledger is very many objects that all stay, so collecting among them is time lost.
    from hab_analysis.viewer.contents import Scope
    from hab_analysis.viewer.page import write_page
    from hab_analysis.viewer.server import open_viewer

    # `compared` is no flag: `hab compare --html` gives it.
    scope = Scope(runs, where or {}, by or (), not no_text, compared, share_restricted or not html)
    if html:
        write_page(html, scope)
        say(f"Wrote {html}. Open it in a browser.")
        if launch:
            click.launch(html.absolute().as_uri())
        return
    with open_viewer(scope, port, author) as viewer, tempfile.TemporaryDirectory(prefix="hab-view-") as private:
        try:
            viewer.contents.require_matches()
        except hab.HabError as error:
            say(f"{error} The page waits for attempts that match.")
        click.echo(viewer.url)
        say("Whoever has this address can read the runs. New attempts appear as they finish. Ctrl-C ends this.")
        if launch:
            # Every user of the machine can read a browser's command line, so the token goes in a file.
            redirect = Path(private, "open.html")
            redirect.write_text(f'<meta http-equiv="refresh" content="0; url={viewer.url}">', encoding="utf-8")
            click.launch(redirect.as_uri())
        viewer.serve_forever()
