// Elements, numbers and colours. Text goes into the page as text nodes only, never as markup.

/** @type {Job} */
const job = JSON.parse(document.getElementById("data")?.textContent ?? "");

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Content[]} children
 */
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  /** @param {Content} child */
  const add = (child) => (Array.isArray(child) ? child.forEach(add) : child && made.append(child));
  add(children);
  return made;
}

/** @type {(text: string, onclick: () => void) => HTMLButtonElement} */
const button = (text, onclick) => Object.assign(element("button", {}, text), { onclick });

/** @param {string} text */
const note = (text) => element("p", { class: "faint" }, text);

/** @param {Content[]} items */
const bar = (...items) => element("div", { class: "bar" }, items);

/**
 * Buttons of which one is pressed. A single choice needs none.
 * @param {string[]} titles
 * @param {(place: number) => void} onChoice
 */
function choices(titles, onChoice) {
  const buttons = titles.map((title, place) => button(title, () => choose(place)));
  /** @param {number} chosen */
  function choose(chosen) {
    buttons.forEach((it, place) => it.setAttribute("aria-pressed", String(place === chosen)));
    onChoice(chosen);
  }
  return { buttons: titles.length > 1 ? buttons : [], choose };
}

/** @type {(value: number, least: number, most: number) => number} */
const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

/** @param {number[]} values */
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);

/** @param {number[]} values */
const sum = (values) => values.reduce((all, value) => all + value, 0);

const TIME_UNITS = ["ns", "us", "ms", "s"];
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** @type {(value: number, units: string[], step: number) => string} */
function scaled(value, units, step) {
  let unit = 0;
  for (; unit + 1 < units.length && Math.round(value) >= step; unit++) value /= step;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${units[unit]}`;
}

/** @param {number} ns */
const duration = (ns) => scaled(ns, TIME_UNITS, 1000);

/** @param {number} size */
const bytes = (size) => scaled(size, BYTE_UNITS, 1024);

/** @param {number} perSecond */
const rate = (perSecond) => scaled(perSecond, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"], 1000);

/** @param {number} number */
const count = (number) => number.toLocaleString("en");

/** @type {(number: number, noun: string) => string} */
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(0)}%`;

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** From a share to a colour whose lightness alone tells it. */
function ramp() {
  const stops = ["low", "middle", "high"].map((name) =>
    [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16)),
  );
  const steps = Array.from({ length: 101 }, (_, step) => {
    const half = step < 50 ? 0 : 1;
    const along = step / 50 - half;
    return `rgb(${stops[half].map((from, at) => Math.round(from + (stops[half + 1][at] - from) * along))})`;
  });
  return (/** @type {number} */ share) => steps[Math.round(clamp(share, 0, 1) * 100)];
}

/**
 * An entry of a legend.
 * @param {string} text
 * @param {string} shade A class of swatch, or the name of a colour.
 */
function key(text, shade) {
  const swatch = element("span", { class: `swatch ${shade}`, style: `background-color: var(--${shade})` });
  return element("span", { class: "key" }, swatch, text);
}

const BLAME_MARK = "▶";
const blameKey = () => element("span", { class: "key" }, `${BLAME_MARK} held the others up`);
