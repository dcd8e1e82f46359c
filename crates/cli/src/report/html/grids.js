// The pictures that have a row for each rank: its time, its waiting, and its messages.

const LABELS = 84, AXIS = 20;

// Where rows outnumber the room, one speaks for its neighbours: a blamed one, or the one that waited most.
function rowChart({ label, columns, paint, axis, describe }) {
  const rows = job.time.rows, MOST_LINES = 128, TALLEST = 384;
  const blamed = row => job.findings.some(({ ranks }) => {
    const [first, last = first] = row.label.split(" ")[0].split("-").map(Number);
    return ranks.some(rank => first <= rank && rank <= last);
  });
  const weights = rows.map(row => (blamed(row) ? Infinity : row.ns[1]));
  let shown = rows.length, first = 0, lines = [], cursor = null;
  const pitch = () => Math.min(22, TALLEST / Math.min(shown, MOST_LINES));
  const zoom = factor => {
    const centre = cursor?.row ?? Math.max(0, weights.indexOf(Infinity));
    shown = clamp(Math.round(shown * factor), Math.min(16, rows.length), rows.length);
    first = clamp(centre - (shown >> 1), 0, rows.length - shown);
  };

  const { canvas, redraw, nodes } = chart({
    label,
    height: () => pitch() * Math.min(shown, MOST_LINES) + AXIS,
    draw(pen, width, height) {
      const total = Math.min(shown, MOST_LINES), bound = line => first + Math.floor(line * shown / total);
      lines = Array.from({ length: total }, (_, line) => {
        const own = weights.slice(bound(line), bound(line + 1));
        return bound(line) + own.indexOf(largest(own));
      });
      const [step, room, painter] = [pitch(), width - LABELS, paint()];
      const marked = lines.flatMap((row, line) => (weights[row] === Infinity ? [line] : []));
      lines.forEach((row, line) => {
        painter(pen, rows[row], LABELS, line * step, room, step >= 8 ? step - 1 : step);
        const y = clamp((line + 0.5) * step, 6, height - AXIS - 5);
        const isClear = marked.every(other => Math.abs(other - line) * step >= 12);
        if (marked.includes(line)) write(pen, `${rows[row].label} ▶`, LABELS - 4, y, "right", "ink");
        else if (isClear && line % Math.ceil(step >= 14 ? 1 : 24 / step) === 0) write(pen, rows[row].label, LABELS - 18, y, "right");
      });
      axis.forEach((text, at) => write(pen, text, LABELS + room * at / 2, height - 8, ["left", "center", "right"][at]));
      if (!cursor) return "";
      const line = Math.floor(((cursor.row - first + 1) * total - 1) / shown);
      outline(pen, LABELS + cursor.column * room / columns, line * step, room / columns, step);
      const row = rows[cursor.row];
      return `Rank ${row.label} (${row.host}): ${describe(row, cursor.column)}`;
    },
    point(x, y) {
      const column = clamp(Math.floor((x - LABELS) / (canvas.clientWidth - LABELS) * columns), 0, columns - 1);
      cursor = { column, row: lines[clamp(Math.floor(y / pitch()), 0, lines.length - 1)] };
    },
    press(name) {
      if ("+=-".includes(name)) return zoom(name === "-" ? 4 : 1 / 4), true;
      if (!ARROWS[name]) return false;
      const [across, down] = cursor ? ARROWS[name] : [0, 0], { row, column } = cursor ?? { row: first, column: 0 };
      cursor = { row: clamp(row + down, 0, rows.length - 1), column: clamp(column + across, 0, columns - 1) };
      first = clamp(first, cursor.row - shown + 1, cursor.row);
      return true;
    },
  });
  const zoomer = (text, factor) => button(text, () => (zoom(factor), redraw()));
  const controls = rows.length > 24 ? [zoomer("Fewer ranks", 1 / 4), zoomer("More ranks", 4)] : [];
  const caveat = "Each line shows one of several ranks: a blamed one, or the one that waited most.";
  return { controls, nodes: [...nodes, rows.length > MOST_LINES ? note(caveat) : null] };
}

