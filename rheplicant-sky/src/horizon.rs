//! The horizon, on maps whose north pole is the zenith.

use std::f64::consts::PI;

use burn::tensor::Tensor;
use rheplicant::{Array, Error, Result, device};

use crate::beam::{ITERATIONS, require_power};
use crate::{Alm, Healpix, Sphere};

/// Cuts beam maps that point at the zenith off at the horizon, with a cosine taper over the
/// `apod_deg` degrees above it. Also gives the fraction of each uncut beam that lies above it.
pub fn truncate_at_horizon(maps: &Array, apod_deg: f64) -> Result<(Array, Vec<f64>)> {
    let healpix = require_power(maps)?;
    let taper = taper(healpix, require_taper(apod_deg)?);
    let cut = Array::from_fn(maps.shape(), |map, pixel| taper.at(0, pixel) * maps.at(map, pixel));
    Ok((
        cut,
        Array::from_tensor(fraction_above(healpix, maps.to_tensor(&device::cpu())))?.into_values(),
    ))
}

pub(crate) fn require_taper(apod_deg: f64) -> Result<f64> {
    if (0.0..=90.0).contains(&apod_deg) {
        return Ok(apod_deg);
    }
    Err(Error::setting("the horizon's taper", apod_deg, "from 0 to 90 degrees"))
}

/// The coefficients of a beam in the horizontal frame, once it is cut off at the horizon.
pub(crate) fn masked(sphere: &Sphere, beam: &Alm, apod_deg: f64) -> Result<Alm> {
    let maps = sphere.synthesis(beam)?;
    let taper = taper(sphere.healpix(), apod_deg).to_tensor(&maps.device());
    sphere.analysis(maps * taper, ITERATIONS)
}

/// A column with the fraction of each map above the horizon. Half of the ring on it counts.
pub(crate) fn fraction_above(healpix: Healpix, maps: Tensor<2>) -> Tensor<2> {
    let share = by_elevation(healpix, |deg| if deg == 0.0 { 0.5 } else { f64::from(deg > 0.0) });
    (maps.clone() * share.to_tensor(&maps.device())).sum_dim(1) / maps.sum_dim(1)
}

fn taper(healpix: Healpix, apod_deg: f64) -> Array {
    by_elevation(healpix, |deg| match deg {
        ..=0.0 => 0.0,
        _ if deg < apod_deg => 0.5 * (1.0 - (PI * deg / apod_deg).cos()),
        _ => 1.0,
    })
}

/// A map from a function of the elevation in degrees.
fn by_elevation(healpix: Healpix, value: impl Fn(f64) -> f64) -> Array {
    let ring = |ring: crate::healpix::Ring| {
        std::iter::repeat_n(value(ring.cos.atan2(ring.sin).to_degrees()), ring.len)
    };
    Array::row(healpix.rings().flat_map(ring).collect::<Vec<_>>())
}
