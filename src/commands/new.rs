//! `rheplicant new`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use clap::builder::PossibleValuesParser;

use crate::failure::{Failure, Result};
use crate::output::say;

macro_rules! examples {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../examples/", $name, ".toml")))),*]
    };
}

const EXAMPLES: [(&str, &str); 13] = examples!(
    "tour",
    "foreground",
    "joint",
    "degenerate",
    "edges",
    "night",
    "campaign",
    "drift_scan",
    "smooth_receiver",
    "edges_calibration",
    "gain_steps",
    "surrogate",
    "emulator"
);

#[derive(Args)]
pub struct New {
    /// The file to write, with or without .toml
    name: PathBuf,
    /// The example to start from [default: the one called NAME, or else tour]
    #[arg(long, value_name = "EXAMPLE", value_parser = PossibleValuesParser::new(EXAMPLES.map(|example| example.0)))]
    from: Option<String>,
    /// Replace a file of that name
    #[arg(long)]
    force: bool,
}

impl New {
    pub fn execute(self) -> Result<ExitCode> {
        let is_toml =
            self.name.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let path = if is_toml { self.name } else { self.name.with_added_extension("toml") };
        let wanted = self
            .from
            .or(path.file_stem().map(|stem| stem.to_string_lossy().into()))
            .unwrap_or_default();
        let (name, text) = EXAMPLES
            .into_iter()
            .find(|example| example.0.eq_ignore_ascii_case(&wanted))
            .unwrap_or(EXAMPLES[0]);
        let file = std::fs::File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!self.force)
            .open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
            match error.kind() {
                std::io::ErrorKind::AlreadyExists => Failure::in_file(
                    &path,
                    "it exists already; choose another name, or pass --force to replace it",
                ),
                _ => Failure::in_file(
                    &path,
                    format!("cannot write it: {error}; choose another name"),
                ),
            }
        })?;
        let next = if text.contains("\n[train]") { "train" } else { "run" };
        let next = if text.contains("\n[campaign]") { "simulate --count 100" } else { next };
        say(format_args!(
            "Wrote {0} from the example `{name}`. Next: rheplicant {next} {0}",
            path.display()
        ));
        Ok(ExitCode::SUCCESS)
    }
}
