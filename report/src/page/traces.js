// A unit's recorded and optimized traces side by side, linked to each other and to the source.

/** @param {Block[]} blocks */
const rowsOf = (blocks) => blocks.flatMap((block) => block.rows);

/**
 * The indexes of the rows that pass a test.
 * @param {Row[]} rows
 * @param {(row: Row) => boolean} test
 */
const indexesOf = (rows, test) => [...rows.keys()].filter((index) => test(rows[index]));

/**
 * A guard's resume data. Dumps spell out at the first guard what later ones share with it.
 * @param {Row[]} rows
 * @param {number} index
 */
function resumeData(rows, index) {
  const earlier = rows.slice(0, index + 1).map((row) => row[5] ?? []).reverse();
  /** @type {(section: string) => string[]} */
  const spellOut = (section) => {
    if (!/^F\d+$/.test(section)) return [section.replace(/^F\d+ /, "")];
    const defines = (/** @type {string} */ other) => other.startsWith(`${section} at `);
    const home = earlier.find((sections) => sections.some(defines)) ?? [];
    return home.slice(0, home.findIndex(defines) + 1).flatMap(spellOut);
  };
  const again = earlier[0][0]?.match(/^(exit \d+) again$/);
  const own = (again && earlier.find((sections) => sections[0] === again[1])) ?? earlier[0];
  const sections = new Set(own.flatMap(spellOut).filter((text) => !/^exit \d+$/.test(text)));
  const virtuals = new Map(earlier.flat().map((text) => [text.match(/^v\d+(?= = )/)?.[0], text]));
  for (const section of sections) {
    for (const name of section.replace(/"(\\.|[^"\\])*"/g, "").match(/\bv\d+\b/g) ?? []) {
      sections.add(virtuals.get(name) ?? section);
    }
  }
  return [...sections].map((text) => {
    const kind = /^v\d+ = /.test(text) ? "build" : /^set\w+\(/.test(text) ? "store" : "frame";
    return `${kind}  ${text}`;
  });
}

class TracesView {
  /**
   * @param {Unit} unit
   * @param {Detail} detail
   * @param {Traces} traces
   */
  constructor(unit, detail, traces) {
    this.traces = traces;
    this.steps = detail.steps;
    this.exits = new Map(detail.exits?.map((exit) => [exit.id, exit]));
    this.rawRows = rowsOf(traces.raw);
    this.stage = traces.optimized;
    this.rows = this.rawRows;
    /** @type {Chooser[]} The recorded trace, and the optimized one. */
    this.lists = [];
    this.panes = [pane(""), pane("")];
    this.details = pane("Operation");
    this.details.classList.add("details");
    this.source = run.files.length ? new SourcePane((place) => this.chooseLine(place)) : null;
    this.details.classList.toggle("wide", !this.source);
    this.place = unit.place;
    const last = run.passes.length;
    const range = { type: "range", min: 0, max: last, value: last, "aria-label": "Passes applied" };
    this.slider = fill(document.createElement("input"), range, []);
    this.slider.addEventListener("input", () => this.step(0));
    this.caption = element("span", { "aria-live": "polite" });
    const buttons = Object.entries({ Previous: -1, Next: 1 }).map(([label, by]) => {
      const button = element("button", {}, label);
      button.addEventListener("click", () => this.step(by));
      return button;
    });
    this.nodes = [
      element("div", { class: "stepper" }, "Passes", this.slider, buttons, this.caption),
      element("div", { class: "grid traces" }, this.panes, this.source?.node, this.details),
    ];
  }

  /**
   * Shows the view once it is in the page.
   * @param {string | undefined} kind What to choose: an `exit`, a `block`, a `line`, or nothing.
   * @param {number[]} numbers Which one.
   */
  open(kind, numbers) {
    this.step(0);
    if (this.place) this.source?.show(this.place);
    if (kind === "line") {
      this.source?.show([numbers[0], numbers[1]]);
      this.chooseLine([numbers[0], numbers[1]]);
    } else if (kind === "block") {
      this.choose(1, this.rows.indexOf(this.stage.blocks[numbers[0]]?.rows[0]));
    } else if (kind === "exit") {
      const takes = (/** @type {Row} */ row) => row[4] === numbers[0];
      const index = this.rows.findLastIndex(takes);
      if (index >= 0) this.choose(1, index);
    }
  }

  /** @param {number} by */
  step(by) {
    this.slider.valueAsNumber += by;
    const count = this.slider.valueAsNumber;
    const { raw, optimized } = this.traces;
    const [name, summary] = run.passes[count - 1] ?? ["none", "The trace as it was recorded."];
    const isLast = count === run.passes.length;
    let remark = summary;
    if (isLast) {
      this.stage = optimized;
    } else if (this.steps) {
      const latest = this.steps.slice(0, count).findLast((stage) => stage);
      this.stage = latest ?? { blocks: raw, fates: [] };
      if (count && !this.steps[count - 1]) remark += " It changes nothing here.";
    } else {
      const later = new Set(run.passes.slice(count).map(([pass]) => pass));
      const fates = optimized.fates.map((fate) => (later.has(fate?.[1] ?? "") ? null : fate));
      this.stage = { blocks: optimized.blocks, fates };
      remark += " For a unit like this, only the marks on the left change.";
    }
    this.caption.replaceChildren(
      element("b", {}, isLast ? `all ${count}` : count ? `${count}: ${name}` : name), " ",
      faint(isLast ? "Step back to see what each one adds." : remark));
    this.rows = rowsOf(this.stage.blocks);
    this.lists = [raw, this.stage.blocks].map((blocks, side) => this.list(blocks, side));
    this.explain(note("Choose an operation or a line, by mouse or with Tab and the arrow keys."));
  }

