// Shows the page that the address names, and keeps the reader's place in it.
"use strict";

const PAGES = new Map([
  ["test", testPage],
  ["run", runPage],
  ["compare", comparePage],
]);
const LOADING_AFTER_MS = 50; // a page from disk is there sooner, and so does not flicker
const RETRY_SECONDS = 5;
const main = document.getElementById("page");
const search = document.getElementById("search");
let latestRequest = 0;
let shownSubject;
let scrollTimer;
let focusedControl; // its `data-focus` name

async function show() {
  const request = ++latestRequest;
  const isWanted = () => request === latestRequest;
  if (!main.querySelector(".loading")) focusedControl = document.activeElement?.dataset.focus;
  main.setAttribute("aria-busy", true);
  const timer = setTimeout(() => isWanted() && showLoading(), LOADING_AFTER_MS);
  const content = await pageContent(isWanted);
  clearTimeout(timer);
  if (!isWanted()) return;

  const { page, params } = currentAddress();
  const subject = JSON.stringify([page, params.name, params.metric, params.id, params.q]);
  const top = history.state?.top ?? (subject === shownSubject ? scrollY : 0);
  replacePage(el("div", content));
  main.removeAttribute("aria-busy");
  document.title = [params.name, params.branch, "Rollmark"].filter(Boolean).join(" · ");
  document.querySelector(".brand").href = address("");
  search.value = params.q ?? "";
  scrollTo(0, top);
  saveScroll();
  const isTyping = !page && document.activeElement === search;
  const hasMoved = shownSubject !== undefined && subject !== shownSubject;
  const successor = [...main.querySelectorAll("[data-focus]")].find((one) => one.dataset.focus === focusedControl);
  if (successor) successor.focus({ preventScroll: true });
  else if (hasMoved && !isTyping) main.focus({ preventScroll: true });
  shownSubject = subject;
}

function replacePage(content) {
  for (const old of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  main.replaceChildren(content);
}

/** The last page must not stand under the new address. Its height stays, and with it the scroll. */
function showLoading() {
  const style = `min-height:${main.firstElementChild.offsetHeight}px`;
  replacePage(el(".loading", { style }, el("p", { role: "status" }, "Loading…")));
}

/** A page loads its data first, and is drawn only if the reader has not moved on meanwhile. */
async function pageContent(isWanted) {
  try {
    const site = await load("site");
    builtAt = site.built;
    const { page, params } = currentAddress();
    const draw = await (PAGES.get(page) ?? overviewPage)(site, params);
    if (!isWanted()) return null;
    document.getElementById("built").textContent =
      `Written by Rollmark on ${utcTime(site.built)}. All times are UTC.`;
    return [ageNotice(site), draw()];
  } catch (error) {
    const retry =
      error instanceof LoadError &&
      el("button", { onclick: show, "data-until": now() + RETRY_SECONDS }, "Try again");
    return emptyCard(
      error.message,
      el("p.actions", retry, el("a", { href: address("") }, "Back to the overview")),
    );
  }
}

// The browser would restore the scroll before the page has been drawn, so each history entry keeps its own.

function saveScroll() {
  clearTimeout(scrollTimer);
  if (!main.hasAttribute("aria-busy")) history.replaceState({ top: scrollY }, "");
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => {
  clearTimeout(scrollTimer);
  scrollTimer = setTimeout(saveScroll, 150); // browsers limit how often history may be written
});
addEventListener("click", saveScroll, { capture: true });
addEventListener("beforeunload", saveScroll);
addEventListener("popstate", () => clearTimeout(scrollTimer));
addEventListener("hashchange", show);

// Search

let searching;
search.addEventListener("input", () => {
  saveScroll();
  const target = address("", { q: search.value || null });
  if (currentAddress().params.q) history.replaceState(null, "", target);
  else history.pushState(null, "", target);
  searching = show();
});
search.addEventListener("keydown", async (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  await searching;
  bestHit(main)?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});

function redraw() {
  saveScroll();
  show();
}

followTheme(redraw);
keepFresh(redraw);
