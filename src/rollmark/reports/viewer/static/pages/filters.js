// Which episodes are listed, and in what order. A row is a position in the index's columns.
"use strict";

const MAX_TASK_SUGGESTIONS = 1000;
const ANY_FAULT = "any-fault";
const NO_FILTERS = { task: null, end: null, min: null, max: null };
const NEW_EPISODE = { episodes: null, episode: null, finding: null, step: null };
const NEW_LIST = { ...NEW_EPISODE, beside: null };
let latestMatch = {};

const filterState = () => [view.task, view.end, view.min, view.max, view.order];

function episodeFilters(index) {
  const ends = index.ends.map((end) => [end, label(end)]);
  const orders = [
    ["", "In order"],
    ["lowest", "Lowest first"],
    ["highest", "Highest first"],
  ];
  if (index.episodes.partner) orders.push(["loss", "Largest loss first"]);
  const suggestions = index.tasks.slice(0, MAX_TASK_SUGGESTIONS).map((name) => el("option", { value: name }));
  return el(
    ".filters",
    textFilter("task", "Task", NEW_LIST, { list: "task-names" }),
    el("datalist", { id: "task-names" }, suggestions),
    choiceFilter("end", "End", NEW_LIST, [["", "Every end"], [ANY_FAULT, "Any fault"], ...ends]),
    textFilter("min", "Score from", NEW_LIST, { size: 9 }),
    textFilter("max", "Score up to", NEW_LIST, { size: 9 }),
    choiceFilter("order", "Order", NEW_LIST, orders),
  );
}

/** Each step asks for them again, and must not go through a million episodes. */
function matchingRows(index) {
  const key = JSON.stringify(filterState());
  if (latestMatch.key === key) return latestMatch.rows;
  const tests = [
    taskTest(index),
    endTest(index),
    boundTest(index, view.min, 1),
    boundTest(index, view.max, -1),
  ].filter(Boolean);
  const rows = [...index.episodes.episode.keys()].filter((row) => tests.every((test) => test(row)));
  const rankOf = ranking(index.episodes);
  if (rankOf) rows.sort((a, b) => rankOf(a) - rankOf(b));
  latestMatch = { key, rows };
  return rows;
}

/** The task of that very name, or else those that the search finds. */
function taskTest({ tasks, episodes }) {
  if (!view.task) return null;
  const isWanted = tasks.map(tasks.includes(view.task) ? (name) => name === view.task : matcherOf(view.task));
  return (row) => isWanted[episodes.task[row]];
}

function endTest({ ends, episodes }) {
  if (view.end === ANY_FAULT) return (row) => episodes.score[row] === null || episodes.retried[row] > 0;
  return view.end && ((row) => ends[episodes.end[row]] === view.end);
}

/** `side` is 1 for a lower bound and -1 for an upper one. A score that is shown as the bound is within it. */
function boundTest({ episodes }, text, side) {
  const bound = typedNumber(text);
  if (Number.isNaN(bound)) return null;
  const rounding = Math.max(Math.abs(bound), 1) / 1000;
  const isShownAsBound = (score) => typedNumber(amount(score)) === bound || score.toFixed(3) === text.trim();
  return (row) => {
    const score = episodes.score[row];
    if (score === null) return false;
    const margin = side * (score - bound);
    return margin >= 0 || (margin > -rounding && isShownAsBound(score));
  };
}

/** As the page writes numbers, or with a decimal comma. NaN for anything else. */
function typedNumber(text = "") {
  const typed = text.trim().replace("−", "-");
  const hasThousands = /^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(typed);
  return typed ? Number(typed.replaceAll(",", hasThousands ? "" : ".")) : NaN;
}

/** No score ranks as the lowest, and no partner as no loss. */
function ranking({ score, partnerScore }) {
  const scoreAt = (row) => score[row] ?? -1e300;
  if (view.order === "lowest") return scoreAt;
  if (view.order === "highest") return (row) => -scoreAt(row);
  if (view.order === "loss")
    return (row) => (partnerScore?.[row] == null ? 1e300 : scoreAt(row) - partnerScore[row]);
  return null;
}
