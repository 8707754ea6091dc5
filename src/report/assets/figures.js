// Saves a figure as an SVG file of its own, laid out and coloured as it is on the screen.

const STYLES = [
  "fill", "fill-opacity", "stroke", "stroke-width", "stroke-opacity", "stroke-dasharray",
  "stroke-linecap", "stroke-linejoin", "paint-order", "font-size", "text-anchor",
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

function standalone(figure) {
  const origin = figure.getBoundingClientRect();
  const page = getComputedStyle(document.body);
  const file = svgElement("svg", { "font-family": "Helvetica, Arial, sans-serif", fill: page.color });
  file.append(svgElement("rect", { width: "100%", height: "100%", fill: page.backgroundColor }));
  let [right, bottom] = [0, 0];
  for (const part of figure.querySelectorAll("svg, span")) {
    const { left, top, width, height } = part.getBoundingClientRect();
    const [x, y] = [left - origin.left + MARGIN, top - origin.top + MARGIN];
    [right, bottom] = [Math.max(right, x + width), Math.max(bottom, y + height)];
    if (part instanceof SVGElement) {
      const copy = file.appendChild(styledCopy(part));
      const place = { x, y, width, height, overflow: "visible" };
      for (const [name, value] of Object.entries(place)) copy.setAttribute(name, value);
    } else {
      const { fontSize, fontWeight } = getComputedStyle(part);
      const font = { "font-size": fontSize, "font-weight": fontWeight };
      // A title that wrapped is squeezed into one line.
      const fit = part.getClientRects().length > 1 ? { textLength: width, lengthAdjust: "spacingAndGlyphs" } : {};
      file.appendChild(svgElement("text", { x, y: y + height - 3, ...font, ...fit })).append(part.textContent);
    }
  }
  file.setAttribute("width", Math.ceil(right + MARGIN));
  file.setAttribute("height", Math.ceil(bottom + MARGIN));
  return new XMLSerializer().serializeToString(file);
}

document.querySelectorAll("figure").forEach((figure, index) => {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Save as SVG" });
  button.addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([standalone(figure)], { type: "image/svg+xml" }));
    Object.assign(document.createElement("a"), { href, download: `figure-${index + 1}.svg` }).click();
  });
  figure.querySelector("figcaption").append(" ", button);
});
