//! How a narrow line spreads over the channels.

use std::f64::consts::PI;

use rheplicant::{Error, Result};

use crate::axis::{extent, usual_step};

/// The profile of a line in `u = (freq - centre) / line_width`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lineshape {
    /// `(sin(pi u) / (pi u))^2`: an unwindowed Fourier spectrometer.
    #[default]
    Sinc2,
    /// `exp(-u^2 / 2)`.
    Gaussian,
}

/// A profile that the channels are known to resolve.
pub(crate) struct Line<'a> {
    shape: Lineshape,
    width: f64,
    freq: &'a [f64],
    band: [f64; 2],
}

impl<'a> Line<'a> {
    pub fn new(shape: Lineshape, width: f64, freq: &'a [f64]) -> Result<Self> {
        Error::require_positive("line_width", width)?;
        let band = extent(freq);
        if let Some(step) = usual_step(freq) {
            let least = if shape == Lineshape::Sinc2 { step } else { step / 4.0 };
            let most = ((band[1] - band[0]) / 4.0).max(2.0 * step);
            if width < least * (1.0 - 1e-5) || width > most {
                let expected = format!("{least} to {most} Hz on channels {step} Hz apart");
                return Err(Error::setting("line_width", format!("{width} Hz"), expected));
            }
        }
        Ok(Self { shape, width, freq, band })
    }

    /// The share of the line that each channel gets. They sum to 1. `name` is for the message.
    pub fn weights(&self, name: &str, centre: f64) -> Result<Vec<f64>> {
        let [low, high] = self.band;
        if !(low..=high).contains(&centre) {
            let expected = format!("inside the band, {low} to {high} Hz, at all times");
            return Err(Error::setting(name, format!("{centre} Hz"), expected));
        }
        let offsets = self.freq.iter().map(|freq| (freq - centre) / self.width);
        let mut weights: Vec<f64> = match self.shape {
            Lineshape::Sinc2 => {
                let sinc = |u: f64| if u == 0.0 { 1.0 } else { (PI * u).sin() / (PI * u) };
                offsets.map(|u| sinc(u).powi(2)).collect()
            }
            Lineshape::Gaussian => {
                // Relative to the nearest channel, so that not all can underflow.
                let nearest = offsets.clone().fold(f64::INFINITY, |least, u| least.min(u * u));
                offsets.map(|u| (0.5 * (nearest - u * u)).exp()).collect()
            }
        };
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        Ok(weights)
    }
}
