"""The outcome of an audit for each topic, and the summary that compares auditors with each other and with an index."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import attrs
import click
from attrs import frozen

import hab
from hab.record.query import split
from hab.terminal import count, print_table, printable
from hab_matching import recipe
from hab_matching.audit.votes import VERDICTS, StoredVote, Voter
from hab_matching.index import UNAUDITED, IndexRow

#: For each trial, whether each voter who reached a decision upholds its grade.
type _Opinions = Mapping[str, Mapping[Voter, bool]]


@frozen(kw_only=True)
class TopicOutcome:
    """One topic. A trial is clean when a voter upholds its grade and none doubts it."""

    source: str
    topic: str
    positives: _Opinions
    negatives: _Opinions
    #: Sampled eligible trials that still lack a vote.
    pending: int
    unreadable: int

    @property
    def clean(self) -> list[str]:
        return sorted(trial for trial, opinions in self.positives.items() if opinions and all(opinions.values()))

    @property
    def doubtful_positives(self) -> list[str]:
        return _doubted(self.positives)

    @property
    def doubtful_negatives(self) -> list[str]:
        return _doubted(self.negatives)

    @property
    def gold_source(self) -> str:
        return "+".join(sorted({_label(voter) for opinions in self.positives.values() for voter in opinions}))


@frozen
class Agreement:
    """Agreement of two voters on the pairs that both decided. Cohen's `kappa` is None if no verdict ever varies."""

    first: str
    second: str
    n_pairs: int
    agreement: float
    kappa: float | None


def topic_outcomes(votes: Iterable[StoredVote], min_confidence: float) -> list[TopicOutcome]:
    topics = split(votes, lambda vote: (vote.source, vote.topic_id))
    ordered = sorted(topics, key=lambda key: (key[0], recipe.topic_order(key[1])))
    return [_outcome(*key, topics[key], min_confidence) for key in ordered]


def agreements(outcomes: Sequence[TopicOutcome]) -> list[Agreement]:
    answers: dict[tuple[Voter, Voter], list[tuple[bool, bool]]] = defaultdict(list)
    for outcome in outcomes:
        for graded_eligible, trials in ((True, outcome.positives), (False, outcome.negatives)):
            for opinions in trials.values():
                for a, b in itertools.combinations(sorted(opinions, key=repr), 2):
                    answers[a, b].append((opinions[a] == graded_eligible, opinions[b] == graded_eligible))
    return [_agreement(str(a), str(b), pairs) for (a, b), pairs in answers.items()]


def _outcome(source: str, topic: str, votes: Sequence[StoredVote], min_confidence: float) -> TopicOutcome:
    def opinions(group: Sequence[StoredVote]) -> _Opinions:
        return {
            trial: {
                voter: upholds
                for voter, votes in split(of_trial, lambda vote: vote.voter).items()
                if (upholds := _upholds(votes, min_confidence)) is not None
            }
            for trial, of_trial in split(group, lambda vote: vote.nct_id).items()
        }

    positives = [vote for vote in votes if vote.grade == recipe.ELIGIBLE]
    return TopicOutcome(
        source=source,
        topic=topic,
        positives=opinions(positives),
        negatives=opinions([vote for vote in votes if vote.grade != recipe.ELIGIBLE]),
        pending=max(map(_pending, split(positives, lambda vote: vote.voter).values()), default=0),
        unreadable=sum(vote.verdict == "parse_error" for vote in votes),
    )


def _upholds(votes: Sequence[StoredVote], min_confidence: float) -> bool | None:
    """False if any vote disagrees or lacks confidence, True if all requested votes agree, and otherwise None."""
    verdicts = [vote for vote in votes if vote.verdict in VERDICTS]
    if any(not vote.agrees_with_grade or vote.confidence < min_confidence for vote in verdicts):
        return False
    return True if verdicts and len(verdicts) >= max(vote.votes for vote in votes) else None


def _pending(votes: Sequence[StoredVote]) -> int:
    by_trial = split(votes, lambda vote: vote.nct_id).values()
    whole = sum(len(votes) >= max(vote.votes for vote in votes) for votes in by_trial)
    return max(len(by_trial), *(vote.sampled for vote in votes)) - whole


def _doubted(trials: _Opinions) -> list[str]:
    return sorted(trial for trial, opinions in trials.items() if not all(opinions.values()))


def _label(voter: Voter) -> str:
    return f"llm-audit:{voter.model.split('/', 1)[-1]}" if voter.model else f"audit:{voter.auditor}"


