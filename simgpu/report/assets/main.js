// The header and the controls.
const lastStep = Math.max(steps.length - 1, 0);
// Where the findings button stops, in the program's order: at each party to each finding, or once if it has none.
const stops = data.findings
  .map(({ occurrences }, finding) => (occurrences[0] ?? [null]).map((step) => ({ finding, step })))
  .sort(([a], [b]) => (a.step ?? steps.length) - (b.step ?? steps.length))
  .flat();
let addressTimer = null, kernelKeys = {};

// Browsers ignore addresses that come too fast, and a notebook's frame has none of its own.
function keepAddress() {
  const address = `#step=${view.step + 1}`;
  if (addressTimer !== null || location.hash === address || location.protocol === "about:") return;
  history.replaceState(null, "", address);
  addressTimer = setTimeout(() => ((addressTimer = null), keepAddress()), 100);
}

function show(changes = {}) {
  Object.assign(view, "step" in changes && { finding: null }, changes);
  view.step = clamp(view.step, 0, lastStep);
  byId("slider").value = view.step;
  byId("position").value = `step ${steps.length && view.step + 1} of ${steps.length}`;
  byId("previous").disabled = view.step === 0;
  byId("next").disabled = view.step === lastStep;
  byId("by-step").ariaPressed = !view.byTime;
  byId("by-time").ariaPressed = view.byTime;
  drawStep();
  drawItems();
  drawTimeline(true);
  if (view.step || location.hash) keepAddress();
}

const move = (count) => () => show({ step: view.step + count });
const zoom = (factor) => () => show({ zoom: view.zoom * factor });

function showFinding({ finding, step }) {
  show({ finding, step: step ?? view.step });
  const card = byId("here").firstChild;
  card.focus({ preventScroll: true });
  card.scrollIntoView({ block: "nearest" });
  if (card.getBoundingClientRect().top < 0) card.scrollIntoView();
}

function nextFinding() {
  const current = stops.findIndex(({ finding, step }) => finding === view.finding && (step ?? view.step) === view.step);
  if (stops.length) showFinding(stops[(current + 1) % stops.length]);
}

function followAddress() {
  show({ step: Number(/step=(\d+)/.exec(location.hash)?.[1] ?? 1) - 1 });
}

function drawHeader() {
  const commands = counted(steps.filter((step) => step.queue !== null).length, "command");
  const devices = data.devices.length > 1 ? counted(data.devices.length, "device") : data.devices[0];
  byId("program").textContent = data.program || "simgpu trace";
  byId("summary").textContent = `${commands} on ${devices} (${data.backend}); context: ${data.context}`;
  byId("next-finding").hidden = !stops.length;
  byId("next-finding").textContent = `! ${counted(data.findings.length, "finding")}`;
  byId("siblings").hidden = data.siblings.length < 2;
  byId("siblings").append(...data.siblings.map(({ address, title, findings }, n) => {
    const text = `${n + 1}. ${title}${findings ? ` (${counted(findings, "finding")})` : ""}`;
    return address === null ? element("b", { "aria-current": "page" }, text) : element("a", { href: `./${address}` }, text);
  }));
}

function openKernel() {
  if (!byId("open-kernel")) return;
  byId("kernel").showModal();
  const close = element("button", { id: "close-kernel", title: "Escape" }, "Back to the trace");
  kernelKeys = showKernel(byId("kernel"), data.kernels[kernelStep(view.step)], close);
  close.focus();
}

const KEYS = {
  ArrowLeft: move(-1),
  ArrowRight: move(1),
  Home: move(-Infinity),
  End: move(Infinity),
  "+": zoom(2),
  "-": zoom(0.5),
  f: nextFinding,
  k: openKernel,
};

bindControls(
  {
    previous: move(-1),
    next: move(1),
    "zoom-in": zoom(2),
    "zoom-out": zoom(0.5),
    "by-step": () => show({ byTime: false, zoom: 1 }),
    "by-time": () => show({ byTime: true, zoom: 1 }),
    "next-finding": nextFinding,
    "open-kernel": openKernel,
    "close-kernel": () => byId("kernel").close(),
    more: () => show({ most: view.most + 36 }),
  },
  () => (byId("kernel").open ? kernelKeys : KEYS),
);
bindPanning();
addEventListener("click", ({ target }) => {
  const { step, finding } = target.closest("[data-step], [data-finding]")?.dataset ?? {};
  if (step) show({ step: Number(step) });
  else if (finding) showFinding(stops.find((stop) => stop.finding === Number(finding)));
});
addEventListener("resize", () => drawTimeline(true));
addEventListener("hashchange", followAddress);
byId("slider").addEventListener("input", ({ target }) => show({ step: Number(target.value) }));
byId("search").addEventListener("input", drawItems);
byId("slider").max = lastStep;
drawHeader();
listFindings();
followAddress();
