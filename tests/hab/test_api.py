"""`RunOptions` declares the arguments of `hab.run` and the flags of `hab run` together."""

from pathlib import Path

import click
import pytest

import hab
from hab.cli import Choice


def parse(command, *arguments):
    return hab.registry().commands()[command].make_context(command, list(arguments)).params


def test_flags_and_arguments_give_the_same_options():
    flags = (
        "--harness a --harness b --option x=1 --option x=2 --suite-option y=3 -c job.yaml --shard 2/4 --max-cost 5 -y"
    )
    assert hab.RunOptions(**parse("run", *flags.split())) == hab.RunOptions(
        harness=["a", "b"],
        options=[{"x": "1"}, {"x": "2"}],
        suite_options={"y": "3"},
        config=Path("job.yaml"),
        shard=(2, 4),
        max_cost=5,
        yes=True,
    )
    assert hab.RunOptions(**parse("run")) == hab.RunOptions()


@pytest.mark.parametrize(
    ("flag", "text", "name", "value", "fix"),
    [
        ("--attempts", "10001", "attempts", 10_001, "from 1 to 10,000"),
        ("--limit", "0", "limit", 0, "at least 1"),
        ("--retries", "-1", "retries", -1, "at least 0"),
        ("--max-cost", "nan", "max_cost", float("nan"), "finite number above 0"),
        ("--time-limit", "inf", "time_limit", float("inf"), "finite number above 0"),
        ("--option", "=1", "options", "=1", "KEY=VALUE"),
        ("--metadata", "a", "metadata", "a", "KEY=VALUE"),
    ],
)
def test_an_invalid_value_gets_the_same_advice_either_way(flag, text, name, value, fix):
    with pytest.raises(click.BadParameter, match=fix):
        parse("run", flag, text)
    with pytest.raises(hab.HabError, match=fix):
        hab.run(**{name: value})


def test_resume_refuses_an_option_that_only_a_new_run_takes():
    with pytest.raises(click.NoSuchOption):
        parse("resume", "run", "--limit", "1")
    with pytest.raises(hab.HabError, match=r"No argument of hab\.resume matches 'limit'"):
        hab.resume("run", limit=1)


def test_the_default_suite_is_trial_matching():
    assert hab.RunOptions().suite == Choice().suite_name == parse("run")["suite"] == "trial-matching"
