// JSON as it was written. JSON.parse rounds large integers, refuses NaN, and reorders keys that are numbers.
"use strict";

const JSON_TOKEN = /\s*("[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}:,]|true|false|null|NaN|-?Infinity|-?\d[\d.eE+-]*)/y;
const SMALL_INTEGERS = /(?:\d{1,9}, ?){2,4096}/y;
const JSON_WORDS = new Map([
  ["true", true],
  ["false", false],
  ["null", null],
]);

/** A number that JavaScript would spell otherwise, such as 1.0. */
class WrittenNumber {
  constructor(text) {
    this.text = text;
  }

  valueOf() {
    return Number(this.text);
  }

  toString() {
    return this.text;
  }
}

const isNumeric = (value) => ["number", "boolean"].includes(typeof value) || value instanceof WrittenNumber;
const isScalar = (value) => value === null || typeof value === "string" || isNumeric(value);

/** Objects become Maps. Text that is no JSON is returned as it is. */
function parseJson(text) {
  let position = 0;

  function take(pattern) {
    pattern.lastIndex = position;
    const found = pattern.exec(text);
    if (found) position = pattern.lastIndex;
    return found;
  }

  function nextToken() {
    const found = take(JSON_TOKEN);
    if (!found) throw new SyntaxError("not JSON");
    return found[1];
  }

  function readItems(closing, readItem) {
    let token = nextToken();
    while (token !== closing) {
      readItem(token);
      token = nextToken();
      if (token === ",") token = nextToken();
      else if (token !== closing) throw new SyntaxError("not JSON");
    }
  }

  function readList() {
    const list = [];
    // A picture has millions of numbers, which are much quicker to read many at a time.
    for (let run = take(SMALL_INTEGERS); run; run = take(SMALL_INTEGERS))
      list.push(...run[0].split(",").slice(0, -1).map(Number));
    readItems("]", (token) => list.push(readValue(token)));
    return list;
  }

  function readObject() {
    const object = new Map();
    readItems("}", (key) => {
      if (!key.startsWith('"') || nextToken() !== ":") throw new SyntaxError("not JSON");
      object.set(JSON.parse(key), readValue(nextToken()));
    });
    return object;
  }

  function readValue(token) {
    if (token === "[") return readList();
    if (token === "{") return readObject();
    if (token.startsWith('"')) return JSON.parse(token);
    if (JSON_WORDS.has(token)) return JSON_WORDS.get(token);
    if (String(Number(token)) === token) return Number(token);
    if (Number.isNaN(Number(token))) throw new SyntaxError("not JSON");
    return new WrittenNumber(token);
  }

  try {
    const value = readValue(nextToken());
    return text.slice(position).trim() ? text : value;
  } catch {
    return text;
  }
}

/** The object or list that a text spells, or else the text. */
const structureIn = (text) => (/^\s*[[{]/.test(text) ? parseJson(text) : text);

/** The order of an object's keys does not count. */
function isSame(a, b) {
  if (a instanceof Tensor && b instanceof Tensor)
    return isSame(a.shape, b.shape) && isSame(a.values, b.values);
  if (a instanceof Map && b instanceof Map)
    return a.size === b.size && [...a].every(([key, value]) => isSame(value, b.get(key)));
  if (Array.isArray(a) && Array.isArray(b))
    return a.length === b.length && a.every((item, at) => isSame(item, b[at]));
  if (a instanceof WrittenNumber && b instanceof WrittenNumber) return a.text === b.text;
  return Object.is(a, b);
}

/** The start of a value, for a place that has one line. */
function oneLine(value) {
  const most = 40;
  if (typeof value === "string") return JSON.stringify(value.slice(0, 400));
  if (isScalar(value)) return String(value);
  const items = Array.isArray(value) ? value : [...value];
  const itemText = Array.isArray(value) ? oneLine : ([key, item]) => `${key}: ${oneLine(item)}`;
  const texts = items.slice(0, most).map(itemText);
  if (items.length > most) texts.push("…");
  return Array.isArray(value) ? `[${texts.join(", ")}]` : `{${texts.join(", ")}}`;
}
