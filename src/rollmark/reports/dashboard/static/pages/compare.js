// Two runs side by side.
"use strict";

async function comparePage(site, params) {
  const test = await loadTest(site, params.name);
  const runs = [findRun(test, params.a), findRun(test, params.b)];
  const details = await Promise.all(runs.map((run) => run.file && load(run.file)));
  const [a, b] = runs;

  return () => {
    if (!params.branch) adoptBranch(site, b.branch);
    const curves = details.flatMap((one, side) =>
      (one?.curves ?? []).map((curve) => [`${"AB"[side]}: `, curve]),
    );
    const attempts = (run, side) =>
      el("div", attemptCards(run, details[side], details[1 - side]?.attempts.at(-1)));
    return [
      pageHeader([testCrumb(test, b)], "Two runs side by side", []),
      el(".sides", runChooser(test, "a", a), runChooser(test, "b", b)),
      comparisonNotices(runs),
      metricsOfPair(test, a, b, params.metric),
      section("What ran", null, table(["", "A", "B"], factsOfPair(runs, details))),
      curves.length && section("Curves", null, curveCards(curves)),
      runs.some((run) => run.attempts.length) &&
        section("Attempts of A and B", null, el(".sides", runs.map(attempts))),
    ];
  };
}

function runChooser(test, param, chosen) {
  const mixed = new Set(test.runs.map((run) => run.lane)).size > 1;
  const describe = (run) =>
    [utcTime(run.time), label(statusOf(run)), run.excluded && "excluded", commitOf(run), mixed && run.lane]
      .filter(Boolean)
      .join(" · ");
  const options = test.runs.toReversed().map((run) => [run.id, describe(run)]);
  const select = chooser(`Run ${param}`, options, chosen.id, (id) => addressWith({ [param]: id }));
  return el("label", el("b.nowrap", param.toUpperCase()), select);
}

function comparisonNotices(runs) {
  const [a, b] = runs;
  const apart =
    a.smoke !== b.smoke || a.branch !== b.branch || (a.hardware && b.hardware && a.lane !== b.lane);
  const caveat = (run) => run.excluded ?? (run.status !== "passed" && (run.why ?? run.reason ?? run.status));
  return [
    apart &&
      el("p.notice", "These runs differ in mode, hardware or branch, so they belong to different series."),
    runs.map(
      (run, side) =>
        caveat(run) && el(`p.notice.${hasFailed(run) ? "failed" : "plain"}`, `${"AB"[side]}: ${caveat(run)}`),
    ),
  ];
}

/** The metric that the reader came for is first. Then come those that got worse, and the largest changes. */
function metricsOfPair(test, a, b, chosen) {
  const metrics = Object.keys({ ...a.metrics, ...b.metrics })
    .map((metric) => ({ metric, ...movement(test, metric, a, b) }))
    .map((one) => ({ ...one, rank: one.metric === chosen ? 0 : one.tone === "worse" ? 1 : 2 }))
    .sort((x, y) => x.rank - y.rank || y.size - x.size);
  const row = ({ metric, text, tone }) => [
    metricLink(test, b, metric, chosen),
    valueCell(test, a, metric, valueIn(b, metric)),
    valueCell(test, b, metric, valueIn(a, metric)),
    el(`span.${tone}`, text),
  ];
  return (
    metrics.length &&
    section(
      "Metrics",
      null,
      folded("metrics", metrics, 25, (some) => table(["Metric", "A", "B", "Change"], some.map(row))),
    )
  );
}

function factsOfPair(runs, details) {
  const packages = Object.keys({ ...runs[0].versions, ...runs[1].versions });
  const [left, right] = runs.map((run, side) => [
    ["Status", label(statusOf(run))],
    // What only one side's details hold is unknown of the other, and no difference.
    ...runFacts(run, details.every(Boolean) ? details[side] : null).filter(([name]) => name !== "Versions"),
    ...packages.map((name) => [name, run.versions[name]]),
  ]);
  return left
    .map(([name, value], at) => [name, value || "–", right[at][1] || "–"])
    .filter(([, one, other]) => one !== "–" || other !== "–")
    .map(([name, one, other]) => [name, one, one === other ? el("span.muted", other) : el("mark", other)]);
}
