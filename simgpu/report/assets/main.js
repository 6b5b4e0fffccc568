// The controls.
const lastStep = Math.max(steps.length - 1, 0);

function show(changes = {}) {
  Object.assign(view, changes);
  view.step = clamp(view.step, 0, lastStep);
  byId("slider").value = view.step;
  byId("position").value = `step ${steps.length && view.step + 1} of ${steps.length}`;
  byId("previous").disabled = view.step === 0;
  byId("next").disabled = view.step === lastStep;
  byId("by-step").ariaPressed = !view.byTime;
  byId("by-time").ariaPressed = view.byTime;
  drawStep();
  drawBuffers();
  drawFindings();
  drawTimeline();
}

const move = (count) => () => show({ step: view.step + count });
const zoom = (factor) => () => show({ zoom: view.zoom * factor });

function nextFinding() {
  const marked = [...guilty].sort((a, b) => a - b);
  if (marked.length) show({ step: marked.find((index) => index > view.step) ?? marked[0] });
  else byId("findings").scrollIntoView();
}

function switchTheme() {
  const style = document.documentElement.style;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || system) === "dark" ? "light" : "dark";
}

function followAddress() {
  show({ step: Number(/step=(\d+)/.exec(location.hash)?.[1] ?? 1) - 1 });
}

const BUTTONS = {
  previous: move(-1),
  next: move(1),
  "zoom-in": zoom(2),
  "zoom-out": zoom(0.5),
  "by-step": () => show({ byTime: false, zoom: 1 }),
  "by-time": () => show({ byTime: true, zoom: 1 }),
  "next-finding": nextFinding,
  theme: switchTheme,
};
const KEYS = {
  ArrowLeft: move(-1),
  ArrowRight: move(1),
  Home: move(-Infinity),
  End: move(Infinity),
  "+": zoom(2),
  "-": zoom(0.5),
  f: nextFinding,
};

addEventListener("click", ({ target }) => {
  const chosen = target.closest("[data-step]");
  if (chosen) show({ step: Number(chosen.dataset.step) });
  else BUTTONS[target.id]?.();
});
addEventListener("keydown", (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  KEYS[event.key]();
});
addEventListener("resize", drawTimeline);
addEventListener("hashchange", followAddress);
byId("slider").addEventListener("input", ({ target }) => show({ step: Number(target.value) }));

const commands = steps.filter((step) => step.queue !== null).length;
const devices = trace.devices.length > 1 ? counted(trace.devices.length, "device") : trace.devices[0];
byId("summary").textContent = `${counted(commands, "command")} on ${devices} (${trace.backend})`;
byId("slider").max = lastStep;
byId("next-finding").hidden = !trace.findings.length;
byId("next-finding").textContent = `! ${counted(trace.findings.length, "finding")}`;
followAddress();
