// One side of a difference between two texts. The difference is found in Python: see pair_data.py for its form.

const linesIn = (runs = []) => runs.flatMap(([first, length]) => Array.from({ length }, (_, n) => first + n));

/** Python counts characters, where a string's indexes count UTF-16 units. */
function inUnits(line, spans) {
  if (!spans || !/[\u{10000}-\u{10ffff}]/u.test(line)) return spans;
  const starts = [0];
  for (const character of line) starts.push(starts.at(-1) + character.length);
  return spans.map(([start, end, ...rest]) => [starts[start], starts[end], ...rest]);
}

/** The positions from `from` to `to`, drawn as `inside(start, end, ...)` in each of `spans` and `outside` between. */
function alongSpans(spans, from, to, inside, outside) {
  const parts = [];
  for (const [first, last, ...rest] of spans) {
    const [start, end] = [Math.max(first, from), Math.min(last, to)];
    if (start >= end) continue;
    parts.push(from < start && outside(from, start), inside(start, end, ...rest));
    from = end;
  }
  return [...parts, from < to && outside(from, to)];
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
    const text = this.lines[at];
    const spans = [this.words[at], this.mentions[at], isWhole ? undefined : this.cut[at]];
    const [words, mentions = [], shown = [[0, text.length]]] = spans.map((each) => inUnits(text, each));
    const length = text.length - (text.endsWith("\r") && words?.at(-1)?.[1] !== text.length);
    const state = this.moved.has(at) ? "moved" : this.changed.has(at) ? "changed" : "";
    const plain = (start, end) => text.slice(start, end);
    const named = (start, end, item) => h("b.named", { "data-kind": this.items[item].kind }, plain(start, end));
    const unmarked = (start, end) => alongSpans(mentions, start, end, named, plain);
    const changed = (start, end) => h(words ? "mark" : "mark.whole", null, unmarked(start, end));
    const part = (start, end) => alongSpans(words ?? (state ? [[0, length]] : []), start, end, changed, unmarked);
    const parts = alongSpans(shown, 0, length, part, () => h("span.cut", null, " … "));
    const remarks = distinct(mentions.map(([start, end, item]) => this.remark(plain(start, end), item)));
    if (state === "moved") remarks.push("moved");
    const attributes = { "data-line": at + 1, "data-remark": spelledOut(remarks.join(", ")) || null };
    return h(`div.line.${state}`, attributes, parts);
  }

  /** A finding's evidence does not say which item it is about. */
  remark(text, at) {
    const { item, remark } = this.items[at];
    return text.toLowerCase() === item.toLowerCase() ? remark : `${item}: ${remark}`;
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
    return Object.keys(this.mentions).map((at) => this.line(Number(at), false));
  }
}

/** Fill in where only one of two blocks draws lines, so that the lines that both draw are level. */
function levelLines(blocks) {
  if (!blocks.some(({ text }) => text.changed.size)) return;
  // The nth unchanged line of one text is the nth of the other.
  const [a, b] = blocks.map(({ text, body }) => {
    for (const filler of body.querySelectorAll(".filler")) filler.remove();
    let next = 0;
    const ranks = text.lines.map((_, at) => (text.changed.has(at) ? undefined : next++));
    const drawn = [...body.children];
    return { drawn, from: 0, places: new Map(drawn.map((line, at) => [ranks[line.dataset.line - 1], at])) };
  });
  for (const rank of [...a.places.keys()].filter((each) => each != null && b.places.has(each))) {
    const [one, other] = [a, b].map((side) => side.drawn.slice(side.from, side.places.get(rank)));
    const [short, lacking] = one.length < other.length ? [a, other.slice(one.length)] : [b, one.slice(other.length)];
    // A filler holds the other side's text unseen, and so wraps as that does.
    const text = lacking.map((line) => line.textContent).join("\n");
    if (lacking.length) short.drawn[short.places.get(rank)].before(h("div.filler", { "data-text": text }));
    for (const side of [a, b]) side.from = side.places.get(rank) + 1;
  }
}

class DiffBlock {
  /** `urls` holds each image by its name. */
  constructor({ kind, role, title, text, failed, images = [] }, marks, items, urls) {
    this.beside = marks.beside;
    this.text = new DiffText(text, marks, items);
    this.body = h("div.lines", { hidden: !text && images.length > 0 });
    this.button = h("button.fold", { onclick: () => this.toggle() });
    const label = role ? capital(role) : ({ reasoning: "Reasoning", message: "Reply" }[kind] ?? title);
    const name = [label, failed && "Error"].filter(Boolean).join(", ") || (marks.isRelabelled && "Output");
    this.element = h(
      `div.block.${kind}.${failed ? "failed" : ""}`,
      null,
      name && h("span.label", null, marks.isRelabelled ? h("mark", null, name) : name),
      this.body,
      this.text.isLong && this.button,
      images.map((image) => imageFigure(image, urls)),
    );
    this.show(false);
  }

  putBeside(other) {
    [this.counterpart, other.counterpart] = [other, this];
    levelLines([this, other]);
  }

  show(isOpen) {
    if (isOpen === this.isOpen) return;
    this.isOpen = isOpen;
    setChildren(
      this.body,
      this.text.draw(isOpen, (line) => this.toggle(line)),
    );
    if (this.counterpart) levelLines([this, this.counterpart]);
    this.element.classList.toggle("open", isOpen);
    this.button.setAttribute("aria-expanded", isOpen);
    this.button.textContent = isOpen ? "Fold" : `Show all ${count(this.text.lines.length, "line")}`;
  }

  /** Fold or unfold, and its `counterpart` with it. The gap that hid `line` opens where it is on the screen. */
  toggle(line) {
    const above = () => this.body.querySelector(`[data-line="${line}"]`) ?? this.body;
    const top = above().getBoundingClientRect().top;
    this.show(!this.isOpen);
    // On a narrow screen the counterpart is above or below, where it would only be in the way.
    const isBeside = this.counterpart?.element.offsetTop === this.element.offsetTop;
    if (isBeside && this.counterpart.text.isLong) this.counterpart.show(this.isOpen);
    if (this.isOpen) scrollBy(0, above().getBoundingClientRect().top - top);
    else this.element.scrollIntoView({ block: "nearest" });
    this.element.dispatchEvent(new Event("fold", { bubbles: true }));
  }
}

/** Give two steps' blocks the rows under their headers, beside their counterparts. Returns the number of rows. */
function levelBlocks(a, b) {
  let row = 1;
  const place = (...blocks) => {
    row += 1;
    for (const { element } of blocks) element.style.setProperty("--row", row);
  };
  let next = 0;
  for (const block of a) {
    if ((block.beside ?? -1) < next) {
      place(block);
      continue;
    }
    while (next < block.beside) place(b[next++]);
    block.putBeside(b[next]);
    place(block, b[next++]);
  }
  for (const block of b.slice(next)) place(block);
  return row;
}
