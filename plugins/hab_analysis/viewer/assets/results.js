// The first view: how each agent did on one suite.

const TABLES = { Overview: ["results", "reliability"], Metrics: ["metrics"], Effort: ["effort"] };

const cautionBadges = (titles) => titles.map((title) => [" ", h("span.badge.caution", null, title)]);
const sharedCautions = ({ groups }) =>
  groups[0].cautions.filter((title) => groups.every((group) => group.cautions.includes(title)));

/** A table with one row per group: its names, its result as a figure and a plot, and the columns of `sections`. */
function resultsTable(suite, groups, sections, by) {
  const shared = sharedCautions(suite);
  const [lead, ...beside] = suite.titles.score.map(columnTitle);
  // A metric's name is shown as the suite spells it.
  const titles = sections.flatMap((name) => suite.titles[name].map(name === "metrics" ? phrase : columnTitle));
  const head = [
    by && h("th.key", null, phrase(by)),
    h("th", null, "Agent"),
    h("th.figure", null, lead),
    scaleHead(suite.ticks),
    [...beside, ...titles].map((title) => h("th.figure", null, title)),
  ];
  const rows = groups.map((group, index) => {
    const href = link("attempts", { suite: suite.name, agent: group.agent, by: by && `${by}=${group.value}` });
    const startsValue = by && groups[index - 1]?.value !== group.value;
    const [score, ...ranges] = group.cells.score;
    return h(
      by && !startsValue ? "tr.continues" : "tr",
      null,
      by && h("th", { scope: "row" }, startsValue && group.value),
      h(
        "th",
        { scope: "row" },
        h("a", { href }, agentName(group.agent)),
        cautionBadges(group.cautions.filter((title) => !shared.includes(title))),
      ),
      h("td.figure.lead", null, score),
      h("td.plot", null, group.mark ? intervalPlot(group.mark, group.agent) : h("span.hint", null, group.noMark)),
      ranges.map((text) => h("td.figure.hint", null, text)),
      sections.flatMap((name) => group.cells[name]).map((text) => h("td.figure", null, text)),
    );
  });
  return table("results", head, h("tbody", null, rows));
}

function endingsCard({ name: suite, groups, titles: { endings } }) {
  if (!endings.length) return null;
  const head = [h("th", null, "Agent"), endings.map((name) => h("th.figure", null, columnTitle(name)))];
  const cell = (agent, text, ending) => {
    const href = text !== "0" && link("attempts", { suite, agent, ending, kind: "fresh" });
    return h("td.figure", null, href ? h("a.text-link", { href }, text) : text);
  };
  const row = ({ agent, cells }) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, agentName(agent)),
      cells.endings.map((text, at) => cell(agent, text, endings[at])),
    );
  const hint = "How each agent's attempts ended. All but the errors were scored.";
  return card("Endings", hint, null, table("endings", head, h("tbody", null, groups.map(row))));
}

/** A card whose body is `draw(name)` for the chosen one of `names`. */
function switchedCard(parameter, title, hint, names, first, draw, ...after) {
  const body = h("div.body");
  const choices = switcher(title, parameter, names, first, (name) => setChildren(body, draw(name)));
  return card(title, hint, names.length > 1 && choices, body, after);
}

function resultsView(_, parameters) {
  const suite = suiteOf(parameters);
  const nothing = data.isFiltered ? "No attempt matches the filter yet." : "No attempt has finished yet.";
  if (!suite) return { title: "Results", content: h("p.empty", null, nothing) };
  const attempts = data.attempts.filter((attempt) => attempt.suite === suite.name);
  const { groups, breakdowns } = suite;
  const measure = capital(suite.measure);
  const tables = Object.keys(TABLES).filter((tab) => TABLES[tab].some((section) => suite.titles[section].length));
  const suiteLinks = data.suites.map(({ name }) =>
    h("a", { href: link("results", { suite: name }), "aria-current": name === suite.name && "page" }, name),
  );
  const heading = [suite.name, cautionBadges(sharedCautions(suite))];
  const keys = distinct(breakdowns.map((group) => group.by));
  const efforts = Object.keys(suite.efforts);
  const firstEffort = efforts.find((name) => !suite.efforts[name].isZero) ?? efforts[0];
  const content = [
    titleBar(
      heading,
      suite.totals,
      suiteLinks.length > 1 && h("nav.switcher", { "aria-label": "Suites" }, suiteLinks),
    ),
    studyCards(),
    errorStepsCard(suite, attempts),
    data.hasRates && switchedCard(
      "tab",
      measure,
      data.isFiltered
        ? "Among the attempts that match the filter, and not over the whole run."
        : "Each task counts once, however many attempts it had.",
      tables,
      "Overview",
      (name) => resultsTable(suite, groups, TABLES[name]),
      notesList(suite.notes),
    ),
    endingsCard(suite),
    h(
      "div.pair",
      null,
      groups.some((group) => group.mark) && switchedCard(
        "effort",
        `${measure} against effort`,
        "Per scored attempt.",
        efforts.map(capital),
        capital(firstEffort),
        (name) => scatter(suite, suite.efforts[name.toLowerCase()]),
      ),
      causesCard(suite),
    ),
    taskGrid(suite, attempts),
    keys.length > 0 &&
      switchedCard("by", keys.length > 1 ? "Breakdowns" : `By ${phrase(keys[0])}`, null, keys, keys[0], (key) =>
        resultsTable(
          suite,
          breakdowns.filter((group) => group.by === key),
          ["results"],
          key,
        ),
      ),
  ];
  return { title: suite.name, content, keys: rowKeys(".grid tbody th a") };
}
