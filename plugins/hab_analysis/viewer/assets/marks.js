// Marks, which are readers' notes on steps: showing, writing and listing them.

const MAX_NOTE_CHARS = 2000;
const signature = (mark) => `${mark.author}, ${mark.marked_at.slice(0, 10)}`;
const marksOn = (attempt, step) => (data.marks[attempt.id] ?? []).filter((mark) => mark.step === step);
// Unsaved notes, by attempt and step. They survive a visit to another view.
const drafts = new Map();
const draftName = (attempt, step) => `${attempt.id} ${step}`;
let nSaved = 0;
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/** Show other readers' new marks without redrawing the view. */
function updateMarks() {
  for (const element of document.querySelectorAll(".marks")) element.dispatchEvent(new Event("update"));
}

/** One step's marks. `button` and `edit` edit this reader's mark, if there is a server to store it. */
function stepMarks(attempt, step) {
  const place = draftName(attempt, step);
  const element = h("div.marks", {
    onupdate: () => element.querySelector("textarea") || setChildren(element, notes(marks())),
  });
  const marks = () => marksOn(attempt, step);
  const notes = (shown) => shown.map((mark) => h("p.remark", null, mark.note, h("span.hint", null, signature(mark))));
  const close = () => {
    drafts.delete(place);
    setChildren(element, notes(marks())).closest("[tabindex]")?.focus({ preventScroll: true });
  };
  const edit = () => {
    if (!data.served) return;
    if (element.querySelector("textarea")) return element.querySelector("textarea").focus();
    const myMark = marks().find((mark) => mark.author === data.author);
    const box = h("textarea", { "aria-label": `Your note on step ${step}`, maxlength: MAX_NOTE_CHARS, rows: 3 });
    box.value = drafts.get(place) ?? myMark?.note ?? "";
    box.addEventListener("input", () =>
      box.value === (myMark?.note ?? "") ? drafts.delete(place) : drafts.set(place, box.value),
    );
    const status = h("span.hint", { role: "alert" }, `Signed ${data.author}. Ctrl+Enter saves.`);
    const save = async (note) => {
      try {
        const request = { method: "POST", body: JSON.stringify({ step, note }) };
        data.marks[attempt.id] = await (await ask(`marks/${encodeURIComponent(attempt.id)}`, request)).json();
        nSaved += 1;
        close();
        drawFrame();
      } catch (error) {
        setChildren(status, `Not saved. ${error.message}`).className = "warning";
      }
    };
    box.addEventListener(
      "keydown",
      (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && save(box.value),
    );
    const buttons = [
      h("button.action.main", { onclick: () => save(box.value) }, "Save"),
      h("button.action", { onclick: close }, "Cancel"),
      myMark && h("button.action", { onclick: () => save("") }, "Remove"),
    ];
    const others = marks().filter((mark) => mark !== myMark);
    setChildren(element, notes(others), box, h("div.controls", null, buttons, status));
    box.focus();
  };
  if (drafts.has(place)) edit();
  else setChildren(element, notes(marks()));
  const button =
    data.served && h("button.add", { onclick: edit, "aria-label": `Mark step ${step}`, title: "Write a note (w)" });
  return { element, button, edit };
}

/** The marks that `q` finds, newest first. Each is a `listEntry` too. */
function markList({ q }) {
  const marks = Object.entries(data.marks)
    .flatMap(([id, list]) => {
      const attempt = data.byId.get(id);
      return list.map((mark, at) => ({ ...mark, ...listEntry(attempt, mark.step, placeOf(attempt, mark.step, at)) }));
    })
    .sort((a, b) => naturally(b.marked_at, a.marked_at));
  return searched(marks, q, ({ note, author, attempts: [{ task, agent }] }) => [note, author, task, agent].join("\n"));
}

function marksView() {
  const row = (mark) =>
    h(
      "tr",
      null,
      attemptCells(mark.attempts[0], mark),
      h("td", null, `step ${mark.step}`),
      h("td.prose", null, mark.note),
      h("td.hint", null, signature(mark)),
    );
  const titles = ["Task", "Verdict", "Agent", "Step", "Note", "Author"];
  return {
    title: "Marks",
    content: [
      titleBar("Marks", count(markList({}).length, "mark")),
      searchedTable("Search the marks", titles, (q) => markList({ q }), row),
    ],
    keys: rowKeys(".attempts tbody a"),
  };
}
