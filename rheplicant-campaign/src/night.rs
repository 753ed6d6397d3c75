//! A recording, while it still exists.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use rheplicant::Array;
use rheplicant_infer::{Measured, Model, NoiseModel};

use crate::{Digest, Error, Result};

/// The data of one night, with their noise and flags.
#[derive(Clone)]
pub struct Night {
    pub(crate) measured: Measured,
    id: Option<String>,
    pub(crate) label: String,
    pub(crate) time: Option<f64>,
    pub(crate) inputs: BTreeMap<String, String>,
    pub(crate) templates: IndexMap<String, Array>,
}

impl Night {
    /// From data of any shape. Whatever a flagged cell holds has no effect.
    pub fn new(data: &Array, noise: &NoiseModel) -> Result<Self> {
        Ok(Self::measured(Measured::new(data, noise)?))
    }

    /// The data of a model, after any processing.
    pub fn of(model: &Model) -> Result<Self> {
        Ok(Self::measured(model.measured()?))
    }

    fn measured(measured: Measured) -> Self {
        let (inputs, templates) = Default::default();
        Self { measured, id: None, label: String::new(), time: None, inputs, templates }
    }

    /// Sets its identity. Otherwise that is the [fingerprint](Digest) of the data.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets a name for people.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Says when it was taken, in nights. Otherwise a linked latent takes one step for each night
    /// that is added.
    pub fn time(self, time: f64) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Records a product that the night was reduced with, such as a beam map, by its fingerprint.
    pub fn input(mut self, product: impl Into<String>, fingerprint: impl Into<String>) -> Self {
        self.inputs.insert(product.into(), fingerprint.into());
        self
    }

    /// Adds a pattern to look for in the residuals, with a value for each cell.
    pub fn template(mut self, name: impl Into<String>, pattern: Array) -> Self {
        self.templates.insert(name.into(), pattern);
        self
    }

    /// The log-likelihood of a prediction, with no compression, and with the noise that it gives.
    pub fn log_likelihood(&self, prediction: &Array) -> Result<f64> {
        Ok(self.measured.log_likelihood(prediction.values())?)
    }

    pub(crate) fn identity(&self) -> String {
        let of_data = || Digest::default().numbers(self.measured.data().values()).to_string();
        self.id.clone().unwrap_or_else(of_data)
    }

    pub(crate) fn refuse(&self, problem: impl ToString) -> Error {
        let night = crate::term::name(&self.label, &self.identity());
        Error::Night { night, problem: problem.to_string() }
    }
}
