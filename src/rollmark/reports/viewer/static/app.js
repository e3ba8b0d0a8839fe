// Builds the page once. Its live parts then follow the view.
"use strict";

async function start() {
  const main = document.getElementById("page");
  const index = await unpack("index");
  document.title = `${index.overview.folder ?? index.overview.env} · Rollmark`;
  const hasEpisodes = Boolean(index.episodes.episode);
  const page = el(
    "div",
    pageHeading(index),
    findingsSection(index),
    hasEpisodes && [taskSection(index), episodeSection(index)],
  );
  await refresh(page);
  main.replaceChildren(page);
  main.removeAttribute("aria-busy");
  if (!hasEpisodes) return;
  followKeys(index);
  narrowScreen.addEventListener("change", () => refresh(document.body));
  addEventListener("popstate", showAddress);
  showAddress();
}

async function showAddress() {
  view = viewInAddress();
  await refresh(document.body);
  if (view.episode || view.finding) document.querySelector(".episode").scrollIntoView();
}

followTheme(() => {});
start().catch((error) => document.getElementById("page").replaceChildren(emptyCard(error.message)));
