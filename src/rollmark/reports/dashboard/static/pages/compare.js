// Two runs side by side.
"use strict";

const SIDE_NAMES = ["A", "B"];

async function comparePage(site, params) {
  const test = await loadTest(site, params.name);
  const runs = [findRun(test, params.a), findRun(test, params.b)];
  const [details, packages] = await Promise.all([
    Promise.all(runs.map(loadDetails)),
    Promise.all(runs.map(loadPackages)),
  ]);
  const [a, b] = runs;

  return () => {
    if (!params.branch) adoptBranch(site, b.branch);
    const curves = details.flatMap((one, side) =>
      (one?.curves ?? []).map((curve) => [`${SIDE_NAMES[side]}: `, curve]),
    );
    const attempts = (run, side) =>
      el("div", attemptCards(run, details[side], details[1 - side]?.attempts, SIDE_NAMES[side]));
    return [
      pageHeader([testCrumb(test, b)], "Two runs side by side", [], otherPairs(test, a, b)),
      el(".sides", runChooser(test, "a", a, params.metric), runChooser(test, "b", b, params.metric)),
      comparisonNotices(runs),
      metricsOfPair(test, a, b, params.metric),
      whatRan(runs, details, packages),
      curves.length && section("Curves", null, curveCards(curves)),
      runs.some((run) => run.attempts.length) &&
        section("Attempts", null, el(".sides", runs.map(attempts))),
    ];
  };
}

function otherPairs(test, a, b) {
  const lastPass = lastPassBefore(runsLike(test, b), b);
  const isShown = lastPass && (lastPass === a || areRepeats(lastPass, a));
  const button = (changes, text) => el("a.button", { href: addressWith(changes) }, text);
  return el(
    ".buttons",
    isShown && el("span.muted", "A is the last pass before B"),
    lastPass && !isShown && button({ a: lastPass.id }, "Compare B with the last pass"),
    button({ a: b.id, b: a.id }, "Swap"),
  );
}

function runChooser(test, param, chosen, metric) {
  const isMixed = test.runs.some((run) => run.lane !== chosen.lane);
  const describe = (run) =>
    [utcTime(run.time), label(run.mark), commitOf(run), isMixed && run.lane].filter(Boolean).join(" · ");
  const options = test.runs.toReversed().map((run) => [run.id, describe(run)]);
  const name = param.toUpperCase();
  return el(
    ".side-choice",
    el("b", name),
    chooser(`Run ${param}`, options, chosen.id, (id) => addressWith({ [param]: id })),
    el("a.nowrap", { href: runAddress(test, chosen, metric) }, `Open ${name}`),
  );
}

function comparisonNotices(runs) {
  const [a, b] = runs;
  const differ = (field) => a[field] && b[field] && a[field] !== b[field];
  const areApart = a.smoke !== b.smoke || a.branch !== b.branch || differ("hardware");
  const caveat = (run, side) => {
    const ending = run.status !== "passed" && (reasonOf(run) ?? run.status);
    const words = [ending, run.mark !== "not_blocking" && run.remark].filter(Boolean).join(". ");
    return words && el(`p.notice.${hasFailed(run) ? "failed" : "plain"}`, `${SIDE_NAMES[side]}: ${words}`);
  };
  return [
    areApart && el("p.notice", "These runs differ in mode, hardware or branch, so they belong to different series."),
    differ("machines") && el("p.notice", `The machines differ. A had ${a.machines}. B had ${b.machines}.`),
    areRepeats(a, b) && a !== b && el("p.notice.plain", "These are repeats of one run, so they differ by noise."),
    runs.map(caveat),
  ];
}

/** First the metric that the reader came for, then what failed a run, what got worse, and the largest changes. */
function metricsOfPair(test, a, b, chosen) {
  const changes = Object.keys({ ...a.metrics, ...b.metrics }).map((metric) => ({
    metric,
    ...movement(test, metric, a, b),
  }));
  if (!changes.length) return null;
  const rank = ({ metric, tone }) => {
    if (metric === chosen) return 0;
    if (failedOn(b, metric) || failedOn(a, metric)) return 1;
    return tone === "worse" ? 2 : 3;
  };
  changes.sort((x, y) => rank(x) - rank(y) || y.size - x.size);
  const sideCell = (run, metric, side, other) => [
    valueCell(test, run, metric, side.value, other.value),
    side.samples.length > 1 &&
      el("span.muted", { title: side.samples.join(", ") }, ` median of ${side.samples.length}`),
  ];
  const row = (change) => [
    metricLink(test, b, change.metric, chosen),
    sideCell(a, change.metric, change.before, change.after),
    sideCell(b, change.metric, change.after, change.before),
    changeCell(change),
  ];
  return section(
    "Metrics",
    null,
    folded("metrics", changes, SHOWN_METRICS, (some) => table(["Metric", "A", "B", "Change"], some.map(row))),
  );
}

function whatRan(runs, details, packages) {
  // What only one side's files hold is unknown of the other, and no difference.
  const hasDetails = details.every(Boolean);
  const [left, right] = runs.map((run, side) => [
    ["Status", label(run.status ?? "imported")],
    ...runFacts(run, hasDetails ? details[side] : null),
  ]);
  const facts = left.map(([name, value], at) => [name, value, right[at][1]]);
  const rows = [...facts, ...versionsOfPair(runs, packages)].filter(([, one, other]) => one || other);
  const differs = ([name, one, other]) => (one || "") !== (other || "") && name !== "Took";
  const differing = rows.filter(differs);
  const cells = (row) => [row[0], row[1] || "–", el(differs(row) ? "mark" : "span.muted", row[2] || "–")];
  const inOrder = [...differing, ...rows.filter((row) => !differs(row))];
  return section(
    "What ran",
    el("span.muted", packagesNote(packages)),
    folded("facts", inOrder, Math.max(differing.length, 4), (some) => table(["", "A", "B"], some.map(cells))),
  );
}

/** The few that every record names, and each other package that differs. */
function versionsOfPair([a, b], [before, after]) {
  const named = Object.keys({ ...a.versions, ...b.versions });
  const rows = named.map((name) => [name, a.versions[name], b.versions[name]]);
  if (!before || !after) return rows;
  const others = Object.keys({ ...before, ...after }).filter((name) => !named.includes(name));
  for (const name of others.sort())
    if (before[name] !== after[name]) rows.push([name, before[name] ?? "absent", after[name] ?? "absent"]);
  return rows;
}

function packagesNote(packages) {
  if (packages.every(Boolean)) return "Differences first, among all installed packages";
  const unlisted = SIDE_NAMES.filter((_, side) => !packages[side]);
  return `${unlisted.join(" and ")} recorded no list of packages`;
}
