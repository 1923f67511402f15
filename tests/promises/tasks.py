"""The tasks of the stored runs, rebuilt from the study, because generated tasks are not committed.

This is the releases' layout, so it must not follow today's renderer. The texts that differ between releases are in
templates/. store.py checks the result against the bytes that the release wrote.
"""

import hashlib
import json
import tarfile
from pathlib import Path

from promises import study

MATCHING_ID = "clinical_trial_matching_gout_task_1"
TEMPLATES = Path(__file__).with_name("templates")
_ANSWER = "/workspace/submission/answer.txt"
_MACHINE = 'network_mode = "no-network"\ncpus = 2\nmemory_mb = 2048\n'
#: A third-party Harbor task, which runs from its own folder.
FOREIGN = {
    "task.toml": f'version = "1.0"\nartifacts = ["{_ANSWER}"]\n',
    "instruction.md": f"Write the number of rows to {_ANSWER}.\n",
    "environment/Dockerfile": "FROM ubuntu:24.04\nRUN mkdir -p /workspace/submission\n",
    "tests/expected.txt": "42",
    "tests/test.sh": f"#!/bin/bash\ncmp /tests/expected.txt {_ANSWER}\necho $((!$?)) > /logs/verifier/reward.txt\n",
}


def built(release, stored):
    """The files of each task that the release built for the runs in `stored`, by the task's folder."""
    templates = {file.stem: file.read_text() for file in (TEMPLATES / release).iterdir()}
    folders = {}
    for ledger in stored.rglob("attempts.jsonl"):
        run = ledger.parent.relative_to(stored)
        if run.name == "judged":
            folders[run / "tasks/encounters_toe"] = _encounter(templates)
        elif run.name == "rescored":
            gold_source = "audit:age-sex+llm-audit:gpt-5-mini"
            folders[run / "tasks" / MATCHING_ID] = _matching(templates, study.ELIGIBLE[:3], gold_source)
        elif run.name not in ("foreign", "parents"):
            folders[run / "tasks" / MATCHING_ID] = _matching(templates, study.ELIGIBLE, "qrels-unaudited")
    return {folder: files | {".hab-files": _lines(sorted(files))} for folder, files in folders.items()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
        (folder / name).chmod(0o755 if name.endswith(".sh") else 0o644)


def _matching(templates, gold, gold_source):
    answer = "/workspace/submission/eligible_trials.txt"
    pool = [trial for trial in study.TRIALS if trial in gold or trial not in study.ELIGIBLE]
    metadata = {
        "chance": 1.0,
        "dataset": "gout",
        "dataset_url": "",
        "eval_criterion": "recall_top_50 == 1.0",
        "gold_sha256": _sha256(_lines(gold)),
        "gold_source": gold_source,
        "gt_event": "The answer is wrong: at least one eligible trial is not among the first 50 that it lists.",
        "licence": "MIT",
        "n_gold": len(gold),
        "n_pool": len(pool),
        "pool_sha256": _sha256(_lines(pool)),
        "subject": _sha256(study.NOTE.lower())[:16],
        "topic_id": 1,
        "year": "gout",
    }
    inputs = {"trials": None, "topic.txt": study.NOTE, "topic_id.txt": "1\n"}
    inputs |= {f"trials/{trial}.xml": study.RECORDS[trial] for trial in pool}
    return _layout(MATCHING_ID, "trial-matching", answer, metadata, inputs, has_verifier=True) | {
        "instruction.md": templates["matching"],
        "environment/Dockerfile": templates["dockerfile"],
        "solution/answer": _lines(gold),
        "tests/gold.txt": _lines(gold),
        "tests/grades.txt": _lines(f"{trial} {study.TRIALS[trial][0]}" for trial in pool),
        "tests/pool_ncts.txt": _lines(pool),
        "tests/test.sh": f"#!/bin/bash\nexec python3 /tests/verify.py {answer} /logs/verifier\n",
        "tests/verify.py": templates["verifier"],
    }


def _encounter(templates):
    metadata = {
        "category": "unknown",
        "closure_threshold": 0.5,
        "dataset": "Cases in CareBench's schema",
        "difficulty": "unknown",
        "eval_criterion": "a judge finds that the committed diagnosis matches the reference",
        "gt_event": "The answer is wrong: no diagnosis was committed, or a judge found it incorrect.",
        "licence": "That of the cases; CareBench's is CC BY-NC-SA 4.0",
        "max_actions": 20,
        "n_evidence": 1,
        "n_red_flags": 1,
        "quote_warning": "Trajectories quote the cases. CareBench's own may not be used commercially.",
        "subject": f"encounters:{_sha256('toe')[:16]}",
    }
    patient = {
        "facts": [
            {"action": "examine", "text": "ulcer: absent", "key": "ulcer"},
            {"action": "order", "text": "urate: high", "key": "urate"},
        ],
        "evidence": [{"name": "urate", "facts": [1]}],
        "red_flags": [{"name": "ulcer", "facts": [0]}],
        "diagnosis": "Gout",
        "treatment": "",
    }
    inputs = {"patient.txt": "Chief complaint: Sore toe\n"}
    return _layout("encounters_toe", "encounters", _ANSWER, metadata, inputs, has_verifier=False) | {
        "instruction.md": templates["encounter"],
        "environment/Dockerfile": templates["dockerfile"],
        "solution/answer": "Gout\nPlan: \n",
        "tests/patient.json": json.dumps(patient, indent=1),
        "tests/test.sh": "#!/bin/bash\necho 'This task is graded by hab on the host, so there is no reward here.' >&2\n"
        "exit 1\n",
    }


def _layout(name, suite, answer, metadata, inputs, *, has_verifier):
    def pairs(table):
        return _lines(f"{key} = {json.dumps(value)}" for key, value in table.items())

    hab_table = {"id": name, "suite": suite, "answer_path": answer, "verifier": has_verifier, "packages": []}
    config = (
        f'schema_version = "1.4"\nartifacts = ["{answer}"]\n',
        f"[metadata]\n{pairs(metadata)}",
        f"[metadata.hab]\n{pairs(hab_table)}",
        "[agent]\ntimeout_sec = 3600.0\n",
        f'[environment]\n{_MACHINE}workdir = "/workspace"\n',
        '[verifier]\ntimeout_sec = 300.0\nenvironment_mode = "separate"\n',
        f"[verifier.environment]\n{_MACHINE}",
    )
    return {
        "task.toml": "\n".join(config),
        "environment/data.tar": "".join(map(_tar_member, inputs, inputs.values())) + "\0" * 1024,
        "solution/solve.sh": f"#!/bin/bash\ncp /solution/answer {answer}\n",
        "tests/Dockerfile": "FROM python:3.12-slim-bookworm\nCOPY . /tests/\n",
    }


def _tar_member(name, text):
    """A folder has None as its text."""
    member = tarfile.TarInfo(name)
    member.type, member.mode = (tarfile.DIRTYPE, 0o755) if text is None else (tarfile.REGTYPE, 0o644)
    member.size, member.mtime = len(text or ""), 946684800
    return member.tobuf(tarfile.PAX_FORMAT).decode() + (text or "") + "\0" * (-member.size % 512)


def _lines(items):
    return "".join(f"{item}\n" for item in items)


def _sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()
