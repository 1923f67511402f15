"""Every reading command on what `hab run` records of real agents over a real pool."""

import html
import re

import pytest

from hab.testing import Call, Say, ScriptedModel
from support.commands import hab

pytestmark = pytest.mark.slow

CLOSING = "These five words stay private."


def phrases(text):
    """Every five words in a row, however a file escapes them or breaks its lines."""
    plain = re.sub(r"\\+(u[0-9a-f]{4}|[nrt])", " ", html.unescape(text))
    words = re.findall("[a-z]+", plain.lower())
    return set(zip(*(words[at:] for at in range(5)), strict=False))


def test_the_bash_loop_and_pi_on_the_2022_pool(real_data, tmp_path, command):
    pool, run = real_data / "pools" / "ct2022", tmp_path / "run"
    command("build", "--source", pool, "--out", tmp_path / "tasks")
    [gold_file] = tmp_path.glob("tasks/*/tests/gold.txt")
    gold = gold_file.read_text().split()

    def script(request):
        answer = gold if "write_submission" in request.tools else gold[2:]
        commands = [
            f"cd /workspace/data; cat topic.txt; sed -n '/<eligibility>/,/<.eligibility>/p' trials/{gold[0]}.xml",
            f"printf '%s\\n' {' '.join(answer)} > /workspace/submission/eligible_trials.txt",
        ]
        return Call("bash", {"command": commands[request.turn]}) if request.turn < 2 else Say(CLOSING)

    with ScriptedModel(script) as server:
        agents = ("--harness", "bash-loop", "--harness", "pi", "--model", "anthropic/claude-haiku-4-5")
        hab("run", *agents, "--source", pool, "--out", run, env=server.env)

    loop, pi = command("report", run, "--json", "--html", tmp_path / "page.html").json()["groups"]
    assert [(g["harness"], g["pass_rate"], g["mean_steps"]) for g in (loop, pi)] == [("bash-loop", 1, 3), ("pi", 0, 3)]
    assert pi["causes"] == {"never_opened": 1, "read_and_rejected": 1}
    assert pi["cost_usd"] > 0
    assert pi["unaudited"]
    misses = [(each["nct_id"], each["cause"], each["step"]) for each in command("explain", run, "--json").json()]
    assert misses == [(gold[0], "read_and_rejected", 2), (gold[1], "never_opened", None)]
    assert f"missed {gold[0]}" in command("show", run, "--where", "harness=pi", "--step", "2").out
    assert f'"item":"{gold[0]}"' in (tmp_path / "page.html").read_text()
    assert command("compare", run, "--json").json()["comparisons"][0]["difference"] == -1
    assert "2 attempts rescored, 0 changed" in command("rescore", run, "--source", pool).out

    records = (re.sub("<[^>]*>", " ", path.read_text()) for path in pool.glob("trials/*.xml"))
    topics = re.sub("<[^>]*>", " ", (pool / "topics.xml").read_text())
    private = [phrases(topics), set().union(*map(phrases, records)), phrases(CLOSING)]
    for name in ("report", "compare"):
        full, bare = tmp_path / f"{name}.html", tmp_path / f"{name}-bare.html"
        assert "--no-text" in command(name, run, "--html", full).err
        assert "Warning" not in command(name, run, "--html", bare, "--no-text").err
        assert all(each & phrases(full.read_text()) for each in private)
        assert set().union(*private) & phrases(bare.read_text()) == set()
        assert all(text in bare.read_text() for text in (gold[0], "read_and_rejected", "never_opened"))
