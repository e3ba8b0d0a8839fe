// Loads the data that Python wrote, each file when it is first needed.
"use strict";

class LoadError extends Error {}

const loaded = new Map(); // by key, the promise of a file's data
let loadingPlotly = null;

/** Every data file is one call of this. */
function receive(key, data) {
  document.currentScript.received = data;
}

/** Resolves to the script's element, also if it did not load. */
function runScript(path) {
  return new Promise((resolve) => {
    const finish = ({ target }) => {
      target.remove();
      resolve(target);
    };
    document.head.append(el("script", { src: `rollmark-files/${path}`, onload: finish, onerror: finish }));
  });
}

const missingFile = (path) => new LoadError(`Could not load ${path}. Was the whole folder copied?`);

/** Past every cache. A file may be cut short, or be a host's error page, and then hands nothing over. */
async function fetchData(key) {
  const script = await runScript(`data/${key}.js?at=${Date.now()}`);
  if (script.received === undefined) throw missingFile(`data/${key}.js`);
  return script.received;
}

/** While a host's files are being replaced, an old verdict must not be shown under the new date. */
async function fetchOfThisBuild(key) {
  const data = await fetchData(key);
  if (key !== "site" && data.built && data.built !== (await load("site")).built) {
    reloadIfRebuilt();
    throw new LoadError("This dashboard is being replaced, or only a part of it was copied.");
  }
  return data;
}

function load(key) {
  if (!loaded.has(key)) {
    const data = fetchOfThisBuild(key);
    data.catch(() => loaded.delete(key)); // so that it is tried again
    loaded.set(key, data);
  }
  return loaded.get(key);
}

async function loadPlotly() {
  if (window.Plotly) return;
  loadingPlotly ??= runScript("plotly.min.js");
  await loadingPlotly;
  loadingPlotly = null;
  if (!window.Plotly) throw missingFile("plotly.min.js");
}

const fileOfTest = (site, name) => site.tests.find(([test]) => test === name)?.[1];

async function loadTest(site, name) {
  const file = fileOfTest(site, name);
  if (!file) throw new Error(`There is no test called “${name}” in this dashboard.`);
  return load(file);
}

/** The gate's view of a branch, or nothing if the branch was not judged. */
async function loadBranch(site, name) {
  const branch = site.branches.find((one) => one.name === name);
  return branch && load(branch.file);
}

/** A run's logs and curves, which only some runs have. */
const loadDetails = (run) => (run?.file ? load(run.file) : null);

/** The version of every package that a run had, if it listed them. */
const loadPackages = async (run) => (run.packages ? (await load(run.packages)).versions : null);
