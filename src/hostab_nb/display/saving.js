// Two buttons that save what an explorer shows at that moment. Needs explorer.js.

// The controls' values, as [name, value] pairs. The second script sets them.
const settings = () => root.plotted.settings;

function csvEntry(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value; // or a spreadsheet would compute it
  return `"${text.replaceAll('"', '""')}"`;
}

function asCsv() {
  const { xs, curves } = root.plotted;
  const header = [...settings().map(([name]) => name), spec.x.name, ...spec.curves.map((c) => c.label)];
  const values = settings().map(([, value]) => value);
  const rows = xs.map((x, i) => [...values, x, ...curves.map((ys) => ys[i])]);
  return [header, ...rows].map((row) => `${row.map(csvEntry).join(",")}\n`).join("");
}

// The plot, dark on white, and under it the settings and the readout, one a line.
function asSvg() {
  const LINE = 18;
  const width = +svg.getAttribute("width");
  const top = +svg.getAttribute("height");
  const lines = [
    ...settings().map(([name, value]) => ({ words: `${name} = ${inWords(value)}` })),
    ...readout(),
  ];
  const below = lines.map(({ words, value, colour, dashed, wide }, i) => {
    const y = top + LINE * (i + 0.5);
    const look = `stroke-width="${wide ? 9 : 2.2}" opacity="${wide ? 0.25 : 1}"
      stroke-dasharray="${dashed ? "7 4" : "none"}"`;
    const mark = colour ? `<path d="M8 ${y - 4}h25" stroke="${escape(colour)}" ${look}/>` : "";
    return `${mark}<text x="${colour ? 40 : 8}" y="${y}">${escape(words + (value ?? ""))}</text>`;
  });
  const height = top + LINE * lines.length;
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}"
    viewBox="0 0 ${width} ${height}" color="#222" fill="#222" font-family="sans-serif" font-size="12.5">
    <rect width="${width}" height="${height}" fill="white"/>${svg.innerHTML}${below.join("")}</svg>`;
}

function save(ending, type, content) {
  // The book and JupyterLab both end their address with the page's file, such as B_worst_case.html.
  const chapter = location.pathname.match(/\/([A-Za-z]+)\w*\.(html|ipynb)$/)?.slice(1, 2) ?? [];
  const words = [...chapter, spec.y.label, ...settings().map(([name, value]) => `${name.split(", ").at(-1)} ${value}`)];
  const link = document.createElement("a");
  link.download = `${words.join(" ").replace(/[^\p{L}\p{N}.]+/gu, "-")}.${ending}`;
  link.href = `data:${type};charset=utf-8,${encodeURIComponent(content)}`;
  link.click();
}

function offerFiles() {
  const code = spec.code ? ` · in Python: <code>${escape(spec.code)}</code>` : "";
  root.insertAdjacentHTML("beforeend", `<div class="hs-take-aways">Take away this view:
    <button type="button">data (CSV)</button> · <button type="button">figure (SVG)</button>${code}</div>`);
  const [data, figure] = root.lastElementChild.querySelectorAll("button");
  data.addEventListener("click", () => save("csv", "text/csv", asCsv()));
  figure.addEventListener("click", () => save("svg", "image/svg+xml", asSvg()));
}
