"""What may be published. Every value is named here: anything else in a record is left out, coded or hashed."""

import hashlib
import itertools
import math
import re
import typing
from collections.abc import Collection
from contextlib import suppress

import attrs

import hab
from hab.options import declared_options
from hab.privacy import is_restricted
from hab.record.splits import split_of, subject_of
from hab.record.variants import short_hash
from hab.where import Where, as_values, fits, spell
from hab_analysis.publish.folder import WITHHELD

#: The start of every code for a restricted name.
CODE = "restricted-"
#: Facts of an attempt that hab measures itself.
_MEASURED = ("num_steps", "agent_time_sec", "refused_requests")
_FLAGS = ("incomplete", "inputs_changed")
_NUMBER = re.compile(r"[+-]?(\d{1,19}(\.\d{0,19})?|\.\d{1,19})(e[+-]?\d{1,3})?|true|false|none", re.I | re.ASCII)
_WORD = re.compile(r"[a-z][a-z0-9_]{0,63}")
_HASH = re.compile(r"[0-9a-f]{64}")
_FILE_HASH = re.compile(r"#[0-9a-f]{12}$")
_VERSION = re.compile(r"[\w.+-]{1,40}")
#: A model's name may be a path on its server, or an ARN with an account's number.
_MODEL = re.compile(r"(?!.*\barn:)\w[\w.:@+-]*(/\w[\w.:@+-]*){0,4}")
_MODEL_CHOICES = {
    "api": ("messages", "chat", "responses"),
    "reasoning_effort": ("minimal", "low", "medium", "high", "xhigh", "max"),
}
_PLAIN_KEYS = ("split", "suite", "harness", "instruction")
_FRACTIONS = [step / 20 for step in range(1, 20)]
_ENDINGS = frozenset(hab.Ending)


def is_plain_option(owner: type | None, name: str, value: str) -> bool:
    """Whether the value is a number, a yes or no, or one of the choices that `owner` declares. None can name a file."""
    declared = declared_options(owner)[0].get(name) if owner else None
    kind = declared and getattr(declared.annotation, "__value__", declared.annotation)
    if typing.get_origin(kind) is typing.Literal:
        return value in map(str, typing.get_args(kind))
    return bool(_NUMBER.fullmatch(value))


def public_variant(variant: hab.Variant) -> hab.Variant:
    """The variant with a hash for each option that may be a prompt, a path or an address. It keeps its given names."""
    harness = None
    with suppress(hab.HabError):
        harness = hab.registry().harness_class(variant.harness)

    def option(key: str, value: str) -> tuple[str, str]:
        helper, colon, name = key.rpartition(":")
        if key == "helper_models":
            value = ",".join(map(_model, value.split(",")))
        elif not is_plain_option(harness, name, value) and value not in _MODEL_CHOICES.get(name, ()):
            value = found[0] if (found := _FILE_HASH.search(value)) else _hashed(value)
        return (helper and _model(helper)) + colon + name, value

    options = dict(itertools.starmap(option, variant.options.items()))
    model = variant.model and _model(variant.model)
    # A name that hab made up repeats the model and the options.
    name = variant.name.replace(variant.options_text, attrs.evolve(variant, options=options).options_text)
    name = name.replace(variant.model, model) if variant.model and model else name
    judge, version = variant.revision.judge, variant.revision.harness_version
    revision = attrs.evolve(
        variant.revision,
        judge=judge and _model(judge),
        harness_version=version and (version if _VERSION.fullmatch(version) else _hashed(version)),
    )
    return hab.Variant(variant.harness, model, options, variant.instruction, name, revision)


def _model(name: str) -> str:
    return name if _MODEL.fullmatch(name) else f"{name.partition('/')[0]}/{_hashed(name)}"


def _hashed(text: str) -> str:
    return f"#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"


def is_open(tasks: Collection[hab.Task]) -> bool:
    return not any(is_restricted(task.metadata) for task in tasks)


def public_where(where: Where, tasks: Collection[hab.Task]) -> Where:
    """A value is kept if it is one of hab's words, or if the tasks are open and one of them has it."""
    columns = [{**task.metadata, "task_id": task.id} for task in tasks] if is_open(tasks) else []

    def is_public(key: str, pattern: str) -> bool:
        return key in _PLAIN_KEYS or any(fits(value, pattern) for own in columns for value in as_values(own.get(key)))

    kept = {key: each if all(is_public(key, p) for p in each) else WITHHELD for key, each in where.patterns.items()}
    return attrs.evolve(where, patterns=kept)


def splits_of(subject: str, test_fraction: float) -> dict[str, str]:
    """The patient's side at each test fraction for which a folder keeps it true."""
    return {f"split at {each:g}": split_of(subject, each) for each in (test_fraction, *_FRACTIONS)}


def is_word(name: str) -> bool:
    """Whether it looks like a name from a program's code."""
    return bool(_WORD.fullmatch(name))


def is_source_name(source: str) -> bool:
    """Whether a run's `--source` is the name of an installed one. A plan has a folder by its absolute path."""
    return bool(re.fullmatch(r"\w[\w.-]*", source))


