"""Makes a release's fixtures, in the folder RELEASE.

files/ has the runs, audit, index and cache that the release wrote, and results/ has its results for them. docs/ has the
examples, commands and names that its user docs show.

Run it once for each release, with the release's own code. First remove the [brackets] from the flags in uses.py that
the release has. Afterwards, delete any name in docs/names.txt that the docs matched by coincidence. From the checkout:

    git archive --prefix release/ RELEASE | tar -x -C /tmp
    uv venv /tmp/release/.venv
    uv pip install -p /tmp/release/.venv -c /tmp/release/constraints.txt '/tmp/release[testing]'
    PYTHONPATH=tests /tmp/release/.venv/bin/python -m promises.store RELEASE /tmp/release
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from hab.testing import Fail, Say
from promises import documented, study, tasks, uses
from promises.study import ELIGIBLE, PASSES, bash, read, submit
from promises.workspace import FOLDER, HERE, MODEL, PROJECT, workspace
from support.commands import HAB, ledger

KILL = object()
_RUN = "run --harness bash-loop --sandbox bubblewrap --concurrency 1 --retries 0"
_MISSES_TWO = [read(ELIGIBLE[1]), submit(ELIGIBLE[0], ELIGIBLE[2], "NCT90000006")]
#: `hab`, killed just before it writes the second line of the ledger.
_DIES_RECORDING = """
import os, runpy, signal, hab
append = hab.Run.append
hab.Run.append = lambda run, line: os.kill(os.getpid(), signal.SIGKILL) if line.repeat else append(run, line)
runpy.run_module("hab", run_name="__main__")
"""
_INSTRUCTIONS = {
    "matching": "List the trials in /workspace/data/trials for which the patient in topic.txt is eligible.\n",
    "judged": "Use the command `patient` to reach a diagnosis, and commit to it.\n",
}
#: Inputs that the workspace writes again, generated tasks, scratch files, and the Harbor files that `hab` never reads.
_NOT_STORED = re.compile(
    r"(plugin|mirror|rows)/|cache/(sandbox|\.use)/|(case|reply)\.json|\w+\.(md|txt)$|.*\.lock$|.*/tasks/.*/"
    r"|(?!foreign/harbor/[^/]*/(execution\.json|answer)).*/harbor/"
)


def play(work, line, attempts, verdicts=(), command=HAB, env=None, first_step=1, expect=-signal.SIGKILL):
    """Run a command whose attempts take these steps, with the judge's `verdicts`. The step `KILL` kills it."""
    attempts, verdicts = [None, *attempts], list(verdicts)

    def script(request):
        if request.tools:
            if request.turn + 1 == first_step:
                attempts.pop(0)
            step = study.play(attempts[0], request)
        else:
            step = verdicts.pop(0) if '"reference"' in request.prompt else study.default_script(request)
        if step is not KILL:
            return step
        process.kill()
        return Say("Too late.")

    work.model.script = script
    process = subprocess.Popen([*command, *shlex.split(line)], env=os.environ | (env or {}))
    assert process.wait() == expect
    work.model.script = study.default_script


def make_runs(work):
    study.write_mirror(work.path / "mirror")
    for name, text in _INSTRUCTIONS.items():
        (work.path / f"{name}.md").write_text(text)
    work.hab(f"audit --source gout --model {MODEL} --concurrency 1 --out audit.jsonl")
    work.hab("audit --source gout --auditor age-sex --concurrency 1 --out audit.jsonl")
    work.hab("index --audit audit.jsonl --out index.jsonl --provenance provenance.jsonl")
    work.hab("run --harness bm25 --source gout --instruction matching.md --sandbox bubblewrap --out baseline")

    # Laminar accepts the first trace, stores the second without acknowledging it, and refuses the rest.
    work.laminar.fail = lambda number: {1: None, 2: "unanswered"}.get(number, 400)
    trims_context = [*map(read, ELIGIBLE[:3]), submit(*ELIGIBLE[:3])]
    play(
        work,
        f"{_RUN} --model anthropic/claude-sonnet-5-5 --option max_context_chars=600 --source gout "
        "--instruction matching.md --metadata team=blue --attempts 6 --out matching",
        [PASSES["matching"], _MISSES_TWO, [read(ELIGIBLE[0]), Fail(400)], trims_context, [read(ELIGIBLE[0]), KILL]],
        env=work.laminar.env,
    )
    play(
        work,
        f"{_RUN} --model {MODEL} --judge {MODEL} --suite encounters --source case.json --instruction judged.md "
        "--attempts 4 --out judged",
        [PASSES["judged"], [bash("patient commit Sprain Rest")], PASSES["judged"], PASSES["judged"]],
        verdicts=[Say("Correct"), Say("Incorrect"), Fail(400), KILL],
    )
    play(
        work,
        f"{_RUN} --model {MODEL} --suite harbor --source rows --sandbox-option offline=true --attempts 3 --out foreign",
        [[submit("41")], PASSES["foreign"]],
        command=[sys.executable, "-c", _DIES_RECORDING],
    )
    work.hab("rescore matching --index index.jsonl --out rescored")


