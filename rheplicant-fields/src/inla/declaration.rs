//! The declaration of a latent Gaussian model.

use rheplicant::Array;
use rheplicant_infer::Latent;

use super::Observations;
use crate::{Component, Result, Sparse};

#[derive(Clone, Debug)]
pub(super) struct Effect {
    pub component: Component,
    /// From its values to the predictor.
    pub design: Sparse,
}

/// Data whose linear predictor is an offset plus a sum of Gaussian effects. Nothing is checked until
/// [`Inla::solve`](crate::Inla::solve).
#[derive(Clone, Debug)]
pub struct LatentGaussian {
    pub(super) data: Vec<f64>,
    pub(super) observations: Observations,
    pub(super) offset: Array,
    pub(super) hypers: Vec<(String, Latent)>,
    pub(super) effects: Vec<(String, Result<Effect>)>,
}

impl LatentGaussian {
    /// A model of `data`. A NaN among them is missing, and its predictor is still estimated.
    pub fn new(data: impl Into<Vec<f64>>, observations: Observations) -> Self {
        let (hypers, effects) = (Vec::new(), Vec::new());
        Self { data: data.into(), observations, offset: 0.0.into(), hypers, effects }
    }

    /// Adds known values to the predictor: one number, or one for each datum.
    pub fn offset(self, offset: impl Into<Array>) -> Self {
        Self { offset: offset.into(), ..self }
    }

    /// Declares a hyperparameter, which the formulas of the effects and the observations may read.
    /// Its prior is a [`Pc`](crate::Pc), or any [`Prior`](rheplicant_infer::Prior) with fixed arguments.
    pub fn hyper(mut self, name: &str, prior: impl Into<Latent>) -> Self {
        self.hypers.push((name.into(), prior.into()));
        self
    }

    /// Adds a constant, whose prior is normal about zero with this sd.
    pub fn intercept(self, name: &str, sd: f64) -> Self {
        let ones = vec![1.0; self.data.len()];
        self.fixed(name, &ones, sd)
    }

    /// Adds a coefficient times `covariate`. Its prior is normal about zero with this sd.
    pub fn fixed(mut self, name: &str, covariate: &[f64], sd: f64) -> Self {
        let effect = || {
            let design = Sparse::from_dense(&Array::column(covariate))?;
            Ok(Effect { component: Component::iid(1)?.sd(sd), design })
        };
        self.effects.push((name.into(), effect()));
        self
    }

    /// Adds to each datum the value of `component` that `index` gives for it, counted row by row.
    pub fn effect(
        mut self,
        name: &str,
        component: Component,
        index: impl IntoIterator<Item = usize>,
    ) -> Self {
        // One more than is needed shows a list that is too long, and cuts one that has no end.
        let index = index.into_iter().take(self.data.len() + 1).enumerate();
        let ones: Vec<_> = index.map(|(datum, at)| (datum, at, 1.0)).collect();
        let design = Sparse::new([ones.len(), component.structure.size()], ones);
        self.effects.push((name.into(), design.map(|design| Effect { component, design })));
        self
    }

    /// Adds `design` times `component`. The matrix has a row for each datum.
    pub fn effect_through(mut self, name: &str, component: Component, design: Sparse) -> Self {
        self.effects.push((name.into(), Ok(Effect { component, design })));
        self
    }
}
