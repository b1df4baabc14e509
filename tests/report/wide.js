// Works the report of `PROGRAM` as a reader would.

async function textStaysText() {
  sees("h1", "<img src=x onerror=alert(1)>");
  sees(".source .row", "\x3c/script><img src=x onerror=alert(1)>\x3c!-- \ufffd\ufffd");
  expect(all("img").length === 0, "the program's text became an element");
}

async function keyboardReachesTheContent() {
  const stops = all("a, button, input, select, [tabindex]").filter((node) => node.tabIndex >= 0);
  expect(stops.findIndex((node) => node.closest("main")) <= 5, "few stops before the content");
  click(stops[0]);
  expect(document.activeElement.closest("main .pane"), "the first stop skips to the content");
  const units = all("nav .units a");
  units[0].focus();
  press(units[0], "ArrowDown");
  expect(document.activeElement === units[1], "the arrows move among the units");
}

async function unitsHaveNamesAndLines() {
  const entry = having("nav .units a", "loop in fill");
  expect(entry.textContent.endsWith(":4"), "a line in the label");
  const range = document.createRange();
  range.selectNode(entry.querySelector(".where").lastChild);
  expect(range.getBoundingClientRect().right <= entry.getBoundingClientRect().right, "the line is cut off");
  press(document.body, "/");
  document.activeElement.value = "FILL";
  document.activeElement.dispatchEvent(new Event("input"));
  await settled();
  sees(".results a", "loop in fill");
  sees(".results code", "local function fill");
  expect(location.hash === "#search/FILL", "the search is in the address");
}

async function aLineLeadsToItsUnits() {
  await go("#source");
  click(having(".source .row", "local function make"));
  await follow(having(".details a", "loop in fill"));
  sees(`${RECORDED} .related`, "new_with_vtable");
}

async function operationsAreExplained() {
  click(having(`${RECORDED} .row`, "new_with_vtable"));
  sees(".details", "inlined at");
  sees(".details", ":7 stores it in a table");
  sees(`${OPTIMIZED} .related`, "new_with_vtable");
  sees(".source [aria-selected]", "local function make");
  press(all(RECORDED)[0], "ArrowDown");
  sees(`${RECORDED} [aria-selected]`, "setfield_gc");
  const details = all(".rows .guard").map((guard) => {
    click(guard);
    return all(".details")[0].textContent;
  });
  expect(details.some((text) => /build {2}v\d+ = Table/.test(text)), "a virtual in resume data");
  expect(details.some((text) => /Taken (once|\d+ times)/.test(text)), "a count of failures");
  expect(details.some((text) => /cannot fail/.test(text)), "a rule");
  expect(!details.some((text) => /cannot fail/.test(text) && /Taken (once|\d)/.test(text)), "a contradiction");
}

async function badgesAgreeWithTheSlider() {
  const badges = () => all(`${RECORDED} .row`).map((row) => row.matches(".removed") && row.lastChild.textContent);
  const last = badges();
  const slider = all("input[type=range]")[0];
  slider.value = 0;
  slider.dispatchEvent(new Event("input"));
  expect(all(`${OPTIMIZED} .row`).length === last.length, "the first step");
  const removers = last.map(() => false);
  while (slider.value !== slider.max) {
    click(having("button", "Next"));
    const pass = all(".stepper b")[0].textContent.split(": ")[1];
    badges().forEach((badge, index) => (removers[index] = badge && (removers[index] || pass)));
  }
  expect(new Set(last).size > 3 && String(removers) === String(last), `${removers} against ${last}`);
}

async function machineCodeIsTiedBothWays() {
  click(having(`${OPTIMIZED} .row`, "float_mul"));
  await follow(having(".details a", "machine code"));
  sees(`${CODE} .related`, "mul");
  sees(".source [aria-selected]", "i * scale");
  click(having(".source .row", "local function make"));
  expect(all(`${CODE} .related`).length > 0 && !having(`${CODE} .related`, "mul"), "a line's code");
  click(having(`${OPTIMIZED} .row`, "guard_no_interrupt"));
  expect(all(`${CODE} .related`).some((row) => /^(j|b|cb)/.test(row.textContent)), "a guard's branch");
  click(having(`${CODE} .row`, "mul"));
  sees(`${OPTIMIZED} .related`, "float_mul");
  sees(".source [aria-selected]", "i * scale");
}

async function graphsZoom() {
  await follow(having(".tabs a", "Graph"));
  expect(all("svg path.back").length > 0, "an edge that closes the loop");
  const width = () => all("svg")[0].getBoundingClientRect().width;
  const before = width();
  for (let count = 0; count < 3; count++) click(having("button", "Zoom in"));
  expect(width() > 2 * before, "a larger graph");
  click(having("button", "Fit"));
  const view = all(".graph .scroll")[0];
  expect(view.scrollHeight <= view.clientHeight && view.scrollWidth <= view.clientWidth, "all of it");
  await follow(all("svg .cyclic")[0]);
  expect(all(`${OPTIMIZED} [aria-selected]`).length === 1, "the block's first operation");
}

async function everyExitLeadsToItsGuard() {
  await go("#source");
  sees("main", "The guard that failed most");
  await follow(having("nav a", "Exits"));
  sees("td", "the loop ended");
  sees("td", "bridged");
  for (const index of all("tbody tr").keys()) {
    const link = all("tbody tr")[index].lastChild.firstChild;
    await follow(link);
    expect(all(".rows:not([aria-label=Source]) [aria-selected]").length === 1, "a chosen operation");
    sees(".details", link.textContent.replace("exit", "Exit"));
    await moving(() => history.back());
  }
}

async function badAddressesSaySo() {
  const unit = having("nav .units a", "loop in fill").getAttribute("href");
  const ends = ["/nothing", "/traces?recorded=99999", "/traces?exit=99999", "/traces?step=99", "/code?line=9/1"];
  for (const address of ["#nonsense", "#unit/999", "#source/0/999", "#source/7/1", ...ends.map((end) => unit + end)]) {
    await go(address);
    sees("[role=alert]", "leads nowhere");
    expect(!having("[role=alert]", "could not be read"), "a reason");
  }
}

async function aLinkWorksTwice() {
  await go("#source");
  const link = having(".findings li", "a table is allocated").querySelector("a");
  await follow(link);
  click(having(".source .row", "keep.last = p"));
  await follow(link);
  sees(".source [aria-selected]", "local function make");
  all(".source .scroll")[0].scrollTop = 9999;
  await settled();
  click(link);
  await settled();
  expect(isInView(all(".source [aria-selected]")[0]), "the line comes back into view");
}

visit(async () => {
  if (location.hash) {
    sees(`${RECORDED} [aria-selected]`, "float_mul");
    expect(all("input[type=range]")[0].value === "3", "the step after a reload");
    return "passed";
  }
  for (const step of [
    textStaysText, keyboardReachesTheContent, unitsHaveNamesAndLines, aLineLeadsToItsUnits,
    operationsAreExplained, badgesAgreeWithTheSlider, machineCodeIsTiedBothWays, graphsZoom,
    everyExitLeadsToItsGuard, badAddressesSaySo, aLinkWorksTwice,
  ]) await step();
  await go(`${having("nav .units a", "loop in fill").getAttribute("href")}/traces?step=3`);
  click(having(`${RECORDED} .row`, "float_mul"));
  await follow(having("nav a", "Exits"));
  await moving(() => history.back());
  sees(`${RECORDED} [aria-selected]`, "float_mul");
  location.reload();
});
