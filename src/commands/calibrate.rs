//! `rheplicant run` and `check`, for an experiment that is a receiver calibration.

use std::process::ExitCode;

use rheplicant::Key;
use rheplicant_infer::Values;
use serde_json::json;

use super::fitted::{is_result, publish};
use super::{Fitting, Input};
use crate::calibration::{Night, SECTION};
use crate::experiment::describe_device;
use crate::failure::{Failure, Result};
use crate::output::{Destination, say, write_text};
use crate::pages::REPORT;
use crate::summary_file::summary_json;

/// The measurements, if the experiment is a calibration.
pub fn night(input: &Input, fitting: &Fitting) -> Result<Option<Night>> {
    let document = input.document()?;
    let Some(section) = document.get(SECTION) else { return Ok(None) };
    if fitting.engine.as_ref().is_some_and(|name| !["auto", "exact"].contains(&name.as_str())) {
        return Err(
            section.error("a calibration is linear, and solved exactly; leave out --engine")
        );
    }
    Night::read(document, fitting.data.as_deref(), input.execution()?).map(Some)
}

/// The solve is quick, and only it shows whether the loads are enough.
pub fn check(night: Night, draw: bool) -> Result<ExitCode> {
    if draw {
        return Err(Failure::new("a calibration has no signal path to draw; leave out --draw"));
    }
    let results = night.solve()?;
    results.solution.model().check_identifiable().map_err(Failure::new)?;
    say(format_args!("{results}\n`run` would use the exact engine."));
    match results.problems().first() {
        Some(problem) => Err(Failure::new(problem)),
        None => Ok(ExitCode::SUCCESS),
    }
}

pub fn run(night: Night, input: &Input, destination: &Destination) -> Result<ExitCode> {
    let seed = input.seed.or(night.seed()?).unwrap_or(0);
    let output = destination.open(&input.file, is_result)?;
    let results = night.solve()?;
    let posterior = results.solution.posterior(Key::new(seed)).map_err(Failure::new)?;
    let (summary, problems) = (posterior.summary(), results.problems());
    let execution = &results.solution.calibration().settings().execution;
    let device = describe_device(execution, results.solution.model().fallback());
    say(format_args!("Device: {device}\n{results}"));
    let trusted = summary.converged() && problems.is_empty();
    let mut json = summary_json(&posterior, &summary, &Values::new(), None);
    (json["converged"], json["problems"]) = (trusted.into(), problems.into());
    json["settings"] = json!({ "seed": seed, "device": device });
    json[SECTION] = results.json();
    let page = results.page(&summary).map_err(Failure::new)?.html();
    publish(&output, &posterior, &json, |folder| {
        results.write_tables(folder)?;
        write_text(&folder.join(REPORT), &page)
    })
}
