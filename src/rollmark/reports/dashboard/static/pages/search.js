// Finds a branch's alarms, reasons, tests and metrics.
"use strict";

async function searchPage(site, gate, params) {
  const branch = chosenBranch(site);
  const words = params.q.toLowerCase().split(/\s+/);
  const matches = (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const matchesFinding = (one) => matches(one.test, one.text, one.hardware, ...one.pills.map(label));
  const matchesAudit = ({ test, env, audit }) => matches(test, env, ...audit.findings.map(({ id }) => id));
  const rows = rowsOf(gate).filter((row) => matches(row.test, row.team, row.hardware));
  const tests = site.tests.filter(([test]) => matches(test));
  const metrics = metricsOnBranch(await load("metrics"), branch).filter((one) => matches(one.test, one.metric));
  const named = testNamed(site, gate, params.q);

  return () => {
    const results = [
      alarmCards(gate.alarms.filter((one) => matches(one.test, one.metric, one.hardware, one.suspects))),
      reasonList(gate.reasons.filter(matchesFinding)),
      noteList(gate.notes.filter(matchesFinding)),
      auditCards(gate, gate.audits.filter(matchesAudit)),
      grid(gate, rows, params),
      otherTests(tests, rows),
      linkList("metrics", "Metrics", metrics, 20),
    ];
    if (!results.some(Boolean)) return emptyCard(`Nothing matches “${params.q}”`);
    const best = named ? el("a.named", { href: address("test", { name: named }) }, named) : "the first one";
    return el(".results", el("p.muted", `Matches${branch ? ` on ${branch}` : ""}. Enter opens `, best, "."), results);
  };
}

function metricsOnBranch(metricsByTest, branch) {
  return metricsByTest.flatMap(([test, byBranch]) => {
    const own = byBranch.filter(([owner]) => owner === branch || owner === null);
    const names = new Set(own.flatMap(([, metrics]) => metrics));
    return [...names].map((metric) => ({ test, metric }));
  });
}

/** The test of that very name, whether or not the results show it. Case counts only where it must. */
function testNamed(site, gate, query) {
  const names = [...gate.suite.map(({ test }) => test), ...site.tests.map(([test]) => test)];
  const typed = query.trim();
  return (
    names.find((name) => name === query || name === typed) ??
    names.find((name) => name.toLowerCase() === typed.toLowerCase())
  );
}

/** The link that Enter follows. */
const bestHit = (page) => page.querySelector(".results a:is(.named, .alarm, .line, .name)");
