// The data of the run, and the parts that every view is made of.
// Invariant: text from the program only ever becomes text nodes.
"use strict";

/**
 * @typedef {[file: number, line: number]} Place
 * @typedef {{name: string, shortName: string, seconds: number, lines: ?string[],
 *   units: Record<number, number[]>,
 *   times: Record<number, [compiled: number, interpreted: number]>}} SourceFile
 * @typedef {{unit: ?number, exit: ?number, place: ?Place, text: string, advice: string,
 *   seconds: ?number}} Finding
 * @typedef {{id: number, kind: string, name: ?string, place: ?Place, seconds: number,
 *   compilations: number, compileSeconds: number, balance: ?string, setback: ?string,
 *   isSuperseded: boolean}} Unit
 * @typedef {{unit: number, id: number, place: ?Place, count: number, seconds: number, text: string,
 *   isBridged: boolean, isFailure: boolean}} Exit
 * @typedef {{title: string, seconds: number, parts: [string, number][], backgroundSeconds: number,
 *   passes: Record<string, string>, files: SourceFile[], findings: Finding[], units: Unit[],
 *   exits: Exit[], exitCount: number}} Run
 * @typedef {[text: string, site: ?number, source: number, target: ?number, exit: ?number,
 *   resume: ?string[]]} Row
 * @typedef {{head: string, isCyclic: boolean, rank: number, rows: Row[]}} Block
 * @typedef {[verb: string, pass: ?string, rule: string]} Fate
 * @typedef {{blocks: Block[], fates: (?Fate)[]}} Stage
 * @typedef {{sites: Place[][], raw: Block[], steps: ?[pass: string, stage: ?Stage][],
 *   optimized: Stage, runs: number[], guards: [exit: number, recorded: number][],
 *   escapes: [allocation: number, by: number, reason: string][],
 *   code: [text: string, optimized: ?number][]}} Traces
 * @typedef {{exits: Exit[], traces: ?Traces}} Detail
 * @typedef {Node | string | null | undefined | false} Child
 */

/** @param {string} id */
const embedded = (id) => document.getElementById(id)?.textContent ?? "";

/** @type {Run} */
const run = JSON.parse(embedded("run"));
const unitsById = new Map(run.units.map((unit) => [unit.id, unit]));
const LEFT_OUT = "This was left out to keep the page small. Hotter code comes first.";

/**
 * @template {Element} E
 * @param {E} node
 * @param {Record<string, string | number | null>} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) node.setAttribute(name, String(value));
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number | null>} attributes
 * @param {(Child | Child[])[]} children
 */
function element(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {(Child | Child[])[]} children */
const faint = (...children) => element("span", { class: "faint" }, ...children);

/** @param {string} text */
const note = (text) => element("p", { class: "note" }, text);

/** @param {number} seconds */
function percent(seconds) {
  const share = (100 * seconds) / (run.seconds || 1);
  return share > 0 && share < 0.5 ? "<1%" : `${share.toFixed(0)}%`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} count */
const timesOf = (count) => (count === 1 ? "once" : counted(count, "time"));

/** @param {string} text */
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

/** @param {Place} place */
const nameOf = ([file, line]) => `${run.files[file].name}:${line}`;

/**
 * With only the folders that tell it from other files.
 * @param {Place} place
 */
const shortNameOf = ([file, line]) => `${run.files[file].shortName}:${line}`;

/** @param {Place} place */
const textOf = ([file, line]) => run.files[file].lines?.[line - 1]?.trim().slice(0, 200) ?? "";

/**
 * @param {Place | null | undefined} a
 * @param {Place} b
 */
const isAt = (a, b) => a?.[0] === b[0] && a[1] === b[1];

/**
 * @param {string} href
 * @param {(Child | Child[])[]} children
 */
const link = (href, ...children) => element("a", { href }, ...children);

/** @param {Place} place */
const linkTo = (place) =>
  element("a", { href: `#source/${place.join("/")}`, title: nameOf(place) }, shortNameOf(place));

/** @param {Unit} unit */
const labelOf = ({ kind, name }) =>
  (!name ? kind : kind === "function" ? `${kind} ${name}` : `${kind} in ${name}`);

/** @param {Unit} unit */
const titleOf = (unit) => labelOf(unit) + (unit.place ? ` at ${shortNameOf(unit.place)}` : "");

/** @param {Unit} unit */
function stateOf({ isSuperseded, setback, balance }) {
  return isSuperseded ? " (replaced)" : !setback ? "" : balance ? " (discarded)" : " (no code)";
}

/**
 * @param {string} label
 * @param {() => void} act
 */
function button(label, act) {
  const node = element("button", {}, label);
  node.addEventListener("click", act);
  return node;
}

/**
 * Makes the links in `node` one stop of the Tab key, within which the arrow keys move.
 * @template {HTMLElement | SVGElement} E
 * @param {E} node
 */
function roving(node) {
  const links = [...node.querySelectorAll("a")];
  let stop = links[0];
  links.forEach((link) => (link.tabIndex = link === stop ? 0 : -1));
  node.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    stop = links.find((link) => link === target) ?? stop;
    stop.tabIndex = 0;
  });
  node.addEventListener("keydown", (event) =>
    links[moved(/** @type {KeyboardEvent} */ (event), links.indexOf(stop), links.length)]?.focus());
  return node;
}