def _agreement(first: str, second: str, pairs: Sequence[tuple[bool, bool]]) -> Agreement:
    observed = sum(a == b for a, b in pairs) / len(pairs)
    yes_a, yes_b = (sum(answers) / len(pairs) for answers in zip(*pairs, strict=True))
    by_chance = yes_a * yes_b + (1 - yes_a) * (1 - yes_b)
    kappa = (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None
    return Agreement(first, second, len(pairs), observed, kappa)


def summarise(
    outcomes: Sequence[TopicOutcome], known: Iterable[IndexRow], *, min_gold: int, min_confidence: float
) -> hab.Json:
    """`known` holds the rows to compare with."""
    return {
        "min_gold": min_gold,
        "min_confidence": min_confidence,
        "topics": [
            {
                "source": outcome.source,
                "topic_id": recipe.as_number(outcome.topic),
                "n_audited": len(outcome.positives),
                "n_clean": len(outcome.clean),
                "n_pending": outcome.pending,
                "n_parse_errors": outcome.unreadable,
                "n_distractors_audited": len(outcome.negatives),
                "short": len(outcome.clean) < min_gold,
                "doubtful_eligible": outcome.doubtful_positives,
                "doubtful_distractors": outcome.doubtful_negatives,
            }
            for outcome in outcomes
        ],
        "auditor_agreement": [attrs.asdict(pair) for pair in agreements(outcomes)],
        "index_agreement": _against_index(outcomes, known),
    }


def show_summary(summary: hab.Json, *, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    topics = summary["topics"]
    columns = {
        "source": [topic["source"] for topic in topics],
        "topic": [topic["topic_id"] for topic in topics],
        "eligible": [topic["n_audited"] for topic in topics],
        "clean": [topic["n_clean"] for topic in topics],
        "yield": [f"{topic['n_clean'] / max(topic['n_audited'], 1):.0%}" for topic in topics],
        "doubtful": [len(topic["doubtful_eligible"]) for topic in topics],
    }
    optional = {
        "undecided": [topic["n_audited"] - topic["n_clean"] - len(topic["doubtful_eligible"]) for topic in topics],
        "pending": [topic["n_pending"] for topic in topics],
        "unreadable": [topic["n_parse_errors"] for topic in topics],
        "distractors": [topic["n_distractors_audited"] for topic in topics],
    }
    columns |= {title: cells for title, cells in optional.items() if any(cells)}
    if "distractors" in columns:
        columns["doubtful distractors"] = [len(topic["doubtful_distractors"]) for topic in topics]
    if topics:
        print_table(list(columns), zip(*columns.values(), strict=True))
    for line in _remarks(summary):
        click.echo(printable(line))


def _remarks(summary: hab.Json) -> Iterable[str]:
    if short := [f"{topic['source']} {topic['topic_id']}" for topic in summary["topics"] if topic["short"]]:
        wanted = f"{count(summary['min_gold'], 'clean trial')} at confidence {summary['min_confidence']:g}"
        yield f"Short of {wanted}: {', '.join(short)}."
    for agreement in summary["auditor_agreement"]:
        kappa = "" if agreement["kappa"] is None else f" (kappa {agreement['kappa']:.2f})"
        pairs = f"{agreement['agreement']:.0%} of {count(agreement['n_pairs'], 'pair')}"
        yield f"{agreement['first']} and {agreement['second']} agree on {pairs} that both decided{kappa}."
    if index := summary["index_agreement"]:
        yield (
            f"The existing index has {count(index['n_gold'], 'gold trial')} in these topics. This audit decided "
            f"{index['n_decided']}, and finds {index['n_clean']} of those clean."
        )


def _against_index(outcomes: Sequence[TopicOutcome], known: Iterable[IndexRow]) -> hab.Json | None:
    gold = {(row.source, row.topic): set(row.gold) for row in known if row.gold_source != UNAUDITED}
    both = [
        (outcome, gold[outcome.source, outcome.topic])
        for outcome in outcomes
        if (outcome.source, outcome.topic) in gold
    ]
    if not both:
        return None
    clean = sum(len(trials.intersection(outcome.clean)) for outcome, trials in both)
    doubted = [
        {"source": outcome.source, "topic_id": recipe.as_number(outcome.topic), "nct_id": trial}
        for outcome, trials in both
        for trial in sorted(trials.intersection(outcome.doubtful_positives))
    ]
    n_gold = sum(len(trials) for _, trials in both)
    return {"n_gold": n_gold, "n_decided": clean + len(doubted), "n_clean": clean, "doubtful": doubted}
