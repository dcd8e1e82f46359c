// The timeline around a finding. It zooms and pans with the mouse, the keys and its buttons.

// Gives slices that overlap lines of their own.
function stack({ rank, kind, slices }) {
  const DEEPEST = 4, lines = [];
  for (const slice of slices) {
    const free = lines.find(line => line.at(-1)[0] + line.at(-1)[1] <= slice[0]);
    if (free || lines.length === DEEPEST) (free ?? lines.at(-1)).push(slice);
    else lines.push([slice]);
  }
  return lines.map((slices, depth) => ({ rank, kind, slices, label: depth ? "" : `rank ${rank}${kind === "calls" ? "" : ` ${kind}`}` }));
}

function timeline() {
  const PITCH = 22, LEFT = 130, SHADES = { calls: "transfer", NCCL: "waiting" };
  const { list, names } = job.excerpts;
  let excerpt, lines, from, length, cursor;

  const room = () => canvas.clientWidth - LEFT;
  const view = (start, span) => {
    length = clamp(span, Math.min(100, excerpt.length_ns), excerpt.length_ns);
    from = clamp(start, 0, excerpt.length_ns - length);
  };
  const zoom = (factor, around = cursor ? cursor.slice[0] : from + length / 2) => {
    const span = clamp(length * factor, 100, excerpt.length_ns);
    view(around - (around - from) * span / length, span);
  };
  const nearest = (line, time) => {
    const away = ([start, span]) => Math.max(start - time, time - start - span);
    return { line, slice: lines[line].slices.reduce((best, next) => (away(next) < away(best) ? next : best)) };
  };

  const { canvas, redraw, nodes } = chart({
    label: "A timeline. The arrow keys go from slice to slice and read them out. Plus and minus zoom.",
    height: () => lines.length * PITCH + AXIS,
    draw(pen, width, height) {
      const x = time => clamp(LEFT + (time - from) / length * room(), LEFT, width);
      const box = ([start, span], line) => [x(start), line * PITCH, Math.max(1, x(start + span) - x(start) - 0.5), PITCH - 3];
      lines.forEach(({ rank, kind, slices, label }, line) => {
        const [y, fill] = [line * PITCH + PITCH / 2 - 1, colour(SHADES[kind] ?? "compute")];
        const isBlamed = label && job.findings.some(({ ranks }) => ranks.includes(rank));
        write(pen, isBlamed ? `${label} ▶` : label, LEFT - (isBlamed ? 4 : 18), y, "right", isBlamed ? "ink" : "faint");
        for (const slice of slices.filter(([start, span]) => start + span >= from && start <= from + length)) {
          const [left, top, wide, tall] = box(slice, line), name = names[slice[2]];
          pen.fillStyle = fill;
          pen.fillRect(left, top, wide, tall);
          if (wide > 30 && pen.measureText(name).width < wide - 6) write(pen, name, left + 3, y, "left", SHADES[kind] ? "page" : "ink");
        }
      });
      write(pen, `${((excerpt.start_ns + from) / 1e9).toFixed(6)} s`, LEFT, height - 8);
      write(pen, `+${duration(length / 2)}`, LEFT + room() / 2, height - 8, "center");
      write(pen, `+${duration(length)}`, width, height - 8, "right");
      if (!cursor) return "";
      const [, span, name, site] = cursor.slice;
      outline(pen, ...box(cursor.slice, cursor.line));
      return `Rank ${lines[cursor.line].rank}: ${names[name]}${names[site] && ` at ${names[site]}`}, ${duration(span)}`;
    },
    point(x, y, { buttons, movementX }) {
      if (buttons) view(from - movementX / room() * length, length);
      else if (lines.length) cursor = nearest(clamp(Math.floor(y / PITCH), 0, lines.length - 1), from + (x - LEFT) / room() * length);
    },
    press(name) {
      if ("+=-".includes(name)) return zoom(name === "-" ? 2 : 1 / 2), true;
      if (!ARROWS[name] || !lines.length) return false;
      const [across, down] = ARROWS[name], { slices } = lines[cursor?.line ?? 0];
      if (!cursor) cursor = nearest(0, from + length / 2);
      else if (down) cursor = nearest(clamp(cursor.line + down, 0, lines.length - 1), cursor.slice[0]);
      else cursor.slice = slices[slices.indexOf(cursor.slice) + across] ?? cursor.slice;
      if (cursor.slice[0] < from || cursor.slice[0] > from + length) view(cursor.slice[0] - length / 2, length);
      return true;
    },
  });
  // A page that is only being scrolled past must go on scrolling.
  canvas.onwheel = event => {
    if (document.activeElement !== canvas && !event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, from + (event.offsetX - LEFT) / room() * length);
    redraw();
  };

  function choose(chosen) {
    [excerpt, cursor] = [list[chosen], null];
    lines = excerpt.lanes.flatMap(stack);
    const span = excerpt.length_ns * Math.min(1, 40 / largest(lines.map(({ slices }) => slices.length)));
    view(excerpt.moment_ns - span / 2, span);
    choices.forEach((choice, at) => choice.setAttribute("aria-pressed", at === chosen));
  }
  const show = chosen => (choose(chosen), redraw());
  const choices = job.findings.slice(0, list.length).map((_, at) => button(`Finding ${at + 1}`, () => show(at)));
  const zoomer = (text, factor) => button(text, () => (zoom(factor), redraw()));
  choose(0);
  const help = note("Drag to pan. After a click on it, the wheel zooms. Empty space is time outside traced calls.");
  const controls = element("div", { class: "bar" }, choices, zoomer("Zoom in", 1 / 2), zoomer("Zoom out", 2));
  return { nodes: [controls, ...nodes, help], open: chosen => (show(chosen), canvas.focus()) };
}
