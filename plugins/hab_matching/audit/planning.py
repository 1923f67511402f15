"""Planning an audit: its topics, the votes that are still missing, and the tokens that they would use."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence

from attrs import field, frozen

import hab
from hab.cli import Choice
from hab.record.query import split
from hab.terminal import count, listed, say
from hab_matching import pseudonyms, recipe
from hab_matching.audit.auditors import ModelAuditor
from hab_matching.audit.votes import StoredVote, Voter
from hab_matching.catalog import Catalog, no_criteria_warning, shipped_rows
from hab_matching.index import IndexRow, read_index
from hab_matching.pools import JudgedSource, fetch_together
from hab_matching.suite import TrialMatching
from hab_matching.trials import parse_trial
from hab_matching.upgrade import same_notes

_RANGE = re.compile(r"([0-9]{1,15})\s*-\s*([0-9]{1,15})")
_CHARS_PER_TOKEN = 4
#: The built-in prompt on a real record of average length, and a short verdict.
USUAL_CALL = hab.Usage(input_tokens=1050, output_tokens=150)


@frozen
class Topic:
    """One topic of a source."""

    judged: JudgedSource
    id: str
    #: Its task's row, if it was found through one.
    row: IndexRow | None = field(default=None, eq=False)

    @property
    def key(self) -> tuple[str, str]:
        return self.judged.source.name, self.id

    @property
    def task_id(self) -> str:
        return recipe.task_name(self.judged.edition, self.id)

    def facts(self) -> hab.Json:
        """For `--where`. A topic may have no task yet, so it has fewer keys than a task."""
        source = self.judged.source
        own = {"source": source.name, "year": self.judged.edition, "topic_id": recipe.as_number(self.id)}
        terms = {"dataset": source.dataset or source.name, "subject": self.judged.subject(self.id)}
        return {**source.task_metadata(), **own, **terms, **(self.row.facts() if self.row else {})}


def check_suite(choice: Choice) -> None:
    if choice.suite_name != TrialMatching.name or choice.selection.options:
        raise hab.HabError("Only trial matching has audits and indexes.", "Leave out --suite and --suite-option.")


def topics_of(catalog: Catalog) -> list[Topic]:
    """The catalog's topics. Raises `HabError` for a row that cannot be rebuilt from its source's judgments."""
    rows = catalog.rows.values()
    for row in rows:
        catalog.source(row).trials(row)
    return [Topic(catalog.source(row), row.topic, row) for row in rows]


def narrow(topics: Sequence[Topic], wanted: str | None, choice: Choice) -> list[Topic]:
    """`wanted` is a list of ids and ranges, such as `1-5,9,asthma`. Each part must match something."""
    if wanted is not None:
        ids = {topic.id for topic in topics}
        parts = [part.strip() for part in wanted.split(",") if part.strip()] or [wanted]
        chosen = {topic_id for part in parts for topic_id in _matching(part, ids)}
        topics = [topic for topic in topics if topic.id in chosen]
    metadata = [topic.facts() if choice.where else {} for topic in topics]
    names = {listing.id for listing in choice.narrow([hab.Listing(topic.task_id) for topic in topics], metadata)}
    return [topic for topic in topics if topic.task_id in names]


def known_rows(topics: Sequence[Topic], choice: Choice) -> list[IndexRow]:
    """The index to compare an audit with: `--index`, else the rows that come with the sources."""
    sources = {topic.judged.source.name: topic.judged for topic in topics}.values()
    if choice.selection.index:
        return pseudonyms.reveal(read_index(choice.selection.index), sources)
    return [row for judged in sources for row in shipped_rows(judged.source)]


def _matching(part: str, ids: set[str]) -> set[str]:
    if part in ids:
        return {part}
    span = _RANGE.fullmatch(part)
    numbered = (topic_id for topic_id in ids if re.fullmatch(r"[0-9]{1,15}", topic_id))
    if found := {topic_id for topic_id in numbered if span and int(span[1]) <= int(topic_id) <= int(span[2])}:
        return found
    raise hab.unknown("judged topic", part, ids, "--topics takes ids and ranges, such as 1-5,9.")


@frozen(kw_only=True)
class Sampling:
    """Which trials of a topic get votes, and how many."""

    per_topic: int
    votes: int
    negatives: bool
    #: None for every distractor that a pool could hold.
    negatives_per_topic: int | None
    retry_unreadable: bool

    def accepts(self, vote: StoredVote) -> bool:
        return not (self.retry_unreadable and vote.verdict == "parse_error")

    def positives(self, topic: Topic) -> list[str]:
        judged = topic.judged
        return recipe.draw_audit_sample(judged.edition, topic.id, judged.grades[topic.id], self.per_topic)

    def trials(self, topic: Topic) -> list[str]:
        if not self.negatives:
            return self.positives(topic)
        grades = topic.judged.grades[topic.id]
        # The gold is not known yet. The draw for the least gold contains every other draw.
        distractors = recipe.draw_distractors(topic.id, grades, n_gold=1)
        # An excluded trial is about the patient's condition, so it is more likely to be misjudged.
        likeliest = sorted(distractors, key=lambda trial: (-grades[trial], recipe.digest([trial])))
        return [*self.positives(topic), *likeliest[: self.negatives_per_topic]]


@frozen(kw_only=True)
class VoteRequest:
    """One vote to ask for. `record` is None where the corpus lacks the trial."""

    topic: Topic
    trial: str
    vote: int
    record: bytes | None
    input_sha256: str

    @property
    def note(self) -> str:
        return self.topic.judged.notes[self.topic.id]


def fetch(topics: Sequence[Topic], sampling: Sampling) -> None:
    fetch_together((topic.judged, sampling.trials(topic)) for topic in topics)


def check_criteria(topics: Sequence[Topic], sampling: Sampling, voter: Voter) -> None:
    """Warn of records with no criteria. The model auditor skips them, so it refuses a source that has only those."""
    skips = voter.auditor == ModelAuditor.name
    for name, source_topics in split(topics, lambda topic: topic.judged.source.name).items():
        records = (
            pair for topic in source_topics for pair in topic.judged.source.documents(sampling.trials(topic)).items()
        )
        has = {trial: parse_trial(record).has_criteria for trial, record in records}
        if has and skips and not any(has.values()):
            raise hab.HabError(no_criteria_warning(name), "A title alone cannot be audited. Convert the records.")
        if lacking := sorted(trial for trial in has if not has[trial]):
            outcome = " The model is not asked about them, and none becomes gold." if skips else ""
            say(f"Warning: {name} has no criteria in {count(len(lacking), 'record')} ({listed(lacking)}).{outcome}")


def missing_votes(
    topics: Sequence[Topic], sampling: Sampling, voter: Voter, votes: Iterable[StoredVote]
) -> Iterator[VoteRequest]:
    """The votes to ask for, including those whose note or record has changed. Loads one topic's records at a time."""
    cast = {vote.slot: vote.input_sha256 for vote in votes if sampling.accepts(vote)}
    for topic in topics:
        trials = sampling.trials(topic)
        records = topic.judged.source.documents(trials)
        notes = same_notes(topic.judged.notes[topic.id])
        for trial in trials:
            record = records.get(trial)
            digests = [hashlib.sha256(note.encode() + b"\0" + (record or b"")).hexdigest() for note in notes]
            if record and voter.auditor == ModelAuditor.name and not parse_trial(record).has_criteria:
                # Invalidate any stored vote that was based on the title alone.
                digests = [hashlib.sha256(f"{digest} no criteria".encode()).hexdigest() for digest in digests]
            for number in range(sampling.votes):
                if cast.get((voter, *topic.key, trial, number)) not in digests:
                    yield VoteRequest(topic=topic, trial=trial, vote=number, record=record, input_sha256=digests[0])


class _NotSent(Exception):
    """Ends a vote at its first request."""


class _DryRunModel(hab.Model):
    """Measures the first request of each vote, and ends the vote there."""

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._settings = settings
        self.calls: list[hab.Usage] = []

    @property
    def settings(self) -> hab.ModelSettings:
        return self._settings

    async def complete(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool] = ()) -> hab.Reply:
        chars = sum(len(event.text) for event in history)
        self.calls.append(hab.Usage(chars // _CHARS_PER_TOKEN, USUAL_CALL.output_tokens))
        raise _NotSent

    async def gateway(self, sandbox: hab.Sandbox | None = None) -> hab.Gateway:
        raise hab.HabError(
            "This auditor brings its own client, so --dry-run cannot see its prompts.", "Use --max-cost."
        )


async def estimate_calls(
    auditor: hab.Auditor, settings: hab.ModelSettings, requests: Iterable[VoteRequest]
) -> list[hab.Usage]:
    """The estimated tokens of each call, found by letting the auditor write its prompts without sending them."""
    model = _DryRunModel(settings)
    for request in requests:
        try:
            if request.record is not None:
                await auditor.vote(request.note, request.record, model)
        except _NotSent:
            continue
    return model.calls
