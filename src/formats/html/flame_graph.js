// Lays out and draws the flame graph, root at the top, and moves through it. The canvas is only as large as the
// window, so depth costs nothing.

import { byId, changeColour, isDark, originColour, shorterNames } from "./text.js";

/** @import { Method, Profile } from "./data.js" */
/** @import { FlameNode } from "./flame_tree.js" */

/**
 * @typedef {object} Box
 * @property {FlameNode} node
 * @property {number} x
 * @property {number} y
 * @property {number} width
 * @property {number} height
 * @property {Box} [above]
 * @property {number} thinRun how many thin boxes in a row end with this one
 *
 * @typedef {object} GraphStyle
 * @property {boolean} compact
 * @property {Set<Method> | null} matches
 * @property {Method | null} chosen
 *
 * @typedef {object} GraphListener
 * @property {(node: FlameNode | undefined, event: MouseEvent) => void} hover
 * @property {(node: FlameNode) => void} move
 * @property {(node: FlameNode) => void} zoom
 */

const rowHeight = 19;
const thinHeight = 2;
/** A run of thin boxes this long has room for a label. From there on they get thinner still. */
const labelledRun = 8;
const narrowestBox = 0.7;
const narrowestLabel = 24;
/** A frame only passes its time on if one callee has at least this share of it. */
const passingShare = 0.9;

export class FlameGraph {
  #scroller = byId("graph");
  #canvas = /** @type {HTMLCanvasElement} */ (this.#scroller.querySelector("canvas"));
  #context = /** @type {CanvasRenderingContext2D} */ (this.#canvas.getContext("2d"));
  /** @type {Box[]} */
  #boxes = [];
  /** Where callees too narrow to draw would be. Left blank, it would pass for their caller's own time. */
  #crowds = /** @type {{x: number, y: number, width: number, count: number}[]} */ ([]);
  /** @type {string[]} by method */
  #colours = [];
  /** @type {FlameNode | undefined} */
  #cursor;

