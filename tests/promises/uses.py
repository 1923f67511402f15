"""What users do with stored files. Each use returns rows of JSON, both under a release and under today's code."""

import hashlib
import json
import re
import shutil
from functools import partial
from urllib.request import urlopen

import attrs
import pytest

import hab
from promises import study, tasks
from promises.workspace import MODEL
from support.commands import ledger

RUNS = "matching baseline judged foreign"
#: Runs with variants, branches and labels, which release ea68d7a could not make.
LATER_RUNS = "variants tagged replayed edited branched injected"
#: Replaces a value that changes with each use, or with a version or a price. Its key must still be present.
VARIES = "(varies)"
_VARYING = {"attempt_id", "trace_id", "started_at", "finished_at", "trajectory", "answer", "exchanges", "cost_usd"}
_VARYING |= {"agent_time_sec", "hab_version", "runner_version", "harness_version", "run_id", "message", "journal"}


def result(use, work):
    """The rows of a use, with each long text shortened to its start and a hash."""
    return shortened(json.loads(json.dumps(use(work), default=str).replace(str(work.path), "/WORKSPACE")))


def shortened(value):
    match value:
        case dict():
            return {key: shortened(item) for key, item in value.items()}
        case list():
            return list(map(shortened, value))
        case str() if len(value) > 100:
            return f"{value[:40]}... #{hashlib.sha256(value.encode()).hexdigest()[:8]}"
    return value


def _masked(keys, value):
    if isinstance(value, list):
        return [_masked(keys, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: VARIES if key in keys else _masked(keys, item) for key, item in value.items()}


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _opened(work):
    rows = []
    for name in (*RUNS.split(), "rescored"):
        run = hab.Run.open(work.path / name)
        for attempt, line in zip(run.attempts(), work.stored_ledger(name), strict=True):
            submission = run.submission(attempt)
            now = json.loads(json.dumps(attempt.to_json()))
            if "restricted" not in line["metadata"]:  # The upgrade marks the user's own data.
                now["metadata"].pop("restricted", None)
            rows.append(
                {
                    "changed_fields": [key for key in line if key != "format" and now[key] != line[key]],
                    "task": run.task(attempt.task_id).instruction,
                    "answer": submission.answer and submission.answer.decode(),
                    "exchanges": [attrs.asdict(exchange) for exchange in submission.exchanges],
                    "steps": [attrs.asdict(step) for step in run.trajectory(attempt).steps if name != "rescored"],
                }
            )
    return rows


def _table(name, runs, work):
    return [row for run in runs.split() for row in hab.Run.open(work.path / run).table(name)]


def _conversations(work):
    """What each step was sent: after a trimmed history, in several conversations, and after `branch --message`."""
    rows = []
    for name, position in [("matching", 3), ("variants", 1), ("branched", 0)]:
        run = hab.Run.open(work.path / name)
        for conversation in run.trajectory(list(run.attempts())[position]).conversations():
            rows.append({step: list(map(attrs.asdict, conversation.shown(step))) for step in conversation.steps})
    return rows


def _printed(line, work, varying=("notes",)):
    printed = _masked(varying, json.loads(work.hab(line)))
    return printed if isinstance(printed, list) else [printed]


def _csv_columns(work):
    """A program finds a column by its name."""
    lines = ("report matching", "explain matching", "compare matching rescored")
    return [dict.fromkeys(work.hab(f"{line} --format csv").splitlines()[0].split(",")) for line in lines]


def _shown(work):
    """The layout is for people and may change. The texts of the attempt must all be there."""
    text = work.hab(f"show matching {work.stored_ledger('matching')[3]['attempt_id'][:8]} --full")
    wanted = ["never_opened", *study.ELIGIBLE, *(criteria for _, _, criteria in study.TRIALS.values())]
    return [{"shown": [item for item in wanted if re.sub(r"\W", "", item) in re.sub(r"\W", "", text)]}]


def _exported(runs, flags, work):
    shutil.rmtree(out := work.path / "exported", ignore_errors=True)
    work.hab(f"export {runs} --share-restricted --format {flags} --out {out.name}")
    rows = [_masked({"files", "hab_version", "warnings"}, json.loads((out / "manifest.json").read_text()))]
    for file in sorted(out.rglob("*")):
        if file.suffix == ".parquet":
            import pyarrow.parquet

            rows += pyarrow.parquet.read_table(file).to_pylist()
        elif file.suffix in (".jsonl", ".ndjson"):
            rows += _lines(file)
    return rows


def _served(work):
    """The viewer's JSON is internal, so this only looks in it for a trial record and a label."""
    wanted = ["two painful attacks", "located"]
    with work.viewer("matching variants") as url:
        ids = [work.stored_ledger(run)[position]["attempt_id"] for run, position in [("matching", 1), ("variants", 0)]]
        served = [urlopen(f"{url}attempts/{attempt}").read().decode() for attempt in ids]
    return [{"shown": [text for text in wanted if text in body]} for body in served]


def _browsed(work):
    """For each address of the page, which of the expected texts it shows."""
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("there is no chromium on PATH")
    passed, failed = (line["attempt_id"][:8] for line in work.stored_ledger("matching")[:2])
    texts = {"passed": passed, "failed": failed, "other suite": "encounters_toe", "record": "two painful attacks"}
    routes = {
        "#/results?suite=encounters": ["other suite"],
        "#/attempts?suite=trial-matching&verdict=pass": ["passed", "failed"],
        "#/attempts?verdict=fail&cause=read_and_rejected": ["passed", "failed"],
        "#/attempt/ID?step=1": ["record"],
        "#/attempt/ID?item=NCT90000002": ["record"],
    }
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    shown = {}
    with work.viewer("matching judged") as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*offline, "--disable-gpu"])
        for route, names in routes.items():
            page = browser.new_page()
            page.goto(url + route.replace("ID", failed))
            expect(page.locator("body")).to_contain_text(
                re.compile("|".join(texts[name] for name in names)), use_inner_text=True, timeout=30_000
            )
            shown[route] = [name for name in names if texts[name] in page.inner_text("body")]
    return [shown]


