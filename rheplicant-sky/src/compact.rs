//! Bright compact sources, which rise, cross the beam and set.

use std::f64::consts::PI;

use burn::module::Module;
use rheplicant::{Array, Error, Field, Operator, Parameter, Result, State};
use rheplicant_radio::log_ratios;

use crate::models::whole;
use crate::patterns::LIGHT_SPEED;
use crate::projectors::{pointings, require_latitude};
use crate::{Antenna, Pointing, sidereal_times};

/// In joules per kelvin.
const BOLTZMANN: f64 = 1.380_649e-23;
/// In watts per square metre and hertz.
const JANSKY: f64 = 1e-26;

/// An unpolarised point source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactSource {
    /// The right ascension, in degrees.
    pub ra_deg: f64,
    /// The declination, in degrees.
    pub dec_deg: f64,
    /// The flux density at the reference frequency, in janskys.
    pub flux: f64,
    /// That of the flux density, which is positive for a falling spectrum.
    pub spectral_index: f64,
}

/// `c^2 / (8 pi k freq^2) sum flux (freq / ref_freq)^-spectral_index D` over the sources that are
/// above the horizon, where `D` is the antenna's directivity towards each.
///
/// For an antenna over ground, `D` is divided by the sky fraction, which `BeamSpill` then restores.
#[derive(Module, Debug)]
pub struct CompactSources {
    flux: Parameter,
    spectral_index: Parameter,
    #[module(skip)]
    directions: Vec<[f64; 3]>,
    #[module(skip)]
    antenna: Antenna,
    ref_freq: f64,
}

impl CompactSources {
    /// The fluxes are those at `ref_freq` (Hz). The state must have `lst_deg`.
    pub fn new(sources: &[CompactSource], ref_freq: f64, antenna: Antenna) -> Result<Self> {
        let direction = |source: &CompactSource| {
            if !(-90.0..=90.0).contains(&source.dec_deg) || !source.ra_deg.is_finite() {
                let found = format!("{}, {}", source.ra_deg, source.dec_deg);
                let expected = "a finite ra and a dec between -90 and 90 degrees";
                return Err(Error::setting("a source's position", found, expected));
            }
            Ok(sofars::vm::s2c(source.ra_deg.to_radians(), source.dec_deg.to_radians()))
        };
        require_latitude(antenna.lat_deg)?;
        let each = |name, value: fn(&CompactSource) -> f64| {
            let values: Vec<_> = sources.iter().map(value).collect();
            whole(name, values.into(), [1, sources.len().max(1)]).map(Parameter::from)
        };
        Ok(Self {
            flux: each("flux", |source| source.flux)?,
            spectral_index: each("spectral_index", |source| source.spectral_index)?,
            directions: sources.iter().map(direction).collect::<Result<_>>()?,
            antenna,
            ref_freq: Error::require_positive("ref_freq", ref_freq)?,
        })
    }

    /// Kelvin per jansky, with a row for each sample, and a column for each source and channel.
    fn response(&self, state: &State) -> Result<Array> {
        let (Antenna { pattern, lat_deg, nside, .. }, freq) = (&self.antenna, state.grid().freq());
        let ([samples, channels], count) = (state.grid().shape(), self.directions.len());
        let size = (samples * channels).saturating_mul(count);
        if size > crate::HealpixMaps::MAX_VALUES {
            let expected =
                format!("at most {}; put faint ones in a map", crate::HealpixMaps::MAX_VALUES);
            return Err(Error::shape("the number of sources times cells", size, expected));
        }
        let (mut angles, mut is_up) = (Vec::new(), Vec::new());
        for (pointing, &lst) in
            pointings(state, Some(Pointing::ZENITH))?.into_iter().zip(sidereal_times(state)?)
        {
            let to_beam = pointing.to_equatorial(*lat_deg, lst).inverse();
            let to_ground = pointing.to_horizontal();
            for seen @ [x, y, z] in self.directions.iter().map(|&source| to_beam.apply(source)) {
                angles.push([x.hypot(y).atan2(z), y.atan2(x)]);
                is_up.push(to_ground.apply(seen)[2] > 0.0);
            }
        }
        let (power, maps) = (pattern.towards(freq, &angles)?, pattern.maps(freq, *nside)?);
        let scale = |(channel, fraction): (usize, f64)| {
            let mean = maps.row_values(channel).iter().sum::<f64>() / maps.shape()[1] as f64;
            JANSKY * (LIGHT_SPEED / freq[channel]).powi(2)
                / (8.0 * PI * BOLTZMANN * mean * fraction)
        };
        let scales: Vec<_> =
            self.antenna.sky_fraction(state)?.into_iter().enumerate().map(scale).collect();
        Ok(Array::from_fn([samples, count * channels], |sample, column| {
            let (at, channel) = (sample * count + column % count, column / count);
            if is_up[at] { scales[channel] * power.at(channel, at) } else { 0.0 }
        }))
    }
}

impl Operator for CompactSources {
    fn forward(&self, state: &State) -> Result<State> {
        let ([samples, channels], count) = (state.grid().shape(), self.directions.len());
        let logs = Field::per_sample(log_ratios(state, self.ref_freq)?).to_device(state.device());
        let spectra = self.flux.field() * (self.spectral_index.field() * -logs).exp();
        let each = self.response(state)?.to_tensor(state.device())
            * spectra.tensor().reshape([1, channels * count]);
        state.with_data(
            each.reshape([samples * channels, count]).sum_dim(1).reshape([samples, channels]),
        )
    }

    fn node(&self) -> Option<&str> {
        Some("point_sources")
    }
}
