// A kernel's page. `showKernel` draws it into `root`, and returns what its keys do.
const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function sourceTable(kernel) {
  const heads = kernel.columns.map(([upper, lower]) => element("th", {}, upper, element("br"), lower));
  const rows = kernel.lines.flatMap((line, row) => [
    row && line.file !== kernel.lines[row - 1].file
      ? element("tr", {}, element("th", { colspan: heads.length + 2, class: "file" }, line.file)) : "",
    element(
      "tr", { "data-row": row },
      ...line.cells.map(([cell, wasteful], n) =>
        element("td", { class: classes("count", wasteful && "wasteful"), "data-unit": kernel.columns[n].join(" ") }, ...(cell ? [cell] : []))),
      element("td", { class: "number" }, String(line.number)),
      element("td", { class: "text" }, codeLine(line.text)),
    ),
  ]);
  const file = element("th", { class: "file" }, kernel.lines[0]?.file ?? "");
  return element("table", { class: "source" }, element("tr", { class: "heads" }, ...heads, element("th", {}, "line"), file), ...rows);
}

function warpPanel(kernel, line) {
  if (kernel.noCounts || !line) return [element("p", { class: "soft" }, sentence(kernel.noCounts || "no line has run"))];
  const none = "This line loads and stores nothing in global or local memory. Choose another with a click, or with the up and down keys.";
  return [
    element("h2", {}, `A warp on line ${line.number}`),
    ...line.advice.map((text) => element("p", { class: "advice" }, sentence(text))),
    ...(line.traffic.length ? line.traffic.map(requestFigure) : [element("p", { class: "soft" }, none)]),
  ];
}

function stepPanel(kernel, run, position) {
  const step = run.steps[position], before = new Set(run.steps[position - 1]?.variables ?? step.variables);
  const skipped = step.number - (run.steps[position - 1]?.number ?? -1) - 1;
  const effects = element("dl", { class: "effects" });
  defineTerms(effects, [
    ["before", skipped && `${counted(skipped, "step")} that this page leaves out`],
    ["in", `${step.function}, line ${kernel.lines[step.row].number}`],
    ...step.effects.map(([what, text]) => [what, element("code", {}, text)]),
    ["stopped", position === run.steps.length - 1 && run.stopped],
  ]);
  const variables = step.variables.map((number) => {
    const [name, type, value] = kernel.values[number];
    return element("tr", { class: classes(!before.has(number) && "changed") },
      element("td", { class: "soft" }, type), element("th", {}, name), element("td", {}, value));
  });
  return [effects, element("table", { class: "variables" }, ...variables)];
}

function foldedFinding(text) {
  const lines = element("div", { class: "details" }, ...text.split("\n").slice(1).map(codeLine));
  return element("details", { class: "card finding" }, element("summary", {}, ...findingSummary(text)), lines);
}

// A kernel with a finding opens at that step. Any other opens at its most wasteful line.
function firstState(kernel, run) {
  const interest = (line) => 2 * line.advice.length + Math.sign(line.traffic.length);
  const best = kernel.lines.reduce((most, line) => Math.max(most, interest(line)), 0);
  const position = run?.steps.findIndex((step) => step.number === kernel.atFinding) ?? -1;
  return {
    row: position < 0 ? kernel.lines.findIndex((line) => interest(line) === best) : run.steps[position].row,
    run: 0,
    position: Math.max(position, 0),
    stepping: Boolean(run) && (position >= 0 || kernel.stepsFirst),
  };
}

function showKernel(root, kernel, button) {
  const runs = kernel.runs.filter((run) => run.steps.length), state = firstState(kernel, runs[0]);
  const source = sourceTable(kernel), warp = element("div", { class: "warp" }), step = element("div");
  const chooser = element("select", { "aria-label": "Work-item" }, ...runs.map((run) => element("option", {}, run.name)));
  const slider = element("input", { type: "range", min: 0, "aria-label": "Step of the work-item" });
  const [back, next] = ["← Back", "Next →"].map((text) => element("button", {}, text));
  const where = element("output", { class: "soft" });
  const warpTab = element("button", { id: "warp-tab", title: "Up and down arrows" }, "A warp's accesses");
  const stepsTab = element("button", { id: "steps-tab", title: "Left and right arrows" }, "A work-item's steps");
  const stepping = element("div", { class: "stepping" }, ...(runs.length
    ? [element("nav", {}, chooser, back, next, slider, where), step]
    : [element("p", { class: "soft" }, sentence(kernel.noSteps || "no work-item took a step"))]));

  function draw(changes = {}) {
    Object.assign(state, changes);
    const run = runs[state.run];
    state.row = clamp(state.row, 0, kernel.lines.length - 1);
    if (run) {
      slider.max = run.steps.length - 1;
      slider.value = state.position = clamp(state.position, 0, run.steps.length - 1);
      where.value = `step ${run.steps[state.position].number + 1} of ${run.count}`;
      step.replaceChildren(...stepPanel(kernel, run, state.position));
      if (state.stepping) state.row = run.steps[state.position].row;
    }
    warp.replaceChildren(...warpPanel(kernel, kernel.lines[state.row]));
    warp.hidden = stepsTab.ariaPressed = state.stepping;
    stepping.hidden = warpTab.ariaPressed = !state.stepping;
    source.querySelectorAll("[data-row]").forEach((line, row) => (line.ariaSelected = row === state.row));
    // The source scrolls by itself, so that following a line never moves the page.
    const line = source.querySelector("[aria-selected=true]"), box = source.parentNode;
    if (line) box.scrollTop = clamp(box.scrollTop, line.offsetTop + line.offsetHeight + 20 - box.clientHeight, line.offsetTop - 50);
  }

  const go = (count) => () => draw({ stepping: true, position: state.position + count });
  const choose = (count) => () => draw({ stepping: false, row: state.row + count });
  source.onclick = ({ target }) => {
    const line = target.closest("[data-row]");
    if (line) draw({ stepping: false, row: Number(line.dataset.row) });
  };
  chooser.onchange = () => draw({ run: chooser.selectedIndex });
  slider.oninput = () => draw({ position: Number(slider.value) });
  [back.onclick, next.onclick, stepsTab.onclick, warpTab.onclick] = [go(-1), go(1), go(0), choose(0)];

  root.replaceChildren(
    element("header", {}, element("h1", {}, `kernel ${kernel.kernel}`), element("p", { class: "soft" }, kernel.about), button),
    element("div", { class: "halves" },
      element("section", { class: "card" }, element("div", { class: "lines" }, source),
        ...kernel.totals.map((text) => element("p", { class: "soft total" }, text))),
      element("section", { class: "card" }, element("div", { class: "group tabs" }, warpTab, stepsTab), warp, stepping)),
  );
  root.firstChild.after(...kernel.findings.map(foldedFinding));
  draw();
  return { ArrowLeft: go(-1), ArrowRight: go(1), Home: go(-Infinity), End: go(Infinity), ArrowUp: choose(-1), ArrowDown: choose(1) };
}
