"""Planning an audit: the votes that it needs and does not have."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

import hab
from hab.record.query import split
from hab.terminal import count, listed, say
from hab_matching import recipe, remarks
from hab_matching.audit.audit_file import StoredVote, Voter
from hab_matching.audit.model_auditor import ModelAuditor
from hab_matching.audit.scope import Topic
from hab_matching.cohorts.charts import same_notes
from hab_matching.pools import fetch_together
from hab_matching.trials import parse_trial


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
        # The gold is not known yet. The draw for the least gold holds every other draw.
        distractors = recipe.draw_distractors(topic.id, grades, n_gold=1)
        # An excluded trial is on the patient's subject, so it is the likelier to be misjudged.
        likeliest = sorted(distractors, key=lambda trial: (-grades[trial], recipe.digest([trial])))
        return [*self.positives(topic), *likeliest[: self.negatives_per_topic]]


@frozen(kw_only=True)
class Question:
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
    """Say which records have no criteria. Our model auditor skips them, so a source with no others is refused."""
    skips = voter.auditor == ModelAuditor.name
    for name, own in split(topics, lambda topic: topic.judged.source.name).items():
        records = (pair for topic in own for pair in topic.judged.source.documents(sampling.trials(topic)).items())
        has = {trial: parse_trial(record).has_criteria for trial, record in records}
        if has and skips and not any(has.values()):
            raise hab.HabError(remarks.no_criteria(name), "A title alone cannot be audited. Convert the records.")
        if lacking := sorted(trial for trial in has if not has[trial]):
            outcome = " The model is not asked about them, and none becomes gold." if skips else ""
            say(f"Warning: {name} has no criteria in {count(len(lacking), 'record')} ({listed(lacking)}).{outcome}")


def open_questions(
    topics: Sequence[Topic], sampling: Sampling, voter: Voter, votes: Iterable[StoredVote]
) -> Iterator[Question]:
    """One topic's records at a time. A vote on a note or a record that has since changed is asked for again."""
    cast = {vote.slot: vote.input_sha256 for vote in votes if sampling.accepts(vote)}
    for topic in topics:
        trials = sampling.trials(topic)
        records = topic.judged.source.documents(trials)
        notes = same_notes(topic.judged.notes[topic.id])
        for trial in trials:
            record = records.get(trial)
            digests = [hashlib.sha256(note.encode() + b"\0" + (record or b"")).hexdigest() for note in notes]
            if record and voter.auditor == ModelAuditor.name and not parse_trial(record).has_criteria:
                # An audit may hold a vote on the title alone, which must not stand.
                digests = [hashlib.sha256(f"{digest} no criteria".encode()).hexdigest() for digest in digests]
            for number in range(sampling.votes):
                if cast.get((voter, *topic.key, trial, number)) not in digests:
                    yield Question(topic=topic, trial=trial, vote=number, record=record, input_sha256=digests[0])
