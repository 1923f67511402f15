// An interval, a scatter plot and stacked bars.

/** How a suite's results are measured: by pass rate, or by mean reward where it has no pass mark. */
function measureOf(suite) {
  const byReward = suite.groups.some((g) => g.n_scored) && suite.groups.every((g) => g.pass_rate == null);
  const field = byReward ? "mean_reward" : "pass_rate";
  const ends = [...suite.groups, ...suite.breakdowns].flatMap((g) => [g[field] ?? 0, ...(g[`${field}_ci`] ?? [])]);
  const [low, high] = [Math.min(0, ...ends), Math.max(1, ...ends)];
  return {
    name: byReward ? "Mean reward" : "Pass rate",
    spell: byReward ? decimal : percent,
    tick: (share) => (byReward ? String(+(low + share * (high - low)).toPrecision(3)) : `${100 * share}%`),
    value: (group) => group[field],
    interval: (group) => group[`${field}_ci`],
    place: (value) => (value - low) / (high - low),
  };
}

const at = (share) => `${(100 * share).toFixed(2)}%`;

function intervalText(measure, group) {
  return measure.interval(group)?.map(measure.spell).join(" – ") ?? "";
}

const boundsText = (bounds) => bounds?.map(percent).join(" – ") ?? "";

const scaleHead = (tick) =>
  h(
    "th.plot",
    null,
    h(
      "div.scale",
      null,
      [0, 0.5, 1].map((share) => h("span", null, tick(share))),
    ),
  );

function intervalPlot(measure, group) {
  const value = measure.value(group);
  if (value == null) return h("span.hint", null, group.n_scored ? "no pass mark" : "no verdict");
  const [low, high] = (measure.interval(group) ?? [value, value]).map(measure.place);
  return h(
    "div.interval",
    { style: agentColour(group.agent), "aria-hidden": "true" },
    h("span.range", { style: { left: at(low), width: at(high - low) } }),
    h("span.point", { style: { left: at(measure.place(value)) } }),
  );
}

const perAttempt = (group, total) => (total == null ? null : total / group.n_scored);
const EFFORTS = {
  Cost: { of: (g) => perAttempt(g, g.cost_usd), spell: dollars },
  Tokens: { of: (g) => perAttempt(g, g.input_tokens + g.output_tokens), spell: compact },
  Time: { of: (g) => g.mean_time_sec, spell: duration },
};

/** Round ticks that span the values: powers of ten where they differ widely, and otherwise even steps from zero. */
function axis(values) {
  const [least, most] = [Math.min(...values), Math.max(...values) || 1];
  if (least > 0 && most / least > 30) {
    const [from, to] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
    const ticks = Array.from({ length: to - from + 1 }, (_, power) => 10 ** (from + power));
    return { ticks, place: (value) => (Math.log10(value) - from) / (to - from) };
  }
  const unit = 10 ** Math.floor(Math.log10(most / 4));
  const step = unit * [1, 2, 5, 10].find((factor) => 4 * factor * unit >= most);
  const steps = Math.floor(most / step) + 1;
  return { ticks: Array.from({ length: steps + 1 }, (_, n) => n * step), place: (value) => value / (steps * step) };
}

function scatter(measure, groups, effort) {
  const scored = groups.filter((group) => measure.value(group) != null);
  const known = scored.filter((group) => effort.of(group) != null);
  if (!known.length) return h("p.empty", null, scored.length ? "No price is known." : "Nothing is scored yet.");
  const across = axis(known.map(effort.of));
  const y = (value) => at(1 - measure.place(value));
  const rules = [0, 0.25, 0.5, 0.75, 1].map((share) => [
    svg("line.rule", { x1: 0, x2: "100%", y1: at(1 - share), y2: at(1 - share) }),
    svg("text", { x: -12, y: at(1 - share), dy: 4, "text-anchor": "end" }, measure.tick(share)),
  ]);
  const ticks = across.ticks.map((tick) =>
    svg("text", { x: at(across.place(tick)), y: "100%", dy: 22, "text-anchor": "middle" }, effort.spell(tick)),
  );
  const points = known.map((group) => {
    const [x, value] = [at(across.place(effort.of(group))), measure.value(group)];
    const [low, high] = measure.interval(group) ?? [value, value];
    return svg(
      "g.mark",
      { style: agentColour(group.agent) },
      svg("title", null, `${group.agent}: ${measure.spell(value)} for ${effort.spell(effort.of(group))}`),
      svg("line", { x1: x, x2: x, y1: y(low), y2: y(high) }),
      svg("circle", { cx: x, cy: y(value), r: 6 }),
    );
  });
  const legend = scored.map((g) => h("li", null, agentName(g.agent), !known.includes(g) && " (price unknown)"));
  const plot = svg("svg", { role: "img", "aria-label": `${measure.name} of each agent` }, rules, ticks, points);
  return [h("div.scatter", null, plot), h("ul.legend", null, legend)];
}

function causesCard(suite) {
  const total = (group) => sum(Object.values(group.causes));
  const groups = suite.groups.filter((group) => group.n_scored);
  const most = Math.max(0, ...groups.map((group) => total(group) / group.n_scored));
  if (!most) return null;
  const causes = distinct(groups.flatMap((group) => Object.keys(group.causes))).sort();
  const segment = (group, cause) => {
    const title = `${group.agent}: ${count(group.causes[cause], "miss", "misses")}, ${phrase(cause)}`;
    const href = link("attempts", { suite: suite.name, agent: group.agent, cause });
    const width = at(group.causes[cause] / group.n_scored / most);
    return h("a", { href, title, "aria-label": title, style: { ...causeColour(cause), width } });
  };
  const rows = groups.map((group) => [
    h("span.name", null, group.agent),
    h(
      "div.stack",
      null,
      causes.filter((cause) => Object.hasOwn(group.causes, cause)).map((c) => segment(group, c)),
    ),
    h("span.figure", null, fixed(total(group) / group.n_scored, 1)),
  ]);
  const legend = causes.map((cause) =>
    h("li", null, h("a", { href: link("attempts", { suite: suite.name, cause }) }, causeName(cause))),
  );
  const parts = [h("div.bars", null, rows), h("ul.legend", null, legend)];
  return card("Causes of misses", "Per scored attempt. Each bar links to its attempts.", null, parts);
}
