// The parts that pages are built from. All scripts are classic and share one scope: modules do not load from disk.
"use strict";

/** An element, as in el("a.name", {href}, "text"). Strings become text nodes, never markup. */
function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const node = ["svg", "path", "circle"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat(Infinity)) {
    if (part?.constructor === Object) setAttributes(node, part);
    else if (part) node.append(part);
  }
  return node;
}

function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
}

/** A long name, which then wraps between its words and not within one. */
const wrappable = (name) =>
  name.split(/(?<=[_/:])(?=\S)|(?<=[a-z]{3})(?=[A-Z][a-z])/).flatMap((word, at) => (at ? [el("wbr"), word] : [word]));

const pill = (word) => el(`span.pill.${word}`, label(word));
const tag = (text) => text && el("span.tag", text);
const section = (title, controls, ...content) =>
  el("section", el(".heading", el("h2", title), controls), content);
const emptyCard = (title, ...content) => el(".card.empty", el("h1", title), content);

function pageHeader(crumbs, title, facts, controls) {
  const trail = [["Overview", address("")], ...crumbs].map(([text, href]) => el("a", { href }, wrappable(text)));
  return el(
    ".page-header",
    el("div", el("nav.crumbs", trail), el("h1", title), el("p.muted", facts.filter(Boolean).join(" · "))),
    controls,
  );
}

function table(columns, rows) {
  const row = (kind, cells) =>
    el(
      "tr",
      cells.map((cell) => el(kind, cell)),
    );
  const body = rows.map((cells) => row("td", cells));
  return el(".card.scroll", el("table", el("thead", row("th", columns)), el("tbody", body)));
}

// A control that redraws the page has a `data-focus` name, by which its successor gets the keyboard's focus.

/**
 * A drop-down over [value, text] pairs. `addressOf` gives the address that a value leads to.
 * A <select> cuts a long text off, so it lies unseen over a text that wraps.
 */
function chooser(name, options, chosen, addressOf) {
  const onchange = (event) => go(addressOf(event.target.value));
  const items = options.map(([value, text]) => el("option", { value, selected: value === chosen }, text));
  const shown = options.find(([value]) => value === chosen)?.[1];
  return el(
    "span.chooser",
    el("span", { "aria-hidden": true }, shown),
    el("select", { "aria-label": name, "data-focus": name, onchange }, items),
  );
}

/** Links that set one parameter of the address. `options` maps each value to its text. */
function tabs(param, options, chosen) {
  const tab = ([value, text]) =>
    el(
      "a",
      { href: addressWith({ [param]: value }), "aria-current": value === chosen, "data-focus": text },
      text,
    );
  return el("nav.tabs", Object.entries(options).map(tab));
}

/** The first `limit` items, and a button for the rest. `draw` turns a list of items into an element. */
function folded(name, items, limit, draw) {
  if (items.length <= limit) return draw(items);
  const param = `all.${name}`;
  const whole = param in currentAddress().params;
  const onclick = async () => {
    remember({ [param]: whole ? null : 1 });
    await show();
    if (whole) document.activeElement.scrollIntoView({ block: "nearest" });
  };
  const button = { onclick, "aria-expanded": String(whole), "data-focus": param };
  return el(
    "div",
    draw(whole ? items : items.slice(0, limit)),
    el("button.more", button, whole ? "Show fewer" : `Show all ${items.length}`),
  );
}
