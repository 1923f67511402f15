// One text of a step. A long one is folded, and enters the document only when it is unfolded.

// The lines and characters of each kind of text that show while it is folded.
const FOLD = {
  prompt: [3, 320],
  message: [14, 1600],
  reasoning: [6, 700],
  call: [10, 1200],
  output: [6, 700],
  note: [6, 700],
};
// How many matches a text marks at a time, as excerpts and otherwise. Going past the last one draws the next.
const MAX_EXCERPTS = 8;
const MAX_MARKS = 2000;

/** `urls` holds each image by its name. */
const imageFigure = (image, urls) =>
  h(
    "figure",
    null,
    h("img", { src: urls[image], alt: "An image that the model was shown" }),
    h("figcaption.hint", null, image),
  );

/** It has no element until `draw` is called, which shows the fields as they are then. */
class BlockView {
  isOpen = false;
  isHidden = false;
  // The search, its number of matches here, and which of those is the current one.
  pattern = null;
  nMatches = 0;
  current = null;
  // A finding's evidence, which is marked in place of the search.
  evidence = null;
  // A match that must be among those that are marked.
  #kept = 0;
  #drawn = [];

  /** `urls` holds each image by its name. */
  constructor({ kind, title = "", text, failed = false, images = [] }, urls) {
    Object.assign(this, { kind, title, text: text.trimEnd(), failed, images, urls });
    const [lines, characters] = FOLD[kind];
    this.head = this.text.slice(0, characters).split("\n").slice(0, lines).join("\n").replace(/\r$/, "");
    this.isLong = this.head.length < this.text.length;
  }

  search(pattern) {
    this.nMatches = countMatches(this.title, pattern) + countMatches(this.text, pattern);
    this.pattern = this.nMatches ? pattern : null;
    this.#kept = 0;
  }

  get marks() {
    return [...(this.element?.querySelectorAll("mark") ?? [])];
  }

  mark(number) {
    return this.element.querySelector(`mark[data-match="${number}"]`);
  }

  /** Fold or unfold. The match that the reader was looking at stays where it is on the screen. */
  toggle() {
    const current = this.mark(this.current);
    const held = current && isInView(current) ? current : this.marks.findLast(isInView);
    if (held) this.#kept = Number(held.dataset.match);
    this.isOpen = !this.isOpen;
    holding(
      () => held && this.mark(this.#kept),
      () => this.draw(),
    );
    if (!held && !this.isOpen) this.element.scrollIntoView({ block: "nearest" });
    this.element.dispatchEvent(new Event("fold", { bubbles: true }));
  }

  draw() {
    this.element ??= this.#frame();
    this.element.hidden = this.isHidden && !this.evidence;
    const state = [this.current, this.isOpen, this.evidence ?? this.pattern];
    if (state.some((each, at) => each !== this.#drawn[at])) {
      if (this.current !== this.#drawn[0]) this.#kept = this.current ?? this.#kept;
      this.#drawn = state;
      this.#fill(this.evidence ?? this.pattern, this.evidence ? 0 : this.#kept);
    }
    return this.element;
  }

  #frame() {
    this.label = h("span.label");
    this.body = h("pre", { hidden: !this.text && this.images.length > 0 });
    this.button = h("button.fold", { onclick: () => this.toggle() });
    this.heading = { reasoning: "Reasoning", output: this.failed && "Error" }[this.kind];
    return h(
      `div.block.${this.kind}.${this.failed ? "failed" : ""}`,
      null,
      (this.heading || this.title) && this.label,
      this.body,
      this.isLong && this.button,
      this.images.map((image) => imageFigure(image, this.urls)),
    );
  }

  #fill(pattern, kept) {
    const { title, text, head, isOpen } = this;
    const inTitle = matches(title, pattern, 0, [0, Infinity]);
    const nInText = countMatches(text, pattern);
    const isExcerpted = !isOpen && countMatches(head, pattern) < nInText;
    const most = isExcerpted ? MAX_EXCERPTS : MAX_MARKS;
    const from = inTitle.length + most * Math.floor(Math.max(0, kept - inTitle.length) / most);
    const hits = matches(text, pattern, inTitle.length, [from, from + most - 1]);
    const shown = isExcerpted ? excerpts(text, hits) : marked(text, hits, 0, isOpen ? text.length : head.length);
    setChildren(this.label, this.heading || marked(title, inTitle));
    setChildren(this.body, text ? shown : h("span.hint", null, "(empty)"));
    this.mark(this.current)?.classList.add("current");
    this.element.classList.toggle("open", isOpen && this.isLong);
    this.body.classList.toggle("folded", this.isLong && !isOpen && !isExcerpted);
    const others = nInText > hits.length ? `, with ${count(nInText - hits.length, "more match", "more matches")}` : "";
    this.button.setAttribute("aria-expanded", isOpen);
    this.button.textContent = isOpen ? "Fold" : `Show all ${count(text.length, "character")}${others}`;
  }
}
