//! An antenna at its site, from which the projector for any state follows.

use rheplicant::{Array, Error, Result, State};

use crate::horizon::reaches_below;
use crate::projectors::pointings;
use crate::{Beam, DriftScan, GeneralPointing, Pointing, PowerPattern, Projector};

/// Pointings that differ by less than this many degrees are the same.
const ROUNDING: f64 = 1e-9;

/// A power pattern at a latitude. It points as a state's `pointing` says, or else at the zenith.
#[derive(Clone, Debug)]
pub struct Antenna {
    pub(crate) pattern: PowerPattern,
    pub(crate) lat_deg: f64,
    pub(crate) nside: usize,
    lmax: Option<usize>,
    apod_deg: Option<f64>,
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
        let (scan, sees_ground) = self.uncut(state)?;
        // A second cut would take another half of the ring on the horizon from a beam that ends there.
        let apod_deg = self.apod_deg.filter(|&apod| sees_ground || apod != 0.0 || self.is_free);
        Ok(match (scan, apod_deg) {
            (Scan::Drift(drift), Some(apod_deg)) => Scan::Drift(drift.over_ground(apod_deg)?),
            (scan, _) => scan,
        })
    }

    /// The share of the beam that sees the sky in each channel. It is 1 unless it is over ground.
    pub fn sky_fraction(&self, state: &State) -> Result<Vec<f64>> {
        match self.apod_deg.map(|_| self.uncut(state)).transpose()? {
            Some((Scan::Drift(drift), true)) => drift.horizon_fraction(),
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

    /// The projector of the whole beam, and whether any of that may lie under the horizon.
    fn uncut(&self, state: &State) -> Result<(Scan, bool)> {
        let (freq, pointing) = (state.grid().freq(), fixed_pointing(state)?);
        self.pattern.check_resolved(freq, self.nside)?;
        let maps = self.pattern.maps(freq, self.nside)?;
        let beam = Beam::from_maps(&maps, self.lmax)?;
        let beam = if self.is_free { beam.free() } else { beam };
        if let Some(pointing) = pointing {
            let is_tilted = (pointing.el_deg - 90.0).abs() > ROUNDING;
            let sees_ground = is_tilted || reaches_below(beam.sphere().healpix(), &maps);
            return Ok((Scan::Drift(DriftScan::new(beam, self.lat_deg, pointing)?), sees_ground));
        }
        if self.apod_deg.is_some() {
            let expected = "fixed for a horizon; hold it still, or leave the ground out";
            return Err(Error::setting("the pointing", "changing", expected));
        }
        Ok((Scan::General(GeneralPointing::new(beam, self.lat_deg)?), true))
    }
}

/// The pointing of every sample, if they all have the same.
pub(crate) fn fixed_pointing(state: &State) -> Result<Option<Pointing>> {
    let all = pointings(state, Some(Pointing::ZENITH))?;
    Ok(all.iter().all(|other| other.is_within(ROUNDING, all[0])).then_some(all[0]))
}
