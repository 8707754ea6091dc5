// The trial browser, over the data that `trials.rs` packs. Text from users and models reaches the
// page only as text nodes, and only one page of trials is in the document at a time.

const PAGE = 25;

const byId = (id) => document.getElementById(id);
const { runs, texts, lines, sheets } = JSON.parse(byId("data").textContent);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Reading the data

const conditions = new Map();

// This is a Map, since a user's column may be called `__proto__`.
function conditionAt(place) {
  if (!conditions.has(place)) {
    const levels = Object.entries(JSON.parse(texts[place])).filter(([, level]) => level !== null);
    conditions.set(place, new Map(levels.map(([factor, level]) => [factor, asText(level)])));
  }
  return conditions.get(place);
}

function asText(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

// Texts stay as their places in `texts`, so that equal ones compare as numbers.
function unpack(row, { run, task }) {
  const [id, levels, prompt, key, reply, outcome, choices, chosen, choiceRight, remarks, original] = row;
  return {
    run, task, id, prompt, key, reply, outcome, choices, chosen, remarks,
    condition: conditionAt(levels),
    right: outcome === null || outcome === "failed" ? null : outcome === "correct",
    choiceRight: choiceRight === null ? null : choiceRight === 1,
    original: original && unpack(original, { run, task }),
    base: undefined,
  };
}

const bases = new Map();
const trials = sheets.flatMap((sheet) => {
  const own = sheet.rows.map((row) => unpack(row, sheet));
  if (sheet.run === 0) {
    bases.set(sheet.task, new Map(own.map((trial) => [trial.id, trial])));
  } else if (sheet.like_the_base) {
    for (const trial of own) trial.base = bases.get(sheet.task)?.get(trial.id);
  }
  return own;
});

// Plain text is one message with no role.
function messages(trial) {
  const pieces = [];
  for (let line = trial.prompt; line !== null; line = lines[line][0]) pieces.push(lines[line]);
  const all = [];
  for (const [, text, isRole] of pieces.reverse()) {
    if (isRole) all.push({ role: texts[text], content: "" });
    else if (all.length === 0) all.push({ role: null, content: texts[text] });
    else all.at(-1).content += texts[text];
  }
  return all;
}

// Filtering

const flipped = (trial, from) =>
  trial.base !== undefined &&
  ["right", "choiceRight"].some((mark) => trial.base[mark] === from && trial[mark] === !from);

const OUTCOMES = [
  ["free answer right", (trial) => trial.outcome === "correct"],
  ["free answer wrong", (trial) => trial.outcome === "wrong"],
  ["unparsed", (trial) => trial.outcome === "unparsed"],
  ["cut off", (trial) => trial.outcome === "cut_off"],
  ["choice right", (trial) => trial.choiceRight === true],
  ["choice wrong", (trial) => trial.choiceRight === false],
  ["failed", (trial) => trial.outcome === "failed" || remarksOn(trial).error !== null],
];
const FLIPS = [
  ["lost or gained", (trial) => flipped(trial, true) || flipped(trial, false)],
  ["lost", (trial) => flipped(trial, true)],
  ["gained", (trial) => flipped(trial, false)],
  ["any other reply or choice", (trial) =>
    trial.base !== undefined && (trial.reply !== trial.base.reply || trial.chosen !== trial.base.chosen)],
];

function remarksOn(trial) {
  const [flags, details, error, traces = []] = trial.remarks === null ? [[], {}, null] : JSON.parse(texts[trial.remarks]);
  return { flags, details, error, traces };
}

// The test that each menu's options stand for, after its first, "all".
const menus = new Map();

function fill(menu, options) {
  menu.replaceChildren(new Option("all", ""), ...options.map(([name]) => new Option(name)));
  menus.set(menu, options.map(([, test]) => test));
  return menu;
}

function offerConditions() {
  const task = tasks[byId("task").selectedIndex - 1];
  const factors = new Map();
  for (const condition of new Set(trials.filter((trial) => trial.task === task).map((trial) => trial.condition))) {
    for (const [factor, level] of condition) factors.set(factor, (factors.get(factor) ?? new Set()).add(level));
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const labels = [...factors].filter(([, levels]) => levels.size <= 1000).map(([factor, levels]) => {
    const options = [...levels].sort(order).map((level) => [level, (trial) => trial.condition.get(factor) === level]);
    const menu = fill(element("select"), options);
    menu.dataset.factor = factor;
    return element("label", "", factor, menu);
  });
  for (const menu of byId("conditions").querySelectorAll("select")) menus.delete(menu);
  byId("conditions").replaceChildren(...labels);
}

let lowered;

// Each distinct text is searched once. A line comes after the one that it follows.
function holding(words) {
  lowered ??= texts.map((text) => text.toLowerCase());
  const inText = lowered.map((text) => text.includes(words));
  const inPrompt = [];
  for (const [before, text, isRole] of lines) inPrompt.push((!isRole && inText[text]) || inPrompt[before]);
  return ({ id, prompt, key, reply, remarks }) =>
    inText[id] || inPrompt[prompt] || inText[key] || inText[reply] || inText[remarks];
}

let shown = trials;
let first = 0;

function filter() {
  const tests = [...menus].map(([menu, own]) => own[menu.selectedIndex - 1]).filter(Boolean);
  const words = byId("search").value.toLowerCase();
  if (words) tests.push(holding(words));
  shown = trials.filter((trial) => tests.every((test) => test(trial)));
  turnTo(0);
}

// Showing

function turnTo(start) {
  first = start;
  const page = shown.slice(first, first + PAGE);
  const [from, to, all] = [first + 1, first + page.length, shown.length].map((count) => count.toLocaleString("en"));
  byId("count").textContent = page.length ? `${from} to ${to} of ${all} trials` : "No trial matches";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + PAGE >= shown.length;
  byId("list").replaceChildren(...page.map(entry));
}

function marks(trial) {
  const mark = (right, text) => element("span", right ? "right" : "wrong", `${right ? "✓" : "✗"} ${text} `);
  const all = [];
  if (trial.outcome !== null) all.push(mark(trial.right, trial.outcome.replace("correct", "right").replace("_", " ")));
  if (trial.choiceRight !== null) all.push(mark(trial.choiceRight, "choice"));
  return all;
}

function entry(trial) {
  const brief = (name, text) =>
    element("span", "", element("span", "soft", `${name} `), element("code", "", text.slice(0, 100)));
  const flips = [[true, "lost"], [false, "gained"]].filter(([from]) => flipped(trial, from));
  const where = `${runs.length > 1 ? `${runs[trial.run]} · ` : ""}${trial.task} · `;
  const chosen = texts[trial.choices[trial.chosen]?.[0]];
  const summary = element("summary", "",
    element("span", "", element("span", "soft", where), texts[trial.id]),
    brief("key", texts[trial.key]),
    trial.reply === null && chosen !== undefined ? brief("chose", chosen) : brief("reply", texts[trial.reply] ?? ""),
    element("span", "", ...marks(trial), ...flips.map(([, name]) => element("span", "badge", name))));
  const details = element("details", "", summary);
  summary.addEventListener("click", () => open(details, trial), { once: true });
  return details;
}

function open(details, trial) {
  const exchanges = [exchange(runs[trial.run], trial)];
  if (trial.base) exchanges.push(exchange(runs[0], trial.base));
  if (trial.original) exchanges.push(exchange("In its original form", trial.original));
  details.append(element("div", "exchanges", ...exchanges));
  // The question comes last.
  requestAnimationFrame(() => {
    for (const prompt of details.querySelectorAll(".prompt")) prompt.scrollTop = prompt.scrollHeight;
  });
}

const exact = (text) => element("pre", "", text === "" ? element("i", "soft", "empty") : element("code", "", text));

function exchange(title, trial) {
  const { flags, details, error, traces } = remarksOn(trial);
  const facts = [...trial.condition, ...Object.entries(details)];
  if (flags.length) facts.push(["flags", flags.join(", ")]);
  if (error !== null) facts.push(["error", error]);
  const prompt = messages(trial).flatMap(({ role, content }) =>
    role === null ? [exact(content)] : [element("h5", "", role), exact(content)]);
  return element("div", "",
    element("h4", "", `${title} `, ...marks(trial)),
    element("h5", "", "Prompt"), element("div", "prompt", ...prompt),
    ...traces.flatMap(trace),
    ...(trial.reply === null ? [] : [element("h5", "", "Reply"), element("div", "reply", exact(texts[trial.reply]))]),
    element("h5", "", "Key"), element("div", "key", exact(texts[trial.key])),
    ...(trial.choices.length ? [choiceTable(trial)] : []),
    element("dl", "", ...facts.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", asText(value))])));
}

function trace({ text, tokens, cut_off }) {
  const title = ["Trace", tokens !== null && `${tokens} tokens`, cut_off && "ended by the budget"];
  return [element("h5", "", title.filter(Boolean).join(", ")), element("div", "reply", exact(text))];
}

function choiceTable(trial) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const rows = trial.choices.map(([text, logprob, tokens], index) => {
    const roles = [text === trial.key && "key", index === trial.chosen && "chosen"].filter(Boolean);
    const figures = [logprob.toFixed(4), `${tokens}`, (logprob / tokens).toFixed(4)];
    return row("td", [exact(texts[text]), ...figures, element("b", "", roles.join(", "))]);
  });
  return element("table", "choices", row("th", ["choice", "log-probability", "tokens", "per token", ""]), ...rows);
}

// Starting

const tasks = [...new Set(sheets.map((sheet) => sheet.task))].sort();
fill(byId("run"), runs.map((name, run) => [name, (trial) => trial.run === run]));
fill(byId("task"), tasks.map((task) => [task, (trial) => trial.task === task]));
fill(byId("outcome"), OUTCOMES);
fill(byId("flip"), FLIPS);
for (const id of ["run", "flip"]) byId(id).parentElement.hidden = runs.length === 1;
if (tasks.length === 1) byId("task").selectedIndex = 1;

byId("task").addEventListener("change", offerConditions);
byId("search").addEventListener("input", filter);
// The text box's `change` comes as it loses the focus, and would redraw the trial being clicked.
byId("filters").addEventListener("change", (event) => menus.has(event.target) && filter());
byId("previous").addEventListener("click", () => turnTo(first - PAGE));
byId("next").addEventListener("click", () => turnTo(first + PAGE));
offerConditions();
filter();
