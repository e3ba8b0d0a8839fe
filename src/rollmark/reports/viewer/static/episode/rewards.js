// A bar for each step's reward, on one scale for both sides.
"use strict";

const MAX_WIDE_BARS = 120;
const MAX_DRAWN_BARS = 1500;

function rewardScale(sides) {
  const scale = {
    least: 0,
    most: 0,
    steps: Math.max(...sides.map((side) => side.end + (side.hasFault ? 1 : 0))),
  };
  for (const reward of sides.flatMap((side) => side.header.rewards)) {
    scale.least = Math.min(scale.least, reward);
    scale.most = Math.max(scale.most, reward);
  }
  return scale;
}

/** Of the steps from `first` to just before `end`, the one whose reward is largest in size. */
function mostRewardedStep(side, first, end) {
  const sizeAt = (step) => Math.abs(side.rewardAt(step) ?? 0);
  let chosen = Math.floor((first + end - 1) / 2);
  for (let step = first; step < end; step++) if (sizeAt(step) > sizeAt(chosen)) chosen = step;
  return chosen;
}

/** `marksOf()` gives the step of each kind of mark. Where bars overlap, the pointer picks the tallest, which is the one seen. */
function rewardBars(side, scale, marksOf) {
  if (!side.header.rewards.length || scale.steps < 2) return el("div");
  const readout = el("span.readout", { hidden: true });
  const stepUnder = (event) => {
    const { left, width } = chart.getBoundingClientRect();
    const stepAt = (x) => clamped(Math.floor((scale.steps * (x - left)) / width), 0, scale.steps - 1);
    const reach = width / scale.steps < 2 ? 1 : 0; // in pixels, as far as a thin bar spreads
    return mostRewardedStep(side, stepAt(event.clientX - reach), stepAt(event.clientX + reach) + 1);
  };
  const onpointermove = (event) => {
    const step = stepUnder(event);
    const reward = side.rewardAt(step);
    readout.hidden = reward === undefined;
    readout.textContent = `Step ${wholeNumber(step)}: reward ${amount(reward)}`;
    readout.style.left = share(step + 0.5);
    readout.style.translate = `-${share(step + 0.5)}`;
  };
  const share = (steps) => `${(100 * steps) / scale.steps}%`;
  const mark = ([kind, step]) =>
    step < scale.steps && el(`i.${kind}`, { style: `left:${share(step)};width:${share(1)}` });
  const chart = el(
    ".bars",
    {
      onpointermove,
      onpointerleave: () => (readout.hidden = true),
      onclick: (event) => change({ step: stepUnder(event) }),
    },
    { style: `max-width:${48 * scale.steps}px` },
    barsDrawing(side, scale),
    live("div", marksOf, () => Object.entries(marksOf()).map(mark)),
    readout,
  );
  return el("div", chart);
}

function barsDrawing(side, { least, most, steps }) {
  const heightOf = (reward) => (100 * (most - reward)) / (most - least || 1);
  const stepsABar = Math.ceil(steps / MAX_DRAWN_BARS);
  const lines = { gain: "", loss: "" };
  for (let first = 0; first < side.end; first += stepsABar) {
    const step = mostRewardedStep(side, first, Math.min(first + stepsABar, side.end));
    const reward = side.rewardAt(step);
    if (reward) lines[reward > 0 ? "gain" : "loss"] += `M${step + 0.5} ${heightOf(0)}V${heightOf(reward)}`;
  }
  const drawing = {
    viewBox: `0 0 ${steps} 100`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": "Rewards by step",
  };
  const paths = Object.entries(lines).map(([kind, d]) => el(`path.${kind}`, { d }));
  return el(steps > MAX_WIDE_BARS ? "svg.thin" : "svg", drawing, paths);
}
