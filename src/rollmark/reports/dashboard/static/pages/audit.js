// An env's audit: its findings with their proofs, its best scores and its coverage.
"use strict";

const AUDIT_FINDINGS_AT_FIRST = 3;

const sampleAddress = (sample) => `rollmark-files/data/${encodeURIComponent(sample.file)}`;
const wholePercent = (share) => `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}%`;
const scoreText = (score) => (score == null ? "–" : amount(score));
const openFirst = (findings) => findings.toSorted((a, b) => Boolean(a.accepted) - Boolean(b.accepted));

function findingLine(sample, finding, withAdvice) {
  const advice = finding.accepted ? `Accepted: ${finding.accepted}` : withAdvice && finding.fix;
  const name = el(`code.${finding.accepted ? "muted" : "worse"}`, wrappable(finding.id));
  return el(
    "a.line.finding",
    { href: `${sampleAddress(sample)}#?${new URLSearchParams({ finding: finding.id })}` },
    el(".name", name, finding.accepted && tag("accepted")),
    el("span.opens", "View the proof"),
    el("p", finding.text),
    advice && el("p.muted", advice),
  );
}

/** An audit that reached nothing has no findings either, and must not look like a clean one. */
function withoutFindings(audit) {
  if (audit.findings.some((finding) => !finding.accepted)) return null;
  if (audit.reason) return el("p.line.worse", `${capitalized(audit.reason)}.`);
  const other = audit.findings.length ? " other" : "";
  return el("p.line.muted", `No${other} findings in ${plural(audit.episodes_played, "episode")}.`);
}

/** The first page's cards. Each is a sample, with the run that it is from and the test's trends. */
function auditCards(gate, audits) {
  if (!audits.length) return null;
  const card = (sample) => auditCard(sample, listedIn(gate, sample.test).state);
  const failedFirst = audits.toSorted((a, b) => a.audit.passed - b.audit.passed);
  return section(
    "Audits",
    null,
    folded("audits", failedFirst, 4, (some) => el(".panels.audits", some.map(card))),
  );
}

/** `state` is the gate's word, since a later run may have failed before its audit ended. */
function auditCard(sample, state) {
  const { test, run, audit } = sample;
  const trend = (one) =>
    one.metric === "coverage"
      ? trendLink(one, wholePercent(one.latest), "coverage")
      : trendLink(one, amount(one.latest), "best score");
  const href = address("test", { name: test, lane: sample.trends[0]?.lane });
  const source = [sample.env, run.smoke && "smoke", commitOf(run), `${utcMinute(run.time)} UTC`];
  const findings = (some) => some.map((finding) => findingLine(sample, finding, false));
  return el(
    ".card.lines.audit",
    el(
      ".line.top-line",
      el(
        "div",
        el("h3", el("a", { href }, wrappable(test)), pill(state)),
        el("p.muted", source.filter(Boolean).join(" · ")),
      ),
      el(".trends", sample.trends.map(trend)),
    ),
    folded(`findings.${test}`, openFirst(audit.findings), AUDIT_FINDINGS_AT_FIRST, findings),
    withoutFindings(audit),
  );
}

/** All that a run's audits found, for its page and its test's. `source` says which run that is. */
function auditSections(details, source) {
  return (details?.audits ?? []).map((sample) => {
    const { audit } = sample;
    const findings = openFirst(audit.findings).map((finding) => findingLine(sample, finding, true));
    return section(
      `Audit of ${sample.env}`,
      source?.(),
      el(
        ".panels.audits",
        el(".card.lines.audit", findings, withoutFindings(audit)),
        el("div", folded(`tasks.${sample.env}`, audit.tasks, 8, taskScores), auditNotes(audit)),
      ),
    );
  });
}

function taskScores(tasks) {
  const hasPolicy = tasks.some((task) => task.policy != null);
  const columns = ["Task", "Doing nothing", "Random", "Best"];
  if (hasPolicy) columns.push("Policy");
  const row = ({ name, floor, random, best, policy, reached }) => {
    const title = [wrappable(name), !reached && tag("no reward reached")];
    const cells = [title, scoreText(floor), scoreText(random), el("b", scoreText(best))];
    return hasPolicy ? [...cells, scoreText(policy)] : cells;
  };
  return table(columns, tasks.map(row));
}

function auditNotes(audit) {
  const coverage = audit.coverage != null && `The audit ran ${wholePercent(audit.coverage)} of the env's lines.`;
  return [coverage, ...audit.notes].filter(Boolean).map((note) => el("p.muted.note", note));
}
