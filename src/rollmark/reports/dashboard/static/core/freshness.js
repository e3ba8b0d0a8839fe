// A page that is left open, as on a wall, follows the files behind it and the clock.
"use strict";

const CHECK_EVERY_MS = 10_000;
const OLD_AFTER_DAYS = 2;
const PATIENCE_SECONDS = 25; // of silence from the host, before the page says so

const now = () => Date.now() / 1000;
let firstUnansweredCheck = null;

async function reloadIfRebuilt() {
  firstUnansweredCheck ??= now();
  try {
    const [shown, latest] = await Promise.all([load("site"), fetchData("site")]);
    firstUnansweredCheck = null;
    if (latest.built !== shown.built) location.reload();
  } catch (error) {
    if (!(error instanceof LoadError)) throw error;
  }
  showSilence();
}

function showSilence() {
  const notice = document.getElementById("unreachable");
  notice.hidden = firstUnansweredCheck === null || now() - firstUnansweredCheck < PATIENCE_SECONDS;
  if (notice.hidden) return;
  const since = `${utcMinute(firstUnansweredCheck)} UTC`;
  notice.textContent = `The dashboard's files have been out of reach since ${since}. There may be a newer verdict.`;
}

/** An element's `data-until` is when it stops being true. `redraw` is then called. */
function keepFresh(redraw) {
  const check = () => {
    if (document.hidden) return;
    showSilence(); // a request may hang
    reloadIfRebuilt();
    const shown = [...document.querySelectorAll("[data-until]")];
    if (shown.some((one) => Number(one.dataset.until) <= now())) redraw();
  };
  setInterval(check, CHECK_EVERY_MS);
  document.addEventListener("visibilitychange", check);
  addEventListener("focus", check);
}

function ageNotice(site) {
  const days = Math.floor((now() - site.built) / DAY);
  if (days < OLD_AFTER_DAYS) return el("div", { "data-until": site.built + OLD_AFTER_DAYS * DAY });
  const text = `This dashboard was written ${days} days ago, and knows nothing of the runs since.`;
  return el("p.notice.age", { "data-until": site.built + (days + 1) * DAY }, text);
}
