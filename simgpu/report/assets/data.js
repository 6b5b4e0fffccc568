// The data panel: each buffer and memory as it is after the current step.
const SEARCH_FROM = 7, THINNEST = 4;

// Cells keep their proportions, but a thin one, such as a halo, stays wide enough to see.
function trackSizes(edges, cell) {
  const extents = edges.slice(1).map((edge, n) => edge - edges[n]);
  const largest = Math.max(...extents);
  return extents.map((extent) => `${Math.max(Math.round((cell * extent) / largest), THINNEST)}px`).join(" ");
}

function cellsOf(edges, [low, high]) {
  return [edges.findLastIndex((edge) => edge <= low), edges.findIndex((edge) => edge >= high)];
}

function figure(film, place, [planes, rows, columns, codes], operands) {
  const lacking = 3 - film.axes.length;
  const edges = [...Array(lacking).fill([0, 1]), ...film.edges];
  const width = Math.min((byId("buffers").clientWidth - 12) / Math.min(film.places.length, 5) - 12, 230);
  const cell = clamp(Math.floor(Math.min(width / (planes * columns) - 1, 110 / Math.min(rows, 16))), THINNEST, 16);
  const style = `grid-template: ${trackSizes(edges[1], rows === 1 ? 16 : cell)} / ${trackSizes(edges[2], cell)}`;
  const touches = operands.filter((operand) => operand.place === place).flatMap(({ boxes, mode }) =>
    boxes.map((box) => {
      const ranges = [...Array(lacking).fill([0, 1]), ...film.axes.map((axis) => box[axis])];
      return [mode === "r" ? "r" : "w", ...ranges.map((range, axis) => cellsOf(edges[axis], range))];
    }));
  const drawn = element("figure", {}, element("figcaption", {}, place));
  for (let plane = 0; plane < planes; plane++) {
    const cells = [...codes.slice(plane * rows * columns, (plane + 1) * rows * columns)].map((code) => element("i", { class: code }));
    const outlines = touches
      .filter(([, [first, stop]]) => first <= plane && plane < stop)
      .map(([mode, , [top, bottom], [left, right]]) =>
        element("b", { class: `touch ${mode}`, style: `grid-area: ${top + 1} / ${left + 1} / ${bottom + 1} / ${right + 1}` }));
    drawn.append(element("span", { class: "plane", style }, ...cells, ...outlines));
  }
  return drawn;
}

function absence(item) {
  if (item.created > view.step) return "not made yet";
  if (item.dropped === null || item.dropped > view.step) return "";
  return item.explicit ? "freed" : "no longer used";
}

const frameOf = (item) => item.frames.findLastIndex((index) => index <= view.step);
const picturesOf = (item) => (data.films[item.film].frames[frameOf(item)] ?? []).map((picture) => data.pictures[picture]);
const hasLostData = (item) => !absence(item) && picturesOf(item).some(([, , , codes]) => codes.includes("l"));

function itemCard(item, step, operands) {
  const film = data.films[item.film], name = nameAt(step, item);
  const own = operands.filter((operand) => operand.item === item);
  const changed = item.frames[frameOf(item)] === view.step || own.some(({ mode }) => mode.includes("w") && !step.error);
  const figures = picturesOf(item).map((picture, n) => figure(film, film.places[n], picture, step.error ? [] : own));
  const origin = `${name.startsWith(item.name) ? "made" : `made as ${item.name}`} at ${data.listings[item.listing].site}`;
  return element(
    "div", { class: classes("buffer", own.length && "touched", changed && "changed", absence(item) && "absent") },
    element("h3", {}, name),
    element("small", {}, [absence(item), item.about, origin].filter(Boolean).join("; ")),
    element("div", { class: "memories" }, ...figures),
  );
}

function drawItems() {
  const step = steps[view.step];
  byId("state").hidden = !step || !items.length;
  if (byId("state").hidden) return;
  const operands = operandsOf(step), wanted = byId("search").value.trim().toLowerCase();
  const touched = new Set([...operands.map(({ item }) => item), ...step.changed.map((n) => items[step.own[n]])]);
  if (step.kind === "lost") items.filter(hasLostData).forEach((item) => touched.add(item));
  const matches = (item) => `${item.name}\n${nameAt(step, item)}`.toLowerCase().includes(wanted);
  const listed = items.filter(wanted ? matches : (item) => touched.has(item) || !absence(item));
  const rank = (item) => (item.name.toLowerCase() === wanted ? 0 : touched.has(item) ? 1 : absence(item) ? 3 : 2);
  // A few keep their places, so that stepping moves nothing. Of many, those that matter come first.
  if (listed.length > 4) listed.sort((a, b) => rank(a) - rank(b));
  const hidden = listed.length - view.most;
  byId("search").hidden = items.length < SEARCH_FROM;
  byId("buffers").replaceChildren(...listed.slice(0, view.most).map((item) => itemCard(item, step, operands)));
  if (hidden > 0) byId("rest").replaceChildren(`and ${hidden.toLocaleString("en")} more`, element("button", { id: "more" }, "Show more"));
  else byId("rest").textContent = listed.length ? "" : wanted ? "None has that name." : "No buffer or memory exists at this step.";
}

