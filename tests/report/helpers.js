// What the visitors of a report share. Each of them passes `visit` its steps, which logs a verdict.
const all = (selector) => [...document.querySelectorAll(selector)];
const having = (selector, text) => all(selector).findLast((node) => node.textContent.includes(text));
const expect = (holds, what) => {
  if (!holds) throw new Error(`${what}, at ${location.hash}`);
};
const sees = (selector, text) => expect(having(selector, text), `no ${text} in ${selector}`);
const [RECORDED, OPTIMIZED, CODE] =
  ["Recorded", "Optimized", "Machine code"].map((name) => `[aria-label="${name}"]`);

/** Waits until the page shows its address, and has noted the reader's place in it. */
async function settled() {
  do await new Promise((resolve) => setTimeout(resolve, 20));
  while (all("main[aria-busy]").length || memory.isDue);
}

async function moving(move) {
  const moved = new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
  move();
  await moved;
  await settled();
}

const click = (node) => node.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
const follow = (link) => moving(() => click(link));
const go = (address) => moving(() => (location.hash = address));
const press = (node, key) => node.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));

/** Whether the start of a node is in the window, and nothing covers it. */
function isInView(node) {
  const { left, top } = node.getBoundingClientRect();
  return node.contains(document.elementFromPoint(left + 5, top + 5));
}

/** A visitor that reloads the page gives no verdict, and runs again. */
function visit(steps) {
  addEventListener("load", async () => {
    const verdict = await settled().then(steps).catch((error) => `${error} ${error.stack}`.replaceAll("\n", " "));
    if (verdict) console.log(`verdict: ${verdict}`);
  });
}
