// A table that is wider than its .wide container becomes a list of rows with labelled cells.
"use strict";

(() => {
  const containers = document.querySelectorAll(".wide");
  const expandSpans = (row) => [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell.textContent.trim()));

  for (const table of document.querySelectorAll(".wide table")) {
    const headings = [...(table.tHead?.rows ?? [])].map(expandSpans);
    for (const row of table.querySelectorAll("tbody tr")) {
      let column = 0;
      for (const cell of row.cells) {
        cell.dataset.label = headings.map((texts) => texts[column]).filter(Boolean).join(": ");
        column += cell.colSpan;
      }
    }
  }

  function stackOverflowingTables() {
    for (const container of containers) {
      container.classList.remove("stacked");
      container.classList.toggle("stacked", container.scrollWidth > container.clientWidth);
    }
  }

  addEventListener("resize", stackOverflowingTables);
  document.addEventListener("toggle", stackOverflowingTables, { capture: true });
  stackOverflowingTables();
})();
