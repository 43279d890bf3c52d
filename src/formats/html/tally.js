// The figures of the tables.

import { costAt, weightOf, zeroCosts } from "./stacks.js";

/** @import { Method, Profile } from "./data.js" */
/** @import { Cost, Stacks } from "./stacks.js" */

/** @typedef {{method: Method, self: Cost, total: Cost, line?: number, source?: string, category?: string}} Entry */

/**
 * Sums stacks by key. A key that recurs in a stack counts once in its total.
 * @param {Stacks} stacks
 * @param {number} keyCount
 * @param {(stack: number) => number} keyOf negative to leave a stack out
 */
function tally({ end, self, total }, keyCount, keyOf) {
  const selves = zeroCosts(keyCount);
  const totals = zeroCosts(keyCount);
  const countedUntil = new Int32Array(keyCount);
  for (let stack = 1; stack < end.length; stack++) {
    const key = keyOf(stack);
    if (key < 0) continue;
    selves.now[key] += self.now[stack];
    selves.base[key] += self.base[stack];
    if (stack < countedUntil[key]) continue;
    countedUntil[key] = end[stack];
    totals.now[key] += total.now[stack];
    totals.base[key] += total.base[stack];
  }
  return (/** @type {number} */ key) => ({ self: costAt(selves, key), total: costAt(totals, key) });
}

/** @param {Entry[]} entries */
const sampled = (entries) => entries.filter((entry) => weightOf(entry.total) > 0);

/**
 * @param {Profile} profile
 * @param {Stacks} stacks
 * @param {(stack: number) => number} [methodOfStack]
 */
export function methodEntries({ methods, methodOf }, stacks, methodOfStack = (stack) => methodOf[stacks.frame[stack]]) {
  const costs = tally(stacks, methods.length, methodOfStack);
  return sampled(methods.map((method) => ({ method, ...costs(method.id) })));
}

/**
 * Frames of one method and line can still differ, by release say. This gives each the first of its equals.
 * @param {Profile} profile
 * @param {boolean} byLine
 */
function firstEquals({ frames }, byLine) {
  /** @type {Map<string, number>} */
  const firsts = new Map();
  return Int32Array.from(frames, ({ method, line }, frame) => {
    const key = `${method.id} ${byLine ? line : 0}`;
    if (!firsts.has(key)) firsts.set(key, frame);
    return firsts.get(key) ?? frame;
  });
}

/**
 * The lines, callers and callees of one method.
 * @param {Profile} profile
 * @param {Stacks} stacks
 * @param {Method} method
 */
export function methodDetails(profile, stacks, { id }) {
  const { frames, methodOf } = profile;
  const { frame, caller } = stacks;
  const first = firstEquals(profile, true);
  const methodAt = (/** @type {number} */ stack) => methodOf[frame[stack]];
  const lineCosts = tally(stacks, frames.length, (stack) => (methodAt(stack) === id ? first[frame[stack]] : -1));
  return {
    lines: sampled(frames.map((each, index) => ({ ...each, ...lineCosts(index) }))),
    callers: methodEntries(profile, stacks, (s) => (methodAt(s) === id && caller[s] > 0 ? methodAt(caller[s]) : -1)),
    callees: methodEntries(profile, stacks, (s) => (methodAt(caller[s]) === id ? methodAt(s) : -1)),
  };
}

/** @type {(amounts: Map<string, number>, key: string, amount: number) => void} */
const addTo = (amounts, key, amount) => void amounts.set(key, (amounts.get(key) ?? 0) + amount);

/** @param {Map<string, number>} amounts */
export const largestFirst = (amounts) => [...amounts].sort((a, b) => b[1] - a[1]);

/**
 * Charges each stack to its nearest application line and its nearest category, as the summary does. A comparison goes
 * by method, since lines move between releases.
 * @param {Profile} profile
 * @param {Stacks} stacks with all frames
 */
export function chargeToApplication(profile, { frame, caller, self }) {
  const { frames, application, base } = profile;
  const lineOf = firstEquals(profile, !base).map((first) => (frames[first].method.origin === application ? first : -1));
  const hasCategory = Uint8Array.from(frames, ({ method }) => (method.category ? 1 : 0));
  const nearestLine = new Int32Array(frame.length).fill(-1);
  const nearestCategory = new Int32Array(frame.length).fill(frame[0]);
  const charged = zeroCosts(frames.length);
  /** @type {Map<string, number>[]} */
  const splits = [];
  /** @type {Map<string, number>} */
  const categories = new Map();
  for (let stack = 1; stack < frame.length; stack++) {
    const own = frame[stack];
    const line = (nearestLine[stack] = lineOf[own] < 0 ? nearestLine[caller[stack]] : lineOf[own]);
    nearestCategory[stack] = hasCategory[own] ? own : nearestCategory[caller[stack]];
    if (self.now[stack] === 0 && self.base[stack] === 0) continue;
    const category = frames[nearestCategory[stack]].method.category || "other";
    addTo(categories, category, self.now[stack]);
    if (line < 0) continue;
    charged.now[line] += self.now[stack];
    charged.base[line] += self.base[stack];
    addTo((splits[line] ??= new Map()), category, self.now[stack] + self.base[stack]);
  }
  /** @type {Entry[]} */
  const lines = splits.flatMap((split, index) => {
    const cost = costAt(charged, index);
    const { method, line } = frames[index];
    return { method, line: base ? 0 : line, self: cost, total: cost, category: largestFirst(split)[0][0] };
  });
  return { lines, categories: largestFirst(categories) };
}

/**
 * The values of each label that tells samples apart, the costliest first.
 * @param {Profile} profile
 */
export function labelValues({ samples, labelSets }) {
  const weights = new Float64Array(labelSets.length);
  samples.labels.forEach((labels, i) => (weights[labels] += samples.now[i]));
  /** @type {Map<string, Map<string, number>>} */
  const keys = new Map();
  labelSets.forEach((labels, index) => {
    for (const [key, value] of labels) {
      const values = keys.get(key) ?? new Map();
      addTo(values, value, weights[index]);
      keys.set(key, values);
    }
  });
  const used = labelSets.filter((_, index) => weights[index] > 0);
  const differs = (/** @type {string} */ key) => used.some((labels) => labels.get(key) !== used[0].get(key));
  return [...keys].filter(([key]) => differs(key)).map(([key, values]) => ({ key, values: largestFirst(values) }));
}
