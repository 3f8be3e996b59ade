// Elements, colours and quantities. Text from a trace only ever becomes a text node or canvas text.

/** Makes an element. The tag may carry classes, as in "td.number". Children that are null or false are skipped. */
function el(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  if (classes.length) node.className = classes.join(" ");
  const {style, dataset, ...rest} = properties ?? {};
  Object.assign(node, rest);
  Object.assign(node.style, style);
  Object.assign(node.dataset, dataset);
  fill(node, children);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child !== null && child !== undefined && child !== false) node.append(child);
}

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sumOf = (list, value = (item) => item) => list.reduce((sum, item) => sum + value(item), 0);
const maxOf = (list, value) => list.reduce((most, item) => Math.max(most, value(item)), -Infinity);
const words = (identifier) => identifier.replaceAll("_", " ");

/** Spells out the characters that would hide or reorder the text around them. */
const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (c) => "\\u" + c.codePointAt(0).toString(16).padStart(4, "0"));

// Quantities read as in package text. Each unit is a name, a size, and the value from which the next reads better.
const TIME_UNITS = [["ns", 1, 1000], ["µs", 1e3, 1000], ["ms", 1e6, 1000], ["s", 1e9, 120], ["min", 60e9, 120], ["h", 3600e9, Infinity]];
const SIZE_UNITS = [["B", 1, 1000], ["kB", 1e3, 1000], ["MB", 1e6, 1000], ["GB", 1e9, 1000], ["TB", 1e12, 1000], ["PB", 1e15, Infinity]];

/** Is toFixed, but rounds an exact tie to even as Go does. */
function fixed(value, decimals) {
  const tie = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  return (tie ? (2 * Math.round((value * 10 ** decimals) / 2)) / 10 ** decimals : value).toFixed(decimals);
}

function scaled(value, units) {
  const [name, size] = units.find(([, size, limit]) => Math.round(Math.abs(value) / size) < limit);
  const shown = Math.abs(value / size);
  return `${fixed(value / size, size === 1 || shown >= 99.95 ? 0 : shown >= 9.995 ? 1 : 2)} ${name}`;
}

const duration = (ns) => scaled(ns, TIME_UNITS);
const bytes = (n) => scaled(n, SIZE_UNITS);
const bandwidth = (n, ns) => (n > 0 && ns > 0 ? bytes((n / ns) * 1e9) + "/s" : "–");
const count = new Intl.NumberFormat("en-US").format;
const roughCount = new Intl.NumberFormat("en-US", {notation: "compact"}).format;

function percent(part, whole) {
  if (!whole) return "–";
  if (part === 0 || part === whole) return part ? "100%" : "0%";
  const share = (100 * part) / whole;
  return share < 0.05 ? "<0.1%" : share >= 99.95 && share <= 100 ? ">99.9%" : fixed(share, 1) + "%";
}

/** The states in the order of buckets.State, each with its field in the report. */
const STATES = [
  {key: "compute", field: "compute_ns", name: "Compute"},
  {key: "graph", field: "graph_ns", name: "Graph replay"},
  {key: "communication", field: "exposed_communication_ns", name: "Communication"},
  {key: "memory", field: "exposed_memory_ns", name: "Memory"},
  {key: "idle", field: "idle_ns", name: "Idle"},
  {key: "unobserved", field: "unobserved_ns", name: "Unobserved"},
];

/** The style sheet holds the colour of every state, class and category. */
const cssColor = (key) => `var(--${key}, var(--other))`;
const swatch = (key) => el("i.swatch", {style: {background: cssColor(key)}});

const resolvedColors = new Map();

/** Returns a colour of the current theme as #rrggbb, for a canvas. */
function color(key) {
  if (!resolvedColors.has(key)) {
    resolvedColors.set(key, getComputedStyle(document.documentElement).getPropertyValue("--" + key).trim() || color("other"));
  }
  return resolvedColors.get(key);
}

const CANVAS_FONT = `11px ${getComputedStyle(document.body).fontFamily}`;

/** Clears a canvas, fits it to the screen's pixels, and returns a context that draws in CSS pixels. */
function surface(canvas) {
  const width = canvas.clientWidth, height = canvas.clientHeight, scale = devicePixelRatio;
  if (canvas.width !== Math.round(width * scale)) canvas.width = Math.round(width * scale);
  if (canvas.height !== Math.round(height * scale)) canvas.height = Math.round(height * scale);
  const g = canvas.getContext("2d");
  g.setTransform(scale, 0, 0, scale, 0, 0);
  g.clearRect(0, 0, width, height);
  g.font = CANVAS_FONT;
  // This turns ligatures off, so that "128x64" stays as it is.
  g.textRendering = "optimizeSpeed";
  g.textBaseline = "middle";
  return {g, width, height};
}

/** Returns text, cut with an ellipsis to fit a width. */
function fitted(g, text, width) {
  let cut = text.slice(0, Math.ceil(width / 3));
  for (let measured; cut.length > 1 && (measured = g.measureText(cut === text ? cut : cut + "…").width) > width; ) {
    cut = cut.slice(0, Math.min(cut.length - 1, Math.floor((cut.length * width) / measured)));
  }
  return cut === text ? text : cut.length > 1 ? cut + "…" : "";
}

/** Returns the smallest of 1, 2, 5, 10, 20… that is at least value. */
function roundStep(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 5, 10].find((n) => n * power >= value) * power;
}

/** Lists pairs of a name and a value, skipping false ones. */
const facts = (pairs) => el("dl.facts", null, pairs.filter(Boolean).map(([name, value]) => [el("dt", null, name), el("dd", null, value)]));

/** Lists the states that have time, given in the order of STATES. */
function stateFacts(times) {
  const whole = sumOf(times);
  return STATES.map((state, i) => times[i] > 0 && [[swatch(state.key), state.name], `${duration(times[i])} · ${percent(times[i], whole)}`]);
}

/** Shows content beside the pointer, or hides the tooltip when there is none. */
function tooltip(event, content) {
  const box = byId("tooltip");
  box.hidden = !content;
  if (!content) return;
  fill(box, content);
  const below = event.clientY + 18;
  box.style.left = clamp(event.clientX + 14, 4, document.documentElement.clientWidth - box.offsetWidth - 8) + "px";
  box.style.top = (below + box.offsetHeight > innerHeight ? event.clientY - box.offsetHeight - 10 : below) + "px";
}
