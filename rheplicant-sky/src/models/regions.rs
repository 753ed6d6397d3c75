//! A map with a spectral index for each region.

use std::collections::BTreeSet;

use burn::module::Module;
use rheplicant::{Array, Error, Parameter, Result, State};

use super::{Cmb, counted, logs, whole};
use crate::{Sky, SkyModel};

/// Whole numbers that span less than this are taken to number regions, which must not be merged.
const MAX_NUMBERED: f64 = 256.0;

/// `scale map x^-spectral_index`, with an index for each region of the sky (Anstey et al. 2021).
#[derive(Module, Debug)]
pub struct RegionalSky {
    spectral_index: Parameter,
    scale: Parameter,
    #[module(skip)]
    map: Array,
    #[module(skip)]
    regions: Array,
    ref_freq: f64,
    #[module(skip)]
    cmb: Cmb,
}

impl RegionalSky {
    /// `map` is in kelvin at `ref_freq` (Hz). `regions` has a row for each index, with the share of
    /// each pixel that lies in that region.
    pub fn new(map: Array, regions: Array, spectral_index: &[f64], ref_freq: f64) -> Result<Self> {
        let (count, pixels) = (spectral_index.len(), counted(map.shape()[1])?);
        let (map, regions) =
            (whole("map", map, [1, pixels])?, whole("regions", regions, [count, pixels])?);
        let shares = |pixel| (0..count).map(|region| regions.at(region, pixel)).sum::<f64>();
        if let Some(pixel) = (0..pixels).find(|&pixel| (shares(pixel) - 1.0).abs() > 1e-9) {
            let found = format!("{} in all at pixel {pixel}", shares(pixel));
            return Err(Error::setting("regions", found, "shares that add up to 1"));
        }
        Ok(Self {
            spectral_index: whole("spectral_index", Array::row(spectral_index), [1, count])?.into(),
            scale: 1.0.into(),
            map,
            regions,
            ref_freq: Error::require_positive("ref_freq", ref_freq)?,
            cmb: Cmb::Absent,
        })
    }

    /// Regions from `count` equal intervals of a map's values, lowest first. The map is usually one
    /// of spectral index, or holds the numbers of the regions themselves.
    pub fn intervals(map: &[f64], count: usize) -> Result<Array> {
        counted(map.len().saturating_mul(count))?;
        whole("regions", Array::row(map), [1, map.len()])?;
        let low = map.iter().copied().fold(f64::INFINITY, f64::min);
        let span = map.iter().fold(0.0, |span, value| (value - low).max(span));
        let of = |value: f64| (((value - low) / span * count as f64) as usize).min(count - 1);
        if let Some(empty) = (0..count).find(|&region| map.iter().all(|&v| of(v) != region)) {
            let found = format!("without a pixel in interval {} of {count}", empty + 1);
            return Err(Error::setting(
                "regions",
                found,
                "spread over them all; use fewer indices",
            ));
        }
        if span < MAX_NUMBERED && map.iter().all(|value| value.fract() == 0.0) {
            let numbers: BTreeSet<_> = map.iter().map(|&value| value as i64).collect();
            if numbers.len() > count {
                let found = format!("a map of {} numbered regions", numbers.len());
                let expected = format!("one of {count}; give a spectral index for each region");
                return Err(Error::setting("regions", found, expected));
            }
        }
        Ok(Array::from_fn([count, map.len()], |region, pixel| (of(map[pixel]) == region).into()))
    }

    /// Multiplies the map, less any microwave background.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: scale.into(), ..self }
    }

    /// Says where the microwave background is.
    pub fn cmb(self, cmb: Cmb) -> Self {
        Self { cmb, ..self }
    }
}

impl SkyModel for RegionalSky {
    fn sky(&self, state: &State) -> Result<Sky> {
        let templates = Array::from_fn(self.regions.shape(), |region, pixel| {
            self.regions.at(region, pixel) * (self.map.at(0, pixel) - self.cmb.in_map())
        });
        let spectra = (self.spectral_index.field().transpose() * -logs(state, self.ref_freq)?)
            .exp()
            * self.scale.field();
        let sky = Sky::separable(spectra.tensor(), templates.to_tensor(state.device()));
        Ok(self.cmb.added_to(sky, self.map.shape()[1], state))
    }
}
