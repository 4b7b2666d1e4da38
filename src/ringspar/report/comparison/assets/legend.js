// Each checkbox of the legend shows or hides the curves of its entry.
"use strict";

(() => {
  const checkboxes = document.querySelectorAll("#learning input");

  function updateVisibility() {
    for (const plot of document.querySelectorAll("#learning .js-plotly-plot")) {
      const visible = plot.data.map((trace) => checkboxes[trace.meta].checked);
      if (plot.data.some((trace, index) => (trace.visible ?? true) !== visible[index])) {
        Plotly.restyle(plot, { visible });
      }
    }
  }

  document.addEventListener("change", updateVisibility);
  // A change of the color scheme renders the figures again, with every trace visible.
  new MutationObserver(updateVisibility).observe(document.body, { attributeFilter: ["data-drawn"] });
})();
