// A parent's steps, each with the branches that continued from it and how many of them passed.

function branchCells(parent, group) {
  const attempts = group.attempts.map((id) => data.byId.get(id)).filter(Boolean);
  return [
    h("td", null, agentName(group.agent), h("p.hint", null, group.kind)),
    h("td.figure.lead", null, group.passed),
    h("td.plot", null, group.mark && intervalPlot(group.mark, group.agent)),
    h(
      "td",
      null,
      h(
        "div.squares",
        null,
        attempts.map((attempt) => square(attempt, pairLink(parent, attempt) || attemptLink(attempt))),
      ),
    ),
  ];
}

async function branchesView([id]) {
  const parent = findAttempt(id);
  const detail = await loadDetail(parent);
  const steps = new Map(stepsOf(detail).map((step) => [step.number, step]));
  // A replay has no step of its own, so it comes after them all.
  const groups = Map.groupBy(detail.branches, (group) => (group.step ? group.step - 1 : (parent.steps ?? 0)));
  const rows = distinct([0, ...steps.keys(), ...groups.keys()])
    .sort((a, b) => a - b)
    .map((number) => {
      const members = groups.get(number) ?? [null];
      const isBlamed = detail.label?.step === number;
      const title = h(
        "th",
        { scope: "row", rowspan: members.length },
        h(
          "a",
          { href: hasSteps(parent) && attemptLink(parent, { step: number }), "data-place": `step-${number}` },
          number ? `Step ${number}` : "The start",
        ),
        isBlamed && [" ", originBadge(detail.label, labelText(detail.label))],
        isBlamed && h("p.hint.why", null, detail.label.detail),
        steps.has(number) && gist(steps.get(number)),
      );
      return members.map((group, at) =>
        h(
          `tr.${isBlamed ? "blamed" : ""}`,
          null,
          !at && title,
          group ? branchCells(parent, group) : h("td", { colspan: 4 }),
        ),
      );
    });
  const head = [
    h("th", null, "After"),
    h("th", null, "Branches"),
    h("th.figure", null, "Passed"),
    scaleHead(["0%", "50%", "100%"]),
    h("th"),
  ];
  const hint =
    "A branch replays the parent up to a step, and continues from there. Only rollouts are plotted, since a branch may change the model, the prompt or a step. Each dot opens its attempt.";
  const body = groups.size
    ? table("branches", head, h("tbody", null, rows))
    : h("p.empty", null, "This attempt has no branches. The commands hab locate and hab branch make them.");
  const content = [
    titleBar(
      [breakable(parent.task), " ", badges(parent)],
      attemptFacts(parent),
      h("a.action", { href: attemptLink(parent) }, "Read the parent"),
    ),
    card("The pass rate after each step", hint, null, body),
  ];
  return { title: `Branches of ${parent.task}`, content, keys: rowKeys(".branches tbody th a") };
}
