// The wait-for graph of a stuck job. It is one column, with the culprits on top, and arrows in the margin.

/** @param {WaitForGraph} graph */
function waitForGraph({ nodes, edges }) {
  const boxes = nodes.map(({ ranks, doing, is_culprit }, at) => {
    const wanted = edges.filter(([from]) => from === at).map(([, to]) => (to === at ? "each other" : nodes[to].ranks));
    return element(
      "div",
      { class: is_culprit ? "node culprit" : "node" },
      element("strong", {}, `R${ranks.slice(1)}${is_culprit ? " (to blame)" : ""}`),
      element("p", {}, doing),
      wanted.length > 0 && note(`waiting for ${wanted.join("; ")}`),
    );
  });

  const [arrows, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  arrows.setAttribute("aria-hidden", "true");
  arrows.append(path);
  redraws.push(() => {
    const each = edges.filter(([from, to]) => from !== to).map(([from, to]) => arrow(boxes[from], boxes[to]));
    path.setAttribute("d", each.join(""));
  });
  const column = [true, false].map((wanted) => boxes.filter((_, at) => nodes[at].is_culprit === wanted));
  return element("div", { class: "graph" }, arrows, column);
}

/**
 * It leaves below the middle of one box, and arrives above the middle of the other. A longer one swings wider.
 * @type {(from: HTMLElement, to: HTMLElement) => string}
 */
function arrow(from, to) {
  const x = from.offsetLeft;
  const [start, end] = [from.offsetTop + from.offsetHeight * 0.7, to.offsetTop + to.offsetHeight * 0.3];
  const swing = x - Math.min(1.3 * x, 24 + Math.abs(end - start) / 4);
  return `M${x},${start}C${swing},${start} ${swing},${end} ${x},${end}m-8,-4l8,4l-8,4`;
}
