// Drawing the figures in the colours of the page's theme.

function drawChart(box, { data, layout }) {
  const style = getComputedStyle(document.body);
  const [ink, faint, line, paper] = ["ink", "faint", "line", "paper"].map((name) => style.getPropertyValue(`--${name}`).trim());
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true, ticklabelstandoff: 5, title: { standoff: 8, font: { size: 12 } } };
  const theme = {
    font: { family: style.fontFamily, size: 12, color: faint },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    margin: { l: 50, r: 14, t: 36, b: 42 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { bgcolor: paper, bordercolor: line, align: "left", font: { family: style.fontFamily, color: ink } },
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A finger must be able to scroll past.
    xaxis: axis,
    yaxis: axis,
  };
  const config = { displayModeBar: false, responsive: true, showTips: false, typesetMath: false };
  const isNew = !box.data;
  const drawn = Plotly.react(box, data, { ...layout, template: { layout: theme } }, config);
  if (isNew) box.on("plotly_click", ({ points: [{ customdata }] }) => customdata && (location.hash = customdata));
  return drawn;
}
