//! An antenna at its site, from which the projector for any state follows.

use rheplicant::{Array, Error, Result, State};

use crate::projectors::pointings;
use crate::{Beam, DriftScan, GeneralPointing, Pointing, PowerPattern, Projector};

/// A power pattern at a latitude. It points as a state's `pointing` says, or else at the zenith.
#[derive(Clone, Debug)]
pub struct Antenna {
    pub(crate) pattern: PowerPattern,
    pub(crate) lat_deg: f64,
    pub(crate) nside: usize,
    lmax: Option<usize>,
    pub(crate) apod_deg: Option<f64>,
    is_free: bool,
}

/// The projector that suits an antenna's pointing.
#[derive(Clone, Debug)]
pub enum Scan {
    /// The pointing never changes.
    Drift(DriftScan),
    /// It does.
    General(GeneralPointing),
}

impl Antenna {
    /// The beam and the sky are both sampled at `nside`.
    pub fn new(pattern: PowerPattern, lat_deg: f64, nside: usize) -> Self {
        Self { pattern, lat_deg, nside, lmax: None, apod_deg: None, is_free: false }
    }

    /// Keeps the harmonics up to `lmax`, and not up to `3 nside - 1`.
    pub fn lmax(self, lmax: usize) -> Self {
        Self { lmax: Some(lmax), ..self }
    }

    /// Hides the sky below the horizon, with a taper of this many degrees above it. The twin then
    /// needs a `BeamSpill` of the [`sky_fraction`](Self::sky_fraction), and the pointing must be fixed.
    pub fn over_ground(self, apod_deg: f64) -> Self {
        Self { apod_deg: Some(apod_deg), ..self }
    }

    /// Makes the beam's harmonic coefficients a parameter of its projector.
    pub fn free(self) -> Self {
        Self { is_free: true, ..self }
    }

    /// The normalised projector for the state's channels and pointing.
    pub fn scan(&self, state: &State) -> Result<Scan> {
        Ok(match (self.unmasked(state)?, self.apod_deg) {
            (Scan::Drift(drift), Some(apod_deg)) => Scan::Drift(drift.masked(apod_deg)?),
            (scan, _) => scan,
        })
    }

    /// The share of the beam that sees the sky in each channel. It is 1 unless it is over ground.
    pub fn sky_fraction(&self, state: &State) -> Result<Vec<f64>> {
        match self.apod_deg.map(|_| self.unmasked(state)).transpose()? {
            Some(Scan::Drift(drift)) => drift.horizon_fraction(),
            _ => Ok(vec![1.0; state.grid().shape()[1]]),
        }
    }

    /// The beam's mean of one map, for each sample and channel.
    pub(crate) fn mean(&self, map: &Array, state: &State) -> Result<Array> {
        let state = state.to_device(&rheplicant::device::cpu());
        let map = map.to_tensor(state.device());
        let mut seen = match self.scan(&state)? {
            Scan::Drift(drift) => drift.forward_each(map, &state),
            Scan::General(general) => general.forward_each(map, &state),
        }?;
        Ok(Array::from_tensor(seen.swap_remove(0))?)
    }

    fn unmasked(&self, state: &State) -> Result<Scan> {
        let (all, maps) = (
            pointings(state, Some(Pointing::ZENITH))?,
            self.pattern.maps(state.grid().freq(), self.nside)?,
        );
        let beam = Beam::from_maps(&maps, self.lmax)?;
        let beam = if self.is_free { beam.free() } else { beam };
        let angles = |p: &Pointing| [p.az_deg, p.el_deg, p.selfrot_deg];
        let is_first = |other: &Pointing| {
            let mut gaps = angles(other).into_iter().zip(angles(&all[0])).map(|(a, b)| a - b);
            gaps.all(|gap| ((gap + 180.0).rem_euclid(360.0) - 180.0).abs() < 1e-9)
        };
        if all.iter().all(is_first) {
            return DriftScan::new(beam, self.lat_deg, all[0]).map(Scan::Drift);
        }
        if self.apod_deg.is_some() {
            let expected = "fixed for a horizon; hold it still, or leave the ground out";
            return Err(Error::setting("the pointing", "changing", expected));
        }
        GeneralPointing::new(beam, self.lat_deg).map(Scan::General)
    }
}
