// A test's page: where it stands on one branch, its metrics over time, its latest curves and its runs.
"use strict";

const WORST_STATES_FIRST = ["regressed", "out_of_bounds", "no_value", "warning"];

async function testPage(site, params) {
  const suite = (await loadBranch(site, chosenBranch(site)))?.suite ?? [];
  const hasNeverRun = !fileOfTest(site, params.name) && suite.some(({ test }) => test === params.name);
  const test = hasNeverRun ? { name: params.name, runs: [] } : await loadTest(site, params.name);
  const named = test.runs.findLast((run) => run.lane === params.lane);
  const branch = named?.branch ?? chosenBranch(site);
  const gate = await loadBranch(site, branch);
  const isImportWithoutBranch = (run) => !run.branch && !run.status;
  const here = test.runs.filter((run) => (run.branch ?? null) === branch || isImportWithoutBranch(run));
  if (!named && !here.length) return () => notOnBranch(test, branch, gate);

  const hasCharts = named && test.series.some(({ lane }) => lane === named.lane);
  const lead = hasCharts ? named : likeliestRun(test, named ? runsLike(test, named) : here, params.metric);
  const runs = runsLike(test, lead);
  const curveRun = latestWith(runs, "curves");
  const auditRun = params.metric ? null : latestWith(runs, "audits");
  const [curveDetails, auditDetails] = await Promise.all([curveRun, auditRun].map(loadDetails));

  return () => {
    adoptBranch(site, branch);
    const curves = curveRun && curvesSection(test, curveRun, curveDetails.curves);
    const isYoung = !params.metric && runs.length < 3; // its curves then say more than its history
    const [history, unwatched] = historySections(test, lead.lane, runs, params);
    const isApart = !here.includes(lead) && branch != null;
    const listed = isApart ? null : listedIn(gate, test.name);
    const isFailing = listed?.state === "failing";
    return [
      testHeader(test, lead, runs, listed),
      isApart
        ? el("p.notice.plain", `These runs were on no branch. They count for ${branch} only if their commit is on it.`)
        : reasonNotices(gate, test.name),
      isFailing && bisectionList(test),
      auditSections(auditDetails, () => runSource(test, auditRun)),
      isYoung ? [curves, history] : [history, curves],
      unwatched,
      !isFailing && bisectionList(test),
      runsTable(test, runs),
    ];
  };
}

/** The run whose curves or audits the page shows. */
function latestWith(runs, what) {
  const having = runs.filter((run) => run[what] && !isExcluded(run) && !isDatedAhead(run.time));
  return preferring(having, [(run) => !isAside(run), isReal]).at(-1);
}

/** What the gate says of a test. Of namesakes in two suite files, the one in more trouble speaks. */
function listedIn(gate, name) {
  const namesakes = gate?.suite.filter((listed) => listed.test === name) ?? [];
  return troubleFirst(namesakes)[0];
}

function notOnBranch(test, branch, gate) {
  const listed = listedIn(gate, test.name);
  const others = [...new Map(test.runs.map((run) => [run.branch, run])).values()];
  const link = (run) => {
    const href = address("test", {
      name: test.name,
      ...(run.branch ? { branch: run.branch } : { lane: run.lane }),
    });
    return el("a", { href }, run.branch ?? "no branch");
  };
  return [
    pageHeader([], [wrappable(test.name), listed && pill(listed.state)], [listed?.frequency, test.team]),
    reasonNotices(gate, test.name),
    el(
      "p.notice.plain",
      branch ? `It has no runs on ${branch}.` : "It has no runs here.",
      others.length && [" It has run on:", el("span.links", others.map(link))],
    ),
  ];
}

