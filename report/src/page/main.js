// The frame of the page, and the view that its address names.

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const searchBox = fill(document.createElement("input"),
  { type: "search", placeholder: "Search  ( / )", "aria-label": "Search" }, []);
const overview = new Overview();
const isLoaded = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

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

function showNavigation() {
  // A long name gives way, and the line's number stays.
  const where = (/** @type {Unit} */ unit) => element("span", { class: "where faint" },
    unit.place && [element("span", { class: "cut" }, run.files[unit.place[0]].shortName), `:${unit.place[1]}`],
    stateOf(unit));
  const links = run.units.map((unit) =>
    element("a", { href: `#unit/${unit.id}`, title: `${labelOf(unit)} ${unit.place ? nameOf(unit.place) : ""}` },
      element("span", { class: "cut" }, labelOf(unit)),
      run.seconds > 0 && element("b", {}, percent(unit.seconds)),
      where(unit)));
  show("nav",
    searchBox,
    link("#source", element("b", {}, run.files.length ? "Findings and source" : "Findings")),
    run.files.length > 0 && link("#exits", element("b", {}, "Exits")),
    element("h3", { class: "faint" }, links.length ? "Compiled code" : "Nothing was compiled"),
    roving(element("div", { class: "units" }, links)));
}

/**
 * @param {Unit} unit
 * @returns {Promise<Detail>}
 */
