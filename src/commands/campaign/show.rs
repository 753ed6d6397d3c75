//! `rheplicant campaign show`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use rheplicant::Execution;
use rheplicant_campaign::{Archive, Column};
use rheplicant_infer::{Map, Values};
use serde_json::{Value, json};

use super::findings::Findings;
use super::{Choice, nights, read};
use crate::experiment::{Experiment, Item};
use crate::failure::{Failure, Result};
use crate::output::say;

#[derive(Args)]
pub struct Show {
    /// The archive (HDF5)
    archive: PathBuf,
    /// The experiment file. With it, each night is also scored against the others
    file: Option<PathBuf>,
    /// Change a setting of that file (may be repeated)
    #[arg(long, value_name = "KEY=VALUE", requires = "file")]
    set: Vec<String>,
    /// Print JSON, with every night and the experiment that the first was added under
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

impl Show {
    pub fn execute(self) -> Result<ExitCode> {
        let archive = self.choice.apply(read(&self.archive)?)?;
        let Some(file) = &self.file else {
            let findings = Findings::alone(&archive).map_err(Failure::new)?;
            self.print(&archive, &findings, archive.stands_alone());
            return Ok(ExitCode::SUCCESS);
        };
        let mut document = Item::read(file)?;
        self.set.iter().try_for_each(|setting| document.set("--set", setting))?;
        let (experiment, memory) =
            Experiment::of_archive(document, &self.archive, archive, None, Execution::Compiled)?;
        let best = match memory.archive().stands_alone() {
            true => Ok(Values::new()),
            false => memory.sample(&Map::default(), experiment.fit_key()).map(|peak| peak.best()),
        };
        let findings = best.and_then(|best| Findings::at(&memory, &best));
        self.print(memory.archive(), &findings.map_err(|error| experiment.blame(error))?, true);
        Ok(ExitCode::SUCCESS)
    }

    fn print(&self, archive: &Archive, findings: &Findings, were_compared: bool) {
        if self.json {
            let mut json = findings.json();
            json["archive"] = facts(archive);
            json["problems"] = findings.problems().into();
            json["fingerprint"] = json!(archive.model);
            json["experiment"] = json!(archive.notes.get("experiment"));
            return say(json);
        }
        let (layout, data) = (archive.layout(), archive.records().map(|own| own.n_observed));
        let how = archive
            .basis_facts()
            .map_or("exactly".into(), |own| format!("on a basis of {} rows", own.1));
        let (path, count) = (self.archive.display(), nights(archive.entries().len()));
        say(format_args!(
            "{path}: {count} of {} data in all, compressed {how}",
            data.sum::<usize>()
        ));
        let per_night = layout.integrated.iter().map(|own| &own.column).chain(&layout.pooled);
        for (scope, names) in [
            ("Global", names(&layout.globals)),
            ("Per night", names(per_night)),
            ("Linked", names(&layout.linked)),
        ] {
            if !names.is_empty() {
                say(format_args!("{scope}: {}", names.join(", ").replace(char::is_control, " ")));
            }
        }
        say(format_args!("\n{}", findings.table()));
        findings.overview().iter().chain(&findings.problems()).for_each(say);
        if !were_compared {
            say("To compare the nights with each other too, give the experiment file.");
        } else if findings.suspects.is_empty() {
            say("No night is suspect.");
        }
    }
}

fn names<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Vec<&'a str> {
    columns.into_iter().map(|column| &*column.0).collect()
}

/// What an archive holds, without its nights.
pub fn facts(archive: &Archive) -> Value {
    let layout = archive.layout();
    let per_night = layout.integrated.iter().map(|own| &own.column).chain(&layout.pooled);
    json!({
        "kind": "campaign archive",
        "format_version": Archive::FORMAT_VERSION,
        "nights": archive.entries().len(),
        "n_observed": archive.records().map(|record| record.n_observed).sum::<usize>(),
        "globals": layout.globals.iter().map(|(name, shape)| (name, json!(shape))).collect::<Value>(),
        "per_night": names(per_night),
        "linked": names(&layout.linked),
        "basis_rows": archive.basis_facts().map(|own| own.1),
    })
}
