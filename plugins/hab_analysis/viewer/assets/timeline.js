// What the checkpoints show: the files that each step changed, and the answer's verdict after it.

const CHANGES_IN_VIEW = 6;
const outcomeOf = (span) => ({ true: "pass", false: "fail" })[span.passed] ?? "none";

/** The card beside the steps. `goTo(step)` makes a handler that shows that step. */
function timelineCard(attempt, { timeline }, goTo) {
  if (!timeline?.spans.length && !timeline?.note) return null;
  const { spans, downturn, note } = timeline;
  const to = (step) => ({ href: attemptLink(attempt, { step }), onclick: goTo(step) });
  const segment = (span) =>
    h(
      "a",
      {
        ...to(span.first),
        "data-outcome": outcomeOf(span),
        title: `After ${span.steps}: ${span.verdict}`,
        style: { "flex-grow": span.last - span.first + 1 },
      },
      h("b", null, span.verdict),
      h("span", null, span.steps),
    );
  return h(
    "section.card.known.timeline",
    null,
    h("h2", null, downturn ? h("a", to(downturn.step), downturn.text) : "The answer after each step"),
    spans.length > 0 && h("nav.spans", { "aria-label": "The answer after each step" }, spans.map(segment)),
    note && h("p.hint", null, note),
  );
}

/** A badge on a step that changed the answer or its verdict. */
function answerBadge({ timeline }, number) {
  const step = timeline?.steps[number];
  return step?.answer && h("span.badge", { "data-outcome": outcomeOf(step) }, step.answer);
}

function changesView({ timeline }, number) {
  const { lines = [], nMore = 0 } = timeline?.steps[number] ?? {};
  const list = (rows) => h("dl", null, rows.map(([verb, text]) => [h("dt", null, verb), h("dd", null, text)]));
  const rest = lines.slice(CHANGES_IN_VIEW);
  const more =
    rest.length > 0 &&
    h(
      "details",
      null,
      h("summary", null, count(rest.length + nMore, "more file")),
      list(rest),
      nMore > 0 && h("p.hint", null, `The command hab show --full lists the last ${whole(nMore)} too.`),
    );
  return lines.length > 0 && h("div.changes", null, list(lines.slice(0, CHANGES_IN_VIEW)), more);
}
