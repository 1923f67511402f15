"""Rank a pool of trials, inside the sandbox: `python3 rank.py bm25` or `python3 rank.py random SEED`.

It runs on whichever python3 the sandbox has, so it needs nothing but the standard library of Python 3.8.
"""

from __future__ import annotations

import math
import os
import random
import re
import string
import sys
from collections import Counter
from pathlib import Path

NOT_TRIAL_MATCHING = 3
_K1, _B = 1.2, 0.75
_MARKUP = re.compile(rb"<[^<>]*>|&#?\w+;")
_WORD_BYTES = (string.ascii_letters + string.digits).encode() + bytes(range(128, 256))
_TO_LOWER_WORDS = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256)).lower()


def bm25(note: bytes, records: dict[str, bytes]) -> list[str]:
    """Okapi BM25 with Lucene's idf: each word of the note, against all the text of each record."""
    query = Counter(_words(note))
    lengths, counts = {}, {}
    for trial, record in records.items():
        # In Markdown, < and > are the comparisons of criteria, and no markup.
        words = _words(record if record.startswith(b"# NCT") else _MARKUP.sub(b" ", record))
        lengths[trial], counts[trial] = len(words), Counter(filter(query.__contains__, words))
    average = max(sum(lengths.values()), 1) / len(records)
    holders = Counter(word for found in counts.values() for word in found)
    weights = {word: query[word] * math.log(1 + (len(records) - n + 0.5) / (n + 0.5)) for word, n in holders.items()}

    def score(trial: str) -> float:
        damping = _K1 * (1 - _B + _B * lengths[trial] / average)
        return math.fsum(weights[word] * n * (_K1 + 1) / (n + damping) for word, n in counts[trial].items())

    return sorted(sorted(records), key=score, reverse=True)


def shuffle(note: bytes, trials: list[str], seed: str) -> list[str]:
    # Python promises the sequence of random() across versions, and not that of shuffle().
    draw = random.Random(seed.encode() + b":" + note)
    return sorted(sorted(trials), key=lambda _: draw.random())


def _words(text: bytes) -> list[bytes]:
    return text.translate(_TO_LOWER_WORDS).split()


def main(method: str, seed: str = "") -> int:
    data = Path("/workspace/data")
    paths = {path.stem: path for path in data.glob("trials/*") if path.suffix in (".xml", ".md")}
    if not paths or not (data / "topic.txt").is_file():
        print(f"{data} holds no topic.txt with trials/ beside it.")
        return NOT_TRIAL_MATCHING
    note = (data / "topic.txt").read_bytes()
    if method == "bm25":
        ranking = bm25(note, {trial: path.read_bytes() for trial, path in paths.items()})
    else:
        ranking = shuffle(note, list(paths), seed)
    answer = Path(os.environ["HAB_ANSWER_PATH"])
    answer.parent.mkdir(parents=True, exist_ok=True)
    answer.write_text("".join(f"{trial}\n" for trial in ranking))
    print(f"Ranked {len(ranking)} trials into {answer}. The first: {' '.join(ranking[:5])}")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
