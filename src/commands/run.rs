//! `rheplicant run`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use rheplicant_infer::Driver;

use super::{Fitting, Input};
use crate::failure::{Failure, Result};
use crate::output::{Destination, say};
use crate::progress::Bar;
use crate::summary_file::summary_json;

const SUMMARY: &str = "summary.json";
const POSTERIOR: &str = "posterior.nc";

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    fitting: Fitting,
    #[command(flatten)]
    destination: Destination,
}

impl Run {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.fitting.load(&self.input)?;
        let (engine, model) = (experiment.engine()?, experiment.model()?);
        let output =
            self.destination.open(&self.input.file, |name| [SUMMARY, POSTERIOR].contains(&name))?;
        let posterior = {
            let driver = Driver::new(experiment.fit_key(), Arc::new(Bar::new()));
            engine.fit(&model, &driver).map_err(|error| experiment.locate(error))?
        };
        let summary = posterior.summary();
        say(format_args!("{}\n\n{summary}", experiment.describe_data()));
        let json = summary_json(&posterior, &summary, &experiment.truth()?, experiment.seed);
        output.publish(|folder| {
            posterior.write_netcdf(folder.join(POSTERIOR)).map_err(Failure::new)?;
            let path = folder.join(SUMMARY);
            std::fs::write(&path, format!("{json:#}\n"))
                .map_err(|error| Failure::in_file(&path, error))
        })?;
        say(format_args!("Results are in {}", output.folder().display()));
        Ok(ExitCode::from(if summary.converged() { 0 } else { 3 }))
    }
}
