//! Writes a command's results. Nothing is overwritten unasked, or left half written.

mod console;
mod destination;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rheplicant_infer::Checkpoints;

pub use console::say;
pub use destination::Destination;

use crate::failure::{Failure, Result};
use crate::ranks;

/// The folder, among the results, of an unfinished run's checkpoints.
pub const CHECKPOINTS: &str = "checkpoints";
const STAGING: &str = ".partial-";

/// A run's JSON is the last of its results to be moved into place, and so marks it as finished.
fn is_last(name: &str) -> bool {
    name.ends_with(".json")
}

pub struct Output {
    folder: PathBuf,
    force: bool,
    /// Whether the folder is ours to remove if it ends up empty.
    created: bool,
    /// Whether a file name is one of this command's results.
    is_result: fn(&str) -> bool,
    /// Held by a command that keeps checkpoints, so that no second one uses the folder.
    lock: Option<File>,
}

fn unwritable(folder: &Path, error: io::Error) -> Failure {
    Failure::in_file(
        folder,
        format!("cannot write results here: {error}; choose another folder with --out"),
    )
}

impl Output {
    /// Has `write` fill a hidden folder, and then moves its files into place. Of several ranks, only
    /// the first writes.
    pub fn publish(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if ranks::is_first() { self.stage(write) } else { Ok(()) }
    }

    /// As `publish`, but every rank writes its own files.
    pub fn publish_together(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let together = |staging: &Path| {
            let name =
                ranks::from_first(&staging.file_name().unwrap_or_default().to_string_lossy())?;
            write(&self.folder.join(name))?;
            ranks::from_first("").map(drop)
        };
        if ranks::is_first() { self.stage(together) } else { together(&self.folder) }
    }

    fn stage(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let failed = |error| unwritable(&self.folder, error);
        let staging =
            tempfile::Builder::new().prefix(STAGING).tempdir_in(&self.folder).map_err(failed)?;
        write(staging.path())?;
        let saved = self.folder.join(CHECKPOINTS);
        let has_checkpoints = self.lock.is_some() && Checkpoints::exist(&saved);
        let (earlier, mut fresh) =
            (self.earlier_results()?, names(staging.path()).map_err(failed)?);
        fresh.sort_by_key(|name| is_last(name));
        // The results must be on the disk before the checkpoints leave it.
        for name in fresh.iter().filter(|_| has_checkpoints) {
            File::open(staging.path().join(name))
                .and_then(|file| file.sync_all())
                .map_err(failed)?;
        }
        for name in &fresh {
            fs::rename(staging.path().join(name), self.folder.join(name)).map_err(failed)?;
        }
        // What is left of an earlier run would pass for part of this one.
        fresh.sort();
        let mut stale = earlier.iter().filter(|name| fresh.binary_search(name).is_err());
        stale.try_for_each(|name| fs::remove_file(self.folder.join(name))).map_err(failed)?;
        if has_checkpoints { Checkpoints::remove(&saved).map_err(failed) } else { Ok(()) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn earlier_results(&self) -> Result<Vec<String>> {
        let mut found = names(&self.folder).map_err(|error| unwritable(&self.folder, error))?;
        found.retain(|name| (self.is_result)(name));
        match found.first() {
            Some(name) if !self.force => Err(Failure::in_file(
                &self.folder.join(name),
                "a result is already here; choose another --out, or pass --force to replace it",
            )),
            _ => Ok(found),
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.created {
            // This fails, as it should, unless the folder is empty.
            _ = fs::remove_dir(&self.folder);
        }
    }
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = entries.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Failure::in_file(path, error))
}

pub fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    write_text(path, &format!("{value:#}\n"))
}
