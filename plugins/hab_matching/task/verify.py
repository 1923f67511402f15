"""Score one answer to a trial-matching task: `python3 verify.py ANSWER FOLDER`.

This file is copied into every task, beside `gold.txt`, `pool_ncts.txt` and perhaps `cutoff.txt`, and the host imports
it too. So it needs nothing but the standard library of Python 3.8.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

CUTOFF = 50
MAX_ANSWER_BYTES = 16 << 20
TRIAL_ID = re.compile(r"NCT[0-9]{8}", re.IGNORECASE | re.ASCII)


def answer_lines(answer: bytes | None) -> list[str]:
    """The lines of an answer that are not comments."""
    if answer is None or len(answer) > MAX_ANSWER_BYTES:
        return []
    text = answer.decode("utf-8-sig", "replace")
    return [line for line in map(str.strip, text.splitlines()) if not line.startswith("#")]


def named_trials(answer: bytes | None) -> list[str]:
    """The first id of each line, in order and without repeats."""
    found = map(TRIAL_ID.search, answer_lines(answer))
    return list(dict.fromkeys(match[0].upper() for match in found if match))


def measure(answer: bytes | None, gold: Collection[str], pool: Collection[str], cutoff: int = CUTOFF) -> dict[str, Any]:
    """The contents of `metrics.json`."""
    gold, pool = set(gold), set(pool)
    named = named_trials(answer)
    ranking = [trial for trial in named if trial in pool]
    hits = gold.intersection(ranking)

    def recall(trials: list[str]) -> float:
        return _share(len(gold.intersection(trials)), len(gold))

    return {
        "passed": int(recall(ranking[:cutoff]) == 1.0),
        "recall": recall(ranking),
        "recall_top_20": recall(ranking[:20]),
        "recall_top_50": recall(ranking[:50]),
        f"recall_top_{cutoff}": recall(ranking[:cutoff]),
        "precision": _share(len(hits), len(ranking)),
        "f1": _share(2 * len(hits), len(ranking) + len(gold)),
        "n_gold_eligible": len(gold),
        "n_predicted_raw": len(named),
        "n_predicted": len(ranking),
        "n_discarded_outside_pool": len(named) - len(ranking),
        "n_true_positives": len(hits),
        "n_false_positives": len(ranking) - len(hits),
        "n_false_negatives": len(gold) - len(hits),
        "n_top_20_considered": len(ranking[:20]),
        "n_top_50_considered": len(ranking[:50]),
        "missed_eligible": sorted(gold - hits),
        "false_positive_picks": sorted(set(ranking) - gold),
        "discarded_outside_pool": sorted(set(named) - pool),
    }


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


def _read_answer(path: Path) -> bytes | None:
    try:
        # A link could point at the gold, and a pipe would never end.
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(MAX_ANSWER_BYTES + 1)
    except OSError:
        return None


def main(answer: Path, folder: Path) -> None:
    gold, pool = (Path(__file__).with_name(name).read_text().split() for name in ("gold.txt", "pool_ncts.txt"))
    own_cutoff = Path(__file__).with_name("cutoff.txt")
    metrics = measure(_read_answer(answer), gold, pool, int(own_cutoff.read_text()) if own_cutoff.exists() else CUTOFF)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    (folder / "reward.txt").write_text(f"{metrics['passed']:.6f}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
