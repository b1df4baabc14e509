// Lists of operations and of instructions, and what there is to say about one of them.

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

/**
 * Rows under headings, with the source line wherever that changes.
 * @param {string} label
 * @param {{head: string, items: {node: HTMLElement, place?: Place}[]}[]} groups
 * @param {(index: number) => void} onChoose
 * @param {boolean} runsOn Whether each group mostly goes on from the one before.
 */
function listingOf(label, groups, onChoose, runsOn = false) {
  /** @type {Place | undefined} */
  let current;
  const content = groups.map(({ head, items }) => {
    const nodes = head ? [element("div", { class: "head", title: head }, head)] : [];
    if (!runsOn) current = undefined;
    for (const { node, place } of items) {
      if (place && !isAt(current, place)) {
        current = place;
        nodes.push(element("div", { class: "comment" }, `${shortNameOf(place)}  ${textOf(place)}`));
      }
      nodes.push(node);
    }
    const style = `contain-intrinsic-height: ${nodes.length}lh`;
    return element("div", { class: "block", role: "group", style }, nodes);
  });
  const rows = groups.flatMap(({ items }) => items.map(({ node }) => node));
  return new Chooser(label, rows, content, onChoose);
}

/**
 * @param {string} text
 * @param {string} classes
 * @param {Child} [badge]
 */
const rowNode = (text, classes, badge) =>
  element("div", { class: `row ${classes}`, role: "option" },
    element("span", { class: "text" }, text), badge && element("span", { class: "badge" }, badge));

/** @param {Row} row */
const isGuard = ([text]) => /^(guard|leave)/.test(text);

/** The recorded operations of a unit, and what one stage of the optimizer has made of them. */
class Operations {
  /**
   * @param {Detail} detail
   * @param {Traces} traces
   * @param {Stage} stage
   */
  constructor({ exits }, traces, stage) {
    this.traces = traces;
    this.stage = stage;
    this.recorded = rowsOf(traces.raw);
    this.optimized = rowsOf(stage.blocks);
    this.exits = new Map(exits.map((exit) => [exit.id, exit]));
    this.exitIds = new Map(traces.guards.map(([exit, recorded]) => [recorded, exit]));
  }

  /** @param {Row} row */
  siteOf(row) {
    return this.traces.sites[row[1] ?? -1] ?? [];
  }

  /**
   * The exit that a guard takes, or took until it got a bridge.
   * @param {Row} row
   */
  exitIdOf(row) {
    return row[4] ?? (isGuard(row) ? this.exitIds.get(row[2]) : null) ?? null;
  }

  /** @param {number} source */
  copiesOf(source) {
    return indexesOf(this.optimized, (row) => row[2] === source);
  }

  /**
   * The rows of `rows` that come from a line.
   * @param {Row[]} rows
   * @param {Place} place
   */
  at(rows, place) {
    return indexesOf(rows, (row) => isAt(this.siteOf(row)[0], place));
  }

  /**
   * @param {boolean} isOptimized
   * @param {(index: number) => void} onChoose
   */
  list(isOptimized, onChoose) {
    const item = (/** @type {Row} */ row) => {
      const [text, , source, target] = row;
      const [verb, pass, rule] = (!isOptimized && this.stage.fates[source]) || [];
      const taken = isOptimized ? this.exits.get(this.exitIdOf(row) ?? -1) : undefined;
      const failures = `${taken?.count.toLocaleString("en")}×`;
      const isCostly = /^(\w+ = )?(new|call_(?!result))/.test(text);
      const kind = text.startsWith("guard") ? "guard" : isCostly ? "costly" : "";
      const badge = taken?.isFailure && taken.count
        ? (target === null ? `failed ${failures}` : `bridged after ${failures}`)
        : verb === "removed" ? pass ?? rule : verb && `${verb}: ${pass}`;
      return { node: rowNode(text, `${kind} ${verb ?? ""}`, badge), place: this.siteOf(row)[0] };
    };
    const groups = (isOptimized ? this.stage.blocks : this.traces.raw).map((block) =>
      ({ head: (block.isCyclic ? "↻ " : "") + block.head, items: block.rows.map(item) }));
    return listingOf(isOptimized ? "Optimized" : "Recorded", groups, onChoose);
  }

  /**
   * What the optimizer did to a recorded operation. A rule that took one copy of a guard says
   * nothing about those that stay.
   * @param {number} source
   * @param {boolean} hasFailed
   */
  fateOf(source, hasFailed) {
    const [verb, pass, rule] = this.stage.fates[source] ?? [];
    if (!verb) return null;
    const name = element("b", {}, pass);
    const by = pass ? (this.traces.steps ? [" once ", name, " runs"] : [" by ", name]) : [];
    const isKept = isGuard(this.recorded[source]) && verb !== "removed";
    if (isKept && verb === "hoisted") {
      return element("p", {}, "Taken out of the loop", by, ": it is checked once, on the way in.");
    } else if (isKept) {
      return element("p", {}, "Changed", by, ", or removed from some paths. It stays on others.");
    } else if (hasFailed) {
      return element("p", {}, "Removed", by, ". Another guard now has its exit, or it failed in an ",
        "earlier compilation.");
    }
    const done = verb === "hoisted" ? "Taken out of the loop" : capitalized(verb);
    return element("p", {}, done, by, `: ${rule}.`);
  }

  /**
   * @param {boolean} isOptimized
   * @param {number} index
   * @returns {(Child | Child[])[]}
   */
  describe(isOptimized, index) {
    const rows = isOptimized ? this.optimized : this.recorded;
    const [text, , source, target, , resume] = rows[index];
    const site = this.siteOf(rows[index]);
    const escape = this.copiesOf(source).length > 0
      && this.traces.escapes.findLast(([at]) => at === source);
    const exit = this.exitIdOf(rows[index]);
    const taken = this.exits.get(exit ?? -1);
    const runs = isOptimized && this.stage === this.traces.optimized ? this.traces.runs[index] : null;
    const history = taken?.count ? `Taken ${timesOf(taken.count)}: ${taken.text}.`
      : taken ? `${capitalized(taken.text)}.` : run.files.length ? "Never taken." : "";
    return [
      element("pre", {}, text),
      site.length > 0 && element("p", {},
        site.flatMap((place, depth) => [depth ? ", inlined at " : "From ", linkTo(place)]), ".",
        typeof runs === "number" && ` It ran ${timesOf(runs)} in this compilation.`),
      this.fateOf(source, Boolean(taken?.count)),
      escape && element("p", {}, `It stays, because ${escape[2]}: `,
        element("code", {}, this.recorded[escape[1]][0])),
      exit !== null && element("p", {}, `Exit ${exit}. ${history}`),
      target !== null && text.startsWith("guard")
        && element("p", {}, `It has a bridge: if it fails, compiled code goes on at L${target}.`),
      resume && [
        element("p", {}, "To resume the interpreter:"),
        element("pre", {}, resumeData(rows, index).join("\n")),
      ],
    ];
  }
}
