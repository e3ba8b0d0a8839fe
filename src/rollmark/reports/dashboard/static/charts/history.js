// A metric over time: its points, its usual range, its bounds, and the runs that gave it no value.
"use strict";

const BAND_DEVIATIONS = 2;
const NEAR_BOUND = 10; // times the spread of the values
// More marks than these hide the line, and hundreds freeze the tab.
const MAX_MARKS_PER_VERSION = 6;
const MAX_MARKS = 12;

const plotTime = (run) => new Date(run.time * 1000).toISOString().slice(0, 23);

/** `points` are {at, run, value, failed, rerun}, where `at` is the position in the series. `gaps` are runs. */
function historyChart(test, series, points, gaps) {
  return chart(series.metric + (series.ended ? `.${series.unit}` : ""), () => {
    const inOrder = points.filter(({ rerun }) => !rerun);
    const reruns = points.filter(({ rerun }) => rerun);
    const changes = series.changes.filter((change) => change.last >= points[0].at);
    const marks = [
      ...versionChanges(inOrder).marked.map(upgradeMark),
      ...changes
        .map((change) => [change, points.find(({ at }) => at === change.first)])
        .filter(([, point]) => point)
        .slice(-MAX_MARKS)
        .map(([change, { run }]) => changeMark(run, change)),
      ...boundMarks(series, points, gaps),
    ];
    const traces = [...noiseBand(series, inOrder), valueLine(test, series, inOrder, changes)];
    const layout = { xaxis: { type: "date", showgrid: false, nticks: 7 }, yaxis: { nticks: 6 }, ...markLayout(marks) };
    if (reruns.length) traces.push({ ...valueLine(test, series, reruns, changes), mode: "markers" });
    if (gaps.length) {
      traces.push(gapMarkers(test, series, gaps));
      layout.xaxis.anchor = "y2";
      layout.yaxis.domain = [0.14, 1];
      layout.yaxis2 = { domain: [0, 0.1], range: [-1, 1], fixedrange: true, visible: false };
    } else if (points.length === 1) {
      layout.xaxis.tickvals = [plotTime(points[0].run)];
      layout.xaxis.tickformat = "%b %d, %H:%M";
    }
    return { traces, layout };
  });
}

/** A far bound would flatten the line, so it is drawn only beside failures. The card always names it. */
function boundMarks(series, points, gaps) {
  const values = points.map(({ value }) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const hasFailures = points.some(({ failed }) => failed) || gaps.some((run) => isBadGap(run, series.metric));
  const isNear = (bound) => low === high || Math.max(low - bound, bound - high) <= NEAR_BOUND * (high - low);
  return [series.min, series.max]
    .filter((bound) => bound != null)
    .flatMap((bound, at) => (hasFailures || isNear(bound) ? [levelMark(bound, boundsOf(series)[at])] : []));
}

function valueLine(test, series, points, changes) {
  const inAlarm = (at) => changes.some((c) => c.kind !== "improvement" && at >= c.first && at <= c.last);
  const size = points.length > 70 ? 4 : 6;
  const hover = ({ run, value, failed, rerun }, index) => {
    const load = series.load ?? loadOf(test, run, series.metric);
    const changed = upgrades(points[index - 1]?.run, run).map(({ text }) => text);
    return hoverText(run, [
      measure(value, series) + (load ? ` at ${plural(load, "session")}` : ""),
      run.batch != null && "the median of its repeats",
      failed && "the run failed",
      ...(rerun ? ["a rerun of an older commit"] : changed),
    ]);
  };
  return {
    x: points.map(({ run }) => plotTime(run)),
    y: points.map(({ value }) => value),
    text: points.map(hover),
    customdata: points.map(({ run }) => runAddress(test, run, series.metric)),
    hoverinfo: "text",
    mode: "lines+markers",
    line: { color: themeColor("accent"), width: 1.5 },
    marker: {
      symbol: points.map(({ failed }) => (failed ? "x" : "circle")),
      size: points.map(({ failed }) => (failed ? 9 : size)),
      color: points.map(({ at, failed }) => themeColor(inAlarm(at) || failed ? "bad" : "accent")),
      opacity: 1,
      line: { width: 0 },
    },
  };
}

/** Why a run gave a metric no point. */
function gapReason(run, metric) {
  if (valueIn(run, metric) === null) return "NaN or infinite";
  return run.status === "passed" ? "not reported" : label(run.status);
}

const isBadGap = (run, metric) => hasFailed(run) || valueIn(run, metric) === null;

/** They sit in a strip below the line, since they have no height of their own. */
function gapMarkers(test, { metric }, gaps) {
  return {
    x: gaps.map(plotTime),
    y: gaps.map(() => 0),
    yaxis: "y2",
    text: gaps.map((run) => hoverText(run, [`no value: ${gapReason(run, metric)}`])),
    customdata: gaps.map((run) => runAddress(test, run, metric)),
    hoverinfo: "text",
    mode: "markers",
    marker: {
      symbol: gaps.map((run) => (isBadGap(run, metric) ? "x" : "circle-open")),
      color: gaps.map((run) => themeColor(isBadGap(run, metric) ? "bad" : "muted")),
      size: 9,
    },
  };
}

function hoverText(run, headlines) {
  const lines = [`${utcTime(run.time)} UTC`, run.commit && `commit ${commitOf(run)}`, ...versionsOf(run)];
  const bold = headlines.filter(Boolean).map((text) => `<b>${inert(text)}</b>`);
  return [...bold, ...lines.filter(Boolean).map(inert)].join("<br>");
}

/** What each run was judged against. */
function noiseBand(series, points) {
  if (!series.baselines.length) return [];
  const baselines = points.map(
    ({ at }) => series.baselines.findLast(([from]) => from <= at) ?? series.baselines[0],
  );
  const edge = (deviations) => ({
    x: points.map(({ run }) => plotTime(run)),
    y: baselines.map(([, level, noise]) => level + deviations * noise),
    mode: "lines",
    hoverinfo: "skip",
    line: { width: 0, shape: "hv" },
  });
  return [
    edge(-BAND_DEVIATIONS),
    { ...edge(BAND_DEVIATIONS), fill: "tonexty", fillcolor: themeColor("band") },
  ];
}

/** The upgrades to mark, and the names of the packages that change too often for that. */
function versionChanges(points) {
  const steps = points.map(({ run }, index) => ({ run, changes: upgrades(points[index - 1]?.run, run) }));
  const counts = new Map();
  for (const { name } of steps.flatMap((step) => step.changes)) counts.set(name, (counts.get(name) ?? 0) + 1);
  const unmarked = [];
  let room = 2 * MAX_MARKS;
  for (const [name, count] of [...counts].sort((a, b) => a[1] - b[1])) {
    if (count <= Math.min(MAX_MARKS_PER_VERSION, room)) room -= count;
    else unmarked.push(name);
  }
  const marked = steps
    .map(({ run, changes }) => ({ run, changes: changes.filter(({ name }) => !unmarked.includes(name)) }))
    .filter((step) => step.changes.length);
  return { marked, unmarked };
}

function changeMark(run, change) {
  const color = change.kind === "improvement" ? "good" : "bad";
  const annotation = { y: 1, yanchor: "bottom", text: `<b>${inert(change.size)}</b>` };
  return verticalMark(plotTime(run), themeColor(color), "solid", annotation);
}

function upgradeMark({ run, changes }) {
  const hovertext = changes.map(({ text }) => inert(text)).join("<br>");
  const annotation = { y: 0, yanchor: "middle", text: "◆", hovertext };
  return verticalMark(plotTime(run), themeColor("muted"), "dot", annotation);
}
