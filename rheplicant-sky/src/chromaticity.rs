//! The correction of a measured spectrum for a beam that changes with frequency.

use std::collections::BTreeMap;
use std::sync::Arc;

use burn::module::Module;
use rheplicant::{AnyOperator, Array, Error, Field, Grid, Operator, Result, State};
use rheplicant_radio::ANTENNA;

use crate::antenna::fixed_pointing;
use crate::models::whole;
use crate::projectors::pointings;
use crate::{Antenna, Cmb, LST, POINTING, Pointing, SELFROT, sidereal_times};

/// Divides the antenna's samples by the beam factor `C = <map>(freq) / <map>(ref_freq)`, where
/// `<map>` is the mean of one map of the sky through the beam of that frequency.
///
/// A sky that is the map times any one spectrum comes out as the beam at `ref_freq` would see it.
/// The microwave background and the ground are not divided.
#[derive(Module, Debug)]
pub struct ChromaticityCorrection {
    #[module(skip)]
    antenna: Antenna,
    #[module(skip)]
    map: Array,
    ref_freq: f64,
    #[module(skip)]
    cmb: Cmb,
    t_ground: f64,
    #[module(skip)]
    lst_deg: Vec<f64>,
    /// The factors of averaged bins, by the bits of each bin's time.
    #[module(skip)]
    bins: Option<Arc<BTreeMap<u64, Vec<f64>>>>,
}

impl ChromaticityCorrection {
    /// `map` is equatorial and at the antenna's nside. `ref_freq` (Hz) chooses the beam to correct to.
    pub fn new(antenna: Antenna, map: Array, ref_freq: f64) -> Result<Self> {
        let map = whole("map", map, [1, crate::maps::checked_pixels(1, antenna.nside)?])?;
        let ref_freq = Error::require_positive("ref_freq", ref_freq)?;
        Ok(Self {
            antenna,
            map,
            ref_freq,
            cmb: Cmb::Absent,
            t_ground: 0.0,
            lst_deg: Vec::new(),
            bins: None,
        })
    }

    /// Says where the microwave background is.
    pub fn cmb(self, cmb: Cmb) -> Self {
        Self { cmb, ..self }
    }

    /// The ground's temperature, which is removed if the antenna is over ground. It is 0 K until set.
    pub fn t_ground(self, t_ground: f64) -> Self {
        Self { t_ground, ..self }
    }

    /// Takes each sample to be the mean of these sidereal times, and not to be at its own.
    pub fn integrated_over(self, lst_deg: impl Into<Vec<f64>>) -> Self {
        Self { lst_deg: lst_deg.into(), ..self }
    }

    /// Corrects what the stages of `averaging` make of a waterfall on `raw`: both means of the map
    /// are taken over each bin's samples. Call it after [`cmb`](Self::cmb).
    pub fn after(self, averaging: &[AnyOperator], raw: &State) -> Result<Self> {
        if averaging.is_empty() || !self.lst_deg.is_empty() {
            return Ok(self);
        }
        let (seen, shape) = (self.seen(raw)?, raw.grid().shape());
        let averaged = |values: Array| {
            averaging.iter().try_fold(raw.with_data(values)?, |state, stage| stage.forward(&state))
        };
        let coarse = averaged(Array::from_fn(shape, |t, n| seen.at(t, n)))?;
        let reference =
            averaged(Array::from_fn(shape, |t, _| seen.at(t, shape[1])))?.into_data()?;
        let (own, channels) = (coarse.clone().into_data()?, coarse.grid().shape()[1]);
        let bins = sky_samples(&coarse).into_iter().map(|t| {
            let factors = (0..channels).map(|n| own.at(t, n) / reference.at(t, n));
            (coarse.grid().time()[t].to_bits(), factors.collect())
        });
        Ok(Self { bins: Some(Arc::new(bins.collect())), ..self })
    }

