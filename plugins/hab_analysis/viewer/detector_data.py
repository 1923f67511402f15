"""The JSON for a detector's view, and for its predictions beside an attempt."""

import hab
from hab_analysis.detect import agreement
from hab_analysis.detect.targets import has_target
from hab_analysis.viewer.contents import ViewedRuns


def detector_part(contents: ViewedRuns, key: str) -> hab.Json | None:
    if (file := contents.predictions.get(key)) is None:
        return None
    # An id that is not an attempt's may be anything, such as a patient's name.
    with_ids = contents.scope.has_text and not contents.withheld
    chosen = [entry.attempt.attempt_id for entry in contents.entries if has_target(entry.attempt)]
    if not (n_predicted := sum(name in file.by_id for name in chosen)):
        return {"problem": str(agreement.no_match(file.path.name, file, chosen, with_ids=with_ids))}
    scale = contents.scales[key]
    try:
        found = agreement.disagreements(contents.entries, file.by_id, scale.threshold)
    except hab.HabError as error:
        return {"problem": contents.describe(error)}
    unscored = agreement.unscored_ids(file, contents.unfiltered, chosen)
    return {
        "summary": f"{agreement.disagreement_note(found, n_predicted)} {scale.meaning()}",
        "warnings": list(agreement.id_warnings(unscored, with_ids=with_ids)),
        "disagreements": [
            {
                "id": case.entry.attempt.attempt_id,
                "kind": agreement.KINDS[case.kind],
                "label": {"step": case.target.step, "origin": case.target.origin},
                **_prediction(contents, case.entry.attempt.attempt_id, case.prediction),
            }
            for case in found
        ],
    }


def predictions_of(contents: ViewedRuns, attempt_id: str) -> list[hab.Json]:
    return [
        {
            "detector": name,
            "meaning": contents.scales[name].meaning(),
            "predicts": "a fail" if prediction.score >= contents.scales[name].threshold else "a pass",
            **_prediction(contents, attempt_id, prediction),
        }
        for name, file in contents.predictions.items()
        if (prediction := file.by_id.get(attempt_id))
    ]


def _prediction(contents: ViewedRuns, attempt_id: str, prediction: hab.Prediction) -> hab.Json:
    texts = {"cause": prediction.cause, "reason": prediction.reason} if contents.has_text(attempt_id) else {}
    return {"score": f"{prediction.score:g}", "step": prediction.step, **texts}
