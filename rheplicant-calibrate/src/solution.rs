//! The result of a calibration.

use faer::Mat;
use rheplicant::Array;
use rheplicant::slices::dot;
use rheplicant_infer::{Driver, Exact, Fit, Model, Posterior};

use crate::solve::Pass;
use crate::{Calibration, LoadFit, Problem, Result, Terms};

/// A receiver's five spectra, and how far to trust them.
#[derive(Clone)]
pub struct Solution {
    /// The number of terms in each spectrum. That is two more than the evidence's choice, if it chose.
    pub terms: Terms,
    /// If the evidence chose them, each choice with its log evidence, best first.
    pub evidences: Vec<(Terms, f64)>,
    /// How well each load is described.
    pub loads: Vec<LoadFit>,
    /// Why the solution should not be trusted.
    pub problems: Vec<Problem>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    pub(crate) calibration: Calibration,
    pub(crate) pass: Pass,
    /// A square root of the covariance, and then a column for each uncertain thermometer: how the
    /// coefficients move when it errs by its standard deviation.
    pub(crate) modes: Mat<f64>,
}

impl Solution {
    /// The measurements and settings that it came from.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    /// The Legendre coefficients over the band, laid out as [`Terms::ranges`] says.
    pub fn coefficients(&self) -> &[f64] {
        &self.pass.mean
    }

    /// Their covariance, for exact temperatures and reflections.
    pub fn covariance(&self) -> Array {
        Array::from_fn([self.pass.mean.len(); 2], |i, j| self.pass.covariance[(i, j)])
    }

    /// For each of the [`SPECTRA`](crate::SPECTRA), its mean and its standard deviation in each channel.
    pub fn spectra(&self) -> [[Vec<f64>; 2]; 5] {
        let (basis, ranges) = (&self.calibration.basis, self.terms.ranges());
        std::array::from_fn(|k| {
            let column = |j| &self.pass.covariance.col_as_slice(j)[ranges[k].clone()];
            let sd = |at: usize| {
                let row = basis.row_values(at);
                ranges[k].clone().zip(row).map(|(j, p)| p * dot(column(j), row)).sum::<f64>().sqrt()
            };
            let channels = self.pass.spectra.iter().enumerate();
            channels.map(|(at, spectra)| (spectra[k], sd(at))).unzip().into()
        })
    }

    /// The linear model of the last pass, with the widened noise. It has a sample for each load.
    pub fn model(&self) -> &Model {
        &self.pass.model
    }

    /// Exact draws of the coefficients. Its chi-squared is for the noise before any widening.
    pub fn posterior(&self, driver: impl Into<Driver>) -> Result<Posterior> {
        let mut posterior = self.model().sample(Exact::default(), driver)?;
        let chi2 = self.loads.iter().map(|load| load.chi2).sum();
        posterior.fit = posterior.fit.map(|fit| Fit { chi2, ..fit });
        let slow = |reason| format!("The model ran op by op, which is slow, because {reason}.");
        posterior.notes =
            self.notes.iter().cloned().chain(self.model().fallback().map(slow)).collect();
        Ok(posterior)
    }
}