    /// The beam factor in each channel: for each sample, or once if the times were given.
    pub fn factor(&self, state: &State) -> Result<Array> {
        let [samples, channels] = state.grid().shape();
        let Some(bins) = &self.bins else {
            let seen = self.seen(state)?;
            let ratio = |t, n| seen.at(t, n) / seen.at(t, channels);
            return Ok(Array::from_fn([seen.shape()[0], channels], ratio));
        };
        let mut factors = vec![1.0; samples * channels];
        for t in sky_samples(state) {
            let bin = bins.get(&state.grid().time()[t].to_bits());
            let bin = bin.filter(|bin| bin.len() == channels).ok_or_else(|| {
                Error::setting(
                    "the grid",
                    "another",
                    "the one that the correction's averaging gives",
                )
            })?;
            factors[t * channels..][..channels].copy_from_slice(bin);
        }
        Ok(Array::new([samples, channels], factors)?)
    }

    /// The map through the beam of each channel, and then through that at `ref_freq`.
    fn seen(&self, state: &State) -> Result<Array> {
        let (own, is_integrated) =
            (pointings(state, Some(Pointing::ZENITH))?, !self.lst_deg.is_empty());
        if is_integrated && fixed_pointing(state)?.is_none() {
            let expected =
                "fixed for a list of sidereal times; hold it still, or leave the list out";
            return Err(Error::setting("the pointing", "changing", expected));
        }
        let lst = if is_integrated { &self.lst_deg[..] } else { sidereal_times(state)? };
        let pointing = |sample: usize| own[if is_integrated { 0 } else { sample }];
        let (samples, channels) = (lst.len(), state.grid().shape()[1]);
        let grid = Grid::new(vec![0.0; samples], [state.grid().freq(), &[self.ref_freq]].concat())?;
        let angles =
            Array::from_fn([samples, 2], |t, n| [pointing(t).az_deg, pointing(t).el_deg][n]);
        let probe = State::new(&grid)
            .with_coord(LST, Array::column(lst))?
            .with_coord(POINTING, angles)?
            .with_coord(SELFROT, Array::from_fn([samples, 1], |t, _| pointing(t).selfrot_deg))?;
        let mut seen = self.antenna.mean(&self.map.map(|t| t - self.cmb.in_map()), &probe)?;
        if is_integrated {
            seen =
                Array::from_fn([1, channels + 1], |_, n| (0..samples).map(|t| seen.at(t, n)).sum());
        }
        if !seen.values().iter().all(|&mean| mean > 0.0) {
            return Err(Error::setting(
                "map",
                "not above zero in the beam",
                "a temperature of the sky",
            ));
        }
        Ok(seen)
    }
}

/// The antenna's samples, in order.
fn sky_samples(state: &State) -> Vec<usize> {
    let switch = state.main_switch();
    let antenna = switch.and_then(|switch| switch.names().position(|name| name == ANTENNA));
    let is_sky = |t: &usize| switch.is_none_or(|switch| Some(switch.index()[*t]) == antenna);
    (0..state.grid().shape()[0]).filter(is_sky).collect()
}

impl Operator for ChromaticityCorrection {
    fn forward(&self, state: &State) -> Result<State> {
        let state =
            if state.checks_values() { state.with_absolute_weights()? } else { state.clone() };
        let (factor, fraction) = (self.factor(&state)?, self.antenna.sky_fraction(&state)?);
        let (shape, cmb, sky) = (state.grid().shape(), self.cmb.in_sky(), sky_samples(&state));
        let is_sky = |t: usize| sky.binary_search(&t).is_ok();
        if sky.is_empty() {
            return Err(Error::setting(
                "the switch",
                "never on `antenna`",
                "on it for some sample",
            ));
        }
        let gain = Array::from_fn(shape, |t, n| {
            if is_sky(t) { (fraction[n] * factor.at(t, n)).recip() } else { 1.0 }
        });
        let offset = Array::from_fn(shape, |t, n| {
            let kept = fraction[n] * cmb + (1.0 - fraction[n]) * self.t_ground;
            if is_sky(t) { cmb - kept * gain.at(t, n) } else { 0.0 }
        });
        let on_device = |array: &Array| Field::from(array.to_tensor(state.device()));
        let after = state.with_data(state.data()? * on_device(&gain) + on_device(&offset))?;
        if !state.checks_values() {
            return Ok(after);
        }
        let weights = state.weights();
        after.with_weights(Array::from_fn(shape, |t, n| weights.at(t, n) / gain.at(t, n).powi(2)))
    }

    fn node(&self) -> Option<&str> {
        Some("apply_cal")
    }
}
