// The cards of a trajectory: one for each step, and one for each new input that a step was shown.

const blockViews = (blocks, detail) =>
  blocks.map(({ event, ...extra }) => new BlockView({ ...detail.events[event]?.blocks[0], ...extra }, detail.images));

/** Events as a column of texts, each under its role. */
function eventViews(indexes, detail) {
  const events = indexes.map((index) => detail.events[index]);
  const blocks = events.map((event) => blockViews(event.blocks, detail));
  const parts = events.map(({ role }, at) => [h("h4", null, role), blocks[at].map((block) => block.element)]);
  return { blocks: blocks.flat(), parts };
}

class Card {
  /** `thread` is the number of its conversation in the tree, and `step` that of the call that it belongs to. */
  constructor(thread, step, blocks, element) {
    Object.assign(this, { thread, step, blocks, element, hasMiss: false, isStep: false, fits: true });
  }

  /** Hide the kinds of block in `without`, and note whether the card is wanted and holds `pattern`. */
  filter({ pattern, without, only }) {
    for (const block of this.blocks) {
      block.element.hidden = without.has({ prompt: "message", note: "output" }[block.kind] ?? block.kind);
      block.show({ pattern: block.element.hidden ? null : pattern });
    }
    const hasError = this.blocks.some((block) => block.element.matches(".failed"));
    const wanted = { All: true, Misses: this.hasMiss, Errors: hasError }[only];
    const matches = this.blocks.some((block) => !block.element.hidden && (!pattern || block.pattern));
    this.fits = wanted && (matches || !(pattern || this.blocks.length));
  }
}

/** A card for each message that is new to a step, or one for all that a rewritten history brought. */
function inputCards(thread, { number, rewritten, added }, detail) {
  if (rewritten) {
    const { blocks, parts } = eventViews(added, detail);
    const note = h("p.hint", null, rewritten, added.length > 0 && " These items were new:");
    return [new Card(thread, number, blocks, h("article.step.rewrite", { tabindex: -1 }, note, parts))];
  }
  return added.map((index) => {
    const blocks = blockViews(detail.events[index].blocks, detail);
    const header = h("header", null, h("h3", null, detail.events[index].role));
    const parts = blocks.map((block) => block.element);
    return new Card(thread, number, blocks, h("article.step", { tabindex: -1 }, header, parts));
  });
}

/** Exactly what a step was shown, drawn when the reader first asks for it. */
function shownView(step, detail, isOpen) {
  const [conversation, length] = step.shown;
  const { tools, events } = detail.histories[conversation];
  const body = h("div.history");
  const draw = () =>
    setChildren(
      body,
      h("p.hint", null, tools.length ? `Tools: ${tools.join(", ")}` : "No tools"),
      step.nMasked > 0 &&
        warning(`It was not shown ${whole(step.nMasked)} of these results. The text that replaced them is unknown.`),
      eventViews(events.slice(0, length), detail).parts,
    );
  const ontoggle = ({ target }) => {
    if (target.open && !body.firstChild) draw();
    target.dispatchEvent(new Event("fold", { bubbles: true }));
  };
  const summary = h("summary", null, `What this step was shown (${count(length, "item")})`);
  return h("details.shown", { ontoggle, open: isOpen, "data-step": step.number }, summary, body);
}

/** `title` is the step's link, and `misses` are buttons for the missed items whose evidence step this is. */
function stepCard(thread, step, attempt, detail, title, misses, shown) {
  const marks = stepMarks(attempt, step.number);
  const blocks = blockViews(step.blocks, detail);
  const element = h(
    "article.step",
    { tabindex: -1, id: `step-${step.number}` },
    h(
      "header",
      null,
      h("h3", null, title),
      helperBadge(step),
      stepBadges(attempt, detail, step.number),
      answerBadge(detail, step.number),
      misses,
      h("span.hint", null, step.facts.join(" · ")),
      marks.button,
    ),
    marks.element,
    shown,
    blocks.map((block) => block.element),
    changesView(detail, step.number),
  );
  return Object.assign(new Card(thread, step.number, blocks, element), {
    isStep: true,
    hasMiss: misses.length > 0 || detail.label?.step === step.number,
    mark: marks.edit,
  });
}

/** Where a finding's evidence is, or else its item: the longest match, in the first of `cards` that has it. */
function locate(finding, cards) {
  const words = finding.evidence.match(/[\p{L}\p{N}]+/gu)?.slice(0, 40) ?? [];
  const phrases = [40, 12, 5].map((most) => words.slice(0, most).join("[^\\p{L}\\p{N}]{1,200}"));
  const isInput = ({ block }) => ["output", "prompt"].includes(block.kind);
  const places = cards.flatMap((card) => card.blocks.map((block) => ({ card, block })));
  places.sort((a, b) => isInput(b) - isInput(a));
  for (const source of [...phrases, literally(finding.item)].filter(Boolean)) {
    const pattern = new RegExp(source, "iu");
    const place = places.find(({ block }) => pattern.test(block.text));
    if (place) return { ...place, pattern };
  }
  return null;
}
