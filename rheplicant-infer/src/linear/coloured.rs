//! The Jacobian by standard coordinates as `G J`, for latents with a prior on the whole field.
//!
//! Such a prior ties every channel to every other, so that Jacobian is dense. The one by physical
//! values keeps its structure, and has a cheap factor `G` however many the samples. `J`, the
//! derivative of the physical values, does not involve the data.

use faer::Mat;
use rheplicant::{Array, Expr};

use super::{Factor, Jacobian};
use crate::rows::join;
use crate::{Model, Result, Runner};

/// The most unknowns for which `J` is held.
pub(crate) const MAX_DENSE: usize = 4096;

/// Makes `G J` at any point.
pub(crate) struct Coloured {
    model: Model,
    block: Vec<usize>,
    pub(super) physical: Jacobian,
    /// The derivative of the block's physical values by each member. Apart, a field's columns do
    /// not pay for the derivative by its hyperparameters.
    members: Vec<Runner>,
}

impl Coloured {
    /// `None` if the block has no such prior, is too large, or sets the prior of a latent outside it.
    /// A penalty does not count, since its coordinates keep the cells apart.
    pub fn new(model: &Model, block: &[usize], with_noise_level: bool) -> Result<Option<Self>> {
        let space = &model.joint.space;
        let outside = model.all().into_iter().filter(|index| !block.contains(index));
        let is_read = outside
            .flat_map(|index| space.args(index).iter().flat_map(Expr::names))
            .any(|name| block.iter().any(|&index| space.sites[index].name == name));
        if block.iter().all(|&index| space.wholes[index].is_none() || space.is_penalised(index))
            || model.positions(block).len() > MAX_DENSE
            || is_read
        {
            return Ok(None);
        }
        let misfit = model.joint.misfit(false, with_noise_level)?;
        let misfit = if with_noise_level { misfit } else { misfit.unclamped(block) };
        let physical = Jacobian::new(model, &misfit.pushforward(block)?, block);
        let members = members(model, block)?;
        Ok(Some(Self { model: model.clone(), block: block.to_vec(), physical, members }))
    }

    /// The factor at `point`, in standard coordinates.
    pub fn factor(&mut self, point: &[f64], precision: &Array) -> Result<Option<Factor>> {
        let Some(g) = self.by_physical(point, precision)? else { return Ok(None) };
        let rows = g * self.colouring(point)?;
        Ok(rows.is_all_finite().then(|| Factor::dense(rows.as_ref(), 0.0)))
    }

    /// `J`.
    pub(super) fn colouring(&mut self, point: &[f64]) -> Result<Mat<f64>> {
        columns(&self.model, &self.block, &mut self.members, point)
    }

    /// `G`.
    pub(super) fn by_physical(
        &mut self,
        point: &[f64],
        precision: &Array,
    ) -> Result<Option<Mat<f64>>> {
        self.physical.move_to(&self.model.physical_flat(point)?, precision.clone())?;
        Ok(self.physical.factor()?.map(|factor| factor.to_matrix()))
    }
}

/// `J` at `point`.
pub(crate) fn colouring(model: &Model, block: &[usize], point: &[f64]) -> Result<Mat<f64>> {
    columns(model, block, &mut members(model, block)?, point)
}

fn members(model: &Model, block: &[usize]) -> Result<Vec<Runner>> {
    let own = block.to_vec();
    let physical = model.joint.function(Vec::new(), move |joint, standard, _| {
        let values = joint.space.physical(standard)?;
        Ok(vec![join(own.iter().map(|&index| values[index].tensor())).into()])
    })?;
    block.iter().map(|&index| Ok(physical.pushforward(&[index])?.runner())).collect()
}

fn columns(
    model: &Model,
    block: &[usize],
    members: &mut [Runner],
    point: &[f64],
) -> Result<Mat<f64>> {
    let dim = model.positions(block).len();
    let mut matrix = Mat::zeros(dim, dim);
    for (own, runner) in model.packed(block).into_iter().zip(members) {
        for (index, site) in model.sites().iter().enumerate() {
            runner.set(index, site.array(point))?;
        }
        let mut tangent = vec![0.0; own.range.len()];
        for (element, column) in own.range.enumerate() {
            tangent[element] = 1.0;
            runner.run(&[&tangent], &mut [matrix.col_as_slice_mut(column)])?;
            tangent[element] = 0.0;
        }
    }
    Ok(matrix)
}
