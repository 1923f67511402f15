// An attempt's error step or evidence step, its parent and branches, and detectors' predictions.

// A label's origin is `located` or `injected` for an error step, and `evidence` for an evidence step.
const isErrorStep = (label) => label.origin !== "evidence";
const labelText = (label) =>
  isErrorStep(label) ? `error step ${label.step}, ${label.origin}` : `evidence step ${label.step}`;
const headline = (label) => `${isErrorStep(label) ? "Error" : "Evidence"} step ${label.step}`;
const originBadge = (label, text = label.origin) => h("span.badge.origin", { "data-origin": label.origin }, text);

/** The rollouts, which measure the parent's pass rate before their first step. Other branches have no mark. */
const probesOf = (detail) => detail.branches.filter((group) => group.mark);

/** `text` as a link to a step, if the page has the step. `goTo(step)` makes a handler that shows it in place. */
const stepLink = (attempt, step, text, goTo) =>
  hasSteps(attempt) ? h("a.text-link", { href: attemptLink(attempt, { step }), onclick: goTo?.(step) }, text) : text;

const helperBadge = (step) => step.helper && h("span.badge.neutral", { title: "A helper model" }, `by ${step.helper}`);

function passRateStrip(attempt, { label, ...detail }) {
  const probes = probesOf(detail);
  const bar = (group) =>
    h(
      "span",
      { title: group.sentence, style: { ...agentColour(group.agent), "--rate": at(group.mark[0]) } },
      h("b", null, group.passed),
      h("i"),
      h(
        group.step - 1 === label?.step ? "span.blamed" : "span",
        null,
        group.step > 1 ? `step ${group.step - 1}` : "start",
      ),
    );
  const agents = distinct(probes.map((group) => group.agent)).map((agent, n) => [n > 0 && ", ", agentName(agent)]);
  const caption = h("span.hint", null, "Passes of ", agents, ", continued after:");
  return probes.length > 0 && [caption, h("a.strip", { href: branchesLink(attempt) }, probes.map(bar))];
}

function ancestry(attempt) {
  const { branch } = attempt;
  const parent = data.byId.get(branch?.parent);
  return (
    parent && [
      h("a.action", { href: attemptLink(parent, { step: branch.step }) }, "Its parent"),
      hasSteps(attempt) && h("a.action", { href: pairLink(parent, attempt) }, "Beside its parent"),
      h("a.action", { href: branchesLink(parent) }, "All its parent's branches"),
    ]
  );
}

function predictionLine(attempt, prediction, goTo) {
  const { detector, meaning, predicts, score, step, cause, reason } = prediction;
  return h(
    "p",
    { title: meaning },
    h("a", { href: link("detectors", { detector }) }, h("b", null, detector)),
    ` scores it ${score}, which predicts ${predicts}`,
    step && [", at ", stepLink(attempt, step, `step ${step}`, goTo)],
    cause && `, for ${phrase(cause)}`,
    ". ",
    h("span.hint", null, reason),
  );
}

/** The card beside an attempt's steps. `goTo(step)` makes a handler that shows that step. */
function labelCard(attempt, detail, goTo) {
  const { label, verdictNotes, searchNotes, branches, predictions } = detail;
  const heading = label && stepLink(attempt, label.step, headline(label), goTo);
  const nBranches = sum(branches.map((group) => group.attempts.length));
  const links = [
    ancestry(attempt),
    nBranches > 0 && h("a.action", { href: branchesLink(attempt) }, count(nBranches, "branch", "branches")),
  ];
  const parts = [
    label && [h("h2", null, heading, " ", isErrorStep(label) && originBadge(label)), h("p.hint", null, label.detail)],
    searchNotes.map((note) => h("p.hint", null, note)),
    predictions.map((prediction) => predictionLine(attempt, prediction, goTo)),
    passRateStrip(attempt, detail),
    links.some(Boolean) && h("div.controls", null, links),
    verdictNotes.map((note) => h("p.hint", null, note)),
  ];
  return parts.flat().some(Boolean) && h("section.card.known", null, parts);
}

/** The badges in a step's header. */
function stepBadges(attempt, detail, number) {
  const { branch, slip } = attempt;
  const { label } = detail;
  return [
    label?.step === number && isErrorStep(label) && originBadge(label, `error step, ${label.origin}`),
    slip?.step === number &&
      label?.origin !== "injected" &&
      originBadge({ origin: "injected" }, `injected: ${phrase(slip.kind)}`),
    branch?.step > number && h("span.badge.neutral", null, "replayed"),
    probesOf(detail)
      .filter((group) => group.step === number + 1)
      .map((group) => h("span.badge.neutral", { title: group.sentence }, `${group.passed} pass after it`)),
  ];
}

/** On the results view, links to the fails that have an error step. */
function errorStepsCard(suite, attempts) {
  const known = attempts.filter((attempt) => attempt.label?.detail);
  const list = (attempt) => listAddress("attempts", { suite: suite.name, label: attempt.label.origin }, placeOf(attempt));
  const row = (attempt) =>
    h(
      "a",
      { href: attemptLink(attempt, { step: attempt.label.step, list: list(attempt) }) },
      h("b", null, headline(attempt.label), " ", originBadge(attempt.label)),
      h("span", null, breakable(attempt.task), " · ", agentName(attempt.agent)),
      h("span.hint", null, attempt.label.detail),
    );
  const all = [...Map.groupBy(known, (attempt) => attempt.label.origin)].map(([label, members]) =>
    h("a.action", { href: link("attempts", { suite: suite.name, label }) }, `All ${whole(members.length)} ${label}`),
  );
  return (
    known.length > 0 &&
    card(
      "Error steps",
      null,
      known.length > 3 && h("div.controls", null, all),
      h("nav.leads", null, known.slice(0, 3).map(row)),
    )
  );
}
