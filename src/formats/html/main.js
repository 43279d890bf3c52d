// The page's state, and what each control does to it.

import { loadProfile } from "./data.js";
import { FlameGraph } from "./flame_graph.js";
import { flameTree } from "./flame_tree.js";
import { Panels } from "./panels.js";
import { buildStacks, costAt, outermost, sumOf } from "./stacks.js";
import { chargeToApplication, labelValues, methodDetails, methodEntries } from "./tally.js";
import { byId, changeColour, element, formatShare, isDark, originColour, swatch } from "./text.js";

/** @import { Method, Profile } from "./data.js" */
/** @import { FlameNode } from "./flame_tree.js" */
/** @import { Shape } from "./stacks.js" */
/** @import { Entry } from "./tally.js" */

/** A label such as a request id has too many values for a menu. */
const longestMenu = 500;
/** About as many full rows as a laptop's screen holds. */
const shallowDepth = 32;

/**
 * @param {Method[]} methods
 * @param {string} query plain text or a regular expression: "Hash#[]" and "^Net::" both work
 */
function search(methods, query) {
  const lowered = query.toLowerCase();
  let pattern = /$^/;
  try {
    pattern = new RegExp(query, "i");
  } catch {
    // It is plain text, then.
  }
  const fits = (/** @type {string} */ text) =>
    text !== "" && (text.toLowerCase().includes(lowered) || pattern.test(text));
  return new Set(methods.filter(({ name, path }) => fits(name) || fits(path)));
}

/** @param {Profile} profile */
function isDeep({ stacks: { caller } }) {
  const depths = new Uint8Array(caller.length);
  return caller.some((above, stack) => stack > 0 && (depths[stack] = depths[above] + 1) > shallowDepth);
}

