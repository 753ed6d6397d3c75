//! `rheplicant campaign merge`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;

use super::{Choice, Waivers, read};
use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct Merge {
    /// The archive to add to, or to make
    archive: PathBuf,
    /// The archives to take nights from, in order. They are left as they are
    #[arg(required = true)]
    sources: Vec<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    waivers: Waivers,
}

impl Merge {
    pub fn execute(self) -> Result<ExitCode> {
        let mut all = read(&self.sources[0])?;
        for path in &self.sources[1..] {
            let merged = all.merge(read(path)?, self.waivers.allow());
            all = merged.map_err(|error| Failure::in_file(path, error))?;
        }
        self.waivers.commit(&self.archive, self.choice.apply(all)?)
    }
}
