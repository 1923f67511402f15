// The first view: how each agent did on one suite.

const cautionBadges = (suite, applies) =>
  [["biased", "biased sampling"], ...suite.cautions].map(
    ([field, title]) => applies(field) && [" ", h("span.badge.caution", null, title)],
  );

/** A table with one row per group: its names, its result as a figure and a plot, and then `columns`. */
function resultsTable(suite, groups, columns, by) {
  const measure = measureOf(suite);
  const hasBounds = groups.some((group) => group.pass_rate_bounds);
  const head = [
    by && h("th.key", null, phrase(by)),
    h("th", null, "Agent"),
    h("th.figure", null, measure.name),
    hasBounds && h("th.figure", null, "Bounds"),
    scaleHead(measure.tick),
    h("th.figure", null, "95% interval"),
    columns.map(([title]) => h("th.figure", null, title)),
  ];
  const rows = groups.map((group, index) => {
    const href = link("attempts", { suite: suite.name, agent: group.agent, by: by && `${by}=${group.value}` });
    const startsValue = by && groups[index - 1]?.value !== group.value;
    return h(
      by && !startsValue ? "tr.continues" : "tr",
      null,
      by && h("th", { scope: "row" }, startsValue && group.value),
      h(
        "th",
        { scope: "row" },
        h("a", { href }, agentName(group.agent)),
        cautionBadges(suite, (caution) => group[caution] && !suite.groups.every((each) => each[caution])),
      ),
      h("td.figure.lead", null, measure.spell(measure.value(group))),
      hasBounds && h("td.figure", null, boundsText(group.pass_rate_bounds)),
      h("td.plot", null, intervalPlot(measure, group)),
      h("td.figure.hint", null, intervalText(measure, group)),
      columns.map(([, cell]) => h("td.figure", null, cell(group))),
    );
  });
  return table("results", head, h("tbody", null, rows));
}

/** The columns of each tab, and of the breakdowns, as [title, cell]. results/report_columns.py declares them. */
function columnSets(suite) {
  const section = (name) => suite.titles[name].map((title, at) => [phrase(title), (group) => group.cells[name][at]]);
  const capitalized = (columns) =>
    columns.map(([title, cell]) => [/^pass[@^]/.test(title) ? title : capital(title), cell]);
  const rewardsDiffer =
    suite.groups.some((g) => g.pass_rate != null) &&
    [...suite.groups, ...suite.breakdowns].some((g) => g.pass_rate !== g.mean_reward);
  const reward = rewardsDiffer ? [["mean reward", (group) => decimal(group.mean_reward)]] : [];
  const counts = capitalized([...reward, ...section("results")]);
  const sets = {
    Overview: [...counts, ...capitalized(section("reliability"))],
    Metrics: section("metrics"),
    Effort: capitalized(section("effort")),
  };
  return { sets: Object.fromEntries(Object.entries(sets).filter(([, columns]) => columns.length)), counts };
}

function endingsCard({ groups, endings }) {
  if (!endings.length) return null;
  const head = [h("th", null, "Agent"), endings.map((name) => h("th.figure", null, capital(phrase(name))))];
  const row = (group) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, agentName(group.agent)),
      group.endings.map((n) => h("td.figure", null, whole(n))),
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
  const suite = data.suites.find((each) => each.name === parameters.suite) ?? data.suites[0];
  const nothing = data.where.length ? "No attempt matches the filter yet." : "No attempt has finished yet.";
  if (!suite) return { title: "Results", content: h("p.empty", null, nothing) };
  const attempts = data.attempts.filter((attempt) => attempt.suite === suite.name);
  const { groups, breakdowns } = suite;
  const measure = measureOf(suite);
  const { sets, counts } = columnSets(suite);
  const costs = groups.map((group) => group.cost_usd);
  const facts = [
    count(groups.length, "agent"),
    count(distinct(attempts.map((attempt) => attempt.task)).length, "task"),
    count(attempts.length, "attempt"),
    costs.includes(null) ? "cost unknown" : `${dollars(sum(costs))} in all`,
  ];
  const suiteLinks = data.suites.map(({ name }) =>
    h("a", { href: link("results", { suite: name }), "aria-current": name === suite.name && "page" }, name),
  );
  const heading = [suite.name, cautionBadges(suite, (caution) => groups.every((group) => group[caution]))];
  const keys = distinct(breakdowns.map((group) => group.by));
  const firstEffort = Object.keys(EFFORTS).find((name) => groups.some((g) => EFFORTS[name].of(g) > 0)) ?? "Cost";
  const content = [
    titleBar(
      heading,
      facts.join(" · "),
      suiteLinks.length > 1 && h("nav.switcher", { "aria-label": "Suites" }, suiteLinks),
    ),
    errorStepsCard(suite, attempts),
    switchedCard(
      "tab",
      measure.name,
      data.where.length
        ? `Among the attempts with ${data.where.join(" and ")}, and not over the whole run.`
        : "Each task counts once, however many attempts it had.",
      Object.keys(sets),
      "Overview",
      (name) => resultsTable(suite, groups, sets[name]),
      notesList(suite.notes),
    ),
    endingsCard(suite),
    h(
      "div.pair",
      null,
      switchedCard(
        "effort",
        `${measure.name} against effort`,
        "Per scored attempt.",
        Object.keys(EFFORTS),
        firstEffort,
        (name) => scatter(measure, groups, EFFORTS[name]),
      ),
      causesCard(suite),
    ),
    taskGrid(suite, attempts),
    keys.length > 0 &&
      switchedCard("by", keys.length > 1 ? "Breakdowns" : `By ${phrase(keys[0])}`, null, keys, keys[0], (key) =>
        resultsTable(
          suite,
          breakdowns.filter((group) => group.by === key),
          counts,
          key,
        ),
      ),
  ];
  return { title: suite.name, content, keys: rowKeys(".grid tbody th a") };
}
