"""Locating and injecting error steps, and how the labels reach reports, traces and exports."""

import json
import shutil

import attrs
import pytest
from click.testing import CliRunner

import hab
from hab.record import labels
from hab.record.query import Entry
from hab.record.seal import sealed
from hab.testing import Say
from hab_analysis.detect.targets import target_of
from hab_analysis.export.command import export
from hab_analysis.report.show import print_attempt
from hab_branch import locating, planning, terminal
from hab_branch.commands import locate as locate_command
from hab_engine.rescoring import Changes, rescore
from hab_laminar.push import push
from promises.workspace import workspace
from support import commands
from support.laminar import Laminar
from support.slipping import Habits, SlippingAgent, bash, branch, index_without, locate, replay

pytestmark = pytest.mark.slow

PRICE = {"price": {"input": 10, "output": 0, "cached": 10}}  # A cent a call.
HABITS = {"slips": Habits(3, 0.8), "hopeless": Habits(2, 0.0), "sound": Habits(None)}
SLIPS_MODEL = {"model": "anthropic/slips"}


@pytest.fixture(scope="module")
def fresh(server, tasks, tmp_path_factory):
    agent = SlippingAgent(tasks, lambda model, _: HABITS[model], n_notes=2)
    noisy = [bash("echo $RANDOM$RANDOM"), Say("Done.")]
    server.script = lambda asked: noisy[asked.turn] if asked.body["model"] == "noisy" else agent(asked)
    models = [f"anthropic/{name}" for name in ("slips", "sound", "noisy")]
    out = tmp_path_factory.mktemp("fails") / "run"
    run = hab.run(harness="bash-loop", model=models, options=PRICE, source="sample", limit=1, out=out)
    agent.is_planting = False
    return run


@pytest.fixture(scope="module")
def run(fresh, tmp_path_factory):
    run = hab.Run(shutil.copytree(fresh.path, tmp_path_factory.mktemp("located") / "run"))
    locate(run, 6)
    return run


@pytest.fixture(scope="module")
def injected(fresh, tmp_path_factory):
    """A slip that loses the attempt, and one that does no harm."""

    class Harmless(hab.Slip):
        name = "harmless"

        def plant(self, task, trajectory, step, random):
            reply = trajectory.turns[step - 1].reply
            calls = [attrs.evolve(call, arguments={"command": "true"}) for call in reply.tool_calls]
            return attrs.evolve(reply, tool_calls=tuple(calls)) if step == 4 else None

    folder, slips = tmp_path_factory.mktemp("injected"), {**hab.registry().slips(), "harmless": Harmless()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hab.registry(), "slips", lambda: slips)
        for kind in ("early_stop", "harmless"):
            hab.inject(fresh, kind=kind, out=folder / kind, yes=True)
    return hab.Run(folder / "early_stop"), hab.Run(folder / "harmless")


def attempt_by(run, name):
    return next(attempt for attempt in run.attempts() if attempt.model == f"anthropic/{name}")


