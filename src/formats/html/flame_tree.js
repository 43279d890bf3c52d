// The tree that the graph draws: stacks merged by method. Only what is wide enough to see is ever built, which keeps a
// large profile quick, and makes the inverted tree affordable.

import { outermost, weightOf } from "./stacks.js";

/** @import { Method, Profile } from "./data.js" */
/** @import { Cost, Stacks } from "./stacks.js" */

/** @typedef {(node: FlameNode, add: (stack: number, now: number, base: number) => void) => void} Expansion */

export class FlameNode {
  /** @type {Cost} */
  cost = { now: 0, base: 0 };
  /** The stacks merged here. @type {number[]} */
  stacks = [];
  /** What each brought, as pairs of `now` and `base`. @type {number[]} */
  amounts = [];
  /** @type {FlameNode[] | undefined} */
  #children;

  /**
   * @param {Method} method
   * @param {FlameNode | null} parent
   * @param {{expand: Expansion, methodAt: (stack: number) => Method}} source
   */
  constructor(method, parent, source) {
    this.method = method;
    this.parent = parent;
    this.source = source;
  }

  get weight() {
    return weightOf(this.cost);
  }

  /** @type {(stack: number, now: number, base: number) => void} */
  add(stack, now, base) {
    this.stacks.push(stack);
    this.amounts.push(now, base);
    this.cost.now += now;
    this.cost.base += base;
  }

  /** The widest first. */
  get children() {
    if (this.#children) return this.#children;
    /** @type {Map<Method, FlameNode>} */
    const byMethod = new Map();
    this.source.expand(this, (stack, now, base) => {
      if (now + base === 0) return;
      const method = this.source.methodAt(stack);
      let child = byMethod.get(method);
      if (!child) byMethod.set(method, (child = new FlameNode(method, this, this.source)));
      child.add(stack, now, base);
    });
    this.#children = [...byMethod.values()].sort((a, b) => b.weight - a.weight || a.method.id - b.method.id);
    return this.#children;
  }

  /** From the root down to this node. */
  get path() {
    const nodes = [];
    for (let /** @type {FlameNode | null} */ node = this; node; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  /**
   * Goes down as far along `methods` as this tree does.
   * @param {Method[]} methods
   */
  follow(methods) {
    /** @type {FlameNode} */
    let node = this;
    for (const method of methods) {
      const child = node.children.find((each) => each.method === method);
      if (!child) break;
      node = child;
    }
    return node;
  }

  /**
   * The widest node below this one whose method passes `test`.
   * @param {(method: Method) => boolean} test
   */
  widest(test) {
    /** @type {FlameNode | undefined} */
    let best;
    const pending = [...this.children].reverse();
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (best && node.weight <= best.weight) continue;
      if (test(node.method)) best = node;
      else for (let i = node.children.length - 1; i >= 0; i--) pending.push(node.children[i]);
    }
    return best;
  }
}

/**
 * @param {Profile} profile
 * @param {Stacks} stacks
 * @param {{inverted: boolean, focus: Method | null}} view with a focus, the root is all calls of that method
 */
export function flameTree({ frames, methodOf }, stacks, { inverted, focus }) {
  const { caller, frame, end, self, total } = stacks;
  /** @type {Expansion} */
  const callees = (node, add) => {
    for (const stack of node.stacks) {
      for (let below = stack + 1; below < end[stack]; below = end[below])
        add(below, total.now[below], total.base[below]);
    }
  };
  /** @type {Expansion} */
  const callers = (node, add) => {
    if (node.parent || focus) {
      node.stacks.forEach(
        (stack, i) => caller[stack] > 0 && add(caller[stack], node.amounts[2 * i], node.amounts[2 * i + 1]),
      );
    } else {
      for (let stack = 1; stack < end.length; stack++) add(stack, self.now[stack], self.base[stack]);
    }
  };
  const methodAt = (/** @type {number} */ stack) => frames[frame[stack]].method;
  const root = new FlameNode(focus ?? methodAt(0), null, { expand: inverted ? callers : callees, methodAt });
  for (const stack of focus ? outermost(stacks, (each) => methodOf[each] === focus.id) : [0]) {
    root.add(stack, total.now[stack], total.base[stack]);
  }
  return root;
}
