//! `rheplicant simulate`.

use std::path::Path;
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use rheplicant::{Array, Key, Shape, State};
use rheplicant_infer::Progress;
use rheplicant_plot::add_night;
use rheplicant_radio::{RECEIVER_INPUT, write_rhino};
use serde_json::json;

use super::Input;
use crate::data::npy;
use crate::experiment::Experiment;
use crate::failure::{Failure, Result};
use crate::output::{Destination, say};
use crate::pages::{self, REPORT};
use crate::progress::Bar;
use crate::ranks;

/// Nights are simulated together up to about this many cells.
const BATCH_CELLS: usize = 1 << 23;

#[derive(Args)]
pub struct Simulate {
    #[command(flatten)]
    input: Input,
    /// How many nights to simulate, each with its own noise and in its own file
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// How to write each night
    #[arg(long, value_enum, default_value = "npy")]
    format: Format,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A NumPy array, with the axes and the switch in files beside it
    Npy,
    /// A RHINO recording in HDF5, with its axes, switch log and thermistors
    Rhino,
}

/// Whether a night is written under this name.
pub fn is_night(name: &str) -> bool {
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    let stem = name.strip_suffix(".npy").or(name.strip_suffix(".hdf5"));
    stem.is_some_and(|stem| {
        stem == "waterfall" || stem.strip_prefix("waterfall-").is_some_and(is_number)
    })
}

fn is_result(name: &str) -> bool {
    [REPORT, "time.npy", "freq.npy", "switch.npy"].contains(&name) || is_night(name)
}

impl Simulate {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.input.load(self.input.read()?, None)?;
        let mut simulator = experiment.simulator()?;
        let (shape, mut season) = (simulator.shape(), experiment.season()?);
        let output = self.destination.open(&self.input.file, is_result)?;
        output.publish_together(|folder| {
            let bar = Bar::new();

            let size = (BATCH_CELLS / (shape[0] * shape[1])).max(1);
            let [rank, ranks] = ranks::place();
            let own: Vec<_> = (0..self.count).skip(rank).step_by(ranks).collect();
            bar.begin("simulating", own.len());
            for nights in own.chunks(size) {
                let (first, nights) = (nights[0], nights.iter().copied());
                let keys = Key::batch(nights.clone().map(|night| experiment.night_key(night)));
                let batch = match &mut season {
                    Some(season) => season.simulate(nights.clone()),
                    None => simulator.run_batch(&keys).and_then(|nights| Ok(nights.read()?)),
                };
                let batch = batch.map_err(|error| experiment.locate(error.into()))?;
                for (row, night) in nights.enumerate() {
                    self.write(&experiment, folder, night, shape, batch.row_values(row))?;
                    bar.advance();
                }
                if first == 0 {
                    let mut values = batch.into_values();
                    values.truncate(shape[0] * shape[1]);
                    let waterfall = Array::new(shape, values);
                    let device = experiment.device(simulator.fallback());
                    self.report(&experiment, &waterfall.map_err(Failure::new)?, &device, folder)?;
                }
            }
            if self.format == Format::Npy && rank == 0 {
                write_axes(&experiment.state, folder)
            } else {
                Ok(())
            }
        })?;
        let ([samples, channels], plural) = (shape, if self.count == 1 { "" } else { "s" });
        say(format_args!(
            "Wrote {} waterfall{plural} of {samples} x {channels} to {}\nDevice: {}",
            self.count,
            output.folder().display(),
            experiment.device(simulator.fallback())
        ));
        Ok(ExitCode::SUCCESS)
    }

    fn write(
        &self,
        experiment: &Experiment,
        folder: &Path,
        night: u32,
        shape: Shape,
        values: &[f64],
    ) -> Result<()> {
        let number = if self.count == 1 { String::new() } else { format!("-{night:05}") };
        let path = |suffix| folder.join(format!("waterfall{number}.{suffix}"));
        match self.format {
            Format::Npy => npy::write(&path("npy"), &shape, values),
            Format::Rhino => {
                write_rhino(path("hdf5"), &experiment.state, values, &experiment.thermistors())
                    .map_err(Failure::new)
            }
        }
    }

    fn report(
        &self,
        experiment: &Experiment,
        waterfall: &Array,
        device: &str,
        folder: &Path,
    ) -> Result<()> {
        let opening = format!("Nights simulated: {}. This is the first.", self.count);
        let page = pages::start(experiment, "Simulation").paragraph(&opening);
        let page = add_night(page, &experiment.state, waterfall, &experiment.units());
        let settings = json!({ "seed": experiment.seed, "count": self.count, "device": device });
        pages::finish(page.map_err(Failure::new)?, experiment, &settings, folder)
    }
}

pub(super) fn write_axes(state: &State, folder: &Path) -> Result<()> {
    if let Some(switch) = state.switch(RECEIVER_INPUT) {
        let names: Vec<_> = switch.names().collect();
        let positions: Vec<_> = switch.index().iter().map(|&at| names[at]).collect();
        npy::write_text(&folder.join("switch.npy"), &positions)?;
    }
    let grid = state.grid();
    npy::write(&folder.join("time.npy"), &grid.shape()[..1], grid.time())?;
    npy::write(&folder.join("freq.npy"), &grid.shape()[1..], grid.freq())
}
