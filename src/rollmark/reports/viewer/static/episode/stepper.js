// Moves through the steps of the open episodes.
"use strict";

const PLAY_PAUSE_MS = 40;
const lastStepOf = (sides) => Math.max(...sides.map((side) => side.end));

/** Unless the address names a step, a fault opens where it happened. */
function askedStep(sides) {
  const faulty = sides.find((side) => side.hasFault);
  const step = view.step ?? faulty?.end ?? 0;
  return clamped(Math.floor(step) || 0, 0, lastStepOf(sides));
}

/** `direction` is 1 or -1. It passes over the steps that no side holds. */
function takeStep(sides, direction) {
  const isHeld = (step) => sides.some((side) => step <= side.end && !side.isLeftOut(step));
  let step = clamped(askedStep(sides) + direction, 0, lastStepOf(sides));
  while (step > 0 && !isHeld(step)) step += direction;
  return change({ step });
}

function stepper(sides, isCurrent) {
  const last = lastStepOf(sides);
  const button = (text, about, key, direction) => {
    const onclick = () => takeStep(sides, direction);
    return el("button", { "aria-label": about, title: about, "data-key": key, onclick }, text);
  };
  const oninput = (event) => change({ step: event.target.value });
  const slider = el("input", { type: "range", max: last, "aria-label": "Step", oninput });
  const endsOnAction = sides.some((side) => side.end === last && side.header.failed_action);
  const showPosition = () => {
    const step = askedStep(sides);
    slider.value = step;
    return step < last || endsOnAction ? `Step ${wholeNumber(step)}` : "The end";
  };
  return el(
    ".stepper",
    button("‹", "Previous step", "ArrowLeft", -1),
    button("›", "Next step", "ArrowRight", 1),
    last > LISTED_STEPS && playButton(sides, isCurrent),
    slider,
    live("span.position", () => askedStep(sides), showPosition),
  );
}

function playButton(sides, isCurrent) {
  let timer = null;
  const isAtEnd = () => askedStep(sides) === lastStepOf(sides);
  const pause = () => {
    clearTimeout(timer);
    timer = null;
    button.textContent = "Play";
  };
  const playOn = () => {
    const ownTimer = setTimeout(async () => {
      if (!isCurrent() || isAtEnd()) return pause();
      await takeStep(sides, 1);
      if (timer === ownTimer) playOn();
    }, PLAY_PAUSE_MS);
    timer = ownTimer;
  };
  const onclick = () => {
    if (timer) return pause();
    if (isAtEnd()) change({ step: 0 });
    button.textContent = "Pause";
    playOn();
  };
  const button = el("button", { "data-key": "p", onclick }, "Play");
  return button;
}
