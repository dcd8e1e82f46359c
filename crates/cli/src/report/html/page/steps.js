// The time of each step, on the rank that took longest for it.

/** @param {Job["steps"]} steps */
function stepTimes({ bars, is_sampled }) {
  const [LEFT, TALL] = [64, 140];
  const longest = largest(bars.map(([, time]) => time)) || 1;
  let cursor = -1;
  /** @type {(at: number, width: number) => Box} */
  function box(at, width) {
    const [pitch, tall] = [(width - LEFT) / bars.length, Math.max(1, (TALL * bars[at][1]) / longest)];
    return [LEFT + at * pitch, TALL - tall, pitch >= 4 ? pitch - 1 : pitch + 0.5, tall];
  }

  /** @type {{ canvas: HTMLCanvasElement }} */
  const { canvas } = chart({
    label: "The time of each step. The arrow keys read it out.",
    height: () => TALL + AXIS_HEIGHT,
    draw(pen, width, height) {
      const shade = colour("work");
      bars.forEach((_, at) => fill(pen, shade, box(at, width)));
      write(pen, duration(longest), LEFT - 6, 6, "right");
      write(pen, "0", LEFT - 6, TALL - 6, "right");
      const numbers = [0, bars.length >> 1, bars.length - 1].map((at) => `step ${count(bars[at][0])}`);
      writeAxis(pen, numbers, LEFT, width, height);
      if (!(cursor in bars)) return null;
      const [step, time, rank] = bars[cursor];
      return { text: `Step ${count(step)} took ${duration(time)} on rank ${rank}`, box: box(cursor, width) };
    },
    point(x) {
      cursor = Math.floor(((x - LEFT) / (canvas.clientWidth - LEFT)) * bars.length);
    },
    step(across) {
      cursor = clamp(cursor + across, 0, bars.length - 1);
    },
  });
  return [canvas, is_sampled && note("Each bar is the longest of several steps.")];
}
