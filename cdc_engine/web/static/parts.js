// Building blocks. Text enters the page only as text nodes, so a name is never markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Leaves alone what has not changed, which keeps a selection, the focus and the scroll position.
export function update(parent, ...wanted) {
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (present.isEqualNode(node)) return;
    else if (node.hasChildNodes() && present.cloneNode().isEqualNode(node.cloneNode())) update(present, ...node.childNodes);
    else present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const known = (format) => (value) => (value === null || value === undefined ? "–" : format(value));
const short = (value) => value.toLocaleString("en", { maximumSignificantDigits: value < 1 ? 2 : 3 });

export const whole = known((value) => Math.round(value).toLocaleString("en"));
export const compact = known((value) =>
  value.toLocaleString("en", { notation: "compact", maximumFractionDigits: value >= 10 && value < 1000 ? 0 : 1 }));
export const percent = known((share) => `${short(Math.abs(share) * 100)}%`);
export const counted = (count, thing) => `${whole(count)} ${thing}${count === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hourCycle: "h23" });

export const timeUnit = (seconds) =>
  [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];

export const duration = known((seconds) => {
  const [size, unit] = timeUnit(seconds);
  return `${short(Number((seconds / size).toFixed(seconds < 1 ? 2 : 1)))} ${unit}`;
});

export const bytes = known((count) => {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${short(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

const TONES = {
  bad: ["stuck", "failed", "held"],
  warn: ["retrying", "stale", "waiting", "warned"],
  busy: ["loading"],
  good: ["running", "live", "current", "behind"],
  off: ["retired"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "warn";
export const badge = (state, text = state) => html("span", { class: `badge ${toneOf(state)}` }, text);

export function worstFirst(things) {
  const rank = (thing) => Object.keys(TONES).indexOf(thing.tone);
  return things.toSorted((a, b) => rank(a) - rank(b));
}

// Each column is a heading, a function from a row to its cell, and classes.
export function grid(columns, rows) {
  const cell = (tag, content, classes = "") => html(tag, { class: classes }, content);
  const line = (row) => html("tr", {}, columns.map(([, value, classes]) => cell("td", value(row), classes)));
  const head = html("tr", {}, columns.map(([title, , classes]) => cell("th", title, classes)));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, rows.map(line)));
}
