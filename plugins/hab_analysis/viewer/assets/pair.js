// Two attempts on one task side by side, opened where they diverge.

const SIDES = ["A", "B"];
const MAX_FOLDED_DIFFERENCES = 3;

/** The other attempts on the task, the most informative comparison first. */
function partnersOf(attempt) {
  const worth = (other) =>
    8 * (other.id === attempt.branch?.parent) +
    4 * (other.steps > 1) +
    2 * (other.verdict !== attempt.verdict && other.reward != null) +
    (other.agent === attempt.agent);
  const parent = data.byId.get(attempt.branch?.parent);
  const others = data.sorted.filter(
    (each) => each.task === attempt.task && each.suite === attempt.suite && each.id !== attempt.id,
  );
  return distinct([parent ?? [], others].flat()).sort((a, b) => worth(b) - worth(a));
}

/** Mark in each block what the other side's blocks of that kind lack. */
function markDifferences(sides) {
  sides.forEach((blocks, at) => {
    for (const block of blocks.filter((each) => each.kind !== "reasoning")) {
      const other = sides[1 - at]
        .filter((each) => each.kind === block.kind)
        .map((each) => each.text)
        .join("\n");
      block.foldedHits = MAX_FOLDED_DIFFERENCES;
      block.show({ pattern: differences(block.text, other, ["output", "prompt"].includes(block.kind)) });
    }
  });
}

/** Why a side has no steps to compare, if it has none. */
function noSteps(detail, letter) {
  if (detail.isUnreadable) return `${letter}'s steps cannot be read.`;
  return detail.threads.length ? null : `No steps of ${letter} were recorded.`;
}

/** The summary for two attempts that diverge at no step. */
function noDivergence(sides, rows) {
  if (!data.hasText || sides.some(({ detail }) => detail.isWithheld)) return "There are no steps to show.";
  const lacks = sides.map(({ detail }, at) => noSteps(detail, SIDES[at])).filter(Boolean);
  if (lacks.length) return lacks.join(" ");
  const [a, b] = sides;
  const steps = rows.some((row) => row.state === "differs") ? "Only replayed steps differ" : "They took the same steps";
  const areRead = sides.every(({ detail }) => !detail.hasAnswer || detail.answer != null);
  if (areRead && a.detail.answer !== b.detail.answer) return `${steps}, but their answers differ.`;
  return a.attempt.outcome === b.attempt.outcome ? `${steps}.` : `${steps}, but their verdicts differ.`;
}

class PairRow {
  /** A row whose sides did the same is one line until it is opened. `sides` are `{attempt, detail}`. */
  constructor({ steps, state }, number, sides) {
    Object.assign(this, { steps, state, number, sides, blocks: [], body: h("div.both") });
    const [a, b] = steps.map((step) => step?.number);
    const summary = () =>
      h(
        "summary",
        null,
        h("b", null, a === b ? `Step ${a}` : `Steps ${a} and ${b}`),
        gist(steps[0]),
        steps.some((step, at) => marksOn(sides[at].attempt, step.number).length) &&
          h("span.badge.neutral", null, "marked"),
        h("span.hint", null, state === "same" ? "the same" : "the same, worded differently"),
      );
    const ontoggle = () => {
      this.draw();
      this.element.dispatchEvent(new Event("fold", { bubbles: true }));
    };
    const shared = { tabindex: -1, id: `row-${number}`, "data-state": state };
    this.element =
      state === "differs"
        ? h("div.row", shared, this.body)
        : h("details.row", { ...shared, ontoggle }, summary(), this.body);
    if (state === "differs") this.draw();
  }

  draw() {
    if (this.body.firstChild) return;
    const halves = this.steps.map((step, at) => this.half(step, SIDES[at], this.sides[at]));
    markDifferences(halves.map((half) => half.blocks));
    this.blocks = halves.flatMap((half) => half.blocks);
    setChildren(
      this.body,
      halves.map((half) => half.element),
    );
  }

  half(step, letter, { attempt, detail }) {
    if (!step)
      return {
        blocks: [],
        element: h("p.step.absent", null, noSteps(detail, letter) ?? `${letter} has no such step.`),
      };
    const marks = stepMarks(attempt, step.number);
    const [inputs, outputs] = [eventViews(step.added, detail), blockViews(step.blocks, detail)];
    const title = h("a", { href: attemptLink(attempt, { step: step.number }) }, `${letter}, step ${step.number}`);
    const header = h("header", null, h("h3", null, title), stepBadges(attempt, detail, step.number), marks.button);
    const parts = [marks.element, inputs.parts, outputs.map((block) => block.element)];
    return { blocks: [...inputs.blocks, ...outputs], element: h("article.step", null, header, parts) };
  }
}

function answersRow(sides) {
  const blocks = sides.map(({ detail }) => [new BlockView({ kind: "output", text: detail.answer ?? "" }, {})]);
  markDifferences(blocks);
  const half = ({ attempt, detail }, at) => {
    const misses = detail.findings.filter((finding) => finding.kind === "miss");
    const missed = misses.map((f) =>
      h("a.seen", { style: causeColour(f.cause), href: attemptLink(attempt, { item: f.item }) }, f.item),
    );
    const header = h("header", null, h("h3", null, `${SIDES[at]}, the answer`), verdictBadge(attempt), missed);
    return h(
      "article.step",
      null,
      header,
      detail.answer == null ? h("p.hint", null, "There is none to show.") : blocks[at][0].element,
    );
  };
  return { blocks: blocks.flat(), element: h("div.row", { tabindex: -1 }, h("div.both", null, sides.map(half))) };
}

