//! What the two harmonic projectors share: the way from maps to samples and back, and normalising.

use burn::tensor::Tensor;
use rheplicant::{Array, Result, State};
use rheplicant_compile::HostOp;

use super::contract::{Contract, Form, Slot};
use super::{check_channels, check_data, check_maps, rows};
use crate::{PixelSums, Sphere};

/// A projector on one state.
pub(super) struct View<'a, F> {
    pub state: &'a State,
    pub sky: &'a Sphere,
    pub form: F,
    pub beam: Tensor<2>,
    /// From the form's record to the samples, unless it holds the samples themselves.
    pub waves: Option<Tensor<2>>,
    pub is_normalised: bool,
}

impl<F: Form> View<'_, F> {
    pub fn forward(&self, maps: Tensor<2>) -> Result<Tensor<2>> {
        self.normalise(self.samples(self.sums(maps)?)?, &self.response()?)
    }

    pub fn forward_each(&self, templates: Tensor<2>) -> Result<Vec<Tensor<2>>> {
        let (sums, response) = (self.sky.quadrature(templates)?, self.response()?);
        rows(sums.0).map(|row| self.normalise(self.samples(PixelSums(row))?, &response)).collect()
    }

    pub fn adjoint(&self, data: Tensor<2>) -> Result<Tensor<2>> {
        check_data(&data, self.state)?;
        let record = self.normalise(data, &self.response()?)?.transpose();
        let record = self.waves.iter().cloned().fold(record, Tensor::matmul);
        self.sky.spread(PixelSums(self.contract(Slot::Sky, record)?))
    }

    pub fn sums(&self, maps: Tensor<2>) -> Result<PixelSums> {
        check_maps(&maps, self.state.grid().shape()[1], self.sky.healpix().pixels())?;
        self.sky.quadrature(maps)
    }

    pub fn contract(&self, wanted: Slot, given: Tensor<2>) -> Result<Tensor<2>> {
        check_channels("the beam", self.beam.dims()[0], self.state.grid().shape()[1])?;
        Ok(Contract { form: self.form.clone(), wanted }.apply(&[self.beam.clone(), given])?)
    }

    /// The sum over pixels of the pointed beam times the sky.
    fn samples(&self, sums: PixelSums) -> Result<Tensor<2>> {
        let record = self.contract(Slot::Record, sums.0)?.transpose();
        Ok(self.waves.iter().cloned().fold(record, |record, waves| waves.matmul(record)))
    }

    /// The sum of the pointed beam, which differs a little from sample to sample.
    fn response(&self) -> Result<Option<Tensor<2>>> {
        let ones =
            || Array::full([1, self.sky.healpix().pixels()], 1.0).to_tensor(self.state.device());
        self.is_normalised.then(|| self.samples(self.sky.quadrature(ones())?)).transpose()
    }

    fn normalise(&self, samples: Tensor<2>, response: &Option<Tensor<2>>) -> Result<Tensor<2>> {
        let samples =
            response.iter().fold(samples, |samples, response| samples * response.clone().recip());
        Ok(samples.expand(self.state.grid().shape()))
    }
}
