//! Reading and replacing the file. It may be the only copy, so it is never written in place.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::{Archive, contents, seal};
use crate::{Error, Result};

impl Archive {
    /// The version of the files that this release writes. Every later one reads them.
    pub const FORMAT_VERSION: u32 = seal::FORMAT_VERSION;

    /// Whether the file begins as an archive does.
    pub fn is_archive(path: impl AsRef<Path>) -> bool {
        path.as_ref().is_file()
            && current(path.as_ref()).is_some_and(|seal| seal::is_archive(&seal))
    }

    /// Reads a file. It is refused if any bit differs from what was written.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        read(path.as_ref()).map(|(archive, _)| archive)
    }

    /// Writes a new file, and refuses to replace one. [`update`](Self::update) adds to a file.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let place = Place::lock(path.as_ref())?;
        if place.path.exists() {
            return Err(place.error("it exists already; choose another name, or add to it"));
        }
        place.replace(self, None)
    }

    /// Replaces the file by what `change` makes of its contents, which are `None` if there is no
    /// file yet. Other writers wait their turn. A reader, or a crash, finds the old file or the new.
    pub fn update(
        path: impl AsRef<Path>,
        change: impl FnOnce(Option<Self>) -> Result<Self>,
    ) -> Result<Self> {
        let place = Place::lock(path.as_ref())?;
        let exists = place.path.try_exists().map_err(|error| place.unwritable(error))?;
        let (old, seal) = exists.then(|| read(path.as_ref())).transpose()?.unzip();
        let new = change(old)?;
        place.replace(&new, seal).map(|()| new)
    }
}

fn current(path: &Path) -> Option<seal::Seal> {
    File::open(path).and_then(seal::peek).ok()
}

fn read(path: &Path) -> Result<(Archive, seal::Seal)> {
    // A writer may replace the file between the check and the reading.
    for _ in 0..100 {
        let seal = seal::verify(path)?;
        let archive = contents::read(path);
        if current(path).as_ref() == Some(&seal) {
            return Ok((archive?, seal));
        }
    }
    let problem = "it keeps changing while it is read; try again later".into();
    Err(Error::File { path: path.display().to_string(), problem })
}

/// The sole right to replace an archive. The system takes it back if the process dies.
struct Place {
    shown: String,
    /// Past any link, so that every way to the file meets the same lock.
    path: PathBuf,
    _lock: File,
}

/// A hidden file beside `path`.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = std::ffi::OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), suffix.as_ref()]);
    path.with_file_name(name)
}

impl Place {
    fn lock(path: &Path) -> Result<Self> {
        let shown = path.display().to_string();
        let lock = || {
            let real = match path.canonicalize() {
                Err(error) if path.is_symlink() => return Err(error),
                Err(_) => std::path::absolute(path)?,
                Ok(real) => real,
            };
            if real.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            // It is never removed, or two writers could each lock a file of that name.
            let name = beside(&real, ".lock");
            let file = File::options().append(true).create(true).open(&name);
            // Another user's lock file can still be locked, on most file systems.
            let file = file.or_else(|error| File::open(&name).map_err(|_| error))?;
            file.lock().map(|()| (real, file))
        };
        match lock() {
            Ok((path, _lock)) => Ok(Self { shown, path, _lock }),
            Err(error) => {
                let problem = format!("cannot lock it for writing: {error}; choose another folder");
                Err(Error::File { path: shown, problem })
            }
        }
    }

    fn error(&self, problem: impl ToString) -> Error {
        Error::File { path: self.shown.clone(), problem: problem.to_string() }
    }

    fn unwritable(&self, error: impl std::fmt::Display) -> Error {
        self.error(format!("cannot write it: {error}; it is as it was, so mend that and try again"))
    }

    /// `old` is the seal of the file that `archive` was made from.
    fn replace(&self, archive: &Archive, old: Option<seal::Seal>) -> Result<()> {
        let partial = beside(&self.path, ".partial");
        let result = self.stage(archive, &partial).and_then(|()| {
            // Some cluster file systems lock only among the processes of one machine.
            if current(&self.path) != old {
                return Err(self.error("a writer that ignores its lock has changed it; try again"));
            }
            fs::rename(&partial, &self.path).map_err(|error| self.unwritable(error))
        });
        if result.is_err() {
            _ = fs::remove_file(&partial);
        } else if let Some(folder) = self.path.parent() {
            // This makes the new name last through a power cut, where the system allows it.
            _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        result
    }

    /// Writes the new file beside the old, and proves that it can be read back.
    fn stage(&self, archive: &Archive, partial: &Path) -> Result<()> {
        let permissions = self.path.metadata().ok().map(|old| old.permissions());
        if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
            return Err(self.unwritable("it is read-only"));
        }
        // A writer that was killed leaves one behind.
        _ = fs::remove_file(partial);
        contents::write(archive, partial).map_err(|error| self.unwritable(error))?;
        seal::write(partial).map_err(|error| self.unwritable(error))?;
        let (copy, _) = read(partial).map_err(|error| self.unwritable(error))?;
        if copy.entries != archive.entries || copy.running != archive.running {
            return Err(self.unwritable("what was written does not read back the same"));
        }
        let keep = |permissions| fs::set_permissions(partial, permissions);
        permissions.map_or(Ok(()), keep).map_err(|error| self.unwritable(error))
    }
}
