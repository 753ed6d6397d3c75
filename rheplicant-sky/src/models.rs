//! Models of the diffuse sky. Throughout, `x = freq / ref_freq`, and maps are equatorial and in
//! ring order, as [`HealpixMaps::sky`](crate::HealpixMaps::sky) gives them.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Parameter, Result, State, Varies};
use rheplicant_radio::{UniformSky, interpolate, log_ratios};

use crate::maps::HealpixMaps;
use crate::patterns::rising;
use crate::{Sky, SkyModel};

/// Where the microwave background is. Unlike the rest of a map, it does not scale with frequency.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cmb {
    /// In neither the map nor the sky.
    #[default]
    Absent,
    /// In the map. It is taken out before the scaling, and put back after it.
    Included,
    /// Not in the map, and added after the scaling.
    Added,
}

impl Cmb {
    /// What a map holds of it, in kelvin.
    pub(crate) fn in_map(self) -> f64 {
        if self == Self::Included { UniformSky::CMB } else { 0.0 }
    }

    /// What the sky holds of it, in kelvin.
    pub(crate) fn in_sky(self) -> f64 {
        if self == Self::Absent { 0.0 } else { UniformSky::CMB }
    }

    fn added_to(self, sky: Sky, pixels: usize, state: &State) -> Sky {
        if self == Self::Absent { sky } else { sky + level(&self.in_sky().into(), pixels, state) }
    }
}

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
        let (map, regions) = (whole("map", map, [1, pixels])?, whole("regions", regions, [count, pixels])?);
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
            return Err(Error::setting("regions", found, "spread over them all; use fewer indices"));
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
        let spectra = (self.spectral_index.field().transpose() * -logs(state, self.ref_freq)?).exp()
            * self.scale.field();
        let sky = Sky::separable(spectra.tensor(), templates.to_tensor(state.device()));
        Ok(self.cmb.added_to(sky, self.map.shape()[1], state))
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
            into.extend(self.maps.row_values(step.round() as usize).iter().map(|t| t + (added - held)));
            return Ok(());
        }
        let [below, above] = [step as usize, step as usize + 1];
        let part = (freq / self.freq[below]).ln() / (self.freq[above] / self.freq[below]).ln();
        for (low, high) in self.maps.row_values(below).iter().zip(self.maps.row_values(above)) {
            let [low, high] = [low - held, high - held];
            if low <= 0.0 || high <= 0.0 {
                let expected = "above zero to be interpolated; give a map at each channel instead";
                return Err(Error::setting("maps", format!("{} K in a pixel", low.min(high)), expected));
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

/// `ln x` for each channel.
fn logs(state: &State, ref_freq: f64) -> Result<Field> {
    Ok(Field::per_channel(log_ratios(state, ref_freq)?).to_device(state.device()))
}

fn separable(spectra: &Field, templates: &Field, state: &State) -> Sky {
    let [spectra, templates] = [spectra, templates].map(|f| f.to_device(state.device()).tensor());
    Sky::separable(spectra, templates)
}

/// The same spectrum in every pixel.
fn level(spectrum: &Field, pixels: usize, state: &State) -> Sky {
    let spectrum = spectrum.to_device(state.device()).expand([1, state.grid().shape()[1]]);
    Sky::separable(spectrum.tensor(), Array::full([1, pixels], 1.0).to_tensor(state.device()))
}

fn counted(values: usize) -> Result<usize> {
    if (1..=HealpixMaps::MAX_VALUES).contains(&values) {
        return Ok(values);
    }
    let expected = format!("1 to {}; change nside", HealpixMaps::MAX_VALUES);
    Err(Error::shape("the number of values in the sky's maps", values, expected))
}

/// The maps, if they have this shape and no blank pixel.
pub(crate) fn whole(name: &str, maps: Array, shape: [usize; 2]) -> Result<Array> {
    if maps.shape() != shape {
        let [found, expected] = [maps.shape(), shape].map(|[a, b]| format!("{a} x {b}"));
        return Err(Error::shape(name, found, expected));
    }
    match maps.values().iter().filter(|value| !value.is_finite()).count() {
        0 => Ok(maps),
        blanks => Err(Error::setting(name, format!("blank in {blanks} places"), "whole; fill them")),
    }
}
