// The pages open from a file, where modules do not load, so their scripts share top-level names.
import { readFileSync, readdirSync } from "node:fs";
import js from "@eslint/js";
import { Linter } from "eslint";
import globals from "globals";

const DASHBOARD = "src/rollmark/reports/dashboard/static";
const VIEWER = "src/rollmark/reports/viewer/static";
const SHARED = ["elements", "text", "theme"].map((name) => `${DASHBOARD}/core/${name}.js`);

function scriptsIn(folder) {
  const names = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".js"));
  return names.map((name) => `${folder}/${name}`);
}

function declaredIn(file) {
  const linter = new Linter();
  linter.verify(readFileSync(file, "utf8"), { languageOptions: { sourceType: "script" } });
  const variables = linter.getSourceCode()?.scopeManager.globalScope.variables ?? [];
  return variables.filter((variable) => variable.defs.length).map((variable) => variable.name);
}

// Each script may use the names of the page's other scripts, and may not declare one of them again.
function page(scripts, borrowed = []) {
  const declared = new Map([...scripts, ...borrowed].map((file) => [file, declaredIn(file)]));
  return scripts.map((script) => {
    const others = [...declared].filter(([file]) => file !== script).flatMap(([, names]) => names);
    const shared = Object.fromEntries(others.map((name) => [name, "writable"]));
    const languageOptions = { sourceType: "script", globals: { ...globals.browser, ...shared } };
    return { files: [script], languageOptions };
  });
}

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: ["error", "smart"],
      "no-unused-vars": ["error", { vars: "local" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: [`${DASHBOARD}/**/*.js`], languageOptions: { globals: { Plotly: "readonly" } } },
  ...page(scriptsIn(DASHBOARD)),
  ...page(scriptsIn(VIEWER), SHARED),
];
