// Where a detector and the label disagree.

const DISAGREEMENTS = { false_alarm: "False alarm", missed: "Missed fail", other_step: "Wrong step" };

async function detectorsView(_, parameters) {
  const name = data.detectors.find((each) => each === parameters.detector) ?? data.detectors[0];
  if (!name) throw new Error("These runs hold no predictions. The command hab detect makes them.");
  const { nPredicted, disagreements } = await loadPart("detector", name);
  const rows = disagreements
    .map((each) => ({ ...each, attempt: data.byId.get(each.id) }))
    .filter((each) => each.attempt);
  const row = ({ attempt, kind, score, step, cause, reason, label }) =>
    h(
      "tr",
      null,
      attemptCells(attempt, { step: step ?? label.step }),
      h("td", null, DISAGREEMENTS[kind]),
      h("td.figure", null, decimal(score)),
      h("td", null, step && `step ${step}`),
      h("td", null, label.step && originBadge(label, labelText(label))),
      h("td.prose", null, [cause && phrase(cause), reason].filter(Boolean).join(": ")),
    );
  const text = ({ attempt, kind, cause, reason }) =>
    [attempt.task, attempt.agent, DISAGREEMENTS[kind], cause, reason].join("\n");
  const titles = ["Task", "Verdict", "Agent", "Disagreement", "Score", "Predicted step", "Label", "Reason"];
  const links = data.detectors.map((detector) =>
    h("a", { href: link("detectors", { detector }), "aria-current": detector === name && "page" }, detector),
  );
  const facts = `It disagrees with the label on ${whole(rows.length)} of ${count(nPredicted, "attempt")}, most confident first. These are also the best places to look for a wrong answer key.`;
  const content = [
    titleBar(name, facts, links.length > 1 && h("nav.switcher", { "aria-label": "Detectors" }, links)),
    searchedTable("Search the disagreements", titles, rows, text, row, parameters),
  ];
  return { title: name, content, keys: rowKeys(".attempts tbody a") };
}
