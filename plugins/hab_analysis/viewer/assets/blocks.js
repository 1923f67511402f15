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
const MAX_MARKS = 2000;
const AROUND_MATCH = 120;

/** Where `pattern` matches, as [start, end]. */
function matches(text, pattern) {
  const found = [];
  for (const each of pattern ? text.matchAll(new RegExp(pattern, `g${pattern.flags}`)) : []) {
    if (found.push([each.index, each.index + each[0].length]) === MAX_MARKS) break;
  }
  return found;
}

/** The text from `from` to `to`, with each of `hits` marked. */
function marked(text, hits, from = 0, to = text.length) {
  const parts = [];
  for (const [start, end] of hits) {
    parts.push(text.slice(from, start), h("mark", null, text.slice(start, end)));
    from = end;
  }
  return [parts, text.slice(from, to)];
}

/** The line of each hit, or as much of a long line as is near it. */
function excerpts(text, hits) {
  const spans = [];
  for (const hit of hits) {
    const [near, far] = [Math.max(0, hit[0] - AROUND_MATCH), hit[1] + AROUND_MATCH];
    const from = near + text.slice(near, hit[0]).lastIndexOf("\n") + 1;
    const to = hit[1] + text.slice(hit[1], far).split(/\r?\n/)[0].length;
    if (spans.length && from <= spans.at(-1).to + 2) spans.at(-1).to = to;
    else spans.push({ from, to, hits: [] });
    spans.at(-1).hits.push(hit);
  }
  const parts = spans.map(({ from, to, hits }, at) => [at > 0 && "\n", from > 0 && "… ", marked(text, hits, from, to)]);
  return [parts, spans.at(-1).to < text.length && " …"];
}

class BlockView {
  /** `urls` holds each image by its name. */
  constructor({ kind, title, text, failed, images = [] }, urls) {
    this.kind = kind;
    this.name = title ?? "";
    this.text = text.trimEnd();
    const [lines, characters] = FOLD[kind];
    this.head = this.text.slice(0, characters).split("\n").slice(0, lines).join("\n").replace(/\r$/, "");
    this.isLong = this.head.length < this.text.length;
    this.isOpen = false;
    this.pattern = null;
    this.isCapped = false;
    // How many matches are shown as excerpts while it is folded.
    this.foldedHits = MAX_MARKS;
    this.heading = { reasoning: "Reasoning", output: failed && "Error" }[kind];
    this.label = h("span.label");
    this.body = h("pre", { hidden: !this.text && images.length > 0 });
    this.button = h("button.fold", { onclick: () => this.toggle() });
    const figures = images.map((image) =>
      h(
        "figure",
        null,
        h("img", { src: urls[image], alt: "An image that the model was shown" }),
        h("figcaption.hint", null, image),
      ),
    );
    this.element = h(
      `div.block.${kind}.${failed ? "failed" : ""}`,
      null,
      (this.heading || this.name) && this.label,
      this.body,
      this.isLong && this.button,
      figures,
    );
    this.draw();
  }

  /** Fold or unfold. The match that the reader was looking at stays where it is on the screen. */
  toggle() {
    const marks = () => [...this.element.querySelectorAll("mark")];
    const held = marks().find((mark) => mark.matches(".current") && isInView(mark)) ?? marks().findLast(isInView);
    const at = marks().indexOf(held);
    holding(
      () => marks()[at],
      () => this.show({ isOpen: !this.isOpen }),
    );
    if (!held && !this.isOpen) this.element.scrollIntoView({ block: "nearest" });
    this.element.dispatchEvent(new Event("fold", { bubbles: true }));
  }

  holds(pattern) {
    return pattern.test(this.text) || pattern.test(this.name);
  }

  show({ isOpen = this.isOpen, pattern = this.pattern }) {
    if (pattern && !this.holds(pattern)) pattern = null;
    if (isOpen === this.isOpen && pattern === this.pattern) return;
    const current = pattern === this.pattern ? this.marks.findIndex((mark) => mark.matches(".current")) : -1;
    Object.assign(this, { isOpen, pattern });
    this.draw();
    this.marks[current]?.classList.add("current");
  }

  get marks() {
    return this.pattern ? [...this.element.querySelectorAll("mark")] : [];
  }

  draw() {
    const hits = matches(this.text, this.pattern);
    const end = this.isOpen ? this.text.length : this.head.length;
    const shown =
      hits.at(-1)?.[1] > end ? excerpts(this.text, hits.slice(0, this.foldedHits)) : marked(this.text, hits, 0, end);
    this.isCapped = hits.length === MAX_MARKS;
    setChildren(this.label, this.heading || marked(this.name, matches(this.name, this.pattern)));
    setChildren(this.body, this.text ? shown : h("span.hint", null, "(empty)"));
    this.element.classList.toggle("open", this.isOpen && this.isLong);
    this.button.setAttribute("aria-expanded", this.isOpen);
    this.button.textContent = this.isOpen ? "Fold" : `Show all ${count(this.text.length, "character")}`;
  }
}
