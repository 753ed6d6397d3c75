//! The memory of a campaign: nights compressed to likelihood factors, and their archive.
//!
//! A [`Factorization`] says which latents hold for the whole campaign. A [`Compressor`] turns each
//! [`Night`] into a small [`Term`]. A [`Memory`] adds the terms up and is a target for any engine,
//! and its [`Archive`] keeps them in a file. Everything is in float64.
//!
//! ```
//! use rheplicant::{Array, Key};
//! use rheplicant_campaign::{Compressor, Factorization, Memory, Night};
//! use rheplicant_infer::{Auto, NoiseModel, Prior};
//!
//! let parts = Factorization::builder()
//!     .latent("slope", Prior::normal(0.0, 10.0))
//!     .latent("offset", Prior::normal(0.0, 2.0))
//!     .per_night("offset")
//!     .build()?;
//! let columns = [("slope", Array::column([-1.0, 0.0, 1.0])), ("offset", Array::column([1.0; 3]))];
//! let compressor = Compressor::of_matrices(&parts, columns, None)?;
//!
//! let mut memory = Memory::new(&parts);
//! for data in [[-0.9, 1.1, 3.1], [-2.5, -0.5, 1.5]] {
//!     let night = Night::new(&Array::row(data), &NoiseModel::homoscedastic(0.1))?;
//!     memory.remember(compressor.compress(&night)?)?;
//! }
//! let slope = memory.sample(&Auto::default(), Key::new(1))?.summary().latents["slope"][0];
//! assert!((slope.mean - 2.0).abs() < 1e-3 && (slope.sd - 0.05).abs() < 1e-5);
//! # Ok::<(), rheplicant_campaign::Error>(())
//! ```

mod archive;
mod basis;
mod chain;
mod compress;
mod diagnostics;
mod digest;
mod draws;
mod error;
mod factorization;
mod form;
mod layout;
mod memory;
mod night;
mod term;

use rheplicant::slices::{add_scaled, dot};

pub use archive::{Allow, Archive, Entry};
pub use basis::{Bank, Basis, Fidelity, Method, Reduction};
pub use chain::{Smoothed, Transition};
pub use compress::Compressor;
pub use diagnostics::{
    Audit, CoherentMode, Conditioning, Floor, HeldOut, Limits, SIGNIFICANT, Shrinkage, Suspect,
    Symptom, TemplateMode, shrinkage_power,
};
pub use digest::Digest;
pub use error::{Error, Result};
pub use factorization::{Factorization, FactorizationBuilder};
pub use form::{Column, Form, Gaussian};
pub use layout::{Layout, Nuisance};
pub use memory::Memory;
pub use night::Night;
pub use term::{Approximation, Estimator, Record, Support, Term};

type Function = rheplicant_compile::Function<rheplicant::Error>;
type Runner = rheplicant_compile::Runner<rheplicant::Error>;

/// The square root of float64's precision.
const SQRT_EPSILON: f64 = 1.0 / (1u64 << 26) as f64;
/// A column is dependent if the others leave less than this fraction of it. It allows for the
/// rounding of a million rows, and keeps nearly parallel foreground terms apart.
const DEPENDENT: f64 = 1e-11;
