//! The prediction as `A x + b`, in physical units and without a matrix.

use rheplicant::Array;

use crate::{Model, Result, Runner, Site, Values};

/// The linear map from a group of latents to the prediction, and its transpose.
pub struct LinearOperator {
    sites: Vec<Site>,
    offset: Array,
    forward: Runner,
    adjoint: Runner,
}

impl Model {
    /// The prediction as a linear function of `names`, the other latents being as in `at`. Clamps on
    /// the way are taken not to be reached.
    pub fn linear_operator(&self, names: &[&str], at: &Values) -> Result<LinearOperator> {
        let block = self.indices(names)?;
        self.require_linear(&block, at)?;
        let mut origin = self.joint.space.flatten(at)?;
        block.iter().for_each(|&index| origin[self.sites()[index].range.clone()].fill(0.0));
        let predict = self.joint.predict.unclamped(&block);
        let (mut forward, mut adjoint) =
            (predict.pushforward(&block)?.runner(), predict.pullback(&block)?.runner());
        for (index, site) in self.sites().iter().enumerate() {
            forward.set(index, site.array(&origin))?;
            adjoint.set(index, site.array(&origin))?;
        }
        let sites = self.packed(&block);
        Ok(LinearOperator {
            sites,
            offset: predict.runner().evaluate(&[&origin])?.swap_remove(0),
            forward,
            adjoint,
        })
    }
}

impl LinearOperator {
    /// The layout of `x`.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// `b`: the prediction when the group is zero.
    pub fn offset(&self) -> &Array {
        &self.offset
    }

    /// `A x`.
    pub fn apply(&mut self, x: &[f64]) -> Result<Array> {
        Ok(self.forward.evaluate(&[x])?.swap_remove(0))
    }

    /// `A^T y`.
    pub fn adjoint(&mut self, y: &Array) -> Result<Vec<f64>> {
        Ok(self.adjoint.evaluate(&[y.values()])?.into_iter().flat_map(Array::into_values).collect())
    }
}
