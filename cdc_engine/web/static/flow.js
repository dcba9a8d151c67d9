// Sources, tables and models in columns, with a line from each to those that read it.

import { counted, html, svg, update, worstFirst } from "./parts.js";

const MOST = 10; // Boxes in a column. The rest share one.

export class Flow {
  constructor(element) {
    Object.assign(this, { element, nodes: [], chosen: null });
    this.lines = svg("svg", { "aria-hidden": "true" });
    this.boxes = html("div", { class: "columns" });
    element.append(this.lines, this.boxes);
    element.onpointerover = (event) => this.choose(event.target.closest(".node")?.dataset.id ?? null);
    element.onpointerleave = () => this.choose(null);
  }

  choose(id) {
    if (id === this.chosen) return;
    this.chosen = id;
    this.draw(this.nodes);
  }

  // A node has an id, a label, a detail, a tone, the ids of its inputs, and a stage: 0 source, 1 table, 2 model.
  draw(nodes) {
    this.nodes = nodes;
    const columns = arranged(withLanes(folded(inColumns(nodes))));
    const lit = related(columns.flat(), this.chosen);
    const box = (node) => {
      const classes = `${node.carries ? "lane" : `node ${node.tone}`}${lit && !lit.has(node.id) ? " dim" : ""}`;
      const content = node.carries ? [] : [html("b", {}, node.label), html("span", {}, node.detail)];
      return html("div", { class: classes, "data-id": node.id, title: node.name ?? "" }, content);
    };
    const column = (members, index) =>
      html("div", { class: "column" }, html("h3", {}, ["Sources", "Tables", "Models"][index]), html("div", {}, members.map(box)));
    update(this.boxes, ...columns.map(column).filter((_, index) => columns[index].length));
    this.connect(columns.flat(), lit);
  }

  connect(nodes, lit) {
    const origin = this.element.getBoundingClientRect();
    const places = new Map();
    for (const element of this.boxes.querySelectorAll("[data-id]")) {
      const { left, right, top, height } = element.getBoundingClientRect();
      places.set(element.dataset.id, [left - origin.left, right - origin.left, top + height / 2 - origin.top]);
    }
    const line = (input, node) => {
      const [[, x1, y1], [x2, right, y2]] = [places.get(input), places.get(node.id)];
      const middle = (x1 + x2) / 2;
      const emphasis = !lit ? "" : lit.has(input) && lit.has(node.id) ? "lit" : "dim";
      const d = `M${x1},${y1}C${middle},${y1} ${middle},${y2} ${x2},${y2}${node.carries ? `H${right}` : ""}`;
      return svg("path", { class: emphasis, d, "data-from": node.carries ?? input, "data-to": node.id });
    };
    update(this.lines, ...nodes.flatMap((node) => node.inputs.map((input) => line(input, node))));
  }
}

function inColumns(nodes) {
  const byId = new Map(nodes.map((node) => [node.id, { ...node }]));
  const depth = (node) => {
    node.inputs = node.inputs.filter((id) => byId.has(id));
    return (node.depth ??= Math.max(node.stage, ...node.inputs.map((id) => depth(byId.get(id)) + 1)));
  };
  const columns = [[], []];
  for (const node of byId.values()) (columns[depth(node)] ??= []).push(node);
  return columns;
}

// What is in trouble stays in sight, and after that whatever models read.
function folded(columns) {
  const read = new Set(columns.flat().flatMap((node) => node.inputs));
  const standIns = new Map();
  const kept = columns.map((column, depth) => {
    if (column.length <= MOST) return column;
    const sorted = worstFirst(column.toSorted((a, b) => read.has(b.id) - read.has(a.id)));
    const rest = sorted.splice(MOST - 1);
    const id = `more ${depth}`;
    rest.forEach((node) => standIns.set(node.id, id));
    const label = counted(rest.length, `more ${["source", "table", "model"][rest[0].stage]}`);
    const inputs = rest.flatMap((node) => node.inputs);
    return [...sorted, { id, label, detail: "listed below", tone: `more ${rest[0].tone}`, inputs, depth, isRest: true }];
  });
  for (const node of kept.flat()) node.inputs = [...new Set(node.inputs.map((id) => standIns.get(id) ?? id))];
  return kept;
}

// A line that skips a column gets a lane in it. Behind a box, it would seem to end there.
function withLanes(columns) {
  const byId = new Map(columns.flat().map((node) => [node.id, node]));
  const leaving = (id, depth) => {
    if (byId.get(id).depth === depth) return id;
    const lane = `lane ${depth} ${id}`;
    if (!byId.has(lane)) {
      byId.set(lane, { id: lane, carries: id, inputs: [leaving(id, depth - 1)] });
      columns[depth].push(byId.get(lane));
    }
    return lane;
  };
  for (const node of columns.flat()) node.inputs = node.inputs.map((id) => leaving(id, node.depth - 1));
  return columns;
}

// Each box goes near its inputs, and tables that feed the same model go together, so that few lines cross.
function arranged(columns) {
  const heights = new Map();
  const mean = (ids) => (ids.length ? ids.reduce((sum, id) => sum + heights.get(id), 0) / ids.length : 1);
  const readers = columns.slice(2).flat();
  const firstReader = ({ id }) => (readers.findIndex((node) => node.inputs.includes(id)) + 1) || readers.length + 1;
  return columns.map((column) => {
    const height = (node) => (node.isRest ? 2 : mean(node.inputs));
    const sorted = column.toSorted((a, b) => height(a) - height(b) || firstReader(a) - firstReader(b));
    sorted.forEach((node, index) => heights.set(node.id, (index + 0.5) / sorted.length));
    return sorted;
  });
}

// All that leads to the chosen node, and all that comes of it. The nodes are in order of depth.
function related(nodes, chosen) {
  if (!nodes.some((node) => node.id === chosen)) return null;
  const [before, after] = [new Set([chosen]), new Set([chosen])];
  for (const node of nodes) if (node.inputs.some((id) => after.has(id))) after.add(node.id);
  for (const node of nodes.toReversed()) if (before.has(node.id)) node.inputs.forEach((id) => before.add(id));
  return new Set([...before, ...after]);
}
