const collator = new Intl.Collator("en", { numeric: true });

function sortByColumn(heading) {
  const body = heading.closest("table").tBodies[0];
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const rows = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, value: cell.dataset.value ?? cell.textContent };
  });
  const compareValues = (a, b) => (Number.isNaN(a - b) ? collator.compare(a, b) : a - b);
  // Empty cells sort last in both directions.
  rows.sort((a, b) => !a.value - !b.value || direction * compareValues(a.value, b.value));
  body.replaceChildren(...rows.map(({ row }) => row));
}

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => sortByColumn(heading));
}

// Yield between charts, so that the page stays responsive.
(async () => {
  for (const chart of document.querySelectorAll(".chart")) {
    await new Promise((resolve) => setTimeout(resolve));
    const { data, layout } = figures[chart.id];
    await Plotly.newPlot(chart, data, layout, { displayModeBar: false, responsive: true });
  }
  document.body.dataset.drawn = "all";
})();