/** A run of the lane to show first: this branch's own before others, one in trouble, full before smoke. */
function likeliestRun(test, runs, metric) {
  const series = test.series.filter((one) => !metric || one.metric === metric);
  const lanes = (some) => new Set(some.map(({ lane }) => lane));
  const measured = lanes(series);
  const alarmed = lanes(series.filter((one) => one.state === "regressed" && !one.ended));
  const blocking = runs.filter((run) => ["failed", "timeout"].includes(run.mark));
  const failingModes = new Set(blocking.map((run) => run.smoke));
  const wishes = [
    (run) => metric && measured.has(run.lane),
    (run) => run.branch,
    (run) => alarmed.has(run.lane) || failingModes.has(run.smoke),
    (run) => run.status,
    (run) => !run.smoke,
    (run) => !isDatedAhead(run.time),
    (run) => measured.has(run.lane),
  ];
  return preferring(runs, wishes).at(-1);
}

/** `listed` is what the gate says of the test. Where it says nothing, the latest run speaks. */
function testHeader(test, lead, runs, listed) {
  const latest = preferring(runs, [(run) => !isAside(run), (run) => !isDatedAhead(run.time)]).at(-1);
  const measured = new Set(test.series.map(({ lane }) => lane));
  const charted = new Set(test.runs.filter((run) => measured.has(run.lane)).map(modeOf));
  const choices = test.runs.filter(
    (run) => run === lead || measured.has(run.lane) || !charted.has(modeOf(run)),
  );
  const lanes = [...new Map(choices.map((run) => [run.lane, laneName(run)]))];
  return pageHeader(
    [],
    [wrappable(test.name), listed ? pill(listed.state) : statusPills(latest)],
    [listed?.frequency, test.team, plural(runs.length, "run")],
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
  const isWatched = (series) => series.direction || boundsOf(series).length || series.states.includes("out_of_bounds");
  const rank = ({ states }) => {
    const place = WORST_STATES_FIRST.indexOf(states[0]);
    return place === -1 ? WORST_STATES_FIRST.length : place;
  };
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

const runSource = (test, run) =>
  el("span", el("a", { href: runAddress(test, run) }, `Run of ${utcTime(run.time)}`), " ", statusPills(run));

function curvesSection(test, run, curves) {
  return section("Curves", runSource(test, run), curveCards(curves.map((curve) => ["", curve])));
}

function bisectionList(test) {
  if (!test.bisections.length) return null;
  const line = ({ time, metric, lines: [answer, ...details] }) =>
    el(
      ".line.bisection",
      el(".name", answer),
      el("span.muted.nowrap", utcMinute(time)),
      el("p.muted", [`Sought: ${metric ? `a change in ${metric}` : "a failure"}.`, ...details].join(" ")),
    );
  return section(
    "What bisect found",
    null,
    folded("bisections", test.bisections, 2, (some) => el(".card.lines", some.map(line))),
  );
}

function runsTable(test, runs) {
  const isMixed = new Set(runs.map((run) => run.hardware).filter(Boolean)).size > 1;
  const row = (run) => {
    const previous = realRunsBefore(runs, run).at(-1);
    const remark = !["not_blocking", "regressed"].includes(run.mark) && run.remark; // their pills say it
    const changes = upgrades(previous, run).map(({ text }) => text);
    const notes = [reasonOf(run), remark, ...changes].filter(Boolean).join("; ");
    return [
      el("a.nowrap", { href: runAddress(test, run) }, utcTime(run.time)),
      el("span.nowrap", statusPills(run)),
      el("span.nowrap", duration(run.seconds)),
      el("code.nowrap", commitOf(run)),
      ...(isMixed ? [run.hardware] : []),
      el(".muted.clamp", { title: notes }, wrappable(notes)),
      previous && el("a", { href: compareAddress(test, previous, run) }, "Compare"),
    ];
  };
  const columns = ["Started (UTC)", "Status", "Took", "Commit", ...(isMixed ? ["Hardware"] : []), "Notes", ""];
  return section(
    "Runs",
    null,
    folded("runs", runs.toReversed(), 15, (some) => table(columns, some.map(row))),
  );
}
