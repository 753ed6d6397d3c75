//! `rheplicant process`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use rheplicant::{Array, Processed};
use rheplicant_plot::add_night;
use rheplicant_sky::LST;

use super::Input;
use super::simulate::write_axes;
use crate::data::npy;
use crate::failure::{Failure, Result};
use crate::output::{Destination, say};
use crate::pages::{self, REPORT};

const DATA: &str = "processed.npy";
const WEIGHTS: &str = "weights.npy";
const LST_HOURS: &str = "lst_hours.npy";

#[derive(Args)]
pub struct Process {
    #[command(flatten)]
    input: Input,
    /// The recording, in place of the file's
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    destination: Destination,
}

impl Process {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.input.load_with_data(self.input.document()?, self.data.as_deref())?;
        let output = self.destination.open(&self.input.file, |name| {
            [DATA, WEIGHTS, REPORT, LST_HOURS, "time.npy", "freq.npy", "switch.npy"].contains(&name)
        })?;
        let (Processed { state, unweighed, .. }, is_absolute) = experiment.process()?;
        let state = state.with_absolute_weights().map_err(Failure::new)?;
        let (weight, shape, bare) = (state.weigher(), state.grid().shape(), state.bare());
        let mut values = state.into_data().map_err(Failure::new)?.into_values();
        let is_flagged = |cell: usize| weight(cell / shape[1], cell % shape[1]) == 0.0;
        let flagged = values.iter_mut().enumerate().filter(|&(cell, _)| is_flagged(cell));
        let flagged = flagged.map(|(_, value)| *value = f64::NAN).count();
        let data = Array::new(shape, values).map_err(Failure::new)?;
        let weights = match (&unweighed, is_absolute) {
            (Some(stage), _) => format!(
                "There are no weights, since `{stage}` ties the noise of the cells together."
            ),
            (None, true) => "Each weight is one over a variance.".into(),
            (None, false) => "The weights are relative, since the noise has no known level.".into(),
        };
        let outcome = format!(
            "Processed: {} x {}, of which {:.2}% is flagged and is NaN. {weights}",
            shape[0],
            shape[1],
            100.0 * flagged as f64 / data.values().len() as f64
        );
        output.publish(|folder| {
            npy::write(&folder.join(DATA), &shape, data.values())?;
            if unweighed.is_none() {
                npy::write(&folder.join(WEIGHTS), &shape, Array::from_fn(shape, &weight).values())?;
            }
            write_axes(&bare, folder)?;
            // The times alone have lost the recording's clock.
            if let Some(lst) = bare.coord(LST) {
                let hours: Vec<_> = (0..shape[0]).map(|t| lst.at(t, 0) / 15.0).collect();
                npy::write(&folder.join(LST_HOURS), &shape[..1], &hours)?;
            }
            let page = pages::start(&experiment, "Processing").paragraph(&outcome);
            let page = add_night(page, &bare, &data, &experiment.units()).map_err(Failure::new)?;
            pages::finish(
                page,
                &experiment,
                &serde_json::json!({ "seed": experiment.seed }),
                folder,
            )
        })?;
        let folder = output.folder().display();
        say(format_args!("{}\n{outcome}\nResults are in {folder}.", experiment.describe_data()));
        Ok(ExitCode::SUCCESS)
    }
}
