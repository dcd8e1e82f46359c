// A canvas with a cursor, which the mouse, a finger and the keys move, and a tooltip at that cursor.

/** @typedef {CanvasRenderingContext2D} Pen */
/** @typedef {[x: number, y: number, width: number, height: number]} Box */
/** @typedef {{ text: string, box: Box }} Pointed */

const AXIS_HEIGHT = 20;
/** A press that moves less than this many pixels is a click. */
const CLICK_SLACK = 4;

/** @type {Record<string, [across: number, down: number] | undefined>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/** @type {(() => void)[]} */
const redraws = [];

const tooltip = element("div", { id: "tooltip", role: "status" });
const hideTooltip = () => tooltip.replaceChildren();
addEventListener("scroll", () => document.activeElement instanceof HTMLCanvasElement || hideTooltip());

/** @type {(text: string, x: number, y: number) => void} */
function showTooltip(text, x, y) {
  const GAP = 14;
  tooltip.textContent = text;
  tooltip.style.left = "0";
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const top = y + GAP + height > innerHeight ? y - GAP - height : y + GAP;
  tooltip.style.left = `${clamp(x + GAP, 0, document.documentElement.clientWidth - width)}px`;
  tooltip.style.top = `${clamp(top, 0, innerHeight - height)}px`;
}

/**
 * @typedef {object} ChartParts
 * @property {string} label What it shows, for a screen reader.
 * @property {(width: number) => number} height
 * @property {(pen: Pen, width: number, height: number) => Pointed | null} draw Returns what is under the cursor.
 * @property {(x: number, y: number) => void} point Moves the cursor to what is there, or to nothing.
 * @property {(across: number, down: number) => void} step Moves the cursor by an arrow key.
 * @property {(factor: number, x?: number) => void} [zoom] A factor below 1 shows less.
 * @property {(pixels: number) => void} [pan]
 * @property {() => void} [click]
 */

/** @param {ChartParts} parts */
function chart({ label, height, draw, point, step, zoom, pan, click }) {
  const canvas = element("canvas", { tabindex: "0", role: "img", "aria-label": label });
  /** @type {{ from: number, last: number, isDrag: boolean } | null} */
  let press = null;

  function redraw() {
    const width = canvas.clientWidth;
    const pen = canvas.getContext("2d");
    // In a frame that is collapsed, the margins would leave less than no room.
    if (width < 160 || !pen) return null;
    const tall = height(width);
    canvas.style.height = `${tall}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, tall * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
    const selection = draw(pen, width, tall);
    Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 1.5 });
    if (selection) pen.strokeRect(...selection.box);
    return selection;
  }

  /** @param {MouseEvent} event */
  function follow({ offsetX, offsetY, clientX, clientY }) {
    point(offsetX, offsetY);
    const selection = redraw();
    if (selection) showTooltip(selection.text, clientX, clientY);
    else hideTooltip();
  }

  canvas.onpointerdown = (event) => {
    press = { from: event.clientX, last: event.clientX, isDrag: false };
    // So that a drag goes on beyond the canvas.
    canvas.setPointerCapture(event.pointerId);
    follow(event);
  };
  canvas.onpointermove = (event) => {
    if (!press || !pan) return follow(event);
    press.isDrag ||= Math.abs(event.clientX - press.from) >= CLICK_SLACK;
    if (!press.isDrag) return;
    pan(press.last - event.clientX);
    press.last = event.clientX;
    hideTooltip();
    redraw();
  };
  canvas.onpointerup = (event) => {
    if (press && !press.isDrag) {
      click?.();
      follow(event);
    }
    press = null;
  };
  canvas.onpointercancel = () => {
    press = null;
    hideTooltip();
  };
  canvas.onpointerleave = (event) => event.pointerType === "touch" || hideTooltip();
  // A tap on another chart shows its tooltip before this one loses the focus.
  canvas.onblur = (event) => event.relatedTarget instanceof HTMLCanvasElement || hideTooltip();

  // The plain wheel always scrolls the page. A pinch on a touchpad comes as the wheel with Ctrl.
  canvas.onwheel = (event) => {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey && zoom) zoom(event.deltaY > 0 ? 1.25 : 0.8, event.offsetX);
    else if (isSideways && pan) pan(event.deltaX);
    else return hideTooltip();
    event.preventDefault();
    follow(event);
  };

  canvas.onkeydown = (event) => {
    const arrow = ARROWS[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (arrow) step(...arrow);
    else if (zoom && ["+", "=", "-"].includes(event.key)) zoom(event.key === "-" ? 2 : 0.5);
    else if (click && event.key === "Enter") click();
    else return;
    event.preventDefault();
    const [selection, { left, top }] = [redraw(), canvas.getBoundingClientRect()];
    if (!selection) return hideTooltip();
    const [x, y, , tall] = selection.box;
    showTooltip(selection.text, left + x, top + y + tall);
  };

  redraws.push(redraw);
  return { canvas, redraw };
}

/**
 * @param {Pen} pen
 * @param {string} text
 * @param {number} x
 * @param {number} y
 * @param {CanvasTextAlign} align
 */
function write(pen, text, x, y, align = "left", shade = "faint") {
  Object.assign(pen, { textAlign: align, fillStyle: colour(shade) });
  pen.fillText(text, x, y);
}

/** @type {(pen: Pen, shade: string | CanvasPattern, box: Box) => void} */
function fill(pen, shade, box) {
  pen.fillStyle = shade;
  pen.fillRect(...box);
}

/** @type {(pen: Pen, text: string, box: Box, shade: string) => void} */
function writeIfRoom(pen, text, [x, y, width, height], shade) {
  if (width > 30 && pen.measureText(text).width < width - 6) write(pen, text, x + 3, y + height / 2, "left", shade);
}

/** @type {(pen: Pen, texts: string[], left: number, right: number, height: number) => void} */
function writeAxis(pen, [first, middle, last], left, right, height) {
  const y = height - AXIS_HEIGHT / 2 + 2;
  write(pen, first, left, y);
  if (right - left > 280) write(pen, middle, (left + right) / 2, y, "center");
  write(pen, last, right, y, "right");
}
