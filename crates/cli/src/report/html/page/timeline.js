// The timeline around a finding, and the same stretch as the replay of its fix has it.

/** @typedef {ReturnType<typeof unpack>} Slice */
/** @typedef {{ label: string, rank: number, isBlamed: boolean, slices: Slice[] }} Line */

/** @param {PackedSlice} packed */
function unpack([kind, start, length, name, site, waiting, waitedFor, peer, size]) {
  const { names } = job.timelines;
  return { kind, start, end: start + length, name: names[name], site: names[site], waiting, waitedFor, peer, size };
}

/**
 * Gives slices that overlap lines of their own.
 * @param {Lane[]} lanes
 * @param {number[]} blamed
 * @returns {Line[]}
 */
function linesOf(lanes, blamed) {
  const DEEPEST = 3;
  return lanes.flatMap(({ rank, kind, slices }, place) => {
    /** @type {Slice[][]} */
    const lines = [];
    for (const slice of slices.map(unpack)) {
      const free = lines.find((line) => line[line.length - 1].end <= slice.start);
      if (free) free.push(slice);
      else if (lines.length < DEEPEST) lines.push([slice]);
      else if (kind !== "regions") lines[DEEPEST - 1].push(slice);
    }
    const isFirst = lanes[place - 1]?.rank !== rank;
    const label = `rank ${rank}${kind === "calls" ? "" : ` ${kind}`}`;
    return lines.map((line, depth) => ({
      label: depth ? "" : label,
      rank,
      isBlamed: !depth && isFirst && blamed.includes(rank),
      slices: line,
    }));
  });
}

/** @type {(rank: number, slice: Slice) => string} */
function describeSlice(rank, { kind, start, end, name, site, waiting, waitedFor, peer, size }) {
  const [time, call] = [duration(end - start), site && site !== "?" ? `${name} in ${site}` : name];
  const data = [peer !== null && `peer ${peer}`, size > 0 && bytes(size)].filter(Boolean).join(", ");
  const wait = `waited ${duration(waiting)}${waitedFor === null ? "" : ` for rank ${waitedFor}`}`;
  const transfer = `transfer ${duration(Math.max(0, end - start - waiting))}`;
  const lines = {
    work: [`work for ${time}`, name && `before ${call}`],
    exchange: [call, data, waiting > 0 ? `${wait}, then ${transfer}` : transfer],
    call: [call, data, time],
    polls: [call, `polled in vain for ${time}`],
    unended: [call, data, `had not returned after ${time}`],
    region: [`region ${name}`, time],
    kernel: [name, time],
  };
  return `Rank ${rank}: ${lines[kind].filter(Boolean).join("\n")}`;
}

/** @param {Pen} pen */
function hatching(pen) {
  const tile = element("canvas", { width: "8", height: "8" });
  const own = tile.getContext("2d");
  if (own) Object.assign(own, { strokeStyle: colour("waiting"), lineWidth: 3, globalAlpha: 0.5 });
  own?.stroke(new Path2D("M-2,2 l4,-4 M0,8 l8,-8 M6,10 l4,-4"));
  return pen.createPattern(tile, "repeat") ?? colour("waiting");
}

