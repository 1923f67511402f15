import json
import subprocess
import sys

import pytest

from hab.cli import Heading
from hab.shell import shell
from support.commands import hab, install_plugin

pytestmark = pytest.mark.slow

HARNESS = """
import hab

class Mine(hab.Harness):
    name = {name!r}
    async def run(self, *_): ...

@hab.hookimpl
def hab_harnesses():
    return [Mine]
"""
COMMANDS = """
import click, hab

@click.command()
def crash():
    raise KeyError("boom")

@hab.hookimpl
def hab_commands():
    yield crash
    raise RuntimeError("half way")
"""


@pytest.fixture(scope="module")
def broken_plugins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    install_plugin(folder, "a_broken", "import a_module_that_is_missing")
    install_plugin(folder, "a_quitter", "raise SystemExit(3)")
    install_plugin(folder, "a_rival", HARNESS.format(name="bm25"))
    install_plugin(folder, "a_typo", HARNESS.format(name="typo").replace("hab_harnesses", "hab_harness"))
    install_plugin(folder, "commands", COMMANDS)
    return install_plugin(folder, "sound", HARNESS.format(name="sound"))


def test_every_built_in_plugin_loads():
    plugins = json.loads(hab("plugins", "--json").stdout)
    assert {"harness bash-loop", "suite trial-matching", "command run"} <= {g for p in plugins for g in p["gives"]}
    assert [plugin for plugin in plugins if plugin["failures"]] == []


def test_a_broken_plugin_fails_alone(broken_plugins):
    plugins = {plugin["name"]: plugin for plugin in json.loads(hab("plugins", "--json", env=broken_plugins).stdout)}
    assert "a_module_that_is_missing" in plugins["a_broken"]["failures"][0]
    assert "SystemExit" in plugins["a_quitter"]["failures"][0]
    assert "healthagentbench has that name" in plugins["a_rival"]["failures"][0]
    assert "Did you mean hab_harnesses" in plugins["a_typo"]["failures"][0]
    assert "half way" in plugins["commands"]["failures"][0]
    assert "harness bm25" in plugins["matching"]["gives"]
    assert (plugins["sound"]["gives"], plugins["sound"]["version"]) == (["harness sound"], "1.0")
    assert "FAILED" in hab("plugins", env=broken_plugins).stdout
    assert "resume" in hab("--help", env=broken_plugins).stdout


def test_a_traceback_shows_only_with_debug(broken_plugins):
    plain = hab("crash", env=broken_plugins, expect=1).stderr
    assert "boom" in plain
    assert "Traceback" not in plain
    assert "Traceback" in hab("crash", "--debug", env=broken_plugins, expect=1).stderr


def test_an_unknown_command_gets_a_suggestion():
    assert "Did you mean report" in hab("reprot", expect=2).stderr


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "hab", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    heavy = {"harbor", "lmnr", "anthropic", "openai", "lxml", "httpx", "aiohttp", "numpy", "scipy", "rich", "jinja2"}
    assert imported & heavy == set()


@pytest.mark.parametrize(
    ("twice", "message"),
    [
        (("--attempts", "2", "--attempts=3"), "--attempts is given twice, as 2 and 3"),
        (("--metadata", "a=1", "--metadata", "a=2"), "a is given twice"),
    ],
)
def test_a_single_valued_flag_is_refused_when_given_twice(twice, message):
    flags = ("run", "--harness", "nop", "--source", "sample", "--limit", "1", "--limit", "1", "--dry-run")
    assert message in hab(*flags, *twice, expect=2).stderr


LISTED = """
import click, hab
from hab.cli import Heading, under

LONG = "A summary that is much too long to fit on one line of a narrow terminal, and ends here."

@hab.hookimpl
def hab_commands():
    return [
        click.Command("plain", help=LONG),
        click.Command("secret", hidden=True),
        *under("Ward rounds", click.Command("rounds", help="Do the rounds.")),
        *under(Heading.RESULTS, click.Command("digest", help="Digest a run.")),
    ]
"""


def help_sections(**env):
    """The lines under each heading of `hab --help`, in a terminal of 80 columns."""
    blocks = hab("--help", env={"COLUMNS": "80", **env}).stdout.strip().split("\n\n")
    sections = {block.splitlines()[0].removesuffix(":"): block.splitlines()[1:] for block in blocks}
    return dict(list(sections.items())[list(sections).index("Options") + 1 :])


def test_help_lists_every_command_under_a_heading_with_its_whole_summary_on_one_line():
    sections = help_sections()
    assert list(sections) == list(Heading)
    lines = [line for section in sections.values() for line in section]
    summaries = {name: shell.get_command(None, name).help.splitlines()[0] for name in shell.list_commands(None)}
    assert sorted(tuple(line.split(maxsplit=1)) for line in lines) == sorted(summaries.items())
    assert max(map(len, lines)) <= 80


def test_a_third_party_command_chooses_its_heading_or_comes_last(tmp_path):
    sections = help_sections(**install_plugin(tmp_path, "listed", LISTED))
    assert list(sections) == [*Heading, "Ward rounds", "Other commands"]
    assert sections[Heading.RESULTS][-1].split()[0] == "digest"
    other = " ".join(" ".join(sections["Other commands"]).split())
    assert other == "plain A summary that is much too long to fit on one line of a narrow terminal, and ends here."
