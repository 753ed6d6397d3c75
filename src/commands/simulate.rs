//! `rheplicant simulate`.

use std::process::ExitCode;

use clap::Args;
use rheplicant::{Array, Key};
use rheplicant_infer::Progress;
use rheplicant_plot::add_night;
use rheplicant_radio::RECEIVER_INPUT;

use super::Input;
use crate::data::npy;
use crate::failure::{Failure, Result};
use crate::output::{Destination, say};
use crate::pages::{self, REPORT};
use crate::progress::Bar;

/// Nights are simulated together up to about this many cells.
const BATCH_CELLS: usize = 1 << 23;

#[derive(Args)]
pub struct Simulate {
    #[command(flatten)]
    input: Input,
    /// How many nights to simulate, each with its own noise and in its own file
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    #[command(flatten)]
    destination: Destination,
}

fn is_result(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(".npy") else { return name == REPORT };
    let is_night =
        |number: &str| number.len() == 5 && number.bytes().all(|byte| byte.is_ascii_digit());
    ["waterfall", "time", "freq", "switch"].contains(&stem)
        || stem.strip_prefix("waterfall-").is_some_and(is_night)
}

impl Simulate {
    pub fn execute(self) -> Result<ExitCode> {
        let experiment = self.input.load(self.input.read()?, None)?;
        let (mut simulator, grid) = (experiment.simulator()?, experiment.state.grid());
        let output = self.destination.open(&self.input.file, is_result)?;
        output.publish(|folder| {
            let bar = Bar::new();
            bar.begin("simulating", self.count as usize);
            let shape = simulator.shape();
let (size, mut batch) = ((BATCH_CELLS / (shape[0] * shape[1])).max(1), Array::default());
for night in 0..self.count {
    let row = night as usize % size;
    if row == 0 {
        let keys = Key::batch((night..self.count).take(size).map(|night| experiment.night_key(night)));
        let nights = simulator.run_batch(&keys).and_then(|nights| Ok(nights.read()?));
        batch = nights.map_err(|error| experiment.locate(error.into()))?;
    }
                let name = if self.count == 1 {
                    "waterfall.npy".into()
                } else {
                    format!("waterfall-{night:05}.npy")
                };
                npy::write(&folder.join(name), &shape, batch.row_values(row))?;
                if night == 0 {
let waterfall = Array::new(shape, batch.row_values(0).to_vec()).map_err(Failure::new)?;
                    let page = pages::start(&experiment, "Simulation").paragraph(&format!(
                        "Nights simulated: {}. This is the first.",
                        self.count
                    ));
                    let page = add_night(page, &experiment.state, &waterfall, &experiment.units())
                        .map_err(Failure::new)?;
                    let settings =
                        serde_json::json!({ "seed": experiment.seed, "count": self.count, "device": experiment.device(simulator.fallback()) });
                    pages::finish(page, &experiment, &settings, folder)?;
                }
                bar.advance();
            }
            if let Some(switch) = experiment.state.switch(RECEIVER_INPUT) {
                let names: Vec<_> = switch.names().collect();
                npy::write_text(
                    &folder.join("switch.npy"),
                    &switch.index().iter().map(|&at| names[at]).collect::<Vec<_>>(),
                )?;
            }
            npy::write(&folder.join("time.npy"), &grid.shape()[..1], grid.time())?;
            npy::write(&folder.join("freq.npy"), &grid.shape()[1..], grid.freq())
        })?;
        let ([samples, channels], plural) = (grid.shape(), if self.count == 1 { "" } else { "s" });
        say(format_args!(
            "Wrote {} waterfall{plural} of {samples} x {channels} to {}\nDevice: {}",
            self.count,
            output.folder().display(),
            experiment.device(simulator.fallback())
        ));
        Ok(ExitCode::SUCCESS)
    }
}
