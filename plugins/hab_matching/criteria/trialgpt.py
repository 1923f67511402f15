"""TrialGPT's criteria with experts' verdicts, put to a model exactly as the `criteria` harness puts a trial's."""

import gzip
import hashlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import attrs
from attrs import frozen

import hab
from hab.files.json_files import stream_json_objects
from hab.files.releases import PublishedFile, Release
from hab.terminal import count
from hab_matching.criteria import questions
from hab_matching.criteria.matching import ask
from hab_matching.trials import Trial
from hab_models.known_verdicts import Item, KnownVerdicts, Measure, Question

#: TrialGPT's label for each of the harness's verdicts, by the kind of criterion.
_OPEN = {"not_enough_information": "not enough information", "not_applicable": "not applicable"}
LABELS = {
    "inclusion": {"met": "included", "not_met": "not included", **_OPEN},
    "exclusion": {"met": "excluded", "not_met": "not excluded", **_OPEN},
}
_FILE = "data/train-00000-of-00001.parquet"
_URL = "https://huggingface.co/datasets/ncbi/TrialGPT-Criterion-Annotations"
_SAMPLE = Path(__file__).with_name("sample_annotations.json")
_SENTENCE_NUMBER = re.compile(r"^\d+\. ", re.MULTILINE)
_FIX = "Give TrialGPT's criterion annotations, as Parquet or JSON."


@frozen(kw_only=True)
class Annotation:
    """The columns of a row that are read. An empty cell is empty text."""

    patient_id: str
    note: str
    trial_id: str
    trial_title: str
    criterion_type: str
    criterion_text: str
    expert_eligibility: str
    expert_sentences: str
    gpt4_eligibility: str


def read_annotations(path: Path) -> list[Annotation]:
    annotations = []
    for number, row in enumerate(_rows(path), 1):
        if missing := [name for name in attrs.fields_dict(Annotation) if name not in row]:
            raise hab.HabError(f"{path}, row {number}: there is no column {missing[0]}.", _FIX)
        cells = {name: "" if row[name] is None else str(row[name]).strip() for name in attrs.fields_dict(Annotation)}
        if not (labels := LABELS.get(cells["criterion_type"])):
            raise hab.HabError(f"{path}, row {number}: criterion_type is neither inclusion nor exclusion.", _FIX)
        for name in ("expert_eligibility", "gpt4_eligibility"):
            if cells[name] not in labels.values():
                raise hab.HabError(f"{path}, row {number}: {name} is not one of {', '.join(labels.values())}.", _FIX)
        annotations.append(Annotation(**cells))
    if not annotations:
        raise hab.HabError(f"{path} has no rows.", _FIX)
    return annotations


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        if path.suffix == ".parquet":
            import pyarrow.parquet

            yield from pyarrow.parquet.ParquetFile(path).read().to_pylist()
        else:
            file: Any = gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # noqa: SIM115
            with file:
                yield from (row for _, row in stream_json_objects(file, path, _FIX))
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise hab.HabError(f"Cannot read {path}: {error}.", _FIX) from error


def _annotations_sha256(path: Path) -> str:
    return hashlib.sha256(json.dumps(sorted(map(attrs.astuple, read_annotations(path)))).encode()).hexdigest()


RELEASE = Release(
    dataset="TrialGPT's criterion annotations",
    dataset_url=_URL,
    licence="Public domain",
    credit="Criteria and experts' verdicts: TrialGPT (Jin et al. 2024).",
    files={
        _FILE: PublishedFile(
            f"{_URL}/resolve/1cfcafde94a1560a33b4addc1638664fe28fc059/{_FILE}",
            "14c547184fac9b013cd17441fd028845b40150c76b022e58334f5494077e5234",
            content_sha256="7157286bcd46c662b50372f11ecc91c19ab3a94daaccc2e9023c09d06ca5007b",
            digest=_annotations_sha256,
            other_names=(Path(_FILE).name, "annotations.json"),
        )
    },
)


