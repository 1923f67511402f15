"""What a user does with stored files. Each use gives rows of JSON, under the old release and under today's code."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial
from urllib.request import urlopen

import attrs
import pytest

import hab
from promises import study, tasks
from promises.workspace import MODEL, STORED
from support.commands import HAB, ledger

RUNS = "matching baseline judged foreign"
#: Stands for a value that differs from one use to the next, or with a version or a price. Its key must still be there.
VARIES = "(varies)"
_VARYING = {"attempt_id", "trace_id", "started_at", "finished_at", "trajectory", "answer", "exchanges", "cost_usd"}
_VARYING |= {"agent_time_sec", "hab_version", "runner_version", "harness_version", "run_id", "message"}


def result(use, work):
    """With each long text as its start and a hash, so that the results stay small."""

    def shortened(value):
        match value:
            case dict():
                return {key: shortened(each) for key, each in value.items()}
            case list():
                return list(map(shortened, value))
            case str() if len(value) > 100:
                return f"{value[:40]}... #{hashlib.sha256(value.encode()).hexdigest()[:8]}"
        return value

    return shortened(json.loads(json.dumps(use(work)).replace(str(work.path), "/WORKSPACE")))


def stored_ledger(run):
    return ledger(STORED / "files" / run)


def _without(keys, value):
    if isinstance(value, list):
        return [_without(keys, each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: VARIES if key in keys else _without(keys, each) for key, each in value.items()}


def _lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def _opened(work):
    rows = []
    for name in (*RUNS.split(), "rescored"):
        run = hab.Run.open(work.path / name)
        for attempt, line in zip(run.attempts(), stored_ledger(name), strict=True):
            submission = run.submission(attempt)
            now = json.loads(json.dumps(attrs.asdict(attempt)))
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


def _printed(line, work, varying=("notes",)):
    printed = _without(varying, json.loads(work.hab(line)))
    return printed if isinstance(printed, list) else [printed]


def _csv_columns(work):
    """A program finds a column by its name."""
    lines = ("report matching", "explain matching", "compare matching rescored")
    return [dict.fromkeys(work.hab(f"{line} --format csv").splitlines()[0].split(",")) for line in lines]


def _shown(work):
    """The layout is for people and may change. The texts of the attempt must all be there."""
    text = work.hab(f"show matching {stored_ledger('matching')[3]['attempt_id'][:8]} --full")
    wanted = ["never_opened", *study.ELIGIBLE, *(criteria for _, _, criteria in study.TRIALS.values())]
    return [{"shown": [each for each in wanted if re.sub(r"\W", "", each) in re.sub(r"\W", "", text)]}]


def _exported(flags, work):
    out = work.path / f"export-{flags.replace(' ', '')}"
    work.hab(f"export {RUNS} --share-restricted --format {flags} --out {out.name}")
    rows = [_without({"files", "hab_version", "warnings"}, json.loads((out / "manifest.json").read_text()))]
    for file in sorted(out.rglob("*")):
        if file.suffix == ".parquet":
            import pyarrow.parquet

            rows += pyarrow.parquet.read_table(file).to_pylist()
        elif file.suffix in (".jsonl", ".ndjson"):
            rows += _lines(file)
    return rows


@contextmanager
def _viewer(work):
    command = [*HAB, "view", "matching", "judged", "--port", "0"]
    with subprocess.Popen(command, cwd=work.path, env=os.environ | work.env, stdout=subprocess.PIPE, text=True) as view:
        try:
            yield view.stdout.readline().strip()
        finally:
            view.terminate()


def _served(work):
    with _viewer(work) as url:
        attempts = (stored_ledger(run)[1]["attempt_id"] for run in ("matching", "judged"))
        return [json.load(urlopen(f"{url}attempts/{attempt}")) for attempt in attempts]


def _browsed(work):
    """For each address of the page, which of some telling texts it shows."""
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("there is no chromium on PATH")
    passed, failed = (line["attempt_id"][:8] for line in stored_ledger("matching")[:2])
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
    with _viewer(work) as url, sync_playwright() as playwright:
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
    return _without({*_VARYING, "task_sha256", "regrades"}, ledger(work.path / out))


def _resumed(name, work):
    """The lines that were added, what the model was asked for them, and which stored attempts were sent to Laminar."""
    run, before = work.copy(name), stored_ledger(name)
    begun = {path.name for path in (run / "attempts").iterdir()}
    work.model.requests.clear()
    trust = "--trust" if name == "foreign" else ""  # Its task is a folder outside the run.
    work.hab(f"resume {run.name} {trust}", env=work.laminar.env if name == "matching" else {})
    after = ledger(run)
    assert after[: len(before)] == before
    added = [line | {"was_begun": line["attempt_id"] in begun} for line in after[len(before) :]]
    report = json.loads(work.hab(f"report {run.name} --json"))["groups"][0]
    return [
        {"model_calls": len(work.model.requests)} | {key: report[key] for key in ("n_scored", "n_passed", "n_error")},
        {"sent": [line["trace_id"] in work.laminar.traces() for line in after]},
        *_without(_VARYING, added),
    ]


def _audited(work):
    """No vote is asked for again."""
    shutil.copy(work.path / "audit.jsonl", work.path / "audit-copy.jsonl")
    work.model.requests.clear()
    summary = _printed(f"audit --source gout --model {MODEL} --out audit-copy.jsonl --json", work)
    return [{"model_calls": len(work.model.requests)}, *summary, *_lines(work.path / "audit-copy.jsonl")]


def _indexed(votes, work):
    work.hab(f"index --audit {votes}.jsonl --out {votes}-index.jsonl --provenance {votes}-votes.jsonl")
    return [*_lines(work.path / f"{votes}-index.jsonl"), *_lines(work.path / f"{votes}-votes.jsonl")]


def _built(work):
    """From the stored index and cache."""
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
    "view": _served,
    "view-routes": _browsed,
    "export-atif": partial(_exported, "atif"),
    "export-sft": partial(_exported, "sft --dialect openai --verdict any --keep-padded"),
    "export-sft-trl": partial(_exported, "sft --verdict any --keep-padded --keep-unrendered"),
    "export-preference": partial(_exported, "preference"),
    "export-parquet": partial(_exported, "parquet"),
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
}
