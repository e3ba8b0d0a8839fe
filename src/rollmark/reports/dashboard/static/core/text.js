// Numbers, times and states as text.
"use strict";

const DAY = 86400;
const CLOCK_SLACK = 3600; // as in health.py: a date further ahead than this is wrong
const LABELS = {
  insufficient: "too few runs",
  ok: "steady",
  missing: "not run",
  empty: "no proof",
  carried: "carried over",
  gone: "no longer reported",
  smoke_passed: "smoke passed",
  no_proof: "proves nothing",
  not_blocking: "failed, does not block",
  other_commit: "of another commit",
};

const label = (word) => LABELS[word] ?? word.replaceAll("_", " ");
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const utcTime = (time) => new Date(time * 1000).toISOString().slice(0, 19).replace("T", " ");
const utcMinute = (time) => utcTime(time).slice(0, 16);
const shellWord = (text) => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Four digits, or as many more as show on which side of each of `others` the value lies. */
function amount(value, unit, others = []) {
  if (value === undefined) return "–";
  if (value === null) return "NaN";
  const size = Math.abs(value);
  const rounded = (number, digits) => Number(number.toPrecision(digits));
  const isOnWrongSide = (shown, other, otherShown) => Math.sign(shown - otherShown) !== Math.sign(value - other);
  const rivals = others.filter((other) => other != null && other !== value);
  const misleads = (digits) => {
    const shown = rounded(value, digits);
    return rivals.some(
      (other) => isOnWrongSide(shown, other, other) || isOnWrongSide(shown, other, rounded(other, digits)),
    );
  };
  let digits = size >= 1000 && size < 1e12 ? Math.floor(Math.log10(size)) + 1 : 4;
  while (digits < 15 && misleads(digits)) digits += 1;
  return exact(rounded(value, digits), unit);
}

/** With all its digits, for a number that someone chose, such as a bound. */
function exact(value, unit) {
  const size = Math.abs(value);
  let digits = String(value);
  if (size >= 1e12) digits = value.toExponential();
  else if (size >= 1000) digits = value.toLocaleString("en", { maximumSignificantDigits: 15 });
  return unit ? `${digits} ${unit}` : digits;
}

/** A value in the unit of its rule, and never rounded onto or across one of the rule's bounds. */
const measure = (value, rule, ...others) => amount(value, rule.unit, [rule.min, rule.max, ...others]);

const boundsOf = (rule) =>
  [
    rule.min != null && `at least ${exact(rule.min, rule.unit)}`,
    rule.max != null && `at most ${exact(rule.max, rule.unit)}`,
  ].filter(Boolean);

function breaches(value, { min, max }) {
  if (value == null) return false;
  return (min != null && value < min) || (max != null && value > max);
}

function percent(share) {
  const size = Math.abs(100 * share);
  return `${share > 0 ? "+" : "-"}${size < 0.05 ? Number(size.toPrecision(1)) : size.toFixed(1)}%`;
}

function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}
