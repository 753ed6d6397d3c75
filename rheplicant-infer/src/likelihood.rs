//! Data and a noise model, checked and ready to score predictions in tensor code.
//!
//! Each cell's standard deviation is `scale / weight`. The weight is fixed, and zero under a flag.
//! The scale is whatever part depends on the latents.

use std::f64::consts::TAU;

use burn::tensor::Device;
use indexmap::IndexMap;
use rheplicant::{Array, Expr, Field, Grid, Shape};

use crate::correlation::Whitener;
use crate::error::require;
use crate::noise::Level;
use crate::{Error, NoiseModel, Result};

pub(crate) enum Scale {
    One,
    Formula(Expr),
    Prediction { floor: f64 },
}

pub(crate) struct Likelihood {
    /// Zero under flags, so that what was there meets no arithmetic.
    pub data: Array,
    /// Stored along only the axes on which it varies.
    pub weight: Array,
    pub scale: Scale,
    pub whitener: Option<Whitener>,
    /// The number of cells that are not flagged.
    pub count: usize,
    /// The part of the log-likelihood that is fixed, or `None` to leave out the log-determinant.
    pub normaliser: Option<f64>,
}

impl Likelihood {
    /// A noise model that names a stage must have been resolved first.
    pub fn new(data: &Array, noise: &NoiseModel, shape: Shape) -> Result<Self> {
        if data.shape() != shape {
            let [found, expected] =
                [data.shape(), shape].map(|[rows, columns]| format!("{rows} x {columns}"));
            return Err(rheplicant::Error::shape(
                "the data",
                found,
                expected + ", as the prediction is",
            )
            .into());
        }
        require(
            noise.floor >= 0.0 && noise.floor.is_finite(),
            "the noise floor",
            noise.floor,
            "finite and not negative",
        )?;
        let (sigma, scale) = match &noise.level {
            Level::Fixed(sigma) => {
                sigma.check("sigma", shape)?;
                (sigma.to_array()?, Scale::One)
            }
            Level::Inferred(sigma) => (1.0.into(), Scale::Formula(sigma.clone())),
            Level::Radiometer { channel_width, integration_time } => {
                let width = rheplicant::Error::require_positive("channel_width", *channel_width)?;
                let time =
                    rheplicant::Error::require_positive("integration_time", *integration_time)?;
                ((width * time).sqrt().recip().into(), Scale::Prediction { floor: noise.floor })
            }
            Level::Stage(_) => unreachable!("the builder resolves a stage's noise"),
        };
        let is_radiometer = matches!(scale, Scale::Prediction { .. });
        require(
            noise.floor == 0.0 || is_radiometer,
            "the noise floor",
            noise.floor,
            "left out unless the noise is a radiometer's",
        )?;
        let weight = weights(&sigma, noise, shape)?;

        let (mut count, mut has_flags) = (0, false);
        for (sample, row) in data.values().chunks(shape[1]).enumerate() {
            for (channel, &value) in row.iter().enumerate() {
                match weight.at(sample, channel) {
                    0.0 => has_flags = true,
                    _ if value.is_finite() => count += 1,
                    _ => return Err(Error::BadData { value, sample, channel }),
                }
            }
        }
        let masked = |t, n| if weight.at(t, n) == 0.0 { 0.0 } else { data.at(t, n) };
        let data = if has_flags { Array::from_fn(shape, masked) } else { data.clone() };
        let repeats = (data.values().len() / weight.values().len()) as f64;
        let log_weights: f64 = weight.values().iter().filter(|&&w| w > 0.0).map(|w| w.ln()).sum();
        let independent = !is_radiometer || noise.correlation.is_none();
        require(
            independent,
            "radiometer noise",
            "correlated",
            "independent; give correlated noise a fixed or inferred level",
        )?;
        let whitener = noise
            .correlation
            .as_ref()
            .map(|(axis, correlation)| Whitener::new(*axis, correlation, &weight, shape))
            .transpose()?;
        let fixed = repeats * log_weights
            - 0.5 * count as f64 * TAU.ln()
            - whitener.as_ref().map_or(0.0, |whitener| whitener.half_log_det);
        Ok(Self {
            data,
            weight,
            scale,
            whitener,
            count,
            normaliser: noise.log_determinant.then_some(fixed),
        })
    }

