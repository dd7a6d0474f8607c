// Small behaviours that a page asks for with data attributes.
import { drawChart } from "./charts.js";
import { copyWith } from "./copy.js";
import { keepCurrent } from "./live.js";
import { labelCells } from "./tables.js";

document.querySelectorAll(".rs-chart").forEach(drawChart);
document.querySelectorAll("[data-live]").forEach(keepCurrent);
labelCells(document);

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

for (const link of document.querySelectorAll("[data-show-mark]")) {
  const box = document.querySelector(link.hash);
  const show = () => {
    box.scrollTop = box.querySelector("mark").offsetTop - box.clientHeight / 3;
    box.scrollIntoView({ block: "nearest" });
  };
  link.addEventListener("click", show);
  document.fonts.ready.then(show);
}

for (const button of document.querySelectorAll("[data-copy]")) {
  copyWith(button, document.getElementById(button.dataset.copy));
}

// Shows one child of an element: the one in the same place as the chosen option.
for (const select of document.querySelectorAll("[data-shows]")) {
  const children = [...document.getElementById(select.dataset.shows).children];
  select.addEventListener("change", () => children.forEach((child, place) => (child.hidden = place !== select.selectedIndex)));
}

// Reloading would otherwise repeat the POST, and make a second key or link.
const shownOnce = document.querySelector("[data-shown-once]");
if (shownOnce) history.replaceState(null, "", shownOnce.dataset.shownOnce);
