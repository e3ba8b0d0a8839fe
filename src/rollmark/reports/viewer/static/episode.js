// One episode, or two side by side: a step at a time, or a model's turns.
"use strict";

const STEPS_AROUND = 3;
const MAX_BARS = 120;
const MAX_SHOWN_CHARACTERS = 100_000;

/** An episode's header, the steps near `step`, and what the policy saw at that step and the one before. */
async function loadSide(index, item, asked) {
  const header = await itemAt(index, item);
  const kept = header.rewards.length;
  const step = Math.min(asked, kept);
  const first = Math.max(Math.min(step - STEPS_AROUND, kept - 2 * STEPS_AROUND), 0);
  const near = new Map();
  for (let at = first; at <= Math.min(first + 2 * STEPS_AROUND, kept); at++)
    near.set(at, at < kept ? await itemAt(index, item + 1 + at) : [header.final_observation]);
  const [fields, before] = [step, step - 1].map((at) => near.get(at)?.[0] && fieldsOf(near.get(at)[0]));
  return { header, kept, step, near, fields, before };
}

async function episodePanel(index, params, items) {
  const asked = Math.max(Math.floor(params.step) || 0, 0);
  const sides = await Promise.all(items.map((item) => loadSide(index, item, asked)));
  const last = Math.max(...sides.map((side) => side.kept));
  const hasTurns = sides.some((side) => side.header.turns.length);
  const isHarbor = index.overview.kind === "harbor";
  const showsTurns = isHarbor || (hasTurns && params.view === "turns");
  const card = (side, at) =>
    el(
      ".card.side",
      sideTitle(index, side.header, at > 0),
      showsTurns ? turnList(side.header) : [rewardBars(side, sides), stepList(side), observation(side, sides[1 - at])],
    );
  return el(
    ".episode",
    el(
      ".stepper",
      !showsTurns && stepper(Math.min(asked, last), last),
      hasTurns && !isHarbor && tabs("view", { steps: "Steps", turns: "Turns" }, showsTurns ? "turns" : "steps"),
    ),
    el(".both", sides.map(card)),
  );
}

function stepper(step, last) {
  const button = (text, about, to) =>
    el(
      "button",
      { "aria-label": about, "data-focus": about, disabled: to < 0 || to > last, onclick: () => change({ step: to }) },
      text,
    );
  const onchange = (event) => change({ step: event.target.value });
  return [
    button("‹", "Previous step", step - 1),
    button("›", "Next step", step + 1),
    el("input", { type: "range", max: last, value: step, "aria-label": "Step", "data-focus": "step", onchange }),
    el("span.muted.nowrap", step === last ? "The end" : `Step ${step.toLocaleString("en")}`),
  ];
}

function sideTitle({ overview }, header, isBeside) {
  const isHarbor = overview.kind === "harbor";
  const facts = [
    header.task,
    `${isHarbor ? "repeat" : "seed"} ${header.seed}`,
    plural(header.steps, isHarbor ? "turn" : "step"),
    header.attempts > 1 && `attempt ${header.attempts}`,
  ];
  const source = overview.against && ("partner_of" in header ? overview.against.folder : overview.folder);
  const onclick = () => change({ beside: overview.against ? "none" : null });
  return [
    el(
      ".title",
      el("h3", `Episode ${header.episode}`, el(`span.pill.${header.score === null ? "failed" : "plain"}`, label(header.end))),
      el("b.score", header.score === null ? "no score" : amount(header.score)),
      isBeside && el("button.close", { "aria-label": "Close this side", onclick }, "×"),
    ),
    el("p.muted", [source, ...facts].filter(Boolean).join(" · ")),
    header.error && el("p.notice.failed", clipped(header.error)),
    header.failed_action && el("p.notice.failed", "The action that failed: ", el("code", clipped(header.failed_action))),
    (header.retried ?? []).map(failedAttempt),
  ];
}

function failedAttempt({ attempt, end, error, actions, actions_left_out: left = 0, failed_action: action }) {
  return el(
    "p.notice.failed",
    `Attempt ${attempt} ended as ${end} after ${plural(actions.length + left, "step")}: ${clipped(error)}`,
    action && [". The action that failed: ", el("code", clipped(action))],
  );
}

/** A bar for each step's reward, on one scale for both sides. In a long episode, a bar sums several steps. */
function rewardBars(side, sides) {
  const width = Math.ceil(Math.max(...sides.map((one) => one.kept)) / MAX_BARS);
  const sumsOf = ({ header: { rewards } }) =>
    Array.from({ length: Math.ceil(rewards.length / width) }, (_, at) =>
      rewards.slice(at * width, (at + 1) * width).reduce((sum, reward) => sum + reward, 0),
    );
  const [sums, step] = [sumsOf(side), side.step];
  const most = Math.max(...sides.flatMap(sumsOf).map(Math.abs)) || 1;
  const bar = (sum, at) =>
    el(
      `span.${at === Math.floor(step / width) ? "now" : ""}`,
      { title: `step ${at * width}: ${amount(sum)}`, onclick: () => change({ step: at * width }) },
      el(`i.${sum < 0 ? "loss" : ""}`, { style: `height:${(100 * Math.abs(sum)) / most}%` }),
    );
  return sums.length && el(".bars", sums.map(bar));
}

function stepList({ header, kept, step, near }) {
  const line = ([at, [, action, sent]]) => {
    const reward = header.rewards[at];
    const left = header.steps - kept;
    const ending = left ? `the end, after ${plural(left, "step")} not kept here` : "the end";
    const field = ([name, value]) => (name && at === step ? `${name}: ${value}` : value);
    const text = action && [...fieldsOf(action)].map(field).join(", ");
    const own = sent && Number.isFinite(Number(sent)) ? amount(Number(sent)) : sent?.slice(0, 40);
    return el(
      `a.step.${at === step ? "now" : ""}`,
      { href: addressWith({ step: at }) },
      el("span.muted", action && String(at)),
      action ? el("code", clipped(text)) : el("span.muted", ending),
      action && el("span.muted", Number(sent) !== reward && `env: ${own}`),
      action && el(`b.${reward < 0 ? "worse" : reward > 0 ? "better" : "muted"}`, amount(reward)),
    );
  };
  return el(".steps", [...near].map(line));
}

function observation({ kept, step, fields, before }, neighbour) {
  if (!fields) return el("p.muted.caption", "No observation was recorded here.");
  const other = neighbour ? neighbour.fields : before;
  const marks = other && (neighbour ? "; marked where the two differ" : "; marked where it changed");
  const path = (name) => name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);
  const field = ([name, text]) =>
    el(`div.${other && other.get(name) !== text ? "changed" : ""}`, el("dt", path(name)), el("dd", clipped(text)));
  return [
    el("p.muted.caption", step === kept ? "The final observation" : `What the policy saw at step ${step}`, marks),
    el("dl.fields", [...fields].map(field)),
  ];
}

function turnList({ turns, turns_left_out: left }) {
  const turn = ([role, text]) =>
    text && el(`.turn.${["assistant", "tool call"].includes(role) ? "own" : ""}`, el("b", role), el("pre", clipped(text)));
  return [
    turns.length ? turns.map(turn) : el("p.muted.caption", "No model was called."),
    left && el("p.muted.caption", `The sample leaves out ${plural(left, "later message")}.`),
  ];
}

function clipped(text) {
  const left = text.length - MAX_SHOWN_CHARACTERS;
  return left > 0 ? `${text.slice(0, MAX_SHOWN_CHARACTERS)}… and ${plural(left, "more character")}` : text;
}