def exported(name, runs, out, *flags):
    arguments = [*(run.path for run in runs), "--format", name, "--out", out, *(flags or ("--test-fraction", 0))]
    done = CliRunner().invoke(export, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    files = (path for path in out.rglob("*") if path.suffix in (".jsonl", ".ndjson"))
    return {path.name: [json.loads(line) for line in path.read_bytes().splitlines()] for path in files}


def test_each_fail_gets_an_error_step_or_a_reason_and_the_ledger_is_unchanged(run, fresh, server):
    server.requests.clear()
    done = commands.hab("locate", run.path, "--rollouts", 6, "--json")
    found = {each["model"]: each for each in json.loads(done.stdout)}
    assert {model: (each["status"], each["decisive_step"]) for model, each in found.items()} == {
        "anthropic/slips": ("located", 3),
        "anthropic/noisy": ("never_solvable", None),
    }
    assert server.requests == []
    located = found["anthropic/slips"]
    probes = {probe["step"]: probe for probe in located["probes"]}
    assert probes[3]["passes"] > probes[4]["passes"] == 0 and located["interval"] == [3, 3]
    assert located["first_guess"] in (None, *probes)
    assert located["cost_usd"] == pytest.approx(
        sum(each["rollouts"] * (7 - step) for step, each in probes.items()) / 100
    )
    assert (run.path / "attempts.jsonl").read_bytes() == (fresh.path / "attempts.jsonl").read_bytes()


def test_a_fail_that_does_not_replay_is_not_searched(fresh, server, tmp_path):
    run = hab.Run(shutil.copytree(fresh.path, tmp_path / "run"))
    (run.path / "attempts.jsonl").unlink()
    run.append(sealed(run, attrs.evolve(attempt_by(fresh, "noisy"), stop_reason="refusal")))
    server.requests.clear()
    (found,) = locate(run, 6)
    assert (found.status, found.probes, server.requests) == ("diverged", (), [])


def test_the_cost_is_shown_first_and_a_search_stops_at_its_limit_and_resumes(fresh, server, tmp_path):
    run = hab.Run(shutil.copytree(fresh.path, tmp_path / "run"))
    server.requests.clear()
    shown = commands.hab("locate", run.path, "--where", "model=slips", "--rollouts", 6, "--dry-run").stdout
    assert "1 fail to search" in shown and "about $1.26" in shown and not (run.path / "rollouts").exists()
    (stopped,) = locate(run, 6, SLIPS_MODEL, max_cost=0.1, concurrency=1)
    assert (stopped.status, labels.location(run, attempt_by(run, "slips"))) == ("unfinished", None)
    assert len(server.requests) <= 11
    with pytest.raises(hab.HabError, match="needs a limit"):
        hab.locate(run, where=SLIPS_MODEL)
    (found,) = locate(run, 6, SLIPS_MODEL, max_cost=9, concurrency=4)
    assert (found.decisive_step, found.cost_usd) == (3, pytest.approx(len(server.requests) / 100))


def test_another_model_that_never_passes_does_not_replace_an_error_step(run, tmp_path):
    copy = hab.Run(shutil.copytree(run.path, tmp_path / "run"))
    (found,) = locate(copy, 6, SLIPS_MODEL, model="anthropic/hopeless")
    kept = labels.location(copy, attempt_by(copy, "slips"))
    assert (found.decisive_step, kept.decisive_step, kept.model) == (None, 3, "anthropic/slips")


def test_an_injected_attempt_is_always_marked_and_labelled_only_if_it_fails(injected, fresh, tmp_path):
    (lost,), (recovered,) = (each.attempts() for each in injected)
    step = lost.metadata["slip_step"]
    assert (lost.passed, lost.metadata["error_step"], lost.metadata["slip"]) == (False, step, "early_stop")
    assert (recovered.passed, recovered.metadata["injected"], "error_step" in recovered.metadata) == (True, True, False)
    assert labels.error_step(injected[0], lost).origin == "injected"
    original, turns = fresh.trajectory(attempt_by(fresh, "sound")).turns, injected[0].trajectory(lost).turns
    assert turns[:-1] == original[: step - 1] and turns[-1].reply.text == original[-1].reply.text
    text = (injected[1].path / recovered.trajectory).read_text()
    assert [word for word in ("slip", "inject", "harmless", "branch") if word in text] == []
    for step, is_marked in ((4, False), (5, True)):
        (child,) = branch(injected[1], recovered, step, tmp_path / str(step)).attempts()
        assert ("injected" in child.metadata) == is_marked


def test_a_fail_by_chance_after_a_slip_gets_no_label(fresh, server, tmp_path, monkeypatch):
    """Here the agent fails whatever came before, so the slip did not turn a pass into a fail."""
    monkeypatch.setattr(server, "script", [Say("I give up.")] * 6)
    new = hab.inject(fresh, kind="wrong_id", out=tmp_path / "new", max_cost=1)
    (attempt,) = new.attempts()
    assert (attempt.passed, attempt.metadata["slip_excused"], labels.error_step(new, attempt)) == (False, True, None)
    assert "error_step" not in attempt.metadata and target_of(Entry(new, attempt)).origin == "verdict_only"
    tests = list(hab.Run(new.path / "slip-tests").attempts())
    assert sorted("slip" in each.metadata for each in tests) == [False] * 3 + [True] * 3
    assert json.loads((new.path / "run.json").read_text())["max_cost"] == pytest.approx(0.94)


def test_a_slip_is_blamed_under_the_gold_that_it_was_tested_by_and_no_other(injected, tmp_path):
    (lost,) = injected[0].attempts()
    gold = injected[0].task(lost.task_id).private("gold.txt").decode().split()
    for name, changes in {
        "same": Changes(),
        "new": Changes(index=index_without(gold[0], injected[0], tmp_path)),
    }.items():
        ((_, again),) = rescore(injected[0], tmp_path / name, changes)
        is_labelled = [bool(labels.error_step(hab.Run(tmp_path / name), again)), "error_step" in again.metadata]
        assert (again.passed, is_labelled) == (False, [name == "same"] * 2)


def test_a_slip_is_not_blamed_for_the_fail_of_a_model_that_it_was_not_tested_with(injected, tmp_path):
    (lost,) = injected[0].attempts()
    slip = attrs.evolve(lost.lineage.injection, step=1)
    for model, is_excused in (((), False), ("anthropic/hopeless", True)):
        planner = planning.Planner(injected[0], hab.RunOptions.of({"model": model}))
        parent = planner.admit(Entry(injected[0], lost))
        parent = attrs.evolve(parent, attempt=attrs.evolve(lost, lineage=attrs.evolve(lost.lineage, injection=slip)))
        assert planner.fork(parent, 2).lineage.injection.is_excused == is_excused


def test_a_fail_that_the_user_caused_is_blamed_on_no_slip_and_their_reply_is_marked(injected, tmp_path, capsys):
    (tmp_path / "reply.json").write_text('{"text": "I give up."}')
    gave_up = branch(injected[1], next(injected[1].attempts()), 5, tmp_path / "new", reply=tmp_path / "reply.json")
    replay(gave_up, tmp_path / "again")
    for each in (gave_up, hab.Run(tmp_path / "again")):
        (attempt,) = each.attempts()
        target = target_of(Entry(each, attempt))
        assert (attempt.passed, attempt.metadata["slip_step"], attempt.metadata["edited_steps"]) == (False, 4, [5])
        assert "error_step" not in attempt.metadata and target.origin != "injected" and "harmless" not in target.causes
        print_attempt(Entry(each, attempt), [each], steps=[4, 5])
        assert ["Edited:" in part for part in capsys.readouterr().out.split("-- step 5")] == [False, True]
    replay(injected[0], tmp_path / "lost")
    assert "error_step" in next(hab.Run(tmp_path / "lost").attempts()).metadata


def test_a_message_is_blamed_on_no_earlier_step(fresh, tmp_path):
    lost = branch(fresh, attempt_by(fresh, "slips"), 5, tmp_path / "lost", message="Go on.")
    with pytest.raises(hab.HabError, match="sent a message at step 5"):
        locate(lost, 6)
    won = branch(fresh, attempt_by(fresh, "sound"), 6, tmp_path / "won", message="Go on.")
    with pytest.raises(hab.HabError, match="None of its steps has room"):
        hab.inject(won, kind="early_stop", out=tmp_path / "no")


def test_an_ended_search_is_printed_without_a_key(run, no_model):
    no_model()
    done = CliRunner().invoke(locate_command, [str(run.path), "--rollouts", "6"], catch_exceptions=False)
    assert done.exit_code == 0 and "1 located" in done.stdout and "for $" in done.stdout


def test_a_search_that_an_earlier_release_began_is_continued(tmp_path):
    with workspace(tmp_path, "75419cd") as work:
        work.unpack()
        with pytest.raises(hab.HabError, match=r"an earlier release rescored it.*`hab rescore` on its original"):
            hab.locate(tmp_path / "rescored")
        rollouts = tmp_path / "variants" / "rollouts"
        # Undo the search's second probe, which had three rollouts.
        shutil.rmtree(tmp_path / "variants" / "labels")
        plan, lines = json.loads((rollouts / "run.json").read_text()), commands.ledger(rollouts)
        (rollouts / "run.json").write_text(json.dumps(plan | {"branches": plan["branches"][:-1]}))
        (rollouts / "attempts.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines[:-3]))
        for line in lines[-3:]:
            shutil.rmtree(rollouts / "attempts" / line["attempt_id"])
        [found] = json.loads(work.hab("locate variants --trust --yes --where variant=terse --rollouts 3 --json"))
    assert (found["status"], found["decisive_step"]) == ("located", 2)
    branch_ids = [attempt.lineage.branch_id for attempt in hab.Run(rollouts).attempts()]
    assert branch_ids == [line["metadata"]["branch_id"] for line in lines]


def test_no_step_is_named_if_the_failed_answer_also_passed_and_no_cost_if_it_is_unknown(run, tmp_path, capsys):
    copy = hab.Run(shutil.copytree(run.path, tmp_path / "run"))
    parent, rollouts = attempt_by(copy, "slips"), hab.Run(copy.path / "rollouts")
    passed = next(each for each in rollouts.attempts() if each.passed and each.model == parent.model)
    locator = locating.Locator(copy, planning.scored(copy, SLIPS_MODEL), hab.RunOptions(), 6)
    same = next(each for each in rollouts.attempts() if each.answer_sha256 == parent.answer_sha256)
    locator.rollouts.add(attrs.evolve(same, passed=True, lineage=passed.lineage, usage=hab.Usage(1, 1, cost_usd=None)))
    terminal.show_locations(locator, None, as_json=False)
    said = capsys.readouterr().out
    assert "1 undecided" in said and "very answer" in said and "unknown cost" in said and "$" not in said
    assert labels.location(copy, parent).decisive_step is None


def test_a_plugins_kind_of_slip_is_offered_by_the_command(fresh, tmp_path):
    source = """
import attrs, hab

class Mute(hab.Slip):
    name = "mute"

    def plant(self, task, trajectory, step, random):
        return hab.Reply(text="No trial suits.") if step == 2 else None

@hab.hookimpl
def hab_slips():
    return [Mute()]
"""
    env = commands.install_plugin(tmp_path / "site", "mute", source)
    done = commands.hab("inject", fresh.path, "--kind", "mute", "--yes", "--out", tmp_path / "new", env=env)
    assert done.stdout.splitlines()[1].split() == ["mute", "1", "0", "0"] and "6 rollouts" in done.stdout
    assert [line["metadata"]["error_step"] for line in commands.ledger(tmp_path / "new")] == [2]


def test_labels_reach_explain_with_their_origin(run, injected):
    rows = json.loads(commands.hab("explain", run.path, injected[0].path, "--json").stdout)
    found = {row["attempt_id"]: (row["label_step"], row["label_origin"]) for row in rows}
    (lost,) = injected[0].attempts()
    assert found[attempt_by(run, "slips").attempt_id] == (3, "located")
    assert found[lost.attempt_id] == (lost.metadata["error_step"], "injected")


def test_a_label_reaches_a_trace_that_was_delivered_before_it(run, fresh, tmp_path):
    copy = hab.Run(shutil.copytree(fresh.path, tmp_path / "run"))
    trace_id = attempt_by(run, "slips").trace_id
    with Laminar() as early, Laminar() as late:
        CliRunner().invoke(push, [str(copy.path)], env=early.env, catch_exceptions=False)
        assert not {"decisive_step", "label_step"} & early.traces()[trace_id].metadata.keys()
        shutil.copytree(run.path / "labels", copy.path / "labels")
        said = [CliRunner().invoke(push, [str(copy.path)], env=each.env).stdout for each in (early, early, late)]
    assert ["labels added to 2 traces" in text for text in said] == [True, False, False]
    for each in (early, late):
        assert [each.traces()[trace_id].metadata[key] for key in ("label_step", "label_origin")] == [3, "located"]


def test_step_pairs_share_a_prefix_and_diverge_at_the_error_step(run, injected, tmp_path):
    located, planted = exported("step-preference", [run, *injected], tmp_path / "pairs")["train.jsonl"][::-1]
    assert [located[side]["step"] for side in ("chosen_labels", "rejected_labels")] == [3, 3]
    assert (located["rejected_labels"]["label_origin"], located["chosen_labels"]["branch_kind"]) == (
        "located",
        "rollout",
    )
    assert [message["role"] for message in located["prompt"]].count("assistant") == 2
    assert [">> /tmp/ruled-out" in json.dumps(located[side]) for side in ("chosen", "rejected")] == [False, True]
    assert (planted["rejected_labels"]["slip"], planted["chosen_labels"]["injected"]) == ("early_stop", False)
    assert exported("step-preference", injected[:1], tmp_path / "alone")["train.jsonl"] == [planted]


def test_stepwise_rows_end_at_the_error_step_and_no_slip_is_trained_on(run, injected, tmp_path):
    files = exported("stepwise", [run, *injected], tmp_path / "steps")
    rows = {
        (about["model"], about["slip"]): row
        for about, row in zip(files["train.ndjson"], files["train.jsonl"], strict=True)
    }
    step = next(injected[0].attempts()).metadata["error_step"]
    assert {key: row["labels"] for key, row in rows.items()} == {
        ("anthropic/slips", None): [True, True, False],
        ("anthropic/sound", None): [True] * 6,
        ("anthropic/sound", "early_stop"): [*[True] * (step - 1), False],
        ("anthropic/sound", "harmless"): [True] * 6,
    }
    assert ">> /tmp/ruled-out" in rows["anthropic/slips", None]["completions"][2]
    assert all(row.keys() == {"prompt", "completions", "labels"} for row in rows.values())
    assert [about["steps"] for about in exported("sft", injected, tmp_path / "sft")["train.ndjson"]] == [[5, 6]]


@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_a_parent_and_its_branches_are_on_one_side_of_a_split(run, injected, tmp_path, fraction):
    runs = [run, *injected, hab.Run(run.path / "rollouts")]
    (rows,) = exported("atif", runs, tmp_path / "out", "--test-fraction", fraction).values()
    assert {row["extra"]["labels"]["branch_kind"] for row in rows} == {None, "injection", "rollout"}
