// What `hab compare` finds: two agents, paired by task.

const FLIPS = { All: () => true, "B better": (flip) => flip.b > flip.a, "A better": (flip) => flip.b < flip.a };

/** B's lead with its interval, on a scale whose middle is no difference. */
function differencePlot(comparison) {
  const { a, b } = comparison;
  const ends = [`← ${a.name} is better`, "no difference", `${b.name} is better →`];
  return h(
    "div.difference",
    null,
    intervalPlot(comparison.mark, comparison.agents[1][0]),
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
    const href = (list) => pairLink(...flip.attempts.map((id) => data.byId.get(id)), { list });
    return { ...flip, sides, place: flip.task_id, attempts: sides.flat(), href };
  });
}

function flipsCard(comparison, parameter) {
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
      flip.texts.map((text, at) => [
        h(`td.figure.${flip.b > flip.a === at > 0 ? "lead" : ""}`, null, text),
        gridCell(flip.sides[at]),
      ]),
    );
  const [body, footer] = [h("tbody"), h("div")];
  const choices = switcher("Tasks to show", parameter, Object.keys(FLIPS), "All", (name) =>
    paged(body, footer, flipped.filter(FLIPS[name]), row),
  );
  const head = [h("th", null, "Task"), [a, b].map((side) => [h("th.figure", null, side.name), h("th")])];
  const hint = data.hasText && "A task opens two of its attempts side by side.";
  return card(comparison.flipsTitle, hint, choices, table("flips", head, body), footer);
}

function comparisonCards(comparison, number) {
  const { a, b, agents, parts } = comparison;
  const side = (each, at) =>
    h(
      "div",
      null,
      h("p.hint", null, distinct([SIDES[at], each.name]).join(": ")),
      h("p.large", null, each.mean),
      each.bounds && h("p.hint", null, `Bounds: ${each.bounds}`),
      agents[at].map((name) => h("p", null, agentName(name))),
      h("p.hint", null, count(each.nScored, "scored attempt")),
    );
  return [
    card(
      comparison.finding,
      `${comparison.title}, by ${phrase(comparison.measure)}. ${comparison.sensitivity}`,
      null,
      h("div.versus", null, side(a, 0), differencePlot(comparison), side(b, 1)),
      parts && printedTable(parts),
      notesList(comparison.notes),
    ),
    comparison.flipped.length > 0 && flipsCard(comparison, flipsParameter(number)),
  ];
}

/** The two agents that an address names, and their comparisons, starting with the suite in view. */
async function loadComparisons(parameters) {
  const inSuite = suiteOf(parameters)?.groups.map((group) => group.agent) ?? [];
  const agents = distinct([...inSuite, ...data.attempts.map((attempt) => attempt.agent)]);
  const given = parameters.given ?? (data.isCompared && "given");
  const isGiven = given && !parameters.a && !parameters.b;
  if (agents.length < 2 && !isGiven) throw new Error("A comparison takes two agents.");
  // By default, compare two models and not a model with a baseline.
  const preferred = agents.toSorted((x, y) => data.baselines.includes(x) - data.baselines.includes(y));
  const b = parameters.b ?? preferred.find((agent) => agent !== parameters.a);
  const a = parameters.a ?? preferred.find((agent) => agent !== b);
  const found =
    !isGiven && a === b
      ? { problem: "Choose two different agents." }
      : await loadPart("comparison", isGiven ? given : `${a}\tagainst\t${b}`).catch((error) => ({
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
    found.outcome?.map((section) => printedCard(section)),
    shown.map(comparisonCards),
  ];
  return { title: "Compare", content, keys: rowKeys(".flips tbody th a") };
}
