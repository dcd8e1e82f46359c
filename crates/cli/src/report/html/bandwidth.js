// Bandwidth against size, on logarithmic axes. Each function has a shape as well as a colour.

function bandwidth() {
  const SHAPES = ["●", "■", "▲", "◆", "▼", "✚"], LEFT = 72, EDGE = 28;
  const series = job.bandwidth, points = series.flatMap(({ points }) => points);
  const span = logs => [Math.floor(Math.min(...logs) - 0.05), Math.ceil(Math.max(...logs) + 0.05)];
  const [narrowest, widest] = span(points.map(([size]) => Math.log2(size)));
  const [slowest, fastest] = span(points.map(([, speed]) => Math.log10(speed)));
  const marks = series.map((_, at) => element("span", { "aria-hidden": true }, `${SHAPES[at]} `));
  let place, cursor = null;

  const { nodes } = chart({
    label: "Bandwidth against size, for each function. The arrow keys read it out.",
    height: () => 308,
    draw(pen, width, height) {
      const x = power => LEFT + (width - LEFT - EDGE) * (power - narrowest) / (widest - narrowest);
      const y = power => 8 + (height - AXIS - 12) * (fastest - power) / (fastest - slowest);
      place = ([size, speed]) => [x(Math.log2(size)), y(Math.log10(speed))];
      for (let power = slowest; power <= fastest; power++) {
        write(pen, rate(10 ** power).replace(/\.0+/, ""), LEFT - 6, y(power), "right");
        pen.fillStyle = colour("rule");
        pen.fillRect(LEFT, y(power), width - LEFT - EDGE, 1);
      }
      for (let power = narrowest; power <= widest; power += Math.ceil((widest - narrowest) / 6)) {
        write(pen, bytes(2 ** power).replace(/\.0+/, ""), x(power), height - 8, "center");
      }
      series.forEach(({ points }, at) => {
        const shade = (marks[at].style.color = colour("series").split(/\s+/)[at]);
        Object.assign(pen, { strokeStyle: shade, fillStyle: shade, textAlign: "center", lineWidth: 1.5 });
        pen.beginPath();
        points.forEach(point => pen.lineTo(...place(point)));
        pen.stroke();
        points.forEach(point => pen.fillText(SHAPES[at], ...place(point)));
      });
      if (!cursor) return "";
      const { name, points } = series[cursor.line], [size, speed, times] = points[cursor.point];
      outline(pen, ...place([size, speed]).map(at => at - 8), 16, 16);
      return `${name}: ${rate(speed)} at ${bytes(size)}, over ${counted(times, "transfer")}`;
    },
    point(x, y) {
      const all = series.flatMap(({ points }, line) => points.map((at, point) => {
        const [across, down] = place(at);
        return { line, point, away: Math.hypot(across - x, down - y) };
      }));
      cursor = all.reduce((best, next) => (next.away < best.away ? next : best));
    },
    press(name) {
      if (!ARROWS[name]) return false;
      const [across, down] = ARROWS[name], line = cursor ? clamp(cursor.line + down, 0, series.length - 1) : 0;
      cursor = { line, point: cursor ? clamp(cursor.point + across, 0, series[line].points.length - 1) : 0 };
      return true;
    },
  });
  const keys = series.map(({ name }, at) => element("span", { class: "key" }, marks[at], name));
  const caveat = "Bytes over the time in the calls that ended them, waiting included. For NCCL, the time on the GPU.";
  return [element("div", { class: "bar" }, keys), ...nodes, note(caveat)];
}
