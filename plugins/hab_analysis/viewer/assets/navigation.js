// Going from view to view. A view is {title, content, keys, settle, isFinished}. One whose height is not
// known until it is scrolled also has `position()`, which gives JSON, and `returnTo(position)`.
//
// A link always opens where its address says. Only a return, by Back, Forward, a reload or a tab, also restores the
// scroll position. For that, each history entry's state is `{id, tabs}`: the name under which its position is stored,
// and the address and position at which the reader last left each tab.

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let shown = {};
let navigations = 0;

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
// Whether each tab has anything to show.
const TABS = {
  results: () => true,
  attempts: () => true,
  compare: () => data.isCompared || data.suites.some((suite) => suite.groups.length > 1),
  detectors: () => data.detectors.length > 0,
  marks: () => Object.values(data.marks).some((marks) => marks.length > 0),
};
// What each tab lists for an address's parameters, as `listEntry` values. The keys [ and ] follow these.
const LISTS = {
  results: gridList,
  attempts: attemptList,
  compare: flipList,
  detectors: disagreementList,
  marks: markList,
};

const isTab = (name) => Object.hasOwn(TABS, name);

function viewName(path) {
  const [name] = path.split("/");
  return Object.hasOwn(VIEWS, name) ? name : data.isCompared ? "compare" : "results";
}

/** How far the window is scrolled, and each box in it. */
const scrollers = () => [document.scrollingElement, ...main.querySelectorAll(".scroll")];
const scrollPlace = () => ({
  own: shown.position?.(),
  boxes: scrollers().map((box) => [box.scrollLeft, box.scrollTop]),
});
const placed = (name) => main.querySelector(`[data-place="${CSS.escape(name)}"]`);

const newEntry = (tabs = {}) => ({ id: `hab-scroll-${Math.random()}`, tabs });
/** Whether the address has moved on, and the last view is still on the screen. */
const isLoading = () => shown.entry !== history.state?.id;
const storeScroll = () => shown.entry && store("sessionStorage", shown.entry, JSON.stringify(scrollPlace()));
const tabName = (tab, suite) => `${tab} ${suite || (tab === "results" ? data.suites[0]?.name : "")}`;

/** Follow a link. `scroll` is given only for a return. */
function go(address, scroll) {
  const tabs = { ...history.state?.tabs };
  const leave = (left, position) => {
    const { path, parameters } = route(left);
    tabs[tabName(viewName(path), parameters.suite)] = { address: link(viewName(path), parameters), scroll: position };
  };
  if (isTab(viewName(route().path))) {
    const { list } = route(address).parameters;
    if (list) leave(list); // It may be another tab's list.
    leave(location.hash, isLoading() ? null : scrollPlace());
  }
  storeScroll();
  history[address === location.hash ? "replaceState" : "pushState"](newEntry(tabs), "", address);
  navigate(scroll);
}

function followLink(event) {
  const anchor = event.target.closest("a[href^='#/']");
  if (!anchor || event.defaultPrevented) return;
  const address = anchor.getAttribute("href");
  const tabs = anchor.matches(".top nav a") ? Object.values(history.state?.tabs ?? {}) : [];
  const isReturn = (tab) => tab.address === address && viewName(route(address).path) !== viewName(route().path);
  inPlace(() => go(address, tabs.find(isReturn)?.scroll))(event);
}

/** Each tab leads back to where the reader left it, within the suite that they are looking at. */
function pointTabs() {
  const { path, parameters } = route();
  const [name, id] = [viewName(path), path.split("/")[1]];
  const list = route(parameters.list ?? "");
  const attempt = id && data.attempts.find((each) => encodeURIComponent(each.id).startsWith(id));
  const ownSuite = data.suites.length > 1 && attempt?.suite;
  const current = [name, list.path, "attempts"].find(isTab);
  const inView = isTab(name) ? parameters.suite : isTab(list.path) ? list.parameters.suite : ownSuite;
  for (const [tab, isUseful] of Object.entries(TABS)) {
    const suite = (tab === "results" && tab !== current && ownSuite) || inView;
    const left = tab !== name && history.state?.tabs[tabName(tab, suite)];
    const { at, ...chosen } = tab === list.path ? list.parameters : { suite };
    Object.assign(byId(`to-${tab}`), {
      href: link(tab, { ...(left ? route(left.address).parameters : chosen), ...(at && { at }) }),
      hidden: !isUseful() && tab !== current,
      ariaCurrent: tab === current ? "page" : null,
    });
  }
}

/** Draw the view that the address names. */
async function navigate(scroll) {
  if (!history.state?.id) history.replaceState(newEntry(), "");
  const [{ path, parameters }, entry, ticket] = [route(), history.state.id, ++navigations];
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
  setChildren(main, unsavedNotes(), view.content);
  shown = { ...view, entry };
  const focused = parameters.at && placed(parameters.at);
  (focused || main).focus({ preventScroll: true });
  scrollTo(0, 0);
  view.settle?.();
  const position = scroll ?? JSON.parse(stored("sessionStorage", entry));
  if (position?.own != null && view.returnTo) view.returnTo(position.own);
  else if (position) scrollers().forEach((box, at) => box.scrollTo(...(position.boxes[at] ?? [0, 0])));
  else if (focused) focused.scrollIntoView({ block: "center" });
}

function startNavigation() {
  history.scrollRestoration = "manual";
  document.addEventListener("click", followLink);
  main.addEventListener("focusin", ({ target }) => target.dataset.place && remember({ at: target.dataset.place }));
  addEventListener("pagehide", storeScroll);
  addEventListener("popstate", () => {
    storeScroll();
    navigate();
  });
  navigate();
}
