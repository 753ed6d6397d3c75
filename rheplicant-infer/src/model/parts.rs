//! The parts of a model, for building other models of the same latents.

use rheplicant::Expr;

use super::Model;
use crate::error::require;
use crate::prior::Family;
use crate::{Function, Latent, Prior, Result};

impl Model {
    /// The declaration of each latent, with its shape and starting value. It is refused if a factor
    /// or a Jeffreys prior adds to what they say.
    pub fn latents(&self) -> Result<Vec<(String, Latent)>> {
        let expected = "left out, since only the latents' own priors can be carried over";
        require(self.joint.jeffreys.is_none(), "a Jeffreys prior", "declared", expected)?;
        require(self.joint.space.factors.is_empty(), "a factor", "declared", expected)?;
        let whole = |(name, latent): &(String, Latent)| {
            let init = &self.init()[name];
            (name.clone(), latent.clone().shape(init.shape()).init(init.clone()))
        };
        Ok(self.declared.latents.iter().map(whole).collect())
    }

    /// The function from the latents, in physical units, to the prediction.
    pub fn prediction(&self) -> &Function {
        &self.joint.predict
    }

    /// The function from each latent's standard coordinates to each one's physical values.
    pub fn transform(&self) -> Result<&Function> {
        self.physical()
    }
}

impl Latent {
    /// The arguments of its prior.
    pub fn formulas(&self) -> &[Expr] {
        self.args()
    }

    /// The mean and the standard deviation, if its elements are independent and normal.
    pub fn as_normal(&self) -> Option<[&Expr; 2]> {
        self.prior.as_ref().filter(|_| self.whole.is_none())?.as_normal()
    }
}

impl Prior {
    /// The mean and the standard deviation, if this is a plain normal distribution.
    pub fn as_normal(&self) -> Option<[&Expr; 2]> {
        match self.args() {
            [mean, sd] if self.family() == Some(Family::Normal) => Some([mean, sd]),
            _ => None,
        }
    }
}
