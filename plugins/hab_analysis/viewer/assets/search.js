// Finding a phrase in a text, and marking it. results/search.py matches the same text for `hab show`.

const MAX_QUERY_CHARS = 1000;
const AROUND_MATCH = 180;
// Space or a line break, also as JSON and XML write one.
const SPACE = String.raw`\s|\\{1,4}[nrt]|&#(?:xD|xA|13|10);`;
// The file's name or line number that `grep` or `cat -n` puts before a line.
const MARGIN = String.raw`(?<=\n)(?:\S+\.\w+[-:](?:\d+[-:])?| *\d+[-:\t])`;
const ENTITIES = { '"': "&quot;", "'": "&apos;", "&": "&amp;", "<": "&lt;", ">": "&gt;" };

function spellings(character) {
  const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const escaped = character === '"' ? '\\"' : character > "~" && character.split("").map(escapeUnit).join("");
  return `(?:${[ENTITIES[character], escaped, character].filter(Boolean).map(literally).join("|")})`;
}

const wordsOf = (text) =>
  text
    .slice(0, MAX_QUERY_CHARS)
    .trim()
    .split(new RegExp(`(?<=\\S)(?:${SPACE})+(?=\\S)`, "i"))
    .filter(Boolean);

/** Matches the words in any case, however their lines are wrapped and their characters escaped. */
const phrasePattern = (words) =>
  new RegExp(words.map((word) => Array.from(word, spellings).join("")).join(`(?:${SPACE}|${MARGIN})+`), "giu");

/** A search for a control character's displayed name also finds the character. */
function searchPattern(text) {
  const words = wordsOf(text);
  if (!words.length) return null;
  const pattern = phrasePattern(words);
  const named = Object.keys(CONTROL_NAMES).find((code) => CONTROL_NAMES[code] === text);
  const hex = named ? Number(named).toString(16) : text.match(/^U\+([0-9a-f]{4,5})$/i)?.[1];
  return hex ? new RegExp(`${pattern.source}|(?!\\r\\n)\\u{${hex}}`, pattern.flags) : pattern;
}

function countMatches(text, pattern) {
  let found = 0;
  while (pattern?.test(text)) found += 1;
  return found;
}

/** The matches as `{start, end, number}`, numbered from `first`. Only numbers in the range `[from, to]` are kept. */
function matches(text, pattern, first, [from, to]) {
  const found = [];
  let number = first;
  for (const { index, 0: words } of pattern ? text.matchAll(pattern) : []) {
    if (number >= from) found.push({ start: index, end: index + words.length, number });
    if (++number > to) break;
  }
  return found;
}

/** The text from `from` to `to`, with each of `hits` marked. */
function marked(text, hits, from = 0, to = text.length) {
  const parts = [];
  for (const { start, end, number } of hits) {
    parts.push(text.slice(from, start), h("mark", { "data-match": number }, text.slice(start, end)));
    from = end;
  }
  return [parts, text.slice(from, to)];
}

/** Each hit with the whole lines that are near it, or as much of a long line as is. */
function excerpts(text, hits) {
  const spans = [];
  for (const hit of hits) {
    const [near, far] = [Math.max(0, hit.start - AROUND_MATCH), hit.end + AROUND_MATCH];
    const before = text.slice(near, hit.start).replace(near > 0 ? /^[^\n]*\n/ : "", "");
    const after = text.slice(hit.end, far).replace(far < text.length ? /\r?\n[^\n]*$/ : "", "");
    const [from, to] = [hit.start - before.length, hit.end + after.length];
    if (spans.length && from <= spans.at(-1).to + 2) spans.at(-1).to = Math.max(to, spans.at(-1).to);
    else spans.push({ from, to, hits: [] });
    spans.at(-1).hits.push(hit);
  }
  const parts = spans.map(({ from, to, hits }, at) => [at > 0 && "\n", from > 0 && "… ", marked(text, hits, from, to)]);
  return [parts, spans.at(-1).to < text.length && " …"];
}
