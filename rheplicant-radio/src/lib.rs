//! The signal path of a single-antenna radiometer, and the operators that stand on it.
//!
//! ```
//! use rheplicant::{Grid, Operator, State, linspace};
//! use rheplicant_radio::{CalLoad, Foreground, Gain, assemble};
//!
//! let grid = Grid::new(linspace(0.0, 6.0, 4), [70e6, 80e6])?;
//! let state = State::new(&grid).cycle(["antenna", "hot"]);
//! let twin = assemble![
//!     Foreground::power_law(2500.0, 2.55, 70e6),
//!     CalLoad::new("hot", 400.0),
//!     Gain::new(2.0),
//! ]?;
//! let waterfall = twin.forward(&state)?.into_data()?;
//! assert_eq!([waterfall.at(0, 0), waterfall.at(1, 0)], [5000.0, 800.0]);
//! # Ok::<(), rheplicant::Error>(())
//! ```

mod antenna;
mod digitiser;
mod file;
mod foreground;
mod gain;
mod interpolate;
mod load;
mod noise;
mod noise_wave;
mod reflection;
mod rhino;
mod signal;
mod template;
mod touchstone;

pub use antenna::{AntennaLoss, BeamSpill};
pub use digitiser::Adc;
pub use file::{FileError, cut_short, read_text};
pub use foreground::{Foreground, ForegroundFamily, SmoothForeground};
pub use gain::{Bandpass, Gain};
pub use load::CalLoad;
pub use noise::{Noise, RadiometerNoise};
pub use noise_wave::{Couplings, NoiseWave};
pub use num_complex::Complex64;
pub use reflection::{Cable, Gamma};
pub use rhino::{Observation, RhinoFile, RhinoOptions, write_rhino};
pub use signal::{FlattenedGaussian, GlobalSignal};
pub use template::{ANTENNA, RECEIVER_INPUT, assemble, single_antenna};
pub use touchstone::{NoisePoint, Touchstone};
