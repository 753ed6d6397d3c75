//! Spherical harmonics of real maps, as differentiable steps of tensor code.
//!
//! The harmonics are orthonormal, with the Condon-Shortley sign. Only `m >= 0` is stored, in
//! healpy's order, with each real part followed by its imaginary part.

mod legendre;
mod rings;
mod rotate;
mod tables;
mod transform;
mod wigner;

use std::f64::consts::PI;
use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use faer::{MatMut, MatRef};
use rheplicant::{Array, Error, Grid, Result, Shape};
use rheplicant_compile::HostOp;

pub(crate) use rotate::Rotate;
pub(crate) use wigner::Turner;

use crate::{Healpix, Rotation};
use transform::{Direction, Plan, Transform};

/// The transforms between maps of one resolution and harmonics up to one degree. Clones share their
/// tables.
///
/// Each transform takes a row for each map, and is fastest on many at once.
#[derive(Clone)]
pub struct Sphere(Arc<Plan>);

/// The harmonic coefficients of real fields, one field in each row.
///
/// Coefficient `(l, m)` has its real part in column `2 i` and its imaginary part in the next, where
/// `i = m (2 lmax + 1 - m) / 2 + l`. Imaginary parts at `m = 0` are ignored.
#[derive(Clone, Debug)]
pub struct Alm {
    values: Tensor<2>,
    degrees: Degrees,
}

/// The sums over pixels of maps times each conjugate harmonic, laid out as [`Alm`] is. They lack the
/// pixel area, so they are not the maps' coefficients.
#[derive(Clone, Debug)]
pub struct PixelSums(pub Tensor<2>);

/// The layout of coefficients up to a degree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Degrees {
    pub lmax: usize,
}

impl Degrees {
    fn new(lmax: usize) -> Result<Self> {
        if lmax <= Sphere::MAX_LMAX {
            return Ok(Self { lmax });
        }
        Err(Error::setting("lmax", lmax, format!("at most {}; give a lower one", Sphere::MAX_LMAX)))
    }

    /// The real numbers in a row.
    pub fn width(self) -> usize {
        (self.lmax + 1) * (self.lmax + 2)
    }

    /// The column of a coefficient's real part.
    pub fn column(self, l: usize, m: usize) -> usize {
        m * (2 * self.lmax + 1 - m) + 2 * l
    }

    /// For each column, how many times it counts in a field: twice if it also stands for `-m`.
    pub fn weights(self, device: &Device) -> Tensor<2> {
        let weight = |_, column| if column < 2 * (self.lmax + 1) { 1.0 } else { 2.0 };
        Array::from_fn([1, self.width()], weight).to_tensor(device)
    }
}

impl Sphere {
    /// The highest degree. Up to it, no recursion underflows.
    pub const MAX_LMAX: usize = 2047;

    /// For maps of `12 nside²` pixels. An `lmax` of `3 nside - 1` is usual.
    pub fn new(nside: usize, lmax: usize) -> Result<Self> {
        Ok(Self(Arc::new(Plan::new(Healpix::new(nside)?, Degrees::new(lmax)?))))
    }

    /// The pixels.
    pub fn healpix(&self) -> Healpix {
        self.0.healpix
    }

    /// The highest degree.
    pub fn lmax(&self) -> usize {
        self.0.degrees.lmax
    }

    pub(crate) fn degrees(&self) -> Degrees {
        self.0.degrees
    }

    /// The maps that have these coefficients.
    pub fn synthesis(&self, alm: &Alm) -> Result<Tensor<2>> {
        self.transform(Direction::ToMaps, 2.0, alm.tensor())
    }

    /// The bare sums over pixels. This is the exact adjoint of [`synthesis`](Self::synthesis), when
    /// terms with `m > 0` count twice.
    pub fn quadrature(&self, maps: Tensor<2>) -> Result<PixelSums> {
        self.transform(Direction::ToHarmonics, 1.0, maps).map(PixelSums)
    }

