// The views of the whole run: the findings beside the source, the exits, and the search.

/**
 * @param {number} unit
 * @param {Place} place
 */
const addressOfLine = (unit, place, tab = "traces") => `#unit/${unit}/${tab}?line=${place.join("/")}`;

/** @param {Finding} finding */
function findingNode({ unit, exit, place, text, advice, seconds }) {
  const code = unit === null || !unitsById.has(unit) ? null
    : exit !== null ? link(`#unit/${unit}/traces?exit=${exit}`, "See the guard")
    : link(place ? addressOfLine(unit, place) : `#unit/${unit}`, "See the trace");
  return element("li", {},
    element("p", {}, seconds !== null && element("b", {}, `${percent(seconds)} `),
      place ? [linkTo(place), ": ", text] : capitalized(text), "."),
    element("p", { class: "faint" }, `${advice} `, code));
}

/** @param {Unit} unit */
const shareOf = (unit) => faint(stateOf(unit), run.seconds > 0 && ` ${percent(unit.seconds)}`);

/**
 * What there is to know about a line, and the units that have code for it.
 * @param {Place} place
 */
function accountOfLine(place) {
  const { times, units } = run.files[place[0]];
  const [compiled, interpreted] = times[place[1]] ?? [0, 0];
  const users = (units[place[1]] ?? []).flatMap((id) => unitsById.get(id) ?? []);
  const exits = run.exits.filter((exit) => exit.isFailure && isAt(exit.place, place)).slice(0, 10);
  const time = compiled + interpreted > 0
    && ` took ${percent(compiled)} of the run compiled, and ${percent(interpreted)} interpreted`;
  return [
    element("p", {}, element("b", {}, shortNameOf(place)), time || " was not sampled",
      users.length ? ". Its code is in:" : ". No unit has code for it."),
    roving(element("ul", { class: "results" },
      users.map((unit) => element("li", {}, link(addressOfLine(unit.id, place), titleOf(unit)),
        shareOf(unit), unit.balance && [" · ", link(addressOfLine(unit.id, place, "code"), "machine code")])),
      exits.map((exit) => element("li", {}, linkToGuard(exit), ` (${timesOf(exit.count)}): ${exit.text}`)))),
  ];
}

/** The overview stays as it is while its links move through the source. */
class Overview {
  constructor() {
    const failing = run.exits.find((exit) => exit.isFailure && exit.count > 0);
    const findings = pane(["Findings", faint(" with their share of the run")],
      run.findings.length
        ? roving(element("ol", { class: "findings" }, run.findings.map(findingNode)))
        : note("Found nothing to change."),
      failing && element("p", { class: "note" }, "The guard that failed most (", timesOf(failing.count),
        ") is ", linkToGuard(failing), failing.place && ` at ${shortNameOf(failing.place)}`, ": ",
        failing.text, "."));
    this.details = pane("Line");
    this.details.classList.add("details");
    this.source = new SourcePane((place) => {
      refill(this.details, accountOfLine(place));
      remember(`#source/${place.join("/")}`);
    });
    this.node = element("div", { class: "grid overview" },
      findings, run.files.length > 0 && [this.source.node, this.details]);
  }

  /**
   * @param {string} address
   * @returns {View}
   */
  view(address) {
    const hottest = Number(this.source.menu.options[0]?.value ?? -1);
    const place = address ? parsePlace(address) : hottest >= 0 ? hottestLine(hottest) : null;
    const open = () => {
      if (!place) return;
      this.source.show(place);
      refill(this.details, accountOfLine(place));
    };
    return { nodes: [this.node], open, result: address ? this.source.node : undefined };
  }
}

/** @param {Exit} exit */
const linkToGuard = ({ unit, id }) => link(`#unit/${unit}/traces?exit=${id}`, `exit ${id}`);

/**
 * @param {Exit[]} exits
 * @param {boolean} isOfRun
 * @returns {View}
 */
function exitsView(exits, isOfRun) {
  const names = ["Times", "Time", "Where", "Why", isOfRun && "In", "Guard"];
  const head = names.map((name, column) => name && element("th", { class: column < 2 ? "count" : null }, name));
  const rows = exits.map((exit) => {
    const unit = unitsById.get(exit.unit);
    return element("tr", {},
      element("td", { class: "count" }, exit.count.toLocaleString("en")),
      element("td", { class: "count faint" }, exit.seconds > 0 && percent(exit.seconds)),
      element("td", {}, exit.place && linkTo(exit.place)),
      element("td", { class: exit.isFailure ? "why" : "why faint" }, exit.text),
      isOfRun && element("td", { class: "faint" }, unit && titleOf(unit)),
      element("td", {}, linkToGuard(exit), exit.isBridged && faint(" bridged")));
  });
  const more = isOfRun ? run.exitCount - exits.length : 0;
  const key = faint(" with the time interpreted after each; a bridged one is taken no more");
  const content = rows.length
    ? roving(element("table", {},
      element("thead", {}, element("tr", {}, head)), element("tbody", {}, rows)))
    : note("Compiled code never went back to the interpreter.");
  const rest = more > 0 && note(`Each unit's own list has the other ${more.toLocaleString("en")}.`);
  return { nodes: [pane(["Ways back to the interpreter", key], content, rest)] };
}

/**
 * Finds units, findings and lines that have all of the words.
 * @param {string} query
 * @returns {View}
 */
function searchView(query) {
  const MOST = 100;
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (/** @type {string} */ text) => words.every((word) => text.toLowerCase().includes(word));
  const where = (/** @type {?Place} */ place) => (place ? nameOf(place) : "");
  const units = run.units.filter((unit) => has(`${labelOf(unit)} ${where(unit.place)}`));
  const findings = run.findings.filter(({ place, text }) => has(`${where(place)} ${text}`));
  const lines = run.files.flatMap(({ name, lines }, file) => (lines ?? []).flatMap((text, index) => {
    const isNamed = words.length === 1 && `/${name}:${index + 1}`.toLowerCase().endsWith(`/${words[0]}`);
    return isNamed || has(text) ? [/** @type {Place} */ ([file, index + 1])] : [];
  }));
  /** @type {<T>(noun: string, all: T[], node: (item: T) => Child) => Child[]} */
  const section = (noun, all, node) => (all.length === 0 ? [] : [
    element("h4", {}, counted(all.length, noun), all.length > MOST && faint(` the first ${MOST}`)),
    element("ul", { class: "results" }, all.slice(0, MOST).map(node)),
  ]);
  const found = [
    section("unit", units, (unit) => element("li", {}, link(`#unit/${unit.id}`, titleOf(unit)), shareOf(unit))),
    section("finding", findings, findingNode),
    section("line", lines, (place) => element("li", {}, linkTo(place), " ", element("code", {}, textOf(place)))),
  ].flat();
  const content = !words.length ? note("Type the name of a function or a file, or any text of the source.")
    : found.length ? roving(element("div", {}, found)) : note("Nothing has these words.");
  return { nodes: [pane(["Search", faint(` ${query}`)], content)] };
}
