// The grid of tests × nights. A cell is [time, mark, the run's id, a remark].
"use strict";

const COLUMNS = 30;
const YOUNG_DAYS = 3;
// In the order of the legend.
const GLYPHS = {
  passed: "",
  smoke_passed: "",
  flaky: "~",
  no_proof: "?",
  regressed: "↓",
  failed: "×",
  timeout: "×",
  not_blocking: "×",
  infra_error: "!",
  skipped: "–",
  cancelled: "–",
  other_commit: "↺",
  uncommitted: "±",
  excluded: "∅",
  imported: "",
};

const nightOf = (time) => Math.floor(time / DAY);

/** A branch's rows, with an empty one for each test of its suite that has not run there. */
function rowsOf(gate) {
  const states = new Map(gate.suite.map(({ test }) => [test, listedIn(gate, test).state]));
  const ran = new Set(gate.rows.filter((row) => !row.shared).map((row) => row.test));
  const absent = [...states.keys()].filter((test) => !ran.has(test));
  const rows = [...gate.rows, ...absent.map((test) => ({ test, smoke: false, nights: [], runs: [] }))];
  const byName = new Intl.Collator("en", { numeric: true });
  return rows
    .map((row) => ({ ...row, state: !row.shared && states.get(row.test) }))
    .sort((a, b) => byName.compare(a.test, b.test) || Number(a.smoke) - Number(b.smoke));
}

function grid(gate, rows, params) {
  if (!rows.length) return null;
  const ran = rows.filter((row) => row.nights.length);
  const lastNight = nightOf(ran.length ? Math.max(...ran.map((row) => row.nights.at(-1)[0])) : builtAt);
  const nights = Array.from({ length: COLUMNS }, (_, column) => lastNight - COLUMNS + 1 + column);
  const by = ["night", "run"].includes(params.by) ? params.by : likeliestColumns(ran, lastNight);
  const cells = rows.map((row) => (by === "run" ? cellsByRun(row) : cellsByNight(row, nights)));
  const hasTwin = (row, at) =>
    [rows[at - 1], rows[at + 1]].some((other) => other?.test === row.test && other.smoke === row.smoke);
  const commit = gate.commit ? `At ${gate.commit.slice(0, 8)}` : "Now";
  return section(
    "Tests",
    tabs("by", { night: "By night", run: "By run" }, by),
    el(
      ".card.grid",
      el(".row.dates", el("div"), columnHeads(nights, by), el(".state", commit), el("div")),
      rows.map((row, at) => gridRow(row, cells[at], hasTwin(row, at))),
    ),
    gridLegend(cells.flat()),
  );
}

/** In a store's first days, a column for each night would hide nearly every run. */
function likeliestColumns(rows, lastNight) {
  const isYoung = rows.every((row) => nightOf(row.runs[0][0]) > lastNight - YOUNG_DAYS);
  return isYoung && rows.some((row) => row.runs.length > row.nights.length) ? "run" : "night";
}

const cellsByRun = (row) => [...Array(COLUMNS - row.runs.length).fill(null), ...row.runs];

function cellsByNight(row, nights) {
  const byNight = new Map(row.nights.map((cell) => [nightOf(cell[0]), cell]));
  return nights.map((night) => byNight.get(night));
}

function columnHeads(nights, by) {
  const format = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
  const text = (night) => {
    const back = nights.at(-1) - night;
    if (by === "run") return back === 0 && "latest";
    return back % 7 === 0 && format.format(night * DAY * 1000);
  };
  return el(
    ".cells",
    nights.map((night) => el("span", el("span", text(night)))),
  );
}

function gridLegend(cells) {
  const shown = new Set(cells.filter(Boolean).map(([, mark]) => mark));
  const entry = (mark) => el("span", el(`i.cell.${mark}`, GLYPHS[mark]), label(mark));
  const marks = Object.keys(GLYPHS).filter((mark) => shown.has(mark));
  return el(".legend", marks.map(entry));
}

function gridRow(row, cells, hasTwin) {
  const toRun = address("run", { name: row.test });
  const cell = ([time, mark, id, remark]) => {
    const title = `${utcMinute(time)} UTC: ${label(mark)}${remark ? `. ${remark}` : ""}`;
    const href = `${toRun}&id=${encodeURIComponent(id)}`;
    return el(`a.cell.${mark}`, { href, title, "aria-label": title, tabindex: -1 }, GLYPHS[mark]);
  };
  const tags = [row.smoke && "smoke", hasTwin && row.shared && "imported", hasTwin && row.hardware];
  const href = address("test", { name: row.test, lane: row.trend?.lane ?? row.lane });
  return el(
    ".row",
    el("a.name", { href }, wrappable(row.test), tags.map(tag)),
    el(
      ".cells",
      cells.map((one) => (one ? cell(one) : el("span.cell"))),
    ),
    el(".state", row.state && pill(row.state)),
    row.trend && trendLink(row.trend),
    !row.runs.length && el("span.muted.trend", "no runs"),
  );
}

function trendLink(trend, text = measure(trend.latest, trend), name = trend.title) {
  const isMissed = trend.state === "missed";
  const state = !isMissed && breaches(trend.latest, trend) ? "out_of_bounds" : trend.state;
  return el(
    `a.trend.${state ?? ""}`,
    { href: seriesAddress(trend), title: [trend.metric, trend.hardware].filter(Boolean).join(", on ") },
    sparkline(trend.values),
    el("span", el("b", isMissed ? "no value" : text), el("small", wrappable(name))),
  );
}
