// The open episode, or two side by side.
"use strict";

const unitOf = (index) => (index.overview.kind === "harbor" ? "turn" : "step");

function episodePanel(index) {
  const stateOf = () => [openRow(index), view.episode, view.finding, view.beside, view.view, view.raw];
  return live(".episode", stateOf, async (isCurrent) => {
    const row = openRow(index);
    if (row === -1) return el("p.notice.failed", missingText());
    if (row === undefined) return null;
    const side = await Side.load(index, index.episodes.item[row]);
    const partner = await defaultPartner(side, row);
    const beside = view.beside ? await chosenPartner(index) : partner;
    const sides = beside ? [side, beside] : [side];
    const canReopen = partner && beside?.item !== partner.item;
    const reopen = canReopen && el("button", { onclick: () => change({ beside: null }) }, "Show its partner");
    const panel = showsChat(sides) ? await chatPanel(sides, reopen) : stepsPanel(sides, reopen, isCurrent);
    return [proofNotices(index, side.header.episode), panel];
  });
}

const missingText = () =>
  view.episode
    ? `This page holds no episode ${view.episode}.`
    : `This page holds no proof of ${view.finding}.`;

/** The other rollout's episode of the same task and seed, or the episode that a proof is measured against. */
async function defaultPartner(side, row) {
  const item = side.index.episodes.partner?.[row];
  return item == null ? controlOf(side) : Side.load(side.index, item);
}

function chosenPartner(index) {
  const row = rowOf(index, view.beside);
  return row < 0 ? null : Side.load(index, index.episodes.item[row]);
}

const hasChatAndSteps = (sides) => !sides[0].isTrial && sides.some((side) => side.hasChat);

/** Unless the address says, a chat is shown if each side has one. A model beside a script has only steps to share. */
function showsChat(sides) {
  if (sides[0].isTrial) return true;
  if (view.view) return view.view !== "steps" && hasChatAndSteps(sides);
  return !view.step && sides.every((side) => side.hasChat);
}

function panelToolbar(sides, reopen, stepControls) {
  const tabs =
    hasChatAndSteps(sides) &&
    viewTabs("view", { turns: "Chat", steps: "Steps" }, showsChat(sides) ? "turns" : "steps");
  const toggleRaw = () => change({ raw: view.raw ? null : 1 });
  const raw = {
    onclick: toggleRaw,
    "aria-pressed": String(Boolean(view.raw)),
    "data-focus": "raw",
    title: "As it was recorded",
  };
  return el(".toolbar", stepControls, el(".options", reopen, tabs, el("button", raw, "Raw")));
}

async function chatPanel(sides, reopen) {
  const turn = sides.length > 1 ? firstDifferingTurn(sides) : -1;
  const card = async (side) => el(".card.side", sideTitle(side, sides), await chatView(side, turn));
  return [
    panelToolbar(sides, reopen),
    sides.length > 1 && chatDifferenceNotice(turn, sides),
    el(sides.length > 1 ? ".sides.chats.two" : ".sides.chats", await Promise.all(sides.map(card))),
  ];
}

function stepsPanel(sides, reopen, isCurrent) {
  const search = sides.length > 1 ? searchForDifferences(sides, isCurrent) : null;
  const scale = rewardScale(sides);
  const card = (side) => {
    const neighbour = sides.find((other) => other !== side);
    const marksOf = () => ({
      parting: search?.differences?.[0]?.step,
      fault: side.hasFault ? side.end : undefined,
      now: askedStep(sides),
    });
    const drawStep = async () => {
      const content = await stepParts(side, neighbour, askedStep(sides));
      // It stays stacked from then on, so that stepping does not move things about.
      if (content.some((part) => part?.querySelector(".long, .fixed"))) parts.classList.add("stacked");
      return content;
    };
    const parts = live(".parts", () => askedStep(sides), drawStep);
    return el(".card.side", sideTitle(side, sides), rewardBars(side, scale, marksOf), parts);
  };
  return [
    panelToolbar(sides, reopen, stepper(sides, isCurrent)),
    search &&
      live(
        "div",
        () => search,
        () => differencesNotice(search, sides),
      ),
    el(sides.length > 1 ? ".sides.two" : ".sides.one", sides.map(card)),
  ];
}

function sideTitle(side, sides) {
  const { header, index } = side;
  const { overview } = index;
  const facts = [
    overview.against && ("partner_of" in header ? overview.against.folder : overview.folder),
    header.task,
    `${side.isTrial ? "repeat" : "seed"} ${header.seed}`,
    plural(header.steps, unitOf(index)),
    header.attempts > 1 && `attempt ${header.attempts}`,
  ];
  const otherScore = sides.find((other) => other !== side)?.header.score;
  const close = {
    "aria-label": "Close this side",
    title: "Close this side",
    onclick: () => change({ beside: "none" }),
  };
  return el(
    "header",
    el(
      ".title",
      el(
        "h3",
        `Episode ${header.episode}`,
        el(side.hasFault ? "span.pill.failed" : "span.pill.plain", label(header.end)),
      ),
      el("b.score", side.hasFault ? "no score" : amount(header.score, null, [otherScore])),
      side === sides[1] && el("button.close", close, "×"),
    ),
    el("p.muted", facts.filter(Boolean).join(" · ")),
    faultNotice(side),
    (header.retried ?? []).map((attempt) => earlierAttempt(attempt, unitOf(index))),
  );
}
