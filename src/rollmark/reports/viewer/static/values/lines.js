// Text of any length. Sentences wrap; boards and tables keep their columns.
"use strict";

const MAX_INLINE_CHARACTERS = 300;
const MAX_FIXED_LINE = 1000;
const MAX_CODE_LINE = 120;
const SHOWN_CHARACTERS = 2_000_000;
const LONG_TEXT_LINES = 20;
// eslint-disable-next-line no-control-regex
const TERMINAL_CODE = /\x1b\[([\d;?]*)([A-Za-z])/g;
const EMPTY_SCREEN = /\n{12,}/g; // what a terminal pads its output with
const COLUMNS = /\S {3,}\S|\S\t|[|\u2500-\u259f]/; // the last are the characters that draw boxes

function textView(text, otherText) {
  if (!text.trim() && text.length <= MAX_INLINE_CHARACTERS) return el("code.muted", JSON.stringify(text));
  const address = imageAddressOf(text);
  if (address) return imageView(address, text);
  const parts = text.split(IMAGE_ADDRESS);
  if (parts.length === 1) return linesView(text, otherText);
  return parts
    .filter(Boolean)
    .map((part) => (IMAGE_ADDRESS.test(part) ? imageView(part, part) : linesView(part)));
}

/** With `otherText`, the lines that it lacks are marked. */
function linesView(text, otherText) {
  if (isPlainLine(text)) return el("span.words", withChangeMarked(text, otherText));
  return firstOf(text, SHOWN_CHARACTERS, "character", (shown) => textBlock(shown, otherText));
}

/** One line, with a mark from its first word that differs from the other's to its last. */
function withChangeMarked(line, otherLine) {
  if (typeof otherLine !== "string" || line === otherLine) return line;
  const [words, others] = [line, otherLine].map((text) => text.split(/(?<=[\s,])/));
  const most = Math.min(words.length, others.length);
  let [start, end] = [0, 0];
  while (start < most && words[start] === others[start]) start++;
  while (start + end < most && words.at(-1 - end) === others.at(-1 - end)) end++;
  if (!start && !end) return line;
  const part = (from, to) => words.slice(from, to).join("");
  return [part(0, start), el("mark.changed", part(start, words.length - end)), part(words.length - end)];
}

const linesOf = (text) => text.replace(/\r?\n$/, "").split(/\r\n|\n|\r/);

function isPlainLine(text) {
  if (text.length > MAX_INLINE_CHARACTERS) return false;
  return linesOf(text).length === 1 && text.search(TERMINAL_CODE) < 0;
}

function textBlock(text, otherText) {
  const lines = linesOf(
    text.replace(EMPTY_SCREEN, (breaks) => `\n\n⋮ ${plural(breaks.length - 1, "empty line")}\n\n`),
  );
  const otherLines = typeof otherText === "string" && lines.length > 1 ? new Set(linesOf(otherText)) : null;
  const colours = {};
  const isOneLine = lines.length === 1 && text.search(TERMINAL_CODE) < 0;
  const runs = runsOf(lines, otherLines).map(({ classes, texts }) =>
    el(`span.${classes}`, isOneLine ? withChangeMarked(text, otherText) : coloured(`${texts.join("\n")}\n`, colours)),
  );
  const isProse = lines.length <= 2 * LONG_TEXT_LINES && lines.every(isSentence);
  const box = scrollBox(el(isProse ? "pre.lines.prose" : "pre.lines", runs));
  requestAnimationFrame(() => scrollToFirstMark(box));
  if (lines.length <= LONG_TEXT_LINES && text.length <= 100 * LONG_TEXT_LINES) return box;
  return longText(box, `${plural(linesOf(text).length, "line")}, ${plural(text.length, "character")}`);
}

/** Neighbouring lines that are drawn alike share an element, since a log may have a million. */
function runsOf(lines, otherLines) {
  const runs = [];
  const plainLines = lines.map((line) => line.replace(TERMINAL_CODE, ""));
  for (const [at, line] of lines.entries()) {
    const layout = keepsItsColumns(plainLines, at) ? "fixed" : "wraps";
    const classes = otherLines && !otherLines.has(line) ? `${layout}.differs` : layout;
    if (runs.at(-1)?.classes !== classes) runs.push({ classes, texts: [] });
    runs.at(-1).texts.push(line);
  }
  return runs;
}

/** Whether a line is code or a row of a board or a table: indented, ruled, of few words, or a block of letters. */
function keepsItsColumns(lines, at) {
  const line = lines[at];
  if (lines.length === 1 || line.length > MAX_FIXED_LINE) return false;
  const lettersInWords = (line.match(/\p{L}{3,}/gu) ?? []).join("").length;
  const isBlock =
    !line.includes(" ") && [lines[at - 1], lines[at + 1]].some((next) => next?.length === line.length);
  const isCode = /^( {2}|\t)/.test(line) && line.length <= MAX_CODE_LINE;
  return isCode || COLUMNS.test(line) || lettersInWords <= line.length / 4 || isBlock;
}

function isSentence(line) {
  const hasWords = /\p{L}{2} \p{L}/u.test(line) || /\p{Ll}[.:!?]$/u.test(line);
  const isIndented = /^\s/.test(line);
  return line === "" || (hasWords && !isIndented && !COLUMNS.test(line));
}

/** Follows a terminal's codes for its eight colours, and drops its other codes. `colours` lasts between calls. */
function coloured(text, colours) {
  const parts = [];
  const add = (part) =>
    parts.push(colours.ink || colours.paper ? el(`span.${colours.ink}.${colours.paper}`, part) : part);
  let position = 0;
  for (const found of text.matchAll(TERMINAL_CODE)) {
    const [whole, numbers, command] = found;
    add(text.slice(position, found.index));
    position = found.index + whole.length;
    if (command === "m") setColours(colours, numbers.split(";").map(Number));
  }
  add(text.slice(position));
  return parts;
}

function setColours(colours, codes) {
  colours.ink ??= "";
  colours.paper ??= "";
  for (const code of codes) {
    if (code === 38 || code === 48) return; // the numbers after it name a colour beyond the eight
    if (code === 0 || code === 39) colours.ink = "";
    if (code === 0 || code === 49) colours.paper = "";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) colours.ink = `ink-${code % 10}`;
    if ((code >= 40 && code <= 47) || (code >= 100 && code <= 107)) colours.paper = `paper-${code % 10}`;
  }
}

const scrollBox = (content) => el(".box", content);

function scrollToFirstMark(box) {
  const mark = box.querySelector(".differs, .changed");
  if (mark && mark.offsetTop > box.clientHeight) box.scrollTop = mark.offsetTop - box.clientHeight / 3;
}

function longText(box, size) {
  const toggle = (event) => {
    const isWhole = block.classList.toggle("whole");
    event.target.textContent = isWhole ? "Collapse" : "Expand";
  };
  const toEnd = () => {
    box.scrollTop = box.scrollHeight;
    box.scrollIntoView({ block: "end" });
  };
  const buttons = [
    el("button", { onclick: toEnd }, "To the end"),
    el("button", { onclick: toggle }, "Expand"),
  ];
  const block = el(".long", el(".caption", el("span", size), buttons), box);
  box.tabIndex = 0;
  return block;
}
