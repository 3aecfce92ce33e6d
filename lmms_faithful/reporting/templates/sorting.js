// Sort a table by the column of `heading`. The first click puts the best value first, and the next
// reverses the order. Missing values always come last.
function sortByColumn(heading) {
  const table = heading.closest("table");
  const order = heading.getAttribute("aria-sort");
  const isDescending = order ? order === "ascending" : heading.textContent.includes("↑");
  const sign = isDescending ? -1 : 1;
  const rows = [...table.tBodies[0].rows].sort((firstRow, secondRow) => {
    const cells = [firstRow, secondRow].map((row) => row.cells[heading.cellIndex]);
    if (!("value" in cells[0].dataset)) return sign * cells[0].textContent.localeCompare(cells[1].textContent);
    const [first, second] = cells.map((cell) => parseFloat(cell.dataset.value));
    return Number.isNaN(first) - Number.isNaN(second) || sign * (first - second);
  });
  table.tBodies[0].append(...rows);
  table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
}

for (const heading of document.querySelectorAll("thead th")) heading.onclick = () => sortByColumn(heading);
