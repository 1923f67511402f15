// The panel beside an attempt's steps: its misses, its answer and its metadata.

const pairs = (rows) =>
  h(
    "dl.pairs",
    null,
    rows.map(([key, value]) => [h("dt", null, key), h("dd", null, value)]),
  );
const titled = (title, body) => h("section.titled", null, h("h3", null, title), body);

function findingView(finding, texts, reveal) {
  const body = h("div.about");
  const summary = h(
    "summary",
    { onclick: (event) => !event.currentTarget.parentElement.open && reveal(finding) },
    h("span.item", null, finding.item),
    causeName(finding.cause),
    finding.step != null && h("span.hint", null, `step ${finding.step}`),
    finding.detail && h("span.detail", null, finding.detail),
  );
  const ontoggle = () =>
    setChildren(
      body,
      finding.evidence && h("blockquote", null, finding.evidence),
      finding.context?.map(([title, index]) => titled(title, h("p.text", null, texts[index]))),
    );
  return h("details.finding", { name: "finding", ontoggle }, summary, body);
}

/** An agent's verdicts on one item's criteria, drawn when they are opened. */
function criteriaView([item, verdicts], misses) {
  const body = h("div.about");
  const verdict = (each) =>
    h(
      "div.criterion",
      null,
      h("span.badge", { "data-verdict": each.rules_out ? "fail" : "" }, phrase(each.verdict)),
      each.criterion,
      each.evidence.map((words) => h("blockquote", null, words)),
    );
  const ontoggle = () => setChildren(body, verdicts.toSorted((a, b) => b.rules_out - a.rules_out).map(verdict));
  const criteria = (number) => count(number, "criterion", "criteria");
  const against = verdicts.filter((each) => each.rules_out).length;
  const summary = h(
    "summary",
    null,
    h("span.item", null, item),
    misses.has(item) && h("span.badge", { "data-verdict": "fail" }, "missed"),
    h(
      "span.hint",
      null,
      against ? `ruled out by ${criteria(against)}` : `${criteria(verdicts.length)}, none against`,
    ),
  );
  return h("details.finding", { name: "finding", ontoggle }, summary, body);
}

function sidePanel(attempt, detail, views) {
  const of = (kind) => detail.findings.filter((finding) => finding.kind === kind).map((finding) => views.get(finding));
  const [misses, extras] = [of("miss"), of("extra")];
  const isLostByExtras = attempt.verdict === "fail" && !misses.length && extras.length > 0;
  const noMiss = attempt.verdict === "pass" || extras.length ? "Nothing was missed." : "No misses are recorded.";
  const recorded = ["Only the causes are known: ", attempt.causes.map((cause) => [causeName(cause), " "])];
  const unknown = attempt.causes.length ? recorded : "The misses are unknown.";
  const none = detail.hasFindings ? noMiss : unknown;
  const noAnswer = detail.hasAnswer ? "An answer was stored, but it cannot be read." : "The agent wrote no answer.";
  const panels = {
    Misses: () => [
      misses.length ? misses : h("p.empty", null, none),
      extras.length > 0 &&
        h("details.extras", { open: isLostByExtras }, h("summary", null, `${whole(extras.length)} wrongly included`), extras),
    ],
    Answer: () => [
      hasSteps(attempt) &&
        titled("Answer", detail.answer == null ? h("p.hint", null, noAnswer) : h("pre.answer", null, detail.answer)),
      detail.reference.map(([title, text]) => titled(title, h("pre.answer", null, text))),
      detail.metrics.length > 0 && titled("Metrics", pairs(detail.metrics)),
      detail.exchanges.length > 0 && titled("Requests to the service", pairs(detail.exchanges)),
    ],
    ...(detail.criteria.length > 0 && {
      Criteria: () => {
        const missed = new Set(detail.findings.filter((each) => each.kind === "miss").map((each) => each.item));
        const items = [...Map.groupBy(detail.criteria, (each) => each.item)];
        return items.sort((a, b) => missed.has(b[0]) - missed.has(a[0])).map((each) => criteriaView(each, missed));
      },
    }),
    Details: () => [
      detail.tools.length > 0 && titled("Tools", pairs(detail.tools)),
      titled("Metadata", pairs(detail.metadata)),
    ],
  };
  const body = h("div.panel");
  const first = misses.length || isLostByExtras || (!detail.hasFindings && !hasSteps(attempt)) ? "Misses" : "Answer";
  const tabs = switcher("Panels", "panel", Object.keys(panels), first, (name) => setChildren(body, panels[name]()));
  return { element: h("aside.card", null, h("header", null, tabs), body), showMisses: () => tabs.firstChild.click() };
}
