// What all charts share. Plotly is loaded with the first one that scrolls into view, so the first page stays light.
"use strict";

const DOUBLE_CLICK_MS = 450;
const LINE_COLORS = ["#5566ee", "#12a594", "#e8830c", "#d6409f", "#8e4ec6", "#0d9bd8", "#7c9a1d", "#a1724e"];

const themeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads a subset of HTML and %{templates} in its labels.
const inert = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

/**
 * `describe` returns {traces, layout}, and is called when the chart is first seen. A point's `customdata` is
 * the address that a click on it opens. The chart's zoom is kept in the address, under `name`.
 */
function chart(name, describe) {
  const node = el(".chart");
  const frame = el(".frame", node);
  const draw = async () => {
    try {
      await loadPlotly();
    } catch (error) {
      return node.replaceChildren(
        el("p.muted.actions", error.message, el("button", { onclick: show }, "Try again")),
      );
    }
    if (!node.isConnected) return;
    const { traces, layout } = describe();
    const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };
    const zoomed = withZoom(themed(layout), currentAddress().params[`zoom.${name}`]);
    await Plotly.newPlot(node, traces, zoomed, { ...config, doubleClickDelay: DOUBLE_CLICK_MS });
    if (!node.isConnected) return;
    frame.append(zoomKeeper(node, `zoom.${name}`));
    openPointsOnClick(node);
  };
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      draw();
    },
    { rootMargin: "400px" },
  );
  observer.observe(node);
  return frame;
}

/** A zoom is "x0,x1,y0,y1". The ends of an axis that shows everything are empty. */
function withZoom(layout, zoom = "") {
  const ends = zoom.split(",");
  const setRange = (axis, [low, high]) => {
    if (low && high) axis.range = axis.type === "date" ? [low, high] : [Number(low), Number(high)];
  };
  setRange(layout.xaxis, ends.slice(0, 2));
  setRange(layout.yaxis, ends.slice(2, 4));
  return layout;
}

/** Writes each zoom to the address. Returns the button that undoes it. */
function zoomKeeper(node, param) {
  const axes = () => [node.layout.xaxis, node.layout.yaxis];
  const isWhole = () => axes().every((axis) => axis.autorange);
  const onclick = () => Plotly.relayout(node, { "xaxis.autorange": true, "yaxis.autorange": true });
  const button = el("button.unzoom", { onclick, hidden: isWhole() }, "Whole chart");
  node.on("plotly_relayout", () => {
    if (!node.isConnected || main.hasAttribute("aria-busy")) return;
    button.hidden = isWhole();
    const ends = axes().flatMap((axis) => (axis.autorange ? ["", ""] : axis.range));
    remember({ [param]: isWhole() ? null : ends.join(",") });
  });
  return button;
}

/** A click waits, since it may be the first half of a double-click. */
function openPointsOnClick(node) {
  let timer;
  node.on("plotly_click", ({ points: [{ customdata }], event }) => {
    if (customdata && !(event.detail > 1))
      timer = setTimeout(() => node.isConnected && go(customdata), DOUBLE_CLICK_MS);
  });
  node.addEventListener("mousedown", () => clearTimeout(timer), { capture: true });
}

function themed(layout) {
  const axis = { gridcolor: themeColor("grid"), zeroline: false, automargin: true, ticklabelstandoff: 6 };
  const font = { family: getComputedStyle(document.body).fontFamily, size: 12, color: themeColor("muted") };
  return {
    font,
    margin: { l: 10, r: 14, t: 24, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 60,
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must be able to scroll
    hoverlabel: {
      align: "left",
      bgcolor: themeColor("card"),
      bordercolor: themeColor("muted"),
      font: { ...font, color: themeColor("text") },
    },
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
}

function verticalMark(x, color, dash, annotation) {
  const line = { color, dash, width: 1 };
  return {
    shape: { type: "line", x0: x, x1: x, y0: 0, y1: 1, yref: "paper", layer: "above", line },
    annotation: { x, yref: "paper", showarrow: false, font: { color, size: 11 }, ...annotation },
  };
}

/** A bound or a threshold. */
function levelMark(y, text) {
  const line = { color: themeColor("muted"), dash: "dash", width: 1 };
  const place = { xref: "paper", x: 1, xanchor: "right", y, yanchor: "bottom" };
  return {
    shape: { type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y, line },
    annotation: { ...place, text: inert(text), showarrow: false, font: { size: 11 } },
  };
}

const markLayout = (marks) => ({
  shapes: marks.map((mark) => mark.shape),
  annotations: marks.map((mark) => mark.annotation),
});