@frozen(kw_only=True)
class _Criterion(Item):
    #: Whether the experts called it true or false without citing the note, which the harness does not allow.
    is_presumed: bool


@frozen(kw_only=True)
class _ListedTrial(Trial):
    """A trial whose criteria come already split."""

    rows: Sequence[Annotation]

    @property
    def inclusion(self) -> tuple[str, ...]:
        return tuple(row.criterion_text for row in self.rows if row.criterion_type == "inclusion")

    @property
    def exclusion(self) -> tuple[str, ...]:
        return tuple(row.criterion_text for row in self.rows if row.criterion_type == "exclusion")

    @property
    def split_doubt(self) -> str:
        return ""


def known_verdicts(source: str | None, max_asks: int) -> KnownVerdicts:
    opened = RELEASE.open(hab.Selection(sources=(source,) if source else ()), sample=_SAMPLE)
    rows = read_annotations(opened.paths[_FILE])
    pairs: dict[tuple[str, str, str], list[Annotation]] = {}
    for row in rows:
        pairs.setdefault((row.patient_id, row.note, row.trial_id), []).append(row)
    return KnownVerdicts(
        facts=opened.facts,
        questions=[_question(pair, max_asks) for pair in pairs.values()],
        measures=(
            Measure(name="all", description="The same label, on every criterion. This is the paper's measure."),
            Measure(
                name="not_presumed",
                description="The same label, without the criteria that experts decided but cited no sentence for.",
                includes=lambda item: isinstance(item, _Criterion) and not item.is_presumed,
            ),
            Measure(
                name="rules_out",
                description="Whether the criterion rules the patient out, which removes the trial from an answer.",
                meaning=lambda label: label in ("excluded", "not included"),
            ),
        ),
        notes=list(_notes(rows)),
    )


def _notes(rows: Sequence[Annotation]) -> Iterator[str]:
    yield "The harness's met and not_met are read as included and not included, or as excluded and not excluded."
    if n_presumed := sum(_criterion(row).is_presumed for row in rows):
        yield (
            f"Experts decided {n_presumed:,} of the {len(rows):,} criteria without citing the note. The harness "
            "demands a quotation and says that silence proves nothing, so a model that obeys it may lose all of these."
        )
    if n_blank := sum(not row.criterion_text for row in rows):
        yield f"The model is not asked about {count(n_blank, 'row')} with no criterion, which counts as unanswered."


def _criterion(row: Annotation) -> _Criterion:
    is_presumed = row.expert_eligibility not in _OPEN.values() and not re.search(r"\d", row.expert_sentences)
    others = {"GPT-4 (the paper's)": row.gpt4_eligibility}
    return _Criterion(known=row.expert_eligibility, others=others, kind=row.criterion_type, is_presumed=is_presumed)


def _question(rows: Sequence[Annotation], max_asks: int) -> Question:
    """One patient and trial. The harness lists the inclusion criteria first."""
    asked = [row for kind in LABELS for row in rows if row.criterion_type == kind and row.criterion_text]
    blank = [row for row in rows if not row.criterion_text]
    first = rows[0]
    instruction = (files("hab_matching.task") / "instruction.md").read_text("utf-8")
    # A task's note has no numbers before its sentences, and they would break a quotation of two sentences.
    note = _SENTENCE_NUMBER.sub("", first.note) if first.note.startswith("0. ") else first.note
    question = questions.judging(instruction, note, first.trial_id, _ListedTrial(title=first.trial_title, rows=asked))

    async def labels(model: hab.Model) -> list[str | None]:
        try:
            verdicts = await ask(model, question, max_asks) if asked else []
        except questions.Unreadable:
            return [None] * len(rows)
        return [*(LABELS[each.kind][each.verdict] for each in verdicts), *[None] * len(blank)]

    return Question(
        subject=first.patient_id,
        items=[_criterion(row) for row in (*asked, *blank)],
        identity=[max_asks, len(blank), *(message.text for message in question.messages)],
        ask=labels,
    )
