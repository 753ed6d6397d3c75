//! What a model does for the latents that have a prior on the whole field.

use burn::tensor::Tensor;
use rheplicant::{Array, Field, Grid};
use rheplicant_compile::Linearity;

use super::Model;
use super::builder::mismatch;
use super::space::{Fields, Space, fill};
use crate::field_prior::Whole;
use crate::{Error, FieldPrior, Latent, Result};

impl Whole {
    /// The starting value of `latent`, which may go straight into a parameter that holds `leaf`.
    pub(super) fn start(
        &self,
        latent: &Latent,
        leaf: Option<&Array>,
        earlier: &Fields,
        grid: &Grid,
    ) -> rheplicant::Result<Array> {
        let shape = self.prior.shape();
        Grid::check_size(shape)?;
        let own = format!("{} x {}, as its prior is", shape[0], shape[1]);
        if let Some(found) = latent.shape.or(leaf.map(Array::shape)).filter(|&found| found != shape)
        {
            return Err(mismatch("its shape", found, own));
        }
        let prior = self.given(earlier, grid)?;
        prior.check()?;
        match &latent.init {
            Some(init) => {
                fill(init, shape).ok_or_else(|| mismatch("its initial value", init.shape(), own))
            }
            None => prior.physical(&Array::full(shape, 0.0).into())?.to_array(),
        }
    }
}

impl Space {
    pub fn is_penalised(&self, index: usize) -> bool {
        self.wholes[index].as_ref().is_some_and(|whole| whole.prior.is_penalty())
    }

    /// The log density that the penalties give the standard coordinates, whose `values` these are.
    /// One that has only a score is an error, unless `skip_scores`.
    pub fn penalties(
        &self,
        standard: &[Tensor<2>],
        values: &Fields,
        skip_scores: bool,
    ) -> rheplicant::Result<Field> {
        let mut total = Field::scalar(0.0);
        for (index, whole) in self.each_whole().filter(|&(index, _)| self.is_penalised(index)) {
            if skip_scores && !whole.prior.has_value() {
                continue;
            }
            let prior = whole.given(&before(values, index), self.state.grid())?;
            let log_det = prior.log_det(&standard[index].clone().into())?;
            total = total + prior.density(&values[index])? + log_det;
        }
        Ok(total)
    }

    fn each_whole(&self) -> impl Iterator<Item = (usize, &Whole)> {
        self.wholes.iter().enumerate().filter_map(|(index, whole)| Some((index, whole.as_ref()?)))
    }
}

/// The latents that the prior of the one at `index` can read.
pub(crate) fn before(values: &Fields, index: usize) -> Fields {
    values.iter().take(index).map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Model {
    /// The prior of a latent that [`Latent::field`] declared.
    pub fn field_prior(&self, name: &str) -> Option<&dyn FieldPrior> {
        let space = &self.joint.space;
        Some(&*space.wholes[space.index(name).ok()?].as_ref()?.prior)
    }

    /// What the field priors say of their hyperparameters, at physical `values`.
    pub(crate) fn field_notes(&self, values: &[f64]) -> Result<Vec<String>> {
        let (space, mut notes) = (&self.joint.space, Vec::new());
        for (index, whole) in space.each_whole() {
            let latent = &space.sites[index].name;
            let prior = whole.given(&before(&space.fields(values), index), space.state.grid());
            let own = prior
                .and_then(|prior| prior.check())
                .map_err(|error| Error::Latent { latent: latent.clone(), error })?;
            notes.extend(own.iter().map(|note| format!("The prior of `{latent}`: {note}")));
        }
        Ok(notes)
    }

    /// Refuses a model whose prior cannot be drawn from, because part of it is a penalty.
    pub(crate) fn require_no_penalty(&self) -> Result<()> {
        let found = self.all().into_iter().find(|&index| self.joint.space.is_penalised(index));
        found.map_or(Ok(()), |index| {
            let name = &self.sites()[index].name;
            Err(Error::ImproperPrior(format!(
                "that of `{name}` is a penalty, which gives no draws; give it a Gaussian field prior \
                 or a standard family, or fit it with the engine `auto`"
            )))
        })
    }

    /// Whether a latent has a Gaussian prior on the whole field.
    pub(crate) fn is_gaussian_field(&self, index: usize) -> bool {
        let space = &self.joint.space;
        space.wholes[index].is_some() && !space.is_penalised(index) && !self.is_warped(index)
    }

    /// Whether a field is not an affine function of its standard coordinates.
    pub(super) fn is_warped(&self, index: usize) -> bool {
        self.joint.space.wholes[index].is_some()
            && self.physical().is_ok_and(|physical| {
                physical.linearity(index, &[index]).is_some_and(|kind| kind > Linearity::Affine)
            })
    }
}
