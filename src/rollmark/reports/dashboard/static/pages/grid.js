// The grid of tests × nights. A cell is [time, status, the run's position in its test].
"use strict";

const COLUMNS = 30;
const MARKS = {
  partial: "½",
  failed: "×",
  timeout: "×",
  infra_error: "!",
  flaky: "~",
  skipped: "–",
  cancelled: "–",
  excluded: "∅",
};
const LEGEND = ["passed", "flaky", "partial", "failed", "infra_error", "skipped", "excluded", "imported"];

const nightOf = (time) => Math.floor(time / DAY);

/** A branch's rows, with an empty one for each test of its suite that has not run there. */
function rowsOf(gate) {
  const excuses = new Map(gate.suite.map(([test, , excuse]) => [test, excuse]));
  const ran = new Set(gate.rows.filter((row) => !row.shared).map((row) => row.test));
  const absent = [...excuses.keys()]
    .filter((test) => !ran.has(test))
    .map((test) => ({ test, nights: [], runs: [] }));
  return [...gate.rows, ...absent]
    .map((row) => ({ ...row, excuse: excuses.get(row.test) }))
    .sort((a, b) => a.test.localeCompare(b.test, "en", { numeric: true }) || !!a.smoke - !!b.smoke);
}

function grid(rows, params) {
  if (!rows.length) return null;
  const ran = rows.filter((row) => row.nights.length);
  const last = nightOf(
    ran.reduce((latest, row) => Math.max(latest, row.nights.at(-1)[0]), 0) || received.get("site").built,
  );
  // In a store's first days, a column per night would hide nearly every run.
  const young =
    ran.every((row) => nightOf(row.runs[0][0]) > last - 3) &&
    ran.some((row) => row.runs.length > row.nights.length);
  const by = ["night", "run"].includes(params.by) ? params.by : young ? "run" : "night";
  const nights = Array.from({ length: COLUMNS }, (_, column) => last - COLUMNS + 1 + column);
  const cellsOf = (row) =>
    by === "run"
      ? nights.map((_, column) => row.runs[row.runs.length - COLUMNS + column])
      : nights.map((wanted) => row.nights.find(([time]) => nightOf(time) === wanted));
  const dates = nights.map((day, column) => {
    const date = new Date(day * DAY * 1000).toLocaleDateString("en", {
      month: "short",
      day: "numeric",
      timeZone: "UTC",
    });
    const back = COLUMNS - 1 - column;
    return el("span", el("span", by === "run" ? !back && "latest" : back % 7 === 0 && date));
  });
  const hasTwin = (row, at) =>
    [rows[at - 1], rows[at + 1]].some((other) => other?.test === row.test && !other.smoke === !row.smoke);
  const legend = LEGEND.map((status) => el("span", el(`i.cell.${status}`, MARKS[status]), label(status)));
  return section(
    "Tests",
    tabs("by", { night: "By night", run: "By run" }, by),
    el(
      ".card.grid",
      el(".row.dates", el("div"), el(".cells", dates), el("div")),
      rows.map((row, at) => gridRow(row, cellsOf(row), hasTwin(row, at))),
    ),
    el(".legend", legend),
  );
}

function gridRow(row, cells, hasTwin) {
  const cell = ([time, status, at]) => {
    const title = `${row.test}, ${utcTime(time)} UTC: ${label(status)}`;
    const href = address("run", { name: row.test, at });
    return el(`a.cell.${status}`, { href, title, "aria-label": title, tabindex: -1 }, MARKS[status]);
  };
  const tags = [
    row.smoke && "smoke",
    hasTwin && row.shared && "imported",
    hasTwin && row.hardware,
    row.excuse,
  ];
  const href = address("test", { name: row.test, lane: row.trend?.lane ?? row.lane });
  return el(
    ".row",
    el("a.name", { href }, row.test, tags.map(tag)),
    el(
      ".cells",
      cells.map((one) => (one ? cell(one) : el("span.cell"))),
    ),
    row.trend ? trendLink(row.trend) : !row.runs.length && el("span.muted", "no runs"),
  );
}

function trendLink(trend) {
  const state = trend.missed ? "missed" : breaches(trend.latest, trend) ? "out_of_bounds" : trend.state;
  return el(
    `a.trend.${state}`,
    { href: seriesAddress(trend), title: [trend.metric, trend.hardware].filter(Boolean).join(", on ") },
    sparkline(trend.values),
    el("span", el("b", trend.missed ? "no value" : measure(trend.latest, trend)), el("small", trend.metric)),
  );
}
