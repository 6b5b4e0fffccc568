// The timeline. Only what is in sight is drawn, and only one step for each pixel of a row.
const ROW = 58, BOX = 38, AXIS = 20, MARGIN = 12;
const MAX_TRACKS = 4, MAX_ARROWS = 200, LETTER = 7.6, STEPS_IN_SIGHT = 40;
let gutter = 132, pixelsPerUnit = 1;
const lastMoment = steps.reduce((last, step) => Math.max(last, step.start + step.duration), 0);

function shape(tag, attributes = {}, ...children) {
  return filled(document.createElementNS(byId("timeline").namespaceURI, tag), attributes, children);
}

function label(text, x, y, room, style) {
  const letters = Math.floor(room / LETTER);
  if (letters < 3) return "";
  const shown = text.length > letters ? `${text.slice(0, letters - 1)}…` : text;
  return shape("text", { x, y, class: style }, shown);
}

const rowOf = (step) => (step.queue === null ? 0 : step.queue + 1);
const trackOf = (step) => (view.byTime ? step.track % MAX_TRACKS : 0);

// Returns the top of each row, and last the bottom of them all.
function rowTops() {
  const tracks = Array(data.queues.length + 1).fill(1);
  for (const form of forms) tracks[rowOf(form)] = Math.max(tracks[rowOf(form)], trackOf(form) + 1);
  const tops = [0];
  for (const count of tracks) tops.push(tops.at(-1) + count * ROW);
  return tops;
}

// Returns the pixels for a step or for a microsecond, and with `follow` brings the current step into sight.
function fitScale(room, follow) {
  const total = view.byTime ? lastMoment || 1 : steps.length || 1;
  const natural = view.byTime ? (room / total) * Math.max(1, steps.length / STEPS_IN_SIGHT) : clamp(room / total, 88, 150);
  view.zoom = clamp(view.zoom, Math.min(1, room / total / natural), view.byTime ? 2 ** 24 : 2);
  const scale = natural * view.zoom;
  const centre = view.byTime ? (steps[view.step]?.start ?? 0) : view.step + 0.5;
  const seen = room / scale;
  if (follow) view.scroll = clamp(view.scroll, centre - 0.75 * seen, centre - 0.25 * seen);
  view.scroll = clamp(view.scroll, 0, total - seen);
  return scale;
}

function boxOf(index, scale, tops) {
  const step = steps[index];
  const [start, length] = view.byTime ? [step.start, step.duration] : [index + 0.06, 0.88];
  return {
    index,
    x: gutter + MARGIN + (start - view.scroll) * scale,
    y: tops[rowOf(step)] + trackOf(step) * ROW + (ROW - BOX) / 2,
    width: Math.max(length * scale, view.byTime ? 4 : 2),
  };
}

function family(step) {
  if (step.queue === null) return "host";
  if (step.kind === "kernel") return "kernel";
  return step.bytes && !["copy", "fill"].includes(step.label) ? "transfer" : "local";
}

function captions(step) {
  if (step.kind === "create") return ["create", createdBy(step)];
  if (step.kind === "finish") return ["finish", step.label.slice("finish ".length)];
  if (step.kind === "lost") return [step.label.replace(/ lost$/, ""), "lost"];
  if (step.status !== "done") return [step.label.replace(/^kernel /, ""), step.status];
  return [step.label, step.bytes ? sizeText(step.bytes) : ""];
}

