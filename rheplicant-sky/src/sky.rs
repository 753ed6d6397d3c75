//! What a sky model gives a projector.

use std::ops::Add;

use burn::module::{Module, ModuleDisplay};
use burn::tensor::Tensor;
use rheplicant::{Array, Error, Field, Parameter, Result, State};

use crate::{Healpix, Projector};

/// Anything that gives the sky in each channel. It is a Burn module, so its parameters can be fitted.
pub trait SkyModel: Module + ModuleDisplay + Sync + 'static {
    /// The sky at the state's frequencies, on its device.
    fn sky(&self, state: &State) -> Result<Sky>;
}

/// The brightness temperature, in kelvin, of each pixel in each channel. Skies add with `+`.
#[derive(Clone, Debug)]
pub struct Sky {
    /// Maps, with their spectra if each map is a template.
    terms: Vec<(Option<Tensor<2>>, Tensor<2>)>,
}

impl Sky {
    /// From a map for each channel, or one for all, in rows.
    pub fn maps(maps: Tensor<2>) -> Self {
        Self { terms: vec![(None, maps)] }
    }

    /// The sum of K maps, each with its own spectrum: `spectra` is K x N and `templates` K x pixels.
    ///
    /// If the templates and the beam are fixed, a compiled twin projects them once. An evaluation
    /// then costs K multiplications for each cell of the waterfall, whatever the resolution.
    pub fn separable(spectra: Tensor<2>, templates: Tensor<2>) -> Self {
        Self { terms: vec![(Some(spectra), templates)] }
    }

    /// The maps, in rows.
    pub fn to_maps(&self) -> Result<Tensor<2>> {
        let channels = self.terms.iter().map(|(spectra, maps)| {
            spectra.as_ref().map_or(maps.dims()[0], |spectra| spectra.dims()[1])
        });
        self.check(channels.max().unwrap_or(1), self.terms[0].1.dims()[1])?;
        let maps = self.terms.iter().map(|(spectra, maps)| match spectra {
            Some(spectra) => Field::from(spectra.clone()).transpose().matmul(&maps.clone().into()),
            None => maps.clone().into(),
        });
        Ok(total(maps.collect()).tensor())
    }

    /// The waterfall that `projector` makes of it.
    pub(crate) fn through(&self, projector: &impl Projector, state: &State) -> Result<Field> {
        self.check(state.grid().shape()[1], projector.pixels())?;
        let mut parts = Vec::new();
        for (spectra, maps) in &self.terms {
            let maps = Field::from(maps.clone()).to_device(state.device()).tensor();
            let Some(spectra) = spectra else {
                parts.push(projector.forward(maps, state)?.into());
                continue;
            };
            for (row, seen) in projector.forward_each(maps, state)?.into_iter().enumerate() {
                parts.push(Field::from(seen) * Field::from(spectra.clone().narrow(0, row, 1)));
            }
        }
        Ok(total(parts))
    }

    fn check(&self, channels: usize, pixels: usize) -> Result<()> {
        for (spectra, maps) in &self.terms {
            let Some(spectra) = spectra else {
                crate::projectors::check_maps(maps, channels, pixels)?;
                continue;
            };
            let ([count, len], found) = (spectra.dims(), maps.dims());
            if count == 0 || found != [count, pixels] || ![1, channels].contains(&len) {
                return Err(Error::shape(
                    "the sky",
                    format!(
                        "{count} spectra of {len} channels, with {} maps of {} pixels",
                        found[0], found[1]
                    ),
                    format!("as many spectra of {channels} channels as maps of {pixels} pixels"),
                ));
            }
        }
        Ok(())
    }
}

fn total(parts: Vec<Field>) -> Field {
    parts.into_iter().reduce(Field::add).unwrap_or_else(|| 0.0.into())
}

impl Add for Sky {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.terms.extend(other.terms);
        self
    }
}

/// A sky whose every pixel is a parameter in every channel, for making maps.
///
/// The parameter `temperature` has a row for each pixel and, like a spectrum, a column for each
/// channel. A linear solve then finds that the channels are independent.
#[derive(Module, Debug)]
pub struct FreeSky {
    temperature: Parameter,
}

impl FreeSky {
    /// From a map for each channel, or one for all, in rows.
    pub fn new(maps: &Array) -> Result<Self> {
        Healpix::of_maps("the sky", maps)?;
        let [count, pixels] = maps.shape();
        Ok(Self { temperature: Array::from_fn([pixels, count], |p, map| maps.at(map, p)).into() })
    }
}

impl SkyModel for FreeSky {
    fn sky(&self, _: &State) -> Result<Sky> {
        Ok(Sky::maps(self.temperature.field().tensor().transpose()))
    }
}
