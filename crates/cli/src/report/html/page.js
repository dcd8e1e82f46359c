// Puts the page together. A part for which the job has nothing is left out.

const links = [];

function section(title, isWanted, make) {
  if (!isWanted) return null;
  const id = title.toLowerCase().replaceAll(" ", "-");
  links.push(element("a", { href: `#${id}` }, title));
  return element("section", { id }, element("h2", {}, title), make());
}

function facts() {
  const { program, ranks, hosts, wall_ns, efficiency, world: [world, worlds] } = job;
  const parts = [program, `${counted(ranks, "rank")} on ${counted(hosts, "host")}`, wall_ns && duration(wall_ns)];
  if (worlds > 1) parts.push(`world ${world} of ${worlds}, counted from 0`);
  if (efficiency) {
    const [parallel, balance, communication] = [efficiency.parallel, efficiency.load_balance, efficiency.communication].map(percent);
    parts.push(`parallel efficiency ${parallel} (load balance ${balance} × communication ${communication})`);
  }
  return note(parts.filter(Boolean).join(" · "));
}

function findings(excerpts) {
  const card = (kind, ...content) => element("div", { class: `card ${kind}` }, content);
  const opener = at => (excerpts && at < job.excerpts.list.length ? button("Timeline", () => excerpts.open(at)) : null);
  const cards = job.findings.map(({ text }, at) => card("finding", text, opener(at)));
  if (job.stuck) cards.unshift(card("verdict", job.stuck.text.map(line => element("p", {}, line))));
  else if (job.conclusion) cards.push(card("calm", job.conclusion));
  if (!cards.length && job.ranks) cards.push(card("calm", "No exchange between ranks was recorded."));
  if (job.suspended) cards.push(card("calm", job.suspended));
  cards.push(...job.warnings.map(warning => card("calm", `Warning: ${warning}.`)));
  if (job.not_shown) cards.push(card("calm", `rankscope report has ${count(job.not_shown)} more findings and warnings.`));
  return cards;
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  themeSwitch.textContent = isDark ? "Light" : "Dark";
  redraws.forEach(redraw => redraw());
}

const themeSwitch = button("", () => setTheme(document.documentElement.dataset.theme !== "dark"));
const hasTimes = job.time?.rows.length > 0;
const excerpts = job.excerpts?.list.some(({ lanes }) => lanes.length) ? timeline() : null;
const pair = (...halves) => element("div", { class: "pair" }, halves);
const main = element("main", {},
  section("Findings", true, () => findings(excerpts)),
  section("Who waits for whom", job.stuck?.nodes.length, waitForGraph),
  pair(section("Time per rank", hasTimes, timePerRank), section("Waiting over time", hasTimes, heatMap)),
  job.stuck && hasTimes ? note("These two end where the job got stuck: they leave out the calls that never returned.") : null,
  job.work_is_unknown && hasTimes ? note("Not all waiting could be seen, so some of what these two show as compute may be waiting.") : null,
  job.suspended && hasTimes ? note("The clock of these two stands still while the job is suspended.") : null,
  section("Timeline", excerpts, () => excerpts.nodes),
  pair(section("Messages", job.matrix.cells.length, matrix), section("Bandwidth", job.bandwidth.length, bandwidth)),
  section("Ranks", hasTimes, rankTable),
  ["Calls", "Sites", "Regions", "Kernels"].map(title => {
    const table = job[title.toLowerCase()];
    return section(title, table.all, () => timedTable(table));
  }));

document.title = `${job.name} · rankscope`;
document.body.append(element("header", {}, element("h1", {}, job.name), themeSwitch), facts(), element("nav", {}, links), main);

const darkness = matchMedia("(prefers-color-scheme: dark)");
darkness.onchange = () => setTheme(darkness.matches);
setTheme(darkness.matches);
new ResizeObserver(() => redraws.forEach(redraw => redraw())).observe(document.querySelector("header"));
