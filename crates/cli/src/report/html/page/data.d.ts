// The data that the report embeds in the page. Times are nanoseconds.

interface Job {
  name: string;
  headline: string;
  overview: string[];
  details: string[];
  /** The lines of each, with its headline first. */
  findings: string[][];
  remarks: string[];
  warnings: string[];
  not_shown: number;
  stuck: WaitForGraph | null;
  /** In the order of `PARTS`. */
  breakdown: number[] | null;
  time: RankTimes | null;
  grid: Grid | null;
  steps: { is_sampled: boolean; bars: [step: number, time: number, rank: number][] };
  matrix: Matrix;
  flames: Flame[];
  timelines: { list: Timeline[]; names: string[] };
  bandwidth: { name: string; points: [bytes: number, rate: number, count: number][] }[];
  tables: Table[];
}

interface WaitForGraph {
  text: string[];
  nodes: { ranks: string; doing: string; is_culprit: boolean }[];
  edges: [from: number, to: number][];
}

interface RankTimes {
  start_ns: number;
  /** Of each column of `heat`. */
  width_ns: number;
  rows: RankRow[];
}

interface RankRow {
  rank: number;
  host: string;
  is_blamed: boolean;
  /** In the order of `PARTS`. */
  ns: number[];
  /** The percentage of each part of the run that it waited. */
  heat: number[];
}

interface Grid {
  part: string;
  all: number;
  replicas: { number: number; cells: [rank: number, compute: number][] }[];
}

interface Matrix {
  ranks: number;
  /** How many ranks share a row. */
  together: number;
  cells: [from: number, to: number, messages: number, bytes: number][];
}

interface Flame {
  title: string;
  time_ns: number;
  frames: FlameFrame[];
}

type FlameFrame = [depth: number, start: number, time: number, name: string];

interface Timeline {
  title: string;
  /** Its place among the findings. */
  finding: number | null;
  ranks: number[];
  all_ranks: number;
  blamed: number[];
  start_ns: number;
  length_ns: number;
  focus_ns: number;
  lanes: Lane[];
  replay: { real: Lane[]; replayed: Lane[]; run_ns: number; saving_ns: number } | null;
}

interface Lane {
  rank: number;
  kind: "regions" | "calls" | "kernels" | "NCCL";
  is_thinned: boolean;
  slices: PackedSlice[];
}

type SliceKind = "work" | "exchange" | "call" | "polls" | "unended" | "region" | "kernel";

/** Its name and its site are places in the list of names. */
type PackedSlice = [
  kind: SliceKind,
  start: number,
  length: number,
  name: number,
  site: number,
  waiting: number,
  waitedFor: number | null,
  peer: number | null,
  bytes: number,
];

interface Table {
  title: string;
  note: string;
  /** One that starts with `<` is over text. */
  headings: string[];
  rows: string[][];
  left_out: number;
}

/** What an element takes as its children. */
type Content = Node | string | null | undefined | false | Content[];
