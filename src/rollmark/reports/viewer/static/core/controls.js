// Links, buttons and inputs that change the view, and parts that unfold.
"use strict";

const TOOLBAR_PIXELS = 50;
const wholeNumber = (number) => number.toLocaleString("en");

/** `follow` is `change`, `visit` or a function like them. The address is for opening it in a new tab. */
function viewLink(selector, changes, follow, ...content) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow(changes);
  };
  return el(selector, { href: addressOfView(viewWith(changes)), onclick }, content);
}

/** `options` maps each value of the parameter to its text. */
function viewTabs(param, options, chosen) {
  const tab = ([value, text]) =>
    viewLink("a", { [param]: value }, change, { "aria-current": value === chosen, "data-focus": text }, text);
  return el("nav.tabs", Object.entries(options).map(tab));
}

/** It takes effect as one types. `alsoChanges` are the parameters that it resets. */
function textFilter(param, about, alsoChanges, attributes = {}) {
  const oninput = (event) => change({ ...alsoChanges, [param]: event.target.value });
  const named = { placeholder: about, "aria-label": about, autocomplete: "off", spellcheck: "false" };
  return el("input", { type: "text", "data-param": param, oninput, ...named, ...attributes });
}

/** `options` are [value, text] pairs. One that was chosen with the mouse gives the arrow keys back to the page. */
function choiceFilter(param, about, alsoChanges, options) {
  let isByPointer = false;
  const events = {
    onpointerdown: () => (isByPointer = true),
    onkeydown: () => (isByPointer = false),
    onchange: (event) => {
      if (isByPointer) event.target.blur();
      change({ ...alsoChanges, [param]: event.target.value });
    },
  };
  const items = options.map(([value, text]) => el("option", { value }, text));
  return el("select", { "aria-label": about, "data-param": param, ...events }, items);
}

/** The rows of one page, and the buttons that set the parameter `param` to another. */
function paged(param, rows, size, askedPage) {
  const lastPage = Math.max(Math.ceil(rows.length / size) - 1, 0);
  const page = clamped(Math.floor(askedPage) || 0, 0, lastPage);
  const shown = rows.slice(page * size, (page + 1) * size);
  if (!lastPage) return { shown, pager: null };
  const button = (text, direction, to) => {
    const about = `${direction} ${param}`;
    const isOff = to < 0 || to > lastPage;
    const onclick = () => change({ [param]: clamped(to, 0, lastPage) });
    return el(
      "button",
      { "aria-label": about, "data-focus": about, "aria-disabled": String(isOff), onclick },
      text,
    );
  };
  const first = page * size;
  const range = `${wholeNumber(first + 1)}–${wholeNumber(first + shown.length)} of ${wholeNumber(rows.length)}`;
  return {
    shown,
    pager: el(".pager", button("‹", "Previous", page - 1), range, button("›", "Next", page + 1)),
  };
}

function clamped(number, least, most) {
  return Math.min(Math.max(number, least), most);
}

/** `draw` is called when it is first opened. */
function fold(summary, draw) {
  const details = el("details", el("summary", summary));
  details.addEventListener("toggle", () => details.append(el("div", draw())), { once: true });
  return details;
}

/** Draws the first `limit` items of a list or characters of a text, with a button for all of them. */
function firstOf(items, limit, noun, draw) {
  if (items.length <= limit) return draw(items);
  const onclick = () => part.replaceChildren(el("div", draw(items)));
  const button = el("button.rest", { onclick }, `Show all ${plural(items.length, noun)}`);
  const part = el("div", draw(items.slice(0, limit)), button);
  return part;
}

/** For a change whose point may lie below a long observation. */
async function changeAndShow(changes, selector) {
  await change(changes);
  const node = document.querySelector(selector);
  if (!node) return;
  const { top, bottom } = node.getBoundingClientRect();
  const isTall = bottom - top > innerHeight / 2;
  if (top < TOOLBAR_PIXELS || bottom > innerHeight) node.scrollIntoView({ block: isTall ? "start" : "center" });
}

/** Scrolls to an element, unless its top is well within the window. */
function reveal(selector) {
  const node = document.querySelector(selector);
  const top = node?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight - 240) node.scrollIntoView();
}
