// Shows one trial. Text from users and models reaches the page only as text nodes.

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function marks(trial) {
  const mark = (right, text) => element("span", right ? "right" : "wrong", `${right ? "✓" : "✗"} ${text} `);
  const all = [];
  if (trial.outcome !== null) {
    all.push(mark(trial.outcome === "correct", trial.outcome.replace("correct", "right").replace("_", " ")));
  }
  if (trial.choiceRight !== null) all.push(mark(trial.choiceRight, "choice"));
  return all;
}

const runOf = (trial) => runs[trial.sheet.run];

function entry(trial, isOpen) {
  const brief = (name, text) =>
    element("span", "", element("span", "soft", `${name} `), element("code", "", text.slice(0, 100)));
  const where = `${runs.length > 1 ? `${runOf(trial).name} · ` : ""}${trial.sheet.task} · `;
  const chosen = texts[trial.choices[trial.chosen]?.[0]];
  const summary = element("summary", "",
    element("span", "", element("span", "soft", where), texts[trial.id]),
    brief("key", texts[trial.key]),
    trial.reply === null && chosen !== undefined ? brief("chose", chosen) : brief("reply", texts[trial.reply] ?? ""),
    element("span", "", ...marks(trial), ...trial.flips.flatMap(({ name }) => [element("span", "badge", name), " "])));
  const details = element("details", "", summary);
  details.open = isOpen;
  if (isOpen) open(details, trial);
  else summary.addEventListener("click", () => open(details, trial), { once: true });
  return details;
}

function open(details, trial) {
  const exchanges = [exchange(runOf(trial).name, trial)];
  if (trial.base) exchanges.push(exchange(runOf(trial.base).name, trial.base));
  if (trial.original) exchanges.push(exchange("In its original form", trial.original));
  details.append(element("div", "exchanges", ...exchanges));
  // The question comes last.
  requestAnimationFrame(() => {
    for (const prompt of details.querySelectorAll(".prompt")) prompt.scrollTop = prompt.scrollHeight;
  });
}

const exact = (text) => element("pre", "", text === "" ? element("i", "soft", "empty") : element("code", "", text));

const UNSEEN_PROMPT = "The item as Corvid would ask it. The answer was recorded elsewhere, perhaps to another prompt";

function exchange(title, trial) {
  const { flags, details, error, traces } = remarksOn(trial);
  const facts = [...trial.condition]
    .map(([factor, level]) => [factorName(trial.sheet, factor), levelName(trial.sheet, factor, level)])
    .concat(Object.entries(details));
  if (flags.length) facts.push(["flags", flags.join(", ")]);
  if (error !== null) facts.push(["error", error]);
  const prompt = messages(trial).flatMap(({ role, content }) =>
    role === null ? [exact(content)] : [element("h5", "", role), exact(content)]);
  return element("div", "",
    element("h4", "", `${title} `, ...marks(trial)),
    element("h5", "", runOf(trial).recorded ? UNSEEN_PROMPT : "Prompt"), element("div", "prompt", ...prompt),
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
  const heading = row("th", ["choice", "log-probability", "tokens", "per token", ""]);
  return element("table", "choices", element("caption", "", ruleInWords(trial)), heading, ...rows);
}

function ruleInWords(trial) {
  if (!hasChosen(trial)) return "";
  const [byTotal, byMean] = decidingRules(trial);
  if (byTotal && byMean) return "The chosen is the highest both in total and per token.";
  if (byMean) return "The highest mean per token decides.";
  return byTotal ? "The highest total log-probability decides." : "";
}