function stepShape(index, box, right) {
  const step = steps[index];
  const x = Math.max(box.x, 0), y = box.y;
  const width = Math.min(box.x + box.width, right + MARGIN) - x, middle = x + width / 2;
  const style = classes(
    "step", family(step), step.why && width > 12 && "automatic", guilty.has(index) && "guilty",
    index === view.step && "now", index > view.step && "later", step.error && "bad",
  );
  const [upper, lower] = captions(step);
  const group = shape(
    "g", { class: style, "data-step": index },
    shape("title", {}, `${index + 1}: ${step.label}, ${data.listings[step.listing].site}`),
    shape("rect", { x, y, width, height: BOX, rx: Math.min(step.queue === null ? 14 : 4, width / 4) }),
    label(upper, middle, y + (lower ? 16 : 24), width - 4, "middle"),
    lower && label(lower, middle, y + 31, width, "middle soft"),
  );
  if (guilty.has(index)) {
    group.append(
      shape("circle", { cx: x + width - 2, cy: y + 2, r: 9 }),
      shape("text", { x: x + width - 2, y: y + 7, class: "middle mark" }, "!"),
    );
  }
  return group;
}

// A line between two boxes. It runs along the gap between rows, so that it passes behind no box.
function link(from, to, style, right) {
  const inSight = (x) => clamp(x, -right, 2 * right);
  const x1 = inSight(from.x + from.width - Math.min(from.width / 2, 24));
  const x2 = inSight(to.x + Math.min(to.width / 2, 24));
  const y1 = to.y < from.y ? from.y : from.y + BOX;
  const [y2, side] = to.y > from.y ? [to.y, -1] : [to.y + BOX, 1];
  const lane = y2 + side * (11 + 3 * (to.index % 3));
  const turn = clamp((x2 - x1) / 2, -6, 6), before = lane + 4 * Math.sign(y1 - lane);
  const bends = `Q${x1} ${lane} ${x1 + turn} ${lane}H${x2 - turn}Q${x2} ${lane} ${x2} ${lane - 4 * side}`;
  return shape("path", { class: style, d: `M${x1} ${y1}V${before}${bends}V${y2}` });
}

// The two parties to a finding are joined from mark to mark.
function conflict(from, to, right) {
  const [x1, x2] = [from, to].map((box) => clamp(box.x + box.width - 2, -right, 2 * right));
  const lift = from.y === to.y ? 22 : 0;
  return shape("path", { class: "conflict", d: `M${x1} ${from.y + 2}Q${x2} ${from.y + 2 - lift} ${x2} ${to.y + 2}` });
}

function rowHeads(tops, right) {
  const heads = [["host", "the program"]].concat(
    data.queues.map((q) => [q.name, `device ${q.device}${q.in_order ? "" : ", any order"}`]),
  );
  return heads.flatMap(([name, detail], row) => [
    shape("line", { class: "rule", x1: 0, x2: right, y1: tops[row + 1], y2: tops[row + 1] }),
    label(name, 0, tops[row] + 28, gutter - 8, "name"),
    label(detail, 0, tops[row] + 44, 1.2 * gutter, "soft"),
  ]);
}

// Has as many digits as it takes to tell one tick from the next.
function tickText(micros, gap, last) {
  const [unit, name] = last >= 1e6 ? [1e6, "s"] : last >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return `${(micros / unit).toFixed(clamp(Math.ceil(-Math.log10(gap / unit) - 1e-9), 0, 20))} ${name}`;
}

function axis(scale, bottom, right) {
  const least = (view.byTime ? 110 : 60) / scale, power = 10 ** Math.floor(Math.log10(least));
  const round = [1, 2, 5, 10].map((n) => n * power).find((gap) => gap >= least);
  const gap = view.byTime ? round : Math.max(round, 1);
  const ticks = [];
  for (let n = Math.ceil(view.scroll / gap); ; n++) {
    const x = gutter + MARGIN + (n * gap - view.scroll - (view.byTime ? 0 : 0.5)) * scale;
    if (x > right - 24 || (!view.byTime && n * gap > steps.length)) return ticks;
    const text = view.byTime ? tickText(n * gap, gap, view.scroll + right / scale) : String(n * gap);
    if (x > gutter && (n || view.byTime)) ticks.push(label(text, x, bottom + 16, Infinity, "middle soft"));
  }
}

