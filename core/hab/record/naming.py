"""Naming the variants of runs that are read together, so that attempts share a name only if they are comparable."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve

from hab.record.ledger import Attempt, Run
from hab.record.variants import DEFAULT, REVISION_KEYS, UNRECORDED, Revision, Variant

_HASH_CHARS = 12

#: The hash of an instruction by task. A user's own instruction is the same for every task, and has the key "".
type _Hashes = dict[str, str]


class VariantNames:
    """Gives each attempt's variant a name that no different variant has. It stores hashes, and no attempts."""

    def __init__(self, attempts: Iterable[tuple[Run, Attempt]]) -> None:
        instructions: defaultdict[tuple[Path, Variant], _Hashes] = defaultdict(dict)
        # Whether each revision has a scored attempt.
        revisions: defaultdict[tuple[Path, Variant, str], dict[Revision, bool]] = defaultdict(dict)
        for run, attempt in attempts:
            variant = attempt.agent
            hashes, is_scored = instructions[run.path, variant], revisions[run.path, variant, attempt.suite]
            is_scored[variant.revision] = is_scored.get(variant.revision) or attempt.status == "scored"
            if attempt.instruction_sha256:
                hashes[attempt.task_id] = attempt.instruction_sha256
        named = _with_distinct_names(instructions)
        found: dict[tuple[Path, Variant, str, Revision], Variant] = {}
        namesakes: defaultdict[tuple[str, Variant], list[Revision]] = defaultdict(list)
        for (folder, recorded, suite), is_scored in revisions.items():
            for revision, completed in _complete(is_scored).items():
                found[folder, recorded, suite, revision] = evolve(named[folder, recorded], revision=completed)
                namesakes[suite, named[folder, recorded]].append(completed)
        keys = {group: _distinguishing_keys(members) for group, members in namesakes.items()}
        self._variants = {
            at: evolve(variant, suffix=" ".join(f"{k}={variant.revision.shown()[k]}" for k in keys[at[2], variant]))
            for at, variant in found.items()
        }

    def of(self, run: Run, attempt: Attempt) -> Variant:
        # A run that is still going may have begun another variant since it was read.
        return self._variants.get((run.path, attempt.agent, attempt.suite, attempt.agent.revision), attempt.agent)


def _complete(is_scored: Mapping[Revision, bool]) -> dict[Revision, Revision]:
    """Fill the gaps in the revisions of one variant in one run, with the values that its other attempts agree on."""
    scored = [revision.shown() for revision, has_score in is_scored.items() if has_score]
    scored = scored or [revision.shown() for revision in is_scored]
    known = {key: {values[key] for values in scored} - {UNRECORDED} for key in REVISION_KEYS}
    usual = {key: values.pop() for key, values in known.items() if len(values) == 1}

    def completed(values: dict[str, str]) -> Revision:
        # A revision with no score, such as a mistyped address, gets no row. Its errors go to the nearest that has one.
        if values not in scored:
            values = max(reversed(scored), key=lambda other: len(values.items() & other.items()))
        return Revision(**usual | {key: value for key, value in values.items() if value != UNRECORDED})

    return {revision: completed(revision.shown()) for revision in is_scored}


def _distinguishing_keys(revisions: Sequence[Revision]) -> list[str]:
    def n_distinct(keys: Sequence[str]) -> int:
        return len({tuple(getattr(revision, key) for key in keys) for revision in revisions})

    keys: list[str] = []
    for key in REVISION_KEYS:
        if n_distinct([*keys, key]) > n_distinct(keys):
            keys.append(key)
    return keys


def _with_distinct_names(instructions: Mapping[tuple[Path, Variant], _Hashes]) -> dict[tuple[Path, Variant], Variant]:
    """Add a hash to different instructions that share a name, and a description to variants that share a name."""
    texts: defaultdict[str, list[_Hashes]] = defaultdict(list)
    text_of: dict[tuple[Path, Variant], _Hashes] = {}
    for (folder, variant), hashes in sorted(instructions.items(), key=lambda item: -len(item[1])):
        if variant.instruction != DEFAULT and len(distinct := set(hashes.values())) == 1:
            hashes = {"": distinct.pop()}
        text_of[folder, variant] = _merge(texts[variant.instruction], hashes)
    variants = {}
    for (folder, variant), hashes in text_of.items():
        name = variant.instruction
        variants[folder, variant] = evolve(
            variant,
            instruction=name if len(texts[name]) == 1 else f"{name}#{_digest(hashes)}",
            name="" if variant.name == variant.description else variant.name,
        )
    uses = Counter(map(str, set(variants.values())))
    return {
        at: evolve(v, name=f"{v} ({v.description})") if v.name and uses[str(v)] > 1 else v for at, v in variants.items()
    }


def _merge(known: list[_Hashes], hashes: _Hashes) -> _Hashes:
    """Merge `hashes` into the known instruction that agrees with them on every shared task, or else add them."""
    agreeing = [text for text in known if all(text.get(task, sha256) == sha256 for task, sha256 in hashes.items())]
    if not agreeing:
        known.append({})
    best = max(agreeing or known[-1:], key=lambda text: len({*text.values()} & {*hashes.values()}))
    best.update(hashes)
    return best


def _digest(hashes: _Hashes) -> str:
    if len(distinct := set(hashes.values())) == 1:
        return distinct.pop()[:_HASH_CHARS]
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:_HASH_CHARS]
