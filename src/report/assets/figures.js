// Saves a chart, a figure or a table as an SVG file that can stand alone, in the screen's colours. A
// copy is laid out under a heading and above its caption, and then traced.

const STYLES = [
  "fill", "fill-opacity", "stroke", "stroke-width", "stroke-opacity", "stroke-dasharray",
  "stroke-linecap", "stroke-linejoin", "paint-order", "font-size", "text-anchor", "overflow",
];
const MARGIN = 10;

function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// The file will have no style sheet.
function styledCopy(svg) {
  const copy = svg.cloneNode(true);
  const copies = copy.querySelectorAll("*");
  svg.querySelectorAll("*").forEach((node, index) => {
    const style = getComputedStyle(node);
    for (const name of STYLES) copies[index].setAttribute(name, style.getPropertyValue(name));
  });
  return copy;
}

// Returns a text's lines as the browser broke them, each with its box.
function linesOf(text) {
  const [range, lines] = [document.createRange(), []];
  for (const { 0: letter, index } of text.data.matchAll(/\S/gu)) {
    range.setStart(text, index);
    range.setEnd(text, index + letter.length);
    const box = [...range.getClientRects()].at(-1);
    if (box === undefined) continue;
    if (lines.length === 0 || box.top >= lines.at(-1).box.bottom - 4) lines.push({ box, start: index });
    lines.at(-1).end = index + letter.length;
  }
  return lines.map(({ box, start, end }) => ({ box, words: text.data.slice(start, end).replace(/\s+/g, " ") }));
}

function trace(sheet, title) {
  const origin = sheet.getBoundingClientRect();
  const place = ({ left, top, width, height }) =>
    ({ x: left - origin.left + MARGIN, y: top - origin.top + MARGIN, width, height });
  const file = svgElement("svg", {
    "font-family": getComputedStyle(sheet).fontFamily,
    width: Math.ceil(sheet.scrollWidth + 2 * MARGIN),
    height: Math.ceil(origin.height + 2 * MARGIN),
  });
  const add = (tag, attributes) => file.appendChild(svgElement(tag, attributes));
  add("title", {}).append(title);
  add("rect", { width: "100%", height: "100%", fill: getComputedStyle(document.body).backgroundColor });
  const visit = (node) => {
    if (node instanceof Text) {
      const { color, fontSize, fontWeight } = getComputedStyle(node.parentElement);
      for (const { box, words } of linesOf(node)) {
        const { x, y, height } = place(box);
        add("text", { x, y: y + 0.8 * height, fill: color, "font-size": fontSize, "font-weight": fontWeight }).append(words);
      }
    } else if (node.getClientRects().length > 0 && node instanceof SVGElement) {
      const copy = file.appendChild(styledCopy(node));
      const attributes = { ...place(node.getBoundingClientRect()), overflow: "visible" };
      for (const [name, value] of Object.entries(attributes)) copy.setAttribute(name, value);
    } else if (node.getClientRects().length > 0) {
      const { borderBottomWidth, borderBottomColor } = getComputedStyle(node);
      const { x, y, width, height } = place(node.getBoundingClientRect());
      if (node.matches("tr, th, td") && parseFloat(borderBottomWidth) > 0) {
        add("path", { d: `M${x} ${y + height}h${width}`, stroke: borderBottomColor });
      }
      node.childNodes.forEach(visit);
    }
  };
  visit(sheet);
  return new XMLSerializer().serializeToString(file);
}

function html(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

// `parts` are copies of what to save. Where `source` stands tells their task and their models.
function save(source, name, width, parts) {
  const { models } = source.closest("[data-models]").dataset;
  const { task, items, modelWritten } = source.closest("[data-task]")?.dataset ?? {};
  const about = [[task, items].filter(Boolean).join(" · "), modelWritten === undefined ? "" : "model-written items"];
  const heading = source.matches("article") ? [] : about.filter(Boolean).map((line) => html("p", "aside", line));
  const sheet = html("div", "sheet", html("h3", "", models), ...heading, ...parts);
  sheet.style.width = `${width}px`;
  document.body.append(sheet);
  const words = [name.includes(task) ? "" : task, name, models].filter(Boolean);
  const text = trace(sheet, words.join(" · "));
  sheet.remove();
  const stem = words.join(" ").toLowerCase().match(/[\p{L}\p{N}_]+/gu).join("-").slice(0, 120);
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  Object.assign(document.createElement("a"), { href, download: `${stem}.svg` }).click();
}

function button(text, label, action) {
  const node = Object.assign(html("button", "save", text), { type: "button", title: label, ariaLabel: label });
  node.addEventListener("click", action);
  return node;
}

const copyOf = (node) => node.cloneNode(true);
const [WIDE, NARROW] = [1096, 540];

for (const figure of document.querySelectorAll("figure")) {
  const [legend, panels, caption] = figure.children;
  for (const panel of panels.children) {
    const title = panel.querySelector("h4");
    const [name, width] = [title.textContent, parseFloat(panel.style.width)];
    const parts = () => [html("figure", "", copyOf(legend), html("div", "panels", copyOf(panel)), copyOf(caption))];
    title.append(button("SVG", `Save "${name}" as SVG`, () => save(panel, name, width, parts())));
  }
  if (panels.children.length > 1) {
    const width = Math.min(WIDE, [...panels.children].reduce((sum, panel) => sum + parseFloat(panel.style.width) + 26, 0));
    const name = `${panels.querySelector("h4 span").textContent} and others`;
    caption.append(" ", button("Save all as SVG", "Save these charts as one SVG", () => save(figure, name, width, [copyOf(figure)])));
  }
}

for (const table of document.querySelectorAll("[data-save]")) {
  const { save: name, caption } = table.dataset;
  const parts = () => [table, document.getElementById(caption)].filter(Boolean).map(copyOf);
  const width = table.matches(".boards") && table.children.length === 1 ? NARROW : WIDE;
  table.after(html("p", "", button("Save as SVG", `Save "${name}" as SVG`, () => save(table, name, width, parts()))));
  for (const board of table.querySelectorAll("article")) {
    const alone = () => table.cloneNode(false).appendChild(copyOf(board)).parentElement;
    const label = `Save the scores of ${board.dataset.task} as SVG`;
    board.querySelector("h3").append(button("SVG", label, () => save(board, name, NARROW, [alone()])));
  }
}