def make_variants(work):
    """Runs with several variants, one with several conversations, and `--metadata` keys that `hab` itself uses."""
    (work.path / "terse.txt").write_text("Be brief.\n")
    run = f"{_RUN} --model {MODEL} --source gout --instruction matching.md"
    run += " --metadata variant=mine --metadata instruction=spoken"
    options = "--option system_prompt=terse.txt --option temperature=0.2"
    play(work, f"{run} {options} --metadata team=red --name terse --out variants", [_MISSES_TWO], expect=0)
    work.hab("resume variants --harness criteria")
    play(work, "resume variants --option max_steps=1 --option max_steps=20", [PASSES["matching"], [KILL]])
    metadata = "--metadata branch_kind=pilot --metadata judge=nobody --metadata error_step=7"
    play(work, f"{run} {metadata} --attempts 3 --out tagged", [PASSES["matching"], _MISSES_TWO, [KILL]])


def make_branches(work):
    """A replay, branches, injections, and the rollouts and label of a located error step."""
    passed, failed = (line["attempt_id"] for line in ledger(work.path / "matching")[:2])
    work.hab(f"replay matching --where attempt_id={failed} --out replayed")
    reply = {"text": "One more.", "tool_calls": [{"name": "bash", "arguments": {"command": "cat data/topic.txt"}}]}
    (work.path / "reply.json").write_text(json.dumps(reply))
    work.hab(f"branch matching {failed} --step 1 --reply reply.json --out edited")
    line = f"branch matching {failed} --step 2 --message 'List all four.' --model {MODEL} --attempts 2 --out branched"
    play(work, f"{line} --concurrency 1", [PASSES["matching"], [None, KILL]], first_step=2)
    work.hab(f"inject matching --where attempt_id={passed} --kind dropped_line --yes --out injected")
    work.hab("locate variants --where variant=terse --rollouts 3 --concurrency 1 [--yes]")


def make_annotations(work):
    """Predictions and marks."""
    work.hab(f"detect matching --model {MODEL} --option causes=skimmed,never_opened --concurrency 1")
    with work.viewer("matching --author 'second reader'") as url:
        for step, note in enumerate(["Reads the right trial.", "Leaves it out \N{EM DASH} why?"], 1):
            address = f"{url}marks/{ledger(work.path / 'matching')[1]['attempt_id']}"
            body = json.dumps({"step": step, "note": note}).encode()
            urlopen(Request(address, body, {"Origin": f"http://{urlsplit(url).netloc}"})).close()


def store_files(work):
    (tasks.TEMPLATES / work.release).mkdir()
    matching = work.path / "matching/tasks" / tasks.MATCHING_ID
    for name, file in {
        "matching": matching / "instruction.md",
        "verifier": matching / "tests/verify.py",
        "dockerfile": matching / "environment/Dockerfile",
        "encounter": work.path / "judged/tasks/encounters_toe/instruction.md",
    }.items():
        (tasks.TEMPLATES / work.release / f"{name}.txt").write_bytes(file.read_bytes())
    for folder, files in tasks.built(work.release, work.path).items():
        assert {name: data.decode() for name, data in _files(work.path / folder)} == files, f"Update tasks.py: {folder}"
    for name, data in _files(work.path):
        if not _NOT_STORED.match(name):
            copy = work.stored / name.replace(work.project, PROJECT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data.replace(os.fsencode(work.path), HERE))


def _files(folder):
    return [(str(path.relative_to(folder)), path.read_bytes()) for path in folder.rglob("*") if path.is_file()]


def store_results(work):
    work.unpack()
    (FOLDER / work.release / "results").mkdir()
    for name, use in uses.USES.items():
        if name not in uses.FIRST_RELEASE_ONLY:
            lines = ",\n".join(json.dumps(row, separators=(",", ":")) for row in uses.result(use, work))
            (FOLDER / work.release / "results" / f"{name}.json").write_text(f"[\n{lines}\n]\n")


def store_docs(release, checkout):
    pages = {file.stem: file.read_text() for file in sorted([checkout / "README.md", *checkout.glob("docs/**/*.md")])}
    (folder := FOLDER / release / "docs").mkdir()
    for name, page in pages.items():
        for number, code in enumerate(documented.python_examples(page), 1):
            (folder / f"{name}-{number}.py.txt").write_text(code)
    commands = {line for page in pages.values() for line in documented.command_lines(page)}
    (folder / "commands.txt").write_text("\n".join(sorted(commands)) + "\n")
    (folder / "names.txt").write_text("\n".join(documented.shown_names(pages.values())) + "\n")


if __name__ == "__main__":
    (FOLDER / sys.argv[1]).mkdir()  # Fails if the release is stored already.
    store_docs(sys.argv[1], Path(sys.argv[2]))
    for stages in ([make_runs, make_variants, make_branches, make_annotations, store_files], [store_results]):
        with tempfile.TemporaryDirectory() as folder, workspace(Path(folder), sys.argv[1]) as work:
            work.runs_release = True
            for stage in stages:
                stage(work)
