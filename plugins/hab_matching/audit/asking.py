"""Asking an auditor for one vote."""

from contextlib import nullcontext

import hab
import hab_models
from hab_matching.audit.audit_file import NO_VERDICTS, VERDICTS
from hab_matching.audit.questions import Question
from hab_models.asking import CheckedModel

_MAX_REASON_CHARS = 2000


async def ask(
    auditor: hab.Auditor, question: Question, provider: hab_models.Provider | None, meter: hab_models.Meter
) -> hab.Vote:
    """A vote that is fit to store. Raises `Fault` if the auditor or its model fails, so the question stays open."""
    if question.record is None:
        return hab.Vote("abstain", reason="The corpus has no record of this trial.")
    try:
        async with provider.model(meter) if provider else nullcontext() as model:
            checked = CheckedModel(model) if model else None
            vote = await auditor.vote(question.note, question.record, checked)
        if checked and not checked.was_whole and vote.verdict in VERDICTS:
            vote = hab.Vote("parse_error", reason=f"The reply stopped for {checked.last_finish}.")
        if vote.verdict not in VERDICTS + NO_VERDICTS or not 0 <= vote.confidence <= 1:
            vote = hab.Vote("parse_error", reason=f"The auditor gave {vote!r}.")
        return hab.Vote(vote.verdict, float(vote.confidence), hab.redact(vote.reason)[:_MAX_REASON_CHARS])
    except hab.Stop as stop:
        return hab.Vote("abstain", reason=f"The model could not be asked: {stop.reason}.")
    except hab.Fault as fault:
        if fault.kind != hab.Ending.FILTERED:
            raise
        return hab.Vote("abstain", reason="The provider's filter refused the question.")
    except Exception as error:
        raise hab.Fault(hab.Ending.JUDGE, f"The auditor {auditor.name} raised {error!r}.") from error
