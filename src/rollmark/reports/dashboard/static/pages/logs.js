// A log, with its tracebacks marked, and the lines that another run's log lacks.
"use strict";

// These differ between any two runs, and would mark every line.
const TIMES = /\d{4}-\d\d-\d\d[T _]\d\d[:-]\d\d[:-]\d\d[\d.,_]*|\b\d\d:\d\d:\d\d[\d.,]*/g;
const JOB_NAMES = /(?<!\S)\S*\/_ray_pkg_\w+|\bpid=\d+|\braysubmit_\w+/g; // its folder, its processes and its id
const WORKER_PREFIX = /^\([^()]*\bpid=\d+[^()]*\) /; // Ray puts it before each line of a task or an actor
const PYTEST_FAILURE = /^E {3}/;
const ROOM_ABOVE_A_MARK = 60; // pixels

const linesOf = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/** A traceback from before the log's end stands in front of it. */
const shownText = (attempt) => (attempt.traceback ? `${attempt.traceback}[…]\n${attempt.text}` : attempt.text);

/** `other` is an attempt of another run. */
function logView(attempt, other) {
  if (attempt.pruned) return el("p.muted", `The log was pruned on ${attempt.pruned}.`);
  if (!attempt.text) return el("p.muted", attempt.text === "" ? "The log is empty." : "No log was kept.");
  const lines = linesOf(shownText(attempt));
  const isCompared = other?.text != null;
  const own = isCompared ? ownLines(lines, linesOf(shownText(other)), other.cut) : [];
  const log = el("pre.log", { tabindex: 0 }, markedText(lines, lineKinds(lines, own, attempt)));
  const observer = new ResizeObserver(() => {
    scrollToCause(log, attempt.cut || other?.cut);
    observer.disconnect();
  });
  observer.observe(log);
  return [
    log,
    isCompared && el("p.muted", differenceNote(own.filter(Boolean).length, attempt.cut || other.cut)),
    attempt.cut && el("p.muted", "This is the end of the log. All of it: ", el("code", attempt.log)),
  ];
}

function differenceNote(count, isCut) {
  if (!isCut) return `${count ? plural(count, "line") : "No line"} only in this log, apart from times and pids.`;
  const found = count ? `${plural(count, "line")} only in this log` : "No difference here";
  return `${found}, as far as the end of a long log can tell.`;
}

/** To the last traceback; else to a difference; else to the end, which says why it ended. */
function scrollToCause(log, isCut) {
  const marks = [...log.querySelectorAll("mark")];
  const target = marks.findLast((mark) => mark.matches(".traceback")) ?? marks.at(isCut ? -1 : 0);
  if (!target) {
    log.scrollTop = log.scrollHeight;
  } else if (target.matches(".traceback")) {
    log.scrollTop = target.offsetTop + target.offsetHeight + ROOM_ABOVE_A_MARK - log.clientHeight;
  } else {
    log.scrollTop = target.offsetTop - ROOM_ABOVE_A_MARK;
  }
}

/** For each line, whether the other log lacks it. Order does not count, since workers print in any order. */
function ownLines(lines, otherLines, otherIsCut) {
  const essence = (line) => line.replace(JOB_NAMES, "").replace(TIMES, "").trimEnd();
  const mine = lines.map(essence);
  const theirs = otherLines.map(essence);
  const inTheCutPart = otherIsCut ? likelyCutOff(mine, theirs) : [];
  // Without the common end, a line that occurs many times is marked where it was added.
  while (mine.length && mine.at(-1) === theirs.at(-1)) {
    mine.pop();
    theirs.pop();
  }
  const unmatched = new Map();
  for (const line of theirs) unmatched.set(line, (unmatched.get(line) ?? 0) + 1);
  return lines.map((_, at) => {
    if (at >= mine.length) return false;
    const left = unmatched.get(mine[at]) ?? 0;
    unmatched.set(mine[at], left - 1);
    return left <= 0 && !inTheCutPart[at];
  });
}

/** Before the first shared line, one that differs from the other log's only in its numbers is no news. */
function likelyCutOff(mine, theirs) {
  const shape = (line) => line.replace(/\d+/g, "0");
  const known = new Set(theirs);
  const shapes = new Set(theirs.map(shape));
  const firstShared = mine.findIndex((line) => line && known.has(line));
  const start = firstShared === -1 ? mine : mine.slice(0, firstShared);
  return start.map((line) => shapes.has(shape(line)));
}

/** For each line "traceback", "own" or null. An attempt that passed has no traceback to blame. */
function lineKinds(lines, own, attempt) {
  let isInside = false;
  return lines.map((whole, at) => {
    const line = whole.replace(WORKER_PREFIX, "");
    const isHeading = line.trimEnd().endsWith("Traceback (most recent call last):");
    const isTraceback = isHeading || isInside || PYTEST_FAILURE.test(line);
    isInside = isHeading || (isInside && /^\s/.test(line));
    if (isTraceback && attempt.status !== "passed") return "traceback";
    return own[at] ? "own" : null;
  });
}

function markedText(lines, kinds) {
  const stretches = [];
  lines.forEach((line, at) => {
    if (at === 0 || kinds[at] !== kinds[at - 1]) stretches.push({ kind: kinds[at], text: "" });
    stretches.at(-1).text += line;
  });
  return stretches.map(({ kind, text }) => (kind ? el(`mark.${kind}`, text) : text));
}
