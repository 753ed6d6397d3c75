//! Uniform skies, power laws, and expansions about a power law.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Parameter, Result, State, Varies};
use rheplicant_radio::log_ratios;

use super::{Cmb, counted, level, logs, separable, whole};
use crate::{Sky, SkyModel};

/// A sky of one temperature, `amplitude`.
#[derive(Module, Debug)]
pub struct UniformMap {
    amplitude: Parameter,
    pixels: usize,
}

impl UniformMap {
    /// `amplitude` is in kelvin.
    pub fn new(amplitude: f64, pixels: usize) -> Result<Self> {
        Ok(Self { amplitude: amplitude.into(), pixels: counted(pixels)? })
    }
}

impl SkyModel for UniformMap {
    fn sky(&self, state: &State) -> Result<Sky> {
        Ok(level(&self.amplitude.on(state, "amplitude", Varies::Never)?, self.pixels, state))
    }
}

/// `amplitude x^-spectral_index`, where each is one number or one for each pixel.
#[derive(Module, Debug)]
pub struct PowerLawSky {
    amplitude: Parameter,
    spectral_index: Parameter,
    ref_freq: f64,
    pixels: usize,
    #[module(skip)]
    cmb: Cmb,
}

impl PowerLawSky {
    /// `amplitude` is in kelvin at `ref_freq` (Hz).
    pub fn new(
        amplitude: impl Into<Array>,
        spectral_index: impl Into<Array>,
        ref_freq: f64,
        pixels: usize,
    ) -> Result<Self> {
        let [amplitude, spectral_index] =
            [("amplitude", amplitude.into()), ("spectral_index", spectral_index.into())].map(
                |(name, map)| {
                    let width = if map.shape() == [1, 1] { 1 } else { pixels };
                    whole(name, map, [1, width]).map(Parameter::from)
                },
            );
        Ok(Self {
            amplitude: amplitude?,
            spectral_index: spectral_index?,
            ref_freq: Error::require_positive("ref_freq", ref_freq)?,
            pixels: counted(pixels)?,
            cmb: Cmb::Absent,
        })
    }

    /// Says where the microwave background is.
    pub fn cmb(self, cmb: Cmb) -> Self {
        Self { cmb, ..self }
    }
}

impl SkyModel for PowerLawSky {
    fn sky(&self, state: &State) -> Result<Sky> {
        let amplitude = self.amplitude.field() - self.cmb.in_map();
        let (index, logs) = (self.spectral_index.field(), logs(state, self.ref_freq)?);
        let sky = match (amplitude.shape(), index.shape()) {
            ([1, 1], [1, 1]) => level(&(amplitude * (index * -logs).exp()), self.pixels, state),
            (_, [1, 1]) => separable(&(index * -logs).exp(), &amplitude, state),
            _ => {
                counted(self.pixels.saturating_mul(logs.shape()[1]))?;
                Sky::maps((amplitude * (index * -logs.transpose()).exp()).tensor())
            }
        };
        Ok(self.cmb.added_to(sky, self.pixels, state))
    }
}

/// `x^-spectral_index sum moments_n (-ln x)^n / n!` (Chluba, Hill & Abitbol 2017). It is linear in
/// the maps of moments. A pixel `A x^-b` has the moments `A (b - spectral_index)^n`.
#[derive(Module, Debug)]
pub struct MomentSky {
    moments: Parameter,
    spectral_index: Parameter,
    ref_freq: f64,
    #[module(skip)]
    cmb: Cmb,
}

impl MomentSky {
    /// `moments` has a map in kelvin for each order, from 0.
    pub fn new(moments: Array, spectral_index: f64, ref_freq: f64) -> Result<Self> {
        let shape = moments.shape();
        counted(shape[0] * shape[1])?;
        Ok(Self {
            moments: whole("moments", moments, shape)?.into(),
            spectral_index: spectral_index.into(),
            ref_freq: Error::require_positive("ref_freq", ref_freq)?,
            cmb: Cmb::Absent,
        })
    }

    /// Says where the microwave background is. Only the map of order 0 can hold it.
    pub fn cmb(self, cmb: Cmb) -> Self {
        Self { cmb, ..self }
    }
}

impl SkyModel for MomentSky {
    fn sky(&self, state: &State) -> Result<Sky> {
        let (moments, ratios) = (self.moments.field(), log_ratios(state, self.ref_freq)?);
        let [orders, pixels] = moments.shape();
        let terms = Array::from_fn([orders, ratios.len()], |order, channel| {
            (1..=order).map(|n| -ratios[channel] / n as f64).product()
        });
        let held = Array::from_fn([orders, 1], |n, _| if n == 0 { self.cmb.in_map() } else { 0.0 });
        let law = (self.spectral_index.field() * -logs(state, self.ref_freq)?).exp();
        let sky = separable(&(law * Field::from(terms)), &(moments - Field::from(held)), state);
        Ok(self.cmb.added_to(sky, pixels, state))
    }
}
