// Light and dark.
"use strict";

/** Browsers may deny storage to a page that was opened from disk. */
function savedTheme(theme) {
  try {
    if (theme) localStorage.setItem("rollmark-theme", theme);
    return localStorage.getItem("rollmark-theme");
  } catch {
    return theme;
  }
}

/** Sets the theme now and whenever the reader or the system changes it, and then calls `redraw`. */
function followTheme(redraw) {
  const { dataset } = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setTheme = (theme) => {
    dataset.theme = theme;
    redraw();
  };
  const followSystem = () => setTheme(savedTheme() ?? (prefersDark.matches ? "dark" : "light"));
  const toggle = () => setTheme(savedTheme(dataset.theme === "dark" ? "light" : "dark"));
  document.getElementById("theme").addEventListener("click", toggle);
  prefersDark.addEventListener("change", followSystem);
  followSystem();
}
