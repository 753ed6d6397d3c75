//! Receiver calibration: from loads of known temperature to an antenna's spectrum in kelvin.
//!
//! A [`Sweep`] turns a network analyser's readings into a reflection on the spectrometer's channels.
//! A [`Calibration`] finds the receiver's five [`SPECTRA`] from its [`Load`]s, and its [`Solution`]
//! calibrates any other [`Source`]. With `Q` the three-position switch ratio, `R` the receiver's
//! reflection, and the [`Couplings`](rheplicant_radio::Couplings) of a source at temperature `T`:
//!
//! ```text
//! (scale t_noise Q + t_load - offset) (1 - |R|^2) = T src + t_unc unc + t_cos cos + t_sin sin
//! ```
//!
//! ```
//! use rheplicant::linspace;
//! use rheplicant_calibrate::{Calibration, Load, Settings, Source};
//! use rheplicant_radio::Complex64;
//!
//! // A matched receiver with a scale of 1.25 and no noise waves.
//! let freq = linspace(50e6, 100e6, 64);
//! let source = |kelvin: f64, size: f64| {
//!     let ratio = (kelvin * (1.0 - size * size) - 300.0) / 1250.0;
//!     let gamma = freq.iter().map(|f| Complex64::from_polar(size, -2e-7 * f)).collect();
//!     Source { sigma: Some(vec![1e-4; 64]), ..Source::new(vec![ratio; 64], gamma) }
//! };
//! let loads = [("ambient", 296.0, 0.0), ("hot", 399.0, 0.0), ("open", 296.0, 0.9)]
//!     .map(|(name, kelvin, size)| Load::new(name, source(kelvin, size), kelvin));
//! let calibration = Calibration::new(&freq, &[Complex64::ZERO; 64], &loads, Settings::default())?;
//! let sky = calibration.solve()?.apply(&source(1700.0, 0.2))?;
//! assert!((sky.temperature[0] - 1700.0).abs() < 0.01);
//! # Ok::<(), rheplicant_calibrate::Error>(())
//! ```

mod apply;
mod calibration;
mod equation;
mod error;
mod order;
mod polynomial;
mod scatter;
mod smooth;
mod solution;
mod solve;
mod source;
mod sweep;
mod verdict;

pub use apply::Calibrated;
pub use calibration::{Calibration, Settings, Weighting};
pub use equation::{SPECTRA, Terms};
pub use error::{Error, Problem, Result};
pub use scatter::LoadFit;
pub use smooth::Smoothed;
pub use solution::Solution;
pub use source::{Load, Loss, Source};
pub use sweep::{Line, Standard, Sweep};
