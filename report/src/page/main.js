// The frame of the page, and the view that its address names:
// `#source/FILE/LINE`, or `#unit/ID/TAB` with what to choose there.

/**
 * @param {string} selector
 * @param {(Child | Child[])[]} content
 */
function show(selector, ...content) {
  const node = document.querySelector(selector);
  node?.replaceChildren();
  return node && fill(node, {}, content);
}

function showHeader() {
  document.title = `${run.title} – Moonwake report`;
  const bar = run.parts.map(([, seconds], part) =>
    element("span", { class: `part${part}`, style: `flex: ${(100 * seconds) / run.seconds}` }));
  const legend = run.parts.map(([name, seconds], part) =>
    element("span", {}, element("i", { class: `part${part}` }), `${percent(seconds)} ${name}`));
  const background = run.backgroundSeconds >= 0.005
    && faint(`(plus ${run.backgroundSeconds.toFixed(2)} s on its own thread)`);
  show("header",
    element("h1", {}, faint("Moonwake report: "), run.title),
    run.seconds > 0 && element("div", { class: "time" },
      element("div", { class: "bar" }, bar),
      element("div", { class: "legend" },
        element("b", {}, `${run.seconds.toFixed(2)} s`), legend, background)));
}

function showUnits() {
  const links = run.units.map(({ id, kind, place, seconds, setback }) =>
    element("a", { href: `#unit/${id}`, title: place && nameOf(place) },
      element("span", {}, place ? [shortNameOf(place), faint(` ${kind}`)] : kind,
        setback && faint(" (gone)")),
      run.seconds > 0 && element("b", {}, percent(seconds))));
  show("nav",
    element("a", { href: "#source" }, element("b", {}, run.files.length ? "Findings and source" : "Findings")),
    element("h3", { class: "faint" }, links.length ? "Compiled code" : "Nothing was compiled"),
    links);
}

/** @param {Finding} finding */
function findingNode({ unit, place, text, advice }) {
  const href = `#unit/${unit}/traces${place ? `/line/${place.join("/")}` : ""}`;
  return element("li", {},
    element("p", {}, place ? [linkTo(place), ": ", text] : text[0].toUpperCase() + text.slice(1), "."),
    element("p", { class: "faint" }, `${advice} `,
      unit !== null && element("a", { href }, "See the trace")));
}

/** The overview stays as it is while its links move through the source. */
const overview = {
  source: new SourcePane(() => {}),
  /** @type {?HTMLElement} */
  node: null,
};

/** @param {number[]} place */
function showOverview([file, line]) {
  const { source } = overview;
  const findings = run.findings.length
    ? element("ol", { class: "findings" }, run.findings.map(findingNode))
    : note("Found nothing to change.");
  overview.node ??= element("div", { class: "grid overview" },
    pane(["Findings", faint(" the costliest first")], findings), run.files.length > 0 && source.node);
  if (!overview.node.isConnected) show("main", overview.node);
  if (run.files[file]) source.show([file, line]);
  else if (run.files.length) source.showHottestLine(Number(source.menu.value));
}

/**
 * @param {Unit} unit
 * @param {?Exit[]} exits
 */
function exitsOf(unit, exits) {
  if (!exits?.length) return note(exits ? "It never went back to the interpreter." : LEFT_OUT);
  const cells = (/** @type {string} */ tag, /** @type {Child[]} */ contents) =>
    element("tr", {}, contents.map((content) => element(tag, {}, content)));
  const rows = exits.map(({ id, place, count, text, isBridged }) => cells("td", [
    count ? count.toLocaleString("en") : "–",
    place && linkTo(place),
    text,
    isBridged ? faint("bridged")
      : element("a", { href: `#unit/${unit.id}/traces/exit/${id}` }, `exit ${id}`),
  ]));
  return element("table", {}, cells("th", ["Times", "Where", "Why", "Guard"]), rows);
}

/**
 * @param {Unit} unit
 * @param {string[]} address
 */
function showUnit(unit, [tab = "traces", kind, ...numbers]) {
  /** @type {Detail} */
  const detail = embedded(`unit-${unit.id}`);
  const { traces, code, exits } = detail;
  const names = { traces: "Traces", exits: "Exits", graph: "Graph", code: "Machine code" };
  const tabs = Object.entries(names).map(([key, name]) => element("a",
    { href: `#unit/${unit.id}/${key}`, "aria-current": key === tab ? "page" : null }, name));
  const history = `compiled ${unit.compilations === 1 ? "once" : `${unit.compilations} times`}`
    + `, in ${(1000 * unit.compileSeconds).toFixed(1)} ms`;
  const heading = element("div", {},
    element("h2", {}, unit.kind, unit.place && ` at ${nameOf(unit.place)}`),
    element("p", { class: "faint" },
      unit.balance && `It ${unit.balance}. `,
      unit.compilations > 0 && `It was ${history}. `,
      unit.setback && `It ${unit.setback}.`));
  const present = (/** @type {Child[]} */ ...content) =>
    show("main", heading, element("div", { class: "tabs" }, tabs), content);
  const missing = note(unit.balance ? LEFT_OUT : "The run ended without code for it.");
  if (tab === "exits") {
    const key = faint(" once an exit is bridged, the path behind it is compiled too");
    present(pane(["Ways back to the interpreter", key], exitsOf(unit, exits)));
  } else if (tab === "code") {
    const key = faint(" with a store for the sampler wherever the source line changes");
    present(code ? pane(["Machine code", key], element("pre", { tabindex: 0 }, code))
      : code === "" ? note("This trace was only optimized.") : missing);
  } else if (!traces) {
    present(missing);
  } else if (tab === "graph") {
    const key = faint(" blue ones are in a loop; a dashed edge is taken when a guard fails");
    const picture = graphOf(unit, traces);
    present(pane(["Optimized blocks", key], picture));
    picture.querySelector("a")?.scrollIntoView({ block: "nearest", inline: "center" });
  } else {
    const view = new TracesView(unit, detail, traces);
    present(...view.nodes);
    view.open(kind, numbers.map(Number));
  }
}

function showAddress() {
  const start = run.files.length || !run.units.length ? "source" : `unit/${run.units[0].id}`;
  const [view, ...rest] = (location.hash.slice(1) || start).split("/");
  const unit = run.units.find(({ id }) => view === "unit" && id === Number(rest[0]));
  // The units' data comes last, so that the overview need not wait for it.
  if (unit && document.readyState === "loading") {
    return addEventListener("DOMContentLoaded", showAddress);
  }
  const hadFocus = document.querySelector("main")?.contains(document.activeElement);
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent = link.getAttribute("href") === (unit ? `#unit/${unit.id}` : "#source");
    link.ariaCurrent = isCurrent ? "page" : null;
  }
  if (unit) showUnit(unit, rest.slice(1));
  else showOverview(rest.map(Number));
  // The link that led here is gone, and the keyboard would have to start from the top again.
  const next = document.querySelector(".tabs [aria-current], .source .rows");
  if (hadFocus && document.activeElement === document.body && next instanceof HTMLElement) {
    next.focus({ preventScroll: true });
  }
}

showHeader();
showUnits();
showAddress();
addEventListener("hashchange", showAddress);