def _rescored(line, work):
    out = f"{line.split()[0]}-again"
    work.hab(f"rescore {line} --out {out}")
    return _masked({*_VARYING, "task_sha256", "regrades"}, ledger(work.path / out))


def _resumed(name, work):
    """The number of model calls, the totals, which attempts were sent to Laminar, and the new lines of the ledger."""
    run, before = work.copy(name), work.stored_ledger(name)
    begun = {path.name for path in (run / "attempts").iterdir()}
    work.model.requests.clear()
    trust = "[--trust]" if name in ("foreign", "variants") else ""  # These runs name files outside themselves.
    work.hab(f"resume {run.name} {trust}", env=work.laminar.env if name == "matching" else {})
    after = ledger(run)
    assert after[: len(before)] == before
    added = [line | {"was_begun": line["attempt_id"] in begun} for line in after[len(before) :]]
    groups = json.loads(work.hab(f"report {run.name} --json"))["groups"]
    totals = {key: sum(group[key] or 0 for group in groups) for key in ("n_scored", "n_passed", "n_error")}
    return [
        {"model_calls": len(work.model.requests)} | totals,
        {"sent": [line["trace_id"] in work.laminar.traces() for line in after]},
        *_masked(_VARYING, added),
    ]


def _replayed(work):
    """No model is called. The prompts of the criteria harness have changed, so its attempt is left out."""
    work.model.requests.clear()
    rows = []
    for run in ("matching", "judged", "variants", "branched", "injected"):
        line = f"replay {run} [--trust] --where agent=bash-loop --out {run}-replay --json"
        rows += _printed(line, work, varying=["replay_id", "drift", "detail"])
    return [{"model_calls": len(work.model.requests)}, *rows]


def _located(work):
    """Without its label, the search finds the same step from the stored rollouts, and calls no model."""
    run = work.copy("variants")
    work.model.requests.clear()
    line = f"locate {run.name} [--trust] --where variant=terse --rollouts 3 --json"
    from_label = _printed(line, work)
    shutil.rmtree(run / "labels")
    return [*from_label, *_printed(line, work), {"model_calls": len(work.model.requests)}]


def _detected(work):
    """Stored predictions are reused, so the model is not called."""
    run = work.copy("matching")
    work.model.requests.clear()
    work.hab(f"detect {run.name} --model {MODEL} --option causes=skimmed,never_opened")
    scores = _printed(f"score-detector {run.name} --predictions {run.name}/predictions/model.jsonl --json", work)
    return [{"model_calls": len(work.model.requests)}, *_lines(run / "predictions/model.jsonl"), *scores]


