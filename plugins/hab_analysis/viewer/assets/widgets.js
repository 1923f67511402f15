// Components that several views share.

const CAUSE_COLOURS = 8;
const agentColour = (agent) => ({ "--colour": `light-dark(${data.colours[agent]})` });
const causeColour = (cause, index = data.causes.indexOf(cause)) => ({
  "--colour": index < 0 ? "var(--faint)" : `var(--cause-${index % CAUSE_COLOURS})`,
});
const agentName = (agent) => h("span.agent", { style: agentColour(agent) }, agent);
const causeName = (cause) => h("span.cause", { style: causeColour(cause) }, phrase(cause));

const verdictBadge = (attempt) => h("span.badge", { "data-verdict": attempt.verdict }, attempt.outcome);
const kindBadges = (attempt) => attempt.kinds.map((text) => [" ", originBadge({ origin: text.split(":")[0] }, text)]);
const badges = (attempt) => [verdictBadge(attempt), kindBadges(attempt)];
const warning = (text) => h("p.warning", null, text);
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
const notesList = (notes) =>
  notes.length > 0 &&
  h(
    "ul.notes",
    null,
    notes.map((note) => h("li", null, withCode(note))),
  );

function titleBar(title, facts, controls) {
  const line = facts instanceof Node ? facts : h("p.facts", null, facts);
  return h("div.title", null, h("div", null, h("h1", null, title), line), controls);
}

function card(title, hint, controls, ...body) {
  const heading = h("div", null, h("h2", null, title), hint && h("p.hint", null, hint));
  return h("section.card", null, h("header", null, heading, controls), body);
}

/** Toggle buttons, whose choice is stored in the URL's `parameter`. `choose` is called now and at each change. */
function switcher(label, parameter, names, initial, choose) {
  const select = (name) => {
    buttons.forEach((button, at) => button.setAttribute("aria-pressed", names[at] === name));
    choose(name);
  };
  const press = (name) => {
    remember({ [parameter]: name !== initial && name });
    select(name);
  };
  const buttons = names.map((name) => h("button", { onclick: () => press(name) }, name));
  const stored = route().parameters[parameter];
  select(names.includes(stored) ? stored : initial);
  return h("div.switcher", { role: "group", "aria-label": label }, buttons);
}

function searchBox(label, value, search) {
  const oninput = (event) => search(event.target.value.trim());
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

/** The items whose text has every word of `query`. A number matches whole, so task_7 is not task_70. */
function searched(items, query, textOf, idOf = () => "") {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ");
  const words = (query ?? "").split(/\s+/).filter(Boolean).map(plain);
  if (!words.length) return items;
  const texts = items.map((item) => plain(textOf(item)));
  const pattern = (word) =>
    new RegExp(`${/^\d/.test(word) ? "(?<!\\d)" : ""}${literally(word)}${/\d$/.test(word) ? "(?!\\d)" : ""}`);
  const terms = [];
  for (const word of words) {
    // "task 4" means the task, and not any task of a model with a 4 in its name.
    const joined = terms.length > 0 && /^\d+$/.test(word) && `${terms.at(-1)} ${word}`;
    const stem = joined && new RegExp(`${literally(terms.at(-1))} \\d`);
    if (joined && texts.some((text) => stem.test(text))) terms[terms.length - 1] = joined;
    else terms.push(word);
  }
  const patterns = terms.map(pattern);
  const startsId = (item, term) => term.length >= 4 && idOf(item).startsWith(term);
  return items.filter((item, at) => patterns.every((each, n) => each.test(texts[at]) || startsId(item, terms[n])));
}

/** Whether any of an element can be seen, below the bars that stay on top and within the box that scrolls it. */
function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  const bars = [...document.querySelectorAll(".top, .toolbar")].map((bar) => bar.getBoundingClientRect());
  const box = element.closest(".tall")?.getBoundingClientRect() ?? { top: -Infinity, bottom: Infinity };
  const ceiling = Math.max(box.top, ...bars.map((bar) => bar.bottom));
  return bottom > ceiling + 8 && top < Math.min(innerHeight, box.bottom) && bottom > top;
}

/** Call `change`, which may redraw the element that `find` returns, and keep that element's place on the screen. */
function holding(find, change) {
  const top = find()?.getBoundingClientRect().top;
  change();
  if (top != null) scrollBy(0, find().getBoundingClientRect().top - top);
}

/** The element after or before the focused one. If the reader has scrolled away from that, the first in view. */
function neighbour(elements, by, holder = (element) => element) {
  const at = elements.findIndex((element) => holder(element).contains(document.activeElement));
  const inView = !(at >= 0 && isInView(elements[at])) && elements.find(isInView);
  return inView || elements[at < 0 ? 0 : at + by];
}

function rowKeys(selector) {
  const step = (by) => {
    const next = neighbour([...document.querySelectorAll(selector)], by, (element) => element.closest("tr"));
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  };
  return { j: () => step(1), k: () => step(-1) };
}