/** @param {string} label */
function timelineChart(label) {
  const [PITCH, SHORTEST] = [22, 100];
  /** @type {Line[]} */
  let lines = [];
  let [origin, whole, from, span] = [0, 1, 0, 1];
  /** @type {{ line: number, slice: Slice } | null} */
  let cursor = null;

  /** @type {() => number} */
  const margin = () => Math.min(130, canvas.clientWidth / 3);
  const room = () => canvas.clientWidth - margin();
  /** @param {number} x */
  const timeAt = (x) => from + ((x - margin()) / room()) * span;
  /** @type {(start: number, length: number) => void} */
  function view(start, length) {
    span = clamp(length, Math.min(SHORTEST, whole), whole);
    from = clamp(start, 0, whole - span);
  }
  /** @type {(factor: number, x?: number) => void} */
  function zoom(factor, x) {
    const around = x === undefined ? clamp(cursor?.slice.start ?? from + span / 2, from, from + span) : timeAt(x);
    const length = clamp(span * factor, SHORTEST, whole);
    view(around - ((around - from) * length) / span, length);
  }
  /** @type {(slices: Slice[], time: number) => { slice: Slice, away: number } | undefined} */
  const nearest = (slices, time) =>
    slices
      .map((slice) => ({ slice, away: Math.max(slice.start - time, time - slice.end) }))
      .sort((a, b) => a.away - b.away)[0];

  /** @type {{ canvas: HTMLCanvasElement, redraw: () => void }} */
  const { canvas, redraw } = chart({
    label,
    height: () => lines.length * PITCH + AXIS_HEIGHT,
    draw(pen, width, height) {
      const left = margin();
      /** @type {(start: number, end: number, line: number) => Box} */
      function box(start, end, line) {
        const [first, last] = [start, end].map((time) =>
          clamp(left + ((time - from) / span) * (width - left), left, width),
        );
        return [first, line * PITCH, Math.max(1, last - first - 0.5), PITCH - 3];
      }
      const [waiting, stripes] = [colour("waiting"), hatching(pen)];
      const shades = {
        work: colour("work"),
        exchange: colour("transfer"),
        call: colour("call"),
        polls: stripes,
        unended: stripes,
        region: colour("region"),
        kernel: colour("kernel"),
      };
      lines.forEach(({ label: name, isBlamed, slices }, line) => {
        const y = line * PITCH + PITCH / 2 - 1;
        if (!slices.length) write(pen, name, 0, y, "left", "ink");
        else if (isBlamed) write(pen, `${name} ${BLAME_MARK}`, left - 4, y, "right", "ink");
        else write(pen, name, left - 18, y, "right");
        for (const slice of slices.filter(({ start, end }) => end >= from && start <= from + span)) {
          const all = box(slice.start, slice.end, line);
          fill(pen, shades[slice.kind], all);
          const released = slice.start + slice.waiting;
          if (released > Math.max(from, slice.start)) fill(pen, waiting, box(slice.start, released, line));
          const isDark = ["exchange", "call"].includes(slice.kind);
          writeIfRoom(pen, slice.kind === "work" ? "work" : slice.name, all, isDark ? "page" : "ink");
        }
      });
      writeAxis(
        pen,
        [`${((origin + from) / 1e9).toFixed(6)} s`, `+${duration(span / 2)}`, `+${duration(span)}`],
        left,
        width,
        height,
      );
      if (!cursor) return null;
      const { line, slice } = cursor;
      return { text: describeSlice(lines[line].rank, slice), box: box(slice.start, slice.end, line) };
    },
    point(x, y) {
      const [line, time, pixel] = [Math.floor(y / PITCH), timeAt(x), span / room()];
      const slices = x < margin() ? [] : (lines[line]?.slices ?? []);
      // A call that is a pixel wide must be easier to hit than the work around it.
      const call = nearest(
        slices.filter(({ kind }) => kind !== "work"),
        time,
      );
      const hit =
        call && call.away <= 2 * pixel ? call.slice : slices.find(({ start, end }) => start <= time && time < end);
      cursor = hit ? { line, slice: hit } : null;
    },
    step(across, down) {
      const filled = lines.flatMap(({ slices }, line) => (slices.length ? [line] : []));
      const line = filled[clamp(cursor ? filled.indexOf(cursor.line) + down : 0, 0, filled.length - 1)];
      const { slices } = lines[line];
      const middle = cursor ? (cursor.slice.start + cursor.slice.end) / 2 : from + span / 2;
      const slice = cursor && across ? slices[slices.indexOf(cursor.slice) + across] : nearest(slices, middle)?.slice;
      if (!slice) return;
      cursor = { line, slice };
      if (slice.end < from || slice.start > from + span) view(slice.start - span / 2, span);
    },
    zoom,
    pan: (pixels) => view(from + (pixels / room()) * span, span),
  });

  /** @type {(timeline: Timeline, shown: Line[], focus: number) => void} */
  function show({ start_ns, length_ns }, shown, focus) {
    [origin, whole, lines, cursor] = [start_ns, length_ns, shown, null];
    view(focus - whole / 4, whole / 2);
    redraw();
  }
  const zoomButtons = Object.entries({ "Zoom in": 0.5, "Zoom out": 2 }).map(([text, factor]) =>
    button(text, () => {
      zoom(factor);
      redraw();
    }),
  );
  return { canvas, zoomButtons, show };
}

