// Usage: node tests/bench/report_page.js REPORT.html
// Prints the median time from the start of navigation to the drawn graph, and the time that each view then takes.

import { launch, newPage, openReport } from "../system/browser/browser.js";

const browser = await launch();
const loads = [];
let page;
for (let round = 0; round < 5; round++) {
  await page?.close();
  page = await newPage(browser);
  await openReport(page, process.argv[2]);
  loads.push(await page.evaluate(() => performance.getEntriesByName("drawn")[0].startTime));
}

const views = [];
for (const id of ["inverted", "top-down", "fold-gems", "app-only", "all-frames"]) {
  const milliseconds = await page.locator(`#${id}`).evaluate((button) => {
    const start = performance.now();
    button.click();
    return performance.now() - start;
  });
  views.push(`${id} ${Math.round(milliseconds)}`);
}
console.log(`drawn in ${Math.round(loads.sort((a, b) => a - b)[2])} ms; then, in ms: ${views.join(", ")}`);
await browser.close();
