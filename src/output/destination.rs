//! Chooses and claims the folder for a command's results.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use rheplicant_infer::Checkpoints;

use super::{CHECKPOINTS, Output, STAGING, is_last, names, unwritable};
use crate::failure::{Failure, Result};
use crate::ranks;

#[derive(Args)]
pub struct Destination {
    /// The folder for the results [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace results that are already in that folder
    #[arg(long)]
    force: bool,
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
}
