// The timeline. Only what is in sight is drawn, and only one step for each pixel of a row.
const GUTTER = 132, ROW = 62, BOX = 38, AXIS = 20, MARGIN = 12;
const MAX_TRACKS = 4, MAX_ARROWS = 200, LETTER = 7.6, STEPS_IN_SIGHT = 40;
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
  const tracks = Array(trace.queues.length + 1).fill(1);
  for (const step of steps) tracks[rowOf(step)] = Math.max(tracks[rowOf(step)], trackOf(step) + 1);
  const tops = [0];
  for (const count of tracks) tops.push(tops.at(-1) + count * ROW);
  return tops;
}

// Returns the pixels for a step or for a microsecond, and scrolls the current step into sight.
function fitScale(room) {
  const total = view.byTime ? lastMoment || 1 : steps.length || 1;
  const natural = view.byTime ? (room / total) * Math.max(1, steps.length / STEPS_IN_SIGHT) : clamp(room / total, 88, 150);
  view.zoom = clamp(view.zoom, Math.min(1, room / total / natural), view.byTime ? 2 ** 24 : 2);
  const scale = natural * view.zoom;
  const centre = view.byTime ? (steps[view.step]?.start ?? 0) : view.step + 0.5;
  const seen = room / scale;
  view.scroll = clamp(view.scroll, centre - 0.75 * seen, centre - 0.25 * seen);
  view.scroll = clamp(view.scroll, 0, total - seen);
  return scale;
}

function boxOf(index, scale, tops) {
  const step = steps[index];
  const [start, length] = view.byTime ? [step.start, step.duration] : [index + 0.06, 0.88];
  return {
    index,
    x: GUTTER + MARGIN + (start - view.scroll) * scale,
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
  if (["create", "finish"].includes(step.kind)) return [step.kind, step.label.slice(step.kind.length + 1)];
  if (step.status !== "done") return [step.label, step.status];
  return [step.label, step.bytes ? sizeText(step.bytes) : ""];
}

function stepShape(index, box, right) {
  const step = steps[index];
  const x = Math.max(box.x, 0), y = box.y;
  const width = Math.min(box.x + box.width, right + MARGIN) - x, middle = x + width / 2;
  const style = classes(
    "step", family(step), step.why && width > 12 && "automatic", guilty.has(index) && "guilty",
    index === view.step && "now", index > view.step && "later",
  );
  const [upper, lower] = captions(step);
  const group = shape(
    "g", { class: style, "data-step": index },
    shape("title", {}, `${index + 1}: ${step.label}, ${step.site}`),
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
  const heads = [["host", "Python"]].concat(
    trace.queues.map((q) => [q.name, `device ${q.device}${q.in_order ? "" : ", any order"}`]),
  );
  return heads.flatMap(([name, detail], row) => [
    shape("line", { class: "rule", x1: 0, x2: right, y1: tops[row + 1], y2: tops[row + 1] }),
    label(name, 0, tops[row] + 28, GUTTER - 8, "name"),
    label(detail, 0, tops[row] + 44, 2 * GUTTER, "soft"),
  ]);
}

function axis(scale, bottom, right) {
  const least = (view.byTime ? 90 : 60) / scale, power = 10 ** Math.floor(Math.log10(least));
  const round = [1, 2, 5, 10].map((n) => n * power).find((gap) => gap >= least);
  const gap = view.byTime ? round : Math.max(round, 1);
  const ticks = [];
  for (let n = Math.ceil(view.scroll / gap); ; n++) {
    const x = GUTTER + MARGIN + (n * gap - view.scroll - (view.byTime ? 0 : 0.5)) * scale;
    if (x > right - 24 || (!view.byTime && n * gap > steps.length)) return ticks;
    const text = view.byTime ? timeText(n * gap) : String(n * gap);
    if (x > GUTTER && (n || view.byTime)) ticks.push(label(text, x, bottom + 16, 99, "middle soft"));
  }
}

function drawTimeline() {
  const right = byId("scroller").clientWidth;
  const scale = fitScale(Math.max(right - GUTTER - 2 * MARGIN, 100));
  const tops = rowTops(), bottom = tops.at(-1);
  const box = (index) => boxOf(index, scale, tops);
  const taken = new Set(), visible = [];
  steps.forEach((_, index) => {
    const { x, y, width } = box(index);
    if (x > right || x + width < GUTTER) return;
    const pixel = `${y} ${Math.round(x / 2)} ${Math.round(width / 2)}`;
    if (!taken.has(pixel) || index === view.step || guilty.has(index)) visible.push(index);
    taken.add(pixel);
  });
  const prominence = (index) => (index === view.step ? 2 : Number(guilty.has(index)));
  visible.sort((a, b) => prominence(a) - prominence(b));

  const arrows = (visible.length <= MAX_ARROWS ? visible : [view.step])
    .flatMap((index) => steps[index].after.map((earlier) => [earlier, index]))
    .slice(-MAX_ARROWS)
    .map(([from, to]) => link(box(from), box(to), classes("arrow", to === view.step && "now"), right));
  const conflicts = trace.findings
    .filter((finding) => finding.steps.length > 1)
    .map((finding) => conflict(box(finding.steps[0]), box(finding.steps[1]), right));
  const now = steps.length ? box(view.step) : { x: 0, y: 0, width: 0 };
  const cursor = { x: now.x - 4, width: Math.min(now.width, right) + 8, height: bottom, rx: 4 };

  byId("timeline").setAttribute("height", bottom + AXIS);
  byId("drawing").replaceChildren(
    shape("rect", { class: "cursor", ...cursor }),
    ...arrows,
    ...conflicts,
    ...visible.map((index) => stepShape(index, box(index), right)),
    shape("rect", { class: "gutter", width: GUTTER, height: bottom }),
    ...rowHeads(tops, right),
    ...axis(scale, bottom, right),
  );
  const scroller = byId("scroller");
  scroller.scrollTop = clamp(scroller.scrollTop, now.y + ROW - scroller.clientHeight, now.y - MARGIN);
}

