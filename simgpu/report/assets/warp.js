// One request of one warp: which of its work-items touch which elements, sectors and banks.

// Returns, for each piece of `size` bytes that is touched, the lanes that touch it.
function lanesByPiece({ offsets, bytes }, size) {
  const pieces = new Map();
  offsets.forEach((offset, lane) => {
    for (let piece = Math.floor(offset / size); piece * size < offset + bytes; piece++) {
      pieces.set(piece, [...(pieces.get(piece) ?? []), lane]);
    }
  });
  return pieces;
}

function laneCell(request, lanes) {
  if (!lanes) return element("span", { class: "lane" });
  const title = lanes.map((lane) => `work-item ${request.items[lane]}: element ${request.elements[lane]}`).join("\n");
  return element("span", { class: "lane used", title }, lanes.length > 1 ? `${lanes[0]}+` : String(lanes[0]));
}

function sectorBoxes(request) {
  const size = Math.min(request.bytes & -request.bytes, request.unit), each = request.unit / size;
  const pieces = lanesByPiece(request, size);
  const sectors = [...lanesByPiece(request, request.unit).keys()].sort((a, b) => a - b);
  return sectors.map((sector) =>
    element("div", { class: "sector" }, element("small", {}, `sector ${sector}`),
      ...Array.from({ length: each }, (_, n) => laneCell(request, pieces.get(sector * each + n)))));
}

function bankColumns(request) {
  const words = [...lanesByPiece(request, request.unit)];
  return Array.from({ length: request.banks }, (_, bank) => {
    const own = words.filter(([word]) => word % request.banks === bank);
    const cells = own.length ? own.map(([, lanes]) => laneCell(request, lanes)) : [laneCell(request)];
    return element("div", { class: classes("bank", own.length > 1 && "crowded") }, element("small", {}, String(bank)), ...cells);
  });
}

function laneTable(request) {
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, String(cell))));
  const rows = request.offsets.map((offset, lane) => {
    const unit = Math.floor(offset / request.unit);
    return row("td", lane, request.items[lane], request.elements[lane], request.global ? unit : unit % request.banks);
  });
  const head = row("th", "number", "work-item", "element", request.global ? "sector" : "bank");
  return element("details", {}, element("summary", {}, "As a table"), element("table", {}, head, ...rows));
}

function requestFigure(request) {
  const which = request.requests > 1 ? `The costliest of ${request.requests.toLocaleString("en")} requests. ` : "";
  const key = request.global
    ? "An empty cell is fetched for nothing."
    : "A bank serves one of its cells in each pass.";
  return element(
    "div", { class: "request" },
    element("h3", {}, request.title),
    element("p", { class: "soft" }, `${which}The warp's active work-items are numbered from 0, which is work-item ${request.items[0]}. ${key}`),
    element("div", { class: request.global ? "sectors" : "banks" }, ...(request.global ? sectorBoxes : bankColumns)(request)),
    laneTable(request),
  );
}

