// Works the report of `PROGRAM` in report.rs as a reader would, and logs a verdict.
(async () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const having = (selector, text) => all(selector).findLast((node) => node.textContent.includes(text));
  const expect = (holds, what) => {
    if (!holds) throw new Error(what);
  };
  const sees = (selector, text) => expect(having(selector, text), `no ${text} in ${selector}`);
  const follow = (link) => new Promise((arrive) => {
    addEventListener("hashchange", arrive, { once: true });
    link.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  });
  const [recorded, optimized] = ["Recorded", "Optimized"].map((name) => `[aria-label=${name}]`);

  await new Promise((loaded) => addEventListener("load", loaded));
  sees("h1", "<img src=x onerror=alert(1)>");
  sees(".source .row", "\x3c/script><img src=x onerror=alert(1)>\x3c!-- \ufffd\ufffd");
  await follow(having(".findings li", "a table is allocated").querySelector(".faint a"));
  sees(`${recorded} .related`, "new_with_vtable");
  expect(all(`${recorded} .removed .badge`).some((badge) => badge.textContent === "guards"), "marks");

  having(`${recorded} .row`, "new_with_vtable").click();
  sees(".details", "inlined at");
  sees(".details", ":6 stores it in a table");
  sees(`${optimized} .related`, "new_with_vtable");
  sees(".source [aria-selected]", "local function make");
  all(recorded)[0].dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown" }));
  sees(`${recorded} [aria-selected]`, "setfield_gc");

  const details = all(`${optimized} .guard`).map((guard) => {
    guard.click();
    return all(".details")[0].textContent;
  });
  expect(details.some((text) => /build {2}v\d+ = Table/.test(text)), "a virtual in resume data");
  expect(details.some((text) => /Taken \d+ time/.test(text)), "a count of failures");

  const size = () => all(`${optimized} .row`).length;
  const finalSize = size();
  while (all("input")[0].value !== "0") having("button", "Previous").click();
  expect(size() === all(`${recorded} .row`).length && size() !== finalSize, "the first step");
  having("button", "Next").click();
  sees(".stepper", "1: ");

  await follow(having(".tabs a", "Exits"));
  sees("td", "the loop ended");
  await follow(having(".tabs a", "Machine code"));
  sees("pre", "block0");
  await follow(having(".tabs a", "Graph"));
  expect(all("svg path.back").length > 0, "an edge that closes the loop");
  await follow(all("svg .cyclic")[0]);
  expect(all(`${optimized} [aria-selected]`).length === 1, "the block's first operation");
  expect(all("img").length === 0, "the program's text became an element");
  return "passed";
})().catch(String).then(console.log);
