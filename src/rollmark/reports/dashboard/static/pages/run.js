// One run: why it ended as it did, what it ran on, its attempts, curves and metrics.
"use strict";

const testCrumb = (test, run) => [test.name, address("test", { name: test.name, lane: run.lane })];

async function runPage(site, params) {
  const test = await loadTest(site, params.name);
  // The grid links by position, which is short; the id is what stays right in a shared link.
  const run = findRun(test, params.id ?? test.runs[params.at]?.id);
  const details = run.file && (await load(run.file));

  return () => {
    if (!params.id) remember({ at: null, id: run.id });
    adoptBranch(site, run.branch);
    const earlier = realRunsBefore(runsLike(test, run), run);
    const facts = runFacts(run, details).filter(([, value]) => value);
    const comparison = earlier[0] && compareAddress(test, earlier[0], run, params.metric);
    return [
      pageHeader(
        [testCrumb(test, run)],
        [`${utcTime(run.time)} UTC`, pill(statusOf(run)), run.excluded && tag("excluded")],
        [run.id],
        comparison && el("a.button", { href: comparison }, "Compare with the run before"),
      ),
      runNotices(run, details),
      el(
        "dl.card.facts",
        facts.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
      ),
      details?.curves.length && section("Curves", null, curveCards(details.curves.map((one) => ["", one]))),
      sampleLinks(details),
      run.attempts.length && section("Attempts", null, attemptCards(run, details)),
      metricsOfRun(test, run, earlier, params.metric),
    ];
  };
}

function runNotices(run, details) {
  const skipped = Object.entries(details?.skipped_parts ?? {}).map(
    ([part, why]) => `Skipped ${part}: ${why}`,
  );
  const reason = run.why ?? run.reason;
  return [
    reason && el(`p.notice.${run.status}`, reason),
    skipped.map((note) => el("p.notice", note)),
    [run.excluded, ...(details?.notes ?? [])].map((note) => note && el("p.notice.plain", note)),
  ];
}

function sampleLinks(details) {
  const links = (details?.attempts ?? []).flatMap((attempt, at) =>
    Object.values(attempt.artifacts)
      .map((key) => details.samples[key])
      .filter(Boolean)
      .map(({ file, title }) =>
        el(
          "a.line.sample",
          { href: `rollmark-files/data/${encodeURIComponent(file)}` },
          el("span.name", title, details.attempts.length > 1 && tag(`attempt ${at + 1}`)),
          el("span.opens", "View a sample"),
        ),
      ),
  );
  return links.length && section("Episodes", null, el(".card.lines", links));
}

function runFacts(run, details) {
  const size = ({ nodes, cpus, gpus }) =>
    `${plural(nodes, "node")}, ${plural(cpus, "CPU")}, ${plural(gpus, "GPU")}`;
  const cluster = details?.cluster;
  const scaled =
    cluster?.scaled_down && cluster.requested ? `; scaled down from ${size(cluster.requested)}` : "";
  return [
    ["Mode", run.smoke ? "smoke" : "full"],
    ["Took", run.seconds != null && duration(run.seconds)],
    ["Branch", run.branch],
    ["Commit", commitOf(run)],
    ["Hardware", run.hardware],
    ["Cluster", cluster && `${cluster.target}: ${size(cluster)}${scaled}`],
    ["Versions", versionsOf(run).join(", ")],
    ["Script", details?.script],
  ];
}

/** Each metric is set against the last real run of its series that has a value for it. */
function metricsOfRun(test, run, earlier, chosen) {
  const isAmiss = (metric) =>
    run.metrics[metric] === null || breaches(run.metrics[metric], ruleOf(test, run, metric));
  const rank = (metric) => (metric === chosen ? 0 : isAmiss(metric) ? 1 : 2);
  const row = (metric) => {
    const before = earlier.find((one) => one.lane === run.lane && valueIn(one, metric) != null);
    const change = before && movement(test, metric, before, run);
    const source = before && before !== earlier[0] && el("span.muted", ` since ${utcTime(before.time)}`);
    return [
      metricLink(test, run, metric, chosen),
      valueCell(test, run, metric),
      change ? [el(`span.${change.tone}`, change.text), source] : el("span.muted", "–"),
    ];
  };
  const metrics = Object.keys(run.metrics).sort((a, b) => rank(a) - rank(b));
  const columns = ["Metric", "Value", "Against the last real run"];
  return (
    metrics.length &&
    section(
      "Metrics",
      null,
      folded("metrics", metrics, 25, (some) => table(columns, some.map(row))),
    )
  );
}

function metricLink(test, run, metric, chosen) {
  const href = seriesAddress({ test: test.name, metric, lane: run.lane });
  return el(`a.${metric === chosen ? "chosen" : ""}`, { href }, metric);
}

/** `other` is a value beside it, from which it must look different if it is. */
function valueCell(test, run, metric, other) {
  const [value, rule] = [valueIn(run, metric), ruleOf(test, run, metric)];
  const text = measure(value, rule, other);
  if (breaches(value, rule))
    return [el("span.worse", text), el("span.muted", ` (needs ${boundsOf(rule).join(", ")})`)];
  return value === null ? el("span.worse", text) : text;
}
