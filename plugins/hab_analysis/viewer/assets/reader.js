// Reading an attempt's steps: searching, filtering, folding and moving among them.
// The address has the filters (`q`, `only`, `hide`), and at most one of `step`, `item` and `match` as the place.

const KINDS = { reasoning: "Reasoning", message: "Messages", call: "Commands", output: "Outputs" };

class Reader {
  // The cards that the reader went to. They are shown whatever the filters say, so going there keeps the search.
  pinned = [];

  constructor(attempt, detail, parameters) {
    Object.assign(this, { attempt, label: detail.label });
    this.misses = detail.findings.filter((finding) => finding.kind === "miss");
    // The misses whose evidence has not been looked for, since only one filter needs it.
    this.unplaced = [...this.misses];
    this.findings = new Map(detail.findings.map((f) => [f, findingView(f, detail.texts, () => this.pointTo(f))]));
    this.panel = sidePanel(attempt, detail, this.findings);
    this.openHistories = new Set(parameters.shown?.split(",").map(Number));
    this.cards = this.makeCards(attempt, detail);
    this.column = new Column(this.cards);
    this.matches = new Matches(this.cards, detail.threads, (by) => this.nextMatch(by));
    this.parents = new Map(detail.threads.map((thread) => [thread.steps[0].number, thread.parent]));
    this.folds = this.cards.flatMap((card) => card.blocks).filter((block) => block.isLong);
    const open = new Set(parameters.open?.split(","));
    this.folds.forEach((block, at) => (block.isOpen = open.has("all") || open.has(String(at))));
    const numbers = detail.threads.map((thread) => thread.number);
    this.thread = numbers.find((number) => number === Number(parameters.conversation)) ?? numbers[0];
    const missed = new Set(this.misses.map((finding) => finding.step));
    this.tree = numbers.length > 1 && conversationTree(attempt, detail, missed, (number) => this.choose(number));
    this.toolbar = this.makeToolbar(parameters);
    const why = detail.isUnreadable ? "The steps cannot be read." : "No steps were recorded.";
    const hasText = data.hasText && !detail.isWithheld;
    const none = h("p.empty", null, hasText ? why : "This page holds no steps.");
    this.toolbar.hidden = !hasText;
    const cards = this.cards.length ? this.cards.map((card) => card.element) : none;
    const steps = h("div.steps", { onfold: () => this.rememberFolds() }, this.tree.element, this.toolbar, cards);
    const goTo = (step) => inPlace(() => this.focus(this.stepCard(step)));
    const known = [labelCard(attempt, detail, goTo), timelineCard(attempt, detail, goTo)];
    this.element = h("div.reader", null, steps, h("div.beside", null, known, this.panel.element));
  }

  makeCards(attempt, detail) {
    const inputs = (thread, step) => inputCards(thread, step, detail, this);
    const cards = detail.threads.flatMap((thread) =>
      thread.steps.flatMap((step) => [...inputs(thread, step), stepCard(thread, step, attempt, detail, this)]),
    );
    return [...cards, ...inputs(detail.threads[0], { added: detail.unanswered })];
  }

  stepLink(step, text) {
    const onclick = inPlace(() => this.focus(this.stepCard(step)));
    return h("a", { href: attemptLink(this.attempt, { step }), onclick }, text);
  }

