"""Which variant made an attempt. Attempts that differ in any setting get different names, in whatever runs."""

import contextlib
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, field, frozen

from hab.conversation import Json
from hab.record.ledger import Attempt, Run

#: What `options` and `instruction` are where the user gave none.
DEFAULT = "default"
#: Metadata that can change while a variant's flags stay the same. A name shows the first that tell it from another.
REVISION_KEYS = ("judge", "harness_version", "harness_code", "model_address", "judge_settings")
UNRECORDED = "unrecorded"
_HASH_CHARS = 12

#: The hash of an instruction by task. A user's own is the same for every task, and is under the key "".
type _Hashes = dict[str, str]
type _Settings = tuple[str, str | None, str, str, str]
#: The values of `REVISION_KEYS`.
type _Revision = tuple[str, ...]


@frozen(cache_hash=True)
class Variant:
    """Whose results a figure describes. `label` is the name that it was given, if that is not its description."""

    harness: str
    model: str | None
    options: str = DEFAULT
    instruction: str = DEFAULT
    label: str = ""
    #: The part of `revision` that tells it from another variant of the same name, if there is one.
    suffix: str = ""
    revision: Mapping[str, str] = field(factory=dict, eq=False)
    #: The names in `options`, where they are known. A value may hold text that looks like another option.
    option_names: tuple[str, ...] = field(default=(), eq=False)

    def __str__(self) -> str:
        return f"{self.name} {self.suffix}" if self.suffix else self.name

    @property
    def name(self) -> str:
        """What its run calls it."""
        return self.label or self.description

    @property
    def description(self) -> str:
        options = "" if self.options == DEFAULT else self.options
        instruction = "" if self.instruction == DEFAULT else f"instruction={self.instruction}"
        return " ".join(filter(None, (self.harness, self.model, options, instruction)))

    @property
    def short_name(self) -> str:
        """The name without the model's provider."""
        name = self.name.replace(self.model, self.model.split("/", 1)[-1], 1) if self.model else self.name
        return f"{name} {self.suffix}" if self.suffix else name

    @property
    def factors(self) -> dict[str, str]:
        """The settings by name, with each option as one of its own."""
        own = {"harness": self.harness, "model": self.model or "none", "instruction": self.instruction}
        known = "|".join(map(re.escape, self.option_names)) or r"[\w.-]+"
        _, *parts = re.split(f"(?:^| )({known})=", self.options)
        return own | {f"option {k}" if k in own else k: v for k, v in zip(parts[::2], parts[1::2], strict=True)}

    @classmethod
    def recorded(cls, attempt: Attempt) -> "Variant":
        """As far as the attempt alone tells."""
        return cls(*_settings(attempt))


class VariantNames:
    """Names the variants of attempts that are read together. It keeps a hash for each task, and no attempt."""

    def __init__(self, attempts: Iterable[tuple[Run, Attempt]]) -> None:
        instructions: defaultdict[tuple[Path, _Settings], _Hashes] = defaultdict(dict)
        option_names: dict[tuple[Path, _Settings], tuple[str, ...]] = {}
        # Whether each revision has a scored attempt.
        revisions: defaultdict[tuple[Path, _Settings, str], dict[_Revision, bool]] = defaultdict(dict)
        for run, attempt in attempts:
            key, revision = (run.path, _settings(attempt)), _revision(attempt)
            hashes, own = instructions[key], revisions[*key, attempt.suite]
            own[revision] = own.get(revision) or attempt.status == "scored"
            if sha256 := attempt.metadata.get("instruction_sha256"):
                hashes[attempt.task_id] = str(sha256)
            if names := attempt.metadata.get("option_names"):
                option_names[key] = tuple(map(str, names))
        plans = {folder: _plan(folder) for folder in {folder for folder, _ in instructions}}
        named = _name(instructions, plans)
        # An earlier release recorded the same settings in other words, so a resumed run may have both.
        merged: defaultdict[tuple[Path, Variant, str], dict[_Revision, bool]] = defaultdict(dict)
        for (folder, settings, suite), own in revisions.items():
            every = merged[folder, named[folder, settings], suite]
            every |= {revision: has_scored or every.get(revision, False) for revision, has_scored in own.items()}
        found: dict[tuple[Path, _Settings, str, _Revision], Variant] = {}
        rivals: defaultdict[tuple[str, Variant], list[Mapping[str, str]]] = defaultdict(list)
        for folder, settings, suite in revisions:
            options, planned = _planned(plans[folder], settings)
            variant = evolve(named[folder, settings], option_names=option_names.get((folder, settings), options))
            for revision, completed in _complete(merged[folder, variant, suite], planned).items():
                found[folder, settings, suite, revision] = evolve(variant, revision=completed)
                rivals[suite, variant].append(completed)
        shown = {key: _distinguishing_keys(each) for key, each in rivals.items()}
        self._variants = {
            key: evolve(each, suffix=" ".join(f"{name}={each.revision[name]}" for name in shown[key[2], each]))
            for key, each in found.items()
        }

    def of(self, run: Run, attempt: Attempt) -> Variant:
        # A run that is still going may have begun another variant since.
        key = run.path, _settings(attempt), attempt.suite, _revision(attempt)
        return self._variants.get(key) or Variant.recorded(attempt)


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def address_hash(base_url: str) -> str:
    """An address may name a private host, so only this is recorded."""
    return short_hash(base_url.strip().rstrip("/"))


