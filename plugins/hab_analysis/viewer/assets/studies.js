// What a run was made to find out: a search for a better prompt, or whether a fix rescues fails.

/** A prompt's text. The address lists the open ones, so they stay open while a search goes on. */
function promptText(name, text, key) {
  const listed = () => route().parameters.texts?.split(",") ?? [];
  const ontoggle = ({ target }) =>
    remember({ texts: [...listed().filter((each) => each !== key), ...(target.open ? [key] : [])].join() });
  const parts = [h("summary", null, `The text of ${name}`), h("pre", null, text || "(empty)")];
  return h("details.prompt-text", { open: listed().includes(key), ontoggle }, parts);
}

function searchCard({ section, candidates, test }, number) {
  const name = (text, row) => {
    const { agent } = candidates[row];
    const coloured = agent && h("span.agent", { style: agentColour(agent) }, text);
    return agent ? h("a", { href: link("attempts", { agent }) }, coloured) : text;
  };
  const prompts = candidates.map(({ name, text }, row) => text != null && promptText(name, text, `${number}-${row}`));
  const tested = test && h("a.action", { href: link("compare", { given: test }) }, "The test, task by task");
  return printedCard(section, { name, controls: tested }, prompts);
}

/** Each fail leads to its branches. */
function fixCard({ section, fails }) {
  const name = (text, row) => {
    const parent = data.byId.get(fails[row]);
    return h("a", { href: parent && branchesLink(parent), "data-place": `fail-${row}` }, breakable(text));
  };
  return printedCard(section, { name });
}

const studyCards = () => [data.searches.map(searchCard), data.fixes.map(fixCard)];
