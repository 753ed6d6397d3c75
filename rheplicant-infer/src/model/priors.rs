//! The priors of all latents together.

use burn::tensor::Tensor;
use rheplicant::{Array, Expr, Field};

use super::space::{Fields, Space};
use crate::prior::{Applied, Family};
use crate::{Error, Prior, Result, Site};

/// A latent without a prior still gets this much curvature, so that a solve is always defined.
const NO_PRIOR: f64 = 1e-12;

impl Space {
    /// The log prior, as a density over physical values.
    pub fn log_prior(&self, values: &Fields) -> rheplicant::Result<Field> {
        let (mut earlier, mut total) = (Fields::new(), Field::scalar(0.0));
        for (index, (name, value)) in values.iter().enumerate() {
            total = total + self.own_log_prior(index, value, &earlier)?;
            earlier.insert(name.clone(), value.clone());
        }
        Ok(total)
    }

    /// One latent's term of that.
    pub fn own_log_prior(
        &self,
        index: usize,
        value: &Field,
        earlier: &Fields,
    ) -> rheplicant::Result<Field> {
        match (&self.wholes[index], &self.priors[index]) {
            (Some(whole), _) => whole.given(earlier, self.state.grid())?.density(value),
            (_, Some(prior)) => Ok(prior.given(earlier, self.state.grid())?.density(value)),
            _ => Ok(Field::scalar(0.0)),
        }
    }

    /// The log prior, as a density over standard coordinates, less any [penalties](Self::penalties).
    pub fn standard_log_prior(&self, standard: &[Tensor<2>]) -> rheplicant::Result<Field> {
        let is_shaped = |prior: &Prior| !prior.shape_args().is_empty();
        let values = self.priors.iter().flatten().any(is_shaped).then(|| self.physical(standard));
        let (values, mut total) = (values.transpose()?.unwrap_or_default(), Field::scalar(0.0));
        for (index, (prior, u)) in self.priors.iter().zip(standard).enumerate() {
            let prior = match prior {
                Some(prior) if is_shaped(prior) => self.given(prior, &values, index)?,
                Some(prior) => prior.applied(Vec::new()),
                None => continue,
            };
            total = total + prior.standard_density(&u.clone().into());
        }
        Ok(total)
    }

    /// The prior of the latent at `index`, which sees only the `values` before it.
    pub fn given(
        &self,
        prior: &Prior,
        values: &Fields,
        index: usize,
    ) -> rheplicant::Result<Applied> {
        prior.given(&super::before(values, index), self.state.grid())
    }

    /// How many of `values` are not strictly inside the support of their priors.
    pub fn strays(&self, values: &Fields) -> rheplicant::Result<Field> {
        let mut priors =
            self.priors.iter().enumerate().filter_map(|(at, prior)| Some((at, prior.as_ref()?)));
        priors.try_fold(Field::scalar(0.0), |total, (index, prior)| {
            Ok(total + self.given(prior, values, index)?.strays(&values[index]))
        })
    }

    /// A latent's family and its arguments, if its elements are independent of each other and of
    /// all other latents.
    pub fn fixed_prior(&self, index: usize) -> Result<Option<(Family, Vec<Array>)>> {
        let prior = self.priors[index].as_ref().filter(|_| self.wholes[index].is_none());
        let Some(prior) = prior else { return Ok(None) };
        let is_fixed =
            prior.args().iter().flat_map(Expr::names).all(|name| self.index(name).is_err());
        let Some(family) = prior.family().filter(|_| is_fixed) else { return Ok(None) };
        let args = prior.given(&Fields::new(), self.state.grid())?.args;
        Ok(Some((family, args.iter().map(Field::to_array).collect::<Result<_, _>>()?)))
    }

    /// Refuses a flat prior.
    pub fn require_proper(&self) -> Result<()> {
        let is_flat = |prior: &Option<Prior>| prior.as_ref().is_some_and(|p| !p.base.is_proper());
        self.priors.iter().position(is_flat).map_or(Ok(()), |index| {
            let name = &self.sites[index].name;
            Err(Error::ImproperPrior(format!(
                "that of `{name}` is `flat`; use `uniform` or another"
            )))
        })
    }

    /// Roughly the curvature that the priors, times `weight`, give each standard coordinate.
    pub fn prior_precision(&self, weight: f64) -> Vec<f64> {
        let each = |(index, site): (usize, &Site)| {
            let has_width = self.is_penalised(index)
                || self.priors[index].as_ref().is_some_and(|prior| prior.base != Family::FREE);
            vec![if has_width { weight.max(NO_PRIOR) } else { NO_PRIOR }; site.range.len()]
        };
        self.sites.iter().enumerate().flat_map(each).collect()
    }
}
