// A unit's blocks as a picture. Only an edge that closes a loop leads upwards.

const NODE = { width: 190, height: 46, gapX: 56, gapY: 44 };

/**
 * @param {string} tag
 * @param {Record<string, string | number | null>} attributes
 * @param {(Child | Child[])[]} children
 */
function shape(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Puts each block below all that lead to it, and gives the middle of its top side.
 * @param {Block[]} blocks
 */
function layOut(blocks) {
  const depths = blocks.map(() => 0);
  /** @type {number[][]} */
  const layers = [];
  for (const index of [...blocks.keys()].sort((a, b) => blocks[a].rank - blocks[b].rank)) {
    (layers[depths[index]] ??= []).push(index);
    for (const [, , , target] of blocks[index].rows) {
      if (target !== null && blocks[target].rank > blocks[index].rank) {
        depths[target] = Math.max(depths[target], depths[index] + 1);
      }
    }
  }
  const [pitchX, pitchY] = [NODE.width + NODE.gapX, NODE.height + NODE.gapY];
  const width = (Math.max(...layers.map((layer) => layer.length)) + 1) * pitchX;
  const points = depths.map((depth, index) => {
    const column = layers[depth].indexOf(index) - (layers[depth].length - 1) / 2;
    return { x: width / 2 + column * pitchX, y: 20 + depth * pitchY };
  });
  return { points, width, height: layers.length * pitchY + 20 };
}

/**
 * Edges that skip a layer, or lead back, go round the side so as not to hide behind blocks.
 * @param {{x: number, y: number}} from
 * @param {{x: number, y: number}} to
 */
function curve(from, to) {
  const { width, height, gapY } = NODE;
  if (to.y - from.y === height + gapY) {
    const [x, y] = [to.x + (from.x - to.x) / 8, to.y - gapY / 2];
    return `M${from.x},${from.y + height} C${from.x},${y} ${x},${y} ${x},${to.y}`;
  }
  const side = to.y > from.y ? -1 : 1;
  const [x0, x1] = [from.x, to.x].map((x) => x + (side * width) / 2);
  const [y0, y1] = [from.y + height * 0.75, to.y + height * 0.25];
  const bulge = side * (Math.max(side * x0, side * x1) + Math.min(120, 40 + Math.abs(y1 - y0) / 5));
  return `M${x0},${y0} C${bulge},${y0} ${bulge},${y1} ${x1},${y1}`;
}

/**
 * @param {Unit} unit
 * @param {Traces} traces
 */
function graphOf(unit, { optimized: { blocks }, sites }) {
  const { points, width, height } = layOut(blocks);
  /** @type {Set<Element>[]} */
  const touching = blocks.map(() => new Set());
  const edges = blocks.flatMap(({ rows }, index) => rows.map(([text, , , target]) => {
    if (target === null) return null;
    const [from, to] = [points[index], points[target]];
    const kind = `${text.startsWith("guard") ? "bridge" : ""} ${to.y <= from.y ? "back" : ""}`;
    const path = shape("path", { d: curve(from, to), class: kind, "marker-end": "url(#arrow)" });
    for (const end of [index, target]) touching[end].add(path);
    return path;
  }));
  let count = 0;
  const starts = blocks.map(({ rows }) => (count += rows.length) - rows.length);
  const nodes = blocks.map(({ rows, isCyclic }, index) => {
    const { x, y } = points[index];
    const place = sites[rows[0][1] ?? -1]?.[0];
    const exits = counted(rows.filter((row) => row[5]).length, "exit");
    const href = `#unit/${unit.id}/traces?optimized=${starts[index]}`;
    const name = place ? shortNameOf(place).replace(/^.+(.{18})$/s, "…$1") : "";
    const node = shape("a", { href, class: isCyclic ? "cyclic" : null },
      shape("rect", { x: x - NODE.width / 2, y, width: NODE.width, height: NODE.height, rx: 6 }),
      shape("text", { x, y: y + 19 }, `L${index} ${name}`),
      shape("text", { x, y: y + 36, class: "faint" }, `${counted(rows.length, "op")}, ${exits}`));
    const highlights = { pointerenter: true, pointerleave: false, focus: true, blur: false };
    for (const [event, isOn] of Object.entries(highlights)) {
      node.addEventListener(event, () =>
        touching[index].forEach((path) => path.classList.toggle("touched", isOn)));
    }
    return node;
  });
  const tip = { id: "arrow", markerWidth: 6, markerHeight: 6, refX: 6, refY: 3, orient: "auto" };
  const arrow = shape("marker", tip, shape("path", { d: "M0,0 L6,3 L0,6 z" }));
  const attributes = { viewBox: `0 0 ${width} ${height}`, "aria-label": "Blocks and edges" };
  return { picture: roving(shape("svg", attributes, arrow, edges, nodes)), width, height };
}

/**
 * @param {Unit} unit
 * @param {Traces} traces
 * @param {URLSearchParams} choice
 * @returns {View}
 */
function graphView(unit, traces, choice) {
  const [LEAST, MOST, STEP] = [0.01, 3, 1.4];
  const { picture, width, height } = graphOf(unit, traces);
  const key = faint(" blue ones are in a loop; a dashed edge is taken when a guard fails");
  const frame = pane(["Optimized blocks", key], picture);
  const view = /** @type {HTMLElement} */ (frame.lastElementChild);
  const caption = faint();
  let scale = Number(choice.get("zoom") ?? 1);
  if (!(scale >= LEAST && scale <= MOST)) throw new BadAddress("there is no such zoom");
  const resize = () => {
    fill(picture, { width: width * scale, height: height * scale }, []);
    caption.textContent = `${(100 * scale).toFixed(0)}%`;
  };
  /** Keeps the point at `x` and `y` of the view where it is. */
  const zoom = (/** @type {number} */ to, x = view.clientWidth / 2, y = view.clientHeight / 2) => {
    const margin = Math.max(0, (view.clientWidth - width * scale) / 2);
    const [left, top] = [(view.scrollLeft + x - margin) / scale, (view.scrollTop + y) / scale];
    scale = Math.max(LEAST, Math.min(MOST, Number(to.toPrecision(3))));
    resize();
    view.scrollTo(left * scale - x, top * scale - y);
    remember(`#unit/${unit.id}/graph?zoom=${scale}`);
  };
  const fit = () => zoom(0.98 * Math.min(1, view.clientWidth / width, view.clientHeight / height));
  view.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const { left, top } = view.getBoundingClientRect();
    zoom(scale * STEP ** (-event.deltaY / 200), event.clientX - left, event.clientY - top);
  }, { passive: false });
  const tools = element("div", { class: "stepper" },
    button("Zoom out", () => zoom(scale / STEP)), button("Zoom in", () => zoom(scale * STEP)),
    button("Fit", fit), caption, faint("Ctrl and the wheel zoom too."));
  resize();
  frame.classList.add("graph");
  const open = () => view.scrollTo((view.scrollWidth - view.clientWidth) / 2, 0);
  return { nodes: [tools, frame], open };
}
