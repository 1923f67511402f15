// What is known of an attempt beyond its verdict: the step that lost it, what it grew from, and what detectors say.

const HEADLINES = {
  located: (step) => `Step ${step} lost this attempt`,
  injected: (step) => `A slip was planted at step ${step}`,
  explained: (step) => `The first miss was in view at step ${step}`,
};
const branchesLink = (attempt) => link(`branches/${encodeURIComponent(attempt.id)}`);
const pairLink = (a, b) => link(`pair/${encodeURIComponent(a.id)}/${encodeURIComponent(b.id)}`);
const originBadge = (label, text = label.origin) => h("span.badge.origin", { "data-origin": label.origin }, text);
const share = (group) => `${whole(group.passes)} of ${whole(group.judged)}`;

/** The branches that nobody changed, which measure how the parent stood before their first step. */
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
  const caption = h("span.hint", null, "The rollouts that passed, going on after:");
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

/** Beside an attempt's steps. `goTo(step)` makes a handler that shows that step. */
function labelCard(attempt, detail, goTo) {
  const { label, searchNotes, branches, predictions } = detail;
  const headline =
    label &&
    h(
      "a",
      { href: attemptLink(attempt, { step: label.step }), onclick: goTo(label.step) },
      HEADLINES[label.origin](label.step),
    );
  const nBranches = sum(branches.map((group) => group.attempts.length));
  const links = [
    ancestry(attempt),
    nBranches > 0 && h("a.action", { href: branchesLink(attempt) }, count(nBranches, "branch", "branches")),
  ];
  const parts = [
    label && [h("h2", null, headline, " ", originBadge(label)), h("p.hint", null, label.detail)],
    searchNotes.map((note) => h("p.hint", null, `Rollouts found no step. ${note}`)),
    predictions.map((prediction) => predictionLine(attempt, prediction, goTo)),
    passRateStrip(attempt, detail),
    links.some(Boolean) && h("div.controls", null, links),
  ];
  return parts.flat().some(Boolean) && h("section.card.known", null, parts);
}

/** What the header of a step says of it. */
function stepBadges(attempt, detail, number) {
  const { branch, slip } = attempt;
  const { label } = detail;
  return [
    label?.step === number && label.origin !== "explained" && originBadge(label, `went wrong here, ${label.origin}`),
    slip?.step === number &&
      label?.origin !== "injected" &&
      originBadge({ origin: "injected" }, `injected: ${phrase(slip.kind)}`),
    branch?.step > number && h("span.badge.neutral", null, "the parent's"),
    probesOf(detail)
      .filter((group) => group.step === number + 1)
      .map((group) => h("span.badge.neutral", { title: group.agent }, `${share(group)} pass after it`)),
  ];
}

/** On the first view, a way in to the fails whose step was established by experiment. */
function locatedCard(suite, attempts) {
  const known = attempts.filter((attempt) => attempt.label?.detail);
  const row = (attempt) =>
    h(
      "a",
      { href: attemptLink(attempt, { step: attempt.label.step }) },
      h("b", null, HEADLINES[attempt.label.origin](attempt.label.step), " ", originBadge(attempt.label)),
      h("span", null, breakable(attempt.task), " · ", agentName(attempt.agent)),
      h("span.hint", null, attempt.label.detail),
    );
  const all = [...Map.groupBy(known, (attempt) => attempt.label.origin)].map(([label, own]) =>
    h("a.action", { href: link("attempts", { suite: suite.name, label }) }, `All ${whole(own.length)} ${label}`),
  );
  return (
    known.length > 0 &&
    card(
      "Where attempts went wrong",
      null,
      known.length > 3 && h("div.controls", null, all),
      h("nav.leads", null, known.slice(0, 3).map(row)),
    )
  );
}
