// How a metric moved between two runs, measured on an equal footing.
"use strict";

const SMALLEST_TINTED_CHANGE = 0.01;

/** The number of sessions at which a run measured the metric, if that matters to it. */
const loadOf = (test, run, metric) => (test.byLoad.includes(metric) ? run.load : undefined);

function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return sorted[Math.floor(middle)] / 2 + sorted[Math.ceil(middle)] / 2;
}

/** A side of a comparison: {value, samples}. Of repeats, the value is their median, as on the charts. */
function sideOf(runs, read) {
  const values = runs.map(read);
  const samples = values.filter((value) => value != null);
  return { value: samples.length > 1 ? median(samples) : (samples[0] ?? values.at(-1)), samples };
}

/** Returns {before, after, load, text, tone, size}. `load` is set if the values are not those that were reported. */
function movement(test, metric, a, b) {
  const sides = areRepeats(a, b) ? [[a], [b]] : [repeatsOf(test, a), repeatsOf(test, b)];
  const loads = new Set(sides.flat().map((run) => loadOf(test, run, metric)).filter(Boolean));
  const reported = sides.map((runs) => sideOf(runs, (run) => valueIn(run, metric)));
  if (loads.size < 2) return changeBetween(test, metric, a, b, ...reported);

  const load = highestSharedLoad(sides.flat());
  const atLoad = sides.map((runs) => sideOf(runs, (run) => run.levels?.[load]?.[metric]));
  if (atLoad.every(({ value }) => value != null)) return { ...changeBetween(test, metric, a, b, ...atLoad), load };
  const [before, after] = reported;
  return { before, after, text: "the loads differ", tone: "muted", size: 0 };
}

/** One that held 6 sessions and one that held 16 were both measured at 4. */
function highestSharedLoad(runs) {
  const [first, ...others] = runs.filter((run) => run.levels).map((run) => run.levels);
  const shared = Object.keys(first).filter((load) => others.every((levels) => load in levels));
  return Math.max(...shared);
}

function changeBetween(test, metric, a, b, before, after) {
  const untinted = (text, size) => ({ before, after, text, tone: "muted", size });
  if (before.value == null || after.value == null) return untinted("–", before.value === after.value ? 0 : 1);
  const from = ruleOf(test, a, metric);
  const to = ruleOf(test, b, metric);
  const factor = conversion(test, from.unit, to.unit);
  if (factor == null) return untinted("the units differ", 1);
  const start = factor === 1 ? before.value : Number((before.value * factor).toPrecision(15));
  const difference = after.value - start;
  if (difference === 0) return untinted("no change", 0);

  const share = difference / Math.abs(start);
  const hasScale = start !== 0 && start * after.value >= 0;
  const text = hasScale ? percent(share) : (difference > 0 ? "+" : "") + amount(difference, to.unit);
  const tone = toneOf(share, metric, a, b, to.direction ?? from.direction);
  return { before, after, text, tone, size: Math.min(Math.abs(share), Number.MAX_VALUE) };
}

function toneOf(share, metric, a, b, direction) {
  if (failedOn(b, metric) && !failedOn(a, metric)) return "worse";
  // A smoke run, or one that was cut short, did less work.
  const isComparable = a.smoke === b.smoke && isReal(a) && isReal(b);
  if (!direction || !isComparable || Math.abs(share) < SMALLEST_TINTED_CHANGE) return "muted";
  const isBetter = direction === "higher" ? share > 0 : share < 0;
  if (!isBetter) return "worse";
  return hasFailed(b) ? "muted" : "better"; // a failure may be quick because it gave up
}

/** What a number in one unit is multiplied by, to be in the other. */
function conversion(test, from, to) {
  if (from === to || !from || !to) return 1;
  return test.conversions.find(([source, target]) => source === from && target === to)?.[2];
}

function changeCell({ text, tone, load }) {
  return [el(`span.${tone}`, text), load && el("span.muted", ` at ${plural(load, "session")}`)];
}
