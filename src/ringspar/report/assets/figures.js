// Renders the visible figures in the current color scheme, yielding to the event loop after each.
"use strict";

(() => {
  const style = getComputedStyle(document.body);
  const plots = [...document.querySelectorAll(".plot")];
  const sources = new Map(plots.map((plot) => [plot, plot.firstElementChild.textContent]));
  const pending = new Set(plots);

  // Plotly does not understand a color such as "var(--text)".
  const parseResolvingColors = (json) => JSON.parse(json, (key, value) => {
    const name = typeof value === "string" && value.match(/^var\((--[\w-]+)\)$/)?.[1];
    return (name && style.getPropertyValue(name)) || value;
  });

  async function renderPlot(plot) {
    const theme = parseResolvingColors(document.body.dataset.theme);
    theme.font.family = style.fontFamily;
    const { data, layout = {} } = parseResolvingColors(sources.get(plot));
    layout.template = { layout: theme };
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false; // a drag scrolls instead
    Plotly.purge(plot);
    plot.replaceChildren();
    await Plotly.newPlot(plot, data, layout, { displayModeBar: false, responsive: true });
  }

  async function renderPendingPlots() {
    delete document.body.dataset.drawn;
    for (const plot of pending) {
      if (plot.closest("details:not([open])")) continue;
      pending.delete(plot);
      try {
        await renderPlot(plot);
      } catch (error) {
        plot.textContent = `Cannot render this figure: ${error}`;
      }
      await new Promise((resolve) => setTimeout(resolve));
    }
    document.body.dataset.drawn = "true";
  }

  document.addEventListener("toggle", renderPendingPlots, { capture: true });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    plots.forEach((plot) => pending.add(plot));
    renderPendingPlots();
  });
  renderPendingPlots();
})();
