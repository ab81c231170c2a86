const PAGE_SIZE = 24;
const form = document.querySelector(".filters");
const moreButton = document.querySelector("#more");
const figures = [...document.querySelectorAll(".gallery figure")];

function matchesFilters(figure) {
  return ["label", "type"].every((key) => ["", figure.dataset[key]].includes(form.elements[key].value));
}

function showFigures(limit) {
  const matching = figures.filter(matchesFilters);
  const visible = new Set(matching.slice(0, limit));
  for (const figure of figures) figure.hidden = !visible.has(figure);
  form.elements.count.value = `${visible.size} of ${matching.length} examples`;
  moreButton.hidden = visible.size === matching.length;
  moreButton.onclick = () => showFigures(limit + 2 * PAGE_SIZE);
}

form.onchange = () => showFigures(PAGE_SIZE);
showFigures(PAGE_SIZE);
