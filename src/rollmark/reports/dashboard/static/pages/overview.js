// The first page: can we ship?
"use strict";

async function overviewPage(site, params) {
  const branch = chosenBranch(site);
  const gate = await loadBranch(site, branch);
  if (!gate) return () => noVerdictBanner(site, branch);
  if (params.q?.trim()) return searchPage(site, gate, params);
  if (!site.tests.length && !gate.suite.length && !site.damaged.length) return emptyStore;
  const rows = rowsOf(gate);
  const findings = () => [
    alarmCards(gate.alarms, gate.totals.alarms),
    reasonList(gate.reasons, gate.totals.reasons),
    noteList(gate.notes, gate.totals.notes),
  ];
  return () => [
    verdictBanner(site, branch, gate),
    storeNotices(site, branch),
    el(".findings", findings()),
    auditCards(gate, gate.audits),
    grid(gate, rows, params),
    otherTests(site.tests, rows),
  ];
}

const emptyStore = () =>
  emptyCard("No runs yet", el("p", "Run ", el("code", "rollmark run"), ", then write this dashboard again."));

function storeNotices(site, branch) {
  const elsewhere = site.branches.filter((other) => other.name !== branch && other.alarms);
  const link = ({ name, alarms }) =>
    el("a", { href: address("", { branch: name ?? NO_BRANCH }) }, `${name ?? "no branch"} (${alarms})`);
  return [
    elsewhere.length &&
      el("p.notice", "Open alarms on other branches:", el("span.links", elsewhere.map(link))),
    site.damaged.length &&
      el(
        "details.notice",
        el("summary", `${plural(site.damaged.length, "damaged file")} in the store could not be read`),
        site.damaged.map(([key, problem]) => el("div", el("code", key), ` ${problem}`)),
      ),
  ];
}

function otherTests(tests, rows) {
  const inGrid = new Set(rows.map((row) => row.test));
  const others = tests.map(([test]) => ({ test })).filter(({ test }) => !inGrid.has(test));
  return linkList("others", "Not in this branch's suite", others, 5);
}

function linkList(name, title, found, limit) {
  const line = (one) =>
    el(
      "a.line.pair",
      { href: seriesAddress(one) },
      el(".name", wrappable(one.test)),
      one.metric && el("span", wrappable(one.metric)),
    );
  return (
    found.length &&
    section(
      title,
      null,
      folded(name, found, limit, (some) => el(".card.lines", some.map(line))),
    )
  );
}
