// Where two episodes first differ. A clock in the observations must not hide where the actions part, so each
// part of a step has its own first difference.
"use strict";

const NAMED_FIELDS = 3;
// Where each kind of difference is drawn.
const DIFFERENCE_MARKS = {
  observation: ".seen .differs",
  action: ".moment.action .differs",
  reward: ".step[aria-current]",
  ending: ".step[aria-current]",
  score: ".side .score",
};

/** The panel does not wait for it. It gets `differences` or `error` when it ends, and the page follows. */
function searchForDifferences(sides, isWanted) {
  const search = {};
  firstDifferences(...sides, isWanted)
    .then((differences) => (search.differences = differences))
    .catch((error) => (search.error = error.message))
    .then(() => refresh(document.body));
  return search;
}

/** `[{step, part, fields}]`, the earliest first. It gives up once `isWanted()` is false. */
async function firstDifferences(left, right, isWanted) {
  const found = new Map();
  const note = (part, step, fields = []) => found.set(part, { part, step, fields });
  const lastShared = Math.min(left.end, right.end);
  for (let step = 0; step <= lastShared && found.size < 3 && isWanted(); step++) {
    const [a, b] = [await left.stepAt(step), await right.stepAt(step)];
    if (!a || !b) continue;
    if (!found.has("observation")) {
      const texts = [await observationText(a.observation), await observationText(b.observation)];
      if (!texts.includes(null) && !isSameJson(...texts))
        note("observation", step, differingFields(...texts));
    }
    if (!found.has("action") && a.action && b.action && !isSameJson(a.action, b.action))
      note("action", step, differingFields(a.action, b.action));
    if (!found.has("reward") && step < lastShared && rewardsDiffer(a, b)) note("reward", step);
  }
  const differ = (key) => left.header[key] !== right.header[key];
  if (["steps", "end", "error", "failed_action"].some(differ)) note("ending", lastShared);
  if (!found.size && differ("score")) note("score", lastShared);
  return [...found.values()];
}

const rewardsDiffer = (a, b) => a.reward !== b.reward || !isSameJson(a.sent, b.sent);

function differingFields(a, b) {
  return differingNames(fieldsOf(parseJson(a)), fieldsOf(parseJson(b))).filter(Boolean);
}

function differenceText({ part, fields }) {
  const names = fields.slice(0, NAMED_FIELDS).join(", ") + (fields.length > NAMED_FIELDS ? ", …" : "");
  return names && names !== part ? `the ${part} (${names})` : `the ${part}`;
}

function differencesNotice({ differences, error }, sides) {
  if (error) return el("p.notice.failed.difference", `The two could not be compared. ${error}`);
  if (!differences) return el("p.notice.plain.difference", "Looking for the first difference…");
  const caveat = sides.some((side) => side.leftOut) && " Steps that are not kept here were not compared.";
  if (!differences.length) return el("p.notice.plain.difference", "No step differs between the two.", caveat);
  const goTo = ({ step, part }) => changeAndShow({ step }, DIFFERENCE_MARKS[part]);
  const stepLink = (one) => viewLink("a.nowrap", { step: one.step }, () => goTo(one), `step ${wholeNumber(one.step)}`);
  const [first, ...later] = differences;
  let hasJumped = false; // an episode may open at the step of its first difference
  const jump = () => {
    const now = askedStep(sides);
    const isAtOne = hasJumped && differences.some(({ step }) => step === now);
    const next = differences.find(({ step }) => step > now);
    hasJumped = true;
    goTo(isAtOne && next ? next : first);
  };
  return el(
    ".notice.difference",
    el(
      "p",
      el("b", "The first difference is at ", stepLink(first), `, in ${differenceText(first)}.`),
      later.map((one) => [` The ${one.part} differs at `, stepLink(one), "."]),
      caveat,
    ),
    keyButton("Go there", "d", jump),
  );
}

/** The place of the first message that differs between two chats, or -1. */
function firstDifferingTurn([left, right]) {
  const [longer, shorter] = [left.header.turns, right.header.turns].sort((a, b) => b.length - a.length);
  return longer.findIndex((turn, at) => !isSame(turn, shorter[at]));
}

function chatDifferenceNotice(turn, sides) {
  if (turn < 0) {
    const [left, right] = sides.map(({ header }) => [header.end, header.score, header.final_observation]);
    const ending = isSame(left, right) ? "" : " They differ in how they end.";
    return el("p.notice.plain.difference", `No message shown here differs between the two.${ending}`);
  }
  const [role] = sides[0].header.turns[turn] ?? sides[1].header.turns[turn];
  const jump = () => document.querySelector(".first-difference").scrollIntoView({ block: "center" });
  const text = `The first difference is in message ${wholeNumber(turn + 1)} (${role}).`;
  return el(".notice.difference", el("p", el("b", text)), keyButton("Go there", "d", jump));
}
