// The page's scripts are joined into one module, in the order that page.py gives.
// Elements are made only by `h` and `svg`, which never parse HTML, so text from a record stays text.

const data = {};
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (items) => [...new Set(items)];

/** Load an overview: the embedded one, or a newer one from the server. */
function load(overview) {
  Object.assign(data, overview, { lists: new Map() });
  // Collating is slow, so each name is ranked once.
  const names = distinct(data.attempts.flatMap((attempt) => [attempt.task, attempt.agent])).sort(naturally);
  const ranks = new Map(names.map((name, rank) => [name, rank]));
  const order = (a, b) => ranks.get(a) - ranks.get(b);
  data.sorted = data.attempts.toSorted((a, b) => order(a.task, b.task) || order(a.agent, b.agent));
  data.byId = new Map([...data.attempts, ...data.related].map((attempt) => [attempt.id, attempt]));
  data.causes = distinct(data.attempts.flatMap((attempt) => attempt.causes));
}

/** A block of JSON in the page itself, if it is there. */
const embedded = (id) => JSON.parse(document.getElementById(id)?.textContent ?? null);
load(embedded("overview"));

// Characters that would be invisible, or would reverse the text's direction, are shown by name.
// The two joiners are exempt, since emoji and some scripts are written with them.
const CONTROL = /((?![\t\n\u200c\u200d]|\r\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;
const CONTROL_NAMES = { 0: "NUL", 7: "BEL", 8: "BS", 11: "VT", 12: "FF", 13: "CR", 27: "ESC", 127: "DEL" };
const controlName = (character, code = character.codePointAt(0)) =>
  CONTROL_NAMES[code] ?? `U+${code.toString(16).toUpperCase().padStart(4, "0")}`;
const CONTROLS = new RegExp(CONTROL, "gu");
const spelledOut = (text) => text.replace(CONTROLS, (found) => `<${controlName(found)}>`);
// One element per control character of a binary file would stall the browser.
const MAX_CONTROL_ELEMENTS = 1000;

function appendText(element, text) {
  const parts = text.split(CONTROL);
  if (parts.length > 2 * MAX_CONTROL_ELEMENTS || element instanceof SVGElement) element.append(spelledOut(text));
  else element.append(...parts.map((part, at) => (at % 2 ? h("span.control", null, controlName(part)) : part)));
}

function fill(element, classes, attributes, children) {
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, each] of Object.entries(value)) element.style.setProperty(key, each);
    else if (name === "title") element.setAttribute(name, spelledOut(value));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (typeof child === "string") appendText(element, child);
    else if (child != null && child !== false) element.append(child);
  }
  return element;
}

/** `h("a.big.red", {href}, "text", child)`. Children may be nested lists, and null and false are skipped. */
function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, attributes, children);
}

function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, attributes, children);
}

const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const literally = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const capital = (text) => text[0].toUpperCase() + text.slice(1);

// These count what the page shows. Every figure of a run comes from Python, as text.
const withCommas = new Intl.NumberFormat("en").format; // toLocaleString would make one at every call.
const whole = (value) => (value == null ? "-" : withCommas(value));
const count = (number, noun, plural = `${noun}s`) => `${whole(number)} ${number === 1 ? noun : plural}`;
const phrase = (name) => String(name).replaceAll("_", " ");
const breakable = (name) => name.split(/(?<=_)/).map((part) => [part, h("wbr")]);

/** `area` is "localStorage" or "sessionStorage". Some private windows refuse both, and the page works without them. */
function stored(area, key) {
  try {
    return window[area].getItem(key);
  } catch {
    return null;
  }
}

function store(area, key, text) {
  try {
    window[area].setItem(key, text);
  } catch {
    // It is refused, or full.
  }
}

async function ask(path, request) {
  const response = await fetch(path, request).catch(() => {
    throw new Error("The server has stopped. Start hab view again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Load data that only some views need. `PARTS` in page_data.py lists the kinds. */
async function loadPart(kind, key) {
  if (data.served) return (await ask(`${kind}s/${encodeURIComponent(key)}`)).json();
  const part = embedded(`${kind}-${key}`);
  if (!part) throw new Error(`This ${kind} did not fit in the page. The command hab view shows them all.`);
  return part;
}
