//! `rheplicant campaign`.

mod add;
mod findings;
mod fit;
mod merge;
mod show;

use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use rheplicant_campaign::{Allow, Archive, Record};

pub(super) use show::facts;

use crate::failure::{Failure, Result};
use crate::output::say;
use crate::ranks;

#[derive(Subcommand)]
pub enum Campaign {
    /// Compress nights into an archive, which is made if it is missing
    Add(add::Add),
    /// Add the nights of other archives to an archive, which is made if it is missing
    Merge(merge::Merge),
    /// Fit the global latents to all the nights of an archive
    Fit(fit::Fit),
    /// List the nights of an archive, and look for bad ones
    Show(show::Show),
}

impl Campaign {
    pub fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Add(command) => command.execute(),
            Self::Merge(command) => command.execute(),
            Self::Fit(command) => command.execute(),
            Self::Show(command) => command.execute(),
        }
    }
}

#[derive(Args)]
struct Waivers {
    /// Take nights that share an input which no latent represents, though they share its error
    #[arg(long)]
    allow_shared_inputs: bool,
}

impl Waivers {
    fn allow(&self) -> Allow {
        Allow { duplicate: false, shared_inputs: self.allow_shared_inputs }
    }

    /// Adds all of `new` to the file, or nothing.
    fn commit(&self, path: &Path, new: Archive) -> Result<ExitCode> {
        if ranks::is_first() {
            let count = new.entries().len();
            let join = |old: Option<Archive>| match old {
                Some(old) => old.merge(new, self.allow()),
                None => Ok(new),
            };
            let total = Archive::update(path, join).map_err(Failure::new)?.entries().len();
            say(format_args!(
                "Added {} to {}, which now holds {total}.",
                nights(count),
                path.display()
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
struct Choice {
    /// Leave out a night, by its file or the start of its fingerprint (may be repeated)
    #[arg(long, value_name = "NIGHT")]
    without: Vec<String>,
}

impl Choice {
    fn apply(&self, archive: Archive) -> Result<Archive> {
        let find = |name: &String| {
            let is_meant = |record: &Record| {
                Path::new(&record.label).ends_with(name) && !name.is_empty()
                    || record.id == *name
                    || name.len() >= 6 && record.id.starts_with(name)
            };
            let found = archive.records().enumerate().filter(|own| is_meant(own.1));
            match found.map(|own| own.0).collect::<Vec<_>>()[..] {
                [night] => Ok(night),
                ref all => Err(Failure::new(format!(
                    "--without {name}: that names {}; give a fingerprint from `campaign show`",
                    nights(all.len())
                ))),
            }
        };
        match self.without.iter().map(find).collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => Ok(archive),
            places => archive.without(&places).map_err(Failure::new),
        }
    }
}

fn nights(count: usize) -> String {
    format!("{count} night{}", if count == 1 { "" } else { "s" })
}

fn read(path: &Path) -> Result<Archive> {
    Archive::read(path).map_err(Failure::new)
}
