//! Changes of resolution and of frame. Both are means over area, so a uniform map stays uniform.

use cdshealpix::nested;
use rayon::prelude::*;
use rheplicant::{Array, Error, Result};

use super::{Frame, HealpixMaps, checked_pixels, depth};

const PURPOSE: &str = "to change a map's resolution or frame";
/// A new pixel is sampled at least `4^3` times where that keeps to this depth: 3 million points.
const FINE_DEPTH: u8 = 9;

impl HealpixMaps {
    /// The maps at another resolution. A larger pixel is the mean of those inside it that are not
    /// blank, and a smaller one repeats its parent. Both nsides must be powers of two.
    pub fn resized(&self, nside: usize) -> Result<Self> {
        if nside == self.nside {
            return Ok(self.clone());
        }
        let (old, new) = (depth(self.nside, PURPOSE)?, depth(nside, PURPOSE)?);
        let fine = old.max(new);
        self.averaged(nside, fine, |point| point >> (2 * (fine - old)))
    }

    /// The maps in `frame`, at `nside`. Each new pixel is the mean of the old maps over its area,
    /// which is sampled more finely than either resolution. Blank pixels are skipped.
    pub fn in_frame(&self, frame: Frame, nside: usize) -> Result<Self> {
        let own = self.frame.ok_or_else(|| {
            let expected = "stated: give its `frame` as equatorial, galactic or ecliptic";
            Error::setting("the map's frame", "unknown", expected)
        })?;
        if own == frame {
            return self.resized(nside);
        }
        checked_pixels(self.labels.len(), nside)?;
        let (old, new) = (depth(self.nside, PURPOSE)?, depth(nside, PURPOSE)?);
        let fine = (old.max(new) + 1).max((old.max(new) + 3).min(FINE_DEPTH));
        let (points, pixels, turn) = (nested::get(fine), nested::get(old), frame.towards(own));
        let turned = self.averaged(nside, fine, |point| {
            let (longitude, latitude) = points.center(point);
            let (longitude, latitude) = turn(longitude, latitude);
            pixels.hash(longitude, latitude)
        })?;
        Ok(Self { frame: Some(frame), ..turned })
    }

    /// Each new pixel is a mean over the nested pixels of depth `fine` inside it, and `source`
    /// gives the old nested pixel under each of those.
    fn averaged(&self, nside: usize, fine: u8, source: impl Fn(u64) -> u64 + Sync) -> Result<Self> {
        let (count, pixels) = (self.labels.len(), checked_pixels(self.labels.len(), nside)?);
        let (old, new) = (nested::get(self.nside.ilog2() as u8), nested::get(nside.ilog2() as u8));
        let shift = 2 * (fine - new.depth());
        let mut by_pixel = vec![0.0; count * pixels];
        let mean = |under: &mut Vec<usize>, (pixel, means): (usize, &mut [f64])| {
            let first = new.from_ring(pixel as u64) << shift;
            under.clear();
            under.extend((first..first + (1 << shift)).map(|at| old.to_ring(source(at)) as usize));
            for (map, mean) in means.iter_mut().enumerate() {
                let map = self.values.row_values(map);
                let known = under.iter().map(|&at| map[at]).filter(|value| value.is_finite());
                let (sum, number) =
                    known.fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
                *mean = sum / number;
            }
        };
        by_pixel.par_chunks_mut(count).enumerate().for_each_init(Vec::new, mean);
        let values = Array::from_fn([count, pixels], |map, pixel| by_pixel[pixel * count + map]);
        Ok(Self { values, nside, labels: self.labels.clone(), ..*self })
    }
}
