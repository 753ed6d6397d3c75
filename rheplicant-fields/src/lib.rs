//! Priors for whole fields, and latent Gaussian models.
//!
//! A field lives on a [`Geometry`]. A [`Penalty`], a [`Score`] or a [`Component`] says what kind of
//! function it is, and becomes the prior of a latent. [`Weighting`] lets the data choose a penalty's
//! weight, and [`Inla`] fits a sum of components without a chain.
//!
//! ```
//! use rheplicant::{Array, Key, linspace};
//! use rheplicant_fields::{Geometry, Penalty, Weighting, measured};
//! use rheplicant_infer::{Auto, NoiseModel};
//!
//! let (nodes, mut noise) = (linspace(0.0, 1.0, 100), Key::new(1).stream());
//! let data = Array::from_fn([1, 100], |_, i| (6.0 * nodes[i]).sin() + 0.1 * noise.normal());
//! let smooth = Penalty::matern(&Geometry::line(&nodes)?, 0.3, 2)?;
//! let model = measured(smooth.weighted(1.0)?, None, data, NoiseModel::homoscedastic(0.1))?;
//! let model = Weighting::default().calibrate(&model, "field")?.model;
//! let summary = model.sample(Auto::default(), Key::new(2))?.summary();
//! assert!(summary.latents["field"][50].sd < 0.05);
//! # Ok::<(), rheplicant_fields::Error>(())
//! ```

mod component;
mod direct;
mod error;
mod geometry;
mod inla;
mod linear_map;
mod pc;
mod penalty;
mod root;
mod score;
mod sparse;
mod weighting;

pub use component::Component;
pub use direct::measured;
pub use error::{Error, Result};
pub use geometry::Geometry;
pub use inla::{Inla, InlaFit, Integration, LatentGaussian, Marginals, Observations, Strategy};
pub use pc::Pc;
pub use penalty::Penalty;
pub use score::Score;
pub use sparse::Sparse;
pub use weighting::{Calibrated, Weighting, noise_level};
