// Tables: their narrow layout, their paging and their search.

/** On a narrow screen each row becomes a block, so each cell is given its column's title, whenever it is added. */
function table(name, head, body) {
  const heads = h("tr", null, head);
  const titles = [...heads.cells].map((cell) => (cell.matches(".plot") ? "" : cell.textContent));
  const label = (row) => {
    // Counted from the end, since a first cell may span several rows.
    let column = titles.length;
    for (const cell of [...row.cells].reverse()) cell.dataset.title = titles[(column -= cell.colSpan)] ?? "";
  };
  [...body.rows].forEach(label);
  const observer = new MutationObserver((changes) => changes.forEach((change) => change.addedNodes.forEach(label)));
  observer.observe(body, { childList: true });
  return h("div.scroll", null, h(`table.${name}`, null, h("thead", null, heads), body));
}

/** A new order, search or filter starts at the first row. */
function toFirstRow(rows) {
  remember({ rows: null, at: null });
  rows.closest(".scroll")?.scrollTo({ top: 0 });
  const card = rows.closest(".card");
  if (card?.getBoundingClientRect().top < 0) card.scrollIntoView();
}

/**
 * Put `items` into `parent` a page at a time, with a "Show more" button in `footer`. The address stores the count.
 * `places(item)` are the places in an item's row, so that the row which the address names is always drawn.
 * Returns a function that adds the next page.
 */
function paged(parent, footer, items, draw, { size = 200, places = (item) => [item.place] } = {}) {
  let shown = 0;
  const more = (number) => {
    const added = items.slice(shown, (shown += number)).map(draw);
    for (const row of added) parent.append(row);
    const onclick = () => next()[0].querySelector("a, summary")?.focus();
    if (footer)
      setChildren(footer, shown < items.length && h("button.more", { onclick }, `Show more of ${whole(items.length)}`));
    return added;
  };
  const next = () => {
    remember({ rows: shown + size }); // Even if there are no more yet, since a live run may add some.
    return shown < items.length ? more(size) : [];
  };
  if (parent.isConnected) toFirstRow(parent);
  parent.replaceChildren();
  const { rows, at } = route().parameters;
  const named = at ? items.findIndex((item) => places(item).includes(at)) : -1;
  more(Math.max(size, Number(rows) || 0, size * Math.ceil((named + 1) / size)));
  return next;
}

/** A card with a search box, and a row for each of the entries that `find(query)` returns. */
function searchedTable(label, titles, find, row) {
  const [body, footer] = [h("tbody"), h("div")];
  const draw = (query) => {
    const found = find(query);
    paged(body, footer, found, row);
    if (!found.length) footer.append(h("p.empty", null, query ? "Nothing matches this search." : "There are none."));
  };
  const search = (q) => {
    remember({ q });
    draw(q);
  };
  const { q } = route().parameters;
  draw(q);
  const head = titles.map((title) => h(title === "Score" ? "th.figure" : "th", null, title));
  return h("section.card", null, h("header", null, searchBox(label, q, search)), table("attempts", head, body), footer);
}
