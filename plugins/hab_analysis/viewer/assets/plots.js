// An interval, a scatter plot and stacked bars. A place on an axis is from 0 to 1, and ticks are evenly spaced.

const at = (share) => `${(100 * share).toFixed(2)}%`;

function scaleHead(ticks) {
  const shown = [ticks[0], ticks[(ticks.length - 1) / 2], ticks.at(-1)].map((text) => h("span", null, text));
  return h("th.plot", null, h("div.scale", null, shown));
}

const intervalPlot = ([place, low, high], agent) =>
  h(
    "div.interval",
    { style: agentColour(agent), "aria-hidden": "true" },
    h("span.range", { style: { left: at(low), width: at(high - low) } }),
    h("span.point", { style: { left: at(place) } }),
  );

function scatter(suite, { ticks, points }) {
  const scored = suite.groups.filter((group) => group.mark);
  const known = scored.filter((group) => Object.hasOwn(points, group.agent));
  if (!known.length) return h("p.empty", null, "No price is known.");
  const rules = suite.ticks.map((text, n) => {
    const y = at(1 - n / (suite.ticks.length - 1));
    const label = svg("text", { x: -12, y, dy: 4, "text-anchor": "end" }, text);
    return [svg("line.rule", { x1: 0, x2: "100%", y1: y, y2: y }), label];
  });
  const labels = ticks.map((text, n) =>
    svg("text", { x: at(n / (ticks.length - 1)), y: "100%", dy: 22, "text-anchor": "middle" }, text),
  );
  const marks = known.map(({ agent, mark, cells }) => {
    const [x, y, low, high] = [points[agent].place, ...mark.map((place) => 1 - place)].map(at);
    return svg(
      "g.mark",
      { style: agentColour(agent) },
      svg("title", null, `${agent}: ${cells.score[0]} for ${points[agent].text}`),
      svg("line", { x1: x, x2: x, y1: low, y2: high }),
      svg("circle", { cx: x, cy: y, r: 6 }),
    );
  });
  const legend = scored.map((g) => h("li", null, agentName(g.agent), !known.includes(g) && " (price unknown)"));
  const plot = svg("svg", { role: "img", "aria-label": `The ${suite.measure} of each agent` }, rules, labels, marks);
  return [h("div.scatter", null, plot), h("ul.legend", null, legend)];
}

function causesCard(suite) {
  if (!suite.misses.length) return null;
  const segment = (agent, [cause, number, width]) => {
    const title = `${agent}: ${count(number, "miss", "misses")}, ${phrase(cause)}`;
    const href = link("attempts", { suite: suite.name, agent, cause });
    return h("a", { href, title, "aria-label": title, style: { ...causeColour(cause), width: at(width) } });
  };
  const rows = suite.misses.map(({ agent, causes, perAttempt }) => [
    h("span.name", null, agent),
    h(
      "div.stack",
      null,
      causes.map((each) => segment(agent, each)),
    ),
    h("span.figure", null, perAttempt),
  ]);
  const legend = distinct(suite.misses.flatMap(({ causes }) => causes.map(([cause]) => cause)))
    .sort()
    .map((cause) => h("li", null, h("a", { href: link("attempts", { suite: suite.name, cause }) }, causeName(cause))));
  const parts = [h("div.bars", null, rows), h("ul.legend", null, legend)];
  return card("Causes of misses", "Per scored attempt. Each bar links to its attempts.", null, parts);
}
