// The top of the page: what was played, and its verdict.
"use strict";

function pageHeading({ overview, episodes }) {
  const { against, audit } = overview;
  const sampled = episodes.keptAs?.length;
  const kinds = audit
    ? "the proofs, the faults and some others"
    : "the faults, the worst and some typical ones";
  return [
    el("h1", overview.folder ?? overview.env ?? "Rollout"),
    el("p.muted", overview.headline),
    overview.warnings.map((warning) => el("p.notice.failed", warning)),
    audit && auditVerdict(audit),
    against && el(`p.notice.is-${against.verdict}`, against.sentence),
    sampled &&
      el("p.notice.plain", `The scores are of all episodes. This sample keeps ${sampled}: ${kinds}.`),
  ];
}
