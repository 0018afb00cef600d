"use strict";
// The plots and all displayed numbers are precomputed. This script only selects among them.
document.querySelectorAll(".roc").forEach((root) => {
  const form = root.querySelector("form");
  const { view, kind, slider, target } = form.elements;
  const curves = JSON.parse(root.querySelector("script").textContent);
  const rows = form.querySelector("tbody").rows;
  const DECADES = 4; // of background efficiency that the slider spans

  const isSignalTarget = () => kind.value === "signal";
  const clamp = (value) => Math.min(1, Math.max(0, value));

  // Each view maps a background efficiency to a fraction of its frame's height, and back.
  const plots = [...root.querySelectorAll("figure")].map((figure) => {
    const svg = figure.querySelector("svg");
    const { x: [, , left, right], y: [low, high, bottom, top] } = JSON.parse(svg.dataset.axes);
    const log = figure.dataset.view === "factor";
    const height = (efficiency) => (log ? -Math.log(efficiency) / Math.log(high / low) : (1 - efficiency) / high);
    const efficiency = (fraction) => (log ? (high / low) ** -fraction : 1 - fraction * high);
    return {
      figure, svg, left, right, bottom, top,
      overlay: svg.appendChild(document.createElementNS(svg.namespaceURI, "g")),
      x: (signal) => left + clamp(signal) * (right - left),
      y: (background) => bottom + clamp(height(Math.max(background, 1e-300))) * (top - bottom),
      signalAt: (x) => (x - left) / (right - left),
      backgroundAt: (y) => efficiency((y - bottom) / (top - bottom)),
    };
  });

  // Points run from tight to loose. Signed efficiencies need not be monotonic, so take the tightest cut
  // that reaches a signal target, and the loosest up to which a background target always holds.
  function findPoint(points, targetEfficiency) {
    if (isSignalTarget()) return points.find(([signal]) => signal >= targetEfficiency - 1e-12);
    const firstBeyond = points.findIndex(([, background]) => background > targetEfficiency + 1e-12);
    return points[(firstBeyond < 0 ? points.length : firstBeyond) - 1];
  }

  function appendShape(plot, name, attributes) {
    const element = plot.overlay.appendChild(document.createElementNS(plot.svg.namespaceURI, name));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  }

  function fillRow(row, point) {
    while (row.cells.length > 1) row.deleteCell(1);
    for (const text of point ? point[3].split("|") : Array(5).fill("\u2013")) {
      Object.assign(row.insertCell(), { textContent: text, className: "number" });
    }
    row.classList.toggle("unreliable", !point?.[2]);
  }

  function update() {
    const targetEfficiency = clamp(Number(target.value) / 100);
    slider.value = isSignalTarget() ? targetEfficiency : clamp(1 + Math.log10(targetEfficiency) / DECADES);
    for (const plot of plots) {
      plot.figure.classList.toggle("other-view", plot.figure.dataset.view !== view.value);
      plot.overlay.replaceChildren();
      const d = isSignalTarget() ? `M${plot.x(targetEfficiency)} ${plot.top}V${plot.bottom}` : `M${plot.left} ${plot.y(targetEfficiency)}H${plot.right}`;
      appendShape(plot, "path", { d, class: "target" });
    }
    curves.forEach((curve, index) => {
      const isVisible = rows[index].querySelector("input").checked;
      const point = findPoint(curve.points, targetEfficiency);
      fillRow(rows[index], point);
      rows[index].classList.toggle("off", !isVisible);
      for (const part of root.querySelectorAll(`[data-series="${index}"]`)) part.classList.toggle("off", !isVisible);
      if (!isVisible || !point?.[2]) return;
      for (const plot of plots) {
        appendShape(plot, "circle", { cx: plot.x(point[0]), cy: plot.y(point[1]), r: 4, fill: curve.color, class: "target" });
      }
    });
  }

  function setTarget(efficiency) {
    target.value = Number((100 * clamp(efficiency)).toPrecision(3));
    update();
  }

  for (const plot of plots) {
    const handlePointer = (event) => {
      if (event.buttons !== 1) return;
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.svg.getScreenCTM().inverse());
      setTarget(isSignalTarget() ? plot.signalAt(x) : plot.backgroundAt(y));
    };
    plot.svg.addEventListener("pointerdown", handlePointer);
    plot.svg.addEventListener("pointermove", handlePointer);
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", (event) => {
    if (event.target === slider) setTarget(isSignalTarget() ? slider.value : 10 ** (DECADES * (slider.value - 1)));
    else if (event.target === kind) setTarget(isSignalTarget() ? 0.8 : 0.01);
    else update();
  });

  form.hidden = false;
  root.classList.add("live");
  update();
});

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details.printed")) details.open = true;
});
