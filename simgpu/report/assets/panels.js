// The current step with its findings, and the list of all findings.
const MAX_LINKS = 6, MAX_HERE = 20;
const USES = { r: "read", w: "written", rw: "read and written" };

function stepLinks(indices) {
  const more = indices.length - MAX_LINKS;
  const link = (index) => element("button", { class: "link", "data-step": index }, `step ${index + 1} (${steps[index].label})`);
  return [...indices.slice(0, MAX_LINKS).map(link), more > 0 ? `and ${more} more` : ""];
}

function headline(step) {
  const what = { kernel: `kernel ${step.label}`, create: `create ${createdBy(step)}` }[step.kind] ?? step.label;
  const size = step.bytes ? `, ${counted(step.bytes, "byte")}` : "";
  if (step.queue === null) return what + size;
  const { name, device } = data.queues[step.queue];
  return `${what}${size}, on queue “${name}”${data.devices.length > 1 ? ` of device ${device}` : ""}`;
}

function operandRow(step, { role, text, item, mode, place }) {
  const parameter = step.kind === "kernel" && role !== "size";
  if (!item) return [role, text, parameter ? "parameter" : ""];
  const where = place === "host" ? "on the host" : place && `on ${place}`;
  const note = [where, (parameter || role.endsWith("maps")) && USES[mode]].filter(Boolean).join(", ");
  const name = element("code", {}, nameAt(step, item) + (text.startsWith("[") ? text : text && ` ${text}`));
  return [role, [name, element("span", { class: "soft" }, note && ` ${note}`)], parameter ? "parameter" : ""];
}

function factsOf(step) {
  const timing = {
    done: step.queue !== null && `${timeText(step.duration)}, starting at ${timeText(step.start)}`,
    pending: "not known: no wait had covered it when the trace was saved",
  };
  return [
    [step.status, step.error && `${step.error}. It touched no memory.`, "error"],
    ...operandsOf(step).map((operand) => operandRow(step, operand)),
    ["why", step.why && `automatic: ${step.why}`],
    ["waits for", step.after.length && stepLinks(step.after.toReversed())],
    ["time", timing[step.status]],
    ["line", data.listings[step.listing].place],
  ];
}

function sourceLines({ first, line, lines }) {
  return lines.map((text, n) => element("div", { class: first + n === line ? "now" : "" }, element("span", {}, first + n), codeLine(text)));
}

function summaryOf(finding) {
  return [element("b", {}, finding.kind), finding.text.split("\n", 1)[0].slice(finding.kind.length)];
}

function findingCard(number) {
  const finding = data.findings[number];
  const own = finding.occurrences.find((parties) => parties.includes(view.step)) ?? [];
  return element(
    "div", { class: "card finding now", tabindex: -1 },
    element("h2", {}, ...summaryOf(finding)),
    element("div", { class: "details" }, ...finding.text.split("\n").slice(1).map(codeLine)),
    ...(finding.steps.length ? stepLinks([...new Set([...own, ...finding.steps])]) : [element("span", { class: "soft" }, "It belongs to no step.")]),
  );
}

function drawStep() {
  const step = steps[view.step];
  const here = new Set([...(view.finding === null ? [] : [view.finding]), ...(guilty.get(view.step) ?? [])]);
  byId("here").replaceChildren(...[...here].slice(0, MAX_HERE).map(findingCard));
  for (const button of byId("findings").querySelectorAll("button")) button.ariaCurrent = here.has(Number(button.dataset.finding));
  byId("headline").textContent = step ? headline(step) : "Nothing has happened yet.";
  if (!step) return;
  defineTerms(byId("facts"), factsOf(step));
  byId("source").replaceChildren(...sourceLines(data.listings[step.listing]));
}

function listFindings() {
  byId("findings").hidden = !data.findings.length;
  byId("findings").append(element("h2", {}, "All findings"));
  data.findings.forEach((finding, number) => {
    const place = element("span", { class: "soft" }, ` at ${data.listings[finding.listing].site}`);
    byId("findings").append(element("button", { "data-finding": number }, ...summaryOf(finding), place));
  });
}

