// Lays out an observation or an action by what it holds. `other` is the value to mark differences from, if any.
"use strict";

const SHOWN_ITEMS = 200;
const SHOWN_NUMBERS = 5000;
const MAX_CELL_CHARACTERS = 60;
const MAX_TABLE_COLUMNS = 8;

/** A Map from each dotted name to its value. A value that is no object has the name "". */
function fieldsOf(value) {
  const fields = new Map();
  const add = (path, item) => {
    const tensor = tensorOf(item);
    if (tensor || !(item instanceof Map && item.size)) {
      fields.set(path.join("."), tensor ?? item);
      return;
    }
    const shapes = shapesIn(item);
    for (const [key, inner] of item) {
      const name = key === "" || key.includes(".") ? JSON.stringify(key) : key;
      add([...path, name], flatTensor(inner, shapes, item.get("dtype")) ?? inner);
    }
  };
  add([], value);
  return fields;
}

const isEmpty = (value) => value === null || value === "" || value.length === 0 || value.size === 0;
const differingNames = (fields, other) =>
  [...new Set([...fields.keys(), ...other.keys()])].filter(
    (name) => !isSame(fields.get(name), other.get(name)),
  );

/** With `foldsEmpty`, the empty fields share one line, unless they are marked. */
function fieldsView(fields, other, foldsEmpty = false) {
  const differs = (name) => Boolean(other) && !isSame(fields.get(name), other.get(name));
  const isFolded = (name) => foldsEmpty && name && isEmpty(fields.get(name)) && !differs(name);
  const row = (name) => {
    const value = el("dd", valueView(fields.get(name), differs(name) ? other.get(name) : undefined));
    const node = el("div", name && el("dt", withBreaks(name)), value);
    node.classList.toggle(
      "wide",
      !name || Boolean(value.querySelector(".box, .picture, .items, .fields, .turn, .call")),
    );
    node.classList.toggle("differs", differs(name));
    return node;
  };
  const names = [...fields.keys()];
  const empty = names.filter(isFolded);
  const shown = names.filter((name) => !isFolded(name));
  return [
    firstOf(shown, SHOWN_ITEMS, "field", (some) => el("dl.fields", some.map(row))),
    empty.length && el("p.caption", `Empty: ${empty.join(", ")}`),
  ];
}

const withBreaks = (name) => name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);

/** Only what is new since `before`. The rest is folded. */
function changesView(fields, before, other) {
  if (!before) return fieldsView(fields, other, true);
  const isNew = ([name, value]) =>
    !isSame(value, before.get(name)) || (other && !isSame(value, other.get(name)));
  const kept = new Map([...fields].filter((field) => !isNew(field)));
  return [
    fieldsView(new Map([...fields].filter(isNew)), other, true),
    kept.size && fold(plural(kept.size, "unchanged field"), () => fieldsView(kept, null, true)),
  ];
}

/** Names the fields that are no longer sent at all. One that holds other fields now has only changed. */
function goneView(fields, before) {
  const outerNames = (some) => new Set([...some.keys()].map((name) => name.split(".")[0]));
  const present = outerNames(fields);
  const gone = [...outerNames(before)].filter((name) => name && !present.has(name));
  return gone.length && el("p.caption", `No longer sent: ${gone.join(", ")}`);
}

function valueView(value, other) {
  if (typeof value === "string") return stringView(value, other);
  if (isScalar(value) || isEmpty(value)) return el("code", oneLine(value));
  const tensor = tensorOf(value);
  if (tensor) return tensorView(tensor, tensorOf(other));
  if (value instanceof Map)
    return fieldsView(fieldsOf(value), other instanceof Map ? fieldsOf(other) : null, true);
  return listView(value, Array.isArray(other) ? other : null);
}

