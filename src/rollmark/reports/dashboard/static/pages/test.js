// A test's page: where it stands on one branch, its metrics over time, its latest curves and its runs.
"use strict";

const WORST_STATES_FIRST = ["regressed", "out_of_bounds", "no_value", "warning"];

async function testPage(site, params) {
  const suite = (await loadBranch(site, chosenBranch(site)))?.suite ?? [];
  const hasNeverRun = !fileOfTest(site, params.name) && suite.some(([name]) => name === params.name);
  const test = hasNeverRun ? { name: params.name, runs: [] } : await loadTest(site, params.name);
  const named = test.runs.findLast((run) => run.lane === params.lane);
  const branch = named?.branch ?? chosenBranch(site);
  const gate = await loadBranch(site, branch);
  const here = test.runs.filter((run) => (run.branch ?? null) === branch || !(run.branch || run.status));
  if (!named && !here.length) return () => notOnBranch(test, branch, gate);
  const hasCharts = named && test.series.some(({ lane }) => lane === named.lane);
  const lead = hasCharts ? named : likeliestRun(test, named ? runsLike(test, named) : here, params.metric);
  const runs = runsLike(test, lead);
  const withCurves = runs.filter((run) => run.curves && !run.excluded && !isDatedAhead(run.time));
  const curveRun = withCurves.findLast(isReal) ?? withCurves.at(-1);
  const details = curveRun && (await load(curveRun.file));

  return () => {
    adoptBranch(site, branch);
    const curves = curveRun && curvesSection(test, curveRun, details.curves);
    const young = !params.metric && runs.length < 3; // its curves then say more than its history
    const [history, unwatched] = historySections(test, lead.lane, runs, params);
    const isApart = !here.includes(lead) && branch != null;
    return [
      testHeader(test, lead, runs, gate),
      isApart
        ? el("p.notice.plain", `These runs were on no branch, and do not count for ${branch}.`)
        : reasonNotices(gate, test.name),
      young ? [curves, history] : [history, curves],
      unwatched,
      runsTable(test, runs),
    ];
  };
}

/** What the suite says of the test. */
function suiteFacts(gate, test) {
  const listed = gate?.suite.find(([name]) => name === test.name);
  return [...new Set([listed?.[1], test.team, listed?.[2]])];
}

function notOnBranch(test, branch, gate) {
  const others = [...new Map(test.runs.map((run) => [run.branch, run])).values()];
  const link = (run) => {
    const href = address("test", {
      name: test.name,
      ...(run.branch ? { branch: run.branch } : { lane: run.lane }),
    });
    return el("a", { href }, run.branch ?? "no branch");
  };
  return [
    pageHeader([], test.name, suiteFacts(gate, test)),
    reasonNotices(gate, test.name),
    el(
      "p.notice.plain",
      branch ? `It has no runs on ${branch}.` : "It has no runs here.",
      others.length && [" It has run on:", el("span.links", others.map(link))],
    ),
  ];
}

/** A run of the lane to show first: this branch's own before others, full before smoke, an alarm's, the latest. */
function likeliestRun(test, runs, metric) {
  const series = test.series.filter((one) => !metric || one.metric === metric);
  const lanes = (some) => new Set(some.map(({ lane }) => lane));
  const [measured, alarmed] = [
    lanes(series),
    lanes(series.filter((one) => one.state === "regressed" && !one.ended)),
  ];
  const wishes = [
    (run) => metric && measured.has(run.lane),
    (run) => run.branch,
    (run) => alarmed.has(run.lane),
    (run) => run.status,
    (run) => !run.smoke,
    (run) => !isDatedAhead(run.time),
    (run) => measured.has(run.lane),
  ];
  return wishes.reduce((left, wish) => (left.some(wish) ? left.filter(wish) : left), runs).at(-1);
}

