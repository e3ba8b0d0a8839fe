// An audit's findings, each of which opens its proof.
"use strict";

const findingsOf = (index) => index.overview.audit?.findings ?? [];
const findingsProvedBy = (index, number) =>
  findingsOf(index).filter(({ episodes }) => episodes.includes(number));

function auditVerdict({ passed, reason, findings }) {
  if (!passed) return el("p.notice.failed.verdict-line", el("b", "The audit failed: "), `${reason}.`);
  const found = findings.length ? "The spec accepts every finding." : "The search found nothing.";
  return el("p.notice.passed.verdict-line", el("b", "The audit passed. "), found);
}

function findingsSection(index) {
  const findings = findingsOf(index).toSorted(
    (a, b) => Number(Boolean(a.accepted)) - Number(Boolean(b.accepted)),
  );
  return (
    findings.length &&
    section(plural(findings.length, "finding"), null, el(".findings", findings.map(findingCard)))
  );
}

function findingCard(finding) {
  const { id, text, fix, accepted, episodes } = finding;
  return el(
    accepted ? ".card.finding.plain" : ".card.finding.failed",
    el(
      ".title",
      el("h3", wrappable(id), accepted && el("span.pill.plain", "accepted")),
      episodes.length && proofLink("a.button", episodes[0], "Open the proof"),
    ),
    el("p", text),
    el("p.muted", accepted ? `Accepted: ${accepted}` : fix),
  );
}

/** The filters go, or the list would not hold it. */
function proofLink(selector, number, ...content) {
  const changes = { ...NO_FILTERS, ...NEW_EPISODE, beside: null, episode: number };
  return viewLink(selector, changes, openEpisode, content);
}

/** A finding's first episode gets its whole text. The others may be shared by many findings. */
function proofNotices(index, number) {
  return findingsProvedBy(index, number).map(({ id, text, accepted, episodes }) => {
    const link = (other) =>
      other === number ? el("b", String(other)) : proofLink("a", other, String(other));
    const links = episodes.length > 1 && el("span.proofs", " Its episodes:", episodes.map(link));
    if (number !== episodes[0]) return el("p.notice.plain.proof", `Part of the proof of ${id}.`, links);
    return el(
      accepted ? "p.notice.plain.proof" : "p.notice.failed.proof",
      el("b", `Proof of ${id}. `),
      text,
      links,
    );
  });
}

/** A proof's second episode is what the first is measured against, if both played the same task and seed. */
async function controlOf({ index, header }) {
  const finding = findingsOf(index).find(
    ({ episodes }) => episodes[0] === header.episode && episodes.length > 1,
  );
  const row = finding ? rowOf(index, finding.episodes[1]) : -1;
  if (row < 0) return null;
  const control = await Side.load(index, index.episodes.item[row]);
  return control.header.task === header.task && control.header.seed === header.seed ? control : null;
}
