// The keyboard. A key presses the button that has it as its `data-key`.
"use strict";

const keyButton = (text, key, onclick) =>
  el("button", { onclick, "data-key": key, "data-focus": `key ${key}` }, text, el("kbd", key.toUpperCase()));

function keysLegend() {
  const keys = [
    ["← →", "step"],
    ["J K", "episode"],
    ["P", "play"],
    ["D", "first difference"],
  ];
  return el(
    "p.keys",
    keys.map(([names, what]) =>
      el(
        "span",
        names.split(" ").map((name) => el("kbd", name)),
        what,
      ),
    ),
  );
}

/** Text keeps all of its keys, a drop-down its letters, and what moves sideways its arrows. */
function isForTarget({ key, target }) {
  const isArrow = key.startsWith("Arrow");
  if (target.matches("input[type=text]")) return true;
  if (target.matches("select")) return !isArrow;
  return isArrow && target.matches(".box") && target.scrollWidth > target.clientWidth;
}

function followKeys(index) {
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches?.("input[type=text]");
    if (isTyping && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    if (event.altKey || event.ctrlKey || event.metaKey || isForTarget(event)) return;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (key === "j") openNeighbour(index, 1);
    if (key === "k") openNeighbour(index, -1);
    if (key === "ArrowLeft" || key === "ArrowRight") event.preventDefault(); // a drop-down would change its choice
    document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
  });
}
