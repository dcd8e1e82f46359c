// Bandwidth against size, on logarithmic axes. Each function has a shape as well as a colour.

/** @param {Job["bandwidth"]} series */
function bandwidth(series) {
  const SHAPES = ["●", "■", "▲", "◆", "▼", "✚"];
  const [LEFT, RIGHT, REACH] = [72, 28, 16];
  const points = series.flatMap((it) => it.points);
  /** @param {number[]} logs */
  const span = (logs) => [Math.floor(Math.min(...logs) - 0.05), Math.ceil(Math.max(...logs) + 0.05)];
  const [narrowest, widest] = span(points.map(([size]) => Math.log2(size)));
  const [slowest, fastest] = span(points.map(([, speed]) => Math.log10(speed)));
  /** @type {(power: number) => number} */
  const x = (power) => LEFT + ((canvas.clientWidth - LEFT - RIGHT) * (power - narrowest)) / (widest - narrowest);
  /** @type {(power: number) => number} */
  const y = (power) => 8 + (276 * (fastest - power)) / (fastest - slowest);
  /** @type {(point: number[]) => [number, number]} */
  const place = ([size, speed]) => [x(Math.log2(size)), y(Math.log10(speed))];
  /** @type {{ line: number, point: number } | undefined} */
  let cursor;

  /** @type {{ canvas: HTMLCanvasElement }} */
  const { canvas } = chart({
    label: "Bandwidth against size, for each function. The arrow keys read it out.",
    height: () => 308,
    draw(pen, width, height) {
      for (let power = slowest; power <= fastest; power++) {
        write(pen, rate(10 ** power).replace(/\.0+/, ""), LEFT - 6, y(power), "right");
        fill(pen, colour("rule"), [LEFT, y(power), width - LEFT - RIGHT, 1]);
      }
      const stride = Math.ceil(((widest - narrowest) * 64) / (width - LEFT - RIGHT));
      for (let power = narrowest; power <= widest; power += stride) {
        write(pen, bytes(2 ** power).replace(/\.0+/, ""), x(power), height - 8, "center");
      }
      series.forEach((it, line) => {
        Object.assign(pen, { strokeStyle: colour(`series-${line}`), lineWidth: 1.5 });
        pen.beginPath();
        for (const point of it.points) pen.lineTo(...place(point));
        pen.stroke();
        for (const point of it.points) write(pen, SHAPES[line], ...place(point), "center", `series-${line}`);
      });
      if (!cursor) return null;
      const [size, speed, times] = series[cursor.line].points[cursor.point];
      const [across, down] = place([size, speed]);
      const text = `${series[cursor.line].name}\n${rate(speed)} at ${bytes(size)}, over ${counted(times, "transfer")}`;
      return { text, box: [across - 8, down - 8, 16, 16] };
    },
    point(across, down) {
      const all = series.flatMap((it, line) =>
        it.points
          .map(place)
          .map(([left, top], point) => ({ line, point, away: Math.hypot(left - across, top - down) })),
      );
      cursor = all.filter(({ away }) => away <= REACH).sort((a, b) => a.away - b.away)[0];
    },
    step(across, down) {
      const line = cursor ? clamp(cursor.line + down, 0, series.length - 1) : 0;
      cursor = { line, point: cursor ? clamp(cursor.point + across, 0, series[line].points.length - 1) : 0 };
    },
  });

  const keys = series.map(({ name }, line) =>
    element(
      "span",
      { class: "key" },
      element("span", { style: `color: var(--series-${line})` }, SHAPES[line]),
      ` ${name}`,
    ),
  );
  const method =
    "Bytes over transfer time, without the waiting for late partners. A transfer that ran behind compute " +
    "looks faster than the network is. In a large job, this is of a sample of the ranks.";
  return [bar(keys), canvas, note(method)];
}
