"""`record_sha256`: one hash that binds an attempt's files to each other and to its verdict.

It has no key, so it shows a record that was edited or damaged, and not one whose editor computed the hash again.
"""

import codecs
import hashlib
import json
from pathlib import PurePosixPath

import attrs

from hab.record.ledger import Attempt, Run

JUDGE_JOURNAL = "judge.jsonl"
#: Stored hashes depend on these lists. The journal names the checkpoints' contents and the images by their hashes.
_FIELDS = (
    *("attempt_id", "task_id", "task_sha256", "instruction_sha256", "harness", "model"),
    *("status", "passed", "reward", "metrics", "stop_reason", "answer_sha256", "exchanges_sha256"),
)
_METADATA = ("passed", "reward", "gt_event_identified", "error_step")


def sealed(run: Run, attempt: Attempt) -> Attempt:
    return attrs.evolve(attempt, record_sha256=_hash(run, attempt))


def is_intact(run: Run, attempt: Attempt) -> bool:
    """True too for an attempt from before records had this hash. Raises `HabError` if a file is missing."""
    return attempt.record_sha256 is None or attempt.record_sha256 == _hash(run, attempt)


def judge_journal(run: Run, attempt: Attempt) -> str | None:
    name = str(PurePosixPath("attempts", attempt.attempt_id, JUDGE_JOURNAL))
    return name if (run.path / name).is_file() else None


def _hash(run: Run, attempt: Attempt) -> str:
    values = [*(getattr(attempt, name) for name in _FIELDS), *map(attempt.metadata.get, _METADATA)]
    # A ledger reads a reward of 1 back as 1.0, and a key of 1 as "1".
    digest = hashlib.sha256(json.dumps(json.loads(json.dumps(values), parse_int=float), sort_keys=True).encode())
    for name in (attempt.journal, attempt.trajectory, judge_journal(run, attempt)):
        own = hashlib.sha256()
        if name:
            with run.file(name).open("rb") as file:
                for line in file:  # A copy may have been given other line ends on its way.
                    own.update(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") + b"\n")
        digest.update(own.digest())
    return digest.hexdigest()
