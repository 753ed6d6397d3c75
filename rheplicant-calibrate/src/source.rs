//! What is measured of each thing that is connected to the receiver.

use rheplicant::{Complex, Field, Result};
use rheplicant_radio::{Complex64, Couplings};

use crate::error::{require, require_each, require_len};
use crate::scatter::channel_noise;

/// Measured reflections pass 1 by a little.
const MAX_REFLECTION: f64 = 1.1;

/// An antenna or a load. Each list has a value for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// The switch ratio `(P_source - P_load) / (P_noise - P_load)`. NaN flags a channel.
    pub ratio: Vec<f64>,
    /// The reflection that the receiver sees, at 50 ohms.
    pub reflection: Vec<Complex64>,
    /// The ratio's standard deviation. Without it, that is estimated from the scatter between
    /// channels. Infinity flags a channel.
    pub sigma: Option<Vec<f64>>,
    /// Each channel's variance is divided by its weight. Zero flags it.
    pub weights: Option<Vec<f64>>,
    /// What lies between the source and the receiver, starting at the source.
    pub losses: Vec<Loss>,
}

/// A cable, a lossy antenna or ground spill: `T` becomes `efficiency T + (1 - efficiency) t_physical`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loss {
    /// The available gain, for each channel.
    pub efficiency: Vec<f64>,
    /// In kelvin.
    pub t_physical: f64,
}

/// A source of known temperature.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    /// For messages and reports.
    pub name: String,
    /// Its measurements.
    pub source: Source,
    /// In kelvin, for each channel.
    pub temperature: Vec<f64>,
    /// The standard deviation of its thermometer's error, in kelvin.
    pub temperature_sd: f64,
}

impl Load {
    /// A load at exactly `temperature` kelvin.
    pub fn new(name: impl Into<String>, source: Source, temperature: f64) -> Self {
        let temperature = vec![temperature; source.ratio.len()];
        Self { name: name.into(), source, temperature, temperature_sd: 0.0 }
    }

    pub(crate) fn channels(&self, freq: &[f64], receiver: &[Complex64]) -> Result<Vec<Channel>> {
        let (kelvin, sd) = (&self.temperature, self.temperature_sd);
        require_len("the temperature", kelvin.len(), freq.len())?;
        let bad = |at: usize| (!(kelvin[at] > 0.0 && kelvin[at].is_finite())).then_some(kelvin[at]);
        require_each("the temperature", freq, bad, "above zero, in kelvin")?;
        require(sd >= 0.0 && sd.is_finite(), "temperature_sd", sd, "zero or more")?;
        self.source.channels(freq, receiver)
    }
}

/// A source's part of the equation in one channel that is not flagged:
/// `scale t_noise ratio + t_load - offset = coupling T + emission + waves . (t_unc, t_cos, t_sin)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Channel {
    pub index: usize,
    pub ratio: f64,
    pub sigma: f64,
    pub coupling: f64,
    pub emission: f64,
    pub waves: [f64; 3],
}

impl Source {
    /// A source with no stated noise, no flags and no losses.
    pub fn new(ratio: Vec<f64>, reflection: Vec<Complex64>) -> Self {
        Self { ratio, reflection, sigma: None, weights: None, losses: Vec::new() }
    }

    /// The channels that are not flagged. Nothing in the others is looked at.
    pub(crate) fn channels(&self, freq: &[f64], receiver: &[Complex64]) -> Result<Vec<Channel>> {
        let weights = self.usable_weights(freq)?;
        let sigma = match &self.sigma {
            Some(sigma) => sigma.clone(),
            None => channel_noise(&self.ratio, &weights)?,
        };
        let Couplings { src, unc, cos, sin, .. } =
            Couplings::new(&fields(&self.reflection), &fields(receiver));
        let (src, waves) = (src.to_array()?, [unc.to_array()?, cos.to_array()?, sin.to_array()?]);
        let channel = |index: usize| {
            let accepted = 1.0 - receiver[index].norm_sqr();
            let (gain, emitted) = self.losses.iter().fold((1.0, 0.0), |(gain, emitted), loss| {
                let efficiency = loss.efficiency[index];
                (efficiency * gain, efficiency * emitted + (1.0 - efficiency) * loss.t_physical)
            });
            let src = src.at(0, index) / accepted;
            Channel {
                index,
                ratio: self.ratio[index],
                sigma: sigma[index] / weights[index].sqrt(),
                coupling: src * gain,
                emission: src * emitted,
                waves: waves.each_ref().map(|wave| wave.at(0, index) / accepted),
            }
        };
        Ok((0..freq.len()).filter(|&index| weights[index] > 0.0).map(channel).collect())
    }

    /// The weights, with zero under every kind of flag, once all else there is known to be sound.
    fn usable_weights(&self, freq: &[f64]) -> Result<Vec<f64>> {
        let ones = vec![1.0; freq.len()];
        let [sigma, weights] = [&self.sigma, &self.weights].map(|v| v.as_ref().unwrap_or(&ones));
        for (name, list) in [("the ratio", &self.ratio), ("sigma", sigma), ("weights", weights)] {
            require_len(name, list.len(), freq.len())?;
        }
        require_len("the reflection", self.reflection.len(), freq.len())?;
        let flagged =
            |at: usize| weights[at] == 0.0 || self.ratio[at].is_nan() || sigma[at] == f64::INFINITY;
        let check = |name, values: &[f64], sound: fn(f64) -> bool, expected| {
            let bad = |at: usize| (!flagged(at) && !sound(values[at])).then_some(values[at]);
            require_each(name, freq, bad, expected)
        };
        check("the weight", weights, |w| w > 0.0 && w.is_finite(), "finite, and zero or more")?;
        check("the ratio", &self.ratio, |q| q.abs() < 1e9, "a measurement, or flagged")?;
        check("sigma", sigma, |sigma| sigma > 0.0, "above zero")?;
        let sizes: Vec<_> = self.reflection.iter().map(|gamma| gamma.norm()).collect();
        check(
            "the reflection's magnitude",
            &sizes,
            |size| size <= MAX_REFLECTION,
            "at most 1.1; narrow the band",
        )?;
        for Loss { efficiency, t_physical } in &self.losses {
            require_len("the efficiency", efficiency.len(), freq.len())?;
            check("the efficiency", efficiency, |e| e > 0.0 && e <= 1.0, "above 0 and at most 1")?;
            let sound = *t_physical >= 0.0 && t_physical.is_finite();
            require(sound, "t_physical", t_physical, "zero or more")?;
        }
        let some = (0..freq.len()).any(|at| !flagged(at));
        require(some, "the spectrum", "flagged throughout", "usable somewhere in the band")?;
        Ok((0..freq.len()).map(|at| if flagged(at) { 0.0 } else { weights[at] }).collect())
    }
}

fn fields(values: &[Complex64]) -> Complex {
    let (re, im): (Vec<_>, Vec<_>) = values.iter().map(|value| (value.re, value.im)).unzip();
    Complex { re: Field::per_channel(re), im: Field::per_channel(im) }
}
