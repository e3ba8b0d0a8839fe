// The gate's alarms, reasons and notes, in the gate's order.
"use strict";

const cutShort = (shown, total) =>
  total > shown.length && el("span.muted", `the first ${shown.length} of ${total}`);
const seriesTags = ({ smoke, hardware }) => [smoke && tag("smoke"), tag(hardware)];

function alarmCards(alarms, total) {
  const card = (alarm) =>
    el(
      `a.card.alarm.${alarm.counts ? "" : "excused"}`,
      { href: seriesAddress(alarm) },
      el(
        "div",
        el("h3", alarm.metric, !alarm.counts && tag("does not count")),
        el("p", alarm.test, seriesTags(alarm)),
        el("p.muted", alarm.since),
      ),
      sparkline(alarm.values, alarm.first),
      el(".size", el("b", alarm.size), el("p.muted", alarm.levels)),
      alarm.suspects && el("p.muted.suspects", alarm.suspects),
    );
  return (
    alarms.length &&
    section(
      "Open alarms",
      cutShort(alarms, total),
      folded("alarms", alarms, 3, (some) => el(".alarms", some.map(card))),
    )
  );
}

function addressOfFinding(finding) {
  if (finding.run) return address("run", { name: finding.test, id: finding.run });
  return seriesAddress(finding);
}

function findingList(name, title, findings, total, limit) {
  const line = (finding) => {
    const parts = [
      el(".name", finding.test ?? "The store", seriesTags(finding)),
      el(".pills", finding.pills.map(pill)),
      el(".muted.clamp", { title: finding.text }, finding.text),
    ];
    return finding.test == null
      ? el(".line", parts)
      : el("a.line", { href: addressOfFinding(finding) }, parts);
  };
  return (
    findings.length &&
    section(
      title,
      cutShort(findings, total),
      folded(name, findings, limit, (some) => el(`.card.lines.${name}`, some.map(line))),
    )
  );
}

const reasonList = (reasons, total) => findingList("reasons", "Needs attention", reasons, total, 5);
const noteList = (notes, total) => findingList("notes", "Does not change the verdict", notes, total, 3);

/** What the gate says of one test, for that test's page. */
function reasonNotices(gate, test) {
  const notice = (finding, tone) =>
    el(
      `p.notice.${tone}`,
      finding.pills.map(pill),
      `It ${finding.text.replace(/\.$/, "")}. `,
      finding.run && el("a", { href: addressOfFinding(finding) }, "Open the run"),
    );
  const own = (findings = []) => findings.filter((one) => one.test === test && !one.metric);
  return [
    own(gate?.reasons).map((reason) => notice(reason, reason.pills[0])),
    own(gate?.notes).map((note) => notice(note, "plain")),
  ];
}
