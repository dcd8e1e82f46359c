// The terminal's tables. They sort by any column.

/** @type {Map<string, number>} */
const UNITS = new Map([
  ...TIME_UNITS.map((unit, power) => /** @type {[string, number]} */ ([unit, 1000 ** power])),
  ...BYTE_UNITS.map((unit, power) => /** @type {[string, number]} */ ([unit, 1024 ** power])),
  ["h", 3600e9],
]);

/**
 * The size of a figure such as `4,000`, `1.20 ms` or `>8.00 KiB`. One that is not known comes last.
 * @param {string} text
 */
function magnitude(text) {
  const [, digits = "", unit = ""] = text.match(/(-?[\d.,]+(?:e-?\d+)?) ?([A-Za-z]*)/) ?? [];
  return digits ? parseFloat(digits.replaceAll(",", "")) * (UNITS.get(unit) ?? 1) : -Number.MAX_VALUE;
}

/** @param {Table} table */
function sortable({ note: explanation, headings, rows, left_out }) {
  const FEW = 8;
  let order = { by: -1, isDescending: true };
  let isWhole = rows.length <= FEW;
  /** @param {number} column */
  const isText = (column) => headings[column].startsWith("<");
  /** @type {(column: number) => Record<string, string>} */
  const style = (column) => (isText(column) ? { class: "text" } : {});

  const body = element("tbody");
  const cells = headings.map((heading, column) => {
    const sort = button(heading.replace("<", ""), () => {
      order = { by: column, isDescending: order.by === column ? !order.isDescending : !isText(column) };
      update();
    });
    return element("th", { scope: "col", ...style(column) }, heading !== "<" && sort);
  });
  const more = button(`Show all ${count(rows.length)}`, () => {
    isWhole = true;
    update();
  });

  /** @type {(a: string[], b: string[]) => number} */
  function compare(a, b) {
    const [one, other] = (order.isDescending ? [b, a] : [a, b]).map((row) => row[order.by]);
    return isText(order.by) ? one.localeCompare(other) : magnitude(one) - magnitude(other);
  }

  function update() {
    const sorted = order.by < 0 ? rows : [...rows].sort(compare);
    const lines = (isWhole ? sorted : sorted.slice(0, FEW)).map((row) =>
      element(
        "tr",
        {},
        row.map((text, column) => element("td", style(column), text)),
      ),
    );
    body.replaceChildren(...lines);
    const direction = order.isDescending ? "descending" : "ascending";
    cells.forEach((cell, column) => cell.setAttribute("aria-sort", column === order.by ? direction : "none"));
    more.hidden = isWhole;
  }

  update();
  const table = element("table", {}, element("thead", {}, element("tr", {}, cells)), body);
  const rest = left_out > 0 && note(`The report's JSON has ${count(left_out)} more.`);
  return [explanation && note(explanation), element("div", { class: "scroll" }, table), bar(more, rest)];
}
