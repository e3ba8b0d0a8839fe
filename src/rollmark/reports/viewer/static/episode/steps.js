// One step of an episode: the steps around it, what the policy saw and did, and what the env answered.
"use strict";

const LISTED_STEPS = 7;

/** The four parts of a side's card. `neighbour` is the side next to it, if any. */
async function stepParts(side, neighbour, step) {
  const list = await stepList(side, neighbour, Math.min(step, side.end));
  const stored = await side.stepAt(step);
  if (!stored) {
    const reason =
      step > side.end ? `It ended after ${plural(side.end, "step")}.` : "This step is not kept here.";
    return [list, el(".moment.seen", el("p.muted", reason))];
  }
  const otherStored = await neighbour?.stepAt(step);
  const seen = await seenPart(side, neighbour, step);
  return [list, seen, actionPart(stored, otherStored), await replyPart(side, neighbour, step)];
}

async function stepList(side, neighbour, current) {
  const first = clamped(current - Math.floor(LISTED_STEPS / 2), 0, Math.max(side.end + 1 - LISTED_STEPS, 0));
  const listed = [];
  for (let step = first; step <= Math.min(first + LISTED_STEPS - 1, side.end); step++)
    listed.push({ step, stored: await side.stepAt(step), other: await neighbour?.stepAt(step) });
  const constant = constantFields(listed.flatMap(({ stored, other }) => [stored?.action, other?.action]));
  const rows = [];
  for (const { step, stored, other } of listed) {
    const cells = stepCells(side, step, stored, other, constant);
    const attributes = { "aria-current": step === current && "step", "data-focus": `step ${step}` };
    const row = viewLink("a.step", { step }, change, attributes, cells);
    row.classList.toggle("failed", step === side.end && side.hasFault);
    rows.push(row);
  }
  return el(".steps", rows);
}

/** The names of the fields that all the actions have alike. */
function constantFields(actions) {
  const [first, ...others] = actions.filter(Boolean).map((text) => argumentsOf(parseJson(text)));
  if (!(first instanceof Map)) return [];
  const isConstant = (name) =>
    others.every((other) => other instanceof Map && isSame(first.get(name), other.get(name)));
  return [...first.keys()].filter(isConstant);
}

const argumentsOf = (action) => toolCallIn(action)?.input ?? action;

function stepCells(side, step, stored, other, constant) {
  const number = el("span.muted", wholeNumber(step));
  if (!stored) return [number, el("span.what.muted", "not kept here")];
  const ending = el(side.hasFault ? "b.worse" : "span.muted", label(side.header.end));
  if (!stored.action) return [el("span"), el("span.what.muted", "the end"), ending];
  const action = el("code.what", actionLine(parseJson(stored.action), constant));
  action.classList.toggle("differs", Boolean(other?.action) && !isSameJson(stored.action, other.action));
  if (step === side.end) return [number, action, ending];
  const reward = rewardText(stored.reward, other?.reward);
  reward.classList.toggle("differs", other?.reward !== undefined && rewardsDiffer(stored, other));
  const sent = Number(stored.sent);
  const isRescored = Number.isFinite(sent) && sent !== stored.reward;
  return [number, action, isRescored && el("span.muted", `env ${amount(sent)}`), reward];
}

/** With as many digits as tell it from `other`. */
function rewardText(reward, other) {
  let tone = "muted";
  if (reward > 0) tone = "better";
  if (reward < 0) tone = "worse";
  return el(`b.reward.${tone}`, amount(reward, null, [other]));
}

/** The end of the line may be cut off, so the `constant` fields come last, and before them the long ones. */
function actionLine(action, constant = []) {
  const call = toolCallIn(action);
  if (call) return `${call.name}(${actionLine(call.input, constant)})`;
  if (!(action instanceof Map)) return oneLine(action);
  const isGiven = ([name, value]) => value !== null && !(name === "metadata" && isEmpty(value));
  const rank = ([name, value]) => (constant.includes(name) ? 2 : Number(value?.length > MAX_CELL_CHARACTERS));
  const fields = [...action].filter(isGiven).sort((a, b) => rank(a) - rank(b));
  // Words such as "submit" need no names, which would fill the line.
  const areWords = fields.every(([, value]) => typeof value === "string");
  const texts = fields.map(([name, value]) => (areWords ? oneLine(value) : `${name}: ${oneLine(value)}`));
  return texts.join(", ") || "{}";
}

const moment = (kind, title, ...content) => el(`.moment.${kind}`, el("h4", title), content);

async function seenPart(side, neighbour, step) {
  const fields = await side.fieldsAt(step);
  if (!fields) return el(".moment.seen", el("p.muted", "No observation was recorded here."));
  const other = await (neighbour ? neighbour.fieldsAt(step) : side.fieldsAt(step - 1));
  let title = `What the policy saw at step ${wholeNumber(step)}`;
  if (step === side.end && !side.header.failed_action)
    title = side.hasFault ? "The last observation" : "The final observation";
  const marks =
    other && el("span.muted", neighbour ? "marked where the two differ" : "marked where it changed");
  const content = view.raw ? linesView(await side.observationAt(step)) : fieldsView(fields, other, true);
  return moment("seen", [title, marks], content);
}

function actionPart({ action, reward, sent }, other) {
  if (!action) return null;
  const content = view.raw ? linesView(action) : actionView(action, other?.action);
  if (reward === undefined) return moment("action.failed", "The action that failed", content);
  const isAsSent = Number(sent) === reward;
  const paid = el("span.paid", "reward ", rewardText(reward, other?.reward));
  return moment("action", ["Its action", paid], content, !isAsSent && sentReward(sent));
}

function actionView(text, otherText) {
  const action = parseJson(text);
  const other = otherText ? parseJson(otherText) : null;
  const call = toolCallIn(action);
  if (call) return callView(call, toolCallIn(other));
  return fieldsView(ownFields(action), otherText && ownFields(other));
}

/** The spec's `score` may make another reward of it. */
function sentReward(sent) {
  const value = parseJson(sent);
  if (value === null) return el("p.caption", "The env sent no reward.");
  return el(
    "div.caption",
    "The env sent the reward ",
    isNumeric(value) ? amount(Number(value)) : valueView(value),
  );
}

async function replyPart(side, neighbour, step) {
  const { error } = side.header;
  if (step === side.end) return error ? moment("reply.failed", "The error", linesView(error)) : null;
  const fields = await side.fieldsAt(step + 1);
  if (!fields) return null;
  if (view.raw) return moment("reply", "The env's answer", linesView(await side.observationAt(step + 1)));
  const before = await side.fieldsAt(step);
  const other = await neighbour?.fieldsAt(step + 1);
  return moment(
    "reply",
    "The env's answer",
    changesView(fields, before, other),
    before && goneView(fields, before),
  );
}
