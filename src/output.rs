//! The folder for a command's results. Nothing is overwritten unasked, or left half written.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;

use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct Destination {
    /// The folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace results that are already in that folder
    #[arg(long)]
    force: bool,
}

pub struct Output {
    folder: PathBuf,
    force: bool,
    /// Whether the folder is ours to remove if it ends up empty.
    created: bool,
    /// Whether a file name is one of this command's results.
    is_result: fn(&str) -> bool,
}

impl Destination {
    /// Claims the folder before any work is done, so that a refusal costs nothing.
    pub fn open(&self, experiment: &Path, is_result: fn(&str) -> bool) -> Result<Output> {
        let (folder, created) = match &self.out {
            Some(folder) => (folder.clone(), !folder.exists()),
            None => (
                new_folder(experiment).map_err(|error| unwritable(Path::new("runs"), error))?,
                true,
            ),
        };
        let output = Output { folder, force: self.force, created, is_result };
        let writable =
            fs::create_dir_all(&output.folder).and_then(|()| tempfile::tempfile_in(&output.folder));
        writable.map_err(|error| unwritable(&output.folder, error))?;
        output.earlier_results().map(|_| output)
    }
}

fn new_folder(experiment: &Path) -> io::Result<PathBuf> {
    fs::create_dir_all("runs")?;
    let stem = experiment.file_stem().unwrap_or_default().to_string_lossy();
    let claim = |number: u32| {
        let folder = Path::new("runs").join(format!("{stem}-{number:03}"));
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            result => Some(result.map(|()| folder)),
        }
    };
    (1..).find_map(claim).expect("the numbers do not run out")
}

fn unwritable(folder: &Path, error: io::Error) -> Failure {
    Failure::in_file(
        folder,
        format!("cannot write results here: {error}; choose another folder with --out"),
    )
}

impl Output {
    /// Has `write` fill a hidden folder, and then moves its files into place.
    pub fn publish(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let failed = |error| unwritable(&self.folder, error);
        let staging = tempfile::Builder::new()
            .prefix(".partial-")
            .tempdir_in(&self.folder)
            .map_err(failed)?;
        write(staging.path())?;
        let (earlier, fresh) = (self.earlier_results()?, names(staging.path()).map_err(failed)?);
        for name in &fresh {
            fs::rename(staging.path().join(name), self.folder.join(name)).map_err(failed)?;
        }
        // What is left of an earlier run would pass for part of this one.
        let stale = earlier.iter().filter(|name| fresh.binary_search(name).is_err());
        stale
            .into_iter()
            .try_for_each(|name| fs::remove_file(self.folder.join(name)))
            .map_err(failed)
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

pub fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    fs::write(path, format!("{value:#}\n")).map_err(|error| Failure::in_file(path, error))
}

/// Prints to standard output. A reader that has gone away, as `head` does, is no error.
pub fn say(text: impl std::fmt::Display) {
    _ = writeln!(io::stdout(), "{text}");
}
