// Reads a test's data: its runs, and which of them belong together.
"use strict";

let builtAt; // when the dashboard was written

const hasFailed = (run) => ["failed", "timeout"].includes(run.status);
const commitOf = (run) => (run.commit ? run.commit.slice(0, 8) + (run.dirty ? " + edits" : "") : "");
const versionsOf = (run) => Object.entries(run.versions).map(([name, version]) => `${name} ${version}`);
const valueIn = (run, metric) => (Object.hasOwn(run.metrics, metric) ? run.metrics[metric] : undefined);
const isDatedAhead = (time) => time > builtAt + CLOCK_SLACK;
const isExcluded = (run) => run.mark === "excluded";
const failedOn = (run, metric) => run.failedOn?.includes(metric) ?? false;

/** The verdict does not look at it. */
const isAside = (run) => ["excluded", "uncommitted", "other_commit"].includes(run.mark);

/** It ran to its end, and nobody has excluded it. */
const isReal = (run) => !isExcluded(run) && ["passed", "failed", undefined].includes(run.status);

/** How a run ended, and beside that its mark, where the status alone would mislead. */
function statusPills(run) {
  if (["flaky", "imported", run.status].includes(run.mark)) return pill(run.mark);
  if (run.mark === "smoke_passed") return pill("passed");
  if (run.mark === "not_blocking") return [pill(run.status), tag("does not block")];
  return [run.status && el("span.pill", label(run.status)), pill(run.mark)];
}

/** The unit, direction and bounds that this very run had. */
function ruleOf(test, run, metric) {
  const rules = test.rules[run.rules];
  return Object.hasOwn(rules, metric) ? rules[metric] : {};
}

function findRun(test, id) {
  const run = test.runs.find((one) => one.id === id);
  if (!run) throw new Error(`${test.name} has no run “${id}” in this dashboard.`);
  return run;
}

/** The runs of the same mode and branch, on any hardware. Imports stay apart unless they continue a series. */
function runsLike(test, like) {
  const isSameKind = (run) => run.lane === like.lane || Boolean(run.status) === Boolean(like.status);
  return test.runs.filter((run) => run.smoke === like.smoke && run.branch === like.branch && isSameKind(run));
}

const areRepeats = (run, other) => run.batch != null && run.batch === other.batch;

/** The runs that make one point together with this one. */
function repeatsOf(test, run) {
  if (run.batch == null || !isReal(run)) return [run];
  return test.runs.filter((other) => areRepeats(run, other) && other.lane === run.lane && isReal(other));
}

/** Narrows a list by each wish in turn, passing over a wish that nothing meets. */
function preferring(items, wishes) {
  let left = items;
  for (const wish of wishes) if (left.some(wish)) left = left.filter(wish);
  return left;
}

/** What a run may be set against, oldest first. Its own repeats never are. */
function realRunsBefore(runs, run) {
  const earlier = runs.slice(0, runs.indexOf(run)).filter((one) => isReal(one) && !areRepeats(run, one));
  return preferring(earlier, [
    (one) => isAside(run) && one.commit === run.commit,
    (one) => !isAside(one),
    (one) => one.lane === run.lane,
  ]);
}

function lastPassBefore(runs, run) {
  const passes = runs.filter((one) => one === run || one.status === "passed");
  return preferring(realRunsBefore(passes, run), [(one) => one.mark !== "no_proof"]).at(-1);
}

/** What changed beside the code, as {name, text}. Only a comparison loads the lists of all packages. */
function upgrades(before, after) {
  if (!before) return [];
  const changed = (name, old, current) => {
    if (!old || !current || old === current) return null;
    return { name, text: `${name} ${old} → ${current}` };
  };
  const found = Object.keys(after.versions)
    .map((name) => changed(name, before.versions[name], after.versions[name]))
    .filter(Boolean);
  if (!found.length && before.packages && after.packages && before.packages !== after.packages)
    found.push({ name: "other packages", text: "other packages changed" });
  return [...found, changed("machines", before.machines, after.machines)].filter(Boolean);
}
