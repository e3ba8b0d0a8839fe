// A run's attempts: their phases and their logs.
"use strict";

// These differ between any two runs, and would mark every line.
const INCIDENTAL =
  /\d{4}-\d\d-\d\d[T _]\d\d[:-]\d\d[:-]\d\d[\d.,_]*|\b\d\d:\d\d:\d\d[\d.,]*|\bpid=\d+|\braysubmit_\w+/g;

/** With `other`, an attempt of another run, the last attempt's log is marked where the two differ. */
function attemptCards(run, details, other) {
  const { attempts } = details ?? run;
  return attempts.map((attempt, index) =>
    el(
      ".card.panel.attempt",
      el(
        ".title",
        el("h3", `Attempt ${index + 1}`, pill(attempt.status)),
        el("span.muted", attempt.exit_code != null && `exit code ${attempt.exit_code}`),
      ),
      attempt.reason && el("p", attempt.reason),
      phaseBar(attempt.phases),
      details
        ? logView(attempt, index === attempts.length - 1 && other)
        : el("p.muted", "Logs of older runs stay in the store until they are pruned, under ", el("code", `files/${run.id}/`)),
      Object.values(attempt.artifacts ?? {}).map(
        (key) =>
          !details?.samples[key] &&
          el("p.muted", attempt.pruned ? "Pruned artifact: " : "Artifact in the store: ", el("code", key)),
      ),
    ),
  );
}

function phaseBar(phases) {
  const part = (phase, at) =>
    el("i", { style: `flex-grow:${phase.seconds * 1000};background:${LINE_COLORS[at % 8]}` });
  const entry = (phase, at) => el("span", part(phase, at), `${label(phase.name)} ${duration(phase.seconds)}`);
  return phases.length && [el(".phases", phases.map(part)), el(".legend", phases.map(entry))];
}

function logView(attempt, other) {
  if (attempt.pruned) return el("p.muted", `The log was pruned on ${attempt.pruned}.`);
  if (!attempt.text) return el("p.muted", attempt.text === "" ? "The log is empty." : "No log was kept.");
  const lines = linesOf(attempt.text);
  const own = other?.text != null && ownLines(lines, linesOf(other.text), other.cut);
  const log = el("pre.log", { tabindex: 0 }, own ? markedText(lines, own) : attempt.text);
  const observer = new ResizeObserver(() => {
    const first = log.querySelector("mark");
    log.scrollTop = first ? first.offsetTop - 60 : log.scrollHeight; // the end says why it ended
    observer.disconnect();
  });
  observer.observe(log);
  const marked = own && own.filter(Boolean).length;
  return [
    log,
    own &&
      el(
        "p.muted",
        `${marked ? plural(marked, "line") : "No line"} only in this log, apart from times and pids.`,
      ),
    attempt.cut && el("p.muted", "This is the end of the log. All of it: ", el("code", attempt.log)),
  ];
}

const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/** For each line, whether the other log lacks it. Order does not count, since workers print in any order. */
function ownLines(lines, otherLines, otherIsCut) {
  const [mine, theirs] = [lines, otherLines].map((all) =>
    all.map((line) => line.replace(INCIDENTAL, "").trimEnd()),
  );
  // Without the common end, a line that occurs many times is marked where it was added.
  while (mine.length && mine.at(-1) === theirs.at(-1)) [mine, theirs].forEach((all) => all.pop());
  const unmatched = new Map();
  for (const line of theirs) unmatched.set(line, (unmatched.get(line) ?? 0) + 1);
  const own = lines.map((_, at) => {
    if (at >= mine.length) return false;
    const left = unmatched.get(mine[at]) ?? 0;
    unmatched.set(mine[at], left - 1);
    return left <= 0;
  });
  // What precedes the first shared line may be in the part of the other log that was cut off.
  return otherIsCut ? own.fill(false, 0, Math.max(own.indexOf(false), 0)) : own;
}

function markedText(lines, own) {
  const starts = [...lines.keys()].filter((at) => own[at] !== own[at - 1]);
  return starts.map((start, index) => {
    const text = lines.slice(start, starts[index + 1]).join("");
    return own[start] ? el("mark", text) : text;
  });
}
