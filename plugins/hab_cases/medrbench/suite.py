"""The suite `medrbench`: building its tasks and scoring them."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Annotated, Literal

from attrs import frozen

import hab
from hab.files import decode, dump_json, load_json
from hab.files.sources import SAMPLE_FACTS
from hab_cases.judging import judge_answer, unjudged_findings, verdict_labels
from hab_cases.medrbench.case_reports import CaseReport, reports
from hab_cases.medrbench.laboratory import COMMAND, Laboratory, results_in, revealed_by
from hab_models.judging import DEFAULT_JUDGE

ANSWER_PATH = "/workspace/submission/answer.txt"
_REFERENCE, _RESULTS = "reference.txt", "results.json"
#: The benchmark's free-turn mode has five model turns, and the last one must be the diagnosis.
_REQUESTS = {"oracle": 0, "one-turn": 1, "free-turn": 4}
_PUBLISHED_FACTS = {
    "dataset": "MedRBench",
    "dataset_url": "https://github.com/MAGIC-AI4Med/MedRBench",
    "licence": "CC BY-SA",
    "credit": "Cases: MedRBench (Qiu et al. 2025), copyright 2024 MAGIC, from case reports in PubMed Central.",
    "quote_warning": "Trajectories quote MedRBench's cases, so sharing them takes credit and the same licence.",
}


@frozen(kw_only=True)
class Options:
    """The suite's options."""

    mode: Annotated[
        Literal["oracle", "one-turn", "free-turn"],
        "oracle shows the whole case. one-turn and free-turn hide the test results, and allow 1 and 4 requests for "
        "tests. They use only the diagnosis cases.",
    ] = "oracle"


class MedRBench(hab.Suite):
    """Diagnose a case, or plan its treatment, from a summary of its report."""

    name = "medrbench"
    options_class = Options
    licence = "MedRBench (Qiu et al. 2025) is under CC BY-SA, copyright 2024 MAGIC. The sample is synthetic."
    report_by = ("kind", "mode", "body_system", "rare_disease", "reference_in_summary", "diagnosis_in_results")

    def tasks(self, selection: hab.Selection) -> list[hab.Listing]:
        mode = _mode(selection)
        chosen = {name: r for name, r in reports(selection).items() if mode == "oracle" or r.kind == "diagnosis"}
        if not chosen:
            raise hab.HabError(f"The mode {mode} is for diagnosis, and these cases are of treatment.", "Leave it out.")
        return [hab.Listing(name, _facts(report, mode)) for name, report in chosen.items()]

    def cases(self, selection: hab.Selection, ids: Sequence[str]) -> Iterator[hab.Case]:
        mode, found = _mode(selection), reports(selection)
        return (self._case(name, found[name], mode) for name in ids)

    def default_judge(self, task: hab.Task) -> str:
        return DEFAULT_JUDGE

    def service(self, task: hab.Task, judge: hab.Model | None) -> hab.Service | None:
        limit = _REQUESTS[task.metadata["mode"]]
        return Laboratory(load_json(task.private(_RESULTS), list[str]), limit, judge) if limit else None

    async def score(self, task: hab.Task, submission: hab.Submission, judge: hab.Model | None) -> hab.Score:
        reference, answer = task.private(_REFERENCE).decode(), decode(submission.answer or b"")
        verdict = await judge_answer(judge, task.metadata["kind"], reference, answer)
        labels = verdict_labels(judge, verdict)
        if results := load_json(task.private(_RESULTS), list[str]):
            requests = revealed_by(submission.exchanges)
            labels |= {"n_requests": len(requests), "results_revealed": len(set().union(*requests)) / len(results)}
        return hab.Score(float(verdict.correct), verdict.correct, {**labels, "reason": verdict.reason}, labels)

    def explain(self, task: hab.Task, submission: hab.Submission, trajectory: hab.Trajectory) -> list[hab.Finding]:
        return unjudged_findings("answer.txt", decode(submission.answer or b""), f"{ANSWER_PATH} is missing or empty.")

    def reference(self, task: hab.Task) -> dict[str, str]:
        return {f"Reference {task.metadata['kind']}": task.private(_REFERENCE).decode().strip()}

    def _case(self, name: str, report: CaseReport, mode: str) -> hab.Case:
        shown, hidden = (report.summary, "") if mode == "oracle" else report.split_at_tests()
        template = files("hab_cases.medrbench") / (f"{report.kind}.md" if mode == "oracle" else "workup.md")
        requests = "one request" if _REQUESTS[mode] == 1 else f"up to {_REQUESTS[mode]} requests"
        results = results_in(hidden)
        return hab.Case(
            id=name,
            suite=self.name,
            instruction=template.read_text("utf-8").format(command=COMMAND, requests=requests),
            answer_path=ANSWER_PATH,
            inputs={"case.md": _encoded(shown)},
            private={_REFERENCE: _encoded(report.reference), _RESULTS: dump_json(results, indent=1)},
            solution=_encoded(report.reference),
            metadata={
                **_facts(report, mode),
                **({"diagnosis_in_results": any(map(report.may_give_away, results))} if hidden else {}),
                **(SAMPLE_FACTS if report.is_sample else _PUBLISHED_FACTS),
                "case_id": report.id,
                "subject": f"medrbench:{report.id}",
                "eval_criterion": f"a judge finds that the {report.kind} matches the reference",
                "gt_event": f"The answer is wrong: it is missing, or a judge found the {report.kind} incorrect.",
            },
        )


def _mode(selection: hab.Selection) -> str:
    return hab.configure(Options, selection.options, owner="medrbench").mode


def _facts(report: CaseReport, mode: str) -> hab.Json:
    return {
        "kind": report.kind,
        "mode": mode,
        "body_system": list(report.body_systems),
        "rare_disease": report.is_rare,
        "reference_in_summary": report.names_reference(report.summary),
    }


def _encoded(text: str) -> bytes:
    return f"{text}\n".encode(errors="replace")
