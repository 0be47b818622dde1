//! Reads the input up to a limit, and writes the outputs so that an error loses no file.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tempfile::{Builder, NamedTempFile};

/// It leaves 128 bytes for each row of the longest trace.
const MAX_BYTES: u64 = 128 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let check = |len: u64| {
        ensure!(len <= MAX_BYTES, "the file is over {} MiB, which is the limit", MAX_BYTES >> 20);
        Ok(())
    };
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    check(file.metadata()?.len())?;
    // A pipe does not tell its length ahead.
    check(file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}

/// Fails if two of the paths, each given with its option, lead to one file.
pub fn check_distinct(paths: &[(&str, Option<&Path>)]) -> Result<()> {
    let mut seen: Vec<(&str, PathBuf)> = Vec::new();
    for &(option, path) in paths {
        let Some(path) = path.filter(|path| !is_stream(path)) else { continue };
        // A path that leads nowhere is reported when it is used.
        let Ok(file) = resolve(path) else { continue };
        for (earlier, other) in &seen {
            let path = path.display();
            ensure!(*other != file, "{earlier} and {option} are both {path}; choose another name");
        }
        seen.push((option, file));
    }
    Ok(())
}

/// Writes each file beside its place, and moves them there only when all are whole.
pub fn save(outputs: &[(&Path, Vec<u8>)]) -> Result<()> {
    let cannot_write = |path: &Path| format!("cannot write {}", path.display());
    let mut drafts = Vec::new();
    for (path, bytes) in outputs {
        if is_stream(path) {
            fs::write(path, bytes).with_context(|| cannot_write(path))?;
        } else {
            drafts.push((path, draft(path, bytes).with_context(|| cannot_write(path))?));
        }
    }
    for (path, (draft, place)) in drafts {
        draft.persist(place).with_context(|| cannot_write(path))?;
    }
    Ok(())
}

/// A temporary file that holds `bytes`, and the file that it is to replace.
fn draft(path: &Path, bytes: &[u8]) -> io::Result<(NamedTempFile, PathBuf)> {
    let place = resolve(path)?;
    // Renaming would replace a read-only file, and would fail on a directory only at the end.
    let old = place.exists().then(|| File::options().write(true).open(&place)).transpose()?;
    let directory = place.parent().unwrap_or(&place);
    let mut draft = Builder::new().make_in(directory, |name| File::create_new(name))?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.metadata()?.permissions())?;
    }
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok((draft, place))
}

/// Whether it is a pipe or a device, which has no contents to lose and must not be replaced.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The path without links or dots. The file need not exist, but its directory must.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let path = std::path::absolute(path)?;
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(directory.canonicalize()?.join(name))
    })
}
