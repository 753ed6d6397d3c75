//! The projector of a beam that may point anywhere at each sample.

use std::sync::Arc;

use burn::module::Module;
use burn::tensor::Tensor;
use rheplicant::slices::{add_scaled, dot};
use rheplicant::{Result, State, math};
use rheplicant_compile::{Error, HostOp};

use super::Projector;
use super::contract::{Channel, Form, Slot};
use super::coords::{pointings, require_latitude, sidereal_times};
use super::matrix::{multiply, multiply_transposed};
use super::view::View;
use crate::harmonics::{Degrees, Rotate, Turner};
use crate::{Beam, Rotation, Sphere};

/// The samples that are rotated side by side.
const RUN: usize = 128;
/// The most values in the beams of all samples and channels, which a GPU holds: 1 GiB.
const MAX_TABLE: usize = 1 << 27;

/// A beam that is rotated anew for each sample, at a cost that grows as `lmax³`. It has no horizon.
///
/// It reads the coordinates [`LST`](super::LST) and [`POINTING`](super::POINTING), and
/// [`SELFROT`](super::SELFROT) if there is one.
#[derive(Module, Debug)]
pub struct GeneralPointing {
    beam: Beam,
    #[module(skip)]
    sky: Sphere,
    lat_deg: f64,
    is_normalised: bool,
}

impl GeneralPointing {
    /// A normalised beam at a latitude in degrees, for a sky of its own nside.
    pub fn new(beam: Beam, lat_deg: f64) -> Result<Self> {
        let (sky, lat_deg) = (beam.sphere().clone(), require_latitude(lat_deg)?);
        Ok(Self { beam, sky, lat_deg, is_normalised: true })
    }

    /// For a sky of another resolution than the beam's.
    pub fn sky_nside(self, nside: usize) -> Result<Self> {
        Ok(Self { sky: Sphere::new(nside, self.sky.lmax())?, ..self })
    }

    /// Gives the bare sum over pixels of beam times sky, which is not a temperature.
    pub fn unnormalised(self) -> Self {
        Self { is_normalised: false, ..self }
    }

    fn view<'a>(&'a self, state: &'a State) -> Result<View<'a, Track>> {
        let samples = pointings(state, None)?.into_iter().zip(sidereal_times(state)?);
        let rotations = samples.map(|(pointing, &lst)| pointing.to_equatorial(self.lat_deg, lst));
        let form = Track { degrees: self.sky.degrees(), rotations: rotations.collect() };
        let beam = self.beam.alm(state.device())?.tensor();
        Ok(View {
            state,
            sky: &self.sky,
            form,
            beam,
            waves: None,
            is_normalised: self.is_normalised,
        })
    }
}

impl Projector for GeneralPointing {
    fn pixels(&self) -> usize {
        self.sky.healpix().pixels()
    }

    fn forward(&self, maps: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        self.view(state)?.forward(maps)
    }

    fn adjoint(&self, data: Tensor<2>, state: &State) -> Result<Tensor<2>> {
        self.view(state)?.adjoint(data)
    }

    fn forward_each(&self, templates: Tensor<2>, state: &State) -> Result<Vec<Tensor<2>>> {
        self.view(state)?.forward_each(templates)
    }
}

/// The record holds, for each sample, the inner product of the rotated beam and the sky.
#[derive(Clone, Debug, PartialEq)]
struct Track {
    degrees: Degrees,
    rotations: Arc<[Rotation]>,
}

impl Form for Track {
    const IS_HEAVY: bool = true;

    fn width(&self, slot: Slot) -> usize {
        if slot == Slot::Record { self.rotations.len() } else { self.degrees.width() }
    }

    /// Either the beam is rotated onto the sky, or the sky back onto the beam. A record can be made
    /// both ways, so there the one that all channels share is rotated, and only once.
    fn contract(&self, wanted: Slot, shared: [bool; 2], channels: &mut [Channel]) {
        let degrees = self.degrees;
        let moved = usize::from(wanted == Slot::Record && shared == [false, true]);
        let is_back = wanted == Slot::Beam || moved == 1;
        let together = if shared[moved] { channels.len() } else { 1 };
        for (first, run) in (0..).step_by(RUN).zip(self.rotations.chunks(RUN)) {
            let turns = run.iter().map(|&turn| if is_back { turn.inverse() } else { turn });
            let mut turner = Turner::new(degrees.lmax, turns);
            for l in 0..=degrees.lmax {
                turner.set_degree(l);
                for group in channels.chunks_mut(together) {
                    let rotated = group[0].0[moved];
                    let turned = turner.turn(|m, re, im| {
                        re.fill(rotated[degrees.column(l, m)]);
                        im.fill(rotated[degrees.column(l, m) + 1]);
                    });
                    for (m, parts) in turned.enumerate() {
                        let weight = if m == 0 { 1.0 } else { 2.0 };
                        for (at, row) in (degrees.column(l, m)..).zip(<[_; 2]>::from(parts)) {
                            for (given, out) in &mut *group {
                                let other = given[1 - moved];
                                if wanted == Slot::Record {
                                    add_scaled(&mut out[first..], weight * other[at], row);
                                } else {
                                    out[at] += weight * dot(row, &other[first..][..row.len()]);
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    /// With a fixed beam, its rotations are a table that is made once.
    fn tensor_code(&self, wanted: Slot, [beam, other]: [Tensor<2>; 2]) -> Result<Tensor<2>, Error> {
        let ([count, width], samples, device) = (beam.dims(), self.rotations.len(), beam.device());
        if wanted == Slot::Beam {
            return Err(Error::HostOnly("the rotation of a beam"));
        }
        if count * samples * width > MAX_TABLE {
            return Err(Error::TooLarge { len: count * samples * width, limit: MAX_TABLE });
        }
        let repeats: Vec<_> = (0..count * samples).map(|row| row / samples).collect();
        let rotate = Rotate { degrees: self.degrees, rotations: self.rotations.clone() };
        let table = rotate.apply(&[beam.select(0, math::indices(&repeats, &device))])?;
        let weights = self.degrees.weights(&device);
        Ok(match wanted {
            Slot::Record => multiply(table, count, other * weights),
            _ => multiply_transposed(table, count, other) * weights,
        })
    }
}
