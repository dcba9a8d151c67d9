// Asks the replicator how it stands, and shows that.

import { Chart } from "./chart.js";
import { Flow } from "./flow.js";
import {
  badge, bytes, clock, compact, counted, duration, grid, html, percent, timeUnit, toneOf, update, whole, worstFirst,
} from "./parts.js";

const INTERVAL = 2000, TIMEOUT = 8000;
const OLD_SAMPLE = 30; // Seconds.

const part = (id) => document.getElementById(id);
const sum = (things, field) => things.reduce((total, thing) => total + (thing[field] ?? 0), 0);

const lag = new Chart(part("lag"), [["lag", "capture"], ["model_lag", "models"]], duration, 1, (top) => timeUnit(top)[0]);
const throughput = new Chart(part("throughput"), [["rate", "rows a second"]], compact, 10);
const retained = new Chart(part("retained"), [["retained", "kept for this project"]], bytes, 1000);
const flow = new Flow(part("flow"));
let latest = null, heardAt = null;

async function poll() {
  let isThere = true;
  try {
    const response = await fetch("page.json", { signal: AbortSignal.timeout(TIMEOUT) });
    [latest, heardAt] = [await response.json(), Date.now() / 1000];
  } catch {
    isThere = false;
  }
  setTimeout(poll, INTERVAL);
  document.body.classList.toggle("gone", !isThere);
  part("gone").hidden = isThere;
  if (!isThere) {
    const since = heardAt ? ` What is shown is from ${clock(heardAt)}.` : "";
    part("gone").textContent = `The replicator does not answer: it has stopped, or is out of reach.${since}`;
    pronounce("bad", "Not answering");
  }
  draw();
}

function pronounce(tone, verdict) {
  part("verdict").className = `badge ${tone}`;
  update(part("verdict"), new Text(verdict));
  document.title = `${verdict} · ${latest?.project ?? "cdc-engine"}`;
}

function draw() {
  if (!latest) return;
  const { project, warehouse, batch, sample_age, points, sources, tables, models, audits } = latest;
  const things = [...tables, ...models].map((thing) => ({ ...thing, tone: toneOfThing(thing) }));
  document.querySelector("main").hidden = false;
  part("project").textContent = project;
  const age = sample_age > OLD_SAMPLE ? [`states and counts are ${duration(sample_age)} old`] : [];
  const sizes = [counted(tables.length, "table"), counted(models.length, "model")];
  part("about").textContent = [warehouse, ...sizes, `batch ${whole(batch)}`, ...age].join(" · ");
  drawAttention(things);
  const isEarly = points.length < 4;
  lag.draw(points, isEarly ? "Measuring" : "No log is being followed");
  throughput.draw(points, "Measuring");
  retained.draw(points, isEarly ? "Measuring" : "No source reports any");
  flow.draw([...sources.map(sourceNode), ...things.map(thingNode)]);
  update(part("sources"), sources.length ? grid(SOURCES, sources) : html("p", {}, "This project has only models."));
  drawQuality(things, audits);
  drawEverything(things);
}

function toneOfThing(thing) {
  const failing = latest.audits.filter((audit) => audit.target === thing.name).map((audit) => audit.result);
  const states = [thing.state, ...failing, ...(thing.held_files ? ["held"] : [])];
  // A table is only as live as its source.
  if (thing.state !== "retired") states.push(...latest.sources.filter((s) => s.name === thing.source).map((s) => s.state));
  return worstFirst(states.map((state) => ({ tone: toneOf(state) })))[0].tone;
}

function drawAttention(things) {
  const item = (state, text, command) => html("li", {}, badge(state), html("span", {}, text, " ", command && html("code", {}, command)));
  const those = (test) => {
    const names = things.filter(test).map((thing) => thing.name);
    return names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");
  };
  const items = latest.problems.map(({ text }) => item("stuck", text));
  for (const [state, names, words, command] of [
    ["failed", those((thing) => thing.state === "failed"), "Cannot be computed:", "cdc status"],
    ["held", those((thing) => thing.state === "held"), "Held by an audit:", "cdc status"],
    ["held", those((thing) => thing.held_files), "Files wait for a person:", "cdc rejects"],
    ["warned", those(({ name }) => latest.audits.some((a) => a.target === name && a.result === "warned")), "An audit warns of", "cdc status"],
  ]) {
    if (names) items.push(item(state, `${words} ${names}. See`, command));
  }
  part("attention").hidden = !items.length;
  update(part("attention").querySelector("ul"), ...items);

  if (!part("gone").hidden) return;
  if (latest.problems.length) pronounce("bad", "Capture is stuck");
  else if (latest.sources.some(({ state }) => state === "retrying")) pronounce("warn", "Reconnecting");
  else if (items.length) pronounce("warn", "Needs attention");
  else if (!latest.batch || things.some(({ progress }) => progress)) pronounce("busy", "Loading");
  else pronounce("good", "Replicating");
}

