// Drives the pages that html_test.rb wrote to the current directory. The figures are those of its SHOP profile.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, newPage, openReport } from "./browser.js";

const browser = await launch();
const tab = await newPage(browser);
after(() => browser.close());

function pageTest(name, file, body, { colorScheme = "light" } = {}) {
  test(name, async () => {
    await tab.emulateMedia({ colorScheme });
    await openReport(tab, file);
    await body(tab);
    assert.deepEqual(tab.problems, []);
  });
}

const rowHeight = 19;
const text = async (page, selector) => (await page.innerText(selector)).replace(/\s+/g, " ").trim();
const status = (page) => text(page, "#status");
const rows = async (page, table) =>
  (await page.locator(`#${table} tbody tr`).allInnerTexts()).map((row) => row.replace(/\s+/g, " ").trim());

async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** A point of the graph, by its share of the width and its row. */
async function point(page, share, row) {
  const { x, y, width } = await page.locator("canvas").boundingBox();
  return [x + share * width, y + (row + 0.5) * rowHeight];
}

async function frameAt(page, share, row) {
  await page.mouse.move(...(await point(page, share, row)));
  return (await page.isVisible("#tooltip")) ? text(page, "#tooltip") : null;
}

function colourAt(page, share, row) {
  return page.locator("canvas").evaluate(
    (canvas, [x, y]) => {
      const [red, green, blue] = canvas.getContext("2d").getImageData(x * canvas.width, y, 1, 1).data;
      return { red, green, blue };
    },
    [share, row * rowHeight + 2],
  );
}

pageTest("it opens on the application's lines, with the summary's figures", "shop.html", async (page) => {
  assert.equal(await text(page, "#headline"), "cpu: 1.00 s in 1,000 samples over 10.0 s (0.10 cores)");
  assert.equal(
    (await rows(page, "lines"))[0],
    "60.0% 600 ms app/controllers/orders_controller.rb:3 OrdersController#show · database driver",
  );
  assert.equal(
    await text(page, "#categories"),
    "database driver 40.0% · application 25.0% · ORM 20.0% · GC 10.0% · other gems 5.0%",
  );
  await page.click("#losses");
  assert.match(await text(page, "#panel"), /lost samples: 7 .*duration 10\.0 s .*ruby version 3\.3\.6/);
});

pageTest("frames have their widths, and the colours of the legend", "shop.html", async (page) => {
  assert.equal(await frameAt(page, 0.59, 3), "ActiveRecord::Core#find activerecord/lib/core.rb 600 ms, 60.0%");
  assert.equal(await frameAt(page, 0.61, 3), "Order#total app/models/order.rb 250 ms, 25.0%");
  assert.equal(await frameAt(page, 0.96, 2), null);
  const legend = await page.$$eval("#legend > span", (items) =>
    items.map((item) => [item.textContent, getComputedStyle(item.firstChild).backgroundColor.match(/\d+/g)]),
  );
  const places = {
    application: [0.5, 2],
    gem: [0.5, 3],
    "standard library": [0.84, 4],
    "C method": [0.5, 4],
    GC: [0.94, 4],
  };
  for (const [origin, place] of Object.entries(places)) {
    const { red, green, blue } = await colourAt(page, ...place);
    // Shades vary, so this compares colours with their grey taken out.
    const distance = ([, [r, g, b]]) => Math.hypot(r - g - (red - green), g - b - (green - blue));
    assert.equal(legend.sort((a, b) => distance(a) - distance(b))[0][0], origin);
  }
});

