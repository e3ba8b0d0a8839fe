// The table of tasks, which can be searched and sorted.
"use strict";

const TASKS_A_PAGE = 8;
const SHOWN_REMARKS = 6;
const MIN_SHARED_START = 20;
const VERDICT_ORDER = ["worse", "undecided", "same", "better"];
const byName = new Intl.Collator("en", { numeric: true }).compare;

function taskSection({ overview }) {
  const shownTable = () =>
    overview.against && view.scores !== "own" ? overview.against.table : overview.table;
  const search =
    overview.table.rows.length > TASKS_A_PAGE && textFilter("find", "Search the tasks", { tasks: null });
  const tabsOf = () =>
    viewTabs("scores", { against: "Against the other", own: "Scores" }, view.scores ?? "against");
  const stateOf = () => [view.scores, view.find, view.sort, view.descending, view.tasks, view.task];
  return section(
    "Tasks",
    el(".filters", search, overview.against && live("div", () => view.scores, tabsOf)),
    live("div", stateOf, () => taskTable(shownTable(), overview)),
  );
}

/** Whether a name holds every word of a search, in any case. */
function matcherOf(search) {
  const words = search.toLowerCase().split(/\s+/);
  return (name) => words.every((word) => name.toLowerCase().includes(word));
}

function taskTable({ columns, rows, total, remarks }, overview) {
  const matches = matcherOf(view.find ?? "");
  const found = sortedTasks(
    rows.filter(({ name }) => matches(name)),
    columns,
  );
  const { shown, pager } = paged("tasks", found, TASKS_A_PAGE, view.tasks);
  const cellsOf = ({ cells, bar }) =>
    cells.map((cell, at) => {
      const column = columns[at + 1];
      if (column === "Verdict") return el(`span.pill.is-${cell}`, cell);
      return column === "Mean" ? el(".with-bar", cell, meanBar(overview, bar)) : cell;
    });
  const start = sharedStart(rows.map(({ name }) => name));
  const lines = shown.map((row) => [taskLink(row, start), ...cellsOf(row)]);
  if (total && !view.find) lines.push([el("b", "all"), ...cellsOf({ cells: total })]);
  const card = table(columns.map(columnHeading), lines);
  card.classList.add("tasks");
  const sorted = card.querySelectorAll("th")[columns.indexOf(view.sort)];
  sorted?.setAttribute("aria-sort", view.descending ? "descending" : "ascending");
  if (!found.length) card.append(el("p.nothing", "No task matches."));
  const remarksView = (some) => some.map((remark) => el("p", remark));
  return [card, el(".below", el(".remarks", firstOf(remarks, SHOWN_REMARKS, "remark", remarksView)), pager)];
}

function taskLink({ name, hasNoSignal }, start) {
  const isChosen = view.task === name;
  const changes = { ...NEW_LIST, task: isChosen ? null : name };
  const follow = () => visit(changes).then(() => reveal(".browser"));
  const link = viewLink(
    isChosen ? "a.chosen" : "a",
    changes,
    follow,
    { "data-focus": `task ${name}` },
    start && el("span.start", el("span", start)),
    wrappable(shortName(name.slice(start.length), 200)),
  );
  return [link, hasNoSignal && tag("no signal")];
}

/** The long path that all the names begin with, if any. It is drawn faintly, and not on a phone. */
function sharedStart(names) {
  let start = names.length > 1 ? names[0].slice(0, 200) : "";
  for (const name of names) while (!name.startsWith(start)) start = start.slice(0, -1);
  const end = Math.max(...[..."/:,=_-"].map((separator) => start.lastIndexOf(separator))) + 1;
  return end >= MIN_SHARED_START ? start.slice(0, end) : "";
}

/** Long names often begin alike, so the middle goes. */
function shortName(name, most) {
  return name.length > most ? `${name.slice(0, most / 2)}…${name.slice(-most / 2)}` : name;
}

function columnHeading(column) {
  if (column === "Ends") return column;
  const onclick = () =>
    change({ sort: column, descending: view.sort === column && !view.descending ? 1 : null, tasks: null });
  return el("button", { onclick, "data-focus": `sort ${column}`, title: `Sort by ${column}` }, column);
}

/** By the first number in the column's cells. Those with none come last. */
function sortedTasks(rows, columns) {
  const column = columns.indexOf(view.sort);
  const direction = view.descending ? -1 : 1;
  if (column < 0) return rows;
  if (column === 0) return rows.sort((a, b) => direction * byName(a.name, b.name));
  const valueOf = (cell) =>
    view.sort === "Verdict" ? VERDICT_ORDER.indexOf(cell) : parseFloat(cell.replaceAll(",", ""));
  const values = new Map(rows.map((row) => [row, valueOf(row.cells[column - 1])]));
  const numbered = rows.filter((row) => !Number.isNaN(values.get(row)));
  numbered.sort((a, b) => direction * (values.get(a) - values.get(b)));
  return [...numbered, ...rows.filter((row) => Number.isNaN(values.get(row)))];
}

/** The mean and its interval, on the scale of all the rollout's scores. */
function meanBar({ score_min: least, score_max: most }, bar) {
  if (bar?.mean == null || least === most) return null;
  const at = (value) => 100 * clamped(((value ?? bar.mean) - least) / (most - least), 0, 1);
  const interval = el("i", { style: `left:${at(bar.low)}%;right:${100 - at(bar.high)}%` });
  return el(".mean", interval, el("b", { style: `left:${at(bar.mean)}%` }));
}
