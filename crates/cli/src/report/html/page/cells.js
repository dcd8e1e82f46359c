// Heat maps of cells: the messages between ranks, and compute by replica and stage.

/**
 * @typedef {object} CellChartParts
 * @property {string} label
 * @property {string[]} rowNames
 * @property {string[]} columnNames
 * @property {[row: number, column: number, share: number][]} cells
 * @property {(row: number, column: number) => string} describe
 */

/** @param {CellChartParts} parts */
function cellChart({ label, rowNames, columnNames, cells, describe }) {
  const [LEFT, SIDE, LARGEST_CELL] = [56, 384, 56];
  const tall = Math.min(SIDE / rowNames.length, LARGEST_CELL);
  const wide = () => Math.min(Math.min(canvas.clientWidth - LEFT, SIDE) / columnNames.length, LARGEST_CELL);
  /** @type {(row: number, column: number) => Box} */
  const box = (row, column) => [LEFT + column * wide(), row * tall, wide(), tall];
  /** @type {[row: number, column: number] | null} */
  let cursor = null;

  /** @type {{ canvas: HTMLCanvasElement }} */
  const { canvas } = chart({
    label,
    height: () => tall * rowNames.length + AXIS_HEIGHT,
    draw(pen, _, height) {
      const [shade, step] = [ramp(), wide()];
      fill(pen, shade(0), [LEFT, 0, step * columnNames.length, tall * rowNames.length]);
      for (const [row, column, share] of cells) fill(pen, shade(share), [LEFT + column * step, row * tall, step, tall]);
      for (let row = 0; row < rowNames.length; row += Math.ceil(20 / tall)) {
        write(pen, rowNames[row], LEFT - 6, Math.max(6, (row + 0.5) * tall), "right");
      }
      for (let column = 0; column < columnNames.length; column += Math.ceil(44 / step)) {
        write(pen, columnNames[column], LEFT + (column + 0.5) * step, height - 8, "center");
      }
      return cursor && { text: describe(...cursor), box: box(...cursor) };
    },
    point(x, y) {
      const [row, column] = [Math.floor(y / tall), Math.floor((x - LEFT) / wide())];
      cursor = row in rowNames && column in columnNames ? [row, column] : null;
    },
    step(across, down) {
      const [row, column] = cursor ?? [-down, -across];
      cursor = [clamp(row + down, 0, rowNames.length - 1), clamp(column + across, 0, columnNames.length - 1)];
    },
  });
  return canvas;
}

/** @param {Matrix} matrix */
function messages({ ranks, together, cells }) {
  const most = largest(cells.map(([, , , sent]) => sent));
  const names = Array.from({ length: Math.ceil(ranks / together) }, (_, at) => String(at * together));
  /** @param {number} at */
  const group = (at) =>
    together === 1 ? `rank ${at}` : `ranks ${at * together}-${Math.min((at + 1) * together, ranks) - 1}`;
  const canvas = cellChart({
    label: "Bytes sent from the rank of each row to that of each column. The arrow keys read it out.",
    rowNames: names,
    columnNames: names,
    // A pair with any message at all must not look like one with none.
    cells: cells.map(([from, to, , sent]) => [from, to, 0.15 + (0.85 * sent) / (most || 1)]),
    describe(from, to) {
      const [, , number, sent] = cells.find((cell) => cell[0] === from && cell[1] === to) ?? [0, 0, 0, 0];
      return `From ${group(from)} to ${group(to)}\n${counted(number, "message")}, ${bytes(sent)}`;
    },
  });
  return [bar(key(`up to ${bytes(most)}, from row to column`, "ramp")), canvas];
}

/** @param {Grid} grid */
function replicas({ part, replicas: rows, all }) {
  const times = rows.flatMap(({ cells }) => cells.map(([, time]) => time));
  const most = largest(times);
  // The scale spans at least a fifth of the time, so that noise does not look like a fault.
  const least = times.reduce((it, time) => Math.min(it, time), 0.8 * most);
  const canvas = cellChart({
    label: `Compute time, with a row for each replica and a column for each ${part}. The arrow keys read it out.`,
    rowNames: rows.map(({ number }) => String(number + 1)),
    columnNames: rows[0].cells.map((_, at) => String(at + 1)),
    cells: rows.flatMap(({ cells }, row) =>
      cells.map(
        ([, time], column) =>
          /** @type {[number, number, number]} */ ([row, column, (time - least) / (most - least || 1)]),
      ),
    ),
    describe(row, column) {
      const [rank, time] = rows[row].cells[column];
      return `Replica ${rows[row].number + 1}, ${part} ${column + 1}\nRank ${rank} computed for ${duration(time)}`;
    },
  });
  const choice = all > rows.length ? ` These are the ${rows.length} slowest of ${count(all)} replicas.` : "";
  return [
    bar(key(`${duration(least)} to ${duration(most)} of compute`, "ramp")),
    canvas,
    note(
      `Each row is a replica, and each column a ${part}. A slow column points to the model's split, and one slow cell to that rank.${choice}`,
    ),
  ];
}
