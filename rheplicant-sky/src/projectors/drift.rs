//! The projector of an antenna that stays still while the sky turns.

use std::sync::{Arc, OnceLock};

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Error, Field, Parameter, Result, State};
use rheplicant_radio::BeamSpill;

use super::Projector;
use super::contract::Slot;
use super::coords::{pointings, require_latitude, sidereal_times};
use super::m_modes::MModes;
use super::view::View;
use crate::horizon::{Cut, fraction_above};
use crate::rotation::radians;
use crate::{Alm, Beam, Pointing, Rotation, Sphere};

/// How far, in degrees, a state's pointing may lie from the scan's own.
const SLACK: f64 = 1e-3;
/// The most values in the table from modes to samples: 2 GiB.
const MAX_WAVES: usize = 1 << 28;

/// A beam with a fixed pointing. It is rotated once; sidereal time then only turns each order's phase.
///
/// It reads the coordinate [`LST`](super::LST), and gives the numbers of
/// [`GeneralPointing`](super::GeneralPointing) at far less cost.
#[derive(Module, Debug)]
pub struct DriftScan {
    beam: Beam,
    #[module(skip)]
    sky: Sphere,
    lat_deg: f64,
    #[module(skip)]
    pointing: Pointing,
    #[module(skip)]
    cut: Option<Cut>,
    is_normalised: bool,
    #[module(skip)]
    placed: Placed,
}

/// A fixed beam on the sky at sidereal time zero, from its first use on.
#[derive(Clone, Default)]
struct Placed(Arc<OnceLock<Array>>);

impl std::fmt::Debug for Placed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl DriftScan {
    /// A normalised beam at a latitude in degrees. It sees the whole sphere, for a sky of its own nside.
    pub fn new(beam: Beam, lat_deg: f64, pointing: Pointing) -> Result<Self> {
        if !pointing.angles().into_iter().all(f64::is_finite) {
            let found = format!("{:?}", pointing.angles());
            let expected = "a finite azimuth, elevation and self-rotation, in degrees";
            return Err(Error::setting("the pointing", found, expected));
        }
        let (sky, lat_deg) = (beam.sphere().clone(), require_latitude(lat_deg)?);
        let placed = Placed::default();
        Ok(Self { beam, sky, lat_deg, pointing, cut: None, is_normalised: true, placed })
    }

    /// For a sky of another resolution than the beam's.
    pub fn sky_nside(self, nside: usize) -> Result<Self> {
        Ok(Self { sky: Sphere::new(nside, self.sky.lmax())?, ..self })
    }

    /// Gives the bare sum over pixels of beam times sky, which is not a temperature.
    pub fn unnormalised(self) -> Self {
        Self { is_normalised: false, ..self }
    }

    /// Cuts the beam off at the horizon, with a cosine taper over the `apod_deg` degrees above it.
    /// The whole ring of pixels on the horizon goes. Most twins want [`with_ground`](Self::with_ground).
    pub fn masked(self, apod_deg: f64) -> Result<Self> {
        Ok(self.with_cut(Cut::taper(apod_deg)?))
    }

    /// Without a taper, the sky keeps just what the horizon fraction counts. Were the whole ring on
    /// the horizon cut, the error would fall only as `1 / nside`.
    pub(crate) fn over_ground(self, apod_deg: f64) -> Result<Self> {
        if apod_deg == 0.0 { Ok(self.with_cut(Cut::Sharp)) } else { self.masked(apod_deg) }
    }

    fn with_cut(self, cut: Cut) -> Self {
        Self { cut: Some(cut), placed: Placed::default(), ..self }
    }

    /// The fraction of each channel's uncut beam that lies above the horizon.
    pub fn horizon_fraction(&self) -> Result<Vec<f64>> {
        let sphere = self.beam.sphere();
        let fractions = self.beam.evaluate(|beam| {
            let maps = sphere.synthesis(&beam.rotate(self.pointing.to_horizontal())?)?;
            Ok(fraction_above(sphere.healpix(), maps))
        })?;
        Ok(fractions.into_values())
    }

