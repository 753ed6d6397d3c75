//! A sky from maps at several frequencies.

use burn::module::Module;
use rheplicant::{Array, Error, Result, State};
use rheplicant_radio::interpolate;

use super::{Cmb, counted, whole};
use crate::patterns::rising;
use crate::{Sky, SkyModel};

/// Maps at known frequencies. Between two of them each pixel follows a power law, and beyond them
/// the sky is refused.
#[derive(Module, Debug)]
pub struct TabulatedSky {
    #[module(skip)]
    maps: Array,
    #[module(skip)]
    freq: Vec<f64>,
    #[module(skip)]
    cmb: Cmb,
}

impl TabulatedSky {
    /// From a row in kelvin for each of the rising frequencies (Hz).
    pub fn new(maps: Array, freq: &[f64]) -> Result<Self> {
        rising(freq)?;
        let shape = [freq.len(), counted(maps.shape()[1])?];
        Ok(Self { maps: whole("maps", maps, shape)?, freq: freq.into(), cmb: Cmb::Absent })
    }

    /// Says where the microwave background is.
    pub fn cmb(self, cmb: Cmb) -> Self {
        Self { cmb, ..self }
    }

    /// The map at a fractional position among the known frequencies.
    fn at(&self, freq: f64, step: f64, into: &mut Vec<f64>) -> Result<()> {
        let (held, added) = (self.cmb.in_map(), self.cmb.in_sky());
        if (step - step.round()).abs() < 1e-12 {
            into.extend(
                self.maps.row_values(step.round() as usize).iter().map(|t| t + (added - held)),
            );
            return Ok(());
        }
        let [below, above] = [step as usize, step as usize + 1];
        let part = (freq / self.freq[below]).ln() / (self.freq[above] / self.freq[below]).ln();
        for (low, high) in self.maps.row_values(below).iter().zip(self.maps.row_values(above)) {
            let [low, high] = [low - held, high - held];
            if low <= 0.0 || high <= 0.0 {
                let expected = "above zero to be interpolated; give a map at each channel instead";
                return Err(Error::setting(
                    "maps",
                    format!("{} K in a pixel", low.min(high)),
                    expected,
                ));
            }
            into.push(low * (high / low).powf(part) + added);
        }
        Ok(())
    }
}

impl SkyModel for TabulatedSky {
    fn sky(&self, state: &State) -> Result<Sky> {
        let (freq, pixels) = (state.grid().freq(), self.maps.shape()[1]);
        let steps = interpolate(&self.freq, |at| at as f64, freq).map_err(|outside| {
            let [low, high] = [0, self.freq.len() - 1].map(|at| self.freq[at] / 1e6);
            let found = format!("{low} to {high} MHz");
            let expected = format!("wide enough for {} MHz; add a map", outside.target / 1e6);
            Error::setting("freq", found, expected)
        })?;
        let mut values = Vec::with_capacity(counted(pixels.saturating_mul(freq.len()))?);
        freq.iter().zip(steps).try_for_each(|(&freq, step)| self.at(freq, step, &mut values))?;
        Ok(Sky::maps(Array::new([freq.len(), pixels], values)?.to_tensor(state.device())))
    }
}