function drawTimeline(follow) {
  const right = byId("scroller").clientWidth;
  gutter = right < 500 ? 72 : 132;
  const scale = (pixelsPerUnit = fitScale(Math.max(right - gutter - 2 * MARGIN, 100), follow));
  const tops = rowTops(), bottom = tops.at(-1);
  const box = (index) => boxOf(index, scale, tops);
  const taken = new Set(), visible = [];
  const first = view.scroll - MARGIN / scale, last = view.scroll + (right - gutter) / scale;
  steps.forEach((step, index) => {
    const start = view.byTime ? step.start : index;
    if (start > last || start + (view.byTime ? step.duration : 1) < first) return;
    const { x, y, width } = box(index);
    if (x > right || x + width < gutter) return;
    const pixel = `${y} ${Math.round(x / 2)} ${Math.round(width / 2)} ${guilty.has(index)}`;
    if (!taken.has(pixel) || index === view.step) visible.push(index);
    taken.add(pixel);
  });
  const prominence = (index) => (index === view.step ? 2 : Number(guilty.has(index)));
  visible.sort((a, b) => prominence(a) - prominence(b));

  const arrows = (visible.length <= MAX_ARROWS ? visible : [view.step])
    .flatMap((index) => steps[index].after.map((earlier) => [earlier, index]))
    .slice(-MAX_ARROWS)
    .map(([from, to]) => link(box(from), box(to), classes("arrow", to === view.step && "now"), right));
  const inSight = new Set(visible);
  const conflicts = data.findings
    .flatMap((finding) => finding.occurrences)
    .filter((pair) => pair.length > 1 && pair.some((index) => inSight.has(index)))
    .slice(0, MAX_ARROWS)
    .map(([first, second]) => conflict(box(first), box(second), right));
  const now = steps.length ? box(view.step) : { x: 0, y: 0, width: 0 };
  const cursor = { x: now.x - 4, width: Math.min(now.width, right) + 8, height: bottom, rx: 4 };

  byId("timeline").setAttribute("height", bottom + AXIS);
  byId("drawing").replaceChildren(
    shape("rect", { class: "cursor", ...cursor }),
    ...arrows,
    ...conflicts,
    ...visible.map((index) => stepShape(index, box(index), right)),
    shape("rect", { class: "gutter", width: gutter, height: bottom + AXIS }),
    ...rowHeads(tops, right),
    ...axis(scale, bottom, right),
  );
  const scroller = byId("scroller");
  if (follow) scroller.scrollTop = clamp(scroller.scrollTop, now.y + ROW - scroller.clientHeight, now.y - MARGIN);
}

// Returns whether the timeline had room to move.
function pan(pixels) {
  const before = view.scroll;
  view.scroll += pixels / pixelsPerUnit;
  drawTimeline(false);
  return view.scroll !== before;
}

function bindPanning() {
  const scroller = byId("scroller");
  scroller.addEventListener("wheel", (event) => {
    if (event.ctrlKey) return;
    // With many queues the wheel has rows to scroll, and pans only sideways or with Shift.
    const hasRows = scroller.scrollHeight > scroller.clientHeight && !event.shiftKey;
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    const amount = sideways ? event.deltaX : hasRows ? 0 : event.deltaY;
    if (amount && pan(amount * (event.deltaMode ? 30 : 1))) event.preventDefault();
  }, { passive: false });
  let from = null, dragging = false;
  byId("timeline").addEventListener("pointerdown", (event) => ([from, dragging] = [event.clientX, false]));
  addEventListener("pointermove", (event) => {
    if (!event.buttons) from = null;
    if (from === null || (!dragging && Math.abs(event.clientX - from) < 5)) return;
    pan(from - event.clientX);
    [from, dragging] = [event.clientX, true];
  });
  addEventListener("pointerup", () => (from = null));
  scroller.addEventListener("click", (event) => dragging && event.stopPropagation());
}