  makeToolbar({ q = "", hide }) {
    const without = new Set(hide?.split(","));
    this.filters = { pattern: searchPattern(q), without };
    const search = searchBox("Search the steps", q, (text) => {
      remember({ q: text });
      this.refilter({ pattern: searchPattern(text) });
    });
    search.addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && this.nextMatch(shiftKey ? -1 : 1));
    const toggles = Object.entries(KINDS).map(([kind, name]) => {
      const onclick = ({ target }) => {
        if (!without.delete(kind)) without.add(kind);
        target.setAttribute("aria-pressed", !without.has(kind));
        remember({ hide: [...without].join() });
        this.refilter({});
      };
      return h("button", { "aria-pressed": String(!without.has(kind)), onclick }, name);
    });
    // A switcher also calls this as it is made.
    const choose = (only) => (this.element ? this.refilter({ only }) : Object.assign(this.filters, { only }));
    return h(
      "div.toolbar",
      null,
      search,
      switcher("Steps to show", "only", ["All", "Misses", "Errors"], "All", choose),
      h("div.switcher", { role: "group", "aria-label": "Parts to show" }, toggles),
      this.matches.element,
    );
  }

  /** Show the place that the address names. */
  settle({ step, item, panel, match }) {
    this.filter();
    this.column.drawAround(null);
    const finding = [...this.findings.keys()].find((each) => each.item === item);
    if (step) this.focus(this.stepCard(Number(step)));
    else if (finding && panel && panel !== "Misses") this.pointTo(finding);
    else if (finding) this.open(finding);
    else if (/^[1-9]\d*$/.test(match) && match <= this.matches.total) this.showMatch(match - 1);
  }

  /** A search or a choice of steps looks in every conversation. */
  get isNarrowed() {
    return Boolean(this.filters.pattern) || this.filters.only !== "All";
  }

  filter() {
    for (const finding of this.filters.only === "Misses" ? this.unplaced.splice(0) : []) {
      Object.assign(this.evidence(finding)?.card ?? {}, { hasMiss: true });
    }
    for (const card of this.cards) card.filter(this.filters);
    this.matches.number();
    this.arrange();
  }

  /** Choose which cards are in the column. */
  arrange() {
    const { isNarrowed, thread, pinned } = this;
    for (const card of this.cards) {
      card.element.hidden = !pinned.includes(card) && !(card.fits && (isNarrowed || card.thread === thread));
    }
    this.element.classList.toggle("narrowed", isNarrowed);
    this.matches.draw(isNarrowed);
    if (this.tree) this.tree.mark(isNarrowed ? null : thread);
    // The toolbar stays on top and may wrap, so a card is scrolled to just below wherever it ends.
    this.element.style.setProperty("--toolbar", `${this.toolbar.offsetHeight}px`);
  }

  /** Change the filters, and keep the card that the reader was at where it is on the screen. */
  refilter(changes) {
    const { inView, shown } = this.column;
    const card = this.activeCard ?? inView[0];
    // After a filter that left nothing, keep the position from before that filter.
    if (shown.length) this.held = card ? [card, topOf(card)] : [shown[0], null];
    const [held, top] = this.held ?? [];
    this.markEvidence(null);
    this.setPlace(held?.thread ?? this.thread, [], {});
    Object.assign(this.filters, changes);
    this.filter();
    this.column.placeAt(held, top);
  }

  /** Note the reader's conversation, the cards that they went to, and the parameter that names their place. */
  setPlace(thread, pinned, place) {
    Object.assign(this, { thread, pinned });
    this.matches.choose(place.match ? place.match - 1 : null);
    remember({ conversation: this.tree && thread, step: null, item: null, match: null, ...place });
  }

  /** Draw a card, whichever conversation it is in. */
  reveal(card, place, pinned = [card]) {
    this.setPlace(card.thread, pinned, place);
    this.arrange();
    this.column.drawAround(card);
  }

  focus(card, place = { step: card?.step }, pinned = [card]) {
    if (!card) return;
    this.reveal(card, place, pinned);
    card.element.focus({ preventScroll: true });
    card.element.scrollIntoView();
  }

  /** Where the bars that stay on top end. */
  get ceiling() {
    return Math.max(...[this.toolbar, document.querySelector(".top")].map((bar) => bar.getBoundingClientRect().bottom));
  }

  /** Show the card from its header down, unless that would leave the mark out of view. */
  scrollToMark(card, mark) {
    card.element.scrollIntoView();
    if (!mark) return;
    const { top, bottom } = mark.getBoundingClientRect();
    if (top < this.ceiling || bottom > 0.85 * innerHeight) mark.scrollIntoView({ block: "center" });
  }

  nextMatch(by) {
    if (this.matches.total) this.showMatch(this.matches.neighbour(by, this.ceiling));
  }

  showMatch(number) {
    this.markEvidence(null);
    this.matches.choose(number);
    const { card, block } = this.matches.current;
    this.reveal(card, { match: number + 1 });
    this.scrollToMark(card, block.mark(block.current));
  }

  choose(thread) {
    const cards = this.cards.filter((card) => card.thread === thread);
    if (this.isNarrowed) this.focus(cards.find((card) => card.fits) ?? cards.find((card) => card.isStep));
    else this.reveal(cards[0], {}, []);
  }

  stepCard(number) {
    return this.cards.find((card) => card.isStep && card.step === number);
  }

  /** Past the end of a conversation comes the next one. */
  move(by) {
    const cards = this.cards.filter((card) => card.fits || this.pinned.includes(card));
    const { activeCard, column } = this;
    this.focus(activeCard ? cards[cards.indexOf(activeCard) + by] : (column.inView[0] ?? column.shown[0]));
  }

  /** A finding's step was the first to be shown the evidence, so that is in its input or in the results before it. */
  evidence(finding) {
    const stepCards = this.cards.filter((card) => card.step === finding.step);
    if (!stepCards.length) return null;
    const before = this.parents.has(finding.step)
      ? this.stepCard(this.parents.get(finding.step))
      : this.cards[this.cards.indexOf(stepCards[0]) - 1];
    // A suite may also name the step whose command printed the text, so the step itself comes last.
    return locate(finding, [...stepCards.slice(0, -1), before, stepCards.at(-1)].filter(Boolean));
  }

  markEvidence(found) {
    if (this.cited) this.cited.evidence = null;
    this.cited = found && Object.assign(found.block, { evidence: found.pattern });
  }

  pointTo(finding) {
    this.current = finding;
    const [found, step] = [this.evidence(finding), this.stepCard(finding.step)];
    this.markEvidence(found);
    if (!step) return this.setPlace(this.thread, this.pinned, { item: finding.item });
    const card = found && found.card.thread !== step.thread ? found.card : step;
    this.focus(card, { item: finding.item }, [card, found?.card]);
    if (found) this.scrollToMark(found.card, found.block.mark(0));
  }

  open(finding) {
    if (!finding) return;
    const view = this.findings.get(finding);
    this.panel.showMisses();
    view.open = true;
    view.closest(".extras")?.setAttribute("open", "");
    view.closest(".panel").scrollTop = view.offsetTop;
    this.pointTo(finding);
  }

  toggleFolds(cards) {
    const blocks = cards.flatMap((card) => card.blocks).filter((block) => block.isLong);
    const isOpen = blocks.some((block) => !block.isOpen);
    const held = this.activeCard ?? this.column.inView[0];
    for (const block of blocks) block.isOpen = isOpen;
    this.column.placeAt(held, held && topOf(held));
    this.rememberFolds();
  }

  rememberFolds() {
    const open = this.folds.flatMap((block, at) => (block.isOpen ? [at] : []));
    const shown = [...this.openHistories].join();
    remember({ open: open.length > 1 && open.length === this.folds.length ? "all" : open.join(), shown });
  }

  /** The card that a key acts on: that of the current match, or else the focused one, if it is in view. */
  get activeCard() {
    const { inView } = this.column;
    const isFocused = (card) => card.element.contains(document.activeElement);
    return inView.find((card) => card === this.matches.current?.card) ?? inView.find(isFocused);
  }

  writeNote() {
    const { inView, shown } = this.column;
    const card = this.stepCard([this.activeCard, ...inView, ...shown].find((each) => each?.step)?.step);
    if (card && !inView.includes(card)) this.focus(card);
    card?.draw();
    card?.mark();
  }

  get keys() {
    return {
      j: () => this.move(1),
      k: () => this.move(-1),
      n: () => this.nextMatch(1),
      N: () => this.nextMatch(-1),
      m: () => this.open(this.misses[(this.misses.indexOf(this.current) + 1) % this.misses.length]),
      o: () => this.toggleFolds([this.activeCard].filter(Boolean)),
      l: () => this.focus(this.stepCard(this.label?.step)),
      w: () => this.writeNote(),
      e: () => this.toggleFolds(this.cards),
    };
  }
}
