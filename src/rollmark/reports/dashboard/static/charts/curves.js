// The learning and stress curves of a run.
"use strict";

/** One card for each name among the [prefix, curve] pairs. Where a name has several, each gets one colour. */
function curveCards(labelled) {
  const names = [...new Set(labelled.map(([, curve]) => curve.name))];
  return el(
    ".panels",
    names.map((name) => curveCard(labelled.filter(([, curve]) => curve.name === name))),
  );
}

function curveCard(labelled) {
  const [[, first]] = labelled;
  return el(
    ".card.panel",
    el(".title", el("h3", first.name), tag(first.kind)),
    labelled.map(([prefix, curve]) => {
      const shortfall = shortfallOf(curve);
      return shortfall && el("p.worse", prefix + shortfall);
    }),
    chart(`curve.${first.name}`, () => describeCurves(labelled)),
  );
}

function shortfallOf({ reached, threshold, brokeAt, x_label, y_label }) {
  if (brokeAt != null) return `It broke at ${exact(brokeAt)} ${brokeAt === 1 ? "session" : x_label}`;
  if (reached == null || threshold == null || reached >= threshold) return null;
  const value = amount(reached, null, [threshold]);
  return `${y_label}: ${value} is ${amount(threshold - reached)} short of ${exact(threshold)}`;
}

function describeCurves(labelled) {
  const [[, first]] = labelled;
  const several = labelled.length > 1;
  const traces = labelled.flatMap(([prefix, curve], which) =>
    curve.lines.map((line, index) => ({
      x: line.x,
      y: line.y,
      name: inert(prefix + line.label),
      mode: line.x.length > 25 ? "lines" : "lines+markers",
      marker: { size: 5 },
      line: {
        width: 2,
        color: LINE_COLORS[(several ? which : index) % LINE_COLORS.length],
        dash: several ? ["solid", "dash", "dot"][index % 3] : "solid",
      },
    })),
  );
  const loads = traces.flatMap((trace) => trace.x);
  const doubles = first.kind === "stress" && loads.every((x) => x > 0) && Math.max(...loads) >= 8 * Math.min(...loads);
  const breaks = labelled
    .filter(([, curve]) => curve.brokeAt != null)
    .map(([prefix, { brokeAt }], row) =>
      verticalMark(brokeAt, themeColor("bad"), "solid", {
        x: doubles ? Math.log10(brokeAt) : brokeAt, // on a log axis, Plotly places an annotation by its logarithm
        y: 0.12 * row,
        xanchor: "right",
        yanchor: "bottom",
        text: `<b>${prefix}broke at ${exact(brokeAt)}</b>`,
      }),
    );
  const thresholds = new Set(labelled.map(([, curve]) => curve.threshold).filter((y) => y != null));
  const layout = {
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: {
      title: { text: inert(first.x_label) },
      ...(doubles && { type: "log", tickvals: [...new Set(loads)] }),
    },
    yaxis: { title: { text: inert(first.y_label) }, nticks: 6 },
    ...markLayout([...[...thresholds].map((y) => levelMark(y, `threshold ${exact(y)}`)), ...breaks]),
  };
  return { traces, layout };
}
