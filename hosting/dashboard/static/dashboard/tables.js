/** Gives each cell its column's heading, which dashboard.css shows where there is no room for columns. */
export function labelCells(part) {
  for (const { tHead, tBodies } of part.querySelectorAll(".rs-table:not(.rs-roomy)")) {
    for (const cell of tBodies[0].querySelectorAll("td:not(:first-child)")) {
      const { length } = cell.parentElement.cells; // From the right, since a row of totals begins with a wide cell.
      const heading = [...(tHead?.rows[0].cells ?? [])].at(cell.cellIndex - length)?.textContent;
      if (heading && cell.textContent.trim() && !cell.querySelector(".rs-button")) cell.dataset.label = heading;
    }
  }
}
