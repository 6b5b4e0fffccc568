// What both kinds of page share. The user's text only ever becomes text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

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
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

// A line of code. What wraps hangs under its start.
function codeLine(text) {
  const indent = text.length - text.trimStart().length;
  return element("span", { class: "line", style: `--indent: ${indent + 2}ch` }, text.trimStart() || " ");
}

// Fills a <dl> from rows of a term, its value and the term's class. A row with no value is left out.
function defineTerms(list, rows) {
  list.replaceChildren(
    ...rows.filter(([, value]) => value).flatMap(([term, value, style = ""]) => [
      element("dt", { class: style }, term),
      element("dd", { class: style }, ...[value].flat()),
    ]),
  );
}

// A finding starts with its kind and a colon.
function findingSummary(text) {
  const first = text.split("\n", 1)[0], colon = first.indexOf(":");
  return [element("b", {}, first.slice(0, colon)), first.slice(colon)];
}

function switchTheme() {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

// Binds actions to the ids of buttons, and to keys that are not typed into a field.
function bindControls(buttons, currentKeys) {
  addEventListener("click", ({ target }) => ({ theme: switchTheme, ...buttons })[target.id]?.());
  addEventListener("keydown", (event) => {
    const typing = event.target.matches("input:not([type=range]), select");
    const keys = currentKeys();
    if (!keys[event.key] || typing || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
}
