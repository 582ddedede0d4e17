const POLL_MILLISECONDS = 2000;
const shown = {};

function element(tag, parent, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function changed(key, value) {
  const before = shown[key];
  shown[key] = JSON.stringify(value);
  return before !== shown[key];
}

function show(view) {
  for (const part of ["top", "bottom"]) {
    if (changed(part, view[part])) document.getElementById(part).innerHTML = view[part];
  }
  // Every card is placed before any is drawn, so that each chart measures its final width.
  view.figures.forEach(place);
  document.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.Plots.resize(chart));
  view.figures.filter((figure) => changed(figure.id, figure)).forEach(draw);
}

function place(figure, order) {
  if (!document.getElementById(figure.id)) {
    const card = element("section", document.getElementById("charts"));
    element("h2", card, { textContent: figure.title });
    element("div", card, { id: figure.id, className: "chart" });
    element("p", card, { textContent: figure.note, className: "note" });
  }
  document.getElementById(figure.id).parentNode.style.order = order;
}

function draw(figure) {
  const axis = (text) => ({
    title: { text, standoff: 8 },
    automargin: true,
    gridcolor: "#8a93a326",
    zerolinecolor: "#8a93a380",
  });
  const layout = {
    xaxis: { ...axis(figure.x), zeroline: false },
    yaxis: axis(figure.y),
    font: { family: "system-ui, sans-serif", size: 12, color: "#7b8494" },
    margin: { l: 40, r: 8, t: 8, b: 40 },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    hoverlabel: { namelength: -1 },
    showlegend: false,
    uirevision: figure.id,
  };
  Plotly.react(figure.id, figure.traces, layout, { displayModeBar: false, responsive: true });
}

async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    const view = await fetch("view").then((reply) => reply.json()).catch(() => null);
    document.getElementById("ended").hidden = view !== null;
    if (view) show(view);
  }
}
