// The list of episodes, with the open one beside it.
"use strict";

const narrowScreen = matchMedia("(max-width: 860px)");
const episodesAPage = () => (narrowScreen.matches ? 5 : 12);
const scoreText = (score) => (score === null ? "–" : amount(score));
const rowOf = (index, number) => index.episodes.episode.indexOf(Number(number));

/** -1 if the address names an episode that is not here, and undefined if the filters leave none. */
function openRow(index) {
  if (view.episode) return rowOf(index, view.episode);
  if (view.finding) return rowOf(index, findingsOf(index).find(({ id }) => id === view.finding)?.episodes[0]);
  return matchingRows(index)[0];
}

async function openEpisode(changes) {
  await visit(changes);
  reveal(".episode");
}

/** An episode that was put beside with + stays there. A partner that was closed was only that episode's. */
function changesToOpen(number) {
  const keepsBeside = view.beside !== "none" && view.beside !== String(number);
  return { ...NEW_EPISODE, episode: number, beside: keepsBeside ? view.beside : null };
}

function openNeighbour(index, distance) {
  const rows = matchingRows(index);
  const row = rows[rows.indexOf(openRow(index)) + distance];
  if (row !== undefined) change(changesToOpen(index.episodes.episode[row]));
}

function episodeSection(index) {
  const countText = () => {
    const [matching, all] = [matchingRows(index).length, index.episodes.episode.length];
    return matching === all
      ? plural(all, "episode")
      : `${wholeNumber(matching)} of ${plural(all, "episode")}`;
  };
  const listState = () => [filterState(), openRow(index), view.episodes, view.beside, episodesAPage()];
  return section(
    live("span", filterState, countText),
    episodeFilters(index),
    live("div", filterState, unreadBounds),
    el(
      ".browser",
      el(
        "div",
        live(".card.list", listState, () => episodeList(index)),
        keysLegend(),
      ),
      episodePanel(index),
    ),
  );
}

function unreadBounds() {
  const unread = [view.min, view.max].filter(
    (text) => /[^\s.,+−-]/.test(text ?? "") && Number.isNaN(typedNumber(text)),
  );
  return unread.map((text) => el("p.notice", `"${text}" is not a number, so it filters nothing.`));
}

function episodeList(index) {
  const rows = matchingRows(index);
  if (!rows.length) return el("p.nothing", "No episode matches.");
  const open = openRow(index);
  const pageOfOpen = Math.max(rows.indexOf(open), 0) / episodesAPage();
  const { shown, pager } = paged("episodes", rows, episodesAPage(), view.episodes ?? pageOfOpen);
  return [shown.map((row) => episodeEntry(index, row, row === open)), pager];
}

function episodeEntry(index, row, isOpen) {
  const { episode, task, end, score, steps, retried, keptAs, partner, partnerScore } = index.episodes;
  const number = episode[row];
  const name = index.tasks[task[row]];
  const isProof = findingsProvedBy(index, number).length > 0;
  const tags = [isProof ? "proof" : keptAs?.[row], retried[row] > 0 && "retried"].map(tag);
  const link = viewLink(
    "a",
    changesToOpen(number),
    openEpisode,
    { "data-focus": `episode ${number}`, "aria-current": isOpen && "true", title: shortName(name, 400) },
    el("span.what", el("b", String(number)), el("span.name", el("bdi", name.slice(-400)))),
    el(score[row] === null ? "b.worse" : "b", scoreText(score[row])),
    el("span.muted", `${label(index.ends[end[row]])} · ${plural(steps[row], unitOf(index))}`, tags),
    el(
      "span.muted",
      partner && (partner[row] === null ? "no partner" : `other ${scoreText(partnerScore[row])}`),
    ),
  );
  return el(".entry", link, besideButton(number));
}

function besideButton(number) {
  const isBeside = view.beside === String(number);
  const attributes = {
    title: "Show beside the open episode",
    "aria-label": `Show episode ${number} beside`,
    "aria-pressed": String(isBeside),
    "data-focus": `beside ${number}`,
    onclick: () => change({ beside: isBeside ? null : number }),
  };
  return el("button", attributes, "+");
}
