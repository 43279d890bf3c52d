// Click to zoom, in the SVG flame graph. The top row zooms out again.

const boxes = [...document.querySelectorAll("#frames > svg")].map((element) => {
  const number = (/** @type {string} */ name) => parseFloat(element.getAttribute(name) ?? "");
  return { element, left: number("x"), width: number("width"), top: number("y") };
});

/** @param {(typeof boxes)[number]} zoomed */
function zoom(zoomed) {
  const rounding = 0.001;
  for (const { element, left, width, top } of boxes) {
    const overlaps = left < zoomed.left + zoomed.width - rounding && left + width > zoomed.left + rounding;
    const isCaller = top < zoomed.top;
    element.setAttribute("display", overlaps ? "inline" : "none");
    element.setAttribute("x", `${isCaller ? 0 : (100 * (left - zoomed.left)) / zoomed.width}%`);
    element.setAttribute("width", `${isCaller ? 100 : (100 * width) / zoomed.width}%`);
  }
}

for (const box of boxes) box.element.addEventListener("click", () => zoom(box));
