// A column of cards in which only those near the window are drawn, so that a key costs the same at any length.

// How many cards are drawn at once on each side of the reader's. Others are drawn as they are scrolled to.
const CARDS_NEAR = 10;

const topOf = (card) => card.element.getBoundingClientRect().top;

class Column {
  constructor(cards) {
    this.cards = cards;
    const byElement = new Map(cards.map((card) => [card.element, card]));
    const near = (entries) => entries.filter((each) => each.isIntersecting).map((each) => byElement.get(each.target));
    this.observer = new IntersectionObserver((entries) => this.drawInPlace(near(entries)), { rootMargin: "100% 0px" });
    window.onbeforeprint = () => this.shown.forEach((card) => card.draw());
  }

  get shown() {
    return this.cards.filter((card) => !card.element.hidden);
  }

  get inView() {
    const isNear = ({ top, bottom }) => bottom > 0 && top < innerHeight;
    return this.shown.filter(({ element }) => isNear(element.getBoundingClientRect()) && isInView(element));
  }

  /** Draw cards that the reader is scrolling towards, without moving what they are reading. */
  drawInPlace(cards) {
    if (!cards.length) return;
    const { inView } = this;
    const held = inView.find((card) => card.element.firstChild) ?? inView[0];
    const top = held && topOf(held);
    for (const card of cards) card.draw();
    // Most browsers have kept the place already, and any scrolling by a script ends a smooth scroll.
    if (held && Math.abs(topOf(held) - top) > 1) scrollBy(0, topOf(held) - top);
  }

  /** Draw the cards around `card`, or the next that is shown, and erase the rest. Returns the middle one. */
  drawAround(card) {
    const { cards, shown } = this;
    const middle = cards.slice(Math.max(0, cards.indexOf(card))).find((each) => !each.element.hidden) ?? shown.at(-1);
    const at = shown.indexOf(middle);
    const near = new Set(shown.slice(Math.max(0, at - CARDS_NEAR), at + CARDS_NEAR + 1));
    for (const each of cards) each[near.has(each) ? "draw" : "erase"]();
    this.observer.disconnect();
    for (const each of shown) if (!near.has(each)) this.observer.observe(each.element);
    return middle;
  }

  /** Draw around `card`, and scroll it to `top`. If it is hidden, the next card takes its place in view. */
  placeAt(card, top) {
    const middle = this.drawAround(card);
    if (!middle || top == null) return;
    scrollBy(0, topOf(middle) - top);
    if ((middle !== card && top < 0) || !isInView(middle.element)) middle.element.scrollIntoView();
  }

  /** Cards that are not drawn have a guessed height, so a place is a card and its distance from the window's top. */
  position() {
    const [card] = this.inView;
    return card && topOf(this.shown[0]) < 0 ? [this.cards.indexOf(card), topOf(card)] : null;
  }

  returnTo([at, top]) {
    this.placeAt(this.cards[at], top);
  }
}
