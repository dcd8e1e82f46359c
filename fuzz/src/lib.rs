//! A folder as one string of bytes, which a fuzzer or a test can change at will.

#![forbid(unsafe_code)]

pub mod hostile;

use fastrand::Rng;
use memchr::memmem;
use std::path::Path;
use std::{fs, io};

/// Comes before each file's name, which a newline ends.
const SEPARATOR: &[u8] = b"\n#FILE ";
const MOST_FILES: usize = 24;

/// A file, or those that lie directly in a folder.
pub fn pack(path: &Path) -> io::Result<Vec<u8>> {
    let mut files = match path.read_dir() {
        Ok(entries) => Vec::from_iter(entries.flatten().map(|entry| entry.path())),
        Err(_) => vec![path.into()],
    };
    files.sort();
    let mut bundle = Vec::new();
    for file in files.iter().filter(|file| file.is_file()) {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        bundle.extend([SEPARATOR, name, b"\n", &fs::read(file)?].concat());
    }
    Ok(bundle)
}

/// Any bytes will do. A log's checksums are made good, or hardly a change would get past them.
pub fn unpack(bundle: &[u8], dir: &Path) -> io::Result<()> {
    let starts = Vec::from_iter(memmem::find_iter(bundle, SEPARATOR).take(MOST_FILES));
    for (&start, end) in starts.iter().zip(starts.iter().skip(1).copied().chain([bundle.len()])) {
        let mut parts = bundle[start + SEPARATOR.len()..end].splitn(2, |&byte| byte == b'\n');
        let is_plain = |byte: &&u8| byte.is_ascii_graphic() && **byte != b'/';
        let name = parts.next().unwrap_or_default().iter().filter(is_plain).take(100);
        let name = String::from_iter(name.map(|&byte| char::from(byte)));
        let mut content = parts.next().unwrap_or_default().to_vec();
        if name.ends_with(".log") {
            forge_checksums(&mut content);
        }
        if !name.trim_matches('.').is_empty() {
            fs::write(dir.join(name), content)?;
        }
    }
    Ok(())
}

/// Each block is taken to end where the next begins. See `format/src/log/block.rs`.
fn forge_checksums(log: &mut [u8]) {
    let starts = Vec::from_iter(memmem::find_iter(log, b"RSLG"));
    for (&start, end) in starts.iter().zip(starts.iter().skip(1).copied().chain([log.len()])) {
        if let Some(length) = (end - start).checked_sub(16) {
            log[start + 12..][..4].copy_from_slice(&(length as u32).to_le_bytes());
            let checksum = crc32fast::hash(&log[start + 8..end]);
            log[start + 4..][..4].copy_from_slice(&checksum.to_le_bytes());
        }
    }
}

/// A few of the changes that parsers like least.
pub fn damage(bundle: &[u8], seed: u64) -> Vec<u8> {
    const EXTREMES: [&[u8]; 6] = [
        b"-1",
        b"4294967295",
        b"18446744073709551615",
        b"e308",
        b"\xff\xff\xff\xff\x0f",
        b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    ];
    let (mut random, mut bytes) = (Rng::with_seed(seed), bundle.to_vec());
    for _ in 0..random.usize(1..6) {
        // Rings and databases are mostly zeroes.
        let places = std::iter::repeat_with(|| random.usize(..bytes.len())).take(100);
        let at = places.filter(|&at| bytes[at] != 0).last().unwrap_or(0);
        let piece = at..bytes.len().min(at + random.usize(1..40));
        match random.u8(..6) {
            0 => drop(bytes.splice(at..at, bytes[piece].to_vec())),
            1 => drop(bytes.drain(piece)),
            2 => drop(bytes.splice(at..=at, random.choice(EXTREMES).unwrap_or_default().to_vec())),
            3 => bytes[at] = random.u8(..),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}
