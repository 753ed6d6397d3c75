//! A twin read backwards: latents, priors and noise make a [`Model`], and an [`Engine`] turns it
//! into a [`Posterior`].
//!
//! ```
//! use burn::module::Module;
//! use rheplicant::{Array, Grid, Key, Operator, Parameter, State};
//! use rheplicant_infer::{Auto, Model, NoiseModel, Prior};
//!
//! #[derive(Module, Debug)]
//! struct Level {
//!     level: Parameter,
//! }
//!
//! impl Operator for Level {
//!     fn forward(&self, state: &State) -> rheplicant::Result<State> {
//!         state.with_data(self.level.field())
//!     }
//! }
//!
//! let state = State::new(&Grid::new([0.0], [60e6, 70e6, 80e6, 90e6])?);
//! let model = Model::builder(Level { level: 0.0.into() }, &state)
//!     .observe(Array::row([2.9, 3.1, 3.2, 2.8]), NoiseModel::homoscedastic(0.2))
//!     .free("level", Prior::normal(0.0, 100.0))
//!     .build()?;
//! let summary = model.sample(Auto::default(), Key::new(1))?.summary();
//! assert!((summary.latents["level"][0].sd - 0.1).abs() < 1e-6);
//! # Ok::<(), rheplicant_infer::Error>(())
//! ```

mod analysis;
mod annealed;
mod correlation;
mod custom;
pub mod diagnostics;
mod driver;
mod engines;
mod error;
mod field_prior;
mod hmc;
mod importance;
pub mod kalman;
mod latent;
mod likelihood;
mod linear;
mod measured;
mod metropolis;
mod model;
mod modules;
mod nested;
mod noise;
mod nuts;
mod optimise;
mod plan;
mod posterior;
mod prior;
mod rows;
mod stepper;
mod target;
mod variational;
mod whitening;

pub use analysis::{Covariance, Identifiability, Information, Pairs, Predictive, Sensitivity};
pub use annealed::{Annealed, Langevin};
pub use custom::{Calls, Custom, CustomBuilder};
pub use driver::{Checkpoints, Driver, Keeper, Progress, Ranks};
pub use engines::{Auto, Collapsed, Engine, Exact, Laplace, Registry, Route};
pub use error::{Error, Result};
pub use field_prior::FieldPrior;
pub use hmc::{Hmc, Length};
pub use importance::{Importance, Proposal};
pub use latent::{Latent, Site, Values};
pub use linear::{Cg, Factor, Gaussian, Gls, LinearBlock, LinearOperator, Reweighted};
pub use linear::{Design, Root};
pub use measured::Measured;
pub use metropolis::{Metropolis, Moves};
pub use model::{BatchDensity, Density, Fit, Model, ModelBuilder, Traced};
pub use modules::{BayesianDense, Uncertain};
pub use nested::{Dynamic, Mode, Nested, NestedRun, Replacement, Stop, WarmStart};
pub use noise::NoiseModel;
pub use nuts::{Metric, Nuts, Start};
pub use optimise::{Adam, Descent, Evolution, Map, Optimum, Polish, Rule};
pub use plan::{Block, BlockEngine, Gibbs, Plan};
pub use posterior::{Posterior, Problem, Statistics, Summary, Table, Weighted};
pub use prior::{Dirichlet, Distribution, Gradient, MultivariateNormal, Prior};
pub use target::{Evaluator, Target};
pub use variational::{Ensemble, Guide, Loss, Vi};

type Function = rheplicant_compile::Function<rheplicant::Error>;
type Runner = rheplicant_compile::Runner<rheplicant::Error>;
