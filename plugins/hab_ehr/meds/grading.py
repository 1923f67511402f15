"""Grading an archive in a process of its own, with limits on memory and CPU time.

A few bytes of Parquet can unpack to gigabytes or crash the parser, and a file's own account of its size may be false.
"""

import hashlib
import json
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from attrs import frozen

import hab
from hab.files import dump_json, load_json, to_json

ARCHIVE = "meds.tar"
_MAX_MEMORY, _MAX_CPU_SEC = 2 << 30, 120
_MAX_FINDINGS, _MAX_DETAIL_CHARS = 100, 700
_OVER_LIMIT = f"Reading it takes over {_MAX_MEMORY >> 30} GiB or {_MAX_CPU_SEC} s, or crashes the Parquet reader."
#: What the archive can cause. Any other end, such as a kill from outside, is no fault of the agent's.
_CRASHES = (signal.SIGXCPU, signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE)
_READY = b"ready\n"
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_CACHE_SIZE = 512


@frozen
class Graded:
    """A pass has no findings. `summary` describes the archive in words."""

    findings: Sequence[hab.Finding]
    metrics: hab.Json
    summary: str

    @classmethod
    def unusable(cls, detail: str, cause: str = "invalid_submission") -> "Graded":
        finding = hab.Finding(item=ARCHIVE, cause=cause, detail=detail[:_MAX_DETAIL_CHARS])
        return cls([finding], {"events_f1": 0.0, "form": 0.0}, finding.detail)


#: Scoring, explaining and showing an attempt each ask about the same archive.
_cache: dict[tuple[bytes, bytes], Graded] = {}
_cache_lock = threading.Lock()


def grade(archive: bytes, key: bytes = b"") -> Graded:
    """With no key, only the summary is of use. Raises `Fault` if the grader itself fails."""
    archive_id, key_id = hashlib.sha256(archive).digest(), key and hashlib.sha256(key).digest()
    if graded := _cache.get((archive_id, key_id)):
        return graded
    graded = _in_own_process(archive, key)
    with _cache_lock:
        _cache[archive_id, key_id] = _cache[archive_id, b""] = graded
        for old in list(_cache)[:-_CACHE_SIZE]:
            del _cache[old]
    return graded


def _in_own_process(archive: bytes, key: bytes) -> Graded:
    command = [sys.executable, "-P", "-m", __name__, str(len(key))]
    try:
        done = subprocess.run(
            command, input=key + archive, capture_output=True, env=os.environ | _ENVIRONMENT, process_group=0
        )
    except OSError as error:
        raise hab.Fault(hab.Ending.VERIFIER, f"The MEDS grader could not start: {error}") from error
    _, is_ready, result = done.stdout.partition(_READY)
    if done.returncode == 0:
        return load_json(json.loads(result), Graded)
    if is_ready and -done.returncode in _CRASHES:
        return Graded.unusable(_OVER_LIMIT)
    said = done.stderr.decode(errors="replace").strip()[-500:]
    raise hab.Fault(hab.Ending.VERIFIER, f"The MEDS grader ended with status {done.returncode}. {said}")


def grade_here(archive: bytes, key: bytes) -> Graded:
    """Grade with no protection."""
    from hab_ehr.meds.answer_key import AnswerKey
    from hab_ehr.meds.comparison import compare
    from hab_ehr.meds.reading import Unusable, read_dataset

    try:
        dataset = read_dataset(archive)
        findings, metrics = compare(dataset, AnswerKey.parse(key)) if key else ([], {})
        summary = dataset.summary()
    except Unusable as error:
        return Graded.unusable(str(error))
    except MemoryError:
        return Graded.unusable(_OVER_LIMIT)
    # Every cause is kept, however many files share another.
    firsts = {(each.item, each.cause): each for each in reversed(findings)}.values()
    shown = findings if len(findings) <= _MAX_FINDINGS else reversed(list(firsts))
    brief = [hab.Finding(item=f.item, cause=f.cause, detail=f.detail[:_MAX_DETAIL_CHARS]) for f in shown]
    return Graded(brief, metrics, summary)


def _main() -> None:
    import hab_ehr.meds.comparison  # noqa: F401  A failure to load is not the archive's fault.

    key, archive = sys.stdin.buffer.read(int(sys.argv[1])), sys.stdin.buffer.read()
    limits = {resource.RLIMIT_DATA: _MAX_MEMORY, resource.RLIMIT_CPU: _MAX_CPU_SEC, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        with suppress(ValueError):  # The hard limit is lower already, or macOS refuses a limit on memory.
            resource.setrlimit(kind, (limit, resource.getrlimit(kind)[1]))
    os.write(1, _READY)
    sys.stdout.buffer.write(dump_json(to_json(grade_here(archive, key))))


if __name__ == "__main__":
    _main()
