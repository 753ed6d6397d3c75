//! Rotations of the sphere, and those that point a beam.

use std::ops::Mul;

/// An active, right-handed rotation. `a * b` applies `b` first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotation {
    // A unit quaternion, whose Euler angles stay exact at the poles, where a matrix's do not.
    w: f64,
    x: f64,
    y: f64,
    z: f64,
}

impl Rotation {
    /// About the y axis, in radians.
    pub fn about_y(angle: f64) -> Self {
        let (y, w) = (angle / 2.0).sin_cos();
        Self { w, x: 0.0, y, z: 0.0 }
    }

    /// About the z axis, in radians.
    pub fn about_z(angle: f64) -> Self {
        let (z, w) = (angle / 2.0).sin_cos();
        Self { w, x: 0.0, y: 0.0, z }
    }

    /// From the horizontal frame (x south, y east, z up) to the equatorial one (x at right
    /// ascension zero, z at the north celestial pole), at a latitude and sidereal time in degrees.
    pub(crate) fn horizontal_to_equatorial(lat_deg: f64, lst_deg: f64) -> Self {
        Self::about_z(radians(lst_deg)) * Self::about_y(radians(90.0 - lat_deg))
    }

    /// The rotation that undoes this one.
    pub fn inverse(self) -> Self {
        Self { w: self.w, x: -self.x, y: -self.y, z: -self.z }
    }

    /// Rotates a vector.
    pub fn apply(self, [x, y, z]: [f64; 3]) -> [f64; 3] {
        let Self { x, y, z, .. } = self * Self { w: 0.0, x, y, z } * self.inverse();
        [x, y, z]
    }

    /// The angles `[α, β, γ]` of `Rz(α) Ry(β) Rz(γ)`, in radians, with β from 0 to π.
    pub fn euler(self) -> [f64; 3] {
        let Self { w, x, y, z } = self;
        let (mean, half_gap) = (z.atan2(w), (-x).atan2(y));
        [mean + half_gap, 2.0 * x.hypot(y).atan2(w.hypot(z)), mean - half_gap]
    }
}

impl Mul for Rotation {
    type Output = Self;

    fn mul(self, b: Self) -> Self {
        let Self { w, x, y, z } = self;
        Self {
            w: w * b.w - x * b.x - y * b.y - z * b.z,
            x: w * b.x + x * b.w + y * b.z - z * b.y,
            y: w * b.y - x * b.z + y * b.w + z * b.x,
            z: w * b.z + x * b.y - y * b.x + z * b.w,
        }
    }
}

/// Where a beam points, in degrees.
///
/// A beam's boresight is the north pole of its map. Without self-rotation, its longitude 0 lies
/// towards rising elevation and 90° towards rising azimuth. So at the zenith, with azimuth 0,
/// longitude 0 points south and 90° east.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointing {
    /// The azimuth, from north through east.
    pub az_deg: f64,
    /// The elevation.
    pub el_deg: f64,
    /// The turn of the beam about its boresight, towards its own rising longitude.
    pub selfrot_deg: f64,
}

impl Pointing {
    /// Straight up.
    pub const ZENITH: Self = Self::new(0.0, 90.0);

    /// An azimuth and elevation, with no self-rotation.
    pub const fn new(az_deg: f64, el_deg: f64) -> Self {
        Self { az_deg, el_deg, selfrot_deg: 0.0 }
    }

    /// From the beam's frame to the horizontal one.
    pub fn to_horizontal(self) -> Rotation {
        Rotation::about_z(radians(-self.az_deg))
            * Rotation::about_y(radians(self.el_deg - 90.0))
            * Rotation::about_z(radians(self.selfrot_deg))
    }

    /// From the beam's frame to the equatorial one, at a latitude and sidereal time.
    pub fn to_equatorial(self, lat_deg: f64, lst_deg: f64) -> Rotation {
        Rotation::horizontal_to_equatorial(lat_deg, lst_deg) * self.to_horizontal()
    }

    pub(crate) fn angles(self) -> [f64; 3] {
        [self.az_deg, self.el_deg, self.selfrot_deg]
    }

    /// Whether each angle is this close to that of `other`, on the circle.
    pub(crate) fn is_within(self, slack_deg: f64, other: Self) -> bool {
        let mut gaps = self.angles().into_iter().zip(other.angles()).map(|(a, b)| a - b);
        gaps.all(|gap| ((gap + 180.0).rem_euclid(360.0) - 180.0).abs() <= slack_deg)
    }
}

/// Whole turns are dropped first, which is exact in degrees.
pub(crate) fn radians(degrees: f64) -> f64 {
    (degrees % 360.0).to_radians()
}
