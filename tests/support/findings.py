"""A suite that explains invented attempts, for tests of what shows its findings."""

import io

import PIL.Image

import hab
from hab.record.derivation import derive
from hab.record.journal import Contents, Request
from support.records import BASH, conversation

CRITERIA = "Inclusion: adults with an invented illness and no earlier treatment."
LONG_OUTPUT = "\n".join(
    [*(f"line {n} of a long record" for n in range(300)), f"  <criteria>{CRITERIA}</criteria>", "end"]
)
READING = conversation(
    ("cat topic.txt", "A 58-year-old woman."),
    ("cat trials/NCT90000002.xml", LONG_OUTPUT),
    ("echo NCT90000001 > answer", ""),
    reasoning="I will weigh the next record.",
)


class Explaining(hab.Suite):
    """Every answer but `right` misses two trials and wrongly has one. `text` stands in each finding's every field."""

    name = "invented"
    item_name = "nct_id"
    tasks = cases = score = None

    def __init__(self, text=None):
        self.text = text

    def is_public_item(self, item):
        return item.startswith("NCT")

    def explain(self, task, submission, trajectory):
        if text := self.text:
            return [hab.Finding(item=text, cause=text, step=1, detail=text, evidence=text, context={text: text})]
        if submission.answer == b"right":
            return []
        context = {"Patient": "A 58-year-old woman.", "Criteria": CRITERIA}
        return [
            hab.Finding(item="NCT90000002", cause="read_and_rejected", step=2, evidence=CRITERIA, context=context),
            hab.Finding(item="NCT90000003", cause="never_opened", detail="None of it was shown.", context=context),
            hab.Finding(item="NCT90000001", cause="excluded", kind="extra"),
        ]


class Citing(Explaining):
    """Misses the trial whose criteria a step was the first to be shown."""

    def explain(self, task, submission, trajectory):
        steps = [s.number for s in trajectory.numbered_steps if any(CRITERIA in e.text for e in s.first_shown)]
        return [
            hab.Finding(item="NCT90000002", cause="read_and_rejected", step=n, evidence=CRITERIA) for n in steps[:1]
        ]

    def reference(self, task):
        return {"Reference diagnosis": "An invented illness."}


def derived(calls):
    """The trajectory that the record derives from these `(history, reply)` pairs."""
    return derive(Contents([Request(tuple(history), (BASH,), reply=reply) for history, reply in calls]))[0]


def masking(n_steps=4):
    """Calls of an agent that masks every result but the last. The second result holds the criteria."""
    history, calls = [hab.Message("system", "You work in a sandbox."), hab.Message("user", "Find the trials.")], []
    for n in range(1, n_steps + 1):
        reply = hab.Reply(tool_calls=(hab.ToolCall(f"c{n}", "bash", {"command": f"cat {n}.xml"}),))
        calls.append((history, reply if n < n_steps else hab.Reply(text="Done.")))
        masked = [hab.ToolResult(e.call_id, "[masked]") if isinstance(e, hab.ToolResult) else e for e in history]
        history = [*masked, reply, hab.ToolResult(f"c{n}", LONG_OUTPUT if n == 2 else f"record {n}")]
    return calls


def fan_out(n_calls=220, cited=150):
    """Independent calls, of which one is shown the criteria."""
    system = hab.Message("system", "Is the patient eligible?")
    notes = (f"The patient is a 58-year-old woman with an illness. Trial {n}: " for n in range(1, n_calls + 1))
    return [
        (
            [system, hab.Message("user", note + (CRITERIA if n == cited else "children only."))],
            hab.Reply(text=f"No {n}."),
        )
        for n, note in enumerate(notes, 1)
    ]


def picture():
    """A trajectory in which a tool gives a 40 by 30 picture."""
    file = io.BytesIO()
    PIL.Image.new("RGB", (40, 30), "teal").save(file, "PNG")
    reply = hab.Reply(tool_calls=(hab.ToolCall("a", "view_image", {"path": "scan.png"}),))
    result = hab.ToolResult("a", "", images=(hab.Image("image/png", file.getvalue()),))
    return hab.Trajectory(steps=(hab.Turn(reply, (result,)), hab.Turn(hab.Reply(text="A teal scan."))))
