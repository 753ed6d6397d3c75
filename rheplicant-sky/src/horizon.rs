//! The horizon, on maps whose north pole is the zenith.

use std::f64::consts::PI;

use burn::tensor::Tensor;
use rheplicant::{Array, Error, Result, device};

use crate::beam::{ITERATIONS, require_power};
use crate::healpix::Ring;
use crate::{Alm, Healpix, Sphere};

/// What a horizon leaves of each direction.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cut {
    /// Nothing at or under the horizon, and a cosine taper over this many degrees above it.
    Taper(f64),
    /// What lies above it, so half of the ring of pixels on it.
    Sharp,
}

impl Cut {
    pub fn taper(apod_deg: f64) -> Result<Self> {
        if (0.0..=90.0).contains(&apod_deg) {
            return Ok(Self::Taper(apod_deg));
        }
        Err(Error::setting("the horizon's taper", apod_deg, "from 0 to 90 degrees"))
    }

    /// The coefficients of a beam in the horizontal frame, once it is cut.
    pub fn apply(self, sphere: &Sphere, beam: &Alm) -> Result<Alm> {
        let maps = sphere.synthesis(beam)?;
        let kept = self.map(sphere.healpix()).to_tensor(&maps.device());
        sphere.analysis(maps * kept, ITERATIONS)
    }

    fn map(self, healpix: Healpix) -> Array {
        let kept = |deg: f64| match self {
            Self::Sharp if deg == 0.0 => 0.5,
            _ if deg <= 0.0 => 0.0,
            Self::Taper(width) if deg < width => 0.5 * (1.0 - (PI * deg / width).cos()),
            _ => 1.0,
        };
        let ring =
            |ring: Ring| std::iter::repeat_n(kept(ring.cos.atan2(ring.sin).to_degrees()), ring.len);
        Array::row(healpix.rings().flat_map(ring).collect::<Vec<_>>())
    }
}

/// Cuts beam maps that point at the zenith off at the horizon, with a cosine taper over the
/// `apod_deg` degrees above it. Also gives the fraction of each uncut beam that lies above it.
pub fn truncate_at_horizon(maps: &Array, apod_deg: f64) -> Result<(Array, Vec<f64>)> {
    let healpix = require_power(maps)?;
    let taper = Cut::taper(apod_deg)?.map(healpix);
    let cut = Array::from_fn(maps.shape(), |map, pixel| taper.at(0, pixel) * maps.at(map, pixel));
    Ok((
        cut,
        Array::from_tensor(fraction_above(healpix, maps.to_tensor(&device::cpu())))?.into_values(),
    ))
}

/// A column with the fraction of each map above the horizon.
pub(crate) fn fraction_above(healpix: Healpix, maps: Tensor<2>) -> Tensor<2> {
    let share = Cut::Sharp.map(healpix).to_tensor(&maps.device());
    (maps.clone() * share).sum_dim(1) / maps.sum_dim(1)
}

/// Whether any map has more than rounding error in the pixels under the ring on the horizon.
pub(crate) fn reaches_below(healpix: Healpix, maps: &Array) -> bool {
    let first = healpix.pixels() / 2 + 2 * healpix.nside();
    let total = |pixels: &[f64]| pixels.iter().map(|power| power.abs()).sum::<f64>();
    maps.values().chunks(healpix.pixels()).any(|map| total(&map[first..]) > 1e-12 * total(map))
}
