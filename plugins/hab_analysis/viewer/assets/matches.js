// A search's matches in all of an attempt's cards, drawn or not, and the bar that counts them and goes among them.

class Matches {
  total = 0;
  // The current match: its `card`, its `block`, and its `number` among all.
  current = null;
  #places = [];

  /** `move(by)` goes to the next or previous match. */
  constructor(cards, threads, move) {
    Object.assign(this, { cards, threads });
    const arrow = (by, label, text) =>
      h("button", { "aria-label": label, title: label, onclick: () => move(by) }, text);
    this.arrows = h("div.switcher", null, arrow(-1, "Previous match", "↑"), arrow(1, "Next match", "↓"));
    this.status = h("p.hint.status", { role: "status" });
    this.where = h("p.hint.where");
    this.element = h("div.matches", null, this.arrows, this.status, this.where);
  }

  /** Call this when the cards have been filtered. */
  number() {
    this.choose(null);
    this.total = 0;
    this.#places = [];
    for (const card of this.cards) {
      for (const block of card.blocks.filter((each) => each.nMatches)) {
        this.#places.push({ card, block, first: this.total });
        this.total += block.nMatches;
      }
    }
  }

  choose(number) {
    if (this.current) this.current.block.current = null;
    const place = number != null && this.#places.findLast(({ first }) => first <= number);
    this.current = place ? { ...place, number } : null;
    if (place) place.block.current = number - place.first;
  }

  /** The number of the match `by` from the current one or, if there is none, from the first below `ceiling`. */
  neighbour(by, ceiling) {
    const from = this.current?.number ?? this.#firstBelow(ceiling) - Math.max(by, 0);
    return (from + by + this.total) % this.total;
  }

  #firstBelow(ceiling) {
    const isBelow = (element) => element.getBoundingClientRect().bottom > ceiling;
    for (const { card, block, first } of this.#places.filter((place) => isBelow(place.card.element))) {
      if (!card.element.firstChild || block.evidence) return first;
      const mark = block.marks.find(isBelow);
      if (mark) return first + Number(mark.dataset.match);
    }
    return 0;
  }

  draw(isNarrowed) {
    const { cards, current, total } = this;
    const steps = distinct(cards.filter((card) => card.fits && card.step).map((card) => card.step));
    const share = `${whole(steps.length)} of ${count(cards.filter((card) => card.isStep).length, "step")}`;
    const hits = `${current ? `${whole(current.number + 1)} of ` : ""}${count(total, "match", "matches")}`;
    this.status.textContent = !isNarrowed ? "" : total ? `${hits} in ${share}` : share;
    const { step, thread } = current?.card ?? {};
    const name = this.threads.length > 1 && this.threads.find(({ number }) => number === thread)?.label;
    setChildren(this.where, step && [h("b", null, `Step ${step}`), " ", name]);
    this.arrows.hidden = !total;
  }
}