  /**
   * Fills one of the two panes.
   * @param {Block[]} blocks
   * @param {number} side
   */
  list(blocks, side) {
    /** @type {HTMLElement[]} */
    const rows = [];
    const content = blocks.map((block) => {
      const nodes = [element("div", { class: "head" }, block.isCyclic ? "↻ " : "", block.head)];
      let comment = "";
      for (const row of block.rows) {
        const place = this.siteOf(row)[0];
        if (place && shortNameOf(place) !== comment) {
          comment = shortNameOf(place);
          const text = run.files[place[0]].lines?.[place[1] - 1]?.trim().slice(0, 200) ?? "";
          nodes.push(element("div", { class: "comment" }, `${comment}  ${text}`));
        }
        rows.push(this.rowNode(row, side));
        nodes.push(rows[rows.length - 1]);
      }
      const style = `contain-intrinsic-height: ${nodes.length}lh`;
      return element("div", { class: "block", role: "group", style }, nodes);
    });
    const label = side ? "Optimized" : "Recorded";
    const list = new Chooser(label, rows, content, (index) => this.choose(side, index));
    const key = side ? "↻ marks a block in a loop" : "and the passes that took them";
    const [heading, body] = this.panes[side].children;
    heading.replaceChildren(label, faint(` ${counted(rows.length, "operation")}; ${key}`));
    body.replaceChildren(list.node);
    return list;
  }

  /**
   * @param {Row} row
   * @param {number} side
   */
  rowNode([text, , source, , exit], side) {
    const [verb, pass, rule] = (!side && this.stage.fates[source]) || [];
    const taken = side && exit !== null ? this.exits.get(exit) : undefined;
    const isCostly = /^(\w+ = )?(new|call_(?!result))/.test(text);
    const kind = text.startsWith("guard") ? "guard" : isCostly ? "costly" : "";
    const badge = taken?.isFailure && taken.count ? `failed ${taken.count.toLocaleString("en")}×`
      : verb === "removed" ? pass ?? rule : verb && `${verb}: ${pass}`;
    return element("div", { class: `row ${kind} ${verb ?? ""}`, role: "option" },
      element("span", { class: "text" }, text),
      badge && element("span", { class: "badge" }, badge));
  }

  /** @param {Row} row */
  siteOf(row) {
    return this.traces.sites[row[1] ?? -1] ?? [];
  }

  /** @param {(Child | Child[])[]} content */
  explain(...content) {
    this.details.lastElementChild?.replaceChildren(element("div", {}, ...content));
  }

  /** @param {Place} place */
  chooseLine(place) {
    const isThere = (/** @type {Row} */ row) => this.siteOf(row)[0]?.join() === place.join();
    const [before, after] = [this.rawRows, this.rows].map((rows, side) => {
      const indexes = indexesOf(rows, isThere);
      this.lists[side].mark(-1, indexes);
      return indexes.length;
    });
    const findings = run.findings.filter((finding) => finding.place?.join() === place.join());
    this.explain(
      element("p", {}, `${shortNameOf(place)} has ${counted(before, "recorded operation")} here, `,
        `and ${after} after the optimizer.`),
      findings.map(({ text, advice }) => element("p", {}, `Here ${text}. `, faint(advice))));
  }

  /**
   * @param {number} side
   * @param {number} index
   */
  choose(side, index) {
    const rows = side ? this.rows : this.rawRows;
    if (!rows[index]) return;
    const [text, , source, target, exit, resume] = rows[index];
    const copies = indexesOf(this.rows, (row) => row[2] === source);
    this.lists[0].mark(side ? -1 : index, [source]);
    this.lists[1].mark(side ? index : -1, copies);
    const site = this.siteOf(rows[index]);
    if (site[0]) this.source?.show(site[0]);
    const [verb, pass, rule] = this.stage.fates[source] ?? [];
    /** @type {Record<string, string>} */
    const verbs = { removed: "Removed", hoisted: "Taken out of the loop", changed: "Changed" };
    const escape = copies.length ? this.traces.escapes.findLast(([at]) => at === source) : null;
    const taken = exit === null ? undefined : this.exits.get(exit);
    const history = taken ? `Taken ${counted(taken.count, "time")}: ${taken.text}.`
      : run.seconds ? "Never failed." : "";
    this.explain(
      element("pre", {}, text),
      site.length > 0 && element("p", {}, site.flatMap((place, depth) =>
        [depth ? ", inlined at " : "From ", linkTo(place)])),
      verb && element("p", {}, verbs[verb], pass && [" by ", element("b", {}, pass)], `: ${rule}.`),
      escape && element("p", {}, `It stays, because ${escape[2]}: `,
        element("code", {}, this.rawRows[escape[1]][0])),
      target !== null && text.startsWith("guard")
        && element("p", {}, `If it fails, compiled code goes on at L${target}.`),
      resume && [
        element("p", {}, exit !== null && `Exit ${exit}. `, history, " To resume the interpreter:"),
        element("pre", {}, resumeData(rows, index).join("\n")),
      ]);
  }
}
