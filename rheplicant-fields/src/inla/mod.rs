//! Integrated nested Laplace approximations (Rue, Martino & Chopin 2009).

mod conditional;
mod declaration;
mod design;
mod fit;
mod observations;
mod system;
mod twin;

pub use declaration::LatentGaussian;
pub use fit::{InlaFit, Marginals};
pub use observations::Observations;

use rheplicant_infer::Driver;

use crate::Result;
use crate::error::require;
use system::System;

/// How the hyperparameters are integrated over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Integration {
    /// A grid for up to two, or for three that are far from Gaussian. Otherwise a composite design.
    #[default]
    Auto,
    /// A grid along the axes of their curvature, which follows the density wherever it leads.
    Grid,
    /// A central composite design: few points, and good for a density that is nearly Gaussian.
    Composite,
    /// Not at all: they are held at their peak.
    Mode,
}

/// How the mean of the effects is found when the observations are not Gaussian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// The mean that is best for the variational bound, at the covariance of the peak (Van Niekerk
    /// et al. 2023). Every node is corrected.
    #[default]
    Variational,
    /// The peak, shifted by the likelihood's third derivatives.
    SimplifiedLaplace,
    /// The peak itself.
    Gaussian,
}

/// The settings of INLA. It [solves](Self::solve) a [`LatentGaussian`], and is also an engine for a
/// twin whose latents are linear and Gaussian but for a few.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Inla {
    /// The rule for the hyperparameters.
    pub integration: Integration,
    /// The rule for the means.
    pub strategy: Strategy,
    /// The spacing of a grid, in standard deviations.
    pub step: f64,
    /// The fall in log density at which a grid ends.
    pub drop: f64,
    /// The starts of the search for the hyperparameters' peak.
    pub starts: usize,
    /// The draws that it makes as an engine.
    pub draws: usize,
}

impl Default for Inla {
    fn default() -> Self {
        let (integration, strategy) = Default::default();
        Self { integration, strategy, step: 0.75, drop: 6.0, starts: 2, draws: 4000 }
    }
}

impl Inla {
    fn check_settings(&self) -> rheplicant::Result<()> {
        require((0.05..=2.0).contains(&self.step), "step", self.step, "between 0.05 and 2")?;
        require((1.0..=50.0).contains(&self.drop), "drop", self.drop, "between 1 and 50")?;
        require((1..=1000).contains(&self.starts), "starts", self.starts, "between 1 and 1000")
    }

    /// Fits `model`. The key only places the later starts of the search.
    pub fn solve(&self, model: &LatentGaussian, driver: impl Into<Driver>) -> Result<InlaFit> {
        self.check_settings()?;
        let (system, driver) = (System::new(model)?, driver.into());
        let (dim, zeros) = (system.hypers.len(), vec![0.0; system.pattern.size()]);
        let from = |start: Vec<f64>| {
            let system = &system;
            move |point: &[f64]| Ok(system.conditional(point, &start)?.log_density)
        };
        // Newton's method always starts from one place, so that the density is a pure function.
        let centre = vec![0.0; dim];
        let first = system.conditional(&centre, &zeros);
        let first = first.or_else(|error| system.check_rounding(&centre).and(Err(error)))?.nodes;
        let peak = self.peak(&from(first.clone()), dim, &driver)?;
        system.check_rounding(&peak)?;
        let start = system.conditional(&peak, &first)?.nodes;
        let design = self.design(&from(start.clone()), peak, &driver)?;
        InlaFit::new(system, design, start, self.strategy, &driver)
    }
}
