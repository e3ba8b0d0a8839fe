// The top of the page: what was played, and its scores by task.
"use strict";

const TASKS_A_PAGE = 12;

function heading({ overview, episodes }) {
  const sample = episodes.keptAs?.length;
  return [
    el("h1", overview.folder ?? overview.env ?? "Rollout"),
    el("p.muted", overview.headline),
    overview.warnings.map((warning) => el("p.notice.failed", warning)),
    overview.against && el(`p.notice.is-${overview.against.verdict}`, overview.against.sentence),
    sample &&
      el(
        "p.notice.plain",
        `The scores are of all episodes. This sample keeps ${sample}: the faults, the worst and some typical ones.`,
      ),
  ];
}

/** Buttons that set the parameter `name` to a page of `total` rows. Returns the page's first row too. */
function pager(name, total, size, asked) {
  const last = Math.max(Math.ceil(total / size) - 1, 0);
  const page = Math.min(Math.max(Math.floor(asked) || 0, 0), last);
  const button = (text, about, to) =>
    el(
      "button",
      {
        "aria-label": `${about} ${name}`,
        "data-focus": about + name,
        disabled: to < 0 || to > last,
        onclick: () => change({ [name]: to }),
      },
      text,
    );
  const [first, end] = [page * size, Math.min((page + 1) * size, total)];
  const range = `${(first + 1).toLocaleString("en")}–${end.toLocaleString("en")} of ${total.toLocaleString("en")}`;
  return [first, last && el(".pager", button("‹", "Previous", page - 1), range, button("›", "Next", page + 1))];
}

function taskSection({ overview }, params) {
  const compared = params.scores !== "own" && overview.against;
  const { table: [columns, rows], remarks } = compared || overview;
  const [first, pages] = pager("tasks", overview.tasks.length, TASKS_A_PAGE, params.tasks);
  const row = ([name, ...numbers], at) => {
    const [short, ...cells] = rows[first + at];
    const href = addressWith({ task: params.task === name ? null : name, episodes: null, episode: null });
    const link = el(`a.${params.task === name ? "chosen" : ""}`, { href, title: name }, short);
    return [[link, numbers[3] && tag("no signal")], ...shown(cells, meanBar(overview, ...numbers))];
  };
  const shown = (cells, bar) =>
    compared ? [el(`span.pill.is-${cells[0]}`, cells[0]), ...cells.slice(1)] : cells.toSpliced(2, 0, bar);
  const total = rows.slice(overview.tasks.length).map(([name, ...cells]) => [el("b", name), ...shown(cells, "")]);
  const left = overview.taskCount - overview.tasks.length;
  return section(
    "Tasks",
    [pages, overview.against && tabs("scores", { against: "Against the other", own: "Scores" }, compared ? "against" : "own")],
    table(compared ? columns : columns.toSpliced(3, 0, ""), [
      ...overview.tasks.slice(first, first + TASKS_A_PAGE).map(row),
      ...total,
    ]),
    el(".remarks", [...remarks, left && `The sample leaves out ${plural(left, "task")}.`].map((one) => one && el("p", one))),
  );
}

/** The mean and its interval, on the scale of all the rollout's scores. */
function meanBar({ score_min: least, score_max: most }, mean, low, high) {
  if (mean === null || least === most) return "";
  const at = (value) => 100 * Math.min(Math.max(((value ?? mean) - least) / (most - least), 0), 1);
  return el(
    ".mean",
    el("i", { style: `left:${at(low)}%;right:${100 - at(high)}%` }),
    el("b", { style: `left:${at(mean)}%` }),
  );
}
