// The tables beside the graph.

import { weightOf } from "./stacks.js";
import { element, formatAmount, formatShare, originColour, swatch } from "./text.js";

/** @import { Method, Profile, Recording } from "./data.js" */
/** @import { Cost } from "./stacks.js" */
/** @import { Entry } from "./tally.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(entry: Entry) => number | string} sortKey numbers sort largest first, and are figures
 * @property {(entry: Entry) => (Node | string)[]} cell
 */

/** More rows would only slow the page. Sorting and searching see all of them. */
const shownRows = 200;

/**
 * @param {string} text
 * @param {string} [className]
 * @param {...Node} before
 */
function tail(text, className = "", ...before) {
  return element(
    "div",
    { className: `tail ${className}`, title: text },
    element("bdi", { dir: "ltr" }, ...before, text),
  );
}

/** @param {Entry} entry */
const placeOf = ({ method, line }) => (line ? `${method.path}:${line}` : method.path);

/** @param {KeyboardEvent} event */
function onRowKey(event) {
  const row = /** @type {HTMLElement} */ (event.currentTarget);
  if (event.key === "Enter") row.click();
  const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
}

export class Panels {
  /** The column that each table is sorted by, kept while the tables are made anew. */
  #orders = /** @type {Map<string, {column: number, reversed: boolean}>} */ (new Map());
  /** What shares are shares of. @type {Cost} */
  whole = { now: 0, base: 0 };
  /** @type {Method | null} */
  chosen = null;

  /**
   * @param {Profile} profile
   * @param {(method: Method) => void} choose
   */
  constructor(profile, choose) {
    this.profile = profile;
    this.choose = choose;
  }

  /** @param {number} figure */
  amount(figure) {
    return formatAmount(figure, this.profile.scale.unit);
  }

  /** @param {Cost} cost */
  describe({ now, base }) {
    const per = this.profile.scale.per && ` per ${this.profile.scale.per}`;
    if (!this.profile.base) return `${this.amount(now)}${per}, ${formatShare(now, this.whole.now)}`;
    const change = base > 0 ? `${now > base ? "+" : ""}${(100 * (now / base - 1)).toFixed(0)}%` : "new";
    return `${this.amount(base)} → ${this.amount(now)}${per} (${change})`;
  }

