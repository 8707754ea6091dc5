// The filters. A menu has its key in the address, and gives the values that a trial matches.

const distinct = (values) => [...new Set(values)];
const tasks = distinct(sheets.map((sheet) => sheet.task)).sort();
const CONDITION = "by.";

const [ANY_ERROR, NO_ANSWER] = ["any error", "unparsed, cut off or failed"];
const freeAnswer = ({ words }, mark) => `${words.free_answer ?? "free answer"} ${mark}`;
const choice = ({ words }, mark) => `${words.choice ?? "choice"} ${mark}`;

function outcomesOf(trial) {
  const { sheet, outcome, choiceRight } = trial;
  const all = [];
  if (outcome === "correct" || outcome === "wrong") all.push(freeAnswer(sheet, outcome.replace("correct", "right")));
  else if (outcome !== null) all.push(NO_ANSWER, outcome.replace("_", " "));
  if (choiceRight !== null) all.push(choice(sheet, choiceRight ? "right" : "wrong"));
  const hasFailed = trial.remarks !== null && remarksOn(trial).error !== null;
  if (hasFailed) all.push("failed");
  if (hasFailed || choiceRight === false || (outcome !== null && outcome !== "correct")) all.push(ANY_ERROR);
  return all;
}

const [ANY_FLIP, OTHER_ANSWER] = ["lost or gained", "any other reply or choice"];

function flipsOf({ base, flips, reply, chosen }) {
  if (base === undefined) return NONE;
  const all = flips.flatMap(({ name, isLoss }) => [ANY_FLIP, isLoss ? "lost" : "gained", name]);
  return reply !== base.reply || chosen !== base.chosen ? [...all, OTHER_ANSWER] : all;
}

const outcomes = new Map();
const marked = (name) => sheets.flatMap((sheet) => [name(sheet, "right"), name(sheet, "wrong")]);
const flipNames = sheets.flatMap((sheet) => sheet.base?.flips.map(([name]) => name) ?? []);

const RUN = {
  key: "run",
  title: "Run",
  values: runs.length > 1 ? runs.map((run) => run.name) : [],
  valuesOf: (trial) => [runOf(trial).name],
};
const TASK = { key: "task", title: "Task", values: tasks, valuesOf: (trial) => [trial.sheet.task] };
const OUTCOME = {
  key: "outcome",
  title: "Outcome",
  values: distinct([ANY_ERROR, ...marked(freeAnswer), NO_ANSWER, "unparsed", "cut off", "failed", ...marked(choice)]),
  valuesOf: (trial) => outcomes.get(trial) ?? outcomes.set(trial, outcomesOf(trial)).get(trial),
};

function flipMenu(task) {
  const own = sheets.filter((sheet) => sheet.base && (task === null || sheet.task === task));
  const bases = distinct(own.map((sheet) => runs[sheets[sheet.base.sheet].run].name));
  return {
    key: "flip",
    title: `Flip, against ${bases.length === 1 ? bases[0] : "the first run with the item"}`,
    values: distinct([ANY_FLIP, "lost", "gained", ...flipNames, OTHER_ANSWER]),
    valuesOf: flipsOf,
  };
}

function conditionMenus(task) {
  const own = sheets.filter((sheet) => sheet.task === task);
  const factors = new Map();
  for (const condition of new Set(own.flatMap((sheet) => sheet.trials.map((trial) => trial.condition)))) {
    for (const [factor, level] of condition) factors.set(factor, (factors.get(factor) ?? new Set()).add(level));
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  return [...factors].filter(([, levels]) => levels.size <= 1000).map(([factor, levels]) => {
    const nameOf = (level) => own.map((sheet) => levelName(sheet, factor, level)).find((name) => name !== level) ?? level;
    return {
      key: CONDITION + factor,
      factor,
      title: factorName(own[0], factor),
      values: [...levels].sort((a, b) => order(nameOf(a), nameOf(b))),
      valuesOf: (trial) => [trial.condition.get(factor)],
      nameOf,
    };
  });
}

function menusFor(task) {
  const only = task ?? (tasks.length === 1 ? tasks[0] : null);
  return [RUN, TASK, ...conditionMenus(only), OUTCOME, flipMenu(only)];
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

// Returns the trials that match, and for each menu the values that would leave some trial.
function applyFilters(menus, state) {
  const words = state.get("text")?.toLowerCase();
  const found = words ? trials.filter(holding(words)) : trials;
  const active = menus.filter((menu) => state.has(menu.key)).map((menu) => [menu, state.get(menu.key)]);
  const matching = (tests) =>
    found.filter((trial) => tests.every(([menu, value]) => menu.valuesOf(trial).includes(value)));
  const shown = matching(active);
  const offers = menus.map((menu) => {
    // Another task brings conditions of its own.
    const others = active.filter(([other]) => other !== menu && !(menu === TASK && "factor" in other));
    const possible = new Set();
    for (const trial of others.length === active.length ? shown : matching(others)) {
      for (const value of menu.valuesOf(trial)) possible.add(value);
    }
    const offered = menu.values.filter((value) => possible.has(value));
    return state.has(menu.key) ? distinct([...offered, state.get(menu.key)]) : offered;
  });
  return { shown, offers };
}