/** Tools often answer with JSON inside a text. */
function stringView(text, other) {
  const inner = text.length > MAX_CELL_CHARACTERS ? structureIn(text) : text;
  if (typeof inner === "string") return textView(text, other);
  const otherInner = typeof other === "string" ? structureIn(other) : undefined;
  return el(
    ".nested",
    valueView(inner, otherInner),
    fold("It was sent as a text", () => linesView(text)),
  );
}

const isCell = (value) =>
  isScalar(value) &&
  String(value).length <= MAX_CELL_CHARACTERS &&
  !/[\n\r]/.test(value) &&
  !imageAddressOf(String(value));

function listView(list, other) {
  if (isBoardOfLines(list)) return linesView(list.join("\n"), other?.join("\n"));
  if (list.every(isCell)) return scalarsView(list, other?.every(isCell) ? other : null);
  if (list.length > 1 && list.every((row) => Array.isArray(row) && row.length && row.every(isCell)))
    return gridView(list, other?.every(Array.isArray) ? other : null);
  const areMessages = list.every(isMessage);
  if (!areMessages && isTable(list)) return tableView(list, other);
  if (!areMessages && list.length === 1) return contentPartView(list[0], other?.[0]);
  const item = (value, at) => {
    const node = areMessages ? messageView(value) : el("li", contentPartView(value, other?.[at]));
    node.classList.toggle("differs", Boolean(other) && !isSame(value, other[at]));
    return node;
  };
  return firstOf(list, SHOWN_ITEMS, "item", (shown) => el(areMessages ? "div" : "ol.items", shown.map(item)));
}

function isBoardOfLines(list) {
  const isRow = (row) =>
    typeof row === "string" && row.length === list[0].length && !/\p{Ll}{3}|\n/u.test(row);
  return list.length > 2 && list.every(isRow) && list[0].length > 2 && !imageAddressOf(list[0]);
}

function scalarsView(values, others) {
  const textOf = (some) => `[${some.map(oneLine).join(", ")}]`;
  return firstOf(values, SHOWN_NUMBERS, "value", (shown) => {
    const text = textOf(shown);
    const otherText = others && textOf(shown === values ? others : others.slice(0, shown.length));
    if (text.length > MAX_INLINE_CHARACTERS) return linesView(text, otherText);
    return el("code", withChangeMarked(text, otherText));
  });
}

function columnsOf(rows) {
  const filled = rows.flatMap((row) => [...row].filter(([, value]) => value !== null));
  return [...new Set(filled.map(([name]) => name))];
}

function isTable(list) {
  const fits = (value) => isScalar(value) && isPlainLine(String(value)) && !imageAddressOf(String(value));
  const isRow = (row) => row instanceof Map && [...row.values()].every(fits) && !textIn(row);
  if (list.length < 2 || !list.every(isRow)) return false;
  const columns = columnsOf(list).length;
  return columns > 0 && columns <= MAX_TABLE_COLUMNS;
}

/** A column of sentences would be squeezed, so each of them gets a line under its row. */
function tableView(rows, other) {
  const isLong = (name) => rows.some((row) => row.get(name)?.length > MAX_CELL_CHARACTERS);
  const columns = columnsOf(rows).filter((name) => !isLong(name));
  const longColumns = columnsOf(rows).filter(isLong);
  const rowView = (row, at) => {
    const valueOf = (name) => row.has(name) && valueView(row.get(name));
    const cells = columns.map((name) => el("td", valueOf(name)));
    const line = (name) =>
      el("tr.under", el("td", { colspan: columns.length }, el("span.muted", `${name}: `), valueOf(name)));
    const node = el("tbody", el("tr", cells), longColumns.filter((name) => row.has(name)).map(line));
    node.classList.toggle("differs", Boolean(other) && !isSame(row, other[at]));
    return node;
  };
  const headings = columns.map((name) => el("th", name));
  const draw = (shown) => scrollBox(el("table.records", el("thead", el("tr", headings)), shown.map(rowView)));
  return firstOf(rows, SHOWN_ITEMS, "row", draw);
}