/**
 * Where a key leads from `index` in a list, or -1 if it is not for that.
 * @param {KeyboardEvent} event
 * @param {number} index
 * @param {number} length
 */
function moved(event, index, length) {
  /** @type {Record<string, number>} */
  const moves = {
    ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15, Home: -Infinity, End: Infinity,
  };
  if (!(event.key in moves) || event.altKey || !length) return -1;
  event.preventDefault();
  return Math.max(0, Math.min(length - 1, index + moves[event.key]));
}

/**
 * A frame with a heading, whose content scrolls.
 * @param {Child | Child[]} heading
 * @param {Child[]} content
 */
function pane(heading, ...content) {
  const body = element("div", { class: "scroll" }, content);
  return element("section", { class: "pane" }, element("h3", {}, heading), body);
}

/**
 * Replaces the content of a pane.
 * @param {HTMLElement} node
 * @param {(Child | Child[])[]} content
 */
const refill = (node, ...content) =>
  node.lastElementChild?.replaceChildren(element("div", {}, ...content));

/** Rows of which one can be chosen, by mouse or with the arrow keys. */
class Chooser {
  /**
   * @param {string} label
   * @param {HTMLElement[]} rows
   * @param {HTMLElement[]} content The rows, and whatever stands around them.
   * @param {(index: number) => void} onChoose
   */
  constructor(label, rows, content, onChoose) {
    this.rows = rows;
    this.index = -1;
    /** @type {HTMLElement[]} */
    this.marked = [];
    const attributes = { class: "rows", role: "listbox", tabindex: 0, "aria-label": label };
    this.node = element("div", attributes, content);
    this.node.addEventListener("click", ({ target }) => {
      const index = rows.findIndex((row) => target instanceof Node && row.contains(target));
      if (index >= 0) onChoose(index);
    });
    this.node.addEventListener("keydown", (event) => {
      const index = moved(event, this.index, rows.length);
      if (index >= 0) onChoose(index);
    });
  }

  /**
   * Selects one row, or none for -1, tints others, and brings the first of them into view.
   * @param {number} index
   * @param {number[]} related
   */
  mark(index, related = []) {
    for (const row of this.marked) {
      row.classList.remove("related");
      for (const name of ["aria-selected", "id"]) row.removeAttribute(name);
    }
    const indexes = [index, ...related].filter((at) => this.rows[at]);
    this.index = indexes[0] ?? this.index;
    this.marked = indexes.map((at) => this.rows[at]);
    this.marked.forEach((row) => row.classList.add("related"));
    const id = `chosen-in-${this.node.getAttribute("aria-label")?.replaceAll(" ", "-")}`;
    if (this.rows[index]) fill(this.rows[index], { id, "aria-selected": "true" }, []);
    this.node.setAttribute("aria-activedescendant", this.rows[index] ? id : "");
    const [first, view] = [this.marked[0], this.node.parentElement];
    if (!first || !view) return;
    const top = first.getBoundingClientRect().top - view.getBoundingClientRect().top;
    if (top < 0 || top > view.clientHeight - 20) view.scrollTop += top - view.clientHeight / 3;
  }
}
