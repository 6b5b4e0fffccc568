// Unpacks the trace. An item is a buffer or a memory; report/page.py says what a form is.
const forms = data.forms.map((values) => Object.fromEntries(data.formFields.map((name, n) => [name, values[n]])));
const sums = { start: 0, item: 0, created: 0 };
const steps = data.steps.map(([form, start, duration, after, ...own], index) =>
  Object.assign(Object.create(forms[form]), {
    start: (sums.start += start) / 1000,
    duration: duration / 1000,
    after: after.map((gap) => index - gap),
    own: own.map((difference) => (sums.item += difference)),
  }));
const items = data.items.map(([kind, turn, since, life], index) => {
  const created = (sums.created += since), dropped = life === null ? null : created + life;
  const [stem, about, listing, film] = data.kinds[kind];
  const explicit = index >= data.firstMemory;
  return { index, name: turn ? `${stem} #${turn}` : stem, about, listing, film, created, dropped, explicit, frames: explicit ? [-1] : [] };
});
steps.forEach((step, index) => step.changed.forEach((n) => items[step.own[n]].frames.push(index)));

// For each step that is a party to findings, their numbers.
const guilty = new Map();
data.findings.forEach((finding, number) => {
  finding.steps = [...new Set(finding.occurrences.flat())];
  for (const index of finding.steps) guilty.set(index, [...(guilty.get(index) ?? []), number]);
});

// `finding` is the one that was asked for by name; `most` is how many items are drawn.
const view = { step: 0, byTime: false, zoom: 1, scroll: 0, finding: null, most: 12 };

const timeText = (micros) => inUnits(micros, 1000, ["µs", "ms", "s"]);
const createdBy = (step) => items[step.own[step.changed[0]]]?.name ?? "";

function operandsOf(step) {
  return step.operands.map(([role, text, n, boxes, mode, place]) => ({ role, text, item: items[step.own[n]], boxes, mode, place }));
}

// Returns what the step's own line calls an item, which after a swap is not its first name.
function nameAt(step, item) {
  const variable = step.variables.find(([n]) => step.own[n] === item.index);
  if (variable) return variable[1];
  const taken = step.variables.some(([, name]) => name === item.name);
  return taken ? `${item.name} (${data.listings[item.listing].site})` : item.name;
}

