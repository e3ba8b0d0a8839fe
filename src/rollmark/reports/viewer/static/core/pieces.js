// Unpacks the data that Python wrote, each piece when it is first needed.
"use strict";

const KEPT_PIECES = 24;
const packedPieces = new Map();
const recentPieces = new Map(); // the least recently used comes first

/** Every piece of data is one call of this. */
function receive(key, base64) {
  packedPieces.set(key, base64);
}

function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function gunzip(base64) {
  const packed = new Response(bytesOf(base64));
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).text();
}

async function unpack(key, folder) {
  const base64 = packedPieces.get(key) ?? (await loadFromFolder(key, folder));
  return JSON.parse(await gunzip(base64));
}

/** As a script, since a page on disk may not fetch a file. */
function loadFromFolder(key, folder) {
  return new Promise((resolve, reject) => {
    const onload = () => {
      resolve(packedPieces.get(key));
      packedPieces.delete(key);
    };
    const onerror = () =>
      reject(new Error(`Could not load ${folder}/${key}.js. Reload this page, and keep that folder beside it.`));
    document.head.append(el("script", { src: `./${encodeURIComponent(folder)}/${key}.js`, onload, onerror }));
  });
}

/** An episode's header is one item, and each of its steps is another after it. */
async function itemAt(index, position) {
  const piece = index.pieces.findLastIndex((start) => start <= position);
  const items = recentPieces.get(piece) ?? unpack(index.pieceKeys[piece], index.folder);
  recentPieces.delete(piece);
  recentPieces.set(piece, items);
  if (recentPieces.size > KEPT_PIECES) {
    const [oldest] = recentPieces.keys();
    recentPieces.delete(oldest);
  }
  return (await items)[position - index.pieces[piece]];
}

/** A sample stores an observation that holds a picture as a list of parts, of which some are compressed. */
async function observationText(stored) {
  if (!Array.isArray(stored)) return stored;
  const parts = await Promise.all(
    stored.map((part) => (typeof part === "string" ? part : gunzip(part.gzip))),
  );
  return parts.join("");
}
