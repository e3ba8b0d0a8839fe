// All that a page shows is in its #page?key=value, so that any view can be shared, reloaded or gone back to.
"use strict";

const NO_BRANCH = "HEAD"; // as `--branch` takes it

function currentAddress() {
  const [, page, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Every address stays on the chosen branch, unless `params` names another. */
function address(page, params = {}) {
  const all = Object.entries({ branch: currentAddress().params.branch, ...params });
  const query = new URLSearchParams(all.filter(([, value]) => value != null)).toString();
  return `#${page}${query ? "?" : ""}${query}`;
}

/** This page with other parameters. Its charts then show something else, so their zooms are dropped. */
function addressWith(changes) {
  const { page, params } = currentAddress();
  const kept = Object.entries(params).filter(([name]) => !name.startsWith("zoom."));
  return address(page, { ...Object.fromEntries(kept), ...changes });
}

/** Notes a change of view in the address, without a step for the Back button. */
function remember(changes) {
  const { page, params } = currentAddress();
  history.replaceState(history.state, "", address(page, { ...params, ...changes }));
}

function go(target) {
  saveScroll();
  location.hash = target;
}

const seriesAddress = ({ test, metric, lane }) => address("test", { name: test, lane, metric });
const runAddress = (test, run, metric) => address("run", { name: test.name, id: run.id, metric });
const compareAddress = (test, a, b, metric) =>
  address("compare", { name: test.name, a: a.id, b: b.id, metric });

/** The branch that the address names, else the site's first. It is null for the runs that were on none. */
function chosenBranch(site) {
  const name = currentAddress().params.branch ?? site.branches[0].name;
  return name === NO_BRANCH ? null : name;
}

/** A link may name a run or a series, and no branch. The links on its page then stay on that run's branch. */
function adoptBranch(site, branch) {
  if (branch != null && branch !== chosenBranch(site)) remember({ branch });
}
