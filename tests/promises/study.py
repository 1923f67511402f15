"""A synthetic study, as a plugin that every release can load, and its scripted model. The texts are model-written."""

import hashlib
import json
import zipfile

import hab
from hab.testing import Call, Say
from hab_trec import Download, TrecSource

NOTE = "A 52-year-old man has gout, with three flares a year despite allopurinol."
#: Each trial's grade, minimum age and criteria.
TRIALS = {
    "NCT90000001": (2, 18, "Adults whose gout still flares while they take a daily urate lowering drug."),
    "NCT90000002": (2, 18, "Men with at least two painful attacks in one joint during the past twelve months."),
    "NCT90000003": (2, 18, "People willing to keep a diary of meals, drinks and swollen toes for six weeks."),
    "NCT90000004": (2, 65, "Retired people with crystals seen in fluid drawn from a knee or an ankle."),
    "NCT90000005": (1, 18, "Patients on dialysis who have visible tophi on both of their hands."),
    "NCT90000006": (0, 18, "Smokers with a morning cough that has lasted for more than three winters."),
}
ELIGIBLE = list(TRIALS)[:4]
RECORDS = {
    trial: f"<clinical_study><id_info><nct_id>{trial}</nct_id></id_info><eligibility><criteria><textblock>{criteria}"
    f"</textblock></criteria><minimum_age>{age} Years</minimum_age></eligibility></clinical_study>\n"
    for trial, (_, age, criteria) in TRIALS.items()
}
TOPICS = f'<topics><topic number="1">{NOTE}</topic></topics>\n'.encode()
QRELS = "".join(f"1 0 {trial} {grade}\n" for trial, (grade, _, _) in TRIALS.items()).encode()
CASE = {
    "case_id": "toe",
    "chief_complaint": "Sore toe",
    "labs": {"urate": "high"},
    "physical_exam": {"ulcer": "absent"},
    "ground_truth_diagnosis": "Gout",
    "evidence_map": ["urate"],
    "red_flags": ["ulcer"],
}
#: Never resolved: the files come from `HAB_MIRROR` or the cache.
_ORIGIN = "https://corpus.invalid"


@hab.hookimpl
def hab_sources():
    topics = Download(f"{_ORIGIN}/topics.xml", hashlib.sha256(TOPICS).hexdigest())
    qrels = Download(f"{_ORIGIN}/qrels.txt", hashlib.sha256(QRELS).hexdigest())
    return [TrecSource(name="gout", topics=topics, qrels=qrels, trials=[f"{_ORIGIN}/trials.zip"], licence="MIT")]


def write_mirror(folder):
    (folder / "topics.xml").write_bytes(TOPICS)
    (folder / "qrels.txt").write_bytes(QRELS)
    with zipfile.ZipFile(folder / "trials.zip", "w") as archive:
        for trial, record in RECORDS.items():
            archive.writestr(zipfile.ZipInfo(f"{trial}.xml"), record)


def bash(command):
    return Call("bash", {"command": command})


def read(trial):
    return bash(f"cat /workspace/data/trials/{trial}.xml")


def submit(*lines):
    return Call("write_submission", {"content": "\n".join(lines)})


PASSES = {
    "matching": [[Say("I will read one.", reasoning="Gout first."), read(ELIGIBLE[0])], submit(*ELIGIBLE)],
    "judged": [bash("patient order urate"), bash("patient commit Gout Rest")],
    "foreign": [submit("42")],
}


def play(steps, request):
    return steps[request.turn] if request.turn < len(steps) else Say("Done.")


def default_script(request):
    """An agent that passes every task, a judge, a detector, and an auditor that doubts one trial."""
    if request.tools:
        kind = "matching" if "eligible" in request.prompt else "judged" if "diagnosis" in request.prompt else "foreign"
        return play(PASSES[kind], request)
    material, _ = json.JSONDecoder().raw_decode(request.prompt)
    if "trials" in material:  # The criteria harness screens, and then judges each trial that is left.
        return Say(json.dumps({trial: 2 * (trial in ELIGIBLE[:2]) for trial in material["trials"]}))
    if "criteria" in material:
        verdict = {"evidence": ["has gout"], "verdict": "met" if ELIGIBLE[0] in request.prompt else "not_met"}
        return Say(json.dumps(dict.fromkeys(material["criteria"], verdict)))
    if "to_judge" in material:
        score = 0.1 if ELIGIBLE[3] in request.prompt else 0.8
        return Say(json.dumps({"reason": "By its list.", "step": 2, "cause": "skimmed", "score": score}))
    if "trial" in material:
        verdict = "borderline" if "Retired" in request.prompt else "eligible"
        return Say(json.dumps({"reason": "By its criteria.", "verdict": verdict, "confidence": 0.9}))
    if "answer" in material:
        return Say("Compared.\n" + ("Correct" if material["reference"] in material["answer"] else "Incorrect"))
    return Say(", ".join(material["findings"]))
