// Figures as text, and text as elements. Nothing here or elsewhere parses a string as HTML.

/** @import { Method, Origin } from "./data.js" */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Record<string, [from: number, size: number, name: string][]>} */
const unitSteps = {
  nanoseconds: [
    [7200e9, 3600e9, "h"],
    [600e9, 60e9, "min"],
    [1e9, 1e9, "s"],
    [1e6, 1e6, "ms"],
    [1e3, 1e3, "µs"],
    [0, 1, "ns"],
  ],
  bytes: [
    [2 ** 30, 2 ** 30, "GiB"],
    [2 ** 20, 2 ** 20, "MiB"],
    [2 ** 10, 2 ** 10, "KiB"],
    [0, 1, "B"],
  ],
};

/**
 * @param {number} figure
 * @param {string} unit
 */
export function formatAmount(figure, unit) {
  if (figure === 0) return "0";
  if (unit === "percent") return `${figure.toFixed(1)}%`;
  const step = Object.hasOwn(unitSteps, unit) && unitSteps[unit].find(([from]) => Math.abs(figure) >= from);
  const value = step ? figure / step[1] : figure;
  const isWhole = Math.abs(value) >= 100 || (!step && Number.isInteger(value));
  const digits = isWhole ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
  return step ? `${digits} ${step[2]}` : digits;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function formatShare(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * "block in ActiveRecord::Relation#load" becomes "block in Relation#load", "{} Relation#load" and then "{} load".
 * @param {Method} method
 */
export function shorterNames({ name, gem }) {
  if (name === `(gem ${gem})`) return [name, gem];
  const unqualified = name.replace(/\b(?:[A-Z]\w*::)+/, "");
  const braced = unqualified.replace(/^block (\(\d+ levels\) )?in /, "{} ");
  return [name, unqualified, braced, braced.replace(/^(\{\} )?[A-Z]\w*[#.](?=.)/, "$1")];
}

export function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/**
 * @param {Origin} origin
 * @param {string} [variation] equal strings give equal shades
 */
export function originColour({ hue, saturation }, variation = "") {
  let hash = 0;
  for (const character of variation) hash = (hash * 31 + character.charCodeAt(0)) % 1009;
  const shade = variation ? (hash % 13) - 6 : 0;
  // A strong colour needs less lightness to look as strong.
  const lightness = isDark() ? 33 + shade * 0.7 : 80 - saturation / 8 + shade;
  return `hsl(${hue + (saturation < 100 ? shade * 1.5 : 0)} ${saturation}% ${lightness}%)`;
}

/** @param {number} change from -1, for all gone, to 1, for all new */
export function changeColour(change) {
  const strength = Math.abs(change);
  const lightness = isDark() ? 24 + 18 * strength : 90 - 24 * strength;
  return `hsl(${change > 0 ? 4 : 215} ${85 * Math.sqrt(strength)}% ${lightness}%)`;
}

/** @param {string} colour */
export function swatch(colour) {
  const node = element("span", { className: "swatch" });
  node.style.background = colour;
  return node;
}
