// Two attempts on one task side by side, opened where they diverge.

const SIDES = ["A", "B"];

const pairKey = (a, b) => `${a.id}+${b.id}`;
const hasPair = (a, b) => data.served || [pairKey(a, b), pairKey(b, a)].some((key) => byId(`pair-${key}`));

/** Both attempts' details, and their difference if the page has it. A file holds each pair in one order only. */
async function loadPair([a, b]) {
  const isSwapped = !data.served && !byId(`pair-${pairKey(a, b)}`);
  const part = hasPair(a, b) && (await loadPart("pair", isSwapped ? pairKey(b, a) : pairKey(a, b)));
  if (!part?.rows) return {};
  const ordered = (both) => (isSwapped ? both.toReversed() : both);
  const { summary, answers, items, noSteps, states } = part.wording[Number(isSwapped)];
  const details = part.details ?? (await Promise.all([a, b].map(loadDetail)));
  const diff = {
    ...part,
    summary,
    states,
    answerSummary: answers,
    noSteps: ordered(noSteps),
    items: part.items.map(([having, at], n) => ({
      ...ordered(details)[having[0]].findings[at],
      remark: items[n],
      isShared: having.length > 1,
    })),
    rows: part.rows.map((row) => ({ ...row, steps: ordered(row.steps), blocks: ordered(row.blocks) })),
    answers: ordered(part.answers),
  };
  const sides = [a, b].map((attempt, at) => {
    const side = { attempt, detail: details[at], steps: stepsOf(details[at]), names: callNames(details[at]) };
    return { ...side, own: ownFindings(side, ordered(part.findings)[at]) };
  });
  return { diff, sides };
}

/** By its first step, what tells each of several conversations from the others. */
const callNames = ({ threads }) =>
  new Map(threads.length > 1 ? threads.map(({ steps, label }) => [steps[0].number, label]) : []);

const callName = ({ names }, { number }) => names.get(number) && h("span.call-name", null, names.get(number));

/** A step's input, reply and results, in the order of diff/sides.py. */
function stepBlocks(step, { detail, steps }) {
  const { events, unanswered } = detail;
  const inputs = (indexes) =>
    indexes.flatMap((at) => events[at].blocks.map((block) => ({ ...block, role: events[at].role })));
  const own = step.blocks.map((block) => ({ ...events[block.event]?.blocks[0], ...block }));
  return [...inputs(step.added), ...own, ...inputs(step === steps.at(-1) ? unanswered : [])];
}

class PairRow {
  /** A row whose sides did the same is one line until it is opened, above any of its lines that name an item. */
  constructor(row, number, sides, diff) {
    const steps = row.steps.map((step, at) => sides[at].steps[step - 1]);
    Object.assign(this, { steps, marks: row.blocks, state: row.state, number, sides, diff, blocks: [] });
    const numbers = distinct(row.steps.filter(Boolean));
    this.name = `${numbers.length > 1 ? "Steps" : "Step"} ${numbers.join(" and ")}`;
    this.body = h("div.both.level");
    const shared = { tabindex: -1, id: `row-${number}`, "data-state": row.state };
    if (row.state === "differs") {
      this.element = h("div.row", shared, this.body);
      this.draw();
      return;
    }
    const summary = h(
      "summary",
      null,
      h("b", null, this.name),
      callName(sides[0], steps[0]),
      gist(steps[0]),
      row.steps.some((step, at) => marksOn(sides[at].attempt, step).length) && h("span.badge.neutral", null, "marked"),
      h("span.hint", null, diff.states[row.state]),
    );
    const ontoggle = () => {
      this.draw();
      this.element.dispatchEvent(new Event("fold", { bubbles: true }));
    };
    this.element = h("details.row", { ...shared, ontoggle }, summary, this.body);
  }

