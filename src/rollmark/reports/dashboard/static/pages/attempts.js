// A run's attempts: their phases, their logs and their artifacts.
"use strict";

/** With `others`, the attempts of another run, each log is marked where the two differ. `side` names this run. */
function attemptCards(run, details, others = [], side = null) {
  const { attempts } = details ?? run;
  const folder = el("code", `files/${run.id}/`);
  const logElsewhere = () =>
    el("p.muted", "Logs of older runs stay in the store until they are pruned, under ", folder.cloneNode(true));
  const counterpart = ({ status }) => others.findLast((other) => other.status === status) ?? others.at(-1);
  return attempts.map((attempt, index) =>
    el(
      ".card.panel.attempt",
      el(
        ".title",
        el("h3", side && `${side}: `, `Attempt ${index + 1}`, pill(attempt.status)),
        el("span.muted", attempt.exit_code != null && `exit code ${attempt.exit_code}`),
      ),
      attempts.length > 1 && attempt.reason && el("p", attempt.reason),
      phaseBar(attempt.phases),
      details ? [logView(attempt, counterpart(attempt)), artifactNotes(attempt, details.samples)] : logElsewhere(),
    ),
  );
}

function artifactNotes(attempt, samples) {
  const lead = attempt.pruned ? "Pruned artifact: " : "Artifact in the store: ";
  const keys = Object.values(attempt.artifacts).filter((key) => !samples[key]);
  return keys.map((key) => el("p.muted", lead, el("code", key)));
}

function phaseBar(phases) {
  if (!phases.length) return null;
  const part = (phase, at) =>
    el("i", { style: `flex-grow:${phase.seconds * 1000};background:${LINE_COLORS[at % LINE_COLORS.length]}` });
  const entry = (phase, at) => el("span", part(phase, at), `${label(phase.name)} ${duration(phase.seconds)}`);
  return [el(".phases", phases.map(part)), el(".legend", phases.map(entry))];
}
