// A word-sized line, which needs no chart library.
"use strict";

/** `heights` are from 0 to 100. The line is red from position `first`. */
function sparkline(heights, first = heights.length) {
  if (heights.length === 1) return sparkline([heights[0], heights[0]]);
  const points = heights.map(
    (height, at) => `${(100 * at) / Math.max(heights.length - 1, 1)} ${28 - 0.26 * height}`,
  );
  const path = (kind, part) => part.length > 1 && el(`path.${kind}`, { d: `M${part.join("L")}` });
  const box = { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": true };
  return el(
    "svg.sparkline",
    box,
    path("usual", points.slice(0, first)),
    path("bad", points.slice(first - 1)),
  );
}
