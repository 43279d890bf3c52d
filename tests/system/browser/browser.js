// Headless Chromium, for the tests and the benchmark.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

export function launch() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium || command -v chromium-browser"]);
  return chromium.launch({
    executablePath: String(executablePath).trim(),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
}

/** A laptop's screen, with no network. `page.problems` gathers errors, dialogs and requests for other files. */
export async function newPage(browser) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 720 }, offline: true });
  page.on("pageerror", (error) => page.problems.push(error.stack));
  page.on("console", (message) => message.type() === "error" && page.problems.push(message.text()));
  page.on("request", (request) => !request.isNavigationRequest() && page.problems.push(`request for ${request.url()}`));
  page.on("dialog", (dialog) => page.problems.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.setDefaultTimeout(20_000);
  return page;
}

export async function open(page, file) {
  page.problems = [];
  await page.goto(pathToFileURL(file).href);
}

export async function openReport(page, file) {
  await open(page, file);
  await page.waitForFunction(() => performance.getEntriesByName("drawn").length > 0);
}