  /**
   * @param {string} title
   * @param {"self" | "total"} which
   * @returns {Column}
   */
  #share(title, which) {
    if (!this.profile.base) {
      return {
        title,
        sortKey: (entry) => entry[which].now,
        cell: (entry) => [formatShare(entry[which].now, this.whole.now)],
      };
    }
    const changeOf = (/** @type {Entry} */ entry) => entry[which].now - entry[which].base;
    return {
      title: title === "Share" ? "Change" : `Δ ${title}`,
      sortKey: (entry) => Math.abs(changeOf(entry)),
      cell: (entry) => {
        const [sign, className] = changeOf(entry) > 0 ? ["+", "more"] : ["", "less"];
        return [
          element("span", { className, title: this.describe(entry[which]) }, sign + this.amount(changeOf(entry))),
        ];
      },
    };
  }

  /**
   * @param {"self" | "total"} which
   * @returns {Column}
   */
  #cost(which) {
    const title = this.profile.base ? "Now" : "Cost";
    return { title, sortKey: (entry) => entry[which].now, cell: (entry) => [this.amount(entry[which].now)] };
  }

  /**
   * @param {string} title
   * @returns {Column}
   */
  #method(title) {
    return {
      title,
      sortKey: ({ method }) => method.name,
      cell: ({ method }) => [tail(method.name, "", swatch(originColour(method.origin))), tail(method.path, "faint")],
    };
  }

  /**
   * @param {string} name
   * @param {Column[]} columns
   * @param {Entry[]} entries
   * @returns {HTMLElement}
   */
  #table(name, columns, entries) {
    const order = this.#orders.get(name) ?? { column: 0, reversed: false };
    const isFigure = columns.map(({ sortKey }) => entries.length > 0 && typeof sortKey(entries[0]) === "number");
    const { sortKey } = columns[order.column];
    const isDescending = isFigure[order.column] !== order.reversed;
    const sorted = entries.map((entry) => ({ entry, key: sortKey(entry) }));
    sorted.sort(
      (a, b) =>
        (a.key < b.key ? -1 : Number(a.key > b.key)) * (isDescending ? -1 : 1) ||
        weightOf(b.entry.total) - weightOf(a.entry.total),
    );
    const largest = entries.reduce((most, entry) => Math.max(most, Number(columns[0].sortKey(entry))), 0);
    const classOf = (/** @type {number} */ column) => (isFigure[column] ? "figure" : "");

    const headings = columns.map(({ title }, column) => {
      const onclick = () => {
        this.#orders.set(name, { column, reversed: column === order.column && !order.reversed });
        const resorted = this.#table(name, columns, entries);
        table.replaceWith(resorted);
        resorted.querySelectorAll("button")[column].focus();
      };
      const ariaSort = column !== order.column ? null : isDescending ? "descending" : "ascending";
      return element("th", { className: classOf(column), ariaSort }, element("button", { onclick }, title));
    });
    const rows = sorted.slice(0, shownRows).map(({ entry }, index) => {
      const cells = columns.map(({ cell }, column) => element("td", { className: classOf(column) }, ...cell(entry)));
      const row = element("tr", {}, ...cells);
      row.style.setProperty("--share", formatShare(Number(columns[0].sortKey(entry)), largest));
      if (name === "hot-lines") return row;
      row.dataset.method = String(entry.method.id);
      return Object.assign(row, {
        tabIndex: index === 0 ? 0 : -1,
        onkeydown: onRowKey,
        onclick: () => this.choose(entry.method),
      });
    });
    const table = element(
      "table",
      { id: name },
      element("thead", {}, element("tr", {}, ...headings)),
      element("tbody", {}, ...rows),
    );
    if (entries.length > shownRows) {
      const rest = `${entries.length - shownRows} more: search to narrow`;
      table
        .createTFoot()
        .append(element("tr", {}, element("td", { colSpan: columns.length, className: "faint" }, rest)));
    }
    this.markChosen(table);
    return table;
  }

  /** @param {HTMLElement} container */
  markChosen(container) {
    for (const row of container.querySelectorAll("tr"))
      row.ariaCurrent = String(row.dataset.method === String(this.chosen?.id));
  }

  /**
   * @param {Entry[]} lines
   * @param {[string, number][]} categories
   */
  applicationLines(lines, categories) {
    const split = categories.map(([name, amount]) =>
      `${name} ${formatShare(amount, this.whole.now)}`.replaceAll(" ", "\u00a0"),
    );
    /** @type {Column} */
    const where = {
      title: `${this.profile.base ? "Method" : "Line"}, with what it calls`,
      sortKey: placeOf,
      cell: (entry) => [tail(placeOf(entry)), tail(`${entry.method.name} · ${entry.category}`, "faint")],
    };
    return [
      element("p", { id: "categories", className: "faint" }, split.join("\u00a0· ")),
      lines.length > 0
        ? this.#table("lines", [this.#share("Share", "self"), this.#cost("self"), where], lines)
        : element("p", {}, "No line of the application's own code is here. If its directory is wrong, set --app-root."),
    ];
  }

  /** @param {Entry[]} entries */
  methods(entries) {
    return [
      this.#table(
        "methods",
        [this.#share("Self", "self"), this.#share("Total", "total"), this.#method("Method")],
        entries,
      ),
    ];
  }

  recording() {
    /** @type {(title: string, recording: Recording) => HTMLElement[]} */
    const section = (title, { facts, losses }) => [
      element("h3", {}, title),
      ...losses.map((loss) => element("p", { className: "more" }, loss)),
      element(
        "dl",
        {},
        ...facts.flatMap(([key, value]) => [element("dt", {}, key.replaceAll("_", " ")), element("dd", {}, value)]),
      ),
    ];
    const { recording, base } = this.profile;
    return [...section("This recording", recording), ...(base ? section("The base", base.recording) : [])];
  }

  /**
   * @param {Entry} entry
   * @param {{lines: Entry[], callers: Entry[], callees: Entry[]}} details
   * @param {HTMLElement[]} buttons
   */
  details({ method, self, total }, { lines, callers, callees }, buttons) {
    /** @type {Column} */
    const line = {
      title: "Hot lines",
      sortKey: (entry) => String(entry.line).padStart(10),
      cell: ({ line: number, source = "" }) => [
        element(
          "div",
          { title: source },
          number ? `line ${number}  ` : "line unknown",
          element("code", {}, source.trim()),
        ),
      ],
    };
    /** @type {(name: string, last: Column, entries: Entry[]) => HTMLElement[]} */
    const part = (name, last, entries) =>
      entries.length > 0
        ? [this.#table(name, [this.#share("Total", "total"), this.#cost("total"), last], entries)]
        : [];
    return [
      element(
        "header",
        {},
        element("h2", {}, method.name),
        element("p", { className: "faint" }, swatch(originColour(method.origin)), method.path || method.origin.name),
        element("p", {}, `Total ${this.describe(total)} · self ${this.describe(self)}`),
        element("div", {}, ...buttons),
      ),
      ...part("hot-lines", line, method.path ? lines : []),
      ...part("callers", this.#method("Callers"), callers),
      ...part("callees", this.#method("Callees"), callees),
    ];
  }
}
