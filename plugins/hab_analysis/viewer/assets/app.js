// Routing, the keyboard and the theme. A view is {title, content, keys, settle, isFinished}.

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
const POLL_MS = 2000;
const scrolled = new Map();
// The URL at which the reader left each tab.
const leftAt = new Map();
let shown = {};
let suiteInView = "";
let navigations = 0;

/** How far the window is scrolled, and each box in it. */
const scrollers = () => [document.scrollingElement, ...main.querySelectorAll(".scroll")];
const scrollPlace = () => scrollers().map((box) => [box.scrollLeft, box.scrollTop]);

const placed = (name) => main.querySelector(`[data-place="${CSS.escape(name)}"]`);

const VIEWS = {
  results: resultsView,
  attempts: attemptsView,
  attempt: trajectoryView,
  pair: pairView,
  branches: branchesView,
  compare: compareView,
  detectors: detectorsView,
  marks: marksView,
};
// Whether each tab has anything to show. The views that have no tab belong to the Attempts tab.
const TABS = {
  results: () => true,
  attempts: () => true,
  compare: () => data.isCompared || data.suites.some((suite) => suite.groups.length > 1),
  detectors: () => data.detectors.length > 0,
  marks: () => Object.values(data.marks).some((marks) => marks.length > 0),
};

function viewName(path) {
  const [name] = path.split("/");
  return Object.hasOwn(VIEWS, name) ? name : data.isCompared ? "compare" : "results";
}

/** Each tab leads back to where the reader left it, within the suite that they are looking at. */
function pointTabs() {
  const { path, parameters } = route();
  const [name, id] = [viewName(path), path.split("/")[1]];
  const attempt = id && data.attempts.find((each) => encodeURIComponent(each.id).startsWith(id));
  if (!id) suiteInView = parameters.suite ?? "";
  else if (attempt && !leftAt.size && data.suites.length > 1) suiteInView = attempt.suite;
  for (const [tab, isUseful] of Object.entries(TABS)) {
    const suite = tab === "results" && attempt && data.suites.length > 1 ? attempt.suite : suiteInView;
    const isCurrent = tab === (Object.hasOwn(TABS, name) ? name : "attempts");
    const href = (tab !== name && leftAt.get(`${tab} ${suite}`)) || link(tab, { suite });
    Object.assign(byId(`to-${tab}`), {
      href,
      hidden: !isUseful() && !isCurrent,
      ariaCurrent: isCurrent ? "page" : null,
    });
  }
}

async function navigate(place = scrolled.get(location.hash)) {
  const { path, parameters } = route();
  const ticket = ++navigations;
  let view;
  try {
    view = await VIEWS[viewName(path)](path.split("/").slice(1), parameters);
  } catch (error) {
    view = { title: "Not found", content: h("p.empty", null, error.message) };
    if (error.constructor !== Error) reportError(error);
  }
  if (!view || ticket !== navigations) return;
  document.title = spelledOut(`${view.title} · HealthAgentBench`);
  pointTabs();
  setChildren(main, view.content);
  shown = view;
  const focused = parameters.at && placed(parameters.at);
  (focused || main).focus({ preventScroll: true });
  scrollTo(0, 0);
  view.settle?.();
  if (place) scrollers().forEach((box, at) => box.scrollTo(...(place[at] ?? [0, 0])));
  else if (focused) focused.scrollIntoView({ block: "center" });
}

/** What every view shows: the active filter, unfinished runs, and credits for the quoted data. */
function drawFrame(problem) {
  const filtered = data.where.length > 0 && `Filtered: only attempts with ${data.where.join(" and ")}`;
  const unfinished = data.unfinished.map((line) => (data.served ? line : `${line} (when this page was written)`));
  const lines = (id, texts) =>
    setChildren(
      byId(id),
      texts.filter(Boolean).map((text) => h("p", null, text)),
    );
  const noText = !data.hasText && "Without text: this page has no task text or trajectory";
  const withheld =
    data.nWithheld > 0 && `Restricted data: the text and names of ${count(data.nWithheld, "attempt")} are left out`;
  lines("notices", [problem, filtered, withheld || noText, ...unfinished, ...data.problems]);
  pointTabs();
  lines("credits", data.credits);
  setChildren(byId("runs"), data.runs.join(", "));
}

