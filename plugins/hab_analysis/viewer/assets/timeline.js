// What the checkpoints show: the files that each step changed, and the answer's verdict after it.

const CHANGES_IN_VIEW = 6;
const outcomeOf = (span) => ({ true: "pass", false: "fail" })[span.passed] ?? "none";
const stepRange = ({ first, last }) => (first === last ? `step ${first}` : `steps ${first}–${last}`);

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
        title: `After ${stepRange(span)}: ${span.verdict}`,
        style: { "flex-grow": span.last - span.first + 1 },
      },
      h("b", null, span.verdict),
      h("span", null, stepRange(span)),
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
  const span = timeline?.spans.find(({ first, last }) => first <= number && number <= last);
  const isNew = timeline?.steps[number]?.answerChanged || (span?.first === number && number > 1);
  const text = timeline?.downturn?.step === number ? "answer got worse" : "answer now";
  const outcome = span ? outcomeOf(span) : "none";
  return isNew && h("span.badge", { "data-outcome": outcome }, span ? `${text}: ${span.verdict}` : "answer changed");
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
