//! What a model does for priors that are not normalised, or have only a score.

use burn::tensor::Tensor;
use rheplicant::{Expr, Field};

use super::Model;
use super::space::Space;
use crate::likelihood::Scale;
use crate::{Error, FieldPrior, Result, Values};

impl Space {
    /// For each latent, the gradient of its blurred score prior, or zeros.
    pub fn scores(&self, standard: &[Tensor<2>], blur: &Field) -> rheplicant::Result<Vec<Field>> {
        let each = self.wholes.iter().zip(standard).map(|(whole, u)| match whole {
            Some(whole) if !whole.prior.has_value() => whole.prior.score(&u.clone().into(), blur),
            _ => Ok(u.zeros_like().into()),
        });
        each.collect()
    }
}

impl Model {
    fn first_whose_prior(&self, test: impl Fn(&dyn FieldPrior) -> bool) -> Option<&str> {
        let mut names = self.sites().iter().map(|site| &*site.name);
        names.find(|name| self.field_prior(name).is_some_and(&test))
    }

    /// A latent whose prior has only a score.
    pub(crate) fn scored(&self) -> Option<&str> {
        self.first_whose_prior(|prior| !prior.has_value())
    }

    /// A latent whose prior is not normalised.
    pub(crate) fn unnormalised(&self) -> Option<&str> {
        self.first_whose_prior(|prior| !prior.is_normalised())
    }

    /// Whether the model is linear, under fixed noise, with fixed priors that are normal or convex
    /// penalties.
    pub(crate) fn has_one_peak(&self) -> bool {
        let (space, all) = (&self.joint.space, self.all());
        let is_convex = |&index: &usize| {
            let mut read = space.args(index).iter().flat_map(Expr::names);
            let whole = space.wholes[index].as_ref();
            let is_penalty = whole.is_some_and(|whole| !whole.prior.is_normalised());
            read.all(|name| space.index(name).is_err())
                && (is_penalty || self.require_conjugate(&[index]).is_ok())
        };
        space.factors.is_empty()
            && all.iter().all(is_convex)
            && self.require_fixed_noise(&all).is_ok()
            && self.require_linear(&all, &Values::new()).is_ok()
    }

    /// Refuses a model whose log density has no value.
    pub(crate) fn require_value(&self) -> Result<()> {
        self.scored().map_or(Ok(()), |name| Err(Error::NoValue(name.into())))
    }

    /// Refuses a model that cannot be sampled by an engine that needs the log density's value.
    pub(crate) fn require_priors(&self) -> Result<()> {
        self.require_value()?;
        self.require_priors_or_scores()
    }

    /// Whether the noise level is a formula in the latents.
    pub fn infers_noise(&self) -> bool {
        matches!(self.joint.likelihood.scale, Scale::Formula(_))
    }

    /// The latents that [`Auto`](crate::Auto) would solve for exactly, given the others.
    pub fn conjugate_latents(&self) -> Result<Vec<&str>> {
        Ok(self.conjugate_group()?.into_iter().map(|index| &*self.sites()[index].name).collect())
    }
}
