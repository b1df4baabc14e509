// The data of the run, and the parts that every view is made of.
// Invariant: text from the program only ever becomes text nodes.
"use strict";

/**
 * @typedef {[file: number, line: number]} Place
 * @typedef {{name: string, seconds: number, lines: ?string[],
 *   times: Record<number, [compiled: number, interpreted: number]>}} SourceFile
 * @typedef {{unit: ?number, place: ?Place, text: string, advice: string}} Finding
 * @typedef {{id: number, kind: string, place: ?Place, seconds: number, compilations: number,
 *   compileSeconds: number, balance: ?string, setback: ?string}} Unit
 * @typedef {{title: string, seconds: number, parts: [string, number][], backgroundSeconds: number,
 *   passes: [name: string, summary: string][], files: SourceFile[], findings: Finding[],
 *   units: Unit[]}} Run
 * @typedef {[text: string, site: ?number, source: number, target: ?number, exit: ?number,
 *   resume: ?string[]]} Row
 * @typedef {{head: string, isCyclic: boolean, rank: number, rows: Row[]}} Block
 * @typedef {[verb: string, pass: ?string, rule: string]} Fate
 * @typedef {{blocks: Block[], fates: (?Fate)[]}} Stage
 * @typedef {{sites: Place[][], raw: Block[], optimized: Stage,
 *   escapes: [allocation: number, by: number, reason: string][]}} Traces
 * @typedef {{id: number, place: ?Place, count: number, text: string, isBridged: boolean,
 *   isFailure: boolean}} Exit
 * @typedef {{exits: ?Exit[], traces: ?Traces, steps: ?(?Stage)[], code: ?string}} Detail
 * @typedef {Node | string | null | undefined | false} Child
 */

/** @param {string} id */
function embedded(id) {
  return JSON.parse(document.getElementById(id)?.textContent ?? "null");
}

/** @type {Run} */
const run = embedded("run");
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

/** @param {Place} place */
const nameOf = ([file, line]) => `${run.files[file].name}:${line}`;

/**
 * For where there is no room for folders.
 * @param {Place} place
 */
const shortNameOf = (place) => nameOf(place).replace(/^.*\//s, "");

/** @param {Place} place */
const linkTo = (place) =>
  element("a", { href: `#source/${place.join("/")}`, title: nameOf(place) }, shortNameOf(place));

/**
 * A frame with a heading, whose content scrolls.
 * @param {Child | Child[]} heading
 * @param {Child[]} content
 */
function pane(heading, ...content) {
  const body = element("div", { class: "scroll" }, content);
  return element("section", { class: "pane" }, element("h3", {}, heading), body);
}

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
      /** @type {Record<string, number>} */
      const moves = {
        ArrowUp: -1, ArrowDown: 1, PageUp: -15, PageDown: 15, Home: -Infinity, End: Infinity,
      };
      if (!(event.key in moves) || !rows.length) return;
      event.preventDefault();
      onChoose(Math.max(0, Math.min(rows.length - 1, this.index + moves[event.key])));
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
    const id = `chosen-in-${this.node.ariaLabel?.replaceAll(" ", "-")}`;
    if (this.rows[index]) fill(this.rows[index], { id, "aria-selected": "true" }, []);
    this.node.setAttribute("aria-activedescendant", this.rows[index] ? id : "");
    const [first, view] = [this.marked[0], this.node.parentElement];
    if (!first || !view) return;
    const top = first.getBoundingClientRect().top - view.getBoundingClientRect().top;
    if (top < 0 || top > view.clientHeight - 20) view.scrollTop += top - view.clientHeight / 3;
  }
}

/** One file at a time, shaded by where the time went. */
class SourcePane {
  /** @param {(place: Place) => void} onChoose */
  constructor(onChoose) {
    this.onChoose = onChoose;
    this.file = -1;
    /** @type {?Chooser} */
    this.lines = null;
    const hottest = [...run.files.entries()].sort((a, b) => b[1].seconds - a[1].seconds);
    const options = hottest.map(([value, { name, seconds }]) =>
      element("option", { value }, `${name} (${percent(seconds)})`));
    this.menu = fill(document.createElement("select"), { "aria-label": "File" }, options);
    this.menu.addEventListener("change", () => this.showHottestLine(Number(this.menu.value)));
    this.node = pane(["Source ", this.menu]);
    this.node.classList.add("source");
  }

  /** @param {number} file */
  showHottestLine(file) {
    const times = Object.entries(run.files[file].times);
    times.sort((a, b) => b[1][0] + b[1][1] - a[1][0] - a[1][1]);
    this.show([file, Number(times[0]?.[0] ?? 1)]);
  }

  /** @param {Place} place */
  show([file, line]) {
    if (file !== this.file) {
      this.file = file;
      this.menu.value = String(file);
      this.lines = this.list(file);
      this.node.lastElementChild?.replaceChildren(this.lines?.node ?? note(LEFT_OUT));
    }
    this.lines?.mark(line - 1);
  }

  /** @param {number} file */
  list(file) {
    const { lines, times } = run.files[file];
    if (!lines) return null;
    const all = run.files.flatMap((other) => Object.values(other.times));
    const most = all.reduce((most, [a, b]) => Math.max(most, a + b), Number.MIN_VALUE);
    const rows = lines.map((text, index) => {
      const [compiled, interpreted] = times[index + 1] ?? [0, 0];
      const seconds = compiled + interpreted;
      const title = `${percent(compiled)} compiled, ${percent(interpreted)} interpreted`;
      const style = `--shade: ${(0.6 * Math.sqrt(seconds / most)).toFixed(2)}`;
      return element("div", { class: "row", role: "option", ...(seconds ? { title, style } : {}) },
        element("span", { class: "share" }, seconds ? percent(seconds) : ""),
        element("span", { class: "number" }, String(index + 1)),
        element("span", { class: "text" }, text));
    });
    return new Chooser("Source", rows, rows, (index) => {
      this.show([file, index + 1]);
      this.onChoose([file, index + 1]);
    });
  }
}