  /** What a closed row still shows. */
  namedLines() {
    if (this.state === "differs") return null;
    const lines = this.steps.flatMap((step, at) =>
      stepBlocks(step, this.sides[at]).flatMap(({ text }, n) =>
        this.marks[at][n].mentions ? new DiffText(text, this.marks[at][n], this.diff.items).namedLines() : [],
      ),
    );
    const once = new Map(lines.map((line) => [`${line.dataset.line} ${line.textContent}`, line]));
    return once.size > 0 && h("div.lines.kept", null, [...once.values()]);
  }

  draw() {
    if (this.body.firstChild) return;
    const [a, b] = this.steps.map((step, at) => this.diffBlocks(step, at));
    this.blocks.push(...a, ...b);
    setChildren(this.body, this.half(0, a), this.half(1, b));
    this.body.style.setProperty("--rows", levelBlocks(a, b));
  }

  diffBlocks(step, at) {
    const side = this.sides[at];
    const make = (block, n) => new DiffBlock(block, this.marks[at][n], this.diff.items, side.detail.images);
    return step ? stepBlocks(step, side).map(make) : [];
  }

  half(at, blocks) {
    const step = this.steps[at];
    if (!step) return h("p.step.absent", null, this.diff.noSteps[at] ?? `${SIDES[at]} has no such step.`);
    const { attempt, detail } = this.sides[at];
    const marks = stepMarks(attempt, step.number);
    const title = h("a", { href: attemptLink(attempt, { step: step.number }) }, `${SIDES[at]}, step ${step.number}`);
    const labels = [helperBadge(step), stepBadges(attempt, detail, step.number)];
    const header = h("header", null, h("h3", null, title), labels, marks.button);
    return h(
      "article.step",
      null,
      h("div.about-step", null, header, callName(this.sides[at], step), marks.element),
      blocks.map((block) => block.element),
    );
  }
}

function sideHead(attempts, at, note) {
  const [attempt, other] = [attempts[at], attempts[1 - at]];
  const isOffered = (each) => each.task === other.task && each.suite === other.suite && each.id !== other.id;
  const parent = data.byId.get(other.branch?.parent) ?? [];
  const choices = distinct([attempt, parent, data.sorted.filter(isOffered)].flat());
  const onchange = ({ target }) => go(pairLink(...attempts.with(at, choices[target.selectedIndex])));
  const option = (each) => {
    const parts = [each.agent, each.outcome, each.id.slice(0, 8), !hasPair(each, other) && "not in this file"];
    return h("option", null, parts.filter(Boolean).join(" · "));
  };
  return h(
    "div.side",
    null,
    h("a", { href: attemptLink(attempt) }, h("b", null, SIDES[at])),
    badges(attempt),
    h("select", { "aria-label": `Attempt ${SIDES[at]}`, onchange }, choices.map(option)),
    note,
  );
}

/** Why there is no difference to show. */
function noPair(attempts) {
  if (!attempts.every(hasSteps)) return "There are no steps to show.";
  const ids = attempts.map((attempt) => attempt.id.slice(0, 8)).join(" ");
  return `This file does not hold this pair. To see it, open the run with hab view, or run: hab show RUN ${ids}`;
}

/** Rows and texts open as the address says, and the address follows them. Returns the handler for a change. */
function keepFolds(rows, all, open) {
  const folds = () => all.flatMap((row) => row.blocks.map((block, at) => [`${row.number}.${at}`, block]));
  const hasDraft = (row) => row.steps.some((step, at) => drafts.has(draftName(row.sides[at].attempt, step?.number)));
  const closable = rows.filter((row) => row.state !== "differs");
  for (const row of closable.filter((each) => open.has(String(each.number)) || hasDraft(each))) {
    row.draw();
    row.element.open = true;
  }
  for (const [name, block] of folds()) block.show(open.has(name));
  return () => {
    const texts = folds().filter(([, block]) => block.isOpen);
    const numbers = closable.filter((row) => row.element.open).map((row) => row.number);
    remember({ open: [...numbers, ...texts.map(([name]) => name)].join() });
  };
}

