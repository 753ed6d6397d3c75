//! The density of many points at once.

use rheplicant::Batch;
use rheplicant_compile::Port;

use super::Model;
use crate::latent::dimension;
use crate::rows::{join, split};
use crate::{Function, Result, Runner};

/// Evaluates a model's log density and its gradient for batches of points, on the model's device.
pub struct BatchDensity(Runner);

impl BatchDensity {
    /// `points` has a row for each point, in [standard coordinates](Model::to_standard). Returns
    /// the log density of those coordinates as one column, and its gradient in the shape of `points`.
    /// The densities come back to the host in the same trip, and the gradients stay on the device.
    pub fn evaluate(&mut self, points: &Batch) -> Result<[Batch; 2]> {
        let (mut outputs, values) = self.0.map_and_read(std::slice::from_ref(points), 0)?;
        Ok([values.into(), outputs.swap_remove(1)])
    }
}

impl Model {
    /// Something to evaluate the density of many points with. Keep it from batch to batch.
    pub fn batch_density(&self) -> Result<BatchDensity> {
        Ok(BatchDensity(self.flat_density(true)?.runner()))
    }

    /// From a row of standard coordinates to their log density, and its gradient as a row.
    pub(crate) fn flat_density(&self, jacobian: bool) -> Result<&Function> {
        let build = || self.flattened(self.standard_density(jacobian)?, 1);
        self.cache.flat_density[usize::from(jacobian)].get(build)
    }

    /// From a row of standard coordinates to their log-likelihood, with any factors.
    pub(crate) fn flat_likelihood(&self) -> Result<&Function> {
        self.cache.flat_likelihood.get(|| self.flattened(&self.joint.standard_likelihood()?, 0))
    }

    /// From a row of standard coordinates to a row of physical values.
    pub(crate) fn flat_physical(&self) -> Result<Function> {
        self.flattened(self.physical()?, 0)
    }

    /// A function of the latents as one of a row. All but its first `kept` outputs become one row.
    pub(crate) fn flattened(&self, function: &Function, kept: usize) -> Result<Function> {
        let (sites, function) = (self.sites().to_vec(), function.clone());
        let ports = vec![Port::hot([1, dimension(&sites)])];
        Ok(Function::new(ports, &self.joint.execution, move |row, device| {
            let mut outputs = function.call(&split(&row[0], &sites), device)?;
            let rest = join(outputs.split_off(kept));
            Ok([outputs, vec![rest]].concat())
        })?)
    }
}
