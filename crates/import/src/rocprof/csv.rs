//! rocprofv3's CSV files, one for each kind of record. Columns vary by release, so they go by name.

use super::number::unformatted;
use super::{HostSpan, blocks};
use crate::input::{self, Content};
use crate::json::CutOff;
use crate::names::Namer;
use crate::process::{NO_COPY_SIZES, Process, Tool};
use crate::vocabulary;
use anyhow::{Context, Result, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use rankscope_format::activity::{CopyKind, Counted, Kernel, MemoryCopy};
use rankscope_format::time::LocalTime;
use rustc_hash::FxHashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A spreadsheet may put a title or `sep=;` above the header.
const MOST_LINES_ABOVE: usize = 10;
/// How rocprofv3 ends the names of one process's files.
const ENDINGS: [&str; 7] =
    ["kernel_trace", "memory_copy_trace", "counter_collection", "hip_", "hsa_", "marker_", "rccl_"];

/// Each kind of file has some of these.
const NAME_COLUMNS: [&str; 4] = ["kernel_name", "counter_name", "direction", "function"];
/// Any other row that is no record is left out with a warning.
const TOTALS: [&str; 5] = ["total", "totals", "subtotal", "sum", "average"];

pub struct Header {
    offset: usize,
    lines_above: usize,
    delimiter: u8,
    add: fn(&Row, &mut Process, &mut Namer) -> Result<()>,
}

struct Row<'a> {
    record: &'a StringRecord,
    /// By name, in lower case.
    columns: &'a FxHashMap<String, usize>,
}

pub fn find_header(head: &[u8]) -> Option<Header> {
    let mut offset = 0;
    head.split(|byte| b"\r\n".contains(byte)).take(2 * MOST_LINES_ABOVE).find_map(|line| {
        let (start, text) = (offset, String::from_utf8_lossy(line).to_lowercase());
        offset += line.len() + 1;
        let delimiter = [b',', b';', b'\t', b'|']
            .into_iter()
            .max_by_key(|it| line.iter().filter(|&byte| byte == it).count())?;
        let has = |name| {
            text.split(delimiter as char).any(|column| column.trim_matches(['"', ' ']) == name)
        };
        let add = match (has("correlation_id"), has("start_timestamp")) {
            (true, _) if has("counter_value") => counter,
            (true, true) if has("kernel_name") => kernel,
            (true, true) if has("direction") => copy,
            (true, true) if has("function") => host_span,
            _ => return None,
        };
        let lines_above = head[..start].iter().filter(|&&byte| byte == b'\n').count();
        Some(Header { offset: start, lines_above, delimiter, add })
    })
}

pub fn read(content: Content, path: &Path, names: &mut Namer) -> Result<Vec<Process>> {
    let (head, mut content) = input::peek(content)?;
    let header = find_header(&head).context("it has no header")?;
    io::copy(&mut content.by_ref().take(header.offset as u64), &mut io::sink())?;
    let mut reader = ReaderBuilder::new()
        .delimiter(header.delimiter)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(Lines { content, is_inside_one: false, is_cut_off: false });
    let titles = reader.headers()?.clone();
    let columns = FxHashMap::from_iter(titles.iter().map(str::to_lowercase).zip(0..));
    let width = titles.len() - titles.iter().rev().take_while(|title| title.is_empty()).count();

    let mut process = Process { bundle: bundle(path), ..Process::new(Tool::Rocprof, path) };
    let (mut record, mut remarks) = (StringRecord::new(), Vec::new());
    while reader.read_record(&mut record)? {
        if record.iter().all(str::is_empty) || record == titles {
            continue;
        }
        let row = Row { record: &record, columns: &columns };
        let line = record.position().map_or(0, |it| it.line()) + header.lines_above as u64;
        // The reader looks no further than it must, so it meets the end only in the last row.
        let may_be_cut = reader.get_ref().is_cut_off && !process.is_empty();
        let outcome = match row.label(width) {
            Some(label) if is_total(label) => continue,
            Some(label) if !(may_be_cut && is_kind_or_id(label)) => {
                remarks.push(line);
                continue;
            }
            _ if record.len() < width => {
                Err(anyhow::anyhow!("it has {} of the {width} columns", record.len()))
            }
            _ => (header.add)(&row, &mut process, names),
        };
        match outcome {
            Ok(()) => process.pid = process.pid.or(row.number("process_id").ok().flatten()),
            Err(error) if may_be_cut && !error.is::<Rounded>() => process.note(CutOff),
            Err(error) => return Err(error.context(format!("line {line}"))),
        }
    }
    if let Some(first) = remarks.first() {
        let has_records = !process.is_empty();
        ensure!(has_records, "line {first} is no record of rocprofv3, and nor is any other");
        let (file, count) = (path.display(), remarks.len());
        process.note(format!(
            "lines of {file} that are no records, and left out: {count}, from line {first} on"
        ));
    }
    Ok(vec![process])
}

/// What rocprofv3 begins a record with, or the start of that.
fn is_kind_or_id(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

fn is_total(label: &str) -> bool {
    let mut words = label.split(|it: char| !it.is_alphabetic());
    words.any(|word| TOTALS.iter().any(|total| word.eq_ignore_ascii_case(total)))
}

/// Notices whether the content ends in the middle of a line.
struct Lines<'a> {
    content: Content<'a>,
    is_inside_one: bool,
    is_cut_off: bool,
}

