"""An attempt's timeline in words, the same in the terminal and in the viewer."""

import itertools

from attrs import evolve, frozen

import hab
from hab.record.checkpoints import NONE_TAKEN
from hab.record.query import Entry
from hab.record.timeline import Change, StepState, Timeline
from hab.terminal import count
from hab_analysis.results import formatting


@frozen
class Span:
    """Consecutive steps after which the answer had the same verdict."""

    first: int
    last: int
    verdict: str
    #: None with no answer, or no pass mark.
    passed: bool | None

    @property
    def steps(self) -> str:
        return f"step {self.first}" if self.first == self.last else f"steps {self.first}-{self.last}"


def read_timeline(entry: Entry) -> Timeline:
    """Damage is reported in the note. An attempt that never could have had checkpoints needs no note."""
    try:
        timeline = entry.run.timeline(entry.attempt)
    except (hab.HabError, OSError) as error:
        return Timeline((), f"The checkpoints cannot be read. {getattr(error, 'cause', error)}")
    return evolve(timeline, note=None) if timeline.note == NONE_TAKEN else timeline


def verdict(state: StepState) -> str | None:
    """Such as "pass" or "fail, reward 0.500". None if the step has no score."""
    if (score := state.score) is None or (score.reward is None and score.passed is None):
        return None
    if not state.has_answer and not (score.passed or score.reward):
        return "no answer"
    words = [] if score.passed is None else ["pass" if score.passed else "fail"]
    if score.reward is not None and score.reward != score.passed:
        words.append(f"reward {formatting.decimal(score.reward)}")
    return ", ".join(words)


def spans(timeline: Timeline) -> list[Span]:
    found = []
    for text, group in itertools.groupby(timeline.steps, verdict):
        first, *_, last = [*group] * 2
        if text and first.score:
            found.append(Span(first.step, last.step, text, None if text == "no answer" else first.score.passed))
    return found


def answer_now(timeline: Timeline, number: int) -> str | None:
    """Such as "answer now: fail (was pass)", if the step changed the answer or its verdict."""
    state = timeline.steps[number - 1]
    now, earlier = verdict(state), verdict(timeline.steps[max(number - 2, 0)])
    if not now:
        return "answer changed" if state.answer_changed else None
    was = f" (was {earlier})" if earlier not in (None, now, "no answer") else ""
    return f"answer now: {now}{was}" if state.answer_changed or now != earlier else None


def downturn(timeline: Timeline) -> tuple[int, str] | None:
    """The step at which the answer got worse for good, and a sentence that says so."""
    if step := timeline.broken_at:
        return step, f"The answer passed until step {step} made it fail."
    final = timeline.steps[-1] if timeline.steps else None
    if (best := timeline.best) and final and final.score and not final.score.passed:
        step = best.step + 1
        return step, f"The answer was at its best ({verdict(best)}) until step {step}, and ended at {verdict(final)}."
    return None


def change_lines(state: StepState) -> list[tuple[str, str]]:
    """What a step did, as a verb and its object. A command that it left running comes first."""
    started = [("started", f"{command} (in the background)") for command in state.started]
    lines = [*started, *((change.kind, _describe(change)) for change in state.changes or ())]
    return [(verb, text.replace("\n", "\\n")) for verb, text in lines]


def _describe(change: Change) -> str:
    facts = [] if change.size is None else [count(change.size, "byte")]
    facts += [] if change.is_stored else ["not stored"]
    return f"{change.path} ({', '.join(facts)})" if facts else change.path