    /// The transpose of [`quadrature`](Self::quadrature), under plain sums.
    pub(crate) fn spread(&self, sums: PixelSums) -> Result<Tensor<2>> {
        self.transform(Direction::ToMaps, 1.0, sums.0)
    }

    /// The coefficients of `maps`: the sums times the pixel area, then corrected from what they
    /// miss `iterations` times. Three is usual.
    pub fn analysis(&self, maps: Tensor<2>, iterations: usize) -> Result<Alm> {
        let (nside, degrees) = (self.healpix().nside(), self.degrees());
        if degrees.lmax >= 3 * nside {
            let expected =
                format!("at most {}, which is all that nside {nside} resolves", 3 * nside - 1);
            return Err(Error::setting("lmax", degrees.lmax, expected));
        }
        let area = 4.0 * PI / self.healpix().pixels() as f64;
        let mut alm = Alm { values: self.quadrature(maps.clone())?.0 * area, degrees };
        for _ in 0..iterations {
            let missed = self.quadrature(maps.clone() - self.synthesis(&alm)?)?;
            alm.values = alm.values + missed.0 * area;
        }
        Ok(alm)
    }

    fn transform(&self, direction: Direction, weight: f64, x: Tensor<2>) -> Result<Tensor<2>> {
        Ok(Transform { sphere: self.clone(), direction, weight }.apply(&[x])?)
    }
}

impl PartialEq for Sphere {
    fn eq(&self, other: &Self) -> bool {
        (self.healpix(), self.lmax()) == (other.healpix(), other.lmax())
    }
}

impl std::fmt::Debug for Sphere {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Sphere(nside {}, lmax {})", self.healpix().nside(), self.lmax())
    }
}

impl Alm {
    /// From rows of `(lmax + 1)(lmax + 2)` numbers.
    pub fn new(values: Tensor<2>, lmax: usize) -> Result<Self> {
        let ([rows, width], degrees) = (values.dims(), Degrees::new(lmax)?);
        if rows == 0 || width != degrees.width() {
            let expected =
                format!("rows of {} real and imaginary parts, for lmax {lmax}", degrees.width());
            return Err(Error::shape(
                "the array of coefficients",
                format!("{rows} x {width}"),
                expected,
            ));
        }
        Ok(Self { values, degrees })
    }

    /// The real and imaginary parts.
    pub fn tensor(&self) -> Tensor<2> {
        self.values.clone()
    }

    /// The highest degree.
    pub fn lmax(&self) -> usize {
        self.degrees.lmax
    }

    /// The coefficients of the rotated fields: what lay at `n` now lies at `rotation.apply(n)`.
    pub fn rotate(&self, rotation: Rotation) -> Result<Self> {
        let rotate = Rotate { degrees: self.degrees, rotations: [rotation].into() };
        Ok(Self { values: rotate.apply(&[self.tensor()])?, degrees: self.degrees })
    }
}

/// The shape of a host operation's result, unless it is more than a waterfall may hold.
pub(crate) fn within_limit(shape: Shape) -> Result<Shape, String> {
    match Grid::check_size(shape) {
        Ok(()) => Ok(shape),
        Err(_) => Err(format!("gives at most {} values, so needs fewer maps", Grid::MAX_CELLS)),
    }
}

/// A matrix whose rows start `stride` apart, the first at `start`.
fn strided(values: &[f64], start: usize, [rows, columns]: Shape, stride: usize) -> MatRef<'_, f64> {
    let values = &values[start.min(values.len())..];
    MatRef::from_column_major_slice_with_stride(values, columns, rows, stride).transpose()
}

fn strided_mut(
    values: &mut [f64],
    start: usize,
    [rows, columns]: Shape,
    stride: usize,
) -> MatMut<'_, f64> {
    let start = start.min(values.len());
    MatMut::from_column_major_slice_with_stride_mut(&mut values[start..], columns, rows, stride)
        .transpose_mut()
}