/** @param {Line[]} lines */
function timelineLegend(lines) {
  const kinds = new Set(lines.flatMap(({ slices }) => slices.map(({ kind }) => kind)));
  return [
    key("work", "work"),
    key("waiting for a partner", "waiting"),
    key("transfer", "transfer"),
    kinds.has("call") && key("other call", "call"),
    (kinds.has("polls") || kinds.has("unended")) && key("polling in vain, or never returned", "stripes"),
    kinds.has("kernel") && key("kernel", "kernel"),
    kinds.has("region") && key("region", "region"),
    lines.some(({ isBlamed }) => isBlamed) && blameKey(),
  ];
}

/** @param {Timeline} timeline */
function whoIsDrawn({ ranks, all_ranks, lanes }) {
  const thinned = lanes.some((lane) => lane.is_thinned) ? " Crowded lanes show only their longest slices." : "";
  if (ranks.length === all_ranks) return `All ranks are drawn.${thinned}`;
  return `${ranks.length} of ${count(all_ranks)} ranks are drawn: any that are named, and those that waited most just then.${thinned}`;
}

/**
 * @typedef {object} TimelineView
 * @property {Line[]} lines
 * @property {number} focus
 * @property {string} caption
 */

/** @type {(list: Timeline[], label: string, viewOf: (timeline: Timeline) => TimelineView) => { nodes: Content, open: (finding: number) => void }} */
function timelines(list, label, viewOf) {
  const { canvas, zoomButtons, show } = timelineChart(`${label} The arrow keys read it out. Plus and minus zoom.`);
  const [legend, caption] = [element("div"), note("")];
  const { buttons, choose } = choices(
    list.map(({ title }) => title),
    (place) => {
      const view = viewOf(list[place]);
      legend.replaceChildren(bar(timelineLegend(view.lines)));
      caption.textContent = view.caption;
      show(list[place], view.lines, view.focus);
    },
  );
  choose(0);
  return {
    nodes: [
      bar(buttons, zoomButtons),
      caption,
      legend,
      canvas,
      note("Drag or swipe sideways to pan. Ctrl and the wheel zoom."),
    ],
    open(finding) {
      choose(list.findIndex((it) => it.finding === finding));
      canvas.focus({ preventScroll: true });
    },
  };
}

/** @param {Timeline[]} list */
const realTimelines = (list) =>
  timelines(list, "A timeline.", (it) => ({
    lines: linesOf(it.lanes, it.blamed),
    focus: it.focus_ns,
    caption: `${it.title}, from ${duration(it.start_ns)} on. ${whoIsDrawn(it)}`,
  }));

/** @param {Timeline[]} list */
const replays = (list) =>
  timelines(list, "The real run above its replay.", ({ title, replay, blamed }) => {
    const { real = [], replayed = [], run_ns = 0, saving_ns = 0 } = replay ?? {};
    /** @type {(label: string) => Line} */
    const heading = (label) => ({ label, rank: 0, isBlamed: false, slices: [] });
    return {
      lines: [heading("As it ran"), ...linesOf(real, blamed), heading("With the fix"), ...linesOf(replayed, [])],
      focus: 0,
      caption: `${title}. With its fix, the run would take ${duration(run_ns - saving_ns)} in place of ${duration(run_ns)}. Both halves show the same exchanges.`,
    };
  });
