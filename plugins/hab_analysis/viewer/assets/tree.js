// An attempt's conversations as a tree. Many with one system prompt, as in a fan-out, fold into one line.

const MIN_FOLDED = 5;

/** What tells a conversation from the others, and how it ended. */
const threadName = ({ label, reply }) => [
  h("span.name", { title: label }, label),
  reply && h("span.hint.reply", { title: reply }, reply),
];

/** `missed` holds the numbers of the steps with a miss. Returns the element, and a function that marks the open one. */
function conversationTree(attempt, detail, missed, choose) {
  const links = new Map();
  const hasMiss = (thread) => thread.steps.some((step) => missed.has(step.number));
  const missBadge = (number) =>
    number > 0 && h("span.badge", { "data-verdict": "fail" }, `${whole(number)} with a miss`);
  const row = (thread) => {
    const element = h(
      "a",
      {
        href: attemptLink(attempt, { conversation: thread.number }),
        style: { "--depth": Math.min(thread.depth, 8) },
        onclick: inPlace(() => choose(thread.number)),
      },
      h("b", null, thread.span, thread.parent && `, from step ${thread.parent}`),
      hasMiss(thread) && h("span.badge", { "data-verdict": "fail" }, "miss"),
      threadName(thread),
    );
    links.set(thread.number, element);
    return element;
  };
  let root;
  const families = Map.groupBy(detail.threads, (thread) => (root = thread.depth ? root : thread).system);
  const rows = [...families].map(([system, threads]) => {
    if (families.size < 2 || threads.length < MIN_FOLDED) return threads.map(row);
    const summary = h(
      "summary",
      null,
      h("b", null, count(threads.length, "conversation")),
      missBadge(threads.filter(hasMiss).length),
      h("span.hint", null, detail.systems[system]),
    );
    return h("details", null, summary, threads.map(row));
  });
  const list = h("nav.tree", { "aria-label": "Conversations" }, rows);
  const mark = (number) => {
    for (const [each, element] of links) element.ariaCurrent = each === number ? "true" : null;
    const current = links.get(number);
    current?.closest("details")?.setAttribute("open", "");
    const below = current ? current.offsetTop - list.scrollTop : 0;
    if (below < 0 || below > list.clientHeight - current?.offsetHeight) list.scrollTop += below - list.clientHeight / 2;
  };
  const hint = "Each is a separate message history that the model saw. A search covers all of them.";
  return { element: card(count(detail.threads.length, "conversation"), hint, null, list), mark };
}
