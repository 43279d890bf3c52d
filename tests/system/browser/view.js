// Usage: node view.js speedscope|svg FILE
// Opens a file in its viewer, and prints what is seen there as JSON.

import { readFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { launch, newPage, open } from "./browser.js";

async function speedscope(page, file) {
  const viewer = new URL("../../../node_modules/speedscope/dist/release/index.html", import.meta.url);
  await open(page, fileURLToPath(viewer));
  await page.locator("input[type=file]").setInputFiles(file);
  const { profiles } = JSON.parse(await readFile(file, "utf8"));
  const totals = {};
  let text = "";
  for (const { name } of profiles) {
    await page.waitForFunction((title) => document.body.innerText.includes(title), name);
    await page.keyboard.press("3");
    const rootRow = page.locator("tr", { hasText: "Puma::Server#run" });
    totals[name] = (await rootRow.locator("td").first().innerText()).split(" ")[0];
    text += await page.locator("body").innerText();
    await page.keyboard.press("n");
  }
  return { totals, text, problems: page.problems.filter((problem) => !problem.startsWith("request for file:")) };
}

async function svg(page, file) {
  await open(page, file);
  const widths = () =>
    page.$$eval("#frames > svg", (frames) => {
      const widthOf = (frame) => frame.querySelector("rect").getBoundingClientRect().width / innerWidth;
      return Object.fromEntries(frames.map((frame) => [frame.querySelector("text").textContent, widthOf(frame)]));
    });
  const before = await widths();
  await page.locator("text", { hasText: "OrdersController#show" }).click();
  return {
    before,
    after: await widths(),
    titles: await page.locator("title").allTextContents(),
    tags: await page.$$eval("*", (all) => [...new Set(all.map((element) => element.tagName))].sort()),
    scripts: await page.locator("script").count(),
    problems: page.problems,
  };
}

const browser = await launch();
try {
  console.log(JSON.stringify(await { speedscope, svg }[process.argv[2]](await newPage(browser), process.argv[3])));
} finally {
  await browser.close();
}
