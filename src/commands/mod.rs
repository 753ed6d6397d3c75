//! The subcommands, and the options they share.

mod calibrate;
mod campaign;
mod check;
mod compare;
mod fitted;
mod forecast;
mod inspect;
mod new;
mod operators;
mod process;
mod run;
mod simulate;
mod train;

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use rheplicant::{Execution, device};

pub use campaign::Campaign;
pub use check::Check;
pub use compare::Compare;
pub use forecast::Forecast;
pub use inspect::Inspect;
pub use new::New;
pub use operators::Operators;
pub use process::Process;
pub use run::Run;
pub use simulate::Simulate;
pub use train::Train;

use crate::experiment::{ENGINES, Experiment, Item};
use crate::failure::{Failure, Result};

#[derive(Args)]
struct Input {
    /// The experiment file (TOML)
    file: PathBuf,
    /// The seed of the simulation and of the sampler, in place of the file's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to compute
    #[arg(long, value_enum, default_value = "cpu")]
    device: Device,
    /// Change a setting of the file, as in --set twin.noise.sigma=1.5 (may be repeated)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Args)]
struct Fitting {
    /// The data to fit, in place of the file's: text, .npy, a RHINO recording or a calibration's folder
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[arg(long, value_name = "NAME", help = engine_help())]
    engine: Option<String>,
}

fn engine_help() -> String {
    format!("The engine, in place of the file's: {}", ENGINES.join(", "))
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    /// Compiled, on all cores
    Cpu,
    /// Compiled, on a Vulkan GPU
    Gpu,
    /// Op by op on any GPU, in float32: for `simulate` only
    GpuF32,
    /// Op by op on Burn's ndarray backend, for cross-checks
    Ndarray,
}

impl Input {
    /// The experiment file, for a command that fits or checks a model.
    fn document(&self) -> Result<Item> {
        if let Device::GpuF32 = self.device {
            return Err(Failure::new(
                "--device gpu-f32 is only for `simulate`, since float32 cannot hold millikelvins under thousands of kelvin; use --device gpu or --device cpu",
            ));
        }
        self.read()
    }

    fn read(&self) -> Result<Item> {
        let mut document = Item::read(&self.file)?;
        self.set.iter().try_for_each(|setting| document.set("--set", setting))?;
        Ok(document)
    }

    /// With `data`, or else the experiment's own data file, if it names one.
    fn load_with_data(&self, document: Item, data: Option<&Path>) -> Result<Experiment> {
        let file = crate::experiment::data_file(&document)?;
        self.load(document, data.or(file.as_deref()))
    }

    fn load(&self, document: Item, data: Option<&Path>) -> Result<Experiment> {
        if let Some(section) = document.get(crate::calibration::SECTION) {
            return Err(section.error("only `run` and `check` take a calibration"));
        }
        Experiment::new(document, data, self.seed, self.execution()?)
    }

    fn execution(&self) -> Result<Execution> {
        Ok(match self.device {
            Device::Cpu => Execution::Compiled,
            Device::Ndarray => Execution::OpByOp(device::ndarray().map_err(Failure::new)?),
            Device::Gpu => device::gpu().map_err(Failure::new)?,
            Device::GpuF32 => Execution::OpByOp(device::gpu_f32().map_err(Failure::new)?),
        })
    }
}

impl Fitting {
    fn load(&self, input: &Input) -> Result<Experiment> {
        let mut document = input.document()?;
        if let Some(engine) = &self.engine {
            document.set("--engine", &format!("fit.engine={engine}"))?;
        }
        input.load_with_data(document, self.data.as_deref())
    }
}