def is_number(value: object) -> typing.TypeGuard[float]:
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def task_keys(suite: hab.Suite, task: hab.Task) -> list[str]:
    """The keys of the task's metadata that reports and comparisons read."""
    columns = (column.key for column in suite.columns)
    keys = dict.fromkeys(("chance", "eval_criterion", *suite.report_by, *suite.comparable_by, *columns))
    return [key for key in keys if key in task.metadata]


def is_kept_fact(suite: hab.Suite, key: str, value: object) -> bool:
    """Whether a restricted task's fact is published as it is: a figure, a hash, or one of the suite's fixed words."""
    return (
        (is_number(value) and not key.endswith("_id"))  # An id may be a medical record number.
        or (key.endswith("sha256") and bool(_HASH.fullmatch(str(value))))
        or any(column.key == key and column.matching for column in suite.columns)
    )


def verdict_labels(suite: hab.Suite, task: hab.Task, metadata: hab.Json) -> hab.Json:
    """The labels that the suite declares. One may quote the answer, so a text only says whether it counts as set."""
    patterns = {column.key: column.matching for column in suite.columns}

    def label(key: str, value: object) -> object:
        if value is None or is_number(value):
            return value
        if (pattern := patterns.get(key)) is None:
            return bool(value)
        return pattern.replace("*", "") if fits(spell(value), pattern) else ""

    keys = dict.fromkeys(("graded_reward", *suite.verdict_keys, *patterns))
    own = (key for key in keys if key in metadata and key not in (*task.metadata, *_MEASURED, *_FLAGS))
    return {key: label(key, metadata[key]) for key in own}


class Publisher:
    """Makes the public form of one suite's attempts. Equal values get equal codes, so no figure changes."""

    def __init__(self, suite: hab.Suite, test_fraction: float) -> None:
        self._suite, self._test_fraction = suite, test_fraction
        self._codes: dict[str, dict[str, str]] = {}

    def attempt(self, attempt: hab.Attempt, variant: hab.Variant, task: hab.Task, name: str) -> hab.Attempt:
        """`name` is the task's id, or its code if it is withheld."""
        is_coded, metadata = name != task.id, attempt.metadata

        def ending(kind: str) -> str:
            return kind if kind in _ENDINGS or (not is_coded and is_word(kind)) else self._code("ending", kind)

        def metric(key: str) -> str:
            # Another party's verifier may give a number for each patient.
            is_ours = key in ("reward", "passed") or (is_word(key) and not task.in_place)
            return key if is_ours or not is_coded else self._code("metric", key)

        counts = metadata.get("cause_counts") or {}
        causes = {key if is_word(key) else self._code("cause", key): n for key, n in counts.items()}
        facts = {key: metadata[key] for key in task_keys(self._suite, task) if key in metadata}
        subject = subject_of(task.id, metadata)
        return hab.Attempt(
            attempt_id=attempt.attempt_id,
            trace_id=attempt.trace_id,
            run_id=attempt.run_id,
            rescored_from=attempt.rescored_from,
            suite=attempt.suite,
            task_id=name,
            task_sha256=attempt.task_sha256,
            instruction_sha256=attempt.instruction_sha256,
            repeat=attempt.repeat,
            started_at=attempt.started_at,
            finished_at=attempt.finished_at,
            agent=variant,
            status=attempt.status,
            passed=attempt.passed,
            reward=attempt.reward,
            metrics={metric(key): value for key, value in attempt.metrics.items() if is_number(value)},
            stop_reason=attempt.stop_reason and ending(attempt.stop_reason),
            error=attempt.error and hab.Failure(ending(attempt.error.kind), ""),
            closes_slot=attempt.closes_slot,
            usage=attempt.usage,
            judge_usage=attempt.judge_usage,
            answer_sha256=attempt.answer_sha256,
            metadata={
                **({key: self._coded_fact(key, value) for key, value in facts.items()} if is_coded else facts),
                "subject": self._coded_subject(name, subject) if is_coded else subject,
                **verdict_labels(self._suite, task, metadata),
                **({"causes": sorted(causes), "cause_counts": causes} if causes else {}),
                **{key: metadata[key] for key in _MEASURED if is_number(metadata.get(key))},
                **{key: True for key in (*_FLAGS, "restricted") if metadata.get(key)},
                **{key: metadata[key] for key in ("sampling", "hab_version") if key in metadata},
            },
        )

    def _coded_fact(self, key: str, value: object) -> object:
        if is_kept_fact(self._suite, key, value):
            return value
        if key in ("eval_criterion", *self._suite.comparable_by):
            return CODE + short_hash(value)  # It is compared with other folders.
        return [self._code(key, item) for item in value] if isinstance(value, list) else self._code(key, value)

    def _coded_subject(self, name: str, subject: str) -> str:
        """A code that falls in the same split as the patient, so that `--where split=` still works."""
        codes, sides = (f"{name}-{number}" for number in itertools.count()), splits_of(subject, self._test_fraction)
        return next(code for code in codes if splits_of(code, self._test_fraction) == sides)

    def _code(self, kind: str, value: object) -> str:
        known = self._codes.setdefault(kind, {})
        return known.setdefault(repr(value), f"{CODE}{len(known) + 1}")
