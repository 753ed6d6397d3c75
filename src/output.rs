//! The folder for a command's results. Nothing is overwritten unasked, or left half written.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use rheplicant_infer::Checkpoints;

use crate::failure::{Failure, Result};
use crate::ranks;

/// The folder, among the results, of an unfinished run's checkpoints.
pub const CHECKPOINTS: &str = "checkpoints";
const STAGING: &str = ".partial-";

/// A run's JSON is the last of its results to be moved into place, and so marks it as finished.
fn is_last(name: &str) -> bool {
    name.ends_with(".json")
}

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
    /// Held by a command that keeps checkpoints, so that no second one uses the folder.
    lock: Option<File>,
}

impl Destination {
    /// Claims the folder before any work is done, so that a refusal costs nothing.
    pub fn open(&self, experiment: &Path, is_result: fn(&str) -> bool) -> Result<Output> {
        shared(is_result, || {
            let output = self.claim(self.out.clone(), experiment, is_result)?;
            output.earlier_results().map(|_| output)
        })
    }

    /// As `open`, for a command that keeps checkpoints.
    pub fn open_to_resume(
        &self,
        experiment: &Path,
        is_result: fn(&str) -> bool,
        resume: bool,
    ) -> Result<Output> {
        shared(is_result, || {
            let folder = match &self.out {
                None if resume => Some(latest_unfinished(experiment)?),
                out => out.clone(),
            };
            let mut output = self.claim(folder, experiment, is_result)?;
            output.take_over(resume)?;
            output.earlier_results().map(|_| output)
        })
    }

    fn claim(
        &self,
        folder: Option<PathBuf>,
        experiment: &Path,
        is_result: fn(&str) -> bool,
    ) -> Result<Output> {
        let created = folder.as_ref().is_none_or(|folder| !folder.exists());
        let fresh = || new_folder(experiment).map_err(|error| unwritable(Path::new("runs"), error));
        let folder = folder.map_or_else(fresh, Ok)?;
        let output = Output { folder, force: self.force, created, is_result, lock: None };
        let writable =
            fs::create_dir_all(&output.folder).and_then(|()| tempfile::tempfile_in(&output.folder));
        writable.map_err(|error| unwritable(&output.folder, error)).map(|_| output)
    }
}

/// The first rank opens the folder, and the others learn its name.
fn shared(is_result: fn(&str) -> bool, open: impl FnOnce() -> Result<Output>) -> Result<Output> {
    let own = ranks::is_first().then(open).transpose()?;
    let name = own.as_ref().map_or(String::new(), |output| output.folder.display().to_string());
    let folder = ranks::from_first(&name)?.into();
    Ok(own.unwrap_or(Output { folder, force: false, created: false, is_result, lock: None }))
}

fn latest_unfinished(experiment: &Path) -> Result<PathBuf> {
    let stem = format!("{}-", experiment.file_stem().unwrap_or_default().to_string_lossy());
    let numbered = |name: String| {
        Some((name.strip_prefix(&stem)?.parse::<u32>().ok()?, Path::new("runs").join(name)))
    };
    let runs = names(Path::new("runs")).unwrap_or_default().into_iter().filter_map(numbered);
    let latest = runs.filter(|(_, folder)| Checkpoints::exist(&folder.join(CHECKPOINTS))).max();
    latest.map(|(_, folder)| folder).ok_or_else(|| {
        Failure::new(format!("no folder runs/{stem}NNN holds checkpoints; name the run with --out, or leave out --resume"))
    })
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
    /// Locks the folder, and deals with what an unfinished run left in it.
    fn take_over(&mut self, resume: bool) -> Result<()> {
        let (folder, saved) = (&self.folder, self.folder.join(CHECKPOINTS));
        // Not every system can lock a folder.
        self.lock = File::open(folder).ok();
        if let Some(Err(fs::TryLockError::WouldBlock)) = self.lock.as_ref().map(File::try_lock) {
            return Err(Failure::in_file(
                folder,
                "another run is using this folder; choose another --out",
            ));
        }
        let mut found = names(folder).map_err(|error| unwritable(folder, error))?;
        let is_unfinished = Checkpoints::exist(&saved);
        if is_unfinished && !resume && !self.force {
            return Err(Failure::in_file(
                folder,
                "an unfinished run is here; pass --resume to continue it, or --force to start anew",
            ));
        }
        if resume
            && !is_unfinished
            && found.iter().any(|name| is_last(name) && (self.is_result)(name))
        {
            return Err(Failure::in_file(
                folder,
                "this run has finished, so there is nothing to resume",
            ));
        }
        found.retain(|name| resume && name.starts_with(STAGING));
        let removed = found.iter().try_for_each(|name| fs::remove_dir_all(folder.join(name)));
        let removed =
            removed.and_then(|()| if self.force { Checkpoints::remove(&saved) } else { Ok(()) });
        self.force |= resume;
        removed.map_err(|error| unwritable(folder, error))
    }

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

pub fn write_json(path: &Path, value: &serde_json::Value) -> Result<()> {
    fs::write(path, format!("{value:#}\n")).map_err(|error| Failure::in_file(path, error))
}

/// Prints to standard output. A reader that has gone away, as `head` does, is no error.
pub fn say(text: impl std::fmt::Display) {
    if ranks::is_first() {
        _ = writeln!(io::stdout(), "{text}");
    }
}
