// Finds the arrays of numbers among an env's values, in each of the ways that envs send them.
"use strict";

// By NumPy's kind and size in bytes: the method of DataView that reads one.
const NUMBER_READERS = new Map(
  Object.entries({
    b1: "getUint8",
    u1: "getUint8",
    u2: "getUint16",
    u4: "getUint32",
    u8: "getBigUint64",
    i1: "getInt8",
    i2: "getInt16",
    i4: "getInt32",
    i8: "getBigInt64",
    f2: "getFloat16",
    f4: "getFloat32",
    f8: "getFloat64",
  }),
);

const sizeOf = (shape) => shape.reduce((size, length) => size * length, 1);

/** `values` is flat, with the last axis changing fastest. */
class Tensor {
  constructor(shape, values) {
    this.shape = shape;
    this.values = values;
  }

  alongFirstAxis() {
    const [count, ...shape] = this.shape;
    const size = sizeOf(shape);
    return Array.from(
      { length: count },
      (_, at) => new Tensor(shape, this.values.slice(at * size, (at + 1) * size)),
    );
  }

  withLastAxisFirst() {
    const count = this.shape.at(-1);
    const size = this.values.length / count;
    const values = this.values.map((_, at) => this.values[(at % size) * count + Math.floor(at / size)]);
    return new Tensor([count, ...this.shape.slice(0, -1)], values);
  }
}

/** Null unless the value is an array as a whole: nested lists, or an object of just a shape, a type and the data. */
function tensorOf(value) {
  if (value instanceof Tensor) return value;
  if (Array.isArray(value)) return nestedTensor(value);
  if (!(value instanceof Map && value.has("shape"))) return null;
  const others = [...value.keys()].filter((key) => key !== "shape" && key !== "dtype");
  return others.length === 1 ? flatTensor(value.get(others[0]), shapesIn(value), value.get("dtype")) : null;
}

/** From lists of lists of numbers, all of one length. */
function nestedTensor(list) {
  const shape = [];
  let level = [list];
  while (Array.isArray(level[0])) {
    const length = level[0].length;
    if (!length || !level.every((item) => Array.isArray(item) && item.length === length)) return null;
    shape.push(length);
    level = level.flat();
  }
  return shape.length > 1 && level.every(isNumeric) ? new Tensor(shape, level) : null;
}

/** From a flat list or from Base64, if one of the shapes fits. */
function flatTensor(value, shapes, dtype) {
  if (!shapes.length || shapes.includes(value)) return null;
  const isText = typeof value === "string";
  if (!dtype && value?.length < (isText ? 64 : 9)) return null; // a word or a short list may fit by chance
  const values = isText ? decodedNumbers(value, dtype ?? "uint8") : value;
  if (!Array.isArray(values) || !values.length || !values.every(isNumeric)) return null;
  const withChannels = shapes
    .flatMap((shape) => [
      [...shape, 3],
      [...shape, 4],
    ])
    .filter((shape) => shape.length === 3);
  const shape = [...shapes, ...withChannels].find((one) => sizeOf(one) === values.length);
  return shape ? new Tensor(shape, values) : null;
}

/** The shapes that an object's fields state. */
function shapesIn(object) {
  const named = (pattern) => [...object].filter(([name]) => pattern.test(name)).map(([, value]) => value);
  const [height] = named(/(height|rows)$/i);
  const [width] = named(/(width|cols|columns)$/i);
  const isShape = (shape) => Array.isArray(shape) && shape.length > 0 && shape.every(Number.isInteger);
  return [...named(/(shape|dims|size)$/i), [height, width]].filter(isShape);
}

/** `dtype` is NumPy's, as in "<f4" or "float32". Null if it cannot be read so. */
function decodedNumbers(base64, dtype) {
  const code = String(dtype)
    .replace(/^bool$/, "b1")
    .replace(/^(uint|int|float)(\d+)$/, (_, kind, bits) => `${kind[0]}${bits / 8}`);
  const type = code.replace(/^[<>|=]/, "");
  const reader = NUMBER_READERS.get(type);
  if (!DataView.prototype[reader] || !isBase64(base64)) return null;
  const bytes = bytesOf(base64);
  const data = new DataView(bytes.buffer);
  const size = Number(type.slice(1));
  const isLittleEndian = !code.startsWith(">");
  const values = [];
  for (let at = 0; at + size <= bytes.length; at += size)
    values.push(Number(data[reader](at, isLittleEndian)));
  return values;
}

const isBase64 = (text) => text.length % 4 === 0 && !/[^A-Za-z0-9+/]/.test(text.replace(/==?$/, ""));
