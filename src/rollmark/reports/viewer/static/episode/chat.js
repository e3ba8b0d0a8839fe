// A model's or an agent's episode as a chat, which ends on the env's answer and the grade.
"use strict";

const MODEL_TURNS = ["assistant", "tool call"];

/** `markedTurn` is the place of the first message that differs from the other side's, or -1. */
async function chatView(side, markedTurn) {
  if (!side.hasChat) return el("div", el("p.gap", "No reply of a model was recorded."), gradeView(side));
  const { turns, turns_left_out: leftOut = 0 } = side.header;
  const firstLeftOut = leftOut ? (side.header.first_turn_left_out ?? turns.length) : turns.length;
  const chat = el(".chat");
  const gap = el("p.gap", `The sample leaves out ${plural(leftOut, "message")} here.`);
  let answers = 0;
  let before = await side.fieldsAt(0);
  for (const [at, [role, text]] of turns.entries()) {
    if (leftOut && at === firstLeftOut) chat.append(gap);
    const isFromEnv = !side.isTrial && !MODEL_TURNS.includes(role);
    const reply = isFromEnv ? envReplyIn(text) : null;
    const step = at < firstLeftOut ? answers : null; // past a gap, its number is not known
    const node = reply && !view.raw ? answerView(side, step, reply, before) : turnView(role, text);
    if (reply) {
      answers += 1;
      before = reply;
    }
    node.classList.toggle("first-difference", at === markedTurn);
    if (text || at === markedTurn) chat.append(node);
  }
  if (leftOut && firstLeftOut === turns.length) chat.append(gap);
  const firstUnsent = leftOut ? side.end - 1 : answers;
  return el("div", chat, await unsentAnswers(side, firstUnsent, before), gradeView(side));
}

/** The fields of an env's answer to a step, as the model was sent them. Null for any other message. */
function envReplyIn(text) {
  const reply = structureIn(text);
  if (!(reply instanceof Map && reply.has("done"))) return null;
  return shownFields(reply);
}

/** The observation's, under their own names, and any metadata that the model was shown. */
function shownFields(reply) {
  const observation = reply.get("observation");
  const beside = withoutKeys(reply, ["observation", "reward", "done"]);
  if (observation instanceof Map) return fieldsOf(new Map([...observation, ...beside]));
  return fieldsOf(withoutKeys(reply, ["reward", "done"]));
}

function turnView(role, text) {
  const isModels = MODEL_TURNS.includes(role);
  if (view.raw) return bubble(role, isModels, linesView(text));
  if (role === "tool call") {
    const [, name, input] = text.match(/^([^(]*)\(?(.*?)\)?$/s);
    return bubble(role, isModels, callView({ name, input: structureIn(input) }));
  }
  const opening = structureIn(text);
  const isOpening = role === "user" && opening instanceof Map && opening.has("observation");
  return bubble(role, isModels, isOpening ? fieldsView(shownFields(opening), null, true) : speechView(text));
}

function answerView(side, step, fields, before, remark) {
  const reward = step === null ? undefined : side.rewardAt(step);
  const stepLink =
    reward !== undefined && viewLink("a", { view: "steps", step }, visit, `step ${wholeNumber(step)}`);
  const paid = stepLink && el("span.paid", stepLink, " · reward ", rewardText(reward));
  return bubble(["env", remark && el("span.remark", remark), paid], false, changesView(fields, before));
}

/** A chat holds only what the model was sent, and no call follows the last answers. They come from the steps. */
async function unsentAnswers(side, firstStep, before) {
  const answers = [];
  for (let step = Math.max(firstStep, 0); step < side.end; step++) {
    const fields = await side.fieldsAt(step + 1);
    const isLast = step === side.end - 1;
    if (fields) answers.push(answerView(side, step, fields, isLast ? null : before, "not sent to the model"));
    before = fields;
  }
  return answers;
}

function gradeView({ header, hasFault, isTrial }) {
  if (hasFault) {
    const cause = el(".cause", header.error && linesView(header.error));
    return el(".grade.failed", el("b.worse", "No score"), el("span.pill.failed", label(header.end)), cause);
  }
  const grader = isTrial ? "The verifier's score" : "Score";
  return el(
    ".grade",
    el("b", `${grader}: ${amount(header.score)}`),
    el("span.pill.plain", label(header.end)),
  );
}
