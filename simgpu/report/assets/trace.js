// The data, and what all parts of the page share. The user's text only ever becomes text nodes.
const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("data").textContent);
const steps = trace.steps;
const guilty = new Set(trace.findings.flatMap((finding) => finding.steps));
const view = { step: 0, byTime: false, zoom: 1, scroll: 0 };

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function element(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function classes(...names) {
  return names.filter(Boolean).join(" ");
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function inUnits(value, factor, units) {
  let unit = 0;
  for (; value >= factor && unit < units.length - 1; unit++) value /= factor;
  return `${Number(value.toPrecision(4))} ${units[unit]}`;
}

const sizeText = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const timeText = (micros) => inUnits(micros, 1000, ["µs", "ms", "s"]);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

