// Unpacks the data that `trials.rs` packs. The four trial scripts are joined into one module.

const byId = (id) => document.getElementById(id);
const { runs, texts, lines, sheets } = JSON.parse(byId("data").textContent);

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

const NONE = Object.freeze([]);

// Texts stay as their places in `texts`, so that equal ones compare as numbers.
function unpack(row, sheet) {
  const [id, levels, prompt, key, reply, outcome, choices, chosen, choiceRight, remarks, original] = row;
  return {
    sheet, id, prompt, key, reply, outcome, choices, chosen, remarks,
    condition: conditionAt(levels),
    choiceRight: choiceRight === null ? null : choiceRight === 1,
    original: original && unpack(original, sheet),
    base: undefined,
    flips: NONE,
  };
}

for (const sheet of sheets) sheet.trials = sheet.rows.map((row) => unpack(row, sheet));
for (const { base, trials } of sheets.filter((sheet) => sheet.base)) {
  base.partners.forEach((partner, row) => (trials[row].base = sheets[base.sheet].trials[partner]));
  for (const [name, isLoss, rows] of base.flips) {
    for (const row of rows) trials[row].flips = [...trials[row].flips, { name, isLoss }];
  }
}
const trials = sheets.flatMap((sheet) => sheet.trials);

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

function remarksOn(trial) {
  const [flags, details, error, traces = []] = trial.remarks === null ? [[], {}, null] : JSON.parse(texts[trial.remarks]);
  return { flags, details, error, traces };
}

function factorName({ words }, factor) {
  return words.is_built_in ? factor.replaceAll("_", " ") : factor;
}

function levelName({ words }, factor, level) {
  return words.levels.find((own) => own[0] === factor && own[1] === level)?.[2] ?? level;
}

// Tells whether the chosen is the highest in total, and per token, within the data's rounding.
function rulesThatFit({ choices, chosen }) {
  return [([, total]) => total, ([, total, tokens]) => total / tokens]
    .map((merit) => choices.every((choice) => merit(choice) <= merit(choices[chosen]) + 2e-4));
}

const hasChosen = (trial) => trial.choices[trial.chosen] !== undefined;

// A trial does not keep its rule. Where both would choose alike, the task's other trials tell it.
function decidingRules(trial) {
  const [own, { sheet }] = [rulesThatFit(trial), trial];
  if (own.includes(false)) return own;
  sheet.rules ??= sheet.trials.filter(hasChosen).map(rulesThatFit)
    .reduce((all, fits) => all.map((holds, rule) => holds && fits[rule]), own);
  return sheet.rules.includes(true) ? sheet.rules : own;
}

