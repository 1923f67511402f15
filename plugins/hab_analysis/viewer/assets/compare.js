// What `hab compare` finds: two agents, paired by task.

const FLIPS = { All: () => true, "B better": (flip) => flip.b > flip.a, "A better": (flip) => flip.b < flip.a };

/** B's lead with its interval, on a scale whose middle is no difference. */
function differencePlot(comparison) {
  const { difference, difference_ci: interval, a, b } = comparison;
  const reach = 1.2 * Math.max(0.05, ...(interval ?? [difference]).map(Math.abs));
  const measure = { value: () => difference, interval: () => interval, place: (value) => (1 + value / reach) / 2 };
  const ends = [`← ${a.name} is better`, "no difference", `${b.name} is better →`];
  return h(
    "div.difference",
    null,
    intervalPlot(measure, { agent: comparison.agents[1][0] }),
    h(
      "div.scale.hint",
      null,
      ends.map((text) => h("span", null, text)),
    ),
  );
}

const flipsParameter = (number) => `flips${number || ""}`;

/** A `listEntry` for each task on which the sides differ. It opens two of the task's attempts side by side. */
function flipEntries({ flipped, agents, suite }) {
  const byTask = Map.groupBy(
    data.sorted.filter((each) => each.suite === suite && !each.branch),
    (each) => each.task,
  );
  return flipped.map((flip) => {
    const sides = agents.map((names) => (byTask.get(flip.task_id) ?? []).filter((each) => names.includes(each.agent)));
    // The best attempt of the side that won, and the worst of the other.
    const sign = Math.sign(flip.b - flip.a);
    const examples = sides.map(
      (members, at) =>
        members.filter((each) => each.reward != null).sort((x, y) => (at ? -sign : sign) * (x.reward - y.reward))[0],
    );
    const href = (list) => examples.every(Boolean) && pairLink(...examples, { list });
    return { ...flip, sides, place: flip.task_id, attempts: sides.flat(), href };
  });
}

function flipsCard(comparison, spell, parameter) {
  const { a, b } = comparison;
  const flipped = flipEntries(comparison);
  const row = (flip) =>
    h(
      "tr",
      null,
      h(
        "th",
        { scope: "row" },
        h("a", { href: flip.href(listAt(flip.place)), "data-place": flip.place }, breakable(flip.task_id)),
      ),
      [flip.a, flip.b].map((value, at) => [
        h(`td.figure.${flip.b > flip.a === at > 0 ? "lead" : ""}`, null, spell(value)),
        gridCell(flip.sides[at]),
      ]),
    );
  const [body, footer] = [h("tbody"), h("div")];
  const choices = switcher("Tasks to show", parameter, Object.keys(FLIPS), "All", (name) =>
    paged(body, footer, flipped.filter(FLIPS[name]), row),
  );
  const head = [h("th", null, "Task"), [a, b].map((side) => [h("th.figure", null, side.name), h("th")])];
  const gained = flipped.filter(FLIPS["B better"]).length;
  const hint = `${b.name} did better on ${whole(gained)}, and ${a.name} on ${whole(flipped.length - gained)}. A task opens two of its attempts side by side.`;
  return card("Tasks on which they differ", hint, choices, table("flips", head, body), footer);
}

function comparisonCards(comparison, number) {
  const { a, b, agents, parts } = comparison;
  const spell = comparison.measure === "pass_rate" ? percent : decimal;
  const side = (each, at) =>
    h(
      "div",
      null,
      h("p.hint", null, distinct([SIDES[at], each.name]).join(": ")),
      h("p.large", null, spell(each.mean)),
      each.bounds && h("p.hint", null, `Bounds: ${boundsText(each.bounds)}`),
      agents[at].map((name) => h("p", null, agentName(name))),
      h("p.hint", null, count(each.n_scored, "scored attempt")),
    );
  const partRow = (part) =>
    h(
      "tr",
      null,
      h("th", null, part.shared),
      [whole(part.n_tasks), spell(part.a), spell(part.b)].map((text) => h("td.figure", null, text)),
    );
  const partsHead = [
    h("th", null, "Held equal"),
    ["Tasks", a.name, b.name].map((title) => h("th.figure", null, title)),
  ];
  return [
    card(
      comparison.finding,
      `${capital(phrase(comparison.measure))} on ${comparison.suite}, over ${count(comparison.n_tasks, "task")} in common. ${comparison.sensitivity}`,
      null,
      h("div.versus", null, side(a, 0), differencePlot(comparison), side(b, 1)),
      parts.length > 0 && table("parts", partsHead, h("tbody", null, parts.map(partRow))),
      notesList(comparison.notes),
    ),
    comparison.flipped.length > 0 && flipsCard(comparison, spell, flipsParameter(number)),
  ];
}

/** The two agents that an address names, and their comparisons, starting with the suite in view. */
async function loadComparisons(parameters) {
  const inSuite =
    (data.suites.find((each) => each.name === parameters.suite) ?? data.suites[0])?.groups.map(
      (group) => group.agent,
    ) ?? [];
  const agents = distinct([...inSuite, ...data.attempts.map((attempt) => attempt.agent)]);
  const isGiven = data.isCompared && !parameters.a && !parameters.b;
  if (agents.length < 2 && !isGiven) throw new Error("A comparison takes two agents.");
  // By default, compare two models and not a model with a baseline.
  const preferred = agents.toSorted((x, y) => data.baselines.includes(x) - data.baselines.includes(y));
  const b = parameters.b ?? preferred.find((agent) => agent !== parameters.a);
  const a = parameters.a ?? preferred.find((agent) => agent !== b);
  const found =
    !isGiven && a === b
      ? { problem: "Choose two different agents." }
      : await loadPart("comparison", isGiven ? "given" : `${a}\tagainst\t${b}`).catch((error) => ({
          problem: error.message,
        }));
  const shown = (found.comparisons ?? []).toSorted(
    (x, y) => (y.suite === parameters.suite) - (x.suite === parameters.suite),
  );
  return { agents, a, b, isGiven, found, shown };
}

async function flipList(parameters) {
  const { shown } = await loadComparisons(parameters);
  return shown.flatMap((comparison, number) => {
    const chosen = parameters[flipsParameter(number)];
    const entries = flipEntries(comparison).filter(FLIPS[Object.hasOwn(FLIPS, chosen) ? chosen : "All"]);
    return entries.filter((entry) => entry.href());
  });
}

async function compareView(_, parameters) {
  const { agents, a, b, isGiven, found, shown } = await loadComparisons(parameters);
  const choose = (changes) => link("compare", { suite: parameters.suite, a, b, ...changes });
  const menu = (side, chosen) =>
    h(
      "label",
      null,
      h("b", null, side.toUpperCase()),
      " ",
      h(
        "select",
        {
          "data-place": side,
          onchange: ({ target }) => go(choose({ [side]: agents[target.selectedIndex], at: side })),
        },
        agents.map((agent) => h("option", { selected: agent === chosen }, agent)),
      ),
    );
  const controls = isGiven
    ? agents.length > 2 && h("a.action", { href: choose({}) }, "Choose two agents")
    : h("div.controls", null, menu("a", a), menu("b", b), h("a.action", { href: choose({ a: b, b: a }) }, "Swap"));
  const content = [
    titleBar("Compare", "Paired by task, so that a hard task affects both sides equally.", controls),
    found.problem && warning(found.problem),
    shown.map(comparisonCards),
  ];
  return { title: "Compare", content, keys: rowKeys(".flips tbody th a") };
}
