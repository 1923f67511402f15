// The task grid: a row per task, a column per agent and a square per attempt.

const MAX_SQUARES = 12;
// A few more than the box shows. Scrolling adds the rest, since thousands of squares are slow to draw.
const GRID_ROWS = 25;
const meanReward = (attempts) => {
  const rewards = attempts
    .map((attempt) => (attempt.branch ? null : attempt.reward))
    .filter((reward) => reward != null);
  return rewards.length ? sum(rewards) / rewards.length : null;
};
const ORDERS = {
  Name: () => 0,
  Hardest: (row) => meanReward(row.cells.flat()) ?? Infinity,
  Divided: (row) => {
    const means = row.cells.map(meanReward).filter((mean) => mean != null);
    return means.length ? Math.min(...means) - Math.max(...means) : Infinity;
  },
};

function square(attempt, href) {
  const outcome = [attempt.outcome, ...attempt.kinds, ...attempt.causes.map(phrase)].join(", ");
  const title = `${attempt.task}, ${attempt.agent}: ${outcome}`;
  const isScored = attempt.verdict === "scored";
  return h(
    `a.square.${attempt.branch ? "branched" : ""}`,
    {
      href: href ?? attemptLink(attempt, { list: listAt(placeOf(attempt)) }),
      title,
      "aria-label": title,
      tabindex: href ? null : -1,
      "data-verdict": attempt.verdict,
      "data-place": placeOf(attempt),
      style: isScored && { "--reward": at(Math.min(1, Math.max(0, attempt.reward))) },
    },
    isScored && attempt.rewardText,
  );
}

function gridCell(attempts) {
  const [first] = attempts;
  const rest = attempts.length - MAX_SQUARES;
  const href = first && link("attempts", { suite: first.suite, agent: first.agent, task: first.task });
  const more = rest > 0 && h("a.rest", { href, tabindex: -1 }, `+${rest}`);
  return h(
    "td",
    null,
    h(
      "div.squares",
      null,
      attempts.slice(0, MAX_SQUARES).map((attempt) => square(attempt)),
      more,
    ),
  );
}

/** The grid is one stop for Tab. Arrow keys move within it. */
function moveInGrid(event) {
  const [from, row] = [event.target, event.target.closest("tr")];
  const inRow = [...row.querySelectorAll("a")];
  const inColumn = (next) =>
    next?.cells[from.closest("td, th").cellIndex].querySelector("a") ?? next?.querySelector("a");
  const to = {
    ArrowLeft: inRow[inRow.indexOf(from) - 1],
    ArrowRight: inRow[inRow.indexOf(from) + 1],
    ArrowUp: inColumn(row.previousElementSibling),
    ArrowDown: inColumn(row.nextElementSibling),
  }[event.key];
  if (!to || event.altKey || event.metaKey) return;
  event.preventDefault();
  to.focus();
}

/** The grid's rows, as `q` narrows them and `order` sorts them. */
function gridRows(suite, attempts, { q, order }) {
  const agents = suite.groups.map((group) => group.agent);
  const rows = [...Map.groupBy(attempts, (attempt) => attempt.task)]
    .map(([task, members]) => ({ task, cells: agents.map((agent) => members.filter((one) => one.agent === agent)) }))
    .sort((a, b) => naturally(a.task, b.task));
  const rank = ORDERS[Object.hasOwn(ORDERS, order) ? order : "Name"];
  return searched(rows, q, (row) => row.task)
    .map((row) => [rank(row), row])
    .sort((a, b) => a[0] - b[0])
    .map(([, row]) => row);
}

function gridList(parameters) {
  const suite = suiteOf(parameters);
  const attempts = data.attempts.filter((attempt) => attempt.suite === suite.name);
  return gridRows(suite, attempts, parameters).flatMap((row) => row.cells.flat().map((attempt) => listEntry(attempt)));
}

function taskGrid(suite, attempts) {
  const onfocusin = ({ target }) => {
    body.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
  };
  const [body, footer] = [h("tbody", { onkeydown: moveInGrid, onfocusin }), h("div")];
  const drawRow = ({ task, cells }) => {
    const name = h(
      "a",
      { href: link("attempts", { suite: suite.name, task }), tabindex: -1, "data-place": task },
      breakable(task),
    );
    return h("tr", null, h("th", { scope: "row" }, name), cells.map(gridCell));
  };
  let showMore;
  const onscroll = ({ target: box }) => box.scrollTop > box.scrollHeight - 1.5 * box.clientHeight && showMore();
  const draw = () => {
    const rows = gridRows(suite, attempts, route().parameters);
    const places = ({ task, cells }) => [task, ...cells.flat().map((attempt) => placeOf(attempt))];
    showMore = paged(body, null, rows, drawRow, { size: GRID_ROWS, places });
    setChildren(footer, !rows.length && h("p.empty", null, "No task matches this search."));
    body.querySelector("a")?.setAttribute("tabindex", 0);
  };
  const search = (q) => {
    remember({ q });
    draw();
  };
  const controls = h(
    "div.controls",
    null,
    searchBox("Find a task", route().parameters.q, search),
    switcher("Order of tasks", "order", Object.keys(ORDERS), "Name", draw),
  );
  const head = h(
    "tr",
    null,
    h("th", null, "Task"),
    suite.groups.map(({ agent }) => h("th", null, agentName(agent))),
  );
  const verdicts = distinct(attempts.map((attempt) => attempt.verdict)).filter((verdict) => verdict !== "scored");
  const legend = verdicts.map((verdict) => h("li", null, h("span.square", { "data-verdict": verdict }), verdict));
  if (attempts.some((attempt) => attempt.branch))
    legend.push(h("li", null, h("span.square.branched", { "data-verdict": "" }), "a branch, not in the pass rate"));
  return card(
    "Tasks",
    "Each square opens an attempt.",
    controls,
    h("div.scroll.tall", { onscroll }, h("table.grid", null, h("thead", null, head), body), footer),
    h("ul.legend", null, legend),
  );
}
