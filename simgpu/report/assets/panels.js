// What lies under the timeline: the current step, the buffers after it, and the findings.
const MAX_BUFFERS = 12, MAX_LINKS = 6, MAX_FINDINGS = 50;

function stepLink(index) {
  const text = `step ${index + 1} (${steps[index].label})`;
  return element("button", { class: "link", "data-step": index }, text);
}

function headline(step) {
  const what = step.kind === "kernel" ? `kernel ${step.label}` : step.label;
  const size = step.bytes ? `, ${counted(step.bytes, "byte")}` : "";
  if (step.queue === null) return what + size;
  const { name, device } = trace.queues[step.queue];
  return `${what}${size}, on queue “${name}”${trace.devices.length > 1 ? ` of device ${device}` : ""}`;
}

function factsOf(step) {
  const more = step.after.length - MAX_LINKS;
  const timing = {
    done: step.queue !== null && `${timeText(step.duration)}, starting at ${timeText(step.start)}`,
    pending: "not known: no wait had covered it when the trace was saved",
    failed: "it failed, and touched no memory",
  };
  return [
    ["why", step.why && `automatic: ${step.why}`],
    ["waits for", step.after.length && [...step.after.slice(-MAX_LINKS).map(stepLink), more > 0 ? `and ${more} more` : ""]],
    ["time", timing[step.status]],
    ["line", step.site],
  ].filter(([, value]) => value);
}

function drawStep() {
  const step = steps[view.step];
  byId("headline").textContent = step ? headline(step) : "Nothing has happened yet.";
  if (!step) return;
  byId("facts").replaceChildren(
    ...factsOf(step).flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, ...[value].flat())]),
  );
  const { first, line, lines } = trace.listings[step.listing];
  byId("source").replaceChildren(
    ...lines.map((text, n) =>
      element("div", { class: first + n === line ? "now" : "" }, element("span", {}, first + n), text)),
  );
}

function figure(memory, [planes, rows, columns, codes]) {
  const cell = clamp(Math.floor(Math.min(210 / (planes * columns), 110 / rows)), 6, 16);
  const drawn = element("figure", { style: `--cell:${cell}px` }, element("figcaption", {}, memory));
  for (let start = 0; start < codes.length; start += rows * columns) {
    const cells = [...codes.slice(start, start + rows * columns)].map((code) => element("i", { class: code }));
    drawn.append(element("span", { class: "plane", style: `--columns:${columns}` }, ...cells));
  }
  return drawn;
}

function bufferCard({ buffer, since, pictures }) {
  const size = `${buffer.shape.join(" × ") || "scalar"}, ${counted(buffer.itemsize, "byte")} each`;
  const figures = pictures.map((picture, n) => figure(trace.memories[n], trace.pictures[picture]));
  return element(
    "div", { class: classes("buffer", since === view.step && "changed"), title: `made at ${buffer.site}` },
    element("h3", {}, buffer.name, element("small", {}, size)),
    element("div", { class: "memories" }, ...figures),
  );
}

function drawBuffers() {
  const alive = trace.buffers.flatMap((buffer, index) => {
    const frame = trace.frames[index].findLast(([step]) => step <= view.step);
    const dropped = buffer.dropped !== null && buffer.dropped <= view.step;
    return frame && !dropped ? [{ buffer, since: frame[0], pictures: frame[1] }] : [];
  });
  const recent = new Set(alive.toSorted((a, b) => b.since - a.since).slice(0, MAX_BUFFERS));
  const hidden = alive.length - recent.size;
  const note = hidden ? `and ${counted(hidden, "buffer")} that changed longer ago` : "No buffer exists at this step.";
  byId("state").hidden = !trace.buffers.length;
  byId("buffers").replaceChildren(
    ...alive.filter((one) => recent.has(one)).map(bufferCard),
    hidden || !alive.length ? element("p", {}, note) : "",
  );
}

function findingCard(finding) {
  const [first, ...rest] = finding.text.split("\n");
  return element(
    "div", { class: classes("card finding", finding.steps.includes(view.step) && "now") },
    element("h2", {}, element("b", {}, finding.kind), first.slice(finding.kind.length)),
    element("pre", {}, rest.join("\n")),
    ...finding.steps.map(stepLink),
  );
}

function drawFindings() {
  const here = (finding) => finding.steps.includes(view.step);
  const ordered = trace.findings.toSorted((a, b) => here(b) - here(a));
  const more = ordered.length - MAX_FINDINGS;
  byId("findings").hidden = !ordered.length;
  byId("findings").replaceChildren(
    ...ordered.slice(0, MAX_FINDINGS).map(findingCard),
    more > 0 ? `and ${more} more, each shown at its step` : "",
  );
}

