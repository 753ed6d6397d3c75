//! Data with their noise, apart from any twin.

use std::sync::Arc;

use rheplicant::slices::dot;
use rheplicant::{Array, Field};

use crate::error::require;
use crate::likelihood::{Likelihood, Scale};
use crate::linear::{Column, dense_root};
use crate::noise::Level;
use crate::{Design, Error, Model, NoiseModel, Result, Root};

/// Data, with their flags and Gaussian noise, ready to be compared with any prediction.
#[derive(Clone)]
pub struct Measured {
    likelihood: Arc<Likelihood>,
    /// One over the standard deviation of every cell, and zero under a flag.
    weights: Array,
    normaliser: Option<f64>,
    /// For noise that is a fraction of the prediction, the least that this is taken to be.
    floor: Option<f64>,
}

impl Model {
    /// The data, after any processing, with their noise.
    pub fn measured(&self) -> Result<Measured> {
        Measured::of(self.joint.likelihood.clone())
    }
}

impl Measured {
    /// Refuses data that are not finite and not flagged, and a noise level that is inferred.
    pub fn new(data: &Array, noise: &NoiseModel) -> Result<Self> {
        if let Level::Stage(node) = &noise.level {
            let reason = "there is no twin to take it from".into();
            return Err(Error::StageNoise { node: node.clone(), reason });
        }
        require(!data.values().is_empty(), "the data", "empty", "one value or more")?;
        Self::of(Arc::new(Likelihood::new(data, noise, data.shape())?))
    }

    fn of(likelihood: Arc<Likelihood>) -> Result<Self> {
        // Every field is named, so that a new part of the likelihood cannot be left out unseen.
        let Likelihood { data, weight, scale, whitener: _, count: _, normaliser } = &*likelihood;
        let floor = match scale {
            Scale::One => None,
            Scale::Prediction { floor } => Some(*floor),
            Scale::Formula(_) => {
                let expected = "known, for data that are compressed; give it as a number";
                return Err(
                    rheplicant::Error::setting("the noise level", "inferred", expected).into()
                );
            }
        };
        let weights = match weight.shape() {
            shape if shape == data.shape() => weight.clone(),
            [1, 1] => Array::full(data.shape(), weight.at(0, 0)),
            _ => Array::from_fn(data.shape(), |t, n| weight.at(t, n)),
        };
        Ok(Self { normaliser: *normaliser, weights, floor, likelihood })
    }

    /// The data, with zero under flags.
    pub fn data(&self) -> &Array {
        &self.likelihood.data
    }

    /// The number of data that are not flagged.
    pub fn count(&self) -> usize {
        self.likelihood.count
    }

    /// One over each cell's standard deviation, and zero under flags. Noise that
    /// [varies](Self::varies) must be frozen first.
    pub fn weights(&self) -> &Array {
        &self.weights
    }

    /// The log-likelihood of a perfect prediction, or `None` if the log-determinant is left out.
    pub fn normaliser(&self) -> Option<f64> {
        self.normaliser
    }

    /// Whether the noise level depends on the prediction.
    pub fn varies(&self) -> bool {
        self.floor.is_some()
    }

    /// The same data, with the noise level held at what `prediction` gives.
    pub fn frozen_at(&self, prediction: &[f64]) -> Result<Self> {
        self.check("the prediction", prediction.len(), 1)?;
        let Some(floor) = self.floor else { return Ok(self.clone()) };
        let (mut weights, mut logs) = (self.weights.values().to_vec(), 0.0);
        for (cell, weight) in weights.iter_mut().enumerate().filter(|(_, weight)| **weight > 0.0) {
            let scale = prediction[cell].abs().clamp(floor, f64::INFINITY);
            if !(scale > 0.0 && scale.is_finite()) {
                let channels = self.data().shape()[1];
                let name = format!(
                    "the prediction that sets the noise at sample {}, channel {}",
                    cell / channels,
                    cell % channels
                );
                return Err(rheplicant::Error::setting(name, scale, "finite and not zero").into());
            }
            (*weight, logs) = (*weight / scale, logs + scale.ln());
        }
        Ok(Self {
            likelihood: self.likelihood.clone(),
            weights: Array::new(self.weights.shape(), weights)?,
            normaliser: self.normaliser.map(|normaliser| normaliser - logs),
            floor: None,
        })
    }

    /// The log-likelihood of a prediction, with the noise level that it gives.
    pub fn log_likelihood(&self, prediction: &[f64]) -> Result<f64> {
        let frozen = self.frozen_at(prediction)?;
        let residuals = frozen.whiten(&Column { values: &self.less(prediction), stride: 1 })?;
        Ok(frozen.normaliser.unwrap_or(0.0) - 0.5 * dot(&residuals, &residuals))
    }

    /// The data less `prediction`.
    pub fn less(&self, prediction: &[f64]) -> Vec<f64> {
        self.data().values().iter().zip(prediction).map(|(data, model)| data - model).collect()
    }

    /// The triangle of the columns of `design`, and then of `matrices`, in units of the noise. A
    /// matrix is given row by row, with a row for each cell. Flagged rows have no effect.
    pub fn root(&self, design: Option<&Design>, matrices: &[&[f64]]) -> Result<Root> {
        require(!self.varies(), "the noise level", "a fraction of the prediction", "frozen first")?;
        let (weights, mut columns) = (self.weights.values(), Vec::new());
        if let Some(design) = design {
            let [found, expected] = [design.shape(), self.data().shape()];
            let shown = format!("for {} x {} cells", found[0], found[1]);
            require(found == expected, "the design", shown, "for the shape of the data")?;
            columns.extend(design.columns());
        }
        for matrix in matrices {
            let stride = (matrix.len() / weights.len()).max(1);
            self.check("a matrix", matrix.len(), stride)?;
            columns.extend((0..stride).map(|j| Column { values: &matrix[j..], stride }));
        }
        match (design.filter(|design| design.is_merged()), self.likelihood.whitener.is_some()) {
            (Some(design), false) => Ok(design.root(&columns, weights)),
            (None, false) => Ok(dense_root(&columns, weights)),
            (merged, true) => {
                let expected = "from a model whose noise is correlated, as that of the data is";
                require(merged.is_none(), "the design", "for independent noise", expected)?;
                let white = columns.iter().map(|column| self.whiten(column));
                let white = white.collect::<Result<Vec<_>>>()?;
                let columns: Vec<_> =
                    white.iter().map(|values| Column { values, stride: 1 }).collect();
                Ok(dense_root(&columns, &vec![1.0; weights.len()]))
            }
        }
    }

    fn whiten(&self, column: &Column) -> Result<Vec<f64>> {
        let mut values = vec![0.0; self.weights.values().len()];
        column.weigh(0, self.weights.values(), &mut values);
        let Some(whitener) = &self.likelihood.whitener else { return Ok(values) };
        let field = Field::from(Array::new(self.weights.shape(), values)?);
        Ok(whitener.whiten(&field).to_array()?.into_values())
    }

    fn check(&self, name: &str, len: usize, columns: usize) -> Result<()> {
        let cells = self.weights.values().len();
        if len == cells * columns {
            return Ok(());
        }
        let expected = format!("of one row for each of the data's {cells} cells");
        Err(rheplicant::Error::shape(name, format!("{len} values long"), expected).into())
    }
}
