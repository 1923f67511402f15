"""Score an answer by the trials that someone has judged: `python3 verify_judged.py ANSWER FOLDER`.

A reviewer mostly sees the top of an agent's own list, so that list holds all the gold whatever its quality. Here a
trial that was judged and is not eligible fails the answer too, and one that nobody has judged is neither right nor
wrong. This file is copied into a task beside `verify.py`, and needs no more than that does.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from hab_matching.task import verify
else:
    import verify


def is_cut(n_gold: int, cutoff: int) -> bool:
    """The whole list counts if there is no gold to rank, or if it would not fit above the cut."""
    return 0 < n_gold <= cutoff


def counted(ranking: list[str], n_gold: int, cutoff: int) -> list[str]:
    return ranking[:cutoff] if is_cut(n_gold, cutoff) else ranking


def passes(ranking: list[str], gold: Collection[str], judged: Collection[str], cutoff: int) -> bool:
    return set(counted(ranking, len(gold), cutoff)).intersection(judged) == set(gold)


def measure(
    answer: bytes | None, gold: Collection[str], pool: Collection[str], judged: Collection[str], cutoff: int
) -> dict[str, Any]:
    """As `verify.measure`, with the verdict, the precision and the false positives from the judged trials alone."""
    metrics, pool = verify.measure(answer, gold, pool, cutoff), set(pool)
    ranking = [trial for trial in verify.named_trials(answer) if trial in pool]
    known = set(ranking).intersection(judged)
    wrong, n_hits = sorted(known.difference(gold)), metrics["n_true_positives"]
    return {
        **metrics,
        "passed": int(passes(ranking, gold, judged, cutoff)),
        "precision": n_hits / len(known) if known else 0.0,
        "f1": 2 * n_hits / (len(known) + len(gold)) if n_hits else 0.0,
        "n_false_positives": len(wrong),
        "false_positive_picks": wrong,
        "n_unjudged_picks": len(ranking) - len(known),
    }


def main(answer: Path, folder: Path) -> None:
    def read(name: str) -> list[str]:
        return Path(__file__).with_name(name).read_text().split()

    cutoff = int(read("cutoff.txt")[0]) if Path(__file__).with_name("cutoff.txt").exists() else verify.CUTOFF
    judged = read("grades.txt")[::2]
    metrics = measure(verify._read_answer(answer), read("gold.txt"), read("pool_ncts.txt"), judged, cutoff)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")
    (folder / "reward.txt").write_text(f"{metrics['passed']:.6f}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
