// The card of one metric on a test's page: its state, its chart and its changes.
"use strict";

const RECENT_RUNS = 90;

/** A series with its points, and the runs among `runs` that should have given one and did not. */
function withPoints(test, series, runs) {
  const failedBatches = new Set(
    runs.filter((run) => run.batch != null && isReal(run) && hasFailed(run)).map((run) => run.batch),
  );
  const points = series.runs.map((position, at) => {
    const run = test.runs[position];
    const failed = hasFailed(run) || failedBatches.has(run.batch);
    return { at, run, failed, value: series.values?.[at] ?? run.metrics[series.metric] };
  });
  // A series is in the order of its commits, so a point that ran after its successor is a rerun of older code.
  let earliestSuccessor = Infinity;
  for (const point of [...points].reverse()) {
    point.rerun = point.run.time > earliestSuccessor;
    earliestSuccessor = Math.min(earliestSuccessor, point.run.time);
  }
  const start = points.find(({ rerun }) => !rerun).run.time;
  const measuredLanes = new Set(test.series.map(({ lane }) => lane));
  const gaps = runs.filter(
    (run) =>
      run.status &&
      !isExcluded(run) &&
      run.time > start &&
      (run.lane === series.lane || !measuredLanes.has(run.lane)) &&
      (!isReal(run) || valueIn(run, series.metric) == null),
  );
  const latest = points.findLast(({ run }) => !isDatedAhead(run.time)) ?? points.at(-1);
  const missed = gaps.filter((run) => run.time > latest.run.time && !isDatedAhead(run.time));
  return { ...series, points, gaps, latest, missed, states: statesOf(series, latest, missed) };
}

/** The detector judges only the values that exist, so its "steady" is shown only when nothing else is amiss. */
function statesOf(series, latest, missed) {
  if (series.ended) return ["no_longer_measured"];
  const lastToEnd = missed.findLast((run) => isReal(run) || hasFailed(run));
  const states = [];
  if (series.state === "regressed") states.push("regressed");
  if (lastToEnd && isBadGap(lastToEnd, series.metric)) states.push("no_value");
  else if (missed.length) states.push("not_measured");
  if (breaches(latest.value, series) || failedOn(latest.run, series.metric)) states.push("out_of_bounds");
  else if (latest.failed && series.direction) states.push("run_failed");
  if (series.state === "warning") states.push("warning");
  if (!states.length && series.direction) states.push(series.state);
  return states;
}

function seriesCard(test, series, whole) {
  const { latest, missed, metric } = series;
  const firstOpen = Math.min(...series.changes.filter(({ open }) => open).map(({ first }) => first));
  const from = whole ? 0 : Math.max(0, Math.min(series.points.length - RECENT_RUNS, firstOpen - 20));
  const inView = (run) => whole || run === latest.run || !isDatedAhead(run.time);
  const points = series.points.filter(({ at, run }) => (at >= from && inView(run)) || run === latest.run);
  const start = points.find(({ rerun }) => !rerun)?.run.time ?? 0;
  const gaps = series.gaps.filter((run) => run.time > start && inView(run));
  const changes = series.changes.filter((change) => change.last >= from).reverse();
  const { unmarked } = versionChanges(points.filter(({ rerun }) => !rerun));
  const load = series.load ?? loadOf(test, latest.run, metric);
  const facts = [series.direction && `${series.direction} is better`, ...boundsOf(series)];
  if (load) facts.push(`at ${plural(load, "session")}`);
  const title = el("a", { href: seriesAddress({ ...series, test: test.name }) }, wrappable(metric));
  return el(
    `.card.panel.${series.states.includes("regressed") ? "regressed" : ""}`,
    el(
      ".title",
      el("h3", title, series.states.map(pill)),
      el(
        `b.nowrap.${missed.length ? "muted" : ""}`,
        missed.length && "last seen ",
        measure(latest.value, series),
      ),
    ),
    el("p.muted", facts.filter(Boolean).join(" · ")),
    missed.length && missedNote(series),
    historyChart(test, series, points, gaps),
    points.some(({ rerun }) => rerun) && el("p.muted", "A point off the line is a rerun of an older commit."),
    unmarked.length &&
      el(
        "p.muted",
        `Not marked, since they are so many: the changes of ${unmarked.join(", ")}. Each point names its versions.`,
      ),
    folded(
      `changes.${metric}`,
      changes.toSorted((a, b) => b.open - a.open),
      Math.max(3, changes.filter(({ open }) => open).length),
      (some) =>
        el(
          "div",
          some.map((change) => changeNote(test, series, change)),
        ),
    ),
  );
}

function missedNote({ missed, metric, states }) {
  const reasons = [...new Set(missed.map((run) => gapReason(run, metric)))].join(", ");
  const runs = missed.length === 1 ? "run" : `${missed.length} runs`;
  return el(
    `p.${states.includes("no_value") ? "worse" : "muted"}`,
    `No value in the last ${runs}: ${reasons}.`,
  );
}

function changeNote(test, series, change) {
  const href = compareAddress(test, test.runs[change.good], test.runs[change.bad], series.metric);
  const title = change.open ? "Open alarm" : capitalized(change.outcome);
  return el(
    `.change.${change.open ? "regressed" : ""}`,
    el("p", el("b", title)),
    el("p", `${change.details}. `, el("a", { href }, "Compare the runs")),
    change === series.changes.findLast(({ open }) => open) &&
      el(".command", el("code", series.accept), copyButton(series.accept)),
  );
}

function copyButton(text) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  return navigator.clipboard && el("button", { onclick }, "Copy");
}

function chartLegend() {
  return el(
    ".legend",
    el("span", el("i.swatch"), "usual range: the baseline ± twice its noise"),
    el("span", "◆ a package or the machines changed"),
    el("span", el("b.worse", "×"), "failed, or NaN"),
    el("span", "○ not measured"),
    el("span", "Click a point for its run. Drag to zoom, and double-click to zoom out."),
  );
}
