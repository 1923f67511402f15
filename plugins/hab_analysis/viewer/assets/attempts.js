// The list of attempts, with filters.

const FILTERS = {
  suite: (attempt) => [attempt.suite],
  task: (attempt) => [attempt.task],
  agent: (attempt) => [attempt.agent],
  verdict: (attempt) => [attempt.verdict],
  cause: (attempt) => attempt.causes,
  ending: (attempt) => [attempt.ending],
  label: (attempt) => (attempt.label ? [attempt.label.origin] : []),
  kind: (attempt) => [attempt.branch?.kind ?? "fresh"],
  by: (attempt) => attempt.by,
};

/** The first cells of any row about an attempt. The second argument may be its `listEntry`. */
function attemptCells(attempt, { step, place = placeOf(attempt, step) } = {}) {
  const href = attemptLink(attempt, { step, list: listAt(place) });
  return [
    h("th", { scope: "row" }, h("a", { href, "data-place": place }, breakable(attempt.task))),
    h("td", null, badges(attempt)),
    h("td", null, agentName(attempt.agent)),
  ];
}

function attemptRow({ attempts: [attempt] }) {
  const { label } = attempt;
  return h(
    "tr",
    null,
    attemptCells(attempt),
    h("td.hint", null, h("code", null, attempt.id.slice(0, 8))),
    h(
      "td.wraps",
      null,
      label && originBadge(label, labelText(label)),
      attempt.causes.map(causeName),
      attempt.remarks.map((r) => h("span.hint", null, phrase(r))),
    ),
    h("td.figure", null, whole(attempt.steps)),
    h("td.figure", null, attempt.time),
    h("td.figure", null, attempt.cost),
  );
}

function attemptList(chosen) {
  const filters = Object.entries(FILTERS).filter(([name]) => chosen[name]);
  const kept = data.sorted.filter((attempt) => filters.every(([name, of]) => of(attempt).includes(chosen[name])));
  const text = (each) =>
    [
      each.task,
      each.agent,
      each.verdict,
      each.outcome,
      ...each.causes,
      ...each.remarks,
      ...each.kinds,
      each.label && labelText(each.label),
    ].join("\n");
  return searched(kept, chosen.q, text, (attempt) => attempt.id).map((attempt) => listEntry(attempt));
}

function attemptsView(_, chosen) {
  const [body, footer, total] = [h("tbody"), h("div"), h("p.facts", { role: "status" })];
  const draw = () => {
    const attempts = attemptList(chosen);
    total.textContent = `${whole(attempts.length)} of ${whole(data.sorted.length)}`;
    paged(body, footer, attempts, attemptRow);
    if (!attempts.length) footer.append(h("p.empty", null, "No attempt matches these filters."));
  };
  const change = (name, value) => {
    chosen[name] = value;
    remember({ [name]: value });
    draw();
    pointTabs();
  };
  const menus = Object.entries(FILTERS).map(([name, values]) => {
    const options = distinct([...data.sorted.flatMap(values), chosen[name]].filter(Boolean)).sort(naturally);
    if (options.length < ({ suite: 2, ending: 2, kind: 2, by: 2, label: 1 }[name] ?? 0) && !chosen[name]) return null;
    return h(
      "select",
      { "aria-label": name, onchange: (event) => change(name, event.target.value) },
      h("option", { value: "" }, `Any ${name === "by" ? "breakdown" : name}`),
      options.map((value) => h("option", { value, selected: value === chosen[name] }, value)),
    );
  });
  const head = [
    ["Task", "Verdict", "Agent", "Attempt", "Causes"].map((title) => h("th", null, title)),
    ["Steps", "Time", "Cost"].map((title) => h("th.figure", null, title)),
  ];
  draw();
  const search = searchBox("Search attempts", chosen.q, (q) => change("q", q));
  const controls = h("header", null, h("div.controls", null, search, menus));
  const content = [
    titleBar("Attempts", total),
    h("section.card", null, controls, table("attempts", head, body), footer),
  ];
  return { title: "Attempts", content, keys: rowKeys(".attempts tbody a") };
}
