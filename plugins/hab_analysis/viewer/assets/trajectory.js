// One attempt: its steps on the left, and its misses beside them.

// A page without text is given only an attempt's findings and figures.
const NO_TEXT = Object.fromEntries(
  [
    "warnings",
    "problems",
    "threads",
    "unanswered",
    "events",
    "tools",
    "reference",
    "exchanges",
    "searchNotes",
    "criteria",
  ].map((name) => [name, []]),
);
const loadDetail = async (attempt) => ({ ...NO_TEXT, ...(await loadPart("attempt", attempt.id)) });
const stepsOf = (detail) => detail.threads.flatMap((thread) => thread.steps).sort((a, b) => a.number - b.number);

/** A step in one line: its calls, or else what it said. */
function gist(step) {
  const calls = step.blocks.filter((block) => block.kind === "call");
  const texts = (calls.length ? calls : step.blocks.filter((block) => block.kind === "message")).map(
    (block) => block.text,
  );
  const text = texts.join("; ").replace(/\s+/g, " ");
  // The end stays in view, since that is often where two commands differ.
  const cut = text.length > 60 ? text.length - 16 : text.length;
  return h("span.gist", null, h("span", null, text.slice(0, Math.min(cut, 300))), h("span", null, text.slice(cut)));
}

function findAttempt(id) {
  const attempt = id && [...data.byId.values()].find((each) => encodeURIComponent(each.id).startsWith(id));
  if (!attempt) throw new Error("These runs have no such attempt.");
  return attempt;
}

function attemptFacts(attempt) {
  const facts = [attempt.effort, ...attempt.remarks.map(phrase), attempt.id.slice(0, 8)];
  return [agentName(attempt.agent), ["", ...facts].join(" · ")];
}

async function attemptTitle(attempt, detail) {
  const arrows = await listArrows([attempt]);
  const partner = data.byId.get(detail?.partner);
  const beside =
    partner &&
    h(
      "a.action",
      { href: pairLink(attempt, partner), title: "Beside another attempt on this task (s)" },
      "Side by side",
    );
  const element = titleBar(
    [breakable(attempt.task), " ", badges(attempt)],
    attemptFacts(attempt),
    h("div.controls", null, beside, arrows.element),
  );
  return { element, keys: { ...arrows.keys, s: () => beside?.click() } };
}

async function trajectoryView([id], parameters) {
  const attempt = findAttempt(id);
  let detail;
  try {
    detail = await loadDetail(attempt);
  } catch (error) {
    const title = await attemptTitle(attempt);
    return { title: attempt.task, content: [title.element, warning(error.message)], keys: title.keys };
  }
  const title = await attemptTitle(attempt, detail);
  if (!route().path.endsWith(id)) return null; // The reader has gone elsewhere meanwhile.
  const view = new Reader(attempt, detail, parameters);
  return {
    title: attempt.task,
    isFinished: true,
    content: [title.element, [...detail.warnings, ...detail.problems].map(warning), view.element],
    keys: { ...title.keys, ...view.keys },
    settle: () => view.settle(parameters),
    position: () => view.column.position(),
    returnTo: (position) => view.column.returnTo(position),
  };
}