async function pairView(ids, parameters) {
  const attempts = [findAttempt(ids[0]), findAttempt(ids[1])];
  const [{ diff, sides }, arrows] = await Promise.all([loadPair(attempts), listArrows(attempts)]);
  const frame = (facts, ...content) => ({
    title: `Two attempts at ${attempts[0].task}`,
    isFinished: true,
    keys: arrows.keys,
    content: [
      titleBar(
        breakable(distinct(attempts.map((attempt) => attempt.task)).join(" and ")),
        facts,
        h("div.controls", null, h("a.action", { href: pairLink(attempts[1], attempts[0]) }, "Swap"), arrows.element),
      ),
      content,
    ],
  });
  const heads = (note) =>
    h(
      "div.toolbar.both",
      null,
      SIDES.map((_, at) => sideHead(attempts, at, note?.(at))),
    );
  if (!diff) return frame(noPair(attempts), h("div.steps", null, heads()));

  const focus = (row) => {
    if (!row) return;
    remember({ row: String(row.number) });
    row.element.focus({ preventScroll: true });
    row.element.scrollIntoView();
  };
  // The answers are row 0.
  const linkToRow = (number, text) => {
    const href = pairLink(...attempts, { row: String(number) });
    return h("a.text-link", { href, onclick: inPlace(() => focus(all[number])) }, text);
  };
  const rows = diff.rows.map((row, at) => new PairRow(row, at + 1, sides, diff));
  const rowLink = (at) => linkToRow(at + 1, rows[at].name.toLowerCase());
  const all = [answersRow(sides, diff, rowLink), ...rows];
  const parting = rows[diff.parting];
  const outcomes = h("span.hint", null, attempts.map((each, at) => `${SIDES[at]}: ${each.outcome}`).join(", "));
  parting?.element.prepend(h("p.parting", null, "They diverge here", outcomes));
  const onfold = keepFolds(rows, all, new Set(parameters.open?.split(",")));

  const move = (by, among) => {
    const elements = all.map((row) => row.element);
    const from = neighbour(elements, 0);
    const at = elements.indexOf(from);
    focus((by > 0 ? all.slice(at + from.contains(document.activeElement)) : all.slice(0, at).reverse()).find(among));
  };
  const [any, differing] = [() => true, (row) => row === all[0] || row.state === "differs"];
  const problems = sides.flatMap(({ detail }, at) =>
    [...detail.warnings, ...detail.problems].map((text) => warning(`${SIDES[at]}: ${text}`)),
  );
  const steps = h(
    "div.steps.paired",
    { onfold },
    heads((at) => ownSummary(sides[at].own, (text) => linkToRow(0, text), rowLink)),
    all.map((row) => [row.element, row.namedLines?.()]),
  );
  return {
    ...frame(parting ? [linkToRow(parting.number, diff.summary)] : diff.summary, problems, steps),
    keys: {
      ...arrows.keys,
      j: () => move(1, any),
      k: () => move(-1, any),
      n: () => move(1, differing),
      N: () => move(-1, differing),
      m: () => move(1, (row) => sides.some(({ own }) => own.some((f) => f.mayDecide && f.row === row.number - 1))),
      o: () => document.activeElement.closest("details.row")?.toggleAttribute("open"),
    },
    position() {
      const row = all.find(({ element }) => element.getBoundingClientRect().bottom > 0) ?? all[0];
      return [row.number, row.element.getBoundingClientRect().top];
    },
    returnTo([number, top]) {
      // A row's height is a guess until it is laid out.
      for (const { element } of all.slice(Math.max(number - 10, 0), number + 10))
        element.style.contentVisibility = "visible";
      scrollBy(0, all[number].element.getBoundingClientRect().top - top);
    },
    settle: () => focus(all[parameters.row] ?? parting),
  };
}
