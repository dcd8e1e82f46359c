//! Finds the files, tells their kinds from their content, and unpacks them.

use crate::{Progress, npkit, otf2, rocprof};
use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::memmem;
use rankscope_format::layout;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::PathBuf;
use walkdir::WalkDir;

const DEEPEST_FOLDER: usize = 8;
const MOST_FILES: usize = 1 << 22;
/// A file's kind must show within this many bytes.
const HEAD: u64 = 1 << 20;
/// Traces pack to a tenth or a fiftieth, and a file that is made to fill memory to a thousandth.
const MOST_UNPACKED_PER_BYTE: u64 = 300;
const ALWAYS_UNPACKED: u64 = 64 << 20;

pub type Content<'a> = Box<dyn Read + 'a>;

pub struct Input {
    pub path: PathBuf,
    pub bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Profile,
    FlightJson,
    FlightPickle,
    RocprofJson,
    RocprofCsv,
    Database,
    /// The file that names an archive.
    Otf2,
    /// The file that a rank's dump has exactly one of.
    Npkit,
}

/// Each file once, however many paths lead to it.
pub fn find(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let name = path.display();
        let metadata = fs::metadata(path).with_context(|| format!("cannot read {name}"))?;
        let is_stored = metadata.is_dir() || metadata.is_file();
        ensure!(is_stored, "{name} is a pipe or a device; save the trace to a file first");
        let walk = WalkDir::new(path).max_depth(DEEPEST_FOLDER).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| !layout::is_recording(entry.path())) {
            let path = entry?.into_path();
            // A link that leads nowhere is one more unrelated file.
            let Ok(metadata) = fs::metadata(&path) else { continue };
            if metadata.is_file() && seen.insert(fs::canonicalize(&path)?) {
                inputs.push(Input { path, bytes: metadata.len() });
            }
            ensure!(inputs.len() <= MOST_FILES, "over {MOST_FILES} files; name the traces' folder");
        }
    }
    Ok(inputs)
}

impl Input {
    /// Text comes as UTF-8. None for a file of no kind that we know.
    pub fn open<'a>(&self, progress: Progress<'a>) -> Result<Option<(Kind, Content<'a>)>> {
        let file = Metered { inner: File::open(&self.path)?, left: self.bytes, progress };
        if npkit::is_part(&self.path) {
            return Ok(npkit::is_anchor(&self.path).then(|| (Kind::Npkit, Box::new(file) as _)));
        }
        let (mut head, mut content) = peek(Box::new(file))?;
        let is_packed = head.starts_with(b"\x1f\x8b");
        if is_packed {
            let left = self.bytes.saturating_mul(MOST_UNPACKED_PER_BYTE).max(ALWAYS_UNPACKED);
            (head, content) =
                peek(Box::new(Unpacked { inner: MultiGzDecoder::new(content), left }))?;
        }
        if head.starts_with(b"SQLite format 3\0") {
            ensure!(!is_packed, "a database cannot be read while it is packed; gunzip it first");
            return Ok(Some((Kind::Database, content)));
        }
        if otf2::is_anchor(&head) {
            ensure!(
                !is_packed,
                "an OTF2 archive cannot be read while it is packed; gunzip it first"
            );
            return Ok(Some((Kind::Otf2, content)));
        }
        if head.starts_with(b"NVIDIA Tegra Profiler Report") {
            // Its export usually lies beside it.
            ensure!(
                self.path.with_extension("sqlite").exists(),
                "only Nsight Systems can read this; run `nsys export --type sqlite` on it, and import the result"
            );
            return Ok(None);
        }
        if let [0x80, 2..=5, ..] = head[..] {
            return Ok(is_flight_dump(&head).then_some((Kind::FlightPickle, content)));
        }
        let mut text = DecodeReaderBytesBuilder::new();
        text.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
        let (head, content) = peek(Box::new(text.build(content)))?;
        Ok(kind_of_text(&head).map(|kind| (kind, content)))
    }
}

fn kind_of_text(head: &[u8]) -> Option<Kind> {
    let has = |key: &str| memmem::find(head, format!("\"{key}\"").as_bytes()).is_some();
    match head.trim_ascii_start().first()? {
        b'{' if has("rocprofiler-sdk-tool") => Some(Kind::RocprofJson),
        b'{' | b'[' if ["traceEvents", "distributedInfo", "ph"].into_iter().any(has) => {
            Some(Kind::Profile)
        }
        b'{' => is_flight_dump(head).then_some(Kind::FlightJson),
        _ => rocprof::csv::find_header(head).map(|_| Kind::RocprofCsv),
    }
}

fn is_flight_dump(head: &[u8]) -> bool {
    let has = |word: &str| memmem::find(head, word.as_bytes()).is_some();
    has("profiling_name") || (has("pg_config") && (has("entries") || has("ranks")))
}

/// The first bytes, and a reader that still has them.
pub fn peek(mut content: Content) -> io::Result<(Vec<u8>, Content)> {
    let mut head = Vec::new();
    content.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(content))))
}

struct Metered<'a> {
    inner: File,
    left: u64,
    progress: Progress<'a>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        let counted = self.left.min(length as u64);
        self.left -= counted;
        (self.progress)(counted);
        Ok(length)
    }
}

impl Drop for Metered<'_> {
    fn drop(&mut self) {
        (self.progress)(self.left);
    }
}

struct Unpacked<R> {
    inner: R,
    left: u64,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = match self.inner.read(buffer) {
            // Each format's reader notices that its content is cut off.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            other => other?,
        };
        self.left = self.left.checked_sub(length as u64).ok_or_else(|| {
            io::Error::other(format!(
                "it unpacks to over {MOST_UNPACKED_PER_BYTE} times its size, which no trace does; if it is one, gunzip it first"
            ))
        })?;
        Ok(length)
    }
}
