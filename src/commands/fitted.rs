//! The files that every fit writes.

use std::path::Path;
use std::process::ExitCode;

use rheplicant_infer::Posterior;
use serde_json::Value;

use crate::experiment::Checks;
use crate::failure::{Failure, Result};
use crate::output::{Output, say, write_json};
use crate::pages::REPORT;

pub const SUMMARY: &str = "summary.json";
const POSTERIOR: &str = "posterior.nc";

pub fn is_result(name: &str) -> bool {
    let others = [&Checks::FILES[..], &crate::calibration::FILES].concat();
    [SUMMARY, POSTERIOR, REPORT].contains(&name) || others.contains(&name)
}

/// Writes the draws, the summary, and the report and whatever else `others` writes. The exit status
/// follows the summary's verdict.
pub fn publish(
    output: &Output,
    posterior: &Posterior,
    summary: &Value,
    others: impl FnOnce(&Path) -> Result<()>,
) -> Result<ExitCode> {
    output.publish(|folder| {
        posterior.write_netcdf(folder.join(POSTERIOR)).map_err(Failure::new)?;
        others(folder)?;
        write_json(&folder.join(SUMMARY), summary)
    })?;
    say(format_args!("Results are in {}. Start with {REPORT}.", output.folder().display()));
    Ok(ExitCode::from(if summary["converged"] == true { 0 } else { 3 }))
}
