// The tree of stacks, in flat arrays. Stack 0 is the root, and the order is depth first, so the stacks below `s` are
// those from s + 1 up to end[s].

/** @import { Profile } from "./data.js" */

/**
 * @typedef {{now: number, base: number}} Cost
 * @typedef {{now: Float64Array, base: Float64Array}} Costs
 * @typedef {{caller: Int32Array, frame: Int32Array, end: Int32Array, self: Costs, total: Costs}} Stacks
 * @typedef {"all" | "gems" | "app"} Shape
 */

/**
 * @param {number} size
 * @returns {Costs}
 */
export function zeroCosts(size) {
  return { now: new Float64Array(size), base: new Float64Array(size) };
}

/** @type {(costs: Costs, index: number) => Cost} */
export const costAt = (costs, index) => ({ now: costs.now[index], base: costs.base[index] });

/**
 * In a comparison both sides give width, or what is gone would not be seen.
 * @param {Cost} cost
 */
export const weightOf = (cost) => cost.now + cost.base;

/**
 * @param {Profile} profile
 * @param {{caller: Int32Array, frame: Int32Array}} tree
 * @param {(stack: number) => number} place where in `tree` one of the profile's stacks went
 * @param {boolean[]} wanted by label set
 * @returns {Stacks}
 */
function weigh({ samples, base }, { caller, frame }, place, wanted) {
  const self = zeroCosts(caller.length);
  for (let i = 0; i < samples.stack.length; i++) {
    if (!wanted[samples.labels[i]]) continue;
    const stack = place(samples.stack[i]);
    self.now[stack] += samples.now[i];
    if (base) self.base[stack] += samples.base[i];
  }
  /** @param {Float64Array} amounts */
  const addUp = (amounts) => {
    const sums = amounts.slice();
    for (let stack = caller.length - 1; stack > 0; stack--) sums[caller[stack]] += sums[stack];
    return sums;
  };
  const end = new Int32Array(caller.length);
  for (let stack = caller.length - 1; stack >= 0; stack--) {
    end[stack] ||= stack + 1;
    end[caller[stack]] ||= end[stack];
  }
  return { caller, frame, end, self, total: { now: addUp(self.now), base: base ? addUp(self.base) : self.base } };
}

/**
 * The rules of --fold-gems and --app.
 * @param {Profile} profile
 * @param {Shape} shape
 * @returns {(frame: number, above: number) => number} the frame to show below `above`, or -1 for none
 */
function frameRule({ frames, foldedFrames, application }, shape) {
  if (shape === "app") return (frame) => (frames[frame].method.origin === application ? frame : -1);
  const folded = frames.map(({ method }, frame) => foldedFrames.get(method.gem) ?? frame);
  return (frame, above) => {
    const { gem, servesCaller } = frames[frame].method;
    return frames[above].method.gem && (servesCaller || gem === frames[above].method.gem) ? -1 : folded[frame];
  };
}

/**
 * @param {Profile} profile
 * @param {Shape} shape
 * @param {boolean[]} wanted by label set
 */
export function buildStacks(profile, shape, wanted) {
  const whole = profile.stacks;
  if (shape === "all") return weigh(profile, whole, (stack) => stack, wanted);

  const rule = frameRule(profile, shape);
  const places = new Int32Array(whole.caller.length);
  const caller = new Int32Array(places.length + 1);
  const frame = new Int32Array(places.length + 1);
  frame.set([whole.frame[0], profile.outsideFrame]);
  let size = 2;
  for (let stack = 1; stack < places.length; stack++) {
    const above = places[whole.caller[stack]];
    const shown = rule(whole.frame[stack], frame[above]);
    places[stack] = shown < 0 ? above : size;
    if (shown < 0) continue;
    caller[size] = above;
    frame[size++] = shown;
  }
  const tree = { caller: caller.subarray(0, size), frame: frame.subarray(0, size) };
  return weigh(profile, tree, (stack) => places[stack] || (shape === "app" ? 1 : 0), wanted);
}

/**
 * The stacks that end in a frame that passes `test`, and have no such frame further up.
 * @param {Stacks} stacks
 * @param {(frame: number) => boolean} test
 */
export function outermost({ frame, end }, test) {
  const found = [];
  for (let stack = 1; stack < frame.length;) {
    const matches = test(frame[stack]);
    if (matches) found.push(stack);
    stack = matches ? end[stack] : stack + 1;
  }
  return found;
}

/**
 * @param {Costs} costs
 * @param {number[]} indexes
 * @returns {Cost}
 */
export function sumOf(costs, indexes) {
  const sum = { now: 0, base: 0 };
  for (const index of indexes) {
    sum.now += costs.now[index];
    sum.base += costs.base[index];
  }
  return sum;
}
