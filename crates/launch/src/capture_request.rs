//! Leaves a request for a capture where the job's processes look for it.

use std::io::{self, Write};
use std::path::Path;

use rankscope_format::capture::{REQUEST_FILE, Request};
use tempfile::NamedTempFile;

/// Only this user can change the file, as the processes demand.
pub fn write(dir: &Path, request: &Request) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(dir)?;
    file.write_all(request.to_string().as_bytes())?;
    file.as_file().sync_data()?;
    Ok(file.persist(dir.join(REQUEST_FILE)).map(drop)?)
}
