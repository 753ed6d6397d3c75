//! The parts of a model, for building other models of the same latents.

use super::Model;
use crate::error::require;
use crate::{Function, Latent, Result};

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
