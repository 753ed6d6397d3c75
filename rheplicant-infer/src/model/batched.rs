//! The density of many points at once.

use burn::tensor::{Device, Tensor};
use rheplicant::Batch;
use rheplicant_compile::Port;

use super::Model;
use crate::latent::dimension;
use crate::{Function, Result, Runner, Site};

/// Evaluates a model's log density and its gradient for batches of points, on the model's device.
pub struct BatchDensity(Runner);

impl BatchDensity {
    /// `points` has a row for each point, in [standard coordinates](Model::to_standard). Returns
    /// the log density of those coordinates as one column, and its gradient in the shape of `points`.
    pub fn evaluate(&mut self, points: &Batch) -> Result<[Batch; 2]> {
        let outputs = self.0.map(std::slice::from_ref(points))?;
        Ok(outputs.try_into().expect("there is a value and a gradient"))
    }
}

impl Model {
    /// Something to evaluate the density of many points with. Keep it from batch to batch.
    pub fn batch_density(&self) -> Result<BatchDensity> {
        Ok(BatchDensity(self.flat_density()?.runner()))
    }

    /// From a row of standard coordinates to their log density, and its gradient as a row.
    pub(crate) fn flat_density(&self) -> Result<&Function> {
        self.cache.flat_density.get(|| {
            let (sites, density) = (self.sites().to_vec(), self.standard_density(true)?.clone());
            let ports = vec![Port::hot([1, dimension(&sites)])];
            Result::<_>::Ok(Function::new(ports, &self.joint.execution, move |point, device| {
                Ok(call_flat(&density, &sites, &point[0], device)?.into())
            })?)
        })
    }
}

/// Calls the gradient of a function of `sites` on one row, and gives the gradient as one row.
pub(crate) fn call_flat(
    density: &Function,
    sites: &[Site],
    point: &Tensor<2>,
    device: &Device,
) -> rheplicant::Result<[Tensor<2>; 2]> {
    let part = |site: &Site| {
        point.clone().narrow(1, site.range.start, site.range.len()).reshape(site.shape)
    };
    let mut outputs = density.call(&sites.iter().map(part).collect::<Vec<_>>(), device)?;
    let rows =
        outputs.drain(1..).zip(sites).map(|(part, site)| part.reshape([1, site.range.len()]));
    let gradient = Tensor::cat(rows.collect(), 1);
    Ok([outputs.swap_remove(0), gradient])
}
