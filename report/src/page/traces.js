// A unit's code at two levels side by side, linked to each other and to the source.

/** What both of these views have: two lists, the source, and an account of what is chosen. */
class PairView {
  /**
   * @param {Unit} unit
   * @param {string} tab
   * @param {Operations} operations
   * @param {URLSearchParams} choice
   */
  constructor(unit, tab, operations, choice) {
    this.unit = unit;
    this.tab = tab;
    this.operations = operations;
    this.choice = choice;
    /** @type {Chooser[]} */
    this.lists = [];
    this.panes = [pane(""), pane("")];
    this.details = pane("Details");
    this.details.classList.add("details");
    this.source = run.files.length
      ? new SourcePane((place) => this.select("line", place.join("/"))) : null;
    this.details.classList.toggle("wide", !this.source);
    /** @type {Child[]} */
    this.nodes = [element("div", { class: "grid traces" }, this.panes, this.source?.node, this.details)];
    /** @type {HTMLElement | undefined} */
    this.result = undefined;
  }

  /**
   * @param {number} side
   * @param {Child[]} heading
   * @param {Chooser} list
   */
  put(side, heading, list) {
    const [title, body] = this.panes[side].children;
    title.replaceChildren(element("span", {}, heading));
    body.replaceChildren(list.node);
    this.lists[side] = list;
  }

  /**
   * Chooses one thing in place of all others, and notes that in the address.
   * @param {string} kind
   * @param {string | number} value
   */
  select(kind, value) {
    const step = this.choice.get("step");
    this.choice = new URLSearchParams({ ...(step && { step }), [kind]: String(value) });
    this.showChoice();
    this.remember();
  }

  remember() {
    const query = decodeURIComponent(String(this.choice));
    remember(`#unit/${this.unit.id}/${this.tab}${query && "?"}${query}`);
  }

  /** Shows what `choice` names. */
  showChoice() {
    const [kind, value] = [...this.choice].find(([key]) => key !== "step") ?? [];
    if (kind === undefined || value === undefined) {
      if (this.unit.place) this.source?.show(this.unit.place);
      this.explain(note("Choose a row or a line, by mouse or with Tab and the arrow keys."));
    } else if (kind === "line") {
      const place = parsePlace(value);
      this.source?.show(place);
      const findings = run.findings.filter((finding) => isAt(finding.place, place));
      this.explain(element("p", {}, linkTo(place), this.markLine(place)),
        findings.map(({ text, advice }) => element("p", {}, `Here ${text}. `, faint(advice))));
      this.result ??= this.panes[0];
    } else {
      this.showRow(kind, value);
    }
  }

  /**
   * Marks the rows of a line, and says how many there are.
   * @param {Place} _place
   */
  markLine(_place) {
    return "";
  }

  /**
   * @param {string} kind
   * @param {string} _value
   */
  showRow(kind, _value) {
    throw new BadAddress(`this view has nothing called ${kind}`);
  }

  /** @param {(Child | Child[])[]} content */
  explain(...content) {
    refill(this.details, ...content);
  }

  /**
   * @param {boolean} isOptimized
   * @param {number} index
   * @param {Child} more
   */
  explainOperation(isOptimized, index, more) {
    const { operations } = this;
    const [place] = operations.siteOf((isOptimized ? operations.optimized : operations.recorded)[index]);
    if (place) this.source?.show(place);
    const [text, ...rest] = operations.describe(isOptimized, index);
    this.explain(text, more && element("p", {}, more), ...rest);
  }

  /** @param {number} side */
  putOptimized(side) {
    const count = counted(this.operations.optimized.length, "operation");
    this.put(side, ["Optimized", faint(` ${count}; ↻ marks the steady state`)],
      this.operations.list(true, (index) => this.select("optimized", index)));
  }
}

