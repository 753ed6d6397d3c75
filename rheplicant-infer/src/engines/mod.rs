//! The engine trait, exact draws, and the engines that are built from the others.

mod auto;
mod collapsed;
mod laplace;
mod registry;

pub use auto::{Auto, Route};
pub use collapsed::Collapsed;
pub(crate) use collapsed::Marginal;
pub use laplace::Laplace;
pub use registry::Registry;

use rheplicant::device;

use crate::posterior::check_size;
use crate::{Cg, Driver, LinearBlock, Posterior, Result, Target, Values};

/// A way to turn a target into a posterior.
pub trait Engine {
    /// Refuses a target or settings that the engine cannot take, without running it.
    fn check(&self, target: &dyn Target) -> Result<()>;

    /// Fits `target`. For a model, [`Model::sample`](crate::Model::sample) calls it.
    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior>;
}

/// Independent draws, for a model that is linear in all its latents and has normal priors.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Exact {
    /// The draws are laid out as this many chains, so that other tools can compare them.
    pub chains: usize,
    /// Draws in each chain.
    pub draws: usize,
    /// The linear solver.
    pub cg: Cg,
}

impl Default for Exact {
    fn default() -> Self {
        Self { chains: 4, draws: 1000, cg: Cg::default() }
    }
}

impl Engine for Exact {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("exact")?;
        check_size(self.chains, self.draws, crate::latent::dimension(model.sites()))?;
        model.require_conjugate(&model.all())?;
        model.check_identifiable().map(drop)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("exact")?;
        self.check(model)?;
        let gaussian = LinearBlock::new(model, &model.all())?.solve(&Values::new(), &self.cg)?;
        let draws = gaussian.draws(self.chains * self.draws, driver.clone())?;
        let mut posterior =
            Posterior::independent("exact", model.sites(), self.chains, draws.into_values());
        let flat = |values: &Values| model.joint.space.flatten(values);
        posterior.best = flat(&gaussian.mean()?)?;
        posterior.exact =
            gaussian.sd()?.as_ref().map(flat).transpose()?.map(|sd| [posterior.best.clone(), sd]);
        // Any factors here are constants, as that of an observed latent can be.
        let space = &model.joint.space;
        let constant =
            space.log_factor(&space.fields(&posterior.best), &device::cpu())?.to_array()?;
        posterior.log_evidence = gaussian.log_evidence()?.map(|log| log + constant.at(0, 0));
        posterior.assess(model)
    }
}