    /// The scan cut off at the horizon, and the operator that fills the rest of the beam with ground
    /// at `t_ground` kelvin. A twin needs both. With an `apod_deg` of 0 they share the pixels on the
    /// horizon equally; otherwise the scan is [`masked`](Self::masked).
    ///
    /// The spill's fraction is a parameter of its own, which does not follow a beam that is fitted.
    pub fn with_ground(
        self,
        apod_deg: f64,
        t_ground: impl Into<Parameter>,
    ) -> Result<(Self, BeamSpill)> {
        if !self.is_normalised {
            let expected = "normalised, for its output to be added to the ground's temperature";
            return Err(Error::setting("the beam", "unnormalised", expected));
        }
        let scan = self.over_ground(apod_deg)?;
        let fraction = Field::from(Array::row(scan.horizon_fraction()?));
        Ok((scan, BeamSpill::new(fraction, t_ground)))
    }

    /// The modes `V_m` of each channel, in rows, with each real part before its imaginary part. The
    /// scan at sidereal time `φ` is the sum of `V_m exp(i m φ)` over `m` from `-lmax` to `lmax`.
    pub fn m_modes(&self, maps: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        if self.is_normalised {
            let expected = "`unnormalised`, since the division by its sum mixes the m-modes";
            return Err(Error::setting("the beam", "normalised", expected));
        }
        let view = self.view(state, None)?;
        view.contract(Slot::Record, view.sums(maps)?.0)
    }

    fn place(&self, beam: Alm) -> Result<Tensor<2>> {
        let raise = Rotation::horizontal_to_equatorial(self.lat_deg, 0.0);
        let placed = match self.cut {
            None => beam.rotate(raise * self.pointing.to_horizontal())?,
            Some(cut) => {
                let pointed = beam.rotate(self.pointing.to_horizontal())?;
                cut.apply(self.beam.sphere(), &pointed)?.rotate(raise)?
            }
        };
        Ok(placed.tensor())
    }

    fn placed_beam(&self, device: &Device) -> Result<Tensor<2>> {
        if !self.beam.is_fixed() {
            return self.place(self.beam.alm(device)?);
        }
        // Made outside the lock: a thread that waits for the pool may take up a job that comes here.
        let known = self.placed.0.get().cloned();
        let placed = known.map_or_else(|| self.beam.evaluate(|beam| self.place(beam)), Ok)?;
        Ok(self.placed.0.get_or_init(|| placed).to_tensor(device))
    }

    fn view<'a>(&'a self, state: &'a State, waves: Option<Tensor<2>>) -> Result<View<'a, MModes>> {
        let (form, beam) = (MModes(self.sky.degrees()), self.placed_beam(state.device())?);
        Ok(View { state, sky: &self.sky, form, beam, waves, is_normalised: self.is_normalised })
    }

    fn scan<'a>(&'a self, state: &'a State) -> Result<View<'a, MModes>> {
        for (sample, found) in pointings(state, Some(self.pointing))?.into_iter().enumerate() {
            if !found.is_within(SLACK, self.pointing) {
                return Err(Error::setting(
                    format!("the pointing at sample {sample}"),
                    format!("{:?}", found.angles()),
                    format!(
                        "the drift scan's own, {:?}; use general pointing",
                        self.pointing.angles()
                    ),
                ));
            }
        }
        let (times, modes) = (sidereal_times(state)?, self.sky.lmax() + 1);
        if 2 * modes * times.len() > MAX_WAVES {
            let expected =
                format!("at most {} at this lmax; average them first", MAX_WAVES / (2 * modes));
            return Err(Error::shape("the number of samples", times.len(), expected));
        }
        let wave = |lst: f64, m: usize| {
            let (sin, cos) = (m as f64 * radians(lst)).sin_cos();
            if m == 0 { [1.0, 0.0] } else { [2.0 * cos, -2.0 * sin] }
        };
        let waves = times.iter().flat_map(|&lst| (0..modes).flat_map(move |m| wave(lst, m)));
        let waves = Array::new([times.len(), 2 * modes], waves.collect())?;
        self.view(state, Some(waves.to_tensor(state.device())))
    }
}

impl Projector for DriftScan {
    fn pixels(&self) -> usize {
        self.sky.healpix().pixels()
    }

    fn forward(&self, maps: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        self.scan(state)?.forward(maps)
    }

    fn adjoint(&self, data: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        self.scan(state)?.adjoint(data)
    }

    fn forward_each(&self, templates: Tensor<2>, state: &State) -> Result<Vec<Tensor<2>>> {
        self.scan(state)?.forward_each(templates)
    }
}
