// The gate's verdict, the commit that it is about, and the runs that it rests on.
"use strict";

// However long the passes last, a page this old may know nothing of a week of failures.
const MAX_READY_DAYS = 8;
const SIGNS = { ready: "✓", blocked: "×" };
const NAMED_TESTS = 8;

const isSound = (test) => ["passing", "carried"].includes(test.state);

function troubleFirst(tests) {
  const rank = (test) => {
    if (["failing", "regressed"].includes(test.state)) return 0;
    if (["unstable", "disabled", "quarantined"].includes(test.state)) return 2;
    return isSound(test) ? 3 : 1;
  };
  return tests.toSorted((a, b) => rank(a) - rank(b));
}

/** Only "ready" can run out: without new runs, nothing else becomes true or false. */
function shownVerdict(site, gate) {
  if (gate.verdict !== "ready") return gate;
  const until = Math.min(gate.expires ?? Infinity, site.built + MAX_READY_DAYS * DAY);
  const isAhead = site.built > now() + DAY;
  if (now() < until && !isAhead) return { ...gate, until };
  const why = isAhead
    ? `By your clock this page is from the future, ${utcMinute(site.built)} UTC.`
    : `The verdict ran out on ${utcMinute(until)} UTC.`;
  const summary = `${why} Write the dashboard again.`;
  return { ...gate, verdict: "unproven", headline: "Out of date", summary, counts: null };
}

function branchChooser(site, chosen) {
  const judged = site.branches.map(({ name }) => name);
  const names = [...new Set([...judged, ...site.idle, chosen])];
  if (names.length < 2) return chosen;
  const text = (name) => (name ?? "no branch") + (site.idle.includes(name) ? " (idle)" : "");
  const options = names.map((name) => [name ?? NO_BRANCH, text(name)]);
  return chooser("Branch", options, chosen ?? NO_BRANCH, (name) => addressWith({ branch: name }));
}

function question(site, branch, commit) {
  const choice = branchChooser(site, branch);
  return el(
    ".eyebrow",
    "Can we ship",
    commit && [" ", el("code", { title: commit }, commit.slice(0, 8))],
    choice && [commit ? " on " : " ", choice],
    "?",
  );
}

function headlineOf(site, branch, { verdict, commit, headline, summary }, ...more) {
  return [
    el(".sign", { "aria-hidden": true }, SIGNS[verdict] ?? "?"),
    el(".words", question(site, branch, commit), el("h1", headline), el("p.summary", summary), more),
  ];
}

function verdictBanner(site, branch, gate) {
  const shown = shownVerdict(site, gate);
  const holds = shown.until ? `, and holds until ${utcMinute(shown.until)} UTC` : "";
  const when = el("p.when", `Judged on ${utcMinute(site.built)} UTC${holds}.`);
  return el(
    `.card.judgement.${shown.verdict}`,
    el(
      `.verdict.${shown.verdict}`,
      { "data-until": shown.until },
      headlineOf(site, branch, shown, when),
      shown.counts && figures(shown.counts),
    ),
    gate.later.map((text) => el("p.notice.later", text)),
    evidenceList(gate),
  );
}

function figures({ alarms, failing, unproven, flaky }) {
  const figure = (number, name, tone) => el(`.figure.${number ? tone : ""}`, el("b", String(number)), name);
  return el(
    ".figures",
    figure(alarms, alarms === 1 ? "alarm" : "alarms", "regressed"),
    figure(failing, "failing", "failing"),
    figure(unproven, "unproven", "unproven"),
    figure(flaky, "flaky", "flaky"),
  );
}

function evidenceList(gate) {
  const carried = gate.suite.filter((test) => test.carried);
  const ran = gate.suite.filter((test) => !test.carried && test.ranAt);
  const absent = gate.suite.filter((test) => !test.carried && !test.ranAt);
  const lastRan = ran.length && `last on ${utcMinute(Math.max(...ran.map((test) => test.ranAt)))}`;
  const onIt = gate.commit ? " on it" : "";
  return el(
    "dl.evidence",
    gate.subject && el("div", el("dt", "Commit"), el("dd", gate.subject)),
    evidenceGroup("ran", `Ran${onIt}`, ran, lastRan),
    evidenceGroup("carried", "Carried over", carried),
    evidenceGroup("absent", `Not run${onIt}`, absent),
  );
}

function evidenceGroup(name, title, tests, remark) {
  if (!tests.length) return null;
  const chip = (test) => {
    const state = !isSound(test) && label(test.state);
    const words = [state, test.carried && test.text].filter(Boolean).join(", ");
    const href = test.state === "regressed" ? address("test", { name: test.test }) : addressOfFinding(test);
    return el(`a.chip.${test.state}`, { href, title: test.text }, el("b", wrappable(test.test)), words && ` ${words}`);
  };
  return el(
    "div",
    { "data-group": name },
    el("dt", `${title} (${tests.length})`, remark && el("small", remark)),
    el(
      "dd",
      folded(name, troubleFirst(tests), NAMED_TESTS, (some) => el(".chips", some.map(chip))),
    ),
  );
}

function noVerdictBanner(site, branch) {
  const command = el("code", `rollmark dashboard --branch ${shellWord(branch ?? NO_BRANCH)}`);
  const summary = site.idle.includes(branch)
    ? ["This dashboard has no verdict for it. To get one, write it with ", command, "."]
    : "This dashboard has no verdict for it. Choose another branch, or run the suite on this one.";
  const headline = `No recent runs on “${branch ?? "no branch"}”`;
  return el(".card.verdict.plain", headlineOf(site, branch, { headline, summary }));
}