function timePerRank() {
  const PARTS = ["compute", "waiting", "transfer"];
  const whole = largest(job.time.rows.map(({ ns }) => ns[0] + ns[1] + ns[2]));
  const { controls, nodes } = rowChart({
    label: "Each rank's time, split into compute, waiting and transfer. The table of ranks has the numbers.",
    columns: 1,
    axis: ["0", duration(whole / 2), duration(whole)],
    describe: ({ ns }) => PARTS.map((part, at) => `${part} ${duration(ns[at])}`).join(", "),
    paint() {
      const shades = PARTS.map(colour);
      return (pen, { ns }, x, y, width, height) => shades.forEach((shade, at) => {
        pen.fillStyle = shade;
        pen.fillRect(x, y, width * ns[at] / whole, height);
        x += width * ns[at] / whole;
      });
    },
  });
  return [element("div", { class: "bar" }, PARTS.map(part => key(part, `var(--${part})`)), controls), ...nodes];
}

function heatMap() {
  const { start_ns, width_ns, rows } = job.time, columns = rows[0].heat.length;
  const time = column => duration(start_ns + column * width_ns);
  const { controls, nodes } = rowChart({
    label: "How much each rank waited, over the run. The arrow keys read it out.",
    columns,
    axis: [time(0), time(columns / 2), time(columns)],
    describe: ({ heat }, column) => `waited ${heat[column]}% of ${time(column)} to ${time(column + 1)}`,
    paint() {
      const shade = ramp();
      return (pen, { heat }, x, y, width, height) => heat.forEach((share, column) => {
        pen.fillStyle = shade(share / 100);
        pen.fillRect(x + column * width / columns, y, width / columns + 0.6, height);
      });
    },
  });
  return [element("div", { class: "bar" }, rampKey("0 to 100% of the time"), controls), ...nodes];
}

function matrix() {
  const { ranks, together, cells } = job.matrix, side = Math.ceil(ranks / together), MARGIN = 48;
  const most = largest(cells.map(cell => cell[3]));
  const group = at => (together === 1 ? `${at}` : `${at * together}-${Math.min((at + 1) * together, ranks) - 1}`);
  const size = width => Math.min(width - MARGIN, 384, 72 * side);
  let cursor = null;
  const { canvas, nodes } = chart({
    label: "Bytes sent from the rank of each row to that of each column. The arrow keys read it out.",
    height: width => size(width) + AXIS,
    draw(pen, width) {
      const [step, shade] = [size(width) / side, ramp()];
      pen.fillStyle = shade(0);
      pen.fillRect(MARGIN, 0, step * side, step * side);
      for (const [from, to, , sent] of cells) {
        // A pair with any message at all must not look like one with none.
        pen.fillStyle = shade(0.15 + 0.85 * sent / (most || 1));
        pen.fillRect(MARGIN + to * step, from * step, step, step);
      }
      for (let at = 0; at < side; at += Math.ceil(44 / step)) {
        write(pen, at * together, MARGIN - 6, Math.max(6, (at + 0.5) * step), "right");
        write(pen, at * together, MARGIN + (at + 0.5) * step, step * side + 12, "center");
      }
      if (!cursor) return "";
      const [to, from] = cursor;
      outline(pen, MARGIN + to * step, from * step, step, step);
      const [, , messages = 0, sent = 0] = cells.find(cell => cell[0] === from && cell[1] === to) ?? [];
      return `From ${group(from)} to ${group(to)}: ${counted(messages, "message")}, ${bytes(sent)}`;
    },
    point(x, y) {
      cursor = [x - MARGIN, y].map(at => clamp(Math.floor(at / size(canvas.clientWidth) * side), 0, side - 1));
    },
    press(name) {
      if (ARROWS[name]) cursor = cursor?.map((at, axis) => clamp(at + ARROWS[name][axis], 0, side - 1)) ?? [0, 0];
      return name in ARROWS;
    },
  });
  return [element("div", { class: "bar" }, rampKey(`up to ${bytes(most)}, from row to column`)), ...nodes];
}