/** The recorded trace, and what the passes make of it. */
class TracesView extends PairView {
  /**
   * @param {Unit} unit
   * @param {Detail} detail
   * @param {Traces} traces
   * @param {URLSearchParams} choice
   */
  constructor(unit, detail, traces, choice) {
    super(unit, "traces", new Operations(detail, traces, traces.optimized), choice);
    this.detail = detail;
    this.steps = traces.steps ?? [];
    const last = this.steps.length;
    const value = indexIn(last + 1, choice.get("step") ?? String(last), "step");
    const range = { type: "range", min: 0, max: last, value, "aria-label": "Passes applied" };
    this.slider = fill(document.createElement("input"), range, []);
    this.slider.addEventListener("input", () => this.step(0));
    this.caption = element("span", { "aria-live": "polite" });
    this.nodes.unshift(last > 0 && element("div", { class: "stepper" }, "Passes", this.slider,
      button("Previous", () => this.step(-1)), button("Next", () => this.step(1)), this.caption));
  }

  open() {
    this.showStep();
    this.showChoice();
  }

  /**
   * What is chosen stays so, as the recorded operation behind it.
   * @param {number} by
   */
  step(by) {
    const { choice, lists } = this;
    this.slider.valueAsNumber += by;
    if (choice.has("optimized") || choice.has("exit")) {
      this.choice = new URLSearchParams({ recorded: String(lists[0].index) });
    }
    if (this.slider.valueAsNumber === this.steps.length) this.choice.delete("step");
    else this.choice.set("step", this.slider.value);
    const offsets = this.panes.map((node) => node.children[1].scrollTop);
    this.showStep();
    this.panes.forEach((node, side) => (node.children[1].scrollTop = offsets[side]));
    this.showChoice();
    this.remember();
  }

  showStep() {
    const { traces } = this.operations;
    const count = this.slider.valueAsNumber;
    const isLast = count === this.steps.length;
    const [pass, changed] = this.steps[count - 1] ?? [];
    const latest = this.steps.slice(0, count).findLast(([, stage]) => stage)?.[1];
    const stage = isLast ? traces.optimized : latest ?? { blocks: traces.raw, fates: [] };
    const remark = isLast ? "Step back to see what each one adds."
      : !pass ? "The trace as it was recorded."
      : run.passes[pass] + (changed ? "" : " It changes nothing here.");
    this.caption.replaceChildren(
      element("b", {}, isLast ? `all ${count}` : pass ? `${count}: ${pass}` : "none"), " ", faint(remark));
    this.operations = new Operations(this.detail, traces, stage);
    const size = counted(this.operations.recorded.length, "operation");
    const key = traces.steps ? "the step that took each" : "the pass whose rule took each";
    this.put(0, ["Recorded", faint(` ${size}, with ${key}`)],
      this.operations.list(false, (index) => this.select("recorded", index)));
    this.putOptimized(1);
  }

  /** @param {Place} place */
  markLine(place) {
    const { operations } = this;
    const [before, after] = [operations.recorded, operations.optimized].map((rows, side) => {
      const indexes = operations.at(rows, place);
      this.lists[side].mark(-1, indexes);
      return indexes.length;
    });
    return ` has ${counted(before, "recorded operation")} here, and ${after} after the optimizer.`;
  }

  /**
   * @param {string} kind
   * @param {string} value
   */
  showRow(kind, value) {
    const { recorded, optimized } = this.operations;
    if (kind === "recorded") this.choose(0, indexIn(recorded.length, value, "operation"));
    else if (kind === "optimized") this.choose(1, indexIn(optimized.length, value, "operation"));
    else if (kind === "exit") this.showExit(indexIn(Infinity, value, "exit"));
    else super.showRow(kind, value);
  }

  /** @param {number} id */
  showExit(id) {
    const { operations } = this;
    const guard = operations.optimized.findLastIndex((row) => operations.exitIdOf(row) === id);
    const recorded = operations.traces.guards.find(([exit]) => exit === id)?.[1];
    const exit = operations.exits.get(id);
    const account = exit && element("p", {},
      `Exit ${id} was taken ${timesOf(exit.count)}: ${exit.text}. No guard has it now.`);
    if (guard >= 0) {
      this.choose(1, guard);
    } else if (recorded !== undefined) {
      this.choose(0, recorded);
      if (operations.exitIdOf(operations.recorded[recorded]) !== id && account) this.explain(account);
    } else if (exit && account) {
      if (exit.place) this.source?.show(exit.place);
      if (exit.place) this.markLine(exit.place);
      this.explain(account);
    } else {
      throw new BadAddress(`there is no exit ${id}`);
    }
  }

