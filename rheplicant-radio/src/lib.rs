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
mod axis;
mod digitiser;
mod drift;
mod emi;
mod environment;
mod file;
mod flicker;
mod foreground;
mod gain;
mod history;
mod interpolate;
mod line;
mod load;
mod noise;
mod noise_wave;
mod pickup;
mod processing;
mod propagation;
mod reflection;
mod response;
mod rfi;
mod rhino;
mod signal;
mod template;
mod tone;
mod touchstone;
mod two_port;
mod uniform;

pub use antenna::{AntennaLoss, BeamSpill};
pub use digitiser::{Adc, Quantiser};
pub use drift::{GainDrift, ThermalGain};
pub use emi::{Emi, EmiHarmonics};
pub use environment::TEMPERATURE;
pub use file::{FileError, cut_short, read_text};
pub use flicker::Flicker;
pub use foreground::{Foreground, ForegroundFamily, SmoothForeground};
pub use gain::{Bandpass, Gain};
pub use history::{TanhSignal, TanhStep};
pub use line::Lineshape;
pub use load::{CalLoad, Load};
pub use noise::{Noise, RadiometerNoise};
pub use noise_wave::{Couplings, NoiseWave};
pub use num_complex::Complex64;
pub use pickup::{AtmosphericEmission, BasisTemperature, GroundPickup};
pub use processing::{
    ApplyCalibration, Averaging, Bins, FilterMode, FourierFilter, SIDEREAL_DAY, SiderealFilter,
    SurfaceFlagger, SwitchRatio, ThresholdFlagger, ToneCalibration,
};
pub use propagation::{Ionosphere, IonosphereSlab, Troposphere};
pub use reflection::{Cable, Gamma};
pub use response::{Butterworth, StandingWave};
pub use rfi::{Rfi, RfiBursts, RfiLines};
pub use rhino::{Observation, RhinoFile, RhinoOptions, write_rhino};
pub use signal::{FlattenedGaussian, GlobalSignal, TabulatedSignal};
pub use template::{ANTENNA, RECEIVER_INPUT, assemble, single_antenna};
pub use tone::CwTone;
pub use touchstone::{NoisePoint, Touchstone};
pub use two_port::{Coax, TwoPort};
pub use uniform::{PointSources, UniformSky};
// For `rheplicant-sky`.
#[doc(hidden)]
pub use {axis::log_ratios, file::size as file_size, interpolate::interpolate};
