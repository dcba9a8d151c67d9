// A line chart of the recent past. Under the pointer, its figures are those of that moment.

import { clock, html, svg, update } from "./parts.js";

const HEIGHT = 116, LEFT = 50, TOP = 8, BOTTOM = 20;
const SHORTEST = 60;

export class Chart {
  // Each of `series` is a field of the points and its label. The axis reaches at least `least`, and ends at a round
  // number of what `unitOf` gives for its height.
  constructor(section, series, format, least, unitOf = () => 1) {
    Object.assign(this, { series, format, least, unitOf, points: [], pointer: null });
    this.figures = html("div", { class: "figures" });
    this.plot = svg("svg", { height: HEIGHT, role: "img", "aria-label": `${section.textContent} over time` });
    section.append(this.figures, this.plot);
    this.plot.onpointermove = (event) => this.point(event.clientX - this.plot.getBoundingClientRect().left);
    this.plot.onpointerleave = () => this.point(null);
  }

  point(pointer) {
    this.pointer = pointer;
    this.draw(this.points, this.whenEmpty);
  }

  draw(points, whenEmpty) {
    Object.assign(this, { points, whenEmpty });
    const width = this.plot.getBoundingClientRect().width;
    const end = points.at(-1)?.time ?? Date.now() / 1000;
    const start = Math.min(points[0]?.time ?? end, end - SHORTEST);
    const values = points.flatMap((point) => this.series.map(([field]) => point[field])).filter((v) => v !== null);
    const highest = Math.max(this.least, ...values);
    const top = this.unitOf(highest) * roundUp(highest / this.unitOf(highest));
    const x = (time) => LEFT + ((time - start) / (end - start)) * (width - LEFT - 4);
    const y = (value) => TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM);

    const isPointed = this.pointer !== null && points.length > 0;
    const distance = (point) => Math.abs(x(point.time) - this.pointer);
    const shown = isPointed ? points.reduce((a, b) => (distance(b) < distance(a) ? b : a)) : points.at(-1);
    const figures = this.series.map(([field, label], index) =>
      html("p", { class: `series-${index}` }, html("b", {}, this.format(shown?.[field])), html("span", {}, label)));
    update(this.figures, ...figures, html("time", {}, isPointed && clock(shown.time)));

    if (!values.length) {
      update(this.plot, svg("text", { x: width / 2, y: HEIGHT / 2, "text-anchor": "middle" }, whenEmpty));
      return;
    }
    const axes = [0, top / 2, top].flatMap((value) => [
      svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 7, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    const lines = this.series.map(([field], index) => {
      const shapes = stretches(points, field).flatMap((stretch) => {
        const line = `M${stretch.map((point) => `${x(point.time).toFixed(1)},${y(point[field]).toFixed(1)}`).join("L")}`;
        const area = `${line}V${y(0)}H${x(stretch[0].time)}Z`;
        return [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: `${line}h0` })];
      });
      return svg("g", { class: `series-${index}` }, shapes);
    });
    update(
      this.plot,
      ...axes,
      ...lines.reverse(),
      svg("text", { x: LEFT, y: HEIGHT - 3 }, clock(start)),
      svg("text", { x: width, y: HEIGHT - 3, "text-anchor": "end" }, clock(end)),
      ...(isPointed ? [svg("line", { class: "cursor", x1: x(shown.time), x2: x(shown.time), y1: TOP, y2: y(0) })] : []),
    );
  }
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

// Where a value was unknown, the line has a gap.
function stretches(points, field) {
  const found = [[]];
  for (const point of points) {
    if (point[field] === null) found.push([]);
    else found.at(-1).push(point);
  }
  return found.filter((stretch) => stretch.length);
}
