//! `rheplicant campaign add`.

use std::fs::DirEntry;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use rheplicant_campaign::{Archive, Digest, Term};
use rheplicant_infer::{Driver, Progress};

use super::{Waivers, nights, read};
use crate::commands::Input;
use crate::commands::simulate;
use crate::experiment::Nights;
use crate::failure::{Failure, Result};
use crate::output::say;
use crate::progress::Bar;
use crate::ranks;

/// The nights that each process takes on at a time. A bad file then stops the run early.
const GROUP: usize = 64;

#[derive(Args)]
pub struct Add {
    /// The archive (HDF5)
    archive: PathBuf,
    #[command(flatten)]
    input: Input,
    /// A file for each night, or a folder that `simulate` wrote
    #[arg(long, value_name = "NIGHT", required = true, num_args = 1..)]
    data: Vec<PathBuf>,
    /// For a linked latent, when each night was taken, counted in nights. A single number is for the
    /// first, and the rest follow it [default: the recording's own time, or else the order of adding]
    #[arg(long, value_name = "N", num_args = 1.., allow_negative_numbers = true)]
    time: Vec<f64>,
    /// Pass over nights that the archive already holds, in place of refusing them
    #[arg(long)]
    skip_known: bool,
    #[command(flatten)]
    waivers: Waivers,
}

impl Add {
    pub fn execute(self) -> Result<ExitCode> {
        let files = self.files()?;
        if ![0, 1, files.len()].contains(&self.time.len()) {
            let (given, wanted) = (self.time.len(), nights(files.len()));
            return Err(Failure::new(format!(
                "--time has {given} numbers for {wanted}; give one for each"
            )));
        }
        if !std::path::absolute(&self.archive)
            .is_ok_and(|path| path.parent().is_some_and(|own| own.is_dir()))
        {
            return Err(Failure::in_file(&self.archive, "its folder is missing; make that first"));
        }
        let new = self.compress(&files)?;
        if new.entries().is_empty() {
            say(format_args!("{} holds all of these nights already.", self.archive.display()));
            return Ok(ExitCode::SUCCESS);
        }
        self.waivers.commit(&self.archive, new)
    }

    /// The nights as an archive of their own. The file is not locked meanwhile, so what is checked
    /// here to save time is checked again when they join it.
    fn compress(&self, files: &[PathBuf]) -> Result<Archive> {
        let stored = self.archive.exists().then(|| read(&self.archive)).transpose()?;
        let document = self.input.document()?;
        let first = self.input.load(document.clone(), Some(&files[0]))?;
        let (driver, bar) = (ranks::join(Driver::from(first.fit_key())), Bar::new());
        let nights =
            Nights::new(document, first, stored.as_ref().map(|own| (&*self.archive, own)))?;
        self.require_same_job(&nights.archive, files)?;
        let compress = |index: usize| -> Result<Option<Term>> {
            let (recording, id) = nights.read(&files[index])?;
            let label = files[index].display().to_string();
            match stored.as_ref().map(|archive| archive.check_new(&id, &label)) {
                Some(Err(_)) if self.skip_known => return Ok(None),
                Some(Err(error)) => return Err(Failure::in_file(&self.archive, error)),
                _ => (),
            }
            let time = match self.time[..] {
                [first] => Some(first + index as f64),
                _ => self.time.get(index).copied(),
            };
            nights.compress(recording, id, time).map(Some)
        };
        let (mut new, group) = (nights.archive.clone(), GROUP * driver.processes());
        bar.begin("compressing", files.len().div_ceil(driver.processes()));
        for start in (0..files.len()).step_by(group) {
            let job = |index, _| {
                let term = compress(index).map_err(|failure| failure.to_string());
                bar.advance();
                Ok(term)
            };
            let terms = driver.share("compressing", start..files.len().min(start + group), 1, job);
            for term in terms.map_err(Failure::new)? {
                let Some(term) = term.map_err(Failure::new)? else { continue };
                new.add(term, self.waivers.allow()).map_err(Failure::new)?;
            }
        }
        Ok(new)
    }

    /// The first rank stores every rank's terms under its own model.
    fn require_same_job(&self, empty: &Archive, files: &[PathBuf]) -> Result<()> {
        let model = (&empty.model, &empty.notes, empty.layout(), empty.basis_facts());
        let job = format!("{:?}", (model, files, &self.time));
        let own = Digest::default().bytes(job.as_bytes()).to_string();
        if ranks::from_first(&own)? == own {
            return Ok(());
        }
        Err(Failure::new(
            "this rank's model or list of nights differs from the first rank's; give every rank \
             the same files, and the same kind of processor",
        ))
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for path in &self.data {
            let Ok(entries) = path.read_dir() else {
                files.push(path.clone());
                continue;
            };
            let is_night =
                |entry: &DirEntry| simulate::is_night(&entry.file_name().to_string_lossy());
            let mut own: Vec<_> =
                entries.flatten().filter(is_night).map(|entry| entry.path()).collect();
            if own.is_empty() {
                return Err(Failure::in_file(
                    path,
                    "it holds no simulated nights; name each night's file",
                ));
            }
            own.sort();
            files.extend(own);
        }
        Ok(files)
    }
}
