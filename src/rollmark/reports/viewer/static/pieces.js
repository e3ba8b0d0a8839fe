// Unpacks the data that Python wrote, each piece when it is first needed.
"use strict";

const KEPT_PIECES = 8;
const packed = new Map();
const unpacked = new Map();

/** Every piece of data is one call of this. */
function receive(key, base64) {
  packed.set(key, base64);
}

async function unpack(key, folder) {
  const isBeside = !packed.has(key);
  if (isBeside) {
    const src = `./${encodeURIComponent(folder)}/${key}.js`;
    await new Promise((onload) => document.head.append(el("script", { src, onload, onerror: onload })));
    if (!packed.has(key)) throw new Error(`Could not load ${folder}/${key}.js. Keep that folder beside this page.`);
  }
  const bytes = await fetch(`data:;base64,${packed.get(key)}`);
  if (isBeside) packed.delete(key);
  return new Response(bytes.body.pipeThrough(new DecompressionStream("gzip"))).json();
}

/** An episode's header is one item, and each of its steps is another after it. */
async function itemAt(index, position) {
  const piece = index.pieces.findLastIndex((start) => start <= position);
  const items = unpacked.get(piece) ?? unpack(`piece-${piece}`, index.folder);
  unpacked.delete(piece);
  unpacked.set(piece, items);
  if (unpacked.size > KEPT_PIECES) unpacked.delete(unpacked.keys().next().value);
  return (await items)[position - index.pieces[piece]];
}

const JSON_VALUE = /"[^"\\]*(?:\\.[^"\\]*)*"|[^\s,:[\]{}"]+/g;

/** A map from each dotted name to its text. Numbers stay as written: JSON.parse rounds some and refuses NaN. */
function fieldsOf(json) {
  const fields = new Map();
  const written = (value) => {
    if (typeof value === "string") return value[0] === "s" ? JSON.stringify(value.slice(1)) : value.slice(1);
    if (Array.isArray(value)) return `[${value.map(written).join(", ")}]`;
    return `{${Object.entries(value).map((pair) => pair.map(written).join(": ")).join(", ")}}`;
  };
  const add = (name, value) => {
    const isText = typeof value === "string" && value[0] === "s";
    const inner = value.constructor === Object ? Object.entries(value) : [];
    for (const [key, item] of inner) add(name ? `${name}.${key.slice(1)}` : key.slice(1), item);
    if (!inner.length) fields.set(name, (isText && value.slice(1)) || written(value));
  };
  try {
    add("", JSON.parse(json.replace(JSON_VALUE, (one) => (one[0] === '"' ? `"s${one.slice(1)}` : `"n${one}"`))));
  } catch {
    return new Map([["", json]]); // a sample cuts long texts short
  }
  return fields;
}
