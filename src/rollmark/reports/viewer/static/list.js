// The list of episodes, and its filters.
"use strict";

const EPISODES_A_PAGE = 15;
const MAX_TASK_OPTIONS = 1000;
let latestMatch = {};

/** Positions in the index. Stepping redraws the page, and must not go through a million episodes again. */
function matching(index, { task, end, min, max, order }) {
  const key = JSON.stringify([task, end, min, max, order]);
  if (latestMatch.key === key) return latestMatch.rows;
  const { episode = [], score, partnerScore, ...columns } = index.episodes;
  const [taskAt, endAt] = [index.tasks.indexOf(task), index.ends.indexOf(end)];
  const [least, most] = [Number(min ?? -Infinity), Number(max ?? Infinity)];
  const rows = [];
  for (let at = 0; at < episode.length; at++) {
    if ((task != null && columns.task[at] !== taskAt) || (end != null && columns.end[at] !== endAt)) continue;
    if ((min ?? max) != null && !(score[at] !== null && score[at] >= least && score[at] <= most)) continue;
    rows.push(at);
  }
  const value = (one) => one ?? -1e300; // no score sorts as the lowest
  const orders = new Map([
    ["lowest", (at) => value(score[at])],
    ["highest", (at) => -value(score[at])],
    ["loss", (at) => (partnerScore?.[at] == null ? 1e300 : value(score[at]) - partnerScore[at])],
  ]);
  const rank = orders.get(order);
  if (rank) rows.sort((a, b) => rank(a) - rank(b));
  latestMatch = { key, rows };
  return rows;
}

function filters(index, params) {
  const narrowed = (name, value) => ({ [name]: value || null, episodes: null, episode: null, step: null });
  const choice = (name, about, options) =>
    chooser(about, options, params[name] ?? "", (value) => addressWith(narrowed(name, value)));
  const bound = (name, about) =>
    el("input", {
      type: "number",
      step: "any",
      value: params[name],
      placeholder: about,
      "aria-label": about,
      "data-focus": name,
      onchange: (event) => change(narrowed(name, event.target.value)),
    });
  const tasks = [...new Set([...index.tasks.slice(0, MAX_TASK_OPTIONS), params.task ?? index.tasks[0]])];
  const orders = [["", "In order"], ["lowest", "Lowest first"], ["highest", "Highest first"]];
  return el(
    ".filters",
    choice("task", "Task", [["", "Every task"], ...tasks.sort().map((name) => [name, name])]),
    choice("end", "End", [["", "Every end"], ...index.ends.map((end) => [end, label(end)])]),
    bound("min", "Score from"),
    bound("max", "Score up to"),
    choice("order", "Order", index.episodes.partner ? [...orders, ["loss", "Largest loss first"]] : orders),
  );
}

const scoreText = (score) => (score === null ? "–" : amount(score));

function episodeList(index, params, rows, open) {
  const { episode, task, end, score, steps, keptAs, partnerScore } = index.episodes;
  const page = params.episodes ?? Math.max(rows.indexOf(open), 0) / EPISODES_A_PAGE;
  const [first, pages] = pager("episodes", rows.length, EPISODES_A_PAGE, page);
  const line = (at) => {
    const number = String(episode[at]);
    const isBeside = params.beside === number;
    const facts = [label(index.ends[end[at]]), plural(steps[at], index.overview.kind === "harbor" ? "turn" : "step")];
    return el(
      `.entry.${at === open ? "open" : ""}`,
      el(
        "a",
        { href: addressWith({ episode: number, step: null }), "data-focus": `episode ${number}` },
        el("span.what", el("b", number), " ", index.tasks[task[at]]),
        el(`b.${score[at] === null ? "worse" : ""}`, scoreText(score[at])),
        el("span.muted", facts.join(" · "), tag(keptAs?.[at])),
        el("span.muted", partnerScore && `other ${scoreText(partnerScore[at])}`),
      ),
      el(
        "button",
        {
          title: "Show beside the open episode",
          "aria-label": `Show episode ${number} beside`,
          "aria-pressed": String(isBeside),
          "data-focus": `beside ${number}`,
          onclick: () => change({ beside: isBeside ? null : number }),
        },
        "+",
      ),
    );
  };
  const lines = rows.slice(first, first + EPISODES_A_PAGE).map(line);
  return el(".card.list", lines.length ? lines : el("p.muted", "No episode matches."), pages);
}