    /// `inside` where the data are not flagged, and `outside` where they are.
    pub fn unflagged(&self, inside: &Field, outside: f64) -> Field {
        if self.count == self.data.values().len() {
            return inside.clone();
        }
        Field::scalar(outside).replace(&self.weight(&inside.tensor().device()), inside)
    }

    pub fn weight(&self, device: &Device) -> Field {
        self.weight.to_tensor(device).into()
    }

    /// The prediction less the data, and zero under flags.
    pub fn residual(&self, prediction: &Field) -> Field {
        self.unflagged(prediction, 0.0)
            - Field::from(self.data.to_tensor(&prediction.tensor().device()))
    }

    /// The scale, which is 1 under flags, or `None` if the noise is fixed.
    pub fn scale(
        &self,
        prediction: &Field,
        values: &IndexMap<String, Field>,
        grid: &Grid,
    ) -> rheplicant::Result<Option<Field>> {
        let scale = match &self.scale {
            Scale::One => return Ok(None),
            Scale::Prediction { floor } => {
                self.unflagged(prediction, 1.0).abs().clamp(*floor, f64::INFINITY)
            }
            Scale::Formula(sigma) => {
                sigma.eval(values, Some(grid))?.to_device(&prediction.tensor().device())
            }
        };
        scale.check("sigma", self.data.shape())?;
        Ok(Some(self.unflagged(&scale, 1.0)))
    }

    /// One over each cell's standard deviation.
    pub fn precision(&self, scale: Option<&Field>, device: &Device) -> Field {
        scale.map_or_else(|| self.weight(device), |scale| self.weight(device) / scale)
    }

    /// The residuals as independent numbers of unit variance.
    pub fn misfit(&self, prediction: &Field, precision: &Field) -> Field {
        let scaled = self.residual(prediction) * precision;
        self.whitener.as_ref().map_or(scaled.clone(), |whitener| whitener.whiten(&scaled))
    }

    /// The log-likelihood and chi-squared.
    pub fn score(&self, prediction: &Field, scale: Option<&Field>) -> [Field; 2] {
        let precision = self.precision(scale, &prediction.tensor().device());
        let chi2 = self.misfit(prediction, &precision).square().sum();
        let log_likelihood = match (self.normaliser, scale) {
            (None, _) => &chi2 * -0.5,
            (Some(fixed), None) => &chi2 * -0.5 + fixed,
            (Some(fixed), Some(scale)) => {
                &chi2 * -0.5 + fixed - scale.ln().expand(self.data.shape()).sum()
            }
        };
        [log_likelihood, chi2]
    }
}

/// One over each cell's standard deviation, if the noise has the level `sigma`.
pub(crate) fn weights(sigma: &Array, noise: &NoiseModel, shape: Shape) -> Result<Array> {
    let relative = noise.weights.clone().unwrap_or(1.0.into());
    let [rows, columns] = relative.shape();
    if ![1, shape[0]].contains(&rows) || ![1, shape[1]].contains(&columns) {
        let expected = format!("{} x {}, as the data are", shape[0], shape[1]);
        return Err(rheplicant::Error::shape(
            "the array of weights",
            format!("{rows} x {columns}"),
            expected,
        )
        .into());
    }
    noise.flags.iter().try_for_each(|flags| flags.check("the array of flags", shape))?;
    let shapes =
        noise.flags.iter().map(|flags| flags.shape()).chain([sigma.shape(), relative.shape()]);
    let stored = shapes.fold([1, 1], |a, b| [a[0].max(b[0]), a[1].max(b[1])]);
    let mut problem = None;
    let weight = Array::from_fn(stored, |t, n| {
        let (sigma, relative) = (sigma.at(t, n), relative.at(t, n));
        if relative == 0.0 || noise.flags.iter().any(|flags| flags.at(t, n)) {
            return 0.0;
        }
        let fault = if !(relative > 0.0 && relative.is_finite()) {
            Some(("the weight", relative, "finite and not negative"))
        } else {
            (sigma.is_nan() || sigma <= 0.0).then_some(("sigma", sigma, "above zero"))
        };
        problem = problem.or(fault.map(|fault| (fault, t, n)));
        relative.sqrt() / sigma
    });
    match problem {
        None => Ok(weight),
        Some(((name, found, expected), t, n)) => {
            let place = if stored == [1, 1] {
                String::new()
            } else {
                format!(" at sample {t}, channel {n}")
            };
            Err(rheplicant::Error::setting(format!("{name}{place}"), found, expected).into())
        }
    }
}
