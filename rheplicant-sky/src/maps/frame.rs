//! Celestial frames, at the epoch J2000.

use sofars::consts::DJ00;
use sofars::coords::{ecm06, icrs2g};
use sofars::vm::{c2s, s2c};

/// The axes of a map of the sky.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Right ascension and declination. Projectors need this one.
    Equatorial,
    /// Galactic longitude and latitude.
    Galactic,
    /// Ecliptic longitude and latitude.
    Ecliptic,
}

impl Frame {
    /// The name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Equatorial => "equatorial",
            Self::Galactic => "galactic",
            Self::Ecliptic => "ecliptic",
        }
    }

    /// The longitude and latitude in `other` of a direction in this frame, all in radians.
    pub fn towards(self, other: Self) -> impl Fn(f64, f64) -> (f64, f64) + Sync {
        let (from, to) = (self.axes(), other.axes());
        let matrix = [0, 1, 2]
            .map(|row| [0, 1, 2].map(|column| (0..3).map(|k| to[k][row] * from[k][column]).sum()));
        move |longitude, latitude| {
            let mut turned = [0.0; 3];
            sofars::vm::rxp(&matrix, &s2c(longitude, latitude), &mut turned);
            let (longitude, latitude) = c2s(&turned);
            (longitude.rem_euclid(std::f64::consts::TAU), latitude)
        }
    }

    /// The three equatorial axes, each as a vector in this frame.
    fn axes(self) -> [[f64; 3]; 3] {
        let identity = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
        match self {
            Self::Equatorial => identity,
            Self::Galactic => identity.map(|axis| {
                let (ascension, declination) = c2s(&axis);
                let (longitude, latitude) = icrs2g(ascension, declination);
                s2c(longitude, latitude)
            }),
            Self::Ecliptic => {
                let matrix = ecm06(DJ00, 0.0);
                [0, 1, 2].map(|axis| matrix.map(|row| row[axis]))
            }
        }
    }
}
