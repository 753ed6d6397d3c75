//! The rings of a HEALPix map (Górski et al. 2005).

use std::f64::consts::TAU;

use rheplicant::{Array, Error, Result};

/// HEALPix marks a blank pixel with -1.6375e30.
const BLANK: f64 = -1e30;

/// The pixels of a map in RING order: rings from north to south, each towards rising longitude.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Healpix {
    nside: usize,
}

/// Evenly spaced pixels at one colatitude.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub len: usize,
    /// The cosine and sine of the colatitude. The cosine is exactly zero on the equator.
    pub cos: f64,
    pub sin: f64,
    /// Whether the first pixel lies half a step from longitude zero.
    pub shifted: bool,
}

impl Ring {
    pub fn longitude(&self, pixel: usize) -> f64 {
        (pixel as f64 + 0.5 * f64::from(self.shifted)) * TAU / self.len as f64
    }
}

impl Healpix {
    const MAX_NSIDE: usize = 1024;

    /// A map of `12 nside²` pixels. `nside` is at most 1024, and need not be a power of two.
    pub fn new(nside: usize) -> Result<Self> {
        if (1..=Self::MAX_NSIDE).contains(&nside) {
            return Ok(Self { nside });
        }
        Err(Error::setting("nside", nside, format!("from 1 to {}", Self::MAX_NSIDE)))
    }

    /// The map that has this many pixels.
    pub fn of_pixels(pixels: usize) -> Result<Self> {
        Self::new(nside_of(pixels)?)
    }

    /// The pixels of `maps`, which has one in each row. Blank pixels are refused, in the name of `what`.
    pub(crate) fn of_maps(what: &str, maps: &Array) -> Result<Self> {
        let [count, pixels] = maps.shape();
        if count == 0 {
            return Err(Error::shape(what, "empty", "at least one map"));
        }
        let healpix = Self::of_pixels(pixels)?;
        match maps.values().iter().position(|&value| !(value.is_finite() && value > BLANK)) {
            None => Ok(healpix),
            Some(at) => Err(Error::setting(
                format!("pixel {} of map {} of {what}", at % pixels, at / pixels),
                format!("{:e}", maps.values()[at]),
                "a finite number; fill the blank pixels first",
            )),
        }
    }

    /// The resolution.
    pub fn nside(self) -> usize {
        self.nside
    }

    /// The number of pixels.
    pub fn pixels(self) -> usize {
        12 * self.nside * self.nside
    }

    /// The colatitude and longitude of each pixel's centre, in radians.
    pub fn angles(self) -> Vec<[f64; 2]> {
        let pixels = |ring: Ring| {
            (0..ring.len).map(move |pixel| [ring.sin.atan2(ring.cos), ring.longitude(pixel)])
        };
        self.rings().flat_map(pixels).collect()
    }

    pub(crate) fn rings(self) -> impl Iterator<Item = Ring> {
        let n = self.nside;
        (1..4 * n).map(move |number| {
            let i = number.min(4 * n - number);
            let (cos, below_one) = if i < n {
                let drop = (i * i) as f64 / (3 * n * n) as f64;
                (1.0 - drop, drop)
            } else {
                let cos = (4 * n - 2 * i) as f64 / (3 * n) as f64;
                (cos, 1.0 - cos)
            };
            Ring {
                len: 4 * i.min(n),
                cos: if i == number { cos } else { -cos },
                sin: (below_one * (1.0 + cos)).sqrt(),
                shifted: i < n || (i - n).is_multiple_of(2),
            }
        })
    }
}

/// The nside of a map of so many pixels, however fine.
pub(crate) fn nside_of(pixels: usize) -> Result<usize> {
    let nside = (pixels / 12).isqrt();
    if nside == 0 || 12 * nside * nside != pixels {
        let expected = "a whole HEALPix map of 12 nside² pixels, in a row";
        return Err(Error::shape("the map", format!("{pixels} pixels long"), expected));
    }
    Ok(nside)
}
