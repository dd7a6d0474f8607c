// Draws the data of hosting/dashboard/charts.py with the Chart.js that Unfold bundles.

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--rs-${name}`);
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

export function drawChart(container) {
  const { labels, series } = JSON.parse(container.querySelector("script").textContent);
  const ticks = { color: colour("subtle"), font: { family: "Inter", size: 11 } };
  const chart = new Chart(container.querySelector("canvas"), {
    type: "bar",
    data: {
      labels,
      datasets: series.map((one) => ({ label: one.label, data: one.data, backgroundColor: colour(one.colour) })),
    },
    options: {
      animation: false,
      maintainAspectRatio: false,
      categoryPercentage: 0.88,
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { display: false }, tooltip: { boxPadding: 4 } },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { ...ticks, maxRotation: 0, maxTicksLimit: 7, autoSkipPadding: 16 } },
        y: {
          stacked: true,
          border: { display: false },
          grid: { color: colour("line") },
          ticks: { ...ticks, maxTicksLimit: 5, precision: 0, callback: (value) => compact(value) },
        },
      },
    },
  });
  // The theme is a class on <html>.
  new MutationObserver(() => chart.update()).observe(document.documentElement, { attributeFilter: ["class"] });
}
