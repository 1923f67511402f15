// An attempt's error step or evidence step, its parent and branches, and detectors' predictions.

// A label's origin is `located` or `injected` for an error step, and `evidence` for an evidence step.
const isErrorStep = (label) => label.origin !== "evidence";
const labelText = (label) =>
  isErrorStep(label) ? `error step ${label.step}, ${label.origin}` : `evidence step ${label.step}`;
const headline = (label) => `${isErrorStep(label) ? "Error" : "Evidence"} step ${label.step}`;
const originBadge = (label, text = label.origin) => h("span.badge.origin", { "data-origin": label.origin }, text);
const share = (group) => `${whole(group.passes)} of ${whole(group.judged)}`;

/** The unedited branches, which measure the parent's pass rate before their first step. */
const probesOf = (detail) => detail.branches.filter((group) => group.isPlain && group.judged > 0);

function passRateStrip(attempt, { label, ...detail }) {
  const probes = probesOf(detail);
  const bar = (group) =>
    h(
      "span",
      {
        title: `${group.agent}: ${share(group)} passed`,
        style: { ...agentColour(group.agent), "--rate": at(group.passes / group.judged) },
      },
      h("b", null, `${group.passes}/${group.judged}`),
      h("i"),
      h(
        group.step - 1 === label?.step ? "span.blamed" : "span",
        null,
        group.step > 1 ? `step ${group.step - 1}` : "no step",
      ),
    );
  const caption = h("span.hint", null, "Rollouts that passed when continued after:");
  return probes.length > 0 && [caption, h("a.strip", { href: branchesLink(attempt) }, probes.map(bar))];
}

function ancestry(attempt) {
  const { branch } = attempt;
  const parent = data.byId.get(branch?.parent);
  return (
    parent && [
      h("a.action", { href: attemptLink(parent, { step: branch.step }) }, "Its parent"),
      h("a.action", { href: pairLink(parent, attempt) }, "Beside its parent"),
      h("a.action", { href: branchesLink(parent) }, "All its parent's branches"),
    ]
  );
}

function predictionLine(attempt, prediction, goTo) {
  const { detector, score, step, cause, reason } = prediction;
  return h(
    "p",
    null,
    h("a", { href: link("detectors", { detector }) }, h("b", null, detector)),
    ` scores it ${decimal(score)}`,
    step && [", at ", h("a.text-link", { href: attemptLink(attempt, { step }), onclick: goTo(step) }, `step ${step}`)],
    cause && `, for ${phrase(cause)}`,
    ". ",
    h("span.hint", null, reason),
  );
}

/** The card beside an attempt's steps. `goTo(step)` makes a handler that shows that step. */
function labelCard(attempt, detail, goTo) {
  const { label, searchNotes, branches, predictions } = detail;
  const heading =
    label &&
    h(
      "a",
      { href: attemptLink(attempt, { step: label.step }), onclick: goTo(label.step) },
      headline(label),
    );
  const nBranches = sum(branches.map((group) => group.attempts.length));
  const links = [
    ancestry(attempt),
    nBranches > 0 && h("a.action", { href: branchesLink(attempt) }, count(nBranches, "branch", "branches")),
  ];
  const parts = [
    label && [h("h2", null, heading, " ", isErrorStep(label) && originBadge(label)), h("p.hint", null, label.detail)],
    searchNotes.map((note) => h("p.hint", null, `Rollouts found no error step. ${note}`)),
    predictions.map((prediction) => predictionLine(attempt, prediction, goTo)),
    passRateStrip(attempt, detail),
    links.some(Boolean) && h("div.controls", null, links),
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
      .map((group) => h("span.badge.neutral", { title: group.agent }, `${share(group)} pass after it`)),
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