def _audited(work):
    """Stored votes are reused, so the model is not called."""
    shutil.copy(work.path / "audit.jsonl", work.path / "audit-copy.jsonl")
    work.model.requests.clear()
    summary = _printed(f"audit --source gout --model {MODEL} --out audit-copy.jsonl --json", work)
    return [{"model_calls": len(work.model.requests)}, *summary, *_lines(work.path / "audit-copy.jsonl")]


def _indexed(votes, work):
    work.hab(f"index --audit {votes}.jsonl --out {votes}-index.jsonl --provenance {votes}-votes.jsonl")
    return [*_lines(work.path / f"{votes}-index.jsonl"), *_lines(work.path / f"{votes}-votes.jsonl")]


def _built(work):
    """Build and score a task from the stored index and cache."""
    work.hab("build --index index.jsonl --out built")
    task = hab.Task.load(work.path / "built" / tasks.MATCHING_ID)
    score = _printed(f"score built/{task.id} built/{task.id}/solution/answer", work)
    return [task.metadata, {name: data.decode() for name, data in task.inputs().items()}, *score]


def _judge_agreement(work):
    verdicts = [{"reference": "Gout", "answer": answer, "correct": True} for answer in ("Gout", "Sprain")]
    (work.path / "verdicts.json").write_text(json.dumps(verdicts))
    return _printed(f"judge-agreement verdicts.json --judge {MODEL} --json", work, varying=["cost_usd"])


def _plugins(work):
    return [plugin for plugin in _printed("plugins --json", work) if plugin["name"] == "study"]


USES = {
    "open": _opened,
    "report": partial(_printed, f"report {RUNS} --json"),
    "report-rescored": partial(_printed, "report rescored --by team --json"),
    "compare": partial(_printed, "compare matching rescored --json"),
    "explain": partial(_printed, f"explain {RUNS} --false-positives --json"),
    "explain-rescored": partial(_printed, "explain rescored --json"),
    "csv-columns": _csv_columns,
    "show": _shown,
    "view-routes": _browsed,
    "export-atif": partial(_exported, RUNS, "atif"),
    "export-sft": partial(_exported, RUNS, "sft [--dialect openai --verdict any --keep-padded]"),
    "export-sft-trl": partial(_exported, RUNS, "sft --dialect trl [--verdict any --keep-padded --keep-unrendered]"),
    "export-preference": partial(_exported, RUNS, "preference"),
    "export-parquet": partial(_exported, RUNS, "parquet"),
    "rescore-matching": partial(_rescored, "matching --index index.jsonl"),
    "rescore-judged": partial(_rescored, "judged"),
    **{f"resume-{name}": partial(_resumed, name) for name in ("matching", "judged", "foreign")},
    "audit": _audited,
    "index": partial(_indexed, "audit"),
    "index-from-provenance": partial(_indexed, "provenance"),
    "tasks": partial(_printed, "tasks --index index.jsonl --json"),
    "build-and-score": _built,
    "judge-agreement": _judge_agreement,
    "plugins": _plugins,
    # Release ea68d7a has no result for the rest.
    "table-attempts": partial(_table, "attempts", LATER_RUNS),
    "table-steps": partial(_table, "steps", "variants edited branched"),
    "table-findings": partial(_table, "findings", "variants injected"),
    "conversations": _conversations,
    "view-texts": _served,
    "report-variants": partial(_printed, "report variants --json"),
    "report-tagged": partial(_printed, "report tagged --json"),
    "report-branches": partial(_printed, "report replayed edited branched injected variants/rollouts --json"),
    "explain-labels": partial(_printed, "explain variants tagged injected --json"),
    "export-variants-atif": partial(_exported, "variants", "atif"),
    "export-branches-parquet": partial(_exported, "variants edited branched injected", "parquet"),
    "export-step-preference": partial(_exported, "variants branched injected", "step-preference [--keep-padded]"),
    "export-stepwise": partial(_exported, "variants injected", "stepwise"),
    "export-detection": partial(_exported, "variants tagged injected", "detection"),
    "replay": _replayed,
    "locate": _located,
    "detect": _detected,
    **{f"resume-{name}": partial(_resumed, name) for name in ("variants", "tagged", "branched")},
}
#: Uses that are slow or large, and that would test nothing new with a later release's files.
FIRST_RELEASE_ONLY = {"view-routes", "export-atif", "export-sft", "judge-agreement", "plugins", "index-from-provenance"}
