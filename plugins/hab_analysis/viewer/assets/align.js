// Lining up the steps of two attempts, and finding what differs between two texts.

// Past this many pairs of steps, they are lined up by position.
const MAX_ALIGNED = 1e6;
const MAX_DIFFERENCES = 60;

/** A step with keys to compare it by: its `intent`, its `actions` with their results, and its `words`. */
function fingerprinted(step, detail) {
  const contents = (index) => detail.events[index].blocks.map((block) => [block.text, block.images]);
  const of = (kind) => step.blocks.filter((block) => block.kind === kind).map((block) => [block.title, block.text]);
  const [calls, inputs] = [of("call"), step.added.map(contents)];
  const outputs = step.blocks.filter((block) => "event" in block).map((block) => contents(block.event));
  return {
    step,
    intent: JSON.stringify(calls.length ? calls : inputs),
    callWords: new Set(calls.flat().join(" ").split(/\s+/, 40).filter(Boolean)),
    // Two variants often have different prompts, which does not count as a divergence.
    actions: JSON.stringify([calls, outputs, step.number > 1 && inputs, !calls.length && of("message")]),
    words: JSON.stringify([inputs, of("reasoning"), of("message")]),
  };
}

/** 1 for steps with the same intent, less for calls that share most of their words, and otherwise 0. */
function likeness(a, b) {
  if (a.intent === b.intent) return 1;
  let shared = 0;
  for (const word of a.callWords) shared += b.callWords.has(word);
  const share = shared / (1 + Math.max(a.callWords.size, b.callWords.size));
  return share >= 0.4 ? share : 0;
}

/** The pairs of indexes, in order, with the highest total likeness. */
function bestPairs(a, b) {
  if (a.length * b.length > MAX_ALIGNED) return [];
  const best = Array.from({ length: a.length + 1 }, () => new Float64Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      best[i][j] = Math.max(best[i + 1][j + 1] + likeness(a[i], b[j]), best[i + 1][j], best[i][j + 1]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < a.length && j < b.length;) {
    const gain = likeness(a[i], b[j]);
    if (gain > 0 && best[i][j] === best[i + 1][j + 1] + gain) pairs.push([i++, j++]);
    else if (best[i + 1][j] >= best[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

/** Rows of `{steps: [a, b], state}`. Steps that are alike share a row, and those between them pair up in order. */
function aligned(details) {
  const [a, b] = details.map((detail) => stepsOf(detail).map((step) => fingerprinted(step, detail)));
  const rows = [];
  const add = (left, right) => {
    const state = left?.actions !== right?.actions ? "differs" : left.words === right.words ? "same" : "reworded";
    rows.push({ steps: [left?.step, right?.step], state });
  };
  let [i, j] = [0, 0];
  for (const [toI, toJ] of [...bestPairs(a, b), [a.length, b.length]]) {
    while (i < toI || j < toJ) add(i < toI ? a[i++] : null, j < toJ ? b[j++] : null);
    if (i < a.length) add(a[i++], b[j++]);
  }
  return rows;
}

/** A pattern for the lines or words of `text` that `other` lacks. There is none where the two have little in common. */
function differences(text, other, byLine) {
  const unitsOf = (whole) => distinct(whole.split(byLine ? /\r?\n/ : /\s+/).filter((unit) => unit.trim()));
  const [units, otherUnits] = [unitsOf(text), new Set(unitsOf(other))];
  const added = units.filter((unit) => !otherUnits.has(unit));
  if (!added.length || added.length === units.length || added.length > MAX_DIFFERENCES) return null;
  // A long line is matched by its start, which keeps the pattern small.
  const source = added
    .map((unit) => literally(unit.slice(0, 2000)) + (unit.length > 2000 ? (byLine ? ".*" : "\\S*") : ""))
    .join("|");
  return new RegExp(byLine ? `^(?:${source})$` : `(?<!\\S)(?:(?:${source})(?!\\S) ?)+`, "m");
}
