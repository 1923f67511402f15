// The top of side by side: the two answers, and what only one of the attempts missed or wrongly included.

const VERBS = { miss: "Missed", extra: "Wrongly included" };

/** The findings that the other side lacks. `OwnFinding` in diff/attempts.py describes the added fields. */
const ownFindings = ({ detail }, own) =>
  own.map(([at, mayDecide, otherLine, row]) => ({ ...detail.findings[at], mayDecide, otherLine, row }));

/** `rowLink(row)` is a link to a row, named by its steps. */
function ownFindingsView(side, at, rowLink) {
  const itemLink = ({ item }) => h("a.text-link.item", { href: attemptLink(side.attempt, { item }) }, item);
  const told = (finding) =>
    h(
      "div.own",
      { style: causeColour(finding.cause) },
      h(
        "p",
        null,
        [`${VERBS[finding.kind]} `, itemLink(finding), `: ${phrase(finding.cause)}`],
        ". ",
        finding.row != null && ["They first differ on it at ", rowLink(finding.row), ". "],
        finding.otherLine && `${SIDES[1 - at]}'s answer has it at line ${whole(finding.otherLine)}.`,
      ),
      finding.detail && h("p.hint", null, finding.detail),
      finding.evidence && h("blockquote", null, finding.evidence),
    );
  const others = side.own.filter((finding) => !finding.mayDecide);
  const listed = others.map((finding, n) => [n > 0 && ", ", itemLink(finding)]);
  return [
    side.own.filter((finding) => finding.mayDecide).map(told),
    others.length > 0 && h("p.hint", null, `${VERBS.extra} `, listed, "."),
  ];
}

function answersRow(sides, diff, rowLink) {
  const blocks = sides.map(({ detail }, at) =>
    detail.answer == null ? null : new DiffBlock({ kind: "output", text: detail.answer }, diff.answers[at], diff.items),
  );
  if (blocks.every(Boolean)) blocks[0].putBeside(blocks[1]);
  const isExplained = sides.some(({ own }) => own.some((finding) => finding.mayDecide));
  const half = (side, at) => {
    const metrics = side.detail.metrics.filter(([name]) => diff.metrics.includes(name));
    const notes = side.detail.verdictNotes.map((note) => h("p.hint", null, note));
    return h(
      "article.step",
      null,
      h("header", null, h("h3", null, `${SIDES[at]}, the answer`), verdictBadge(side.attempt)),
      h("div.found", null, notes, ownFindingsView(side, at, rowLink)),
      blocks[at]?.element ?? h("p.hint", null, "There is none to show."),
      metrics.length > 0 &&
        h("details.shown", { open: !isExplained }, h("summary", null, "Metrics that differ"), pairs(metrics)),
    );
  };
  const shared = diff.items.filter((each) => each.isShared && each.kind === "miss").map((each) => each.item);
  const both = shared.length > 0 && ` Both missed ${shared.join(", ")}.`;
  const summary = h("p.about-answers", null, diff.answerSummary, both);
  const element = h("div.row", { tabindex: -1, id: "answers" }, summary, h("div.both", null, sides.map(half)));
  return { number: 0, blocks: blocks.filter(Boolean), element };
}

/** For a side's heading, which stays in view: the few words that say why it lost. `answersLink(text)` makes a link. */
function ownSummary(own, answersLink, rowLink) {
  const deciding = own.filter((finding) => finding.mayDecide);
  if (!deciding.length) return h("p.reason", null, answersLink("Its answer"));
  const [{ kind, item, cause, row }] = deciding.toSorted((a, b) => (a.row ?? Infinity) - (b.row ?? Infinity));
  const more = deciding.length > 1 ? ` and ${whole(deciding.length - 1)} more` : "";
  const text = `${VERBS[kind]} ${item} (${phrase(cause)})${more}`;
  return h("p.reason", null, answersLink(text), row != null && h("span", null, "see ", rowLink(row)));
}
