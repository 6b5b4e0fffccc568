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
    ["inside", data.noKernels && kernelLink(step)],
    ["why", step.why && `automatic: ${step.why}`],
    ["waits for", step.after.length && stepLinks(step.after.toReversed())],
    ["time", timing[step.status]],
    ["line", data.listings[step.listing].place],
  ];
}

function sourceLines({ first, line, lines }) {
  return lines.map((text, n) => element("div", { class: first + n === line ? "now" : "" }, element("span", {}, first + n), codeLine(text)));
}

function findingCard(text) {
  return element(
    "div", { class: "card finding now", tabindex: -1 },
    element("h2", {}, ...findingSummary(text)),
    element("div", { class: "details" }, ...text.split("\n").slice(1).map(codeLine)),
  );
}

function findingHere(number) {
  const finding = data.findings[number], card = findingCard(finding.text);
  const own = finding.occurrences.find((parties) => parties.includes(view.step)) ?? [];
  const links = stepLinks([...new Set([...own, ...finding.steps])]);
  card.append(...(finding.steps.length ? links : [element("span", { class: "soft" }, "It belongs to no step.")]));
  return card;
}

// Not every launch has a page. The others lead to the latest before them from the same line.
function kernelStep(index) {
  const { label, listing } = steps[index];
  const alike = (other) => other <= index && steps[other].label === label && steps[other].listing === listing;
  return Object.keys(data.kernels).map(Number).findLast(alike);
}

function kernelLink(step) {
  if (step.kind !== "kernel" || !step.operands.some(([role]) => role === "size")) return "";
  const index = kernelStep(view.step);
  if (index === undefined) return element("span", { class: "soft" }, data.noKernels);
  const text = index === view.step ? "its source, counts and steps" : `the page of an earlier launch from this line, at step ${index + 1}`;
  return element("button", { class: "link", id: "open-kernel", title: "Open the kernel's page (K)" }, text);
}

function drawStep() {
  const step = steps[view.step];
  const here = new Set([...(view.finding === null ? [] : [view.finding]), ...(guilty.get(view.step) ?? [])]);
  byId("here").replaceChildren(...[...here].slice(0, MAX_HERE).map(findingHere));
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
    byId("findings").append(element("button", { "data-finding": number }, ...findingSummary(finding.text), place));
  });
}

