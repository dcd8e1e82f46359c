// Elements, numbers and canvases. Text goes into the page as text nodes only, never as markup.

const job = JSON.parse(document.getElementById("data").textContent);
const FONT = "12px system-ui, sans-serif";

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter(child => child != null));
  return made;
}

const button = (text, onclick, attributes = {}) => element("button", { onclick, ...attributes }, text);
const note = text => element("p", { class: "faint" }, text);
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const largest = values => values.reduce((most, value) => Math.max(most, value), 0);

function scaled(value, units, step) {
  let unit = 0;
  while (unit + 1 < units.length && Math.round(value) >= step) [value, unit] = [value / step, unit + 1];
  return `${value.toFixed(unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

const duration = ns => scaled(ns, ["ns", "µs", "ms", "s"], 1000);
const bytes = size => scaled(size, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"], 1024);
const rate = perSecond => scaled(perSecond, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"], 1000);
const count = number => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = share => `${(100 * share).toFixed(0)}%`;

const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// From a share to a colour whose lightness alone tells it.
function ramp() {
  const channels = name => [1, 3, 5].map(at => parseInt(colour(name).slice(at, at + 2), 16));
  const stops = ["low", "middle", "high"].map(channels);
  const steps = Array.from({ length: 101 }, (_, step) => {
    const half = step < 50 ? 0 : 1, along = step / 50 - half;
    return `rgb(${stops[half].map((from, at) => Math.round(from + (stops[half + 1][at] - from) * along))})`;
  });
  return share => steps[Math.round(clamp(share, 0, 1) * 100)];
}

function key(text, background, width = 12) {
  const swatch = element("span", { class: "swatch", style: `background: ${background}; width: ${width}px` });
  return element("span", { class: "key" }, swatch, text);
}

const rampKey = text => key(text, "linear-gradient(to right, var(--low), var(--middle), var(--high))", 90);

const redraws = [];

// A canvas with a line of text below it. `point` and `press` move its cursor, and `press` returns
// whether it knew the key. `draw` returns the text for where the cursor is.
function chart({ label, height, draw, point, press }) {
  const canvas = element("canvas", { tabindex: 0, role: "img", "aria-label": label });
  const readout = element("p", { class: "readout", "aria-live": "polite" });
  const redraw = () => {
    // In a frame that is collapsed, the margins would leave less than no room.
    if (canvas.clientWidth < 60) return;
    const [width, tall, scale] = [canvas.clientWidth, height(canvas.clientWidth), devicePixelRatio];
    canvas.style.height = `${tall}px`;
    [canvas.width, canvas.height] = [width * scale, tall * scale];
    const pen = canvas.getContext("2d");
    pen.scale(scale, scale);
    Object.assign(pen, { font: FONT, textBaseline: "middle" });
    readout.textContent = draw(pen, width, tall) ?? "";
  };
  canvas.onpointermove = event => {
    point(event.offsetX, event.offsetY, event);
    redraw();
  };
  canvas.onkeydown = event => {
    if (event.ctrlKey || event.metaKey || event.altKey || !press(event.key)) return;
    event.preventDefault();
    redraw();
  };
  redraws.push(redraw);
  return { canvas, redraw, nodes: [canvas, readout] };
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function write(pen, text, x, y, align = "left", shade = "faint") {
  Object.assign(pen, { textAlign: align, fillStyle: colour(shade) });
  pen.fillText(text, x, y);
}

function outline(pen, x, y, width, height) {
  Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 1.5 });
  pen.strokeRect(x, y, width, height);
}
