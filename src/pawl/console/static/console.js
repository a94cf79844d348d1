// Every page works without this. It adds the theme, live updates, and faults shown in place.
import { fetchPage, parsed, post, request, root } from "./common.js";

const THEMES = ["auto", "light", "dark"];
const page = document.documentElement;
const theme = document.getElementById("theme");

theme.textContent = `Theme: ${page.dataset.theme}`;
theme.addEventListener("click", () => {
  page.dataset.theme = THEMES[(THEMES.indexOf(page.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem("pawl-theme", page.dataset.theme);
  theme.textContent = `Theme: ${page.dataset.theme}`;
});

document.querySelector("[data-back]")?.addEventListener("click", () => history.back());

// The note on an act is not to be shown again when the page is.
const address = new URL(location);
address.searchParams.delete("done");
history.replaceState(null, "", address);

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-in-place]")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const fault = form.querySelector("[role=alert]");
  [form.ariaBusy, fault.hidden] = ["true", true];
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    location.assign((await post(form.action, body)).url);
  } catch (error) {
    [fault.textContent, fault.hidden] = [error.message, false];
  }
  form.ariaBusy = null;
});

// An answer in words that is corrected to a call should not keep its wrong words unnoticed.
document.addEventListener("input", ({ target }) => {
  const words = target.name === "calls" && !target.defaultValue && target.form.elements.words;
  if (words && !target.dataset.begun && words.value === words.defaultValue) words.value = "";
  if (words) target.dataset.begun = "yes";
});

/** On a phone a wide table's rows are stacked, and each cell then needs its column's name. */
function labelCells(main) {
  for (const table of main.querySelectorAll(".scroll > table:not(.clauses)")) {
    const names = [...table.querySelectorAll("thead th")].map((each) => each.textContent);
    for (const cell of table.querySelectorAll("tbody > tr > *")) cell.dataset.label = names[cell.cellIndex];
    table.classList.add("stacks");
  }
  return main;
}
labelCells(document);

let latestChoice;

// A menu takes effect at once, so that no button acts on what it showed before.
document.addEventListener("change", async ({ target }) => {
  if (!target.matches("select") || target.form?.method !== "get") return;
  const url = (latestChoice = new URL(target.form.action));
  url.search = new URLSearchParams(new FormData(target.form));
  for (const button of document.querySelectorAll("main form[method=post] button")) button.disabled = true;
  const fresh = await fetchPage(url).catch(() => null);
  if (url !== latestChoice) return;
  if (!fresh) return location.assign(url); // That page says what is wrong.
  const focused = document.activeElement.name;
  for (const box of document.querySelectorAll("main input[type=search]")) {
    fresh.querySelector(`main [name="${box.name}"]`)?.setAttribute("value", box.value);
  }
  history.replaceState(null, "", url);
  document.title = fresh.title;
  document.querySelector("main").replaceWith(labelCells(fresh.querySelector("main")));
  if (focused) document.querySelector(`main [name="${focused}"]:not([type=hidden])`)?.focus();
});

async function follow() {
  const main = document.querySelector("main");
  if (!main.dataset.stamp || document.hidden) return;
  const pulse = await (await request(`${root}/pulse`)).json();
  document.getElementById("under-way")?.replaceWith(parsed(pulse.html).body.firstElementChild);
  const inUse = main.querySelector(":is(input, select, textarea):focus");
  if (pulse.stamp === main.dataset.stamp || inUse) return;
  const focused = main.querySelector("a:focus")?.getAttribute("href");
  const open = [...main.querySelectorAll("details")].map((each) => each.open);
  const fresh = (await fetchPage(location)).querySelector("main");
  fresh.querySelectorAll("details").forEach((each, at) => (each.open = open[at] ?? false));
  main.replaceWith(labelCells(fresh));
  if (focused) fresh.querySelector(`a[href="${CSS.escape(focused)}"]`)?.focus();
}

(async function keepFollowing() {
  const lost = document.getElementById("lost");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const fault = await follow().then(() => null, (error) => error);
    const said = fault ? `This page is no longer live. ${fault.message}` : "";
    if (lost.textContent !== said) [lost.textContent, lost.hidden] = [said, !fault];
  }
})();