  /**
   * @param {Profile} profile
   * @param {FlameNode} root
   * @param {GraphStyle} style
   * @param {GraphListener} listener
   */
  constructor(profile, root, style, listener) {
    this.profile = profile;
    this.zoomed = root;
    this.style = style;
    this.listener = listener;
    this.#scroller.addEventListener("scroll", () => this.#draw());
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#canvas.addEventListener("mouseleave", (event) => listener.hover(undefined, event));
    this.#canvas.addEventListener("mousemove", (event) => {
      const node = this.#nodeAt(event);
      this.#canvas.style.cursor = node ? "pointer" : "";
      listener.hover(node, event);
    });
    this.#canvas.addEventListener("click", (event) => {
      const node = this.#nodeAt(event);
      listener.hover(undefined, event);
      if (node) listener.zoom(node);
    });
    new ResizeObserver(
      () =>
        (this.#canvas.offsetHeight === this.#scroller.clientHeight &&
          this.#canvas.offsetWidth === this.#scroller.clientWidth) ||
        this.render(),
    ).observe(this.#scroller);
  }

  /** @param {FlameNode} node */
  zoomTo(node) {
    this.zoomed = node;
    this.#cursor = undefined;
    this.#layOut();
    // A few callers stay in sight, to say where this is.
    this.#scroller.scrollTop = (this.#boxOf(node)?.y ?? 0) - 5 * rowHeight;
    this.#draw();
  }

  render() {
    this.#layOut();
    this.#draw();
  }

  /** @param {FlameNode} node */
  #boxOf(node) {
    return this.#boxes.find((box) => box.node === node);
  }

  /** @param {MouseEvent} event */
  #nodeAt({ offsetX: x, offsetY }) {
    const y = offsetY + this.#scroller.scrollTop;
    return this.#boxes.find((box) => x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height)?.node;
  }

  /**
   * A Rails stack is mostly middleware and other frames that hand all their time on. Drawn thin, they leave the screen
   * to the application's frames and to those where the time divides.
   * @param {FlameNode} node
   * @param {number} width
   * @param {boolean} isAboveZoom
   */
  #isThin(node, width, isAboveZoom) {
    const { compact, matches, chosen } = this.style;
    const { method, parent } = node;
    if (!compact || !parent || node === this.zoomed || node === this.#cursor) return false;
    if (method === chosen || matches?.has(method)) return false;
    if (method.origin === this.profile.application) return width < narrowestLabel / 4;
    if (isAboveZoom) return true;
    if (parent === this.zoomed) return false;
    if (width < narrowestLabel) return true;
    const passesOn = (node.children[0]?.weight ?? 0) >= node.weight * passingShare;
    const entersLibrary = parent.method.origin === this.profile.application && !method.servesCaller;
    return passesOn && !entersLibrary && node.weight >= parent.weight * passingShare;
  }

  /**
   * @param {FlameNode} node
   * @param {Box | undefined} above
   * @param {{x: number, width: number, isAboveZoom: boolean}} place
   * @returns {Box}
   */
  #makeBox(node, above, { x, width, isAboveZoom }) {
    const thinRun = this.#isThin(node, width, isAboveZoom) ? (above?.thinRun ?? 0) + 1 : 0;
    const height = thinRun === 0 ? rowHeight : thinRun <= labelledRun ? thinHeight : thinHeight / 2;
    return { node, x, y: above ? above.y + above.height : 0, width, height, above, thinRun };
  }

  #layOut() {
    const fullWidth = this.#scroller.clientWidth;
    const pixelsPerWeight = fullWidth / this.zoomed.weight;
    this.#boxes = [];
    this.#crowds = [];
    this.#colours = [];
    for (const node of this.zoomed.path) {
      this.#boxes.push(this.#makeBox(node, this.#boxes.at(-1), { x: 0, width: fullWidth, isAboveZoom: true }));
    }
    const pending = this.#boxes.splice(-1);
    const zoomedTop = pending[0].y;
    let bottom = 0;
    for (let box = pending.pop(); box; box = pending.pop()) {
      this.#boxes.push(box);
      bottom = Math.max(bottom, box.y + box.height);
      let { x } = box;
      const crowd = { x, y: box.y + box.height, width: 0, count: 0 };
      for (const node of box.node.children) {
        const width = node.weight * pixelsPerWeight;
        if (width >= narrowestBox) {
          pending.push(this.#makeBox(node, box, { x, width, isAboveZoom: false }));
          crowd.x = x += width;
        } else {
          crowd.width += width;
          crowd.count++;
        }
      }
      if (crowd.width > 1) this.#crowds.push(crowd);
    }
    const canShowZoomedAtTop = zoomedTop - 5 * rowHeight + this.#scroller.clientHeight;
    byId("graph-extent").style.height = `${Math.max(bottom + rowHeight, canShowZoomedAtTop)}px`;
  }

  /** @param {FlameNode} node */
  #colourOf({ method, cost }) {
    if (this.style.matches?.has(method)) return isDark() ? "#a626a4" : "#f58cf0";
    if (this.profile.base) return changeColour((cost.now - cost.base) / (Math.max(cost.now, cost.base) || 1));
    return (this.#colours[method.id] ??= originColour(method.origin, method.gem || method.path));
  }

  #draw() {
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const context = this.#context;
    Object.assign(this.#canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: `${clientWidth}px`, height: `${clientHeight}px` });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -scrollTop);
    const { color, fontFamily } = getComputedStyle(this.#scroller);
    context.font = `12px ${fontFamily}`;
    context.textBaseline = "middle";
    context.strokeStyle = color;

    const { matches, chosen } = this.style;
    const visible = this.#boxes.filter(({ y, height }) => y + height >= scrollTop && y <= scrollTop + clientHeight);
    for (const { node, x, y, width, height } of visible) {
      const isFull = height === rowHeight;
      const isDimmed = matches && !matches.has(node.method);
      context.globalAlpha = (isDimmed ? 0.5 : 1) * (isFull ? 1 : 0.6);
      context.fillStyle = this.#colourOf(node);
      context.fillRect(x, y, width > 3 ? width - 1 : width, isFull ? height - 1 : height);
      if (!isFull) continue;
      context.globalAlpha = isDimmed ? 0.7 : 1;
      context.fillStyle = color;
      if (width >= narrowestLabel) context.fillText(this.#labelOf(node.method, width - 7), x + 4, y + height / 2);
      if (node === this.#cursor || (node.method === chosen && width > 3)) {
        context.lineWidth = node === this.#cursor ? 2.5 : 1.2;
        context.strokeRect(x + 1, y + 1, width - 2.5, height - 3);
      }
    }
    context.font = `italic 11px ${fontFamily}`;
    context.fillStyle = color;
    for (const { x, y, width, count } of this.#crowds) {
      const hasLabel = width > 5 * narrowestLabel;
      context.globalAlpha = 0.15;
      context.fillRect(x, y, width, hasLabel ? rowHeight - 1 : 2 * thinHeight);
      context.globalAlpha = 0.75;
      if (hasLabel) context.fillText(`${count} too narrow`, x + 4, y + rowHeight / 2);
    }
    context.globalAlpha = 0.75;
    for (const { above, node, thinRun } of visible) {
      const endsRun = above && above.thinRun >= labelledRun && thinRun === 0 && node === above.node.children[0];
      if (endsRun) this.#labelRun(above);
    }
  }

  /**
   * Says what a run of thin boxes holds: "42 frames: puma, rack, actionpack".
   * @param {Box} last
   */
  #labelRun(last) {
    const gems = [];
    let top = last.y;
    for (let /** @type {Box | undefined} */ box = last; box?.thinRun; box = box.above) {
      gems.unshift(box.node.method.gem);
      top = box.y;
    }
    const count = `${last.thinRun} frames`;
    const names = [...new Set(gems)].filter(Boolean).join(", ");
    const text = [names ? `${count}: ${names}` : count, count].find(
      (each) => this.#context.measureText(each).width < last.width - 7,
    );
    if (text) this.#context.fillText(text, last.x + 4, (top + last.y + last.height) / 2);
  }

  /**
   * @param {Method} method
   * @param {number} width
   */
  #labelOf(method, width) {
    const widthOf = (/** @type {string} */ text) => this.#context.measureText(text).width;
    const names = shorterNames(method);
    const fitting = names.find((name) => widthOf(name) <= width);
    if (fitting) return fitting;
    const shortest = names[names.length - 1];
    let length = Math.floor((shortest.length * width) / widthOf(shortest));
    while (length > 0 && widthOf(`${shortest.slice(0, length)}…`) > width) length--;
    return length > 2 ? `${shortest.slice(0, length)}…` : "";
  }

  /**
   * @param {FlameNode} from
   * @param {KeyboardEvent} event
   */
  #neighbour(from, { key, shiftKey }) {
    if (key === "ArrowLeft" || key === "ArrowRight") {
      const siblings = from.parent?.children ?? [];
      return siblings[siblings.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)];
    }
    const step = (/** @type {FlameNode} */ node) => (key === "ArrowUp" ? node.parent : node.children[0]);
    let node = step(from);
    for (let next = node; shiftKey && next; next = step(next)) {
      node = next;
      if (node.method.origin === this.profile.application) break;
    }
    return node;
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const from = this.#cursor ?? this.zoomed;
    if (event.key === "Enter") return this.listener.zoom(from);
    if (!event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const node = (this.#cursor = this.#neighbour(from, event) ?? from);
    this.#layOut();
    if (!this.#boxOf(node)) {
      // It lies beside the zoomed frame, or is too narrow to be drawn.
      this.zoomed = node;
      this.#layOut();
    }
    const y = this.#boxOf(node)?.y ?? 0;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = Math.min(y - 2 * rowHeight, Math.max(scrollTop, y + 3 * rowHeight - clientHeight));
    this.#draw();
    this.listener.move(node);
  }
}
