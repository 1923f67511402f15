// The address says what is shown and where it opens: `#/VIEW/ID?PARAMETERS`. Two parameters are common to all views:
// `at` names the `data-place` of the focused row, and `list` is the address of the list that an attempt was opened from.

function link(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${path}${query && `?${query}`}`;
}

function route(address = location.hash) {
  const [, path, query] = address.match(/^#?\/?([^?]*)(.*)/);
  return { path, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The suite that an address names, or else the first. */
const suiteOf = (parameters) => data.suites.find((each) => each.name === parameters.suite) ?? data.suites[0];

/** Store a view's state in the address, without adding to the history. An empty value removes its parameter. */
function remember(changes) {
  const { path, parameters } = route();
  const address = link(path, { ...parameters, ...changes });
  if (address !== link(path, parameters)) history.replaceState(history.state, "", address);
}

/** A link's handler that acts within the view, and leaves opening a new tab to the browser. */
const inPlace = (act) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  act();
};

/** A link to a view of some attempts. It passes on the reader's list, unless `parameters` name another. */
const linkTo = (view, attempts, parameters) =>
  link([view, ...attempts.map((attempt) => encodeURIComponent(attempt.id))].join("/"), {
    ...parameters,
    list: parameters?.list ?? route().parameters.list,
  });
/** Whether the page has the attempt's text. If not, no link leads to one of its steps, or to it side by side. */
const hasSteps = (attempt) => data.hasText && !attempt.isWithheld;
const attemptLink = (attempt, parameters) =>
  linkTo("attempt", [attempt], hasSteps(attempt) ? parameters : { ...parameters, step: null });
const branchesLink = (attempt) => linkTo("branches", [attempt]);
const pairLink = (a, b, parameters) => hasSteps(a) && hasSteps(b) && linkTo("pair", [a, b], parameters);

const listAddress = (path, parameters, at) => link(path, { ...parameters, rows: null, at }).slice("#/".length);

/** The `list` for a link in the row `at` of the view that is being drawn. */
function listAt(at) {
  const { path, parameters } = route();
  return isTab(viewName(path)) ? listAddress(viewName(path), parameters, at) : parameters.list;
}

const placeOf = (attempt, ...within) => [attempt.id.slice(0, 8), ...within].filter(Boolean).join("-");

/** One row of a list: its `data-place`, the attempts that it is about, and its link. */
const listEntry = (attempt, step, place = placeOf(attempt, step)) => ({
  place,
  step,
  attempts: [attempt],
  href: (list) => attemptLink(attempt, { step, list }),
});

/** The entries of the list at an address. Some come from the server, so they are kept until the data change. */
async function listEntries({ path, parameters }) {
  const [{ lists }, name] = [data, listAddress(path, parameters)];
  try {
    if (!lists.has(name)) lists.set(name, Object.hasOwn(LISTS, path) ? await LISTS[path](parameters) : []);
    return lists.get(name);
  } catch (error) {
    if (error.constructor !== Error) reportError(error);
    return [];
  }
}

/** The arrows and keys that lead on from `attempts`: within the reader's list, or else through all that are like them. */
async function listArrows(attempts) {
  const list = route(route().parameters.list ?? "");
  const holds = (entry) => entry.attempts.some(({ id }) => attempts.some((attempt) => attempt.id === id));
  const chosen = await listEntries(list);
  const isListed = chosen.some(holds);
  const siblings = data.related.filter((each) => each.branch?.parent === attempts[0].branch?.parent);
  const all = data.sorted.some(({ id }) => id === attempts[0].id) ? data.sorted : siblings;
  const entries = isListed ? chosen : all.map((attempt) => listEntry(attempt));
  // An attempt may be in a list several times, as in the list of marks.
  const here = entries.find((entry) => entry.place === list.parameters.at && holds(entry)) ?? entries.find(holds);
  const index = entries.indexOf(here);
  const arrow = (entry, label, text) => {
    const href = entry?.href(isListed ? listAddress(list.path, list.parameters, entry.place) : "");
    // The search and filters within an attempt go along, as they are when the arrow is pressed.
    const onclick = ({ target }) => {
      const [{ q, only, hide }, { path, parameters }] = [route().parameters, route(href)];
      target.href = link(path, { ...parameters, q, only, hide });
    };
    return h("a", { href, "aria-label": label, title: label, onclick: href && onclick }, text);
  };
  const previous = arrow(entries[index - 1], "Previous attempt", "←");
  const next = arrow(entries[index + 1], "Next attempt", "→");
  const position = h("span", null, `${whole(index + 1)} of ${whole(entries.length)}`);
  return {
    element: h("nav.switcher", { "aria-label": "Attempts" }, previous, position, next),
    keys: { "[": () => previous.click(), "]": () => next.click() },
  };
}