function sideHead(attempts, at) {
  const [attempt, other] = [attempts[at], attempts[1 - at]];
  const choices = distinct([attempt, ...partnersOf(other)]);
  const onchange = ({ target }) => go(pairLink(...attempts.with(at, choices[target.selectedIndex])));
  const options = choices.map((each) =>
    h("option", null, [each.agent, each.outcome, each.id.slice(0, 8)].join(" · ")),
  );
  return h(
    "div.side",
    null,
    h("a", { href: attemptLink(attempt) }, h("b", null, SIDES[at])),
    badges(attempt),
    h("select", { "aria-label": `Attempt ${SIDES[at]}`, onchange }, options),
  );
}

/** Before a branch's first own step, what differs is only drift, such as a time in an output. */
function divergenceOf(rows, attempts) {
  const from = attempts.map(
    (attempt, at) => (attempt.branch?.parent === attempts[1 - at].id && attempt.branch.step) || 0,
  );
  const isOwn = (row) => row.steps.every((step, at) => !step || step.number >= from[at]);
  return rows.find((row) => row.state === "differs" && isOwn(row));
}

async function pairView(ids, parameters) {
  const attempts = [findAttempt(ids[0]), findAttempt(ids[1])];
  const details = await Promise.all(attempts.map(loadDetail));
  const arrows = await listArrows(attempts);
  const sides = attempts.map((attempt, at) => ({ attempt, detail: details[at] }));
  const rows = aligned(details).map((row, at) => new PairRow(row, at + 1, sides));
  const divergence = details.every((detail) => detail.threads.length) ? divergenceOf(rows, attempts) : null;
  divergence?.element.prepend(h("p.parting", null, "They diverge here"));
  const all = [...rows, answersRow(sides)];

  const open = new Set(parameters.open?.split(","));
  const folds = () => all.flatMap((row, n) => row.blocks.map((block, at) => [`${n + 1}.${at}`, block]));
  const hasDraft = (row) => row.steps.some((step, at) => drafts.has(draftName(attempts[at], step?.number)));
  for (const row of rows.filter((each) => open.has(String(each.number)) || hasDraft(each)))
    (row.draw(), (row.element.open = true));
  for (const [name, block] of folds()) block.show({ isOpen: open.has(name) });
  const onfold = () =>
    remember({
      open: [
        ...rows.filter((row) => row.element.open).map((row) => row.number),
        ...folds()
          .filter(([, block]) => block.isOpen)
          .map(([name]) => name),
      ].join(),
    });

  const focus = (element) => {
    if (!element) return;
    remember({ row: all.findIndex((row) => row.element === element) + 1 });
    element.focus({ preventScroll: true });
    element.scrollIntoView();
  };
  const move = (by, among) => {
    const from = neighbour(
      all.map((row) => row.element),
      0,
    );
    const at = all.findIndex((row) => row.element === from);
    const isHere = from.contains(document.activeElement);
    focus((by > 0 ? all.slice(at + isHere) : all.slice(0, at).reverse()).find(among)?.element);
  };
  const [any, differing] = [() => true, (row) => row.state === "differs"];
  const where = distinct(
    divergence?.steps.map((step, at) => step && `step ${step.number} of ${SIDES[at]}`).filter(Boolean) ?? [],
  ).join(" and ");
  const facts = divergence
    ? [
        h(
          "a.text-link",
          { href: location.hash, onclick: inPlace(() => focus(divergence.element)) },
          `They diverge at ${where}`,
        ),
        ` · ${whole(rows.filter(differing).length)} of ${count(rows.length, "row")} differ`,
      ]
    : noDivergence(sides, rows);
  const problems = sides.flatMap(({ detail }, at) =>
    [...detail.warnings, ...detail.problems].map((text) => warning(`${SIDES[at]}: ${text}`)),
  );
  const heads = h("div.toolbar.both", null, sideHead(attempts, 0), sideHead(attempts, 1));
  return {
    title: `Two attempts at ${attempts[0].task}`,
    isFinished: true,
    content: [
      titleBar(
        breakable(distinct(attempts.map((attempt) => attempt.task)).join(" and ")),
        facts,
        h("div.controls", null, h("a.action", { href: pairLink(attempts[1], attempts[0]) }, "Swap"), arrows.element),
      ),
      problems,
      h(
        "div.steps",
        { onfold },
        heads,
        all.map((row) => row.element),
      ),
    ],
    keys: {
      ...arrows.keys,
      j: () => move(1, any),
      k: () => move(-1, any),
      n: () => move(1, differing),
      N: () => move(-1, differing),
      o: () => document.activeElement.closest("details.row")?.toggleAttribute("open"),
    },
    settle: () => focus((all[parameters.row - 1] ?? divergence)?.element),
  };
}
