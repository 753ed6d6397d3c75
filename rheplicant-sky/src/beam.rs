//! A beam, as harmonic coefficients in its own frame.

use burn::module::{Param, ParamId};
use burn::tensor::{Device, Tensor};
use rheplicant::{Array, Error, Result, delegate_module, device};

use crate::{Alm, Healpix, Sphere};

/// The corrections that the analysis of a beam makes.
pub(crate) const ITERATIONS: usize = 3;
/// A fixed beam is worked on in runs of channels that hold about this many values: 64 MiB.
const RUN: usize = 1 << 23;

/// A power pattern for each channel, or one for all. Its boresight is the north pole of its map; see
/// [`Pointing`](crate::Pointing) for its longitudes.
///
/// A fixed beam is prepared once, and a projection through it runs on a GPU. A free one is a
/// parameter, laid out as [`Alm`] is.
#[derive(Clone)]
pub struct Beam {
    free: Option<Param<Tensor<2>>>,
    /// Empty if the beam is free.
    fixed: Array,
    sphere: Sphere,
}

delegate_module!(Beam, free);

impl Beam {
    /// A fixed beam from maps of linear power, on any scale. `lmax` defaults to `3 nside - 1`.
    pub fn from_maps(maps: &Array, lmax: Option<usize>) -> Result<Self> {
        let nside = require_power(maps)?.nside();
        let sphere = Sphere::new(nside, lmax.unwrap_or(3 * nside - 1))?;
        let fixed = in_runs(maps, |maps| Ok(sphere.analysis(maps, ITERATIONS)?.tensor()))?;
        Ok(Self { free: None, fixed, sphere })
    }

    /// A free beam with these coefficients, through which gradients flow. `nside` is that of the
    /// maps on which a horizon is drawn, and the default for the sky.
    pub fn new(alm: &Alm, nside: usize) -> Result<Self> {
        let free = Some(Param::initialized(ParamId::new(), alm.tensor()));
        Ok(Self { free, fixed: Array::default(), sphere: Sphere::new(nside, alm.lmax())? })
    }

    /// The same beam as a parameter.
    pub fn free(self) -> Self {
        let free =
            self.free.unwrap_or_else(|| Param::from_tensor(self.fixed.to_tensor(&device::cpu())));
        Self { free: Some(free), fixed: Array::default(), sphere: self.sphere }
    }

    /// The same beam, no longer a parameter.
    pub fn fixed(self) -> Result<Self> {
        let fixed = self.free.map_or(Ok(self.fixed), |free| Array::from_tensor(free.val()))?;
        Ok(Self { free: None, fixed, sphere: self.sphere })
    }

    /// The coefficients, on `device`.
    pub fn alm(&self, device: &Device) -> Result<Alm> {
        let values = match &self.free {
            Some(free) if free.val().device() == *device => free.val(),
            Some(free) => device::moved(free.val(), device),
            None => self.fixed.to_tensor(device),
        };
        Alm::new(values, self.sphere.lmax())
    }

    pub(crate) fn sphere(&self) -> &Sphere {
        &self.sphere
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.free.is_none()
    }

    /// The values of something that is worked out for each channel on its own.
    pub(crate) fn evaluate(&self, job: impl Fn(Alm) -> Result<Tensor<2>>) -> Result<Array> {
        in_runs(&self.clone().fixed()?.fixed, |rows| job(Alm::new(rows, self.sphere.lmax())?))
    }
}

impl std::fmt::Debug for Beam {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Beam({}, {:?})", if self.is_fixed() { "fixed" } else { "free" }, self.sphere)
    }
}

/// The pixels of beam maps, which must each hold some power.
pub(crate) fn require_power(maps: &Array) -> Result<Healpix> {
    let healpix = Healpix::of_maps("the beam", maps)?;
    for row in 0..maps.shape()[0] {
        let total: f64 = maps.row_values(row).iter().sum();
        if total <= 0.0 {
            let expected = "above zero; give linear power, not decibels";
            return Err(Error::setting(format!("the sum of beam map {row}"), total, expected));
        }
    }
    Ok(healpix)
}

/// Applies `job` to a few rows at a time, which bounds the memory that it works in.
fn in_runs(rows: &Array, job: impl Fn(Tensor<2>) -> Result<Tensor<2>>) -> Result<Array> {
    let ([count, width], mut results) = (rows.shape(), Vec::new());
    for run in rows.values().chunks(width << (RUN / width).max(1).ilog2()) {
        let run = Array::new([run.len() / width, width], run.to_vec())?.to_tensor(&device::cpu());
        let result = Array::from_tensor(job(run)?)?;
        results.reserve_exact(count * result.shape()[1] - results.len());
        results.extend_from_slice(result.values());
    }
    Ok(Array::new([count, results.len() / count], results)?)
}
