// Puts the page together. A part for which the job has nothing is left out.

const navigation = element("nav");

/** @type {(title: string, content: Content) => Content} */
function section(title, content) {
  if (!content) return null;
  const id = title.toLowerCase().replace(/[^a-z]+/g, "-");
  navigation.append(element("a", { href: `#${id}` }, title));
  return element("section", { id }, element("h2", {}, title), content);
}

/** @param {Content[]} halves */
const pair = (...halves) => element("div", { class: "pair" }, halves);

const withLanes = job.timelines.list.filter(({ lanes }) => lanes.length);
const withReplays = job.timelines.list.filter(({ replay }) => replay);
const timelineView = withLanes.length ? realTimelines(withLanes) : null;
const replayView = withReplays.length ? replays(withReplays) : null;

/**
 * A link and not a button, so that the browser's Back returns to the finding.
 * @type {(title: string, list: Timeline[], view: typeof timelineView, finding: number) => Content}
 */
function jump(title, list, view, finding) {
  if (!list.some((it) => it.finding === finding)) return null;
  const link = element("a", { href: `#${title.toLowerCase()}` }, title);
  link.onclick = () => setTimeout(() => view?.open(finding));
  return link;
}

function findings() {
  /** @type {(kind: string, lines: string[], ...more: Content[]) => Content} */
  const card = (kind, lines, ...more) =>
    element(
      "div",
      { class: `card ${kind}` },
      lines.map((it) => element("p", {}, it)),
      more,
    );
  const cards = job.findings.map(([headline, ...rest], at) =>
    card(
      "finding",
      [`${at + 1}. ${headline}`, ...rest],
      bar(jump("Timeline", withLanes, timelineView, at), jump("Replay", withReplays, replayView, at)),
    ),
  );
  const rest = job.not_shown ? [`The report's JSON has ${count(job.not_shown)} more findings and warnings.`] : [];
  const remarks = [...job.remarks, ...job.warnings.map((warning) => `Warning: ${warning}.`), ...rest];
  const all = [job.stuck && card("verdict", job.stuck.text), ...cards, ...remarks.map((it) => card("calm", [it]))];
  return all.some(Boolean) && all;
}

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  themeSwitch.textContent = isDark ? "Light" : "Dark";
  redraws.forEach((redraw) => redraw());
}

const themeSwitch = button("", () => setTheme(document.documentElement.dataset.theme !== "dark"));
const header = element("header", {}, element("h1", {}, job.name), themeSwitch);
// The breakdown's bar says the same as the line on time.
const overview = job.overview.filter((line) => !(job.time && line.startsWith("Time: ")));
const main = element(
  "main",
  {},
  section("Findings", findings()),
  section("Who waits for whom", job.stuck?.edges.length ? waitForGraph(job.stuck) : null),
  pair(
    section("Time per rank", job.time && timePerRank(job.time)),
    section("Waiting over time", job.time && waitingOverTime(job.time)),
  ),
  section("Timeline", timelineView?.nodes),
  section("Replay", replayView?.nodes),
  section("Replicas", job.grid && replicas(job.grid)),
  section("Steps", job.steps.bars.length > 1 && stepTimes(job.steps)),
  section("Flame graph", job.flames.length > 0 && flameGraph(job.flames)),
  pair(
    section("Messages", job.matrix.cells.length > 0 && messages(job.matrix)),
    section("Bandwidth", job.bandwidth.length > 0 && bandwidth(job.bandwidth)),
  ),
  job.tables.map((table) => section(table.title, sortable(table))),
  section("Details", job.details.length > 0 && job.details.map((line) => element("p", {}, line))),
);

document.title = `${job.name} · rankscope`;
const summary = element(
  "div",
  {},
  element("p", {}, job.headline),
  job.time && job.breakdown && breakdown(job.breakdown),
  overview.map(note),
);
document.body.append(header, summary, navigation, main, tooltip);

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => setTheme(darkness.matches);
setTheme(darkness.matches);
new ResizeObserver(() => redraws.forEach((redraw) => redraw())).observe(header);
