// Tables that sort by any column. A column is its heading, a row's value, and how to show that.

function sortable(columns, rows, all, first) {
  const FEW = 12, MORE = 100;
  let order = { by: first, isDescending: true }, shown = FEW;
  const isText = at => (columns[at][2] ? {} : { class: "text" });
  const body = element("tbody"), rest = element("span", { class: "faint" });
  const more = button("Show more", () => ((shown += MORE), fill()));
  const headings = columns.map(([heading, , show], at) => {
    const sort = () => {
      order = { by: at, isDescending: order.by === at ? !order.isDescending : Boolean(show) };
      fill();
    };
    return element("th", { scope: "col", ...isText(at) }, button(heading, sort));
  });

  function fill() {
    const value = columns[order.by][1], sign = order.isDescending ? -1 : 1;
    const sorted = [...rows].sort((a, b) => sign * (value(a) < value(b) ? -1 : value(a) > value(b)));
    const cells = row => columns.map(([, of, show = String], at) => element("td", isText(at), show(of(row), row)));
    body.replaceChildren(...sorted.slice(0, shown).map(row => element("tr", {}, cells(row))));
    const direction = order.isDescending ? "descending" : "ascending";
    headings.forEach((heading, at) => heading.setAttribute("aria-sort", at === order.by ? direction : "none"));
    more.hidden = shown >= rows.length;
    const kept = all > rows.length ? `. This page has the ${count(rows.length)} that took longest` : "";
    rest.textContent = all > shown ? `${count(Math.min(shown, rows.length))} of ${count(all)}${kept}.` : "";
  }

  fill();
  const table = element("table", {}, element("thead", {}, element("tr", {}, headings)), body);
  return [element("div", { class: "scroll" }, table), element("div", { class: "bar" }, more, rest)];
}

function timedTable({ rows, all }) {
  const columns = [
    ["Name", row => row.name],
    rows[0].where != null && ["Where", row => row.where],
    ["Count", row => row.count, count],
    rows[0].bytes != null && ["Bytes", row => row.bytes, bytes],
    ["Each", row => row.each, duration],
    ["Least on a rank", row => row.least, duration],
    ["Mean", row => row.mean, duration],
    ["Most", row => row.most, duration],
    ["On rank", row => row.on, String],
  ].filter(Boolean);
  return sortable(columns, rows, all, columns.length - 3);
}

function rankTable() {
  const parts = ["Compute", "Waiting", "Transfer", "Waiting it caused"];
  const columns = [
    ["Rank", row => parseInt(row.label), (_, row) => row.label],
    ["Host", row => row.host],
    ...parts.map((part, at) => [part, row => row.ns[at], duration]),
  ];
  return sortable(columns, job.time.rows, job.time.rows.length, columns.length - 1);
}
