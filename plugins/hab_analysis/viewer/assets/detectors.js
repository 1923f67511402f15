// Where a detector and the label disagree.

/** The detector that an address names. `find(query)` gives its disagreements, each of which is a `listEntry` too. */
async function loadDetector(parameters) {
  const name = data.detectors.find((each) => each === parameters.detector) ?? data.detectors[0];
  if (!name) throw new Error("These runs hold no predictions. The command hab detect makes them.");
  const part = await loadPart("detector", name);
  const rows = (part.disagreements ?? [])
    .map((each) => ({ ...each, attempt: data.byId.get(each.id) }))
    .filter((each) => each.attempt)
    .map((each) => ({ ...listEntry(each.attempt, each.step ?? each.label.step), ...each }));
  const text = ({ attempt, kind, cause, reason }) =>
    [attempt.task, attempt.agent, kind, cause, reason].join("\n");
  return { ...part, name, find: (query) => searched(rows, query, text) };
}

async function disagreementList(parameters) {
  return (await loadDetector(parameters)).find(parameters.q);
}

async function detectorsView(_, parameters) {
  const { name, problem, summary, warnings = [], find } = await loadDetector(parameters);
  const row = ({ attempt, kind, score, step, cause, reason, label }) =>
    h(
      "tr",
      null,
      attemptCells(attempt, { step: step ?? label.step }),
      h("td", null, capital(kind)),
      h("td.figure", null, score),
      h("td", null, step && `step ${step}`),
      h("td", null, label.step && originBadge(label, labelText(label))),
      h("td.prose", null, [cause && phrase(cause), reason].filter(Boolean).join(": ")),
    );
  const titles = ["Task", "Verdict", "Agent", "Disagreement", "Score", "Predicted step", "Label", "Reason"];
  const links = data.detectors.map((detector) =>
    h("a", { href: link("detectors", { detector }), "aria-current": detector === name && "page" }, detector),
  );
  const content = [
    titleBar(name, summary, links.length > 1 && h("nav.switcher", { "aria-label": "Detectors" }, links)),
    [problem, ...warnings].filter(Boolean).map(warning),
    !problem && searchedTable("Search the disagreements", titles, find, row),
  ];
  return { title: name, content, keys: rowKeys(".attempts tbody a") };
}
