"""`hab options` lists what `--option` and `--suite-option` really accept."""

import json

import pytest
from click.testing import CliRunner

import hab
import hab_models
from hab.shell import shell
from support import commands

THIRD_PARTY = '''
from dataclasses import dataclass
from typing import Annotated, Literal

import hab

class Agent(hab.Harness):
    """An agent of a family."""
    name = "agent:"
    needs_model = False
    def __init__(self, member, url: Annotated[str, "Where it lives."], depth: Annotated[int, "How deep."] = 3, x=None):
        pass
    async def run(self, *_): ...

@dataclass
class Options:
    ward: Annotated[Literal["adults", "children"], "Whose orders."] = "adults"

class Undeclared(hab.Suite):
    name = "undeclared"
    def tasks(self, selection): return [hab.Listing(selection.options.get("ward", "none"))]
    def cases(self, selection, ids): ...
    async def score(self, *_): ...

class Declared(Undeclared):
    name = "declared"
    options_class = Options

@hab.hookimpl
def hab_harnesses(): return [Agent]

@hab.hookimpl
def hab_suites(): return [Declared(), Undeclared()]
'''


def options(*flags):
    return CliRunner().invoke(shell, ["options", *flags], catch_exceptions=False).output


def rows(*flags):
    return {row["name"]: row for row in json.loads(options(*flags, "--json"))}


@pytest.fixture(scope="module")
def third_party(tmp_path_factory):
    return commands.install_plugin(tmp_path_factory.mktemp("plugin"), "wards", THIRD_PARTY)


def test_every_built_in_option_has_a_meaning_and_every_built_in_suite_declares_its_options():
    hooks = {"harness": "hab_harnesses", "suite": "hab_suites", "auditor": "hab_auditors", "detector": "hab_detectors"}
    asked = [(f"--{kind}", name) for kind, hook in hooks.items() for name in hab.registry().named(hook)]
    found = [row for flags in (*asked, ("--model", "openai/gpt-5-mini")) for row in rows(*flags).values()]
    assert {row["owner"] for row in found} >= {"pi", "bash-loop", "medrbench", "harbor", "openai/gpt-5-mini"}
    assert [(row["owner"], row["name"]) for row in found if not row["meaning"]] == []
    assert all(suite.options_class for suite in hab.registry().named("hab_suites").values())


def test_the_listed_defaults_are_the_ones_in_use():
    harness = hab.registry().harness("bash-loop")
    listed = rows("--harness", "bash-loop")
    assert {name: row["default"] for name, row in listed.items()} == {name: getattr(harness, name) for name in listed}
    assert "max_steps (a whole number; default: 120)" in options("--harness", "bash-loop")


def test_a_models_defaults_follow_its_provider_and_the_environment(monkeypatch):
    listed = rows("--model", "openai/gpt-5-mini")
    assert listed.keys() == hab_models.SETTINGS
    assert (listed["api"]["default"], listed["api_key_var"]["default"]) == ("responses", "OPENAI_API_KEY")
    assert listed["price"]["default"] == {"input": 0.25, "output": 2}
    assert "base_url (text; required)" in options("--model", "ward/m")
    assert "CLOUD_ML_REGION" in options("--model", "vertex/claude-sonnet-5-5")
    monkeypatch.setenv("WARD_BASE_URL", "http://localhost:8000/v1")
    assert rows("--model", "ward/m")["base_url"]["default"] == "http://localhost:8000/v1"


def test_with_no_flag_it_lists_what_is_installed():
    printed = options()
    assert all(text in printed for text in ("hab options --harness NAME", "harbor:NAME", "trial-matching", "--model"))


@pytest.mark.parametrize("flags", [("--harness", "pie"), ("--suite", "none"), ("--model", "openai/"), ("--json",)])
def test_bad_input_is_refused(flags):
    with pytest.raises(hab.HabError):
        options(*flags)


@pytest.mark.slow
def test_a_third_partys_harness_and_suite_are_listed(third_party):
    printed = commands.hab("options", "--harness", "agent:a", "--suite", "declared", env=third_party).stdout
    assert [line.strip() for line in printed.splitlines()] == [
        "The harness agent:a, set with --option KEY=VALUE:",
        "url (text; required)",
        "Where it lives.",
        "depth (a whole number; default: 3)",
        "How deep.",
        "x (any value)",
        "",
        "The suite declared, set with --suite-option KEY=VALUE:",
        "ward (one of: adults, children; default: adults)",
        "Whose orders.",
    ]


@pytest.mark.slow
def test_only_a_suite_that_declares_its_options_has_them_checked(third_party):
    flags = ("--suite-option", "ward=pets")
    assert "pets" in commands.hab("tasks", "--suite", "undeclared", *flags, env=third_party).stdout
    assert "does not declare" in commands.hab("options", "--suite", "undeclared", env=third_party).stdout
    assert "adults, children" in commands.hab("tasks", "--suite", "declared", *flags, env=third_party, expect=2).stderr


@pytest.mark.parametrize(
    ("given", "command"),
    [
        ({"harness": "random", "options": {"sead": 1}}, "hab options --harness random"),
        ({"harness": "nop", "suite": "medrbench", "suite_options": {"mod": "x"}}, "hab options --suite medrbench"),
        ({"harness": "nop", "suite_options": {"a": "b"}}, "hab options --suite trial-matching"),
    ],
)
def test_an_unknown_option_points_to_the_command(given, command):
    with pytest.raises(hab.HabError, match=command):
        hab.run(source="sample", dry_run=True, **given)
