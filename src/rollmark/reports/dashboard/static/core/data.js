// Loads the data that Python wrote, each file when it is first needed.
"use strict";

class LoadError extends Error {}

const scripts = new Map();
const received = new Map();
const visit = Date.now();

/** Every data file is one call of this. */
function receive(key, data) {
  received.set(key, data);
}

/** `arrived` tells whether the script did its job: a file may be cut short, or be a host's error page. */
async function loadScript(path, query, arrived) {
  if (arrived()) return;
  if (!scripts.has(path)) {
    const ended = new Promise((onload) =>
      document.head.append(el("script", { src: `rollmark-files/${path}${query}`, onload, onerror: onload })),
    );
    scripts.set(path, ended);
  }
  await scripts.get(path);
  scripts.delete(path); // so that a failure is tried again
  if (!arrived()) throw new LoadError(`Could not load ${path}. Was the whole folder copied?`);
}

async function load(key) {
  // The version keeps a browser's cache from mixing two builds.
  await loadScript(`data/${key}.js`, `?v=${received.get("site")?.built ?? visit}`, () => received.has(key));
  return received.get(key);
}

const fileOfTest = (site, name) => site.tests.find(([test]) => test === name)?.[1];

function loadTest(site, name) {
  const file = fileOfTest(site, name);
  if (!file) throw new Error(`There is no test called “${name}” in this dashboard.`);
  return load(file);
}

/** The gate's view of a branch, or nothing if the branch has no recent runs. */
async function loadBranch(site, name) {
  const branch = site.branches.find((one) => one.name === name);
  return branch && load(branch.file);
}