async function detailOf(unit) {
  // The units' data comes last, so that the overview need not wait for it.
  await isLoaded;
  const bytes = Uint8Array.from(atob(embedded(`unit-${unit.id}`)), (byte) => byte.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const detail = await new Response(stream).json();
  if (detail.traces?.steps) detail.traces.optimized = detail.traces.steps.at(-1)[1];
  return detail;
}

/**
 * @param {Unit} unit
 * @param {string} tab
 * @param {URLSearchParams} choice
 * @returns {Promise<View>}
 */
async function unitView(unit, tab, choice) {
  const names = { traces: "Traces", code: "Machine code", graph: "Graph", exits: "Exits" };
  if (!Object.hasOwn(names, tab)) throw new BadAddress(`a unit has no part called ${tab}`);
  const detail = await detailOf(unit);
  const { traces } = detail;
  const tabs = Object.entries(names).map(([key, name]) => element("a",
    { href: `#unit/${unit.id}/${key}`, "aria-current": key === tab ? "page" : null }, name));
  const cost = `${timesOf(unit.compilations)}, in ${(1000 * unit.compileSeconds).toFixed(1)} ms`;
  const heading = element("div", {},
    element("h2", {}, labelOf(unit), unit.place && [" at ", linkTo(unit.place)]),
    element("p", { class: "faint" },
      unit.balance && `It ${unit.balance}. `,
      unit.compilations > 0 && `It was compiled ${cost}. `,
      unit.isSuperseded && "A unit that inlines more has taken its place.",
      unit.setback && `It ${unit.setback}.`));
  const missing = note(unit.balance ? LEFT_OUT : "The run ended without code for it.");
  /** @type {View} */
  const view = tab === "exits" ? exitsView(detail.exits, false)
    : !traces ? { nodes: [missing] }
    : tab === "graph" ? graphView(unit, traces, choice)
    : new (tab === "code" ? CodeView : TracesView)(unit, detail, traces, choice);
  view.nodes.unshift(heading, element("div", { class: "tabs" }, tabs));
  return view;
}

/**
 * @param {string} address
 * @returns {Promise<View>}
 */
async function viewOf(address) {
  const [, name, rest] = address.match(/^#?([^/]*)\/?(.*)$/s) ?? [];
  if (name === "source") return overview.view(rest);
  if (name === "exits" && !rest) return exitsView(run.exits, true);
  if (name === "search") {
    const query = new URLSearchParams(`q=${rest}`).get("q") ?? "";
    if (searchBox.value !== query) searchBox.value = query;
    return searchView(query);
  }
  if (name !== "unit") throw new BadAddress("the report has no such part");
  const [, id, tab, query] = rest.match(/^([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  const unit = unitsById.get(Number(id));
  if (!unit) throw new BadAddress(`there is no unit ${id}`);
  return unitView(unit, tab || "traces", new URLSearchParams(query));
}

/** @param {Child[]} nodes */
function present(nodes) {
  if (nodes.length > 1 || main.firstChild !== nodes[0]) show("main", nodes);
}

/** Counts the calls of `showAddress`, of which only the latest may finish. */
let turn = 0;

/**
 * @param {boolean} isFollowed Whether a link or the history has led here, and not the page's start.
 * @param {Parameters<typeof restore>[0]} state
 */
async function showAddress(isFollowed, state) {
  const start = run.files.length || !run.units.length ? "#source" : `#unit/${run.units[0].id}`;
  const [address, own] = [location.hash || start, ++turn];
  forget();
  main.setAttribute("aria-busy", "true");
  /** @type {HTMLElement | undefined} */
  let result;
  try {
    const view = await viewOf(address);
    if (own !== turn) return;
    present(view.nodes);
    view.open?.();
    result = view.result;
  } catch (error) {
    if (own !== turn) return;
    const why = error instanceof BadAddress ? error.message : `it could not be read (${error})`;
    present([element("div", { role: "alert" }, element("h2", {}, "This address leads nowhere"),
      element("p", {}, element("code", {}, address), `: ${why}. It may be from another run's report. `,
        link(start, "Go to the start"), "."))]);
  }
  for (const node of document.querySelectorAll("nav a")) {
    const isCurrent = `${address.split("?")[0]}/`.startsWith(`${node.getAttribute("href")}/`);
    if (isCurrent) node.setAttribute("aria-current", "page");
    else node.removeAttribute("aria-current");
    const list = isCurrent && node.closest(".units");
    const top = node instanceof HTMLElement && list ? node.offsetTop - list.scrollTop : 0;
    if (list && (top < 0 || top > list.clientHeight - 20)) list.scrollTop += top;
  }
  const isTyping = document.activeElement === searchBox && address.startsWith("#search");
  if (isFollowed && !isTyping && !main.contains(document.activeElement)) enterContent(result);
  if (!restore(state) && !isTyping && (isFollowed || location.hash)) (result ?? main).scrollIntoView();
  memory.shown = location.hash;
  main.removeAttribute("aria-busy");
}

/**
 * Gives the keyboard to the first thing that it can move in.
 * @param {HTMLElement} part
 */
function enterContent(part = main) {
  const first = part.querySelector(".pane [tabindex='0']");
  (first instanceof HTMLElement || first instanceof SVGElement ? first : main).focus({ preventScroll: true });
}

function listen() {
  addEventListener("hashchange", () => showAddress(true, history.state));
  addEventListener("scroll", () => remember(), true);
  addEventListener("click", (event) => {
    const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
    if (!href || event.ctrlKey || event.metaKey || event.shiftKey) return;
    store();
    forget();
    // The browser does nothing for a link to where it is, but the reader may have scrolled away.
    if (href === location.hash) showAddress(true, null);
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === searchBox) return;
    event.preventDefault();
    searchBox.focus();
    searchBox.select();
  });
  searchBox.addEventListener("input", () => {
    const address = `#search/${encodeURIComponent(searchBox.value)}`;
    store();
    history[location.hash.startsWith("#search") ? "replaceState" : "pushState"](null, "", address);
    showAddress(true, null);
  });
  searchBox.addEventListener("keydown", ({ key }) => key === "Enter" && enterContent());
  document.querySelector(".skip")?.addEventListener("click", () => {
    enterContent();
    main.scrollIntoView();
  });
}

history.scrollRestoration = "manual";
showHeader();
showNavigation();
listen();
showAddress(false, history.state);
