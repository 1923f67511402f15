// What a run was made to find out: a search for a better prompt, or whether a fix rescues fails.

function searchCard({ section, candidates, test }) {
  const name = (text, row) => {
    const { agent } = candidates[row];
    const coloured = agent && h("span.agent", { style: agentColour(agent) }, text);
    return agent ? h("a", { href: link("attempts", { agent }) }, coloured) : text;
  };
  const prompts = candidates
    .filter(({ text }) => text != null)
    .map(({ name, text }) =>
      h("details.prompt-text", null, h("summary", null, `The text of ${name}`), h("pre", null, text || "(empty)")),
    );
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
