// Unpacking, and showing what the address names: #r2 is a run, #r2-grid a part of it, and #r2-c17 a candidate.

function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const library = unpack("library");
const { runs, figures, lines } = JSON.parse(await unpack("data"));
const textOf = (numbers) => numbers.map((number) => lines[number]);
const viewer = document.getElementById("viewer");
const articles = [...document.querySelectorAll("article")];
const current = () => articles.find((each) => !each.hidden);

function fillTexts() {
  for (const box of current().querySelectorAll("[data-lines]:empty:not(details:not([open]) > *)")) {
    fill(box, textOf(box.dataset.lines.split(",").filter(Boolean)), box.dataset.language);
    if (box.matches("figure > *")) scrollToKernel(box);
  }
  for (const box of current().querySelectorAll("[data-list]:empty")) drawList(box, box.dataset.list, runs[box.dataset.list]);
}

async function drawCharts() {
  if (!window.Plotly) document.head.append(element("script", {}, await library));
  await Promise.all([...current().querySelectorAll(".chart")].map((box) => drawChart(box, figures[box.dataset.figure])));
}

async function follow() {
  const [, key, id] = location.hash.match(/^#(r\d+)(?:-c(\d+))?/) ?? [];
  const article = articles.find((each) => each.id === key) ?? articles[0];
  const isCandidate = id && key in runs && candidatesOf(runs[key]).has(Number(id));
  const isChange = article.hidden && !isCandidate; // A candidate opens over whatever is shown.
  if (isChange) {
    for (const each of articles) each.hidden = each !== article;
    (document.getElementById(location.hash.slice(1)) ?? article).scrollIntoView();
  }
  fillTexts();
  if (isCandidate) {
    drawCandidate(viewer, key, runs[key], Number(id), textOf);
    viewer.address = location.hash;
    if (!viewer.open) viewer.showModal();
  } else {
    viewer.close();
  }
  if (isChange || !document.body.dataset.drawn) await drawCharts();
  document.body.dataset.drawn = current().id;
}

viewer.onclick = ({ target }) => target === viewer && viewer.close();
viewer.onclose = () => !viewer.open && location.hash === viewer.address && history.replaceState(null, "", `#${current().id}`);
document.addEventListener("toggle", fillTexts, true);
matchMedia("(prefers-color-scheme: dark)").onchange = drawCharts;
window.onhashchange = follow;
await follow();
