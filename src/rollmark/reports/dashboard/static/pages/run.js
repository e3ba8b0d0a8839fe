// One run: why it ended as it did, what it ran on, its attempts, curves and metrics.
"use strict";

const SHOWN_METRICS = 25;

const testCrumb = (test, run) => [test.name, address("test", { name: test.name, lane: run.lane })];
const reasonOf = (run) => run.why ?? run.reason;

async function runPage(site, params) {
  const test = await loadTest(site, params.name);
  const run = findRun(test, params.id);
  const [details, packages] = await Promise.all([loadDetails(run), loadPackages(run)]);

  return () => {
    // A verdict may cite another branch's run, and its reader then stays on the branch that was judged.
    if (!params.branch) adoptBranch(site, run.branch);
    const runs = runsLike(test, run);
    const earlier = realRunsBefore(runs, run);
    const title = [`${utcTime(run.time)} UTC`, statusPills(run)];
    const buttons = comparisonButtons(test, run, earlier.at(-1), lastPassBefore(runs, run), params.metric);
    const curves = (details?.curves ?? []).map((curve) => ["", curve]);
    const attempts = run.attempts.length && section("Attempts", null, attemptCards(run, details));
    const metrics = metricsOfRun(test, run, earlier, params.metric);
    const isExplainedByLog = run.status !== "passed" && !run.failedOn;
    return [
      pageHeader([testCrumb(test, run)], title, [run.id], buttons),
      runNotices(run, details),
      factsCard(test, run, details, packages),
      auditSections(details),
      curves.length && section("Curves", null, curveCards(curves)),
      sampleLinks(details),
      isExplainedByLog ? [attempts, metrics] : [metrics, attempts],
    ];
  };
}

function comparisonButtons(test, run, previous, lastPass, metric) {
  const button = (other, text) => el("a.button", { href: compareAddress(test, other, run, metric) }, text);
  return el(
    ".buttons",
    previous && button(previous, "Compare with the run before"),
    lastPass && lastPass !== previous && button(lastPass, "Compare with the last pass"),
  );
}

function runNotices(run, details) {
  const skipped = Object.entries(details?.skipped_parts ?? {}).map(([part, why]) => `Skipped ${part}: ${why}`);
  // An audit also leaves each finding as a note, for the terminal.
  const findings = (details?.audits ?? []).flatMap(({ audit }) => audit.findings);
  const notes = (details?.notes ?? []).filter((note) => !findings.some(({ id }) => note.startsWith(`${id}: `)));
  return [
    reasonOf(run) && el(`p.notice.${run.status}`, reasonOf(run)),
    run.remark && el(`p.notice.remark.${run.mark === "no_proof" ? "" : "plain"}`, run.remark),
    skipped.map((note) => el("p.notice", note)),
    notes.map((note) => el("p.notice.plain", note)),
  ];
}

function factsCard(test, run, details, packages) {
  const facts = [...runFacts(run, details), ["Versions", versionsOf(run).join(", ")]];
  const repeats = test.runs.filter((other) => areRepeats(run, other));
  const repeatLink = (other, at) =>
    el(`a.chip.${other.status}`, { href: runAddress(test, other), "aria-current": other === run }, `#${at + 1}`);
  if (repeats.length) facts.push(["Repeats", el(".chips", repeats.map(repeatLink))]);
  const versions = Object.entries(packages ?? {}).map(([name, version]) => el("span", `${name} ${version}`));
  return el(
    ".card",
    el(
      "dl.facts",
      facts.filter(([, value]) => value).map(([name, value]) => el("div", el("dt", name), el("dd", value))),
    ),
    packages && el("details.packages", el("summary", plural(versions.length, "package")), el("div", versions)),
  );
}

/** Pairs of a name and a text. Every run has the same names. */
function runFacts(run, details) {
  const attempt = details?.attempts.at(-1);
  const hasStoppedEarlier = attempt?.phase && attempt.phase !== "script";
  const script = hasStoppedEarlier ? `not reached: it ended in the phase “${label(attempt.phase)}”` : details?.script;
  return [
    ["Mode", run.smoke ? "smoke" : "full"],
    ["Took", run.seconds != null && duration(run.seconds)],
    ["Branch", run.branch],
    ["Commit", commitOf(run)],
    ["Hardware", run.hardware],
    ["Machines", run.machines],
    ["Cluster", details?.cluster && clusterText(details.cluster)],
    ["Prepare step", details?.prepare],
    ["Script", script],
  ];
}

function clusterText(cluster) {
  const size = ({ nodes, cpus, gpus }) => `${plural(nodes, "node")}, ${plural(cpus, "CPU")}, ${plural(gpus, "GPU")}`;
  const scaled = cluster.scaled_down && cluster.requested ? `; scaled down from ${size(cluster.requested)}` : "";
  return `${cluster.target}: ${size(cluster)}${scaled}`;
}

function sampleLinks(details) {
  const attempts = details?.attempts ?? [];
  const link = (sample, at) =>
    el(
      "a.line.sample",
      { href: sampleAddress(sample) },
      el("span.name", sample.title, attempts.length > 1 && tag(`attempt ${at + 1}`)),
      el("span.opens", "View a sample"),
    );
  const links = attempts.flatMap((attempt, at) => {
    const samples = Object.values(attempt.artifacts).map((key) => details.samples[key]);
    return samples.filter(Boolean).map((sample) => link(sample, at));
  });
  return links.length && section("Episodes", null, el(".card.lines", links));
}

/** Each metric is set against the last real run of its series that has a value for it. */
function metricsOfRun(test, run, earlier, chosen) {
  const isAmiss = (metric) => failedOn(run, metric) || run.metrics[metric] === null;
  const rank = (metric) => {
    if (metric === chosen) return 0;
    return isAmiss(metric) ? 1 : 2;
  };
  const metrics = Object.keys(run.metrics).sort((a, b) => rank(a) - rank(b));
  if (!metrics.length) return null;
  const repeats = repeatsOf(test, run);
  const columns = ["Metric", "Value"];
  if (repeats.length > 1) columns.push(`Median of ${repeats.length} repeats`);
  columns.push("Against the run before");

  const row = (metric) => {
    const cells = [metricLink(test, run, metric, chosen), valueCell(test, run, metric, valueIn(run, metric))];
    if (repeats.length > 1)
      cells.push(measure(sideOf(repeats, (one) => valueIn(one, metric)).value, ruleOf(test, run, metric)));
    const before = earlier.findLast((one) => one.lane === run.lane && valueIn(one, metric) != null);
    if (!before) return [...cells, el("span.muted", "–")];
    const source = before !== earlier.at(-1) && el("span.muted", ` since ${utcTime(before.time)}`);
    return [...cells, [changeCell(movement(test, metric, before, run)), source]];
  };
  return section(
    "Metrics",
    null,
    folded("metrics", metrics, SHOWN_METRICS, (some) => table(columns, some.map(row))),
  );
}

function metricLink(test, run, metric, chosen) {
  const href = seriesAddress({ test: test.name, metric, lane: run.lane });
  return el(`a.${metric === chosen ? "chosen" : ""}`, { href }, wrappable(metric));
}

/** `other` is a value beside it, from which it must look different if it is. */
function valueCell(test, run, metric, value, other) {
  const rule = ruleOf(test, run, metric);
  const text = measure(value, rule, other);
  if (breaches(value, rule))
    return [el("span.worse", text), el("span.muted", ` (needs ${boundsOf(rule).join(", ")})`)];
  return value === null || failedOn(run, metric) ? el("span.worse", text) : text;
}