pageTest("a click zooms, and shows the method's lines, callers and callees", "shop.html", async (page) => {
  await page.mouse.click(...(await point(page, 0.7, 3)));
  assert.match(await frameAt(page, 0.01, 3), /^Order#total/);
  assert.match(await frameAt(page, 0.75, 4), /^Set#add .* 7\.0%/);
  assert.match(await text(page, "#details header"), /Total 250 ms, 25\.0% · self 180 ms, 18\.0%/);
  assert.deepEqual((await rows(page, "hot-lines")).sort(), [
    "18.0% 180 ms line 3",
    "18.0% 180 ms line 4",
    "7.0% 70.0 ms line 2",
  ]);
  assert.match((await rows(page, "callers"))[0], /^25\.0% 250 ms OrdersController#show/);
  assert.equal((await rows(page, "callees"))[1], "7.0% 70.0 ms Set#add set.rb");
  await page.click("#reset");
  assert.match(await frameAt(page, 0.01, 3), /^ActiveRecord::Core#find/);
});

pageTest("search counts each sample once, by text or by pattern", "shop.html", async (page) => {
  const plain = await colourAt(page, 0.8, 3);
  for (const [query, share] of [
    ["activerecord", "60.0%"],
    ["^Set|marking", "17.0%"],
    ["(garb", "10.0%"],
    ["order#total", "25.0%"],
  ]) {
    await page.fill("#search", query);
    assert.equal(await text(page, "#matched"), `${share} matched`);
  }
  assert.notDeepEqual(await colourAt(page, 0.8, 3), plain);
  assert.equal((await rows(page, "lines")).length, 2);
  await press(page, "Enter");
  assert.match(await status(page), /^Order#total 250 ms/);
});

pageTest("the graph inverts, folds gems and shows the application alone", "shop.html", async (page) => {
  await page.click("#inverted");
  assert.match(await frameAt(page, 0.39, 1), /^PG::Connection#exec .* 40\.0%/);
  assert.match(await frameAt(page, 0.39, 2), /^ActiveRecord::Core#load .* 40\.0%/);
  await page.click("#top-down");
  await page.click("#fold-gems");
  assert.match(await frameAt(page, 0.1, 3), /^\(gem activerecord\) .* 60\.0%/);
  assert.match(await frameAt(page, 0.1, 4), /^\(gem pg\) .* 40\.0%/);
  await page.click("#app-only");
  assert.match(await frameAt(page, 0.1, 1), /^OrdersController#show .* 95\.0%/);
  assert.match(await frameAt(page, 0.97, 1), /^\(outside the application\) .* 5\.0%/);
});

pageTest("a method's calls and callers become graphs of their own", "shop.html", async (page) => {
  await page.click("#tab-methods");
  await page.click("#methods tr:has-text('Core#load')");
  await page.click("text=Graph of its callers");
  assert.match(await frameAt(page, 0.5, 0), /^ActiveRecord::Core#load .* 60\.0%/);
  assert.match(await frameAt(page, 0.99, 2), /^ActiveRecord::Core#find .* 60\.0%/);
  await page.click("text=Graph of all its calls");
  assert.match(await frameAt(page, 0.66, 1), /^PG::Connection#exec/);
});

pageTest("labels filter everything", "shop.html", async (page) => {
  await page.selectOption("select[name=thread]", "jobs");
  assert.equal(await status(page), "all 250 ms, 100.0%");
  assert.match((await rows(page, "lines"))[0], /^72\.0% 180 ms app\/models\/order\.rb:4/);
  await page.selectOption("select[name=pid]", "11");
  assert.equal(await status(page), "all 0, 0.0%");
  await page.selectOption("select[name=thread]", "");
  assert.equal(await status(page), "all 750 ms, 100.0%");
  await page.selectOption("select[name=pid]", "");
  await page.selectOption("select[name=tenant]", "acme");
  assert.equal(await status(page), "all 250 ms, 100.0%");
});

pageTest("the method table sorts", "shop.html", async (page) => {
  await page.click("#tab-methods");
  const first = async () => (await rows(page, "methods"))[0];
  assert.equal(await first(), "40.0% 40.0% PG::Connection#exec");
  await page.click("#methods th:has-text('Total')");
  assert.match(await first(), /^5\.0% 100\.0% Puma::Server#run/);
  await page.click("#methods th:has-text('Total')");
  assert.match(await first(), /^7\.0% 7\.0% Set#add/);
  await page.click("#methods th:has-text('Method')");
  assert.match(await first(), /\(garbage collection\)/);
});

pageTest("the keyboard is enough", "shop.html", async (page) => {
  await press(page, "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight");
  assert.match(await status(page), /^Order#total/);
  await press(page, "Enter");
  assert.equal(await text(page, "#details h2"), "Order#total");
  await press(page, "Escape", "i", "ArrowDown");
  assert.match(await status(page), /^PG::Connection#exec/);
  await press(page, "i", "2");
  await page.focus("#methods tbody tr");
  await press(page, "ArrowDown", "Enter");
  assert.equal(await text(page, "#details h2"), "ActiveRecord::Core#load");
  await press(page, "/", "s", "e", "t", "#");
  assert.equal(await text(page, "#matched"), "7.0% matched");
  await press(page, "Escape", "?");
  assert.ok(await page.isVisible("#keys"));
});

pageTest(
  "it follows the system's theme, and can leave it",
  "shop.html",
  async (page) => {
    const look = async () => [
      await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
      (await colourAt(page, 0.5, 0)).red < 128,
    ];
    assert.deepEqual(await look(), ["rgb(21, 24, 29)", true]);
    await press(page, "t");
    assert.deepEqual(await look(), ["rgb(255, 255, 255)", false]);
  },
  { colorScheme: "dark" },
);

pageTest("a stack 300 deep fits a laptop's screen, and scrolls when drawn in full", "deep.html", async (page) => {
  const overflow = () => page.locator("#graph").evaluate((graph) => graph.scrollHeight - graph.clientHeight);
  assert.equal(await overflow(), 0);
  await press(page, "c", "Shift+ArrowDown");
  assert.ok((await overflow()) > 5000);
  assert.match(await status(page), /^OrdersController#show/);
  const { x, y, height } = await page.locator("#graph").boundingBox();
  await page.mouse.move(x + 50, y + height - 2.5 * rowHeight);
  assert.match(await text(page, "#tooltip"), /^OrdersController#show/);
});

pageTest("a comparison is red where it costs more", "diff.html", async (page) => {
  assert.equal(await frameAt(page, 0.1, 6), "PG::Connection#exec C method 10.0 ms → 40.0 ms per second (+300%)");
  const { red, blue } = await colourAt(page, 0.25, 6);
  assert.ok(red > blue + 60);
  assert.match((await rows(page, "lines"))[0], /^\+30\.0 ms 70\.0 ms app\/controllers\/orders_controller\.rb /);
});

pageTest("an empty profile is no error", "empty.html", async (page) => {
  await press(page, "ArrowDown", "Enter", "i", "g", "a", "1", "3");
  assert.equal(await status(page), "all 0, 0.0%");
});

pageTest("a hostile name stays text", "hostile.html", async (page) => {
  const name = process.env.HOSTILE;
  assert.ok((await frameAt(page, 0.1, 2)).startsWith(`${name} ${name}.rb`));
  await page.click("#lines tbody tr");
  for (const panel of ["lines", "methods", "recording"]) {
    await page.click(`#tab-${panel}`);
    assert.ok((await text(page, "#panel")).includes(name), panel);
  }
  for (const part of ["#headline", "#details", "#status", "#filters"])
    assert.ok((await text(page, part)).includes(name), part);
  assert.ok((await page.title()).includes(name));
  await press(page, "g");
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.locator("script").count(), 2);
});