/** The status is that of the mode's latest run, on whatever hardware; of repeats, the worst. */
function testHeader(test, lead, runs, gate) {
  const counted = runs.filter((run) => !run.excluded && !isDatedAhead(run.time));
  const last = counted.findLast((run) => run.status) ?? counted.at(-1) ?? runs.at(-1);
  const repeats = last.batch == null ? [] : counted.filter((run) => run.batch === last.batch);
  const latest = repeats.findLast(hasFailed) ?? repeats.findLast((run) => run.status !== "passed") ?? last;
  const measured = new Set(test.series.map(({ lane }) => lane));
  const charted = new Set(test.runs.filter((run) => measured.has(run.lane)).map(modeOf));
  const choices = test.runs.filter(
    (run) => run === lead || measured.has(run.lane) || !charted.has(modeOf(run)),
  );
  const lanes = [...new Map(choices.map((run) => [run.lane, laneName(run)]))];
  return pageHeader(
    [],
    [test.name, pill(last.excluded ? "excluded" : statusOf(latest))],
    [...suiteFacts(gate, test), plural(runs.length, "run")],
    lanes.length > 1
      ? chooser("Series", lanes, lead.lane, (lane) => addressWith({ lane }))
      : el("span.muted", laneName(lead)),
  );
}

const modeOf = (run) => JSON.stringify([run.smoke, run.branch]);
const laneName = (run) =>
  [run.lane, !run.branch && (run.status ? "no branch" : "imported")].filter(Boolean).join(", ");

/** The metrics that have a direction or a bound, and the others. */
function historySections(test, lane, runs, params) {
  const inLane = test.series.filter((one) => one.lane === lane).map((one) => withPoints(test, one, runs));
  const whole = params.range === "all";
  const hides = ({ points }) => points.length > RECENT_RUNS || isDatedAhead(points.at(-1).run.time);
  const range =
    inLane.some(hides) && tabs("range", { recent: "Recent", all: "All runs" }, whole ? "all" : "recent");
  const cards = (some) =>
    el(
      ".panels",
      some.map((one) => seriesCard(test, one, whole)),
    );
  const chosen = inLane.filter(({ metric }) => metric === params.metric);
  if (chosen.length) {
    const everyMetric = el("a", { href: addressWith({ metric: null }) }, "All metrics");
    return [section("History", [everyMetric, range], el(".single", cards(chosen)), chartLegend())];
  }
  const isWatched = (series) => series.direction || boundsOf(series).length;
  const rank = ({ states }) => [...WORST_STATES_FIRST, states[0]].indexOf(states[0]);
  const watched = inLane.filter(isWatched).sort((a, b) => rank(a) - rank(b));
  const others = inLane.filter((series) => !isWatched(series));
  return [
    [
      params.metric && el("p.notice.plain", `${params.metric} has no values in this series.`),
      watched.length && section("History", range, folded("metrics", watched, 6, cards), chartLegend()),
    ],
    others.length &&
      section(
        "Metrics without a direction",
        [el("span.muted", "These raise no alarms"), !watched.length && range],
        folded("others", others, 4, cards),
        !watched.length && chartLegend(),
      ),
  ];
}

function curvesSection(test, run, curves) {
  const source = [el("a", { href: runAddress(test, run) }, `Run of ${utcTime(run.time)}`), pill(statusOf(run))];
  return section("Curves", source, curveCards(curves.map((curve) => ["", curve])));
}

function runsTable(test, runs) {
  const mixed = new Set(runs.map((run) => run.hardware).filter(Boolean)).size > 1;
  const row = (run) => {
    const [previous] = realRunsBefore(runs, run);
    const notes = [run.excluded ?? run.why ?? run.reason, ...upgrades(previous, run)];
    return [
      el("a.nowrap", { href: runAddress(test, run) }, utcTime(run.time)),
      el("span.nowrap", pill(statusOf(run)), run.excluded && tag("excluded")),
      el("span.nowrap", duration(run.seconds)),
      el("code.nowrap", commitOf(run)),
      ...(mixed ? [run.hardware] : []),
      el(".muted.clamp", notes.filter(Boolean).join("; ")),
      previous && el("a", { href: compareAddress(test, previous, run) }, "Compare"),
    ];
  };
  const columns = ["Started (UTC)", "Status", "Took", "Commit", ...(mixed ? ["Hardware"] : []), "Notes", ""];
  return section(
    "Runs",
    null,
    folded("runs", runs.toReversed(), 15, (some) => table(columns, some.map(row))),
  );
}
