// Finds a branch's alarms, reasons, tests and metrics.
"use strict";

async function searchPage(site, gate, params) {
  const branch = chosenBranch(site);
  const words = params.q.toLowerCase().split(/\s+/);
  const matches = (...texts) => words.every((word) => texts.join(" ").toLowerCase().includes(word));
  const matchesFinding = (one) => matches(one.test, one.text, one.hardware, ...one.pills.map(label));
  const rows = rowsOf(gate).filter((row) => matches(row.test, row.team, row.hardware));
  const metrics = (await load("metrics")).flatMap(([test, byBranch]) => {
    const names = new Set(byBranch.flatMap(([owner, own]) => ([branch, null].includes(owner) ? own : [])));
    return [...names].filter((metric) => matches(test, metric)).map((metric) => ({ test, metric }));
  });
  const tests = site.tests.filter(([test]) => matches(test));

  return () => {
    const results = [
      alarmCards(gate.alarms.filter((one) => matches(one.test, one.metric, one.hardware, one.suspects))),
      reasonList(gate.reasons.filter(matchesFinding)),
      noteList(gate.notes.filter(matchesFinding)),
      grid(rows, params),
      otherTests(tests, rows),
      linkList("metrics", "Metrics", metrics, 20),
    ];
    if (!results.some(Boolean)) return emptyCard(`Nothing matches “${params.q}”`);
    return el(
      ".results",
      el("p.muted", `Matches${branch ? ` on ${branch}` : ""}. Enter opens the best one.`),
      results,
    );
  };
}

/** The link that Enter follows: the test of that very name, else the first hit. */
function bestHit(page, query) {
  const named = [...page.querySelectorAll(".results a.name")].find(
    (link) => link.firstChild.textContent.toLowerCase() === query.trim().toLowerCase(),
  );
  return named ?? page.querySelector(".results a:is(.alarm, .line, .name)");
}
