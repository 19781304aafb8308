"use strict";
const $ = id => document.getElementById(id);
// gallery.py describes the views, cases and images; thresholds.py describes the effects.
const { views, cases, images, effects } = JSON.parse($("data").dataset.json);
const formatCount = value => value.toLocaleString("en");

function createElement(tag, fields, ...children) {
  const node = Object.assign(document.createElement(tag), fields);
  node.append(...children);
  return node;
}

function renderCase({ question, truth, predicted, confidence, credit, source, image: imageIndex }) {
  const createLine = (...children) => createElement("div", { dir: "auto" }, ...children);
  const caption = createElement("figcaption", {},
    createLine(question),
    createLine("Predicted: ", createElement("b", { className: credit ? "right" : "wrong" }, predicted), ` (${Math.round(100 * confidence)}%)`),
    credit < 1 ? createLine("True: ", createElement("b", {}, truth)) : "",
    createElement("small", {}, source));
  const src = images[imageIndex];
  if (!src) return createElement("figure", {}, createElement("p", { className: "quiet" }, "The image is missing or unreadable."), caption);
  const image = createElement("img", { src, alt: source });
  const onclick = () => {
    $("enlarged").firstChild.replaceChildren(image.cloneNode(), caption.cloneNode(true));
    $("enlarged").showModal();
  };
  return createElement("figure", {}, createElement("button", { title: "Enlarge", onclick }, image), caption);
}

function showViews() {
  const subsetViews = views[$("run").selectedIndex][$("subset").selectedIndex];
  const buttons = subsetViews.map((view, index) => {
    const name = ["Wrong", "Right"][index] ?? `${view.truth} → ${view.predicted}`;
    return createElement("button", { onclick: () => showView(index) }, `${name} (${formatCount(view.total)})`);
  });

  function showView(selectedIndex) {
    const { total, cases: caseIndices } = subsetViews[selectedIndex];
    buttons.forEach((button, index) => button.ariaPressed = index === selectedIndex);
    $("gallery").replaceChildren(...caseIndices.map(index => renderCase(cases[index])));
    $("shown").textContent =
      !total ? "There are none." :
      !caseIndices.length ? "The report has no room for these. Report on fewer runs to see them." :
      `Showing ${caseIndices.length} of ${formatCount(total)}, the most confident first.`;
  }

  $("outcomes").replaceChildren(...buttons.slice(0, 2));
  $("confusions").replaceChildren(...buttons.slice(2));
  $("confusions-title").hidden = buttons.length === 2;
  showView(0);
}

function describeAdvice(byColumn, target) {
  if (!byColumn) return "no threshold can be chosen.";
  if (!(target >= 1 && target <= 99)) return "give a number from 1 to 99.";
  return Object.entries(byColumn)
    .map(([column, byAccuracy]) => (column && `${column}: `) + describeThreshold(byAccuracy[target], target))
    .join(" ");
}

function describeThreshold(recommendation, target) {
  if (!recommendation) return `the validation answers support ${target}% at no threshold.`;
  const [threshold, answeredCount, coverage, score, supportCount] = recommendation;
  const rule = threshold ? `for ${target}%, use --min-confidence ${threshold}` : `${target}% needs no threshold`;
  const advice = `${rule} (from ${formatCount(supportCount)} validation answers).`;
  if (!answeredCount) return `${advice} Here it then answers nothing.`;
  const result = `${score < target ? "but scores only" : "and scores"} ${score.toFixed(1)}% on them`;
  return `${advice} Here it then answers ${coverage.toFixed(1)}% of the questions (${formatCount(answeredCount)}), ${result}.`;
}

function showAdvice() {
  const target = Math.ceil($("wanted").valueAsNumber);
  document.querySelectorAll(".advice output").forEach((output, run) => output.value = describeAdvice(effects[run], target));
}

for (const link of document.querySelectorAll("[data-subset]")) {
  link.onclick = () => {
    $("subset").selectedIndex = link.dataset.subset;
    showViews();
  };
}
// A click closes the dialog, except on the caption, whose text can be selected.
$("enlarged").onclick = ({ target }) => {
  if (!target.closest("figcaption")) $("enlarged").close();
};
$("run").onchange = $("subset").onchange = showViews;
$("wanted").oninput = showAdvice;
// A browser restores the choices after a reload, later than this script runs.
window.onpageshow = () => {
  showViews();
  showAdvice();
};
