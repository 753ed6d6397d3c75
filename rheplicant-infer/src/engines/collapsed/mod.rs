//! NUTS on the nonlinear latents, with the linear ones integrated out and then drawn exactly.
//!
//! Given the others, `theta`, the linear latents are Gaussian with mean `m` and information `R^T R`,
//! so `ln p(theta) = ln p(theta, m) - ln det R` plus a constant. The first term's gradient is the
//! joint one at `m`, where the linear latents' own gradient vanishes.

mod marginal;
mod worker;

pub(crate) use marginal::Marginal;

use crate::{Driver, Engine, Error, Model, Nuts, Posterior, Result, Target};

/// NUTS with the linear latents integrated out. They are found from the model.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Collapsed(pub Nuts);

impl Collapsed {
    fn marginal(model: &Model) -> Result<Marginal> {
        let block = model.conjugate_group()?;
        let found = (!block.is_empty() && block.len() < model.sites().len())
            .then(|| Marginal::new(model, &block))
            .transpose()?;
        found.flatten().ok_or(Error::NothingToCollapse)
    }
}

impl Engine for Collapsed {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let model = target.require_model("collapsed")?;
        self.0.check(model)?;
        Self::marginal(model).map(drop)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("collapsed")?;
        self.0.check(model)?;
        Self::marginal(model)?.sample(&self.0, 0, driver)
    }
}