def _settings(attempt: Attempt) -> _Settings:
    """A variant's fields as a plain tuple, which is much quicker to make for each of thousands of attempts."""
    options, instruction = attempt.metadata.get("options"), attempt.metadata.get("instruction")
    return attempt.harness, attempt.model, str(options or DEFAULT), str(instruction or DEFAULT), attempt.variant or ""


def _revision(attempt: Attempt) -> _Revision:
    values = map(attempt.metadata.get, REVISION_KEYS)
    return tuple([UNRECORDED if value in (None, "unknown") else str(value) for value in values])


def _plan(run: Path) -> Json:
    """Earlier releases kept some settings only there. A rescored run has none."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((run / "run.json").read_bytes()))
    return {}


def _planned(plan: Json, settings: _Settings) -> tuple[tuple[str, ...], dict[str, str]]:
    """What a plan says of a variant's option names and its revision."""
    harness, model, *_, name = settings
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        for agent in plan["agents"]:
            if (agent["harness"], agent["model"], agent.get("name", "")) == (harness, model, name):
                address, judged_by = agent["options"].get("base_url"), plan.get("judge_options")
                revision = {"model_address": address_hash(address)} if address else {}
                return tuple(agent["options"]), revision | (
                    {"judge_settings": short_hash(judged_by)} if judged_by else {}
                )
    return (), {}


def _complete(revisions: Mapping[_Revision, bool], planned: Mapping[str, str]) -> dict[_Revision, dict[str, str]]:
    """The revisions of one variant in one run. A value that some attempts lack is the one that the others have."""
    scored = [each for each, has_scored in revisions.items() if has_scored] or list(revisions)
    usual = []
    for key, values in zip(REVISION_KEYS, zip(*scored, strict=True), strict=True):
        known = set(values) - {UNRECORDED} or {planned.get(key, UNRECORDED)}
        usual.append(known.pop() if len(known) == 1 else UNRECORDED)

    def completed(own: _Revision) -> dict[str, str]:
        # One that scored nothing, such as a mistyped address, has no row. Its errors go with the nearest that did.
        if own not in scored:
            own = max(reversed(scored), key=lambda other: sum(map(str.__eq__, own, other)))
        return {k: other if v == UNRECORDED else v for k, v, other in zip(REVISION_KEYS, own, usual, strict=True)}

    return {each: completed(each) for each in revisions}


def _distinguishing_keys(revisions: Sequence[Mapping[str, str]]) -> list[str]:
    def n_distinct(keys: Sequence[str]) -> int:
        return len({tuple(each[key] for key in keys) for each in revisions})

    keys: list[str] = []
    for key in REVISION_KEYS:
        if n_distinct([*keys, key]) > n_distinct(keys):
            keys.append(key)
    return keys


def _name(
    instructions: Mapping[tuple[Path, _Settings], _Hashes], plans: Mapping[Path, Json]
) -> dict[tuple[Path, _Settings], Variant]:
    """Tell apart the instructions that have one name, and then the variants that have one label."""
    texts: dict[str, list[_Hashes]] = {}
    chosen: dict[tuple[Path, _Settings], tuple[str, _Hashes]] = {}
    for (folder, settings), hashes in sorted(instructions.items(), key=lambda item: -len(item[1])):
        name = Variant(*settings).instruction
        # Format 1 built `--instruction` into a run's tasks, and only its plan says so.
        is_own = name != DEFAULT or plans[folder].get("instruction") is not None
        if len(distinct := set(hashes.values())) == 1 and is_own:
            hashes = {"": distinct.pop()}
            name = f"#{_digest(hashes)}" if name == DEFAULT else name
        chosen[folder, settings] = name, _join(texts.setdefault(name, []), hashes)
    variants = {}
    for (folder, settings), (name, hashes) in chosen.items():
        variant = Variant(*settings)
        variants[folder, settings] = evolve(
            variant,
            instruction=name if len(texts[name]) == 1 else f"{name}#{_digest(hashes)}",
            label="" if variant.label == variant.description else variant.label,
        )
    uses = Counter(map(str, set(variants.values())))
    return {
        key: evolve(each, label=f"{each} ({each.description})") if each.label and uses[str(each)] > 1 else each
        for key, each in variants.items()
    }


def _join(known: list[_Hashes], hashes: _Hashes) -> _Hashes:
    """Merge `hashes` into the known instruction that says the same on every task that both have, or add them."""
    agreeing = [each for each in known if all(each.get(task, sha256) == sha256 for task, sha256 in hashes.items())]
    if not agreeing:
        known.append({})
    best = max(agreeing or known[-1:], key=lambda each: len({*each.values()} & {*hashes.values()}))
    best.update(hashes)
    return best


def _digest(hashes: _Hashes) -> str:
    if len(distinct := set(hashes.values())) == 1:
        return distinct.pop()[:_HASH_CHARS]
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:_HASH_CHARS]
