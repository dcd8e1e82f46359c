// Where the time went: of the whole job, of each rank, and each rank's waiting over the run.

/** Each has its name and its colour. */
const PARTS = [
  ["compute", "work"],
  ["waiting", "waiting"],
  ["transfer", "transfer"],
  ["I/O", "io"],
  ["without a core", "no-core"],
  ["start-up and shutdown", "startup"],
  ["not seen", "unseen"],
];

/** @param {number[]} times */
function notableParts(times) {
  const parts = PARTS.map(([name, shade], at) => ({ name, shade, time: times[at], share: times[at] / sum(times) }));
  return parts.filter(({ share }) => share >= 0.005);
}

/** @param {number[]} times */
function breakdown(times) {
  const parts = notableParts(times);
  const pieces = parts.map(({ shade, share }) =>
    element("span", { style: `flex: ${share}; background: var(--${shade})` }),
  );
  return [
    element("div", { class: "stacked" }, pieces),
    bar(parts.map(({ name, shade, share }) => key(`${percent(share)} ${name}`, shade))),
  ];
}

/**
 * @typedef {object} RowChartParts
 * @property {string} label
 * @property {number} columns
 * @property {string[]} axis
 * @property {() => (pen: Pen, row: RankRow, box: Box) => void} painter
 * @property {(row: RankRow, column: number) => string} describe
 * @property {Content} legend
 */

/**
 * Where rows outnumber the room, one speaks for its neighbours: a blamed one, or the one that waited most.
 * @param {RankRow[]} rows
 * @param {RowChartParts} parts
 */
function rowChart(rows, { label, columns, axis, painter, describe, legend }) {
  const [LEFT, MOST_LINES, FEWEST_LINES, TALLEST] = [64, 128, 16, 384];
  const weights = rows.map((row) => (row.is_blamed ? Infinity : row.ns[1]));
  let [first, shown] = [0, rows.length];
  /** @type {{ row: number, column: number } | null} */
  let cursor = null;
  const lineCount = () => Math.min(shown, MOST_LINES);
  const pitch = () => Math.min(22, TALLEST / lineCount());

  /** @param {number} line */
  function rowOf(line) {
    const [from, to] = [line, line + 1].map((it) => first + Math.floor((it * shown) / lineCount()));
    const own = weights.slice(from, to);
    return from + own.indexOf(largest(own));
  }

  /** @type {(factor: number, centre?: number) => void} */
  function zoomAround(factor, centre = first + (shown >> 1)) {
    shown = clamp(Math.round(shown * factor), Math.min(FEWEST_LINES, rows.length), rows.length);
    first = clamp(centre - (shown >> 1), 0, rows.length - shown);
  }

  const { canvas, redraw } = chart({
    label,
    height: () => pitch() * lineCount() + AXIS_HEIGHT,
    draw(pen, width, height) {
      const [step, room, paint] = [pitch(), width - LEFT, painter()];
      const lines = Array.from({ length: lineCount() }, (_, line) => rows[rowOf(line)]);
      const marked = lines.flatMap((row, line) => (row.is_blamed ? [line] : []));
      let lastLabel = -Infinity;
      lines.forEach((row, line) => {
        paint(pen, row, [LEFT, line * step, room, step >= 8 ? step - 1 : step]);
        const y = clamp((line + 0.5) * step, 6, height - AXIS_HEIGHT - 5);
        const isClear = row.is_blamed || marked.every((other) => Math.abs(other - line) * step >= 12);
        if (!isClear || y - lastLabel < (row.is_blamed || step >= 14 ? 12 : 24)) return;
        lastLabel = y;
        if (row.is_blamed) write(pen, `${row.rank} ${BLAME_MARK}`, LEFT - 4, y, "right", "ink");
        else write(pen, String(row.rank), LEFT - 18, y, "right");
      });
      writeAxis(pen, axis, LEFT, width, height);
      if (!cursor || cursor.row < first || cursor.row >= first + shown) return null;
      const line = Math.floor(((cursor.row - first + 1) * lineCount() - 1) / shown);
      const row = rows[cursor.row];
      return {
        text: `Rank ${row.rank} (${row.host})\n${describe(row, cursor.column)}`,
        box: [LEFT + (cursor.column * room) / columns, line * step, room / columns, step],
      };
    },
    point(x, y) {
      const line = Math.floor(y / pitch());
      const column = clamp(Math.floor(((x - LEFT) / (canvas.clientWidth - LEFT)) * columns), 0, columns - 1);
      cursor = line >= 0 && line < lineCount() ? { column, row: rowOf(line) } : null;
    },
    step(across, down) {
      const { row, column } = cursor ?? { row: first - down, column: -across };
      cursor = { row: clamp(row + down, 0, rows.length - 1), column: clamp(column + across, 0, columns - 1) };
      first = clamp(first, cursor.row - shown + 1, cursor.row);
    },
    zoom: (factor) => zoomAround(factor ** 2, cursor?.row ?? Math.max(0, weights.indexOf(Infinity))),
    click: () => cursor && zoomAround(1 / 4, cursor.row),
  });

  const showAll = button("All ranks", () => {
    zoomAround(Infinity);
    redraw();
  });
  const help = "Click a rank to zoom in on it.";
  const sharing = " Until then, each line shows one of several ranks: a blamed one, or the one that waited most.";
  const isLong = rows.length > FEWEST_LINES;
  return [
    bar(legend, rows.some((row) => row.is_blamed) && blameKey(), isLong && showAll),
    canvas,
    isLong && note(rows.length > MOST_LINES ? help + sharing : help),
  ];
}

/** @param {RankTimes} times */
function timePerRank({ rows }) {
  const whole = largest(rows.map(({ ns }) => sum(ns)));
  const shownParts = PARTS.filter((_, at) => rows.some(({ ns }) => ns[at] >= whole / 200));
  return rowChart(rows, {
    label: "Where each rank's time went. The arrow keys read it out.",
    legend: shownParts.map(([name, shade]) => key(name, shade)),
    columns: 1,
    axis: ["0", duration(whole / 2), duration(whole)],
    describe: ({ ns }) =>
      notableParts(ns)
        .map(({ name, time }) => `${name}: ${duration(time)}`)
        .join("\n"),
    painter() {
      const shades = PARTS.map(([, shade]) => colour(shade));
      return (pen, { ns }, [x, y, width, height]) =>
        shades.forEach((shade, at) => {
          fill(pen, shade, [x + (width * sum(ns.slice(0, at))) / whole, y, (width * ns[at]) / whole, height]);
        });
    },
  });
}

/** @param {RankTimes} times */
function waitingOverTime({ start_ns, width_ns, rows }) {
  const columns = rows[0].heat.length;
  /** @param {number} column */
  const time = (column) => duration(start_ns + column * width_ns);
  return rowChart(rows, {
    label: "How much each rank waited, over the run. The arrow keys read it out.",
    legend: key("0 to 100% of the time", "ramp"),
    columns,
    axis: [time(0), time(columns / 2), time(columns)],
    describe: ({ heat }, column) => `waited ${heat[column]}% of ${time(column)} to ${time(column + 1)}`,
    painter() {
      const shade = ramp();
      return (pen, { heat }, [x, y, width, height]) =>
        heat.forEach((share, column) => {
          fill(pen, shade(share / 100), [x + (column * width) / columns, y, width / columns + 0.6, height]);
        });
    },
  });
}