/** Draw the view again with new data, and leave the reader's scroll, focus and half-typed search as they were. */
async function redraw() {
  const controls = () => [...main.querySelectorAll("input, select, button")];
  const active = document.activeElement;
  const at = controls().indexOf(active);
  const anchor = [...main.querySelectorAll("tbody th [data-place]")].find(isInView);
  const top = anchor?.getBoundingClientRect().top;
  await navigate(scrollPlace());
  // New rows may have come in above. A reader who is at the very top sees them arrive.
  const moved = anchor && placed(anchor.dataset.place);
  const box = moved && [moved.closest(".tall"), document.scrollingElement].find((each) => each?.scrollTop > 0);
  box?.scrollBy(0, moved.getBoundingClientRect().top - top);
  const again = controls()[at] ?? [...main.querySelectorAll("a[href]")].find((each) => each.href === active.href);
  again?.focus({ preventScroll: true });
  if (active.matches("input") && again?.matches("input")) {
    again.value = active.value;
    again.setSelectionRange(active.selectionStart, active.selectionEnd);
  }
}

/** Follow a live run. An open attempt is finished, so it is left as it is, and so is a menu that is open. */
async function poll() {
  try {
    const isBusy = document.hidden || document.activeElement.matches("select:is(:open)");
    if (!isBusy && (await (await ask("stamp")).text()) !== data.stamp) {
      const [savedBefore, overview] = [nSaved, await (await ask("overview")).json()];
      // This overview lacks a note that was saved meanwhile. The next poll fetches all marks.
      load(nSaved === savedBefore ? overview : { ...overview, marks: data.marks, stamp: "" });
      if (shown.isFinished) updateMarks();
      else await redraw();
      drawFrame();
    } else if (byId("notices").dataset.problem) drawFrame();
    delete byId("notices").dataset.problem;
  } catch (error) {
    byId("notices").dataset.problem = "yes";
    drawFrame(`This page is not being updated. ${error.message}`);
  }
  setTimeout(poll, POLL_MS);
}

/** Storage is refused in some private windows, where the choice then lasts as long as the page. */
function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("hab-theme", choice);
    return localStorage.getItem("hab-theme") ?? "";
  } catch {
    return choice ?? "";
  }
}

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = storedTheme(isDark ? "light" : "dark");
}

const showKeys = () => byId("keys").showModal();
const openTab = (tab) => viewName(route().path) === tab || byId(`to-${tab}`).click();
const KEYS = {
  r: () => openTab("results"),
  a: () => openTab("attempts"),
  c: () => openTab("compare"),
  t: toggleTheme,
  "?": showKeys,
  "/": () => main.querySelector("input")?.focus(),
};

// The results come last in the page, and a server may still be computing them.
document.documentElement.style.colorScheme = storedTheme();
setChildren(main, h("p.empty", null, `Summarising ${count(data.attempts.length, "attempt")}…`));
if (document.readyState === "loading") await new Promise((done) => addEventListener("DOMContentLoaded", done));
try {
  Object.assign(data, embedded("results"));
} catch {
  // The results are truncated.
}
if (!data.suites) {
  setChildren(main, h("p.empty", null, data.failure ?? "This page was cut short. Load it again."));
  await new Promise(() => {}); // A module has no other quiet way to stop.
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  const keys = event.target.matches("input, select, textarea")
    ? { Escape: () => event.target.blur() }
    : { ...KEYS, ...shown.keys };
  const action = keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

addEventListener("hashchange", (event) => {
  const left = new URL(event.oldURL).hash;
  const { path, parameters } = route(left);
  scrolled.set(left, scrollPlace());
  leftAt.set(`${viewName(path)} ${parameters.suite ?? ""}`, left || link(viewName(path)));
  navigate();
});
main.addEventListener("focusin", ({ target }) => target.dataset.place && remember({ at: target.dataset.place }));
addEventListener("beforeunload", () => history.replaceState(scrollPlace(), ""));
history.scrollRestoration = "manual";
byId("theme").addEventListener("click", toggleTheme);
byId("help").addEventListener("click", showKeys);
byId("keys").addEventListener("click", () => byId("keys").close());
drawFrame();
navigate(history.state);
if (data.served) setTimeout(poll, POLL_MS);
