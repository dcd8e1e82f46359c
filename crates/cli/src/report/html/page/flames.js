// Flame graphs of the sampled stacks. Callers are above their callees.

/** @param {Flame[]} flames */
function flameGraph(flames) {
  const PITCH = 19;
  let flame = flames[0];
  /** The part of the graph that fills the width. */
  let [from, span] = [0, flame.time_ns];
  /** @type {FlameFrame | undefined} */
  let cursor;

  /** @type {(depth: number, time: number) => FlameFrame | undefined} */
  const frameAt = (depth, time) => flame.frames.find((it) => it[0] === depth && it[1] <= time && time < it[1] + it[2]);
  const shownFrames = () => flame.frames.filter(([, start, time]) => start < from + span && start + time > from);

  /** @type {{ canvas: HTMLCanvasElement, redraw: () => void }} */
  const { canvas, redraw } = chart({
    label: "A flame graph. The arrow keys read it out, and Enter zooms in.",
    height: () => (largest(flame.frames.map(([depth]) => depth)) + 1) * PITCH,
    draw(pen, width) {
      /** @type {(frame: FlameFrame) => Box} */
      function box([depth, start, time]) {
        const [left, right] = [start, start + time].map((it) => clamp(((it - from) / span) * width, 0, width));
        return [left, depth * PITCH, Math.max(1, right - left - 1), PITCH - 1];
      }
      const shade = colour("work");
      for (const frame of shownFrames()) {
        fill(pen, shade, box(frame));
        writeIfRoom(pen, frame[3], box(frame), "ink");
      }
      if (!cursor) return null;
      const [, , time, name] = cursor;
      return { text: `${name}\n${duration(time)}, ${percent(time / flame.time_ns)} of the samples`, box: box(cursor) };
    },
    point(x, y) {
      cursor = frameAt(Math.floor(y / PITCH), from + (x / canvas.clientWidth) * span);
    },
    step(across, down) {
      const [depth, start] = cursor ?? [-down, from];
      const beside = shownFrames().filter((it) => it[0] === depth);
      const next = down || !cursor ? frameAt(depth + down, start) : beside[beside.indexOf(cursor) + across];
      cursor = next ?? cursor;
    },
    click() {
      if (cursor) [, from, span] = cursor;
    },
  });

  const { buttons, choose } = choices(
    flames.map(({ title }) => title),
    (place) => {
      [flame, cursor] = [flames[place], undefined];
      [from, span] = [0, flame.time_ns];
      redraw();
    },
  );
  choose(0);
  const showAll = button("Zoom out", () => choose(flames.indexOf(flame)));
  return [
    bar(buttons, showAll),
    canvas,
    note("A function's width is its share of the sampled time. Click one to zoom in on it."),
  ];
}
