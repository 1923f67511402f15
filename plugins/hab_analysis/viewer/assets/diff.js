// One side of a difference between two texts. The difference is found in Python: see pair_data.py for its form.

const linesIn = (runs = []) => runs.flatMap(([first, length]) => Array.from({ length }, (_, n) => first + n));

/** The characters from `from` to `to`, in runs that have the same flag. */
function flaggedRuns(flags, from, to, draw) {
  const parts = [];
  for (let start = from, end = from; start < to; start = end) {
    while (end < to && flags[end] === flags[start]) end++;
    parts.push(draw(flags[start], start, end));
  }
  return parts;
}

class DiffText {
  /** `items` are the findings that `marks.mentions` refer to, each with a `remark`. */
  constructor(text, marks, items) {
    const lines = text.split("\n");
    while (lines.length && !/[^ \t\r]/.test(lines.at(-1))) lines.pop();
    Object.assign(this, { lines, items, words: {}, cut: {}, mentions: {}, ...marks });
    this.shown = linesIn(marks.shown);
    this.changed = new Set(linesIn(marks.changed));
    this.moved = new Set(linesIn(marks.moved));
    this.isLong = this.shown.length < lines.length || Boolean(marks.cut);
  }

  line(at, isWhole) {
    // Python counts characters, where a string's indexes count UTF-16 units.
    const characters = Array.from(this.lines[at]);
    const [words, mentions] = [this.words[at], this.mentions[at] ?? []];
    const length = characters.length - (characters.at(-1) === "\r" && words?.at(-1)?.[1] !== characters.length);
    const [from, to] = (!isWhole && this.cut[at]) || [0, length];
    const state = this.moved.has(at) ? "moved" : this.changed.has(at) ? "changed" : "";
    const [isMarked, kinds] = [new Uint8Array(length), new Array(length).fill("")];
    for (const span of words ?? (state ? [[0, length]] : [])) isMarked.fill(1, ...span);
    for (const [start, end, item] of mentions) kinds.fill(this.items[item].kind, start, end);
    const piece = (kind, start, end, text = characters.slice(start, end).join("")) =>
      kind ? h("b.named", { "data-kind": kind }, text) : text;
    const parts = flaggedRuns(isMarked, from, Math.min(to, length), (marked, start, end) => {
      const pieces = flaggedRuns(kinds, start, end, piece);
      return marked ? h(words ? "mark" : "mark.whole", null, pieces) : pieces;
    });
    const remarks = distinct(mentions.map((mention) => this.remark(characters, mention)));
    if (state === "moved") remarks.push("moved");
    const attributes = { "data-line": at + 1, "data-remark": remarks.join(", ") || null };
    return h(`div.line.${state}`, attributes, from > 0 && "… ", parts, to < length && " …");
  }

  /** A finding's evidence does not say which item it is about. */
  remark(characters, [start, end, at]) {
    const { item, remark } = this.items[at];
    return characters.slice(start, end).join("").toLowerCase() === item.toLowerCase() ? remark : `${item}: ${remark}`;
  }

  /** All its lines, or those that show while it is folded, with a button in each gap. */
  draw(isOpen, unfold) {
    if (!this.lines.length) return h("span.hint", null, "(empty)");
    if (isOpen) return this.lines.map((_, at) => this.line(at, true));
    let next = 0;
    return [...this.shown, this.lines.length].map((at) => {
      const hidden = linesIn([[next, at - next]]);
      const nChanged = hidden.filter((line) => this.changed.has(line)).length;
      const text = `… ${count(hidden.length, "line")}${nChanged ? `, ${whole(nChanged)} changed` : ""}`;
      next = at + 1;
      return [
        hidden.length > 0 && h("button.gap", { tabindex: -1, onclick: () => unfold(hidden[0]) }, text),
        at < this.lines.length && this.line(at, false),
      ];
    });
  }

  /** Only the lines that name an item. */
  namedLines() {
    return Object.keys(this.mentions).map((at) => this.line(Number(at), true));
  }
}

class DiffBlock {
  /** `urls` holds each image by its name. */
  constructor({ kind, role, title, text, failed, images = [] }, marks, items, urls) {
    this.text = new DiffText(text, marks, items);
    this.body = h("div.lines", { hidden: !text && images.length > 0 });
    this.button = h("button.fold", { onclick: () => this.toggle() });
    const label = role ? capital(role) : ({ reasoning: "Reasoning", message: "Reply" }[kind] ?? title);
    const name = [label, failed && "Error"].filter(Boolean).join(", ") || (marks.isRelabelled && "Output");
    const figure = (image) =>
      h(
        "figure",
        null,
        h("img", { src: urls[image], alt: "An image that the model was shown" }),
        h("figcaption.hint", null, image),
      );
    this.element = h(
      `div.block.${kind}.${failed ? "failed" : ""}`,
      null,
      name && h("span.label", null, marks.isRelabelled ? h("mark", null, name) : name),
      this.body,
      this.text.isLong && this.button,
      images.map(figure),
    );
    this.show(false);
  }

  show(isOpen) {
    if (isOpen === this.isOpen) return;
    this.isOpen = isOpen;
    setChildren(
      this.body,
      this.text.draw(isOpen, (line) => this.toggle(line)),
    );
    this.element.classList.toggle("open", isOpen);
    this.button.setAttribute("aria-expanded", isOpen);
    this.button.textContent = isOpen ? "Fold" : `Show all ${count(this.text.lines.length, "line")}`;
  }

  /** Fold or unfold. The gap that hid `line` opens where it is on the screen. */
  toggle(line) {
    const above = () => this.body.querySelector(`[data-line="${line}"]`) ?? this.body;
    const top = above().getBoundingClientRect().top;
    this.show(!this.isOpen);
    if (this.isOpen) scrollBy(0, above().getBoundingClientRect().top - top);
    else this.element.scrollIntoView({ block: "nearest" });
    this.element.dispatchEvent(new Event("fold", { bubbles: true }));
  }
}
