//! A solution applied to a source of unknown temperature.

use faer::Mat;
use rheplicant::Array;
use rheplicant::slices::dot;

use crate::{Result, Solution, Source};

/// A spectrum in kelvin, with its errors. Everything is NaN in a channel that is flagged, or whose
/// reflection is 1 or more.
///
/// The covariance of the channels is `diag(noise^2) + modes modes^T`.
#[derive(Clone, Debug, PartialEq)]
pub struct Calibrated {
    /// The source's temperature, before its losses.
    pub temperature: Vec<f64>,
    /// The standard deviation from all three causes below.
    pub sigma: Vec<f64>,
    /// The part from the spectrum's own noise, which averages down.
    pub noise: Vec<f64>,
    /// The part from the solution, which is smooth and does not.
    pub solution: Vec<f64>,
    /// The part from the loads' thermometers, which does not either.
    pub thermometers: Vec<f64>,
    /// Those two parts as independent errors of one standard deviation: a row for each channel, and
    /// a column for each coefficient and each uncertain thermometer.
    pub modes: Array,
}

impl Solution {
    /// Calibrates a source that was measured on the loads' channels, apart from them.
    pub fn apply(&self, source: &Source) -> Result<Calibrated> {
        let (calibration, unknowns) = (&self.calibration, self.terms.unknowns());
        let (settings, count) = (&calibration.settings, calibration.freq().len());
        let [mut temperature, mut noise] = [(); 2].map(|()| vec![f64::NAN; count]);
        let mut gradients = Mat::zeros(unknowns, count);
        let channels = source.channels(calibration.freq(), &calibration.receiver)?;
        for channel in channels.iter().filter(|channel| channel.coupling > 0.0) {
            let (at, weights) = (channel.index, channel.weights(settings.t_noise));
            let spectra = &self.pass.spectra[at];
            temperature[at] =
                (dot(&weights, spectra) + settings.t_load - channel.emission) / channel.coupling;
            noise[at] = spectra[0].abs() * settings.t_noise * channel.sigma / channel.coupling;
            let gradient = self.terms.gradient(weights, calibration.basis.row_values(at));
            gradient.enumerate().for_each(|(k, part)| gradients[(k, at)] = part / channel.coupling);
        }
        let product = self.modes.transpose() * gradients;
        let blank = |at: usize, value: f64| if noise[at].is_nan() { f64::NAN } else { value };
        let modes = Array::from_fn([count, product.nrows()], |at, k| blank(at, product[(k, at)]));
        let size = |range: std::ops::Range<usize>| -> Vec<f64> {
            (0..count).map(|at| blank(at, product.get(range.clone(), at).norm_l2())).collect()
        };
        let (solution, thermometers) = (size(0..unknowns), size(unknowns..product.nrows()));
        let sigma = (0..count).map(|at| noise[at].hypot(solution[at]).hypot(thermometers[at]));
        Ok(Calibrated { temperature, sigma: sigma.collect(), noise, solution, thermometers, modes })
    }
}
