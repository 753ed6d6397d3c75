//! Which latents have an exactly Gaussian posterior, given the others.

use rheplicant::Expr;
use rheplicant_compile::Linearity;

use super::Model;
use crate::likelihood::Scale;
use crate::{Error, Result, Values};

impl Model {
    /// Refuses a block without normal priors, or in which the prediction is not jointly linear.
    pub(crate) fn require_gaussian(&self, block: &[usize]) -> Result<()> {
        let priors = &self.joint.space.priors;
        if let Some(&index) = block.iter().find(|&&index| {
            priors[index].as_ref().is_none_or(|prior| !prior.is_gaussian()) || self.is_warped(index)
        }) {
            return Err(Error::NotGaussian(self.sites()[index].name.clone()));
        }
        self.require_no_factor(block)?;
        self.require_linear(block, &Values::new())?;
        // A latent that sets another's prior acts through it too, in standard coordinates.
        let is_parent = (0..priors.len())
            .flat_map(|index| self.joint.space.args(index))
            .any(|arg| self.reads(arg, block));
        if is_parent
            && (self.misfit()?.linearity(0, block).is_none_or(|kind| kind == Linearity::Nonlinear)
                || matches!(self.joint.likelihood.scale, Scale::Formula(_)))
        {
            return Err(Error::NotLinear {
                latents: self.names(block),
                evidence: ", which set another latent's prior".into(),
            });
        }
        Ok(())
    }

    pub(crate) fn require_no_factor(&self, block: &[usize]) -> Result<()> {
        let factored = block.iter().find(|&&index| self.joint.space.is_factored(index));
        factored.map_or(Ok(()), |&index| Err(Error::Factored(self.sites()[index].name.clone())))
    }

    /// Refuses a noise level that depends on the block.
    pub(crate) fn require_fixed_noise(&self, block: &[usize]) -> Result<()> {
        match &self.joint.likelihood.scale {
            Scale::Prediction { .. } => Err(Error::VaryingNoise("the prediction".into())),
            Scale::Formula(sigma) if self.reads(sigma, block) => {
                Err(Error::VaryingNoise(self.names(block)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn require_conjugate(&self, block: &[usize]) -> Result<()> {
        self.require_fixed_noise(block)?;
        self.require_gaussian(block)?;
        // That prior depends on every latent.
        self.joint.jeffreys.as_ref().map_or(Ok(()), |jeffreys| {
            Err(Error::NotGaussian(self.sites()[jeffreys.block[0]].name.clone()))
        })
    }

    /// A large group that is jointly conjugate. A gain and a temperature are each linear but not
    /// together, so latents that were declared linear choose first, and then the largest.
    pub(crate) fn conjugate_group(&self) -> Result<Vec<usize>> {
        let (mut candidates, mut group) = (self.all(), Vec::new());
        candidates.sort_by_key(|&index| {
            std::cmp::Reverse((
                self.joint.space.declared_linear[index],
                self.sites()[index].range.len(),
            ))
        });
        for index in candidates {
            group.push(index);
            match self.require_conjugate(&group) {
                Err(
                    Error::NotGaussian(_)
                    | Error::Factored(_)
                    | Error::NotLinear { .. }
                    | Error::VaryingNoise(_),
                ) => _ = group.pop(),
                other => other?,
            }
        }
        group.sort_unstable();
        Ok(group)
    }

    fn reads(&self, formula: &Expr, block: &[usize]) -> bool {
        block.iter().any(|&index| formula.names().contains(&&*self.sites()[index].name))
    }
}
