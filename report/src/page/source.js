// The program's source.

/**
 * @param {number} file
 * @returns {Place}
 */
function hottestLine(file) {
  const { times, units } = run.files[file];
  const lines = Object.entries(times).sort(([, a], [, b]) => b[0] + b[1] - a[0] - a[1]);
  return [file, Number(lines[0]?.[0] ?? Object.keys(units)[0] ?? 1)];
}

/**
 * The place that an address gives as `FILE/LINE`.
 * @param {string} text
 * @returns {Place}
 */
function parsePlace(text) {
  const [fileText, lineText = ""] = text.split("/");
  const file = indexIn(run.files.length, fileText, "file");
  const { lines, units } = run.files[file];
  const line = Number(lineText);
  // A chunk may end in an empty line, or have lost its text.
  if (units[line] || (Number.isInteger(line) && line > 0 && line <= (lines?.length || line) + 1)) {
    return [file, line];
  }
  throw new BadAddress(`${run.files[file].name} has no line ${lineText}`);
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
    this.menu.addEventListener("change", () => this.choose(hottestLine(Number(this.menu.value))));
    this.node = pane(["Source ", this.menu]);
    this.node.classList.add("source");
  }

  /** @param {Place} place */
  choose(place) {
    this.show(place);
    this.onChoose(place);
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
    const { lines, times, units } = run.files[file];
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
        element("span", { class: units[index + 1] ? "number compiled" : "number" }, String(index + 1)),
        element("span", { class: "text" }, text));
    });
    return new Chooser("Source", rows, rows, (index) => this.choose([file, index + 1]));
  }
}
