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
        el("h3", wrappable(alarm.title), !alarm.counts && tag("does not count")),
        el("p", wrappable(alarm.test), alarm.smoke && tag("smoke")),
      ),
      sparkline(alarm.values, alarm.first),
      el(".size", el("b", alarm.size), el("p.muted", alarm.levels)),
      el("p.muted.suspects", [alarm.since, alarm.suspects].filter(Boolean).join("; ")),
      alarm.hardware && el("p.suspects", tag(alarm.hardware)),
    );
  return (
    alarms.length &&
    section(
      alarms.some((alarm) => alarm.counts) ? "Open alarms" : "Open alarms that do not count",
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
      el(".name", wrappable(finding.test ?? "The store"), seriesTags(finding)),
      el(".pills", finding.pills.map(pill)),
      el(".muted", wrappable(finding.text)),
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
  if (!gate) return null;
  const notice = (finding, tone) =>
    el(
      `p.notice.${tone}`,
      finding.pills?.map(pill),
      `It ${finding.text.replace(/\.$/, "")}. `,
      finding.run && el("a", { href: addressOfFinding(finding) }, "Open the run"),
    );
  const own = (findings) => findings.filter((one) => one.test === test && !one.metric);
  const carried = own(gate.suite).filter((listed) => listed.carried);
  return [
    own(gate.reasons).map((reason) => notice(reason, reason.pills[0])),
    [...carried, ...own(gate.notes)].map((note) => notice(note, "plain")),
  ];
}