const stateOf = ({ state, progress }) => (progress ? `${state === "live" ? "reading" : state} ${percent(progress)}` : state);

function sourceNode({ name, kind, state, lag }) {
  const detail = state !== "running" ? state : lag === null ? kind : `lag ${duration(lag)}`;
  return { id: `source ${name}`, name, label: name, detail, tone: toneOf(state), inputs: [], stage: 0 };
}

function thingNode(thing) {
  const { name, tone, state, rows, rate, held_files } = thing;
  const details = [toneOf(state) === "good" ? thing.kind : stateOf(thing)];
  if (held_files) details.push(`${counted(held_files, "file")} held`);
  else if (rows !== null) details.push(`${compact(rows)} row${rows === 1 ? "" : "s"}`);
  if (rate >= 0.05) details.push(`${compact(rate)}/s`);
  return {
    id: `thing ${name}`,
    name,
    label: name.slice(name.indexOf(".") + 1),
    detail: details.filter(Boolean).join(" · ") || state,
    tone,
    inputs: thing.inputs?.map((input) => `thing ${input}`) ?? [`source ${thing.source}`],
    stage: thing.inputs ? 2 : 1,
  };
}

function drawQuality(things, audits) {
  const figure = (label, count, tone) =>
    html("div", { class: count ? tone : "" }, html("dt", {}, label), html("dd", {}, whole(count)));
  update(
    part("quality"),
    figure("rejected rows", sum(things, "rejects"), "warn"),
    figure("held files", sum(things, "held_files"), "bad"),
    figure("failing audits", audits.length, audits.some(({ result }) => result === "held") ? "bad" : "warn"),
  );
  update(part("audits"), ...(audits.length ? [grid(AUDITS, audits)] : []));
}

function drawEverything(things) {
  const wanted = part("filter").value.trim().toLowerCase();
  const matches = ({ name, state, held_files }) => `${name} ${state} ${held_files ? "held" : ""}`.toLowerCase().includes(wanted);
  const shown = worstFirst(things.filter(matches).sort((a, b) => Boolean(b.rejects) - Boolean(a.rejects)));
  update(part("everything"), shown.length ? grid(EVERYTHING, shown) : html("p", {}, wanted ? "Nothing matches." : "None yet."));
}

const SOURCES = [
  ["Source", (source) => source.name, "name"],
  ["State", (source) => badge(source.state)],
  ["Lag", (source) => duration(source.lag), "number"],
  ["Behind", (source) => bytes(source.behind_bytes), "number wide"],
  ["Retained", (source) => bytes(source.retained_bytes), "number"],
];
const AUDITS = [
  ["Audit", (audit) => `${audit.target}, ${audit.measure}`, "name"],
  ["Period", (audit) => audit.period, "name"],
  ["Change", ({ change }) => (change === null ? "–" : `${change < 0 ? "−" : "+"}${percent(change)}`), "number"],
  ["Limit", (audit) => percent(audit.limit), "number wide"],
  ["Result", (audit) => badge(audit.result)],
];
const EVERYTHING = [
  ["Name", (thing) => thing.name, "name"],
  ["Kind", (thing) => thing.kind ?? thing.capture, "wide"],
  ["State", (t) => [badge(t.state, stateOf(t)), t.held_files > 0 && badge("held", `${counted(t.held_files, "file")} held`)]],
  ["Lag", (thing) => duration(thing.lag), "number"],
  ["Rows/s", (thing) => compact(thing.rate), "number wide"],
  ["Rows", (thing) => whole(thing.rows), "number wide"],
  ["Rejects", ({ rejects }) => (rejects ? badge("warned", whole(rejects)) : "0"), "number"],
];

part("filter").oninput = draw;
window.onresize = draw;
poll();
