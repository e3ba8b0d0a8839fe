// What the page shows. It is kept in the address, so that any view can be shared, reloaded or gone back to.
"use strict";

const ADDRESS_PAUSE_MS = 120; // browsers ignore a page that rewrites its address more often
const redraws = new WeakMap();
let view = viewInAddress();
let addressPause = null;

function viewInAddress() {
  return Object.fromEntries(new URLSearchParams(location.hash.replace(/^#\??/, "")));
}

/** A parameter that is null or empty is left out. */
function viewWith(changes) {
  const entries = Object.entries({ ...view, ...changes }).filter(
    ([, value]) => value != null && value !== "",
  );
  return Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
}

const addressOfView = (shown) => `#?${new URLSearchParams(shown)}`;

function saveView() {
  const isSaved = addressOfView(viewInAddress()) === addressOfView(view);
  if (addressPause || isSaved) return;
  history.replaceState(null, "", addressOfView(view));
  addressPause = setTimeout(() => {
    addressPause = null;
    saveView();
  }, ADDRESS_PAUSE_MS);
}

function change(changes) {
  view = viewWith(changes);
  saveView();
  return refresh(document.body);
}

/** Like `change`, but the Back button undoes it. */
function visit(changes) {
  history.replaceState(null, "", addressOfView(view));
  history.pushState(null, "", addressOfView(viewWith(changes)));
  return change(changes);
}

/**
 * An element that is drawn again whenever `stateOf()` gives something new. The rest of the page stays as it is,
 * so that no click, drag or half-typed text is lost. `draw` may be async, and may return more such elements.
 * It is given a function that tells whether what it draws is still wanted.
 */
function live(selector, stateOf, draw) {
  const node = el(selector, { "data-live": "" });
  let latestState;
  let latestDrawing = 0;
  redraws.set(node, async () => {
    const state = JSON.stringify([stateOf()]);
    if (state !== latestState) {
      latestState = state;
      const drawing = ++latestDrawing;
      const isCurrent = () => drawing === latestDrawing;
      const drawn = el("div", await contentOrError(() => draw(isCurrent)));
      await refresh(drawn);
      if (!isCurrent()) return;
      replaceKeepingFocus(node, drawn.childNodes);
    }
    await refresh(node);
  });
  return node;
}

async function contentOrError(draw) {
  try {
    return await draw();
  } catch (error) {
    return el("p.notice.failed", error.message);
  }
}

/** Brings the controls and the live elements in `root` up to date. Each of those sees to the ones inside it. */
function refresh(root) {
  for (const control of root.querySelectorAll("[data-param]")) {
    const value = view[control.dataset.param] ?? "";
    if (control.value !== value) control.value = value;
  }
  const isOutermost = (node) => (node.parentElement.closest("[data-live]") ?? root) === root;
  const nodes = [...root.querySelectorAll("[data-live]")].filter(isOutermost);
  return Promise.all(nodes.map((node) => redraws.get(node)()));
}

/** The keyboard's focus passes to the new element that has the same `data-focus`. */
function replaceKeepingFocus(node, children) {
  const focused = node.contains(document.activeElement) && document.activeElement.dataset.focus;
  const main = document.getElementById("page");
  main.style.minHeight = `${scrollY + innerHeight - main.offsetTop}px`; // shorter content must not move the page
  node.replaceChildren(...children);
  if (focused) node.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}
