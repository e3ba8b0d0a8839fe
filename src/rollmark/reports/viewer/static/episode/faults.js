// Where an episode failed, and its earlier attempts.
"use strict";

const MAX_ERROR_SUMMARY = 200;

/** The cause, in one line. It often follows a long quote of the action, so the middle goes. */
function errorSummary(error) {
  const lines = linesOf(error.trim());
  const line = lines[0].startsWith("Traceback") ? lines.at(-1) : lines[0];
  return shortName(line, MAX_ERROR_SUMMARY);
}

/** It blames an action only if one was under way. */
function placeOfFault({ steps, failed_action: action, final_observation: observation }, unit) {
  if (action) return `It failed at step ${wholeNumber(steps)}`;
  if (steps) return `It has no score after ${plural(steps, unit)}`;
  return observation || unit !== "step"
    ? `It failed before its first ${unit}`
    : "It failed before a step was recorded";
}

function faultNotice({ header, hasFault, index }) {
  if (!hasFault) return null;
  const place = placeOfFault(header, unitOf(index));
  const hasSteps = header.failed_action || header.rewards.length;
  const follow = (changes) => changeAndShow(changes, ".parts .moment.failed");
  const where = hasSteps ? viewLink("a", { view: "steps", step: header.steps }, follow, place) : place;
  return el("p.notice.failed", el("b", where), header.error && `: ${errorSummary(header.error)}`);
}

function earlierAttempt(
  { attempt, end, error, actions, actions_left_out: leftOut = 0, observation, failed_action: action },
  unit,
) {
  const steps = actions.length + leftOut;
  const place = placeOfFault({ steps, failed_action: action, final_observation: observation }, unit);
  const actionsText = () =>
    actions.map((text, at) => `${leftOut + at}  ${actionLine(parseJson(text))}`).join("\n");
  const details = fold(`Attempt ${attempt} ended as ${label(end)}. ${place}: ${errorSummary(error)}`, () => [
    actions.length && moment("earlier", "The actions before it", linesView(actionsText())),
    observation &&
      moment(
        "earlier",
        "What the policy saw last",
        fieldsView(ownFields(parseJson(observation)), null, true),
      ),
    action && moment("earlier.failed", "The action that failed", actionView(action)),
    moment("earlier.failed", "The error", linesView(error)),
  ]);
  details.classList.add("attempt");
  return details;
}