impl Read for Lines<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.content.read(buffer)?;
        match buffer[..length].last() {
            Some(last) => self.is_inside_one = !b"\r\n".contains(last),
            None => self.is_cut_off = self.is_inside_one,
        }
        Ok(length)
    }
}

/// Some of the files name no process, so only the beginnings of their names join them.
fn bundle(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_string_lossy();
    let length = ENDINGS.iter().find_map(|ending| name.rfind(ending))?;
    Some(path.with_file_name(format!("{}*", &name[..length])))
}

#[derive(Debug, thiserror::Error)]
#[error("a spreadsheet has rounded the number {0}; import the file as rocprofv3 wrote it")]
struct Rounded(String);

impl Row<'_> {
    fn text(&self, column: &str) -> &str {
        self.columns.get(column).and_then(|&place| self.record.get(place)).unwrap_or_default()
    }

    /// The first text of a row that is no record, such as a total, whose sums may well be valid
    /// times. A record has a name, or else begins with a kind such as `MARKER_CORE_API`.
    fn label(&self, width: usize) -> Option<&str> {
        let mut filled = self.record.iter().filter(|cell| !cell.is_empty());
        let first = filled.next()?;
        let name = NAME_COLUMNS.iter().map(|it| self.text(it)).find(|name| !name.is_empty());
        let is_kind = first.contains('_') && is_kind_or_id(first);
        let is_label = |name| name == first && 1 + filled.count() < width;
        (!is_kind && name.is_none_or(is_label)).then_some(first)
    }

    /// None without such a column. An agent is `4` or `Agent 4`.
    fn number<T: std::str::FromStr>(&self, column: &str) -> Result<Option<T>> {
        let text = self.text(column);
        let digits = match text.rsplit_once(' ') {
            Some((word, digits)) if word.chars().all(char::is_alphabetic) => digits,
            _ => text,
        };
        match digits.parse().or_else(|_| unformatted(digits).parse()) {
            Ok(number) => Ok(Some(number)),
            Err(_) if !self.columns.contains_key(column) => Ok(None),
            Err(_) if text.contains("E+") || text.contains("e+") => bail!(Rounded(text.into())),
            Err(_) => bail!(
                "its {column} is {text:?}, which is not a plain number; import the file as rocprofv3 wrote it"
            ),
        }
    }

    /// From the first of these columns that there is.
    fn any<T: std::str::FromStr + Default>(&self, columns: &[&str]) -> Result<T> {
        let first = columns.iter().find_map(|column| self.number(column).transpose());
        first.unwrap_or(Ok(T::default()))
    }

    fn start_and_duration(&self) -> Result<(LocalTime, u64)> {
        let (start, end): (u64, u64) =
            (self.any(&["start_timestamp"])?, self.any(&["end_timestamp"])?);
        Ok((LocalTime(start), end.checked_sub(start).context("it ends before it starts")?))
    }

    fn axes(&self, [x, y, z]: [&str; 3]) -> Result<[u32; 3]> {
        Ok([self.any(&[x])?, self.any(&[y])?, self.any(&[z])?])
    }
}

fn kernel(row: &Row, process: &mut Process, names: &mut Namer) -> Result<()> {
    let (start, duration) = row.start_and_duration()?;
    let block = row.axes(["workgroup_size_x", "workgroup_size_y", "workgroup_size_z"])?;
    process.kernels.push(Kernel {
        start,
        duration,
        correlation: row.any(&["correlation_id"])?,
        name: names.id(row.text("kernel_name")),
        device: row.any(&["agent_id"])?,
        stream: row.any(&["stream_id", "queue_id"])?,
        grid: blocks(row.axes(["grid_size_x", "grid_size_y", "grid_size_z"])?, block),
        block,
        registers: row.any(&["vgpr_count"])?,
        shared_memory: row.any(&["lds_block_size", "group_segment_size"])?,
        ..Kernel::default()
    });
    Ok(())
}

fn copy(row: &Row, process: &mut Process, _: &mut Namer) -> Result<()> {
    let ((start, duration), kind) =
        (row.start_and_duration()?, vocabulary::copy_kind(row.text("direction")));
    let bytes = row.number("bytes")?;
    if bytes.is_none() {
        process.note(NO_COPY_SIZES);
    }
    let gpu =
        if kind == CopyKind::HostToDevice { "destination_agent_id" } else { "source_agent_id" };
    process.copies.push(MemoryCopy {
        start,
        duration,
        correlation: row.any(&["correlation_id"])?,
        kind,
        device: row.any(&[gpu])?,
        stream: row.any(&["stream_id"])?,
        graph: 0,
        bytes: bytes.unwrap_or(0),
    });
    Ok(())
}

fn host_span(row: &Row, process: &mut Process, names: &mut Namer) -> Result<()> {
    let ((start, duration), domain, name) =
        (row.start_and_duration()?, row.text("domain"), row.text("function"));
    let (thread, correlation) = (row.any(&["thread_id"])?, row.any(&["correlation_id"])?);
    HostSpan { domain, name, thread, correlation, during: start.0..(start + duration).0 }
        .add_to(process, names);
    Ok(())
}

fn counter(row: &Row, process: &mut Process, names: &mut Namer) -> Result<()> {
    let counted = Counted {
        dispatch: row.any(&["dispatch_id"])?,
        correlation: row.any(&["correlation_id"])?,
        counter: names.id(row.text("counter_name")),
        kernel: names.id(row.text("kernel_name")),
        device: row.any(&["agent_id"])?,
        ..Counted::default()
    };
    process.count(row.any(&["end_timestamp"])?, counted, row.any(&["counter_value"])?);
    Ok(())
}
