// The trial browser. Its whole state is in the address, as `#trials?task=..&page=2&open=..`, so that a
// link, a reload and Back all give the same view. One page of trials is in the document at a time.

const PAGE = 25;

function address() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { place, state: new URLSearchParams(query) };
}

const hashOf = (place, state) => `#${place}${`${state}` ? `?${state}` : ""}`;
const keyOf = (trial) => `${trial.sheet.run}:${trial.sheet.task}:${texts[trial.id]}`;

// `save` is `pushState` for a step that Back should undo, and otherwise `replaceState`.
function change(save, edit) {
  const { state } = address();
  state.delete("open");
  edit(state);
  history[save](null, "", hashOf("trials", state));
}

let menus;
let menusTask;

function buildMenus(task) {
  [menus, menusTask] = [menusFor(task), task];
  const focused = document.activeElement.id;
  byId("menus").replaceChildren(...menus.map((menu) => {
    menu.select = Object.assign(element("select"), { autocomplete: "off" });
    if ("factor" in menu) menu.select.dataset.factor = menu.factor;
    else menu.select.id = menu.key;
    menu.select.addEventListener("change", () => choose(menu));
    return element("label", "", menu.title, menu.select);
  }));
  if (focused === "task") byId(focused).focus();
}

function choose({ key, select }) {
  change("pushState", (state) => {
    const isStale = (name) => name === "page" || (key === "task" && name.startsWith(CONDITION));
    [...state.keys()].filter(isStale).forEach((name) => state.delete(name));
    if (select.selectedIndex === 0) state.delete(key);
    else state.set(key, select.value);
  });
  show();
}

let page;

function show() {
  const { state } = address();
  if (menusTask !== state.get("task")) buildMenus(state.get("task"));
  const { shown, offers } = applyFilters(menus, state);
  menus.forEach(({ key, select, nameOf = String }, index) => {
    const offered = offers[index];
    select.replaceChildren(new Option("all"), ...offered.map((value) => new Option(nameOf(value), value)));
    select.selectedIndex = offered.indexOf(state.get(key)) + 1;
    select.parentElement.hidden = offered.length === 0;
  });
  if (byId("search").value !== (state.get("text") ?? "")) byId("search").value = state.get("text") ?? "";

  const pages = Math.ceil(shown.length / PAGE);
  page = Math.max(1, Math.min(parseInt(state.get("page")) || 1, pages));
  const first = (page - 1) * PAGE;
  const listed = shown.slice(first, first + PAGE);
  const [from, to, all] = [first + 1, first + listed.length, shown.length].map((count) => count.toLocaleString("en"));
  byId("count").textContent = listed.length ? `${from} to ${to} of ${all} trials` : "No trial matches";
  byId("previous").disabled = page === 1;
  byId("next").disabled = page >= pages;
  byId("list").replaceChildren(...listed.map((trial) => {
    const details = entry(trial, state.getAll("open").includes(keyOf(trial)));
    details.dataset.key = keyOf(trial);
    details.addEventListener("toggle", keepOpenTrials);
    return details;
  }));
}

function keepOpenTrials() {
  const keys = [...byId("list").querySelectorAll("details[open]")].map((details) => details.dataset.key);
  if (`${keys}` === `${address().state.getAll("open")}`) return;
  change("replaceState", (state) => keys.forEach((key) => state.append("open", key)));
}

// The browser finds no element for an address that also holds the filters.
function scrollToPlace() {
  const { place } = address();
  const opened = place === "trials" && byId("list").querySelector("details[open]");
  (opened || byId(place))?.scrollIntoView();
}

byId("search").addEventListener("input", ({ target }) => {
  change("replaceState", (state) => {
    state.delete("page");
    if (target.value) state.set("text", target.value);
    else state.delete("text");
  });
  show();
});

for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    change("replaceState", (state) => state.set("page", page + step));
    show();
  });
}

for (const link of document.querySelectorAll("a[data-flip]")) {
  const { run, task, flip } = link.dataset;
  link.href = hashOf("trials", new URLSearchParams({ run, task, flip }));
}

// A count's link brings its own filters, and any other link within the page keeps the present ones.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const setsFilters = "flip" in link.dataset;
    history.pushState(null, "", setsFilters ? link.hash : hashOf(link.hash.slice(1), address().state));
    if (setsFilters) show();
    scrollToPlace();
  });
}

addEventListener("popstate", show);
show();
// After a reload or Back, the browser restores the place itself.
if (location.hash.includes("?") && performance.getEntriesByType("navigation")[0]?.type === "navigate") scrollToPlace();
