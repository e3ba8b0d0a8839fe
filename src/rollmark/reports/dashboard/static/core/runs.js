// Reads a test's data: its runs, and which of them belong together.
"use strict";

const statusOf = (run) => (run.flaky ? "flaky" : (run.status ?? "imported"));
const hasFailed = (run) => ["failed", "timeout"].includes(run.status);
const commitOf = (run) => (run.commit ? run.commit.slice(0, 8) + (run.dirty ? " + edits" : "") : "");
const versionsOf = (run) => Object.entries(run.versions).map(([name, version]) => `${name} ${version}`);
const valueIn = (run, metric) => (Object.hasOwn(run.metrics, metric) ? run.metrics[metric] : undefined);
const isDatedAhead = (time) => time > received.get("site").built + CLOCK_SLACK;

/** It ran to its end, and nobody has excluded it. */
const isReal = (run) => !run.excluded && ["passed", "failed", undefined].includes(run.status);

/** The unit, direction and bounds that this very run had. */
const ruleOf = (test, run, metric) =>
  Object.hasOwn(test.rules[run.rules], metric) ? test.rules[run.rules][metric] : {};

function findRun(test, id) {
  const run = test.runs.find((one) => one.id === id);
  if (!run) throw new Error(`${test.name} has no run “${id}” in this dashboard.`);
  return run;
}

/** The runs of the same mode and branch, on any hardware. Imports stay apart unless they continue a series. */
function runsLike(test, { smoke, branch, status, lane }) {
  return test.runs.filter(
    (run) => run.smoke === smoke && run.branch === branch && (run.lane === lane || !run.status === !status),
  );
}

/** The real runs before this one, latest first: those on its hardware, if there are any. */
function realRunsBefore(runs, run) {
  const earlier = runs.slice(0, runs.indexOf(run)).filter(isReal).reverse();
  const inLane = earlier.filter((one) => one.lane === run.lane);
  return inLane.length ? inLane : earlier;
}

const changedVersions = (before, after) =>
  Object.keys(after.versions).filter(
    (name) => (before?.versions[name] ?? after.versions[name]) !== after.versions[name],
  );

const upgrades = (before, after, names = changedVersions(before, after)) =>
  names.map((name) => `${name} ${before.versions[name]} → ${after.versions[name]}`);

/** How a metric moved between two runs: {text, tone}. A tone needs a direction, and a change of 1% or more. */
function movement(test, metric, a, b) {
  const [from, to] = [a, b].map((run) => ruleOf(test, run, metric));
  const [before, after] = [valueIn(a, metric), valueIn(b, metric)];
  if (before == null || after == null) return { text: "–", tone: "muted", size: before === after ? 0 : 1 };
  const factor = conversion(test, from.unit, to.unit);
  if (factor == null) return { text: "the units differ", tone: "muted", size: 1 };
  const start = factor === 1 ? before : Number((before * factor).toPrecision(15));
  if (start === after) return { text: "no change", tone: "muted", size: 0 };
  const share = (after - start) / Math.abs(start);
  const direction = to.direction ?? from.direction;
  const better = after > start === (direction === "higher");
  return {
    text:
      start && start * after >= 0
        ? percent(share)
        : (after > start ? "+" : "") + amount(after - start, to.unit),
    tone: !direction || Math.abs(share) < 0.01 ? "muted" : better ? "better" : "worse",
    size: Math.min(Math.abs(share), Number.MAX_VALUE),
  };
}

/** What a number in one unit is multiplied by, to be in the other. */
function conversion(test, from, to) {
  if (from === to || !from || !to) return 1;
  return test.conversions.find(([source, target]) => source === from && target === to)?.[2];
}