  /**
   * @param {number} side
   * @param {number} index
   */
  choose(side, index) {
    const { operations } = this;
    const source = side ? operations.optimized[index][2] : index;
    const copies = operations.copiesOf(source);
    this.lists[0].mark(side ? -1 : index, [source]);
    this.lists[1].mark(side ? index : -1, copies);
    const copy = side ? index : copies.at(-1);
    const hasCode = copy !== undefined && operations.stage === operations.traces.optimized;
    this.explainOperation(side === 1, index,
      hasCode && link(`#unit/${this.unit.id}/code?optimized=${copy}`, "See its machine code"));
    this.result ??= this.panes[side];
  }
}

/** The optimized trace, and its machine code. */
class CodeView extends PairView {
  /**
   * @param {Unit} unit
   * @param {Detail} detail
   * @param {Traces} traces
   * @param {URLSearchParams} choice
   */
  constructor(unit, detail, traces, choice) {
    super(unit, "code", new Operations(detail, traces, traces.optimized), choice);
    const isLabel = (/** @type {string} */ text) => !text.startsWith(" ");
    this.instructions = traces.code.filter(([text]) => !isLabel(text));
    /** @type {Parameters<typeof listingOf>[1]} */
    const groups = [{ head: "", items: [] }];
    for (const [text, index] of traces.code) {
      const row = this.operations.optimized[index ?? -1];
      const place = row && this.operations.siteOf(row)[0];
      if (isLabel(text)) groups.push({ head: text, items: [] });
      else groups[groups.length - 1].items.push({ node: rowNode(text.trim(), ""), place });
    }
    this.putOptimized(0);
    const key = faint(` ${counted(this.instructions.length, "instruction")} from Cranelift; addresses are stand-ins`);
    this.put(1, ["Machine code", key],
      listingOf("Machine code", groups, (index) => this.select("instruction", index), true));
  }

  open() {
    this.showChoice();
  }

  /** @param {number[]} operations */
  instructionsOf(operations) {
    const wanted = new Set(operations);
    return [...this.instructions.keys()].filter((at) => wanted.has(this.instructions[at][1] ?? -1));
  }

  /** @param {Place} place */
  markLine(place) {
    const operations = this.operations.at(this.operations.optimized, place);
    const instructions = this.instructionsOf(operations);
    this.lists[0].mark(-1, operations);
    this.lists[1].mark(-1, instructions);
    return ` has ${counted(operations.length, "operation")} here, `
      + `and ${counted(instructions.length, "instruction")}.`;
  }

  /**
   * @param {string} kind
   * @param {string} value
   */
  showRow(kind, value) {
    if (kind !== "optimized" && kind !== "instruction") return super.showRow(kind, value);
    const side = kind === "optimized" ? 0 : 1;
    const index = indexIn(this.lists[side].rows.length, value, side ? kind : "operation");
    const operation = side ? this.instructions[index][1] : index;
    const own = operation === null ? [] : this.instructionsOf([operation]);
    this.lists[0].mark(side ? -1 : index, operation === null ? [] : [operation]);
    this.lists[1].mark(side ? index : -1, own);
    this.result ??= this.panes[1];
    if (operation === null) {
      return this.explain(note("This belongs to the way in or out, and to no one operation."));
    }
    this.explainOperation(true, operation, element("span", {},
      own.length ? `It has ${counted(own.length, "instruction")}. `
        : "It needs no instruction, or is part of those of the operation that uses it. ",
      link(`#unit/${this.unit.id}/traces?optimized=${operation}`, "See what was recorded")));
  }
}
