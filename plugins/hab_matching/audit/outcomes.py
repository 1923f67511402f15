"""The outcome of an audit for each topic, and the summary that compares auditors with each other and with an index."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import attrs
import click
from attrs import frozen

import hab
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
    """Over the pairs that both decided. `kappa` is Cohen's, and None where both always say the same one thing."""

    first: str
    second: str
    n_pairs: int
    agreement: float
    kappa: float | None


def topic_outcomes(votes: Iterable[StoredVote], min_confidence: float) -> list[TopicOutcome]:
    topics = _split(votes, lambda vote: (vote.source, vote.topic_id))
    ordered = sorted(topics, key=lambda key: (key[0], recipe.topic_order(key[1])))
    return [_outcome(*key, topics[key], min_confidence) for key in ordered]


def agreements(outcomes: Sequence[TopicOutcome]) -> list[Agreement]:
    answers: dict[tuple[Voter, Voter], list[tuple[bool, bool]]] = defaultdict(list)
    for each in outcomes:
        for graded_eligible, trials in ((True, each.positives), (False, each.negatives)):
            for opinions in trials.values():
                for a, b in itertools.combinations(sorted(opinions, key=repr), 2):
                    answers[a, b].append((opinions[a] == graded_eligible, opinions[b] == graded_eligible))
    return [_agreement(str(a), str(b), pairs) for (a, b), pairs in answers.items()]


def _outcome(source: str, topic: str, votes: Sequence[StoredVote], min_confidence: float) -> TopicOutcome:
    def opinions(some: Sequence[StoredVote]) -> _Opinions:
        return {
            trial: {
                voter: upholds
                for voter, votes in _split(of_trial, lambda vote: vote.voter).items()
                if (upholds := _upholds(votes, min_confidence)) is not None
            }
            for trial, of_trial in _split(some, lambda vote: vote.nct_id).items()
        }

    positives = [vote for vote in votes if vote.grade == recipe.ELIGIBLE]
    return TopicOutcome(
        source=source,
        topic=topic,
        positives=opinions(positives),
        negatives=opinions([vote for vote in votes if vote.grade != recipe.ELIGIBLE]),
        pending=max(map(_pending, _split(positives, lambda vote: vote.voter).values()), default=0),
        unreadable=sum(vote.verdict == "parse_error" for vote in votes),
    )


def _upholds(votes: Sequence[StoredVote], min_confidence: float) -> bool | None:
    """One dissent decides. Assent needs every vote that was asked for."""
    graded = "eligible" if votes[0].grade == recipe.ELIGIBLE else "not_eligible"
    verdicts = [vote for vote in votes if vote.verdict in VERDICTS]
    if any(vote.verdict != graded or vote.confidence < min_confidence for vote in verdicts):
        return False
    return True if verdicts and len(verdicts) >= max(vote.votes for vote in votes) else None


def _pending(votes: Sequence[StoredVote]) -> int:
    by_trial = _split(votes, lambda vote: vote.nct_id).values()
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


def _split[K](votes: Iterable[StoredVote], key: Callable[[StoredVote], K]) -> dict[K, list[StoredVote]]:
    groups = defaultdict(list)
    for vote in votes:
        groups[key(vote)].append(vote)
    return groups


def summarise(
    outcomes: Sequence[TopicOutcome], known: Iterable[IndexRow], *, min_gold: int, min_confidence: float
) -> hab.Json:
    """`known` holds the rows to compare with."""
    return {
        "min_gold": min_gold,
        "min_confidence": min_confidence,
        "topics": [
            {
                "source": each.source,
                "topic_id": recipe.as_number(each.topic),
                "n_audited": len(each.positives),
                "n_clean": len(each.clean),
                "n_pending": each.pending,
                "n_parse_errors": each.unreadable,
                "n_distractors_audited": len(each.negatives),
                "short": len(each.clean) < min_gold,
                "doubtful_eligible": each.doubtful_positives,
                "doubtful_distractors": each.doubtful_negatives,
            }
            for each in outcomes
        ],
        "auditor_agreement": [attrs.asdict(each) for each in agreements(outcomes)],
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
    for each in summary["auditor_agreement"]:
        kappa = "" if each["kappa"] is None else f" (kappa {each['kappa']:.2f})"
        pairs = f"{each['agreement']:.0%} of {count(each['n_pairs'], 'pair')}"
        yield f"{each['first']} and {each['second']} agree on {pairs} that both decided{kappa}."
    if index := summary["index_agreement"]:
        yield (
            f"The existing index has {count(index['n_gold'], 'gold trial')} in these topics. This audit decided "
            f"{index['n_decided']}, and finds {index['n_clean']} of those clean."
        )


def _against_index(outcomes: Sequence[TopicOutcome], known: Iterable[IndexRow]) -> hab.Json | None:
    gold = {(row.source, row.topic): set(row.gold) for row in known if row.gold_source != UNAUDITED}
    both = [(each, gold[each.source, each.topic]) for each in outcomes if (each.source, each.topic) in gold]
    if not both:
        return None
    clean = sum(len(trials.intersection(each.clean)) for each, trials in both)
    doubted = [
        {"source": each.source, "topic_id": recipe.as_number(each.topic), "nct_id": trial}
        for each, trials in both
        for trial in sorted(trials.intersection(each.doubtful_positives))
    ]
    n_gold = sum(len(trials) for _, trials in both)
    return {"n_gold": n_gold, "n_decided": clean + len(doubted), "n_clean": clean, "doubtful": doubted}
