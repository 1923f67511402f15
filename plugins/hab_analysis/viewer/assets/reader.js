// Reading an attempt's steps: searching, filtering, folding and moving among them.

const KINDS = { reasoning: "Reasoning", message: "Messages", call: "Commands", output: "Outputs" };

/** A search for a control character's displayed name also finds the character. */
function searchPattern(text) {
  const named = Object.keys(CONTROL_NAMES).find((code) => CONTROL_NAMES[code] === text);
  const hex = named ? Number(named).toString(16) : text.match(/^U\+([0-9a-f]{4,5})$/i)?.[1];
  return text ? new RegExp(`${literally(text)}${hex ? `|(?!\\r\\n)\\u{${hex}}` : ""}`, "iu") : null;
}

class Reader {
  constructor(attempt, detail, parameters) {
    this.label = detail.label;
    this.misses = detail.findings.filter((finding) => finding.kind === "miss");
    this.findings = new Map(detail.findings.map((f) => [f, findingView(f, detail.texts, () => this.pointTo(f))]));
    this.panel = sidePanel(attempt, detail, this.findings);
    this.cards = this.makeCards(attempt, detail, parameters.shown?.split(",") ?? []);
    this.parents = new Map(detail.threads.map((thread) => [thread.steps[0].number, thread.parent]));
    for (const finding of this.misses) Object.assign(this.evidence(finding)?.card ?? {}, { hasMiss: true });
    this.folds = this.cards.flatMap((card) => card.blocks).filter((block) => block.isLong);
    const open = new Set(parameters.open?.split(","));
    this.folds.forEach((block, at) => block.show({ isOpen: open.has("all") || open.has(String(at)) }));
    const numbers = detail.threads.map((thread) => thread.number);
    this.thread = numbers.find((number) => number === Number(parameters.conversation)) ?? numbers[0];
    const missed = new Set(this.misses.map((finding) => finding.step));
    this.tree = numbers.length > 1 && conversationTree(attempt, detail, missed, (number) => this.choose(number));
    this.status = h("p.hint.status", { role: "status" });
    this.toolbar = h("div.toolbar");
    this.drawToolbar();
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

  makeCards(attempt, detail, shown) {
    const cards = detail.threads.flatMap((thread) =>
      thread.steps.flatMap((step) => {
        const { number } = step;
        const misses = this.misses
          .filter((finding) => finding.step === number)
          .map((f) => h("button.seen", { style: causeColour(f.cause), onclick: () => this.open(f) }, f.item));
        const onclick = inPlace(() => this.focus(this.stepCard(number)));
        const title = h("a", { href: attemptLink(attempt, { step: number }), onclick }, `Step ${number}`);
        const history = shownView(step, detail, shown.includes(String(number)));
        return [
          inputCards(thread.number, step, detail),
          stepCard(thread.number, step, attempt, detail, title, misses, history),
        ];
      }),
    );
    return [cards, inputCards(detail.threads[0]?.number, { added: detail.unanswered }, detail)].flat(2);
  }

  drawToolbar() {
    const { q = "", hide } = route().parameters;
    this.filters = { pattern: searchPattern(q), without: new Set(hide?.split(",")) };
    const search = searchBox("Search the steps", q, (text) => this.search(text));
    search.addEventListener("keydown", ({ key, shiftKey }) => key === "Enter" && this.nextMatch(shiftKey ? -1 : 1));
    const { without } = this.filters;
    const toggles = Object.entries(KINDS).map(([kind, name]) => {
      const onclick = ({ target }) => {
        if (!without.delete(kind)) without.add(kind);
        target.setAttribute("aria-pressed", !without.has(kind));
        remember({ hide: [...without].join() });
        this.filterInPlace({});
      };
      return h("button", { "aria-pressed": String(!without.has(kind)), onclick }, name);
    });
    setChildren(
      this.toolbar,
      search,
      switcher("Steps to show", "only", ["All", "Misses", "Errors"], "All", (only) => this.filterInPlace({ only })),
      h("div.switcher", { role: "group", "aria-label": "Parts to show" }, toggles),
      this.status,
    );
  }

  /** A search or a choice of steps looks in every conversation. */
  get isNarrowed() {
    return Boolean(this.filters.pattern) || this.filters.only !== "All";
  }

  get marks() {
    return this.filters.pattern ? this.cards.flatMap((c) => (c.fits ? c.blocks : [])).flatMap((b) => b.marks) : [];
  }

  filter(changes) {
    Object.assign(this.filters, changes);
    for (const card of this.cards) {
      card.filter(this.filters);
      card.element.hidden = !card.fits || (!this.isNarrowed && card.thread !== this.thread);
    }
    if (this.tree) this.tree.mark(this.isNarrowed ? null : this.thread);
    this.drawStatus();
  }

  /** Filter, and keep the card that the reader was at where it is on the screen. */
  filterInPlace(changes) {
    const inView = this.element ? this.cards.filter((card) => !card.element.hidden && isInView(card.element)) : [];
    const card = inView.find((each) => each.element.querySelector("mark.current")) ?? inView[0];
    // After a filter that left nothing, keep the position from before that filter.
    if (card) this.held = { card, top: card.element.getBoundingClientRect().top };
    const { card: held, top } = this.held ?? {};
    if (held && this.tree) remember({ conversation: (this.thread = held.thread) });
    this.filter(changes);
    if (held && !held.element.hidden) scrollBy(0, held.element.getBoundingClientRect().top - top);
  }

  drawStatus() {
    const steps = distinct(this.cards.filter((card) => card.fits && card.step).map((card) => card.step));
    const { marks } = this;
    const at = marks.findIndex((mark) => mark.matches(".current")) + 1;
    const isCapped = this.cards.some((card) => card.blocks.some((block) => block.isCapped));
    const hits = `${at ? `${whole(at)} of ` : ""}${isCapped ? "over " : ""}${count(marks.length, "match", "matches")}`;
    const share = `${whole(steps.length)} of ${count(this.cards.filter((card) => card.isStep).length, "step")}`;
    this.status.textContent = !this.isNarrowed ? "" : marks.length ? `${hits} in ${share}` : share;
  }

  search(text) {
    remember({ q: text, item: null });
    this.filterInPlace({ pattern: searchPattern(text) });
  }

  nextMatch(by) {
    const { marks } = this;
    const at = marks.findIndex((mark) => mark.matches(".current"));
    marks[at]?.classList.remove("current");
    const isAhead = (mark) => mark.getBoundingClientRect().top > 0;
    const to = at < 0 ? Math.max(0, marks.findIndex(isAhead)) + Math.min(by, 0) : at + by;
    const next = marks.at(to % marks.length);
    next?.classList.add("current");
    next?.scrollIntoView({ block: "center" });
    this.drawStatus();
  }

  clearFilters() {
    remember({ q: null, only: null, hide: null });
    this.drawToolbar();
  }

  choose(thread) {
    if (this.isNarrowed) this.clearFilters();
    remember({ conversation: (this.thread = thread), step: null, item: null });
    this.filter({});
  }

  stepCard(number) {
    return this.cards.find((card) => card.isStep && card.step === number);
  }

  /** Bring a card into view, whichever conversation it is in. */
  focus(card) {
    if (!card) return;
    if (!card.fits) this.clearFilters();
    if (card.element.hidden || card.thread !== this.thread) {
      this.thread = card.thread;
      this.filter({});
    }
    remember({ conversation: this.tree && card.thread, step: card.step, item: null });
    card.element.focus({ preventScroll: true });
    // The toolbar stays on top and may wrap, so a card is scrolled to just below wherever it ends.
    this.element.style.setProperty("--toolbar", `${this.toolbar.offsetHeight}px`);
    card.element.scrollIntoView();
  }

  /** Past the end of a conversation comes the next one. */
  move(by) {
    const cards = this.cards.filter((card) => card.fits);
    const next = neighbour(
      cards.map((card) => card.element),
      by,
    );
    this.focus(cards.find((card) => card.element === next));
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

  pointTo(finding) {
    this.current = finding;
    const [found, step] = [this.evidence(finding), this.stepCard(finding.step)];
    if (found && (!found.card.fits || found.block.element.hidden || this.filters.pattern)) this.clearFilters();
    this.filter({});
    this.focus(found && found.card.thread !== step.thread ? found.card : step);
    remember({ item: finding.item, step: null });
    found?.block.show({ pattern: found.pattern });
    const mark = found?.block.marks[0];
    const { top, bottom } = mark?.getBoundingClientRect() ?? {};
    if (mark && (top < this.toolbar.getBoundingClientRect().bottom || !isInView(mark) || bottom > innerHeight)) {
      mark.scrollIntoView({ block: "center" });
    }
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
    const inView = this.cards.map((card) => card.element).filter(isInView);
    const held = inView.find((element) => element.contains(document.activeElement)) ?? inView[0];
    holding(
      () => held,
      () => blocks.forEach((block) => block.show({ isOpen })),
    );
    // It may have shrunk to above the window.
    if (held && !isInView(held)) held.scrollIntoView();
    this.rememberFolds();
  }

  rememberFolds() {
    const open = this.folds.flatMap((block, at) => (block.isOpen ? [at] : []));
    const shown = [...this.element.querySelectorAll(".shown[open]")].map((each) => each.dataset.step);
    remember({ open: open.length > 1 && open.length === this.folds.length ? "all" : open.join(), shown: shown.join() });
  }

  get keys() {
    const steps = () => this.cards.filter((card) => card.isStep && !card.element.hidden);
    const neighbourStep = () => {
      const element = neighbour(
        steps().map((card) => card.element),
        0,
      );
      return steps().find((card) => card.element === element);
    };
    return {
      j: () => this.move(1),
      k: () => this.move(-1),
      n: () => this.nextMatch(1),
      N: () => this.nextMatch(-1),
      m: () => this.open(this.misses[(this.misses.indexOf(this.current) + 1) % this.misses.length]),
      o: () => this.toggleFolds(this.cards.filter((card) => card.element.contains(document.activeElement))),
      l: () => this.focus(this.stepCard(this.label?.step)),
      w: () => neighbourStep()?.mark(),
      e: () => this.toggleFolds(this.cards),
    };
  }
}
