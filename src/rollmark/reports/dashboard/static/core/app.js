// Shows the page that the address names, and keeps the reader's place in it.
"use strict";

const PAGES = new Map([
  ["test", testPage],
  ["run", runPage],
  ["compare", comparePage],
]);
const [main, search] = ["page", "search"].map((id) => document.getElementById(id));
let latestRequest = 0;
let shownSubject;
let scrollTimer;

async function show() {
  const request = ++latestRequest;
  main.setAttribute("aria-busy", true);
  const content = await pageContent(() => request === latestRequest);
  if (request !== latestRequest) return;
  const { page, params } = currentAddress();
  const subject = JSON.stringify([page, params.name, params.metric, params.id, params.q]);
  const focused = document.activeElement?.dataset.focus;
  const top = history.state?.top ?? (subject === shownSubject ? scrollY : 0);
  for (const old of main.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  main.replaceChildren(el("div", content));
  main.removeAttribute("aria-busy");
  document.title = [params.name, params.branch, "Rollmark"].filter(Boolean).join(" · ");
  document.querySelector(".brand").href = address("");
  search.value = params.q ?? "";
  scrollTo(0, top);
  saveScroll();
  const successor = [...main.querySelectorAll("[data-focus]")].find((one) => one.dataset.focus === focused);
  if (successor) successor.focus({ preventScroll: true });
  else if (shownSubject && subject !== shownSubject && (page || document.activeElement !== search))
    main.focus({ preventScroll: true });
  shownSubject = subject;
}

/** A page loads its data first, and is drawn only if the reader has not moved on meanwhile. */
async function pageContent(isWanted) {
  try {
    const site = await load("site");
    const { page, params } = currentAddress();
    const draw = await (PAGES.get(page) ?? overviewPage)(site, params);
    if (!isWanted()) return null;
    document.getElementById("built").textContent =
      `Written by Rollmark on ${utcTime(site.built)}. All times are UTC.`;
    const content = draw();
    return [ageNotice(site), content];
  } catch (error) {
    const retry = error instanceof LoadError && el("button", { onclick: show }, "Try again");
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
  const write = currentAddress().params.q ? "replaceState" : "pushState";
  history[write](null, "", address("", { q: search.value || null }));
  searching = show();
});
search.addEventListener("keydown", async (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  await searching;
  bestHit(main, search.value)?.click();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});

// A page that is left open, as on a wall, must go out of date too.

setInterval(() => {
  const shownUntil = [...main.querySelectorAll("[data-until]")].map((one) => Number(one.dataset.until));
  if (shownUntil.some((time) => time <= now())) redraw();
}, 10_000);

function redraw() {
  saveScroll();
  show();
}

followTheme(redraw);
