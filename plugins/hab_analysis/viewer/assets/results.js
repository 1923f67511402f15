// The first view: how each agent did on one suite.

const cautionBadges = (suite, applies) =>
  [["biased", "biased sampling"], ...suite.cautions].map(
    ([field, title]) => applies(field) && [" ", h("span.badge.caution", null, title)],
  );

/** A table with a row a group: its names, its result as a figure and a plot, and then `columns`. */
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

function columnSets(suite) {
  const any = (test) => suite.groups.some(test);
  const k = Math.min(...suite.groups.map((g) => Object.keys(g.pass_at_k).length).filter((most) => most > 1));
  const rewardsDiffer = [...suite.groups, ...suite.breakdowns].some((g) => g.pass_rate !== g.mean_reward);
  const counts = [
    rewardsDiffer && any((g) => g.pass_rate != null) && ["Mean reward", (g) => decimal(g.mean_reward)],
    ["Tasks", (g) => whole(g.n_tasks)],
    ["Scored", (g) => whole(g.n_scored)],
    ["Errors", (g) => whole(g.n_error)],
    any((g) => g.n_no_verdict) && ["No verdict", (g) => whole(g.n_no_verdict)],
    any((g) => g.n_cancelled) && ["Cancelled", (g) => whole(g.n_cancelled)],
    any((g) => g.n_branched) && ["Branches", (g) => whole(g.n_branched)],
    any((g) => g.n_incomplete) && ["Incomplete", (g) => whole(g.n_incomplete)],
  ];
  const sets = {
    Overview: [
      k < Infinity && [`pass@${k}`, (g) => percent(g.pass_at_k[k])],
      k < Infinity && [`pass^${k}`, (g) => percent(g.pass_all_k[k])],
      ...counts,
      ...suite.columns.map(([field, title, kind]) => [
        capital(title),
        (g) => (kind === "rate" ? percent : whole)(g[field]),
      ]),
    ],
    Metrics: suite.metrics.map((name) => [suite.titles[name] ?? phrase(name), (g) => decimal(g.metrics[name])]),
    Effort: [
      ["Steps", (g) => (g.mean_steps == null ? "–" : fixed(g.mean_steps, 1))],
      ...Object.entries(EFFORTS).map(([name, { of, spell }]) => [name, (g) => (g.n_scored ? spell(of(g)) : "–")]),
      ["Total cost", (g) => dollars(g.cost_usd)],
    ],
  };
  const filled = Object.entries(sets).map(([name, columns]) => [name, columns.filter(Boolean)]);
  return { sets: Object.fromEntries(filled.filter(([, columns]) => columns.length)), counts: counts.filter(Boolean) };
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
    locatedCard(suite, attempts),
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
        `${measure.name} for the effort`,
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
