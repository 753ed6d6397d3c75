//! HEALPix maps that know their ordering and their frame.

mod fits;
mod frame;
mod resample;

use cdshealpix::nested;
use rayon::prelude::*;
use rheplicant::{Array, Error, Result};

pub use fits::MapOptions;
pub use frame::Frame;

use crate::healpix::nside_of;

/// How the pixels of a map are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelOrder {
    /// Along rings, from north to south.
    Ring,
    /// Face by face, in a tree. It needs an nside that is a power of two.
    Nested,
}

impl PixelOrder {
    /// The value of `ORDERING` in a FITS header.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ring => "RING",
            Self::Nested => "NESTED",
        }
    }
}

/// What a file says about one of its maps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MapLabel {
    /// The name of the column, which may be empty.
    pub name: String,
    /// The unit as it is written, which may be empty. It is not interpreted.
    pub unit: String,
}

/// One or more maps of the sphere at one resolution. A blank pixel is NaN.
///
/// [`values`](Self::values) are in ring order whatever the file's was, so a transform never sees
/// nested pixels.
#[derive(Clone, Debug, PartialEq)]
pub struct HealpixMaps {
    values: Array,
    nside: usize,
    ordering: PixelOrder,
    frame: Option<Frame>,
    labels: Vec<MapLabel>,
}

impl HealpixMaps {
    /// The most values in a set of maps: 2 GiB.
    pub const MAX_VALUES: usize = 1 << 28;

    /// From a row for each map, with its pixels in `ordering`.
    pub fn new(values: Array, ordering: PixelOrder, frame: Option<Frame>) -> Result<Self> {
        let [count, pixels] = values.shape();
        let nside = nside_of(pixels)?;
        checked_pixels(count, nside)?;
        let values = match ordering {
            PixelOrder::Ring => values,
            PixelOrder::Nested => {
                let layer = nested::get(depth(nside, "in nested order")?);
                gather(&values, |ring| layer.from_ring(ring))?
            }
        };
        Ok(Self { values, nside, ordering, frame, labels: vec![MapLabel::default(); count] })
    }

    /// Gives each map a name and a unit.
    pub fn with_labels(self, labels: Vec<MapLabel>) -> Result<Self> {
        if labels.len() != self.labels.len() {
            let expected = format!("{}, one for each map", self.labels.len());
            return Err(Error::shape("the number of labels", labels.len(), expected));
        }
        Ok(Self { labels, ..self })
    }

    /// Sets the order in which the maps are written.
    pub fn with_ordering(self, ordering: PixelOrder) -> Result<Self> {
        if ordering == PixelOrder::Nested {
            depth(self.nside, "in nested order")?;
        }
        Ok(Self { ordering, ..self })
    }

    /// A row for each map, in ring order.
    pub fn values(&self) -> &Array {
        &self.values
    }

    /// A row for each map, in `ordering`.
    pub fn values_in(&self, ordering: PixelOrder) -> Result<Array> {
        if ordering == PixelOrder::Ring {
            return Ok(self.values.clone());
        }
        let layer = nested::get(depth(self.nside, "in nested order")?);
        gather(&self.values, |pixel| layer.to_ring(pixel))
    }

    /// A map has `12 nside^2` pixels.
    pub fn nside(&self) -> usize {
        self.nside
    }

    /// The order in which the maps came, and in which they are written.
    pub fn ordering(&self) -> PixelOrder {
        self.ordering
    }

    /// The frame, if it is known.
    pub fn frame(&self) -> Option<Frame> {
        self.frame
    }

    /// One for each map.
    pub fn labels(&self) -> &[MapLabel] {
        &self.labels
    }

    /// The maps at these positions, counted from 0.
    pub fn select(&self, maps: &[usize]) -> Result<Self> {
        let count = self.labels.len();
        if let Some(map) = maps.iter().find(|&&map| map >= count) {
            return Err(Error::setting("the map's number", map, format!("under {count}")));
        }
        let shape = [maps.len(), checked_pixels(maps.len(), self.nside)?];
        let rows: Vec<_> = maps.iter().map(|&map| self.values.row_values(map)).collect();
        let labels = maps.iter().map(|&map| self.labels[map].clone()).collect();
        Ok(Self { values: Array::new(shape, rows.concat())?, labels, ..*self })
    }

    /// The number of blank pixels, in all maps together.
    pub fn blanks(&self) -> usize {
        self.values.values().iter().filter(|value| !value.is_finite()).count()
    }

    /// The maps with `value` in each blank pixel.
    pub fn filled(self, value: f64) -> Self {
        Self { values: self.values.map(|own| if own.is_finite() { own } else { value }), ..self }
    }

    /// The maps as a sky model takes them: equatorial, in ring order, at `nside`. Refuses blank
    /// pixels and an unknown frame.
    pub fn sky(&self, nside: usize) -> Result<Array> {
        self.require_whole()?;
        Ok(self.in_frame(Frame::Equatorial, nside)?.values)
    }

    pub(crate) fn require_whole(&self) -> Result<()> {
        match self.blanks() {
            0 => Ok(()),
            blanks => Err(Error::setting(
                "the map",
                format!("blank in {blanks} pixels"),
                "whole to be projected; `fill` them with a value, or use a map that has none",
            )),
        }
    }
}

/// The pixels in a map at `nside`, if `count` such maps are within the limit.
pub(crate) fn checked_pixels(count: usize, nside: usize) -> Result<usize> {
    let pixels = nside.saturating_mul(nside).saturating_mul(12);
    if (1..=HealpixMaps::MAX_VALUES).contains(&pixels.saturating_mul(count)) {
        return Ok(pixels);
    }
    let expected = format!("1 to {} values in all; change nside", HealpixMaps::MAX_VALUES);
    Err(Error::shape("the set of maps", format!("{count} at nside {nside}"), expected))
}

/// The base-2 logarithm of an nside that must have one for this `purpose`.
pub(crate) fn depth(nside: usize, purpose: &str) -> Result<u8> {
    if !nside.is_power_of_two() {
        return Err(Error::setting("nside", nside, format!("a power of two {purpose}")));
    }
    Ok(nside.ilog2() as u8)
}

/// Maps whose pixel `p` is pixel `source(p)` of `maps`.
fn gather(maps: &Array, source: impl Fn(u64) -> u64 + Sync) -> Result<Array> {
    let [count, pixels] = maps.shape();
    let sources: Vec<_> = (0..pixels).into_par_iter().map(|p| source(p as u64) as u32).collect();
    let mut values = Vec::with_capacity(count * pixels);
    for map in maps.values().chunks(pixels) {
        values.par_extend(sources.par_iter().map(|&pixel| map[pixel as usize]));
    }
    Ok(Array::new([count, pixels], values)?)
}
