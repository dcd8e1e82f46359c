// The wait-for graph of a stuck job. The culprits are on top, and arrows lead to those waited for.

function waitForGraph() {
  const { nodes, edges } = job.stuck;
  const boxes = nodes.map(({ ranks, doing, is_culprit }, at) => {
    const wanted = edges.filter(([from]) => from === at).map(([, to]) => (to === at ? "each other" : nodes[to].ranks));
    return element("div", { class: is_culprit ? "node culprit" : "node" },
      element("strong", {}, `R${ranks.slice(1)}${is_culprit ? " (to blame)" : ""}`),
      element("p", {}, doing),
      wanted.length ? note(`waiting for ${wanted.join("; ")}`) : null);
  });

  const layers = [];
  for (let left = nodes.map((_, at) => at); left.length; left = left.filter(at => !layers.at(-1).includes(at))) {
    const waitsForLast = at => edges.some(([from, to]) => from === at && layers.at(-1).includes(to));
    const next = left.filter(layers.length ? waitsForLast : at => nodes[at].is_culprit);
    layers.push(next.length ? next : left);
  }

  const SVG = "http://www.w3.org/2000/svg";
  const [arrows, path] = ["svg", "path"].map(tag => document.createElementNS(SVG, tag));
  arrows.setAttribute("aria-hidden", true);
  arrows.append(path);
  redraws.push(() => path.setAttribute("d", edges.filter(([from, to]) => from !== to).map(([from, to]) => arrow(boxes[from], boxes[to])).join("")));
  return element("div", { class: "graph" }, arrows, layers.map(layer => element("div", { class: "layer" }, layer.map(at => boxes[at]))));
}

// It bends to its right, so that one coming back does not hide it. A long one bends round its neighbours.
function arrow(from, to) {
  const centre = box => [box.offsetLeft + box.offsetWidth / 2, box.offsetTop + box.offsetHeight / 2];
  const [[fromX, fromY], [toX, toY]] = [from, to].map(centre), far = Math.hypot(toX - fromX, toY - fromY);
  const bend = fromY === toY && far > 500 ? 150 / far : 0.1;
  const via = [(fromX + toX) / 2 - (toY - fromY) * bend, (fromY + toY) / 2 + (toX - fromX) * bend];
  const edge = box => {
    const [x, y] = centre(box), [across, down] = [via[0] - x, via[1] - y];
    const reach = Math.min((box.offsetWidth / 2 + 3) / Math.abs(across), (box.offsetHeight / 2 + 3) / Math.abs(down));
    return [x + across * reach, y + down * reach];
  };
  const tip = edge(to), back = Math.atan2(via[1] - tip[1], via[0] - tip[0]);
  const barb = turn => `M${tip}l${9 * Math.cos(back + turn)},${9 * Math.sin(back + turn)}`;
  return `M${edge(from)}Q${via} ${tip}${barb(0.45)}${barb(-0.45)}`;
}
