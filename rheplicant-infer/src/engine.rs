//! The engine trait, exact draws, and the automatic choice of engine.

use crate::posterior::check_size;
use crate::{Cg, Driver, Error, LinearBlock, Model, Nuts, Posterior, Result, Values};

/// A way to turn a model into a posterior.
pub trait Engine {
    /// Refuses a model or settings that the engine cannot take, without running it.
    fn check(&self, model: &Model) -> Result<()>;

    /// Fits `model`. Call it through [`Model::sample`].
    fn fit(&self, model: &Model, driver: &Driver) -> Result<Posterior>;
}

/// Independent draws, for a model that is linear in all its latents and has normal priors.
#[derive(Clone, Debug, PartialEq)]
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
    fn check(&self, model: &Model) -> Result<()> {
        check_size(self.chains, self.draws, crate::latent::dimension(model.sites()))?;
        model.require_conjugate(&model.all())
    }

    fn fit(&self, model: &Model, driver: &Driver) -> Result<Posterior> {
        self.check(model)?;
        let gaussian = LinearBlock::new(model, &model.all())?.solve(&Values::new(), &self.cg)?;
        let draws = gaussian.draws(self.chains * self.draws, driver.clone())?;
        let mut posterior =
            Posterior::independent("exact", model.sites(), self.chains, draws.into_values());
        let flat = |values: &Values| model.joint.space.flatten(values);
        posterior.best = flat(&gaussian.mean()?)?;
        posterior.exact =
            gaussian.sd()?.as_ref().map(flat).transpose()?.map(|sd| [posterior.best.clone(), sd]);
        posterior.log_evidence = gaussian.log_evidence()?;
        posterior.assess(model)
    }
}

/// The engine that [`Auto`] picks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Its name.
    pub engine: &'static str,
    /// Why, in one sentence.
    pub reason: String,
}

/// Lets the model's structure choose: exact draws if it allows them, and NUTS otherwise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Auto {
    /// The settings of NUTS. Its numbers of chains and draws serve exact draws too.
    pub nuts: Nuts,
    /// The linear solver.
    pub cg: Cg,
}

impl Auto {
    /// What [`Model::sample`] would do, and why.
    pub fn route(&self, model: &Model) -> Result<Route> {
        model.require_priors()?;
        let (engine, reason) = match model.require_conjugate(&model.all()) {
            Ok(()) => ("exact", "every latent is linear and has a normal prior".into()),
            Err(Error::NotGaussian(latent)) => {
                ("nuts", format!("the prior of `{latent}` is not normal"))
            }
            Err(Error::VaryingNoise(cause)) => ("nuts", format!("the noise depends on {cause}")),
            Err(Error::NotLinear { latents, .. }) => {
                ("nuts", format!("the prediction is not linear in {latents}"))
            }
            Err(error) => return Err(error),
        };
        Ok(Route { engine, reason })
    }
}

impl Engine for Auto {
    fn check(&self, model: &Model) -> Result<()> {
        self.nuts.check(model)
    }

    fn fit(&self, model: &Model, driver: &Driver) -> Result<Posterior> {
        let Route { engine, mut reason } = self.route(model)?;
        let exact = Exact { chains: self.nuts.chains, draws: self.nuts.draws, cg: self.cg.clone() };
        let mut posterior = match (engine == "exact").then(|| exact.fit(model, driver)) {
            Some(Err(Error::Saturated { place, .. })) => {
                reason = format!("the prediction saturates {place}");
                self.nuts.fit(model, driver)?
            }
            Some(result) => result?,
            None => self.nuts.fit(model, driver)?,
        };
        posterior
            .notes
            .insert(0, format!("The engine `{}` was chosen because {reason}.", posterior.engine));
        Ok(posterior)
    }
}
