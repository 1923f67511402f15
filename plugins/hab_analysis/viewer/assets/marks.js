// Marks, which are readers' notes on steps: showing, writing and listing them.

const signature = (mark) => `${mark.author}, ${mark.marked_at.slice(0, 10)}`;
const markName = (mark) => `${mark.author} ${mark.marked_at}`;
const marksOn = (attempt, step) => (data.marks[attempt.id] ?? []).filter((mark) => mark.step === step);
const isMine = (mark, note = mark.note) => data.served && mark.author === data.author && mark.note === note;
let nSaved = 0;

// The notes that are being written, each as {id, step, text, replaces, seen, isRestricted}. `replaces` is the text of the
// note that is edited, and `seen` names the step's marks at the start.
const drafts = new Map(data.served ? JSON.parse(stored("sessionStorage", "hab-drafts")) : []);
const draftName = (attempt, step) => `${attempt.id} ${step}`;
const isChanged = (draft) => draft.text !== draft.replaces;
const unsaved = () => [...drafts.values()].filter((draft) => isChanged(draft) && data.byId.has(draft.id));
// By the same names: the drafts that are being saved, and what the reader must know about the last save.
const saving = new Set();
const saveWarnings = new Map();
addEventListener("beforeunload", (event) => unsaved().length > 0 && event.preventDefault());

/** So that they outlast a reload or a restart. A browser writes this to disk, so a restricted draft is left out. */
function storeDrafts() {
  const kept = [...drafts].filter(([, draft]) => isChanged(draft) && !draft.isRestricted);
  store("sessionStorage", "hab-drafts", JSON.stringify(kept));
}

/** Show the current marks and drafts without redrawing the view. */
function updateMarks() {
  for (const element of document.querySelectorAll(".marks, .unsaved")) element.dispatchEvent(new Event("update"));
}

/** Links to the unsaved notes on attempts other than the open ones. */
function unsavedNotes() {
  const open = route().path.split("/").slice(1);
  const line = ({ id, step }) => {
    const attempt = data.byId.get(id);
    const to = h("a.text-link", { href: attemptLink(attempt, { step }) }, `${attempt.task}, step ${step}`);
    const onupdate = ({ target }) => drafts.has(draftName(attempt, step)) || target.remove();
    return h("p.warning.unsaved", { onupdate }, "Your note on ", to, " is not saved yet.");
  };
  return unsaved()
    .filter(({ id }) => !open.some((start) => encodeURIComponent(id).startsWith(start)))
    .map(line);
}

/** Store `note` for a draft. An empty one removes the note that it edits. Returns a warning, or else "". */
async function postNote({ id, step, replaces, seen }, note) {
  const length = [...note].length;
  if (length > data.maxNoteChars)
    throw new Error(`A note holds ${count(data.maxNoteChars, "character")}, and this one has ${whole(length)}.`);
  const request = { method: "POST", body: JSON.stringify({ step, note, replaces }) };
  data.marks[id] = await (await ask(`marks/${encodeURIComponent(id)}`, request)).json();
  data.lists.clear();
  nSaved += 1;
  const unseen = marksOn({ id }, step).filter((mark) => !seen.includes(markName(mark)) && !isMine(mark, note));
  const writers = distinct(unseen.map((mark) => (isMine(mark) ? "another tab" : mark.author))).join(" and ");
  if (!writers) return "";
  return note
    ? `Saved. Both are kept: your note, and what ${writers} saved meanwhile.`
    : `What ${writers} saved meanwhile is kept, not removed.`;
}

/** The box for a draft. `close` ends the draft. */
function noteEditor(name, draft, close) {
  const save = async (text) => {
    if (saving.has(name) || (!text && draft.replaces && !confirm("Remove this note for good?"))) return;
    saving.add(name);
    saveWarnings.delete(name);
    updateMarks();
    try {
      saveWarnings.set(name, await postNote(draft, text));
      close();
    } catch (error) {
      const advice = draft.isRestricted ? "Copy your text before you leave this page." : "Your text stays in this tab.";
      saveWarnings.set(name, `Not saved. ${error.message} ${advice}`);
    }
    saving.delete(name);
    updateMarks();
    pointTabs();
  };
  const cancel = () => {
    if (isChanged(draft) && !confirm("Discard what you have written?")) return;
    saveWarnings.delete(name);
    close();
  };
  const oninput = () => {
    draft.text = box.value;
    storeDrafts();
  };
  const submit = () => save(box.value.trimEnd());
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit();
  // Or a browser stores the text to restore its tabs, and may send it away to check its spelling.
  const privacy = draft.isRestricted && { autocomplete: "off", spellcheck: "false" };
  const box = h("textarea", { "aria-label": `Your note on step ${draft.step}`, rows: 3, oninput, onkeydown, ...privacy });
  box.value = draft.text;
  const remove = h("button.action", { onclick: () => save("") }, "Remove");
  const buttons = [
    h("button.action.main", { onclick: submit }, "Save"),
    h("button.action", { onclick: cancel }, "Cancel"),
    remove,
  ];
  // A page talks only to the server that sent it, since the token is new at each start. So this is the author saved.
  const hint = h("span.hint", null, `Signed ${data.author}. Ctrl+Enter saves.`);
  const update = (isStored) => {
    box.readOnly = saving.has(name); // Or what is typed during a slow save would be lost.
    for (const button of buttons) button.disabled = box.readOnly;
    remove.hidden = !isStored;
  };
  return { draft, box, update, element: h("div.editor", null, box, h("div.controls", null, buttons, hint)) };
}

/** One step's marks. `button` and `edit` edit this reader's last mark, if there is a server to store it. */
function stepMarks(attempt, step) {
  const name = draftName(attempt, step);
  const notes = h("div.remarks");
  const element = h("div.marks", { onupdate: () => draw() }, notes);
  let editor, alert;
  const close = () => {
    drafts.delete(name);
    storeDrafts();
    element.closest("[tabindex]")?.focus({ preventScroll: true });
    updateMarks();
  };
  const edit = (mark = marksOn(attempt, step).findLast((each) => isMine(each))) => {
    if (!data.served) return;
    if (!drafts.has(name)) {
      const [text, seen] = [mark?.note ?? "", marksOn(attempt, step).map(markName)];
      drafts.set(name, { id: attempt.id, step, text, replaces: text, seen, isRestricted: attempt.isRestricted });
      saveWarnings.delete(name);
    }
    draw();
    editor.box.focus();
  };
  const draw = () => {
    const [draft, marks] = [drafts.get(name), marksOn(attempt, step)];
    const edited = draft && marks.find((mark) => isMine(mark, draft.replaces));
    const remark = (mark) =>
      h(
        "p.remark",
        null,
        mark.note,
        h("span.hint", null, signature(mark)),
        !draft && isMine(mark) && h("button.edit", { onclick: () => edit(mark), "aria-label": "Edit this note" }),
      );
    setChildren(notes, marks.filter((mark) => mark !== edited).map(remark));
    alert?.remove();
    alert = saveWarnings.get(name) ? h("p.warning", { role: "alert" }, saveWarnings.get(name)) : null;
    if (alert) element.append(alert);
    if (editor?.draft !== draft) {
      editor?.element.remove();
      editor = draft && noteEditor(name, draft, close);
      if (editor) notes.after(editor.element);
    }
    editor?.update(Boolean(edited));
    element.hidden = !draft && !marks.length && !alert;
  };
  draw();
  const onclick = () => edit();
  const button = data.served && h("button.add", { onclick, "aria-label": `Mark step ${step}`, title: "Write a note (w)" });
  return { element, button, edit: onclick };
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
