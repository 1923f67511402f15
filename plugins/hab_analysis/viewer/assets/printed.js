// Lays out what the terminal prints: titles, sentences, tables and notes. printed.py makes the data.

const columnTitle = (title) => (/^pass[@^]/.test(title) ? title : capital(phrase(title)));

/** `name(text, row)` makes what is in a row's first cell. */
function printedTable({ title, head, nNames, rows }, name = breakable) {
  const cell = (text, at) => h(at + 1 < nNames ? "td.words" : "td.figure", null, text);
  const titles = head.map((text, at) => h(at < nNames ? "th" : "th.figure", null, columnTitle(text)));
  const body = rows.map(([first, ...rest], row) =>
    h("tr", null, h("th", { scope: "row" }, name(first, row)), rest.map(cell)),
  );
  return [title && h("p.sentence.hint", null, title), table("printed", titles, h("tbody", null, body))];
}

function printedCard({ title, parts }, { name, controls } = {}, ...after) {
  const draw = ({ table, notes, text }) =>
    table ? printedTable(table, name) : notes ? notesList(notes) : h("p.sentence", null, withCode(text));
  return card(title, null, controls, parts.map(draw), after);
}
