// Starting the page, following a live run, the keyboard and the theme.

const POLL_MS = 2000;

/** What every view shows: the active filter, unfinished runs, and credits for the quoted data. */
function drawFrame(problem) {
  const lines = (id, texts) =>
    setChildren(
      byId(id),
      texts.filter(Boolean).map((text) => h("p", null, withCode(text))),
    );
  lines("notices", [problem, ...data.notices, ...data.problems]);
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
  await navigate(isLoading() ? null : scrollPlace());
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

function toggleTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
  store("localStorage", "hab-theme", style.colorScheme);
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
document.documentElement.style.colorScheme = stored("localStorage", "hab-theme") ?? "";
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
    : { ...KEYS, ...(!isLoading() && shown.keys) };
  const action = keys[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

byId("theme").addEventListener("click", toggleTheme);
byId("help").addEventListener("click", showKeys);
byId("keys").addEventListener("click", () => byId("keys").close());
drawFrame();
startNavigation();
if (data.served) setTimeout(poll, POLL_MS);