class Page {
  /** @type {Shape} */
  shape = "all";
  inverted = false;
  /** @type {Method | null} */
  focus = null;
  /** @type {Map<string, string>} */
  labels = new Map();
  searchBox = /** @type {HTMLInputElement} */ (byId("search"));

  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    this.panels = new Panels(profile, (method) => this.choose(method));
    this.counts = this.count();
    this.tab = this.counts.charged.lines.length > 0 ? "lines" : "methods";
    this.root = flameTree(profile, this.counts.stacks, this);
    this.graph = new FlameGraph(
      profile,
      this.root,
      { compact: isDeep(profile), matches: null, chosen: null },
      {
        hover: (node, event) => this.showTooltip(node, event),
        move: (node) => this.showStatus(node),
        zoom: (node) => this.zoom(node),
      },
    );
    this.showHeader();
    this.showFilters();
    this.bindControls();
    this.showAll();
    byId("graph").focus();
  }

  /** Everything that depends on the filters and the shape. */
  count() {
    const { profile, shape } = this;
    const wanted = profile.labelSets.map((set) => [...this.labels].every(([key, value]) => set.get(key) === value));
    const whole = buildStacks(profile, "all", wanted);
    const stacks = shape === "all" ? whole : buildStacks(profile, shape, wanted);
    this.panels.whole = costAt(stacks.total, 0);
    return { stacks, methods: methodEntries(profile, stacks), charged: chargeToApplication(profile, whole) };
  }

  recount() {
    this.counts = this.count();
    this.replant(true);
  }

  /** @param {boolean} keepZoom */
  replant(keepZoom) {
    const path = keepZoom ? this.graph.zoomed.path.slice(1).map((node) => node.method) : [];
    this.root = flameTree(this.profile, this.counts.stacks, this);
    this.graph.zoomed = this.root.follow(path);
    this.showAll();
  }

  /** @param {Shape} shape */
  setShape(shape) {
    this.shape = shape;
    this.focus = null;
    this.counts = this.count();
    this.replant(false);
  }

  /** @param {{inverted?: boolean, focus?: Method | null}} view */
  setView(view) {
    Object.assign(this, view);
    this.replant(false);
  }

  /** @param {string} tab */
  setTab(tab) {
    this.tab = tab;
    this.showPanel();
    this.showButtons();
    byId("panel").scrollTop = 0;
  }

  /** @param {FlameNode} node */
  zoom(node) {
    this.graph.zoomed = node;
    this.setChosen(node.parent || this.focus ? node.method : null);
    this.showGraph();
  }

  /**
   * A row was picked: its method's widest frame comes into view.
   * @param {Method} method
   */
  choose(method) {
    const isShown = this.counts.methods.some((entry) => entry.method === method);
    const widest = isShown && this.root.widest((each) => each === method);
    if (widest) return this.zoom(widest);
    this.setChosen(method);
    this.graph.render();
  }

  /** @param {Method | null} method */
  setChosen(method) {
    this.graph.style.chosen = this.panels.chosen = method;
    this.panels.markChosen(byId("panel"));
    this.showDetails();
  }

  escape() {
    if (this.focus) return this.setView({ focus: null });
    if (this.graph.zoomed !== this.root) {
      this.graph.zoomed = this.root;
      return this.showGraph();
    }
    this.searchBox.value = "";
    this.setChosen(null);
    this.showSearch();
  }

  /** @param {boolean} dark */
  setTheme(dark) {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    this.showAll();
  }

  bindControls() {
    const toggleShape = (/** @type {Shape} */ shape) => this.setShape(this.shape === shape ? "all" : shape);
    /** @type {[id: string, key: string, action: () => void][]} */
    const controls = [
      ["top-down", "", () => this.setView({ inverted: false })],
      ["inverted", "i", () => this.setView({ inverted: !this.inverted })],
      ["all-frames", "", () => this.setShape("all")],
      ["fold-gems", "g", () => toggleShape("gems")],
      ["app-only", "a", () => toggleShape("app")],
      [
        "compact",
        "c",
        () => {
          this.graph.style.compact = !this.graph.style.compact;
          this.showGraph();
        },
      ],
      ["tab-lines", "1", () => this.setTab("lines")],
      ["tab-methods", "2", () => this.setTab("methods")],
      ["tab-recording", "3", () => this.setTab("recording")],
      ["losses", "", () => this.setTab("recording")],
      ["reset", "Escape", () => this.escape()],
      ["theme", "t", () => this.setTheme(!isDark())],
      ["show-keys", "?", () => /** @type {HTMLDialogElement} */ (byId("keys")).showModal()],
      ["", "/", () => this.searchBox.select()],
      ["", "f", () => this.setView({ focus: this.panels.chosen })],
    ];
    for (const [id, , action] of controls) if (id) byId(id).onclick = action;
    document.onkeydown = (event) => {
      const isTaken = event.target instanceof Element && event.target.closest("input, select, dialog");
      const control = controls.find(([, key]) => key === event.key);
      if (!control || isTaken || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      control[2]();
    };
    this.searchBox.oninput = () => this.showSearch();
    this.searchBox.onkeydown = ({ key }) => {
      if (key !== "Enter" && key !== "Escape") return;
      const { matches } = this.graph.style;
      const isFound = key === "Enter" && this.counts.methods.some(({ method }) => matches?.has(method));
      const widest = isFound && this.root.widest((method) => Boolean(matches?.has(method)));
      if (widest) this.zoom(widest);
      byId("graph").focus();
    };
  }

  showHeader() {
    const { headline, notes, recording, base } = this.profile;
    const losses = [...recording.losses, ...(base?.recording.losses ?? []).map((loss) => `base's ${loss}`)];
    byId("headline").textContent = headline;
    byId("filtered").textContent = [new Map(recording.facts).get("filters"), ...notes].filter(Boolean).join("; ");
    byId("losses").textContent = `Incomplete: ${losses.join(", ")}`;
    byId("losses").hidden = losses.length === 0;
    document.body.classList.toggle("comparison", base !== null);
  }

  showFilters() {
    for (const { key, values } of labelValues(this.profile)) {
      const options = values.slice(0, longestMenu).map(([value, amount]) => {
        return new Option(`${value} (${formatShare(amount, this.panels.whole.now)})`, value);
      });
      const menu = document.createElement("select");
      menu.name = menu.ariaLabel = key;
      menu.append(new Option(`Any ${key === "pid" ? "process" : key}`, ""), ...options);
      menu.onchange = () => {
        if (menu.classList.toggle("active", menu.value !== "")) this.labels.set(key, menu.value);
        else this.labels.delete(key);
        this.recount();
      };
      byId("filters").append(menu);
    }
  }

  showAll() {
    this.showLegend();
    this.showMatches();
    this.showPanel();
    this.showDetails();
    this.showGraph();
  }

  showSearch() {
    this.showMatches();
    this.showPanel();
    this.graph.render();
  }

  showMatches() {
    const { methods, methodOf } = this.profile;
    const { stacks } = this.counts;
    const matches = (this.graph.style.matches = this.searchBox.value ? search(methods, this.searchBox.value) : null);
    byId("matched").textContent = "";
    if (!matches) return;
    const isMatch = methods.map((method) => matches.has(method));
    const { now } = sumOf(
      stacks.total,
      outermost(stacks, (frame) => isMatch[methodOf[frame]]),
    );
    byId("matched").textContent = `${formatShare(now, this.panels.whole.now)} matched`;
  }

  showGraph() {
    byId("tooltip").hidden = true;
    this.graph.zoomTo(this.graph.zoomed);
    this.showStatus(this.graph.zoomed);
    this.showButtons();
  }

  showButtons() {
    const pressed = {
      "top-down": !this.inverted,
      inverted: this.inverted,
      "all-frames": this.shape === "all",
      "fold-gems": this.shape === "gems",
      "app-only": this.shape === "app",
      compact: this.graph.style.compact,
      "tab-lines": this.tab === "lines",
      "tab-methods": this.tab === "methods",
      "tab-recording": this.tab === "recording",
    };
    for (const [id, isPressed] of Object.entries(pressed)) byId(id).ariaPressed = String(isPressed);
    byId("reset").hidden = this.graph.zoomed === this.root && !this.focus;
  }

  showLegend() {
    /** @type {[string, string][]} */
    const entries = this.profile.base
      ? [
          [changeColour(1), "costs more"],
          [changeColour(0), "the same"],
          [changeColour(-1), "costs less"],
          ["none", "A width is the mean of both profiles"],
        ]
      : this.profile.origins
          .filter((origin) => this.counts.methods.some(({ method }) => method.origin === origin))
          .map((origin) => [originColour(origin), origin.name]);
    byId("legend").replaceChildren(...entries.map(([colour, name]) => element("span", {}, swatch(colour), name)));
  }

  showPanel() {
    const { matches } = this.graph.style;
    const { methods, charged } = this.counts;
    const found = (/** @type {Entry[]} */ entries) => entries.filter(({ method }) => !matches || matches.has(method));
    const lines = this.tab === "lines" ? found(charged.lines) : [];
    // A search that finds none of the application's lines may still find methods.
    const showsLines = this.tab === "lines" && (lines.length > 0 || !matches);
    if (this.tab === "recording") byId("panel").replaceChildren(...this.panels.recording());
    else if (showsLines) byId("panel").replaceChildren(...this.panels.applicationLines(lines, charged.categories));
    else byId("panel").replaceChildren(...this.panels.methods(found(methods)));
  }

  showDetails() {
    const entry = this.counts.methods.find(({ method }) => method === this.panels.chosen);
    const pane = byId("details");
    const hadFocus = pane.contains(document.activeElement);
    pane.hidden = !entry;
    if (!entry) return;
    const focus = entry.method;
    const buttons = [
      element("button", { onclick: () => this.setView({ focus, inverted: false }) }, "Graph of all its calls"),
      element("button", { onclick: () => this.setView({ focus, inverted: true }) }, "Graph of its callers"),
      element("span", { className: "spring" }),
      element("button", { onclick: () => (this.setChosen(null), this.graph.render()) }, "Close"),
    ];
    pane.replaceChildren(
      ...this.panels.details(entry, methodDetails(this.profile, this.counts.stacks, focus), buttons),
    );
    pane.scrollTop = 0;
    if (hadFocus) buttons[0].focus();
  }

  /** @param {FlameNode} node */
  showStatus({ method, cost }) {
    byId("status").replaceChildren(
      element("b", {}, method.name),
      ` ${this.panels.describe(cost)} `,
      element("span", { className: "faint" }, method.path),
    );
  }

  /**
   * @param {FlameNode | undefined} node
   * @param {MouseEvent} event
   */
  showTooltip(node, { clientX, clientY }) {
    const tooltip = byId("tooltip");
    tooltip.hidden = !node;
    if (!node) return;
    const { method, cost } = node;
    tooltip.replaceChildren(
      element("h2", {}, method.name),
      element("p", { className: "faint" }, method.path || method.origin.name),
      element("p", {}, this.panels.describe(cost)),
    );
    const fitsBelow = clientY + 20 + tooltip.offsetHeight < innerHeight;
    tooltip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tooltip.offsetWidth - 4))}px`;
    tooltip.style.top = `${fitsBelow ? clientY + 20 : clientY - 8 - tooltip.offsetHeight}px`;
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.dataset.theme = prefersDark.matches ? "dark" : "light";
const page = new Page(await loadProfile(byId("profile").textContent ?? ""));
prefersDark.onchange = () => page.setTheme(prefersDark.matches);
performance.mark("drawn");
