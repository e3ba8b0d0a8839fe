// Image files, and arrays as pictures or as grids of numbers.
"use strict";

const IMAGE_ADDRESS = /(data:image\/[\w.+-]+;base64,[A-Za-z0-9+/]+=*)/;
const IMAGE_STARTS = { png: "iVBORw0KGgo", jpeg: "/9j/", gif: "R0lGOD", webp: "UklGR", bmp: "Qk" }; // in Base64
const PICTURE_PIXELS = 420; // a smaller picture is enlarged up to this
const PLANE_PIXELS = 170;
const MAX_GRID_SIDE = 24;
const MIN_PICTURE_SIDE = 8;
const SHOWN_PLANES = 16;
const SHOWN_ROWS = 200;

/** The address of the image file that a text is the Base64 of, if it is. */
function imageAddressOf(text) {
  const type = Object.keys(IMAGE_STARTS).find((name) => text.startsWith(IMAGE_STARTS[name]));
  if (!type || !/^[\w+/=\r\n-]{40}/.test(text) || /[^\w+/=\r\n-]/.test(text)) return null;
  return `data:image/${type};base64,${text.replaceAll("-", "+").replaceAll("_", "/")}`;
}

/** If it turns out to be no image, `text` takes its place. */
function imageView(src, text) {
  const onload = () => enlarge(image, image.naturalWidth, image.naturalHeight, PICTURE_PIXELS);
  const onerror = () => image.replaceWith(linesView(text));
  const image = el("img.picture", { src, alt: "An image from the env", onload, onerror });
  return image;
}

function enlarge(picture, width, height, pixels) {
  const times = Math.floor(pixels / Math.max(width, height));
  if (times < 2) return;
  picture.classList.add("enlarged");
  picture.style.width = `${width * times}px`;
}

function tensorView(tensor, other) {
  const scale = scaleOf(tensor.values);
  const drawn = el(".planes", planesOf(squeezed(tensor), other && squeezed(other), scale, PICTURE_PIXELS));
  const size = tensor.shape.join(" × ");
  if (!drawn.querySelector(".picture"))
    return tensor.shape.length > 2 ? [drawn, el("p.caption", size)] : drawn;
  const about = scale.isStretched ? `${size}, from ${amount(scale.black)} to ${amount(scale.white)}` : size;
  return [drawn, fold(about, () => linesView(numbersText(tensor)))];
}

function squeezed(tensor) {
  const shape = tensor.shape.filter((length) => length > 1);
  return tensor.shape.length > 2 && shape.length ? new Tensor(shape, tensor.values) : tensor;
}

/** Which values are black and white. Bytes are drawn as they are, unless they would all be near black. */
function scaleOf(values) {
  let [least, most, areWhole] = [Infinity, -Infinity, true];
  for (const value of values) {
    const number = Number(value);
    if (!Number.isFinite(number)) continue;
    least = Math.min(least, number);
    most = Math.max(most, number);
    areWhole &&= Number.isInteger(number);
  }
  if (least >= 0 && most <= 1) return { black: 0, white: 1, areWhole };
  if (least >= 0 && most >= 32 && most <= 255) return { black: 0, white: 255, areWhole };
  return { black: least, white: most, areWhole, isStretched: true };
}

/** One picture or grid, or one for each channel or frame. */
function planesOf(tensor, other, scale, pixels) {
  const { shape, values } = tensor;
  const partner = other && isSame(shape, other.shape) ? other : null;
  if (shape.length === 1) return scalarsView(values, partner?.values);
  if (shape.length === 2) {
    const isPicture = Math.max(...shape) > MAX_GRID_SIDE && Math.min(...shape) >= MIN_PICTURE_SIDE;
    if (isPicture) return canvasOf([tensor], scale, pixels);
    const rowsOf = (one) => one.alongFirstAxis().map((row) => row.values);
    return gridView(rowsOf(tensor), partner && rowsOf(partner));
  }
  const hasChannelsLast = shape.length === 3 && shape[2] < shape[0];
  const split = (one) => (hasChannelsLast ? one.withLastAxisFirst() : one).alongFirstAxis();
  const planes = split(tensor);
  if (shape.length === 3 && areColours(planes, scale)) return canvasOf(planes.slice(0, 3), scale, pixels);
  const otherPlanes = partner && split(partner);
  const planeView = (plane, at) => planesOf(plane, otherPlanes?.[at], scale, PLANE_PIXELS);
  return firstOf(planes, SHOWN_PLANES, "plane", (shown) => el(".planes", shown.map(planeView)));
}

/** A fourth channel that is not mostly opaque is a fourth frame. A small array of small codes is a board. */
function areColours(planes, scale) {
  const isOpaque = ({ values }) =>
    values.filter((value) => Number(value) === scale.white).length > values.length * 0.9;
  const hasColourChannels = planes.length === 3 || (planes.length === 4 && isOpaque(planes[3]));
  const side = Math.min(...planes[0].shape);
  const isBoard = side < 4 || (side <= MAX_GRID_SIDE && scale.areWhole && scale.white !== 255);
  return hasColourChannels && !isBoard;
}

/** `planes` are red, green and blue, or one of greys. */
function canvasOf(planes, { black, white }, pixels) {
  const [height, width] = planes[0].shape;
  const canvas = el("canvas.picture", {
    width,
    height,
    role: "img",
    "aria-label": `A picture of ${width} by ${height}`,
  });
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let channel = 0; channel < 3; channel++) {
    const { values } = planes[channel] ?? planes[0];
    for (let at = 0; at < values.length; at++)
      image.data[4 * at + channel] = (255 * (values[at] - black)) / (white - black);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  enlarge(canvas, width, height, pixels);
  return canvas;
}

/** Rows of short values. A board has few kinds of them, and each kind gets a colour. */
function gridView(rows, otherRows) {
  const isBoard = new Set(rows.flat().map(String)).size <= 8;
  const cell = (value, otherValue) => {
    const isBlank = !value || Number(value) === 0 || /^[\s._]*$/.test(value);
    const node = el(
      "td",
      { style: isBoard && !isBlank && `background: hsl(${hueOf(value)} 70% 55% / 0.25)` },
      String(value),
    );
    node.classList.toggle("muted", isBlank);
    node.classList.toggle("differs", otherValue !== undefined && !isSame(value, otherValue));
    return node;
  };
  const row = (values, y) =>
    el(
      "tr",
      values.map((value, x) => cell(value, otherRows?.[y]?.[x])),
    );
  return firstOf(rows, SHOWN_ROWS, "row", (shown) => scrollBox(el("table.cells", shown.map(row))));
}

/** Neighbouring numbers and letters get hues that are far apart, and a value has the same one at every step. */
function hueOf(value) {
  const code = Number.isInteger(Number(value)) ? Number(value) : String(value).codePointAt(0);
  return 113 + 97 * code;
}

/** A line for each item of the first axis. */
function numbersText(tensor) {
  return tensor
    .alongFirstAxis()
    .map((row) => row.values.join(" "))
    .join("\n");
}
