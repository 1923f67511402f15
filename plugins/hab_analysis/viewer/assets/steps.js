// The cards of a trajectory: one for each step, and one for each new input that a step was shown.

const blockViews = (blocks, detail) =>
  blocks.map(({ event, ...extra }) => new BlockView({ ...detail.events[event]?.blocks[0], ...extra }, detail.images));
const drawn = (blocks) => blocks.map((block) => block.draw());

/** Events as a column of texts, each under its role. */
function eventViews(indexes, detail) {
  const events = indexes.map((index) => detail.events[index]);
  const blocks = events.map((event) => blockViews(event.blocks, detail));
  const parts = () => events.map(({ role }, at) => [h("h4", null, role), drawn(blocks[at])]);
  return { blocks: blocks.flat(), parts };
}

/** Its element is empty until it is drawn. */
class Card {
  fits = true;
  hasMiss = false;
  isStep = false;

  /** `thread` is its conversation in the tree, `step` the number of its call, and `parts()` makes its contents. */
  constructor(thread, step, blocks, parts) {
    Object.assign(this, { thread, step, blocks, parts, element: h("article.step", { tabindex: -1 }) });
  }

  draw() {
    if (this.element.firstChild) drawn(this.blocks);
    else setChildren(this.element, this.parts());
  }

  /** A note that is being written stays, and so does the focus. */
  erase() {
    if (!this.element.querySelector("textarea, :focus")) this.element.replaceChildren();
  }

  /** Hide the kinds of block in `without`, count the matches of `pattern`, and note whether the card is wanted. */
  filter({ pattern, without, only }) {
    const wanted = { All: true, Misses: this.hasMiss, Errors: this.blocks.some((block) => block.failed) }[only];
    for (const block of this.blocks) {
      block.isHidden = without.has({ prompt: "message", note: "output" }[block.kind] ?? block.kind);
      block.search(wanted && !block.isHidden ? pattern : null);
    }
    const matches = this.blocks.some((block) => !block.isHidden && (!pattern || block.nMatches));
    this.fits = wanted && (matches || !(pattern || this.blocks.length));
  }
}

/** Which call a card belongs to. It shows when a search mixes the cards of several. */
const callCaption = (thread, detail) => detail.threads.length > 1 && h("p.caption", null, threadName(thread));

/** A card for each message that is new to a step, or one for all that a rewritten history brought. */
function inputCards(thread, { number, rewritten, added }, detail, reader) {
  const toStep = () => h("span.hint", null, reader.stepLink(number, `input of step ${number}`));
  const header = (role) => [
    h("header", null, role && h("h3", null, role), number && toStep()),
    number && callCaption(thread, detail),
  ];
  if (rewritten) {
    const { blocks, parts } = eventViews(added, detail);
    const note = () => h("p.hint", null, rewritten, added.length > 0 && " These items were new:");
    const card = new Card(thread?.number, number, blocks, () => [header(null), note(), parts()]);
    card.element.classList.add("rewrite");
    return [card];
  }
  return added.map((index) => {
    const blocks = blockViews(detail.events[index].blocks, detail);
    return new Card(thread?.number, number, blocks, () => [header(detail.events[index].role), drawn(blocks)]);
  });
}

/** Exactly what a step was shown, drawn when the reader first asks for it. `opened` holds the open ones' steps. */
function shownView(step, detail, opened) {
  const [conversation, length] = step.shown;
  const { tools, events } = detail.histories[conversation];
  const body = h("div.history");
  const draw = () =>
    setChildren(
      body,
      h("p.hint", null, tools.length ? `Tools: ${tools.join(", ")}` : "No tools"),
      step.nMasked > 0 &&
        warning(`It was not shown ${whole(step.nMasked)} of these results. The text that replaced them is unknown.`),
      eventViews(events.slice(0, length), detail).parts(),
    );
  const ontoggle = ({ target }) => {
    opened[target.open ? "add" : "delete"](step.number);
    if (target.open && !body.firstChild) draw();
    target.dispatchEvent(new Event("fold", { bubbles: true }));
  };
  if (opened.has(step.number)) draw();
  const summary = h("summary", null, `What this step was shown (${count(length, "item")})`);
  return h("details.shown", { ontoggle, open: opened.has(step.number) }, summary, body);
}

/** `reader` gives the step's link, the misses whose evidence step this is, and which histories are open. */
function stepCard(thread, step, attempt, detail, reader) {
  const { number } = step;
  const blocks = blockViews(step.blocks, detail);
  const misses = reader.misses.filter((finding) => finding.step === number);
  const missButton = (finding) =>
    h("button.seen", { style: causeColour(finding.cause), onclick: () => reader.open(finding) }, finding.item);
  const card = new Card(thread.number, number, blocks, () => {
    const marks = stepMarks(attempt, number);
    card.mark = marks.edit;
    const header = h(
      "header",
      null,
      h("h3", null, reader.stepLink(number, `Step ${number}`)),
      helperBadge(step),
      stepBadges(attempt, detail, number),
      answerBadge(detail, number),
      misses.map(missButton),
      h("span.hint", null, step.facts.join(" · ")),
      marks.button,
    );
    const history = shownView(step, detail, reader.openHistories);
    return [header, callCaption(thread, detail), marks.element, history, drawn(blocks), changesView(detail, number)];
  });
  card.element.id = `step-${number}`;
  return Object.assign(card, { isStep: true, hasMiss: misses.length > 0 || detail.label?.step === number });
}

/** Where a finding's evidence is, or else its item: the longest match, in the first of `cards` that has it. */
function locate(finding, cards) {
  // A suite may put a quotation in marks of its own, so it counts from its first word to its last.
  const quoted = finding.evidence.replace(new RegExp(SPACE, "gi"), " ");
  const words = wordsOf(quoted.match(/[\p{L}\p{N}](.*[\p{L}\p{N}])?/su)?.[0] ?? "");
  const isInput = ({ block }) => ["output", "prompt"].includes(block.kind);
  const places = cards.flatMap((card) => card.blocks.map((block) => ({ card, block })));
  places.sort((a, b) => isInput(b) - isInput(a));
  const phrases = [...[40, 12, 5].map((most) => words.slice(0, most)), wordsOf(finding.item)];
  for (const pattern of phrases.filter((each) => each.length).map(phrasePattern)) {
    const place = places.find(({ block }) => block.text.search(pattern) >= 0);
    if (place) return { ...place, pattern };
  }
  return null;
}
