// Draws the page from its address, so that any view can be shared, reloaded or gone back to.
"use strict";

const main = document.getElementById("page");
const loadedIndex = unpack("index");
let latestRequest = 0;

function change(params) {
  history.replaceState(null, "", addressWith(params));
  show();
}

/** `go` calls this. The page stays where it is here, so there is nothing to save. */
function saveScroll() {}

async function show() {
  const request = ++latestRequest;
  main.setAttribute("aria-busy", true);
  const content = await pageContent(currentAddress().params).catch((error) => emptyCard(error.message));
  if (request !== latestRequest) return;
  const focused = document.activeElement?.dataset.focus;
  main.style.minHeight = `${scrollY + innerHeight - main.offsetTop}px`; // a shorter step must not move the page
  main.replaceChildren(el("div", content));
  main.removeAttribute("aria-busy");
  [...main.querySelectorAll("[data-focus]")].find((one) => one.dataset.focus === focused)?.focus({ preventScroll: true });
}

async function pageContent(params) {
  const index = await loadedIndex;
  document.title = `${index.overview.folder ?? index.overview.env} · Rollmark`;
  if (!index.episodes.episode) return heading(index);
  const { episode, item, partner } = index.episodes;
  const rows = matching(index, params);
  const open = params.episode == null ? rows[0] : episode.indexOf(Number(params.episode));
  const beside = params.beside == null ? partner?.[open] : item[episode.indexOf(Number(params.beside))];
  const items = [item[open], beside].filter((one) => one != null);
  const notice = (text) => el("p.notice.failed", text);
  const panel =
    open === -1
      ? notice(`This page holds no episode ${params.episode}.`)
      : open != null && (await episodePanel(index, params, items).catch((error) => notice(error.message)));
  return [
    heading(index),
    taskSection(index, params),
    section(
      plural(rows.length, "episode"),
      filters(index, params),
      el(".browser", episodeList(index, params, rows, open), panel),
    ),
  ];
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const name = { ArrowLeft: "Previous step", ArrowRight: "Next step" }[event.key];
  if (!name || event.altKey || event.metaKey || event.target.matches("input, select")) return;
  main.querySelector(`[aria-label="${name}"]`)?.click();
});
followTheme(show);
