// The gate's verdict, for as long as it holds by the reader's clock.
"use strict";

const OLD_AFTER_DAYS = 2;
// However long the passes last, a page this old may know nothing of a week of failures.
const MAX_READY_DAYS = 8;

const now = () => Date.now() / 1000;
// `data-until` is when an element stops being true. The page is then drawn again.

function ageNotice(site) {
  const days = Math.floor((now() - site.built) / DAY);
  if (days < OLD_AFTER_DAYS) return el("div", { "data-until": site.built + OLD_AFTER_DAYS * DAY });
  const text = `This dashboard was written ${days} days ago, and knows nothing of the runs since.`;
  return el("p.notice.age", { "data-until": site.built + (days + 1) * DAY }, text);
}

/** Only "ready" can run out: without new runs, nothing else becomes true or false. */
function shownVerdict(site, gate) {
  if (gate.verdict !== "ready") return gate;
  const until = Math.min(gate.expires ?? Infinity, site.built + MAX_READY_DAYS * DAY);
  const isAhead = site.built > now() + DAY;
  if (now() < until && !isAhead) return { ...gate, until };
  const why = isAhead
    ? `By your clock this page is from the future, ${utcTime(site.built)} UTC.`
    : `The verdict of ${utcTime(site.built)} UTC ran out on ${utcTime(until)} UTC.`;
  const summary = `${why} Write the dashboard again.`;
  return { verdict: "unproven", commit: gate.commit, headline: "Out of date", summary };
}

function branchChooser(site, chosen) {
  const names = [...new Set([...site.branches.map(({ name }) => name), chosen])];
  if (names.length < 2) return chosen && ` ${chosen}`;
  const options = names.map((name) => [name ?? "", name ?? "no branch"]);
  return chooser("Branch", options, chosen ?? "", (name) => addressWith({ branch: name || null }));
}

const commitName = (commit, branch) =>
  commit && [" ", el("code", { title: commit }, commit.slice(0, 8)), branch && " on"];

function banner(site, branch, { verdict, commit, headline, summary, until }, figures) {
  return el(
    `.card.verdict.${verdict}`,
    { "data-until": until },
    el(".sign", { "aria-hidden": true }, { ready: "✓", blocked: "×" }[verdict] ?? "?"),
    el(
      ".words",
      el(".eyebrow", "Can we ship", commitName(commit, branch), branchChooser(site, branch), "?"),
      el("h1", headline),
      el("p", summary),
    ),
    figures,
  );
}

function verdictBanner(site, branch, gate) {
  const shown = shownVerdict(site, gate);
  const { counts } = shown;
  const figure = (number, name, tone) => el(`.figure.${number ? tone : ""}`, el("b", String(number)), name);
  const figures = counts && [
    figure(counts.alarms, counts.alarms === 1 ? "alarm" : "alarms", "regressed"),
    figure(counts.failing, "failing", "failing"),
    figure(counts.unproven, "unproven", "unproven"),
    figure(counts.flaky, "flaky", "flaky"),
  ];
  return banner(site, branch, shown, figures && el(".figures", figures));
}

function noVerdictBanner(site, branch) {
  const summary =
    "This dashboard has no verdict for it. Choose another branch, or run the suite on this one.";
  return banner(site, branch, { verdict: "plain", headline: `No recent runs on “${branch}”`, summary });
}
