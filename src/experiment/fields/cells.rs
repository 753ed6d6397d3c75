//! The geometry of a latent, from its shape and its prior's keys.

use rheplicant::{Dimension, Shape};
use rheplicant_fields::Geometry;

use crate::experiment::document::Item;
use crate::experiment::field_prior::Place;
use crate::failure::Result;

pub const KEYS: [&str; 2] = ["on", "neighbours"];

/// What a distance of 1 is along each axis.
#[derive(Clone, Copy)]
pub enum Scale {
    /// The whole axis.
    Unit,
    /// So many seconds, hertz or cells.
    Each([f64; 2]),
}

#[derive(Clone, Copy)]
enum On {
    Axes,
    Sphere,
    Circle,
}

/// That of a HEALPix map with so many pixels.
fn nside(count: usize) -> Option<usize> {
    let nside = (count / 12).isqrt();
    (nside.is_power_of_two() && 12 * nside * nside == count).then_some(nside)
}

pub struct Cells<'a> {
    prior: &'a Item,
    pub shape: Shape,
    /// The positions along each axis, with their unit: the grid's if they fit, or else 0, 1, 2 and so on.
    axes: [(Vec<f64>, Option<Dimension>); 2],
    /// A geometry that is not made of those.
    other: Option<Geometry>,
}

impl<'a> Cells<'a> {
    pub fn read(prior: &'a Item, place: &Place) -> Result<Self> {
        let shape @ [rows, columns] = place.field_shape(prior)?;
        if rows * columns > 1 << 24 {
            return Err(prior.error("a field may have at most 16777216 cells"));
        }
        let own = [(place.grid.time(), Dimension::Time), (place.grid.freq(), Dimension::Frequency)];
        let axes = [0, 1].map(|axis| match own[axis] {
            (positions, unit) if positions.len() == shape[axis] => (positions.to_vec(), Some(unit)),
            _ => ((0..shape[axis]).map(|i| i as f64).collect(), None),
        });
        // Each column is a field of its own, as in a sky, unless the latent is one row.
        let [count, copies] = if rows == 1 { [columns, 1] } else { shape };
        let surfaces = [("axes", On::Axes), ("sphere", On::Sphere), ("circle", On::Circle)];
        let on = prior.optional("on", |on| on.choice(&surfaces))?;
        let one = match (on, prior.get("neighbours")) {
            (Some(_), Some(item)) => return Err(item.error("give either `on` or `neighbours`")),
            (Some(On::Sphere), None) => {
                let problem =
                    format!("a HEALPix map has 12, 48, 192 and so on pixels, not {count}");
                let no_map = || prior.nearest(&["on"]).error(problem);
                Some(Geometry::sphere(nside(count).ok_or_else(no_map)?))
            }
            (Some(On::Circle), None) => Some(Geometry::circle(count, 1.0)),
            (None, Some(list)) => {
                let pair = |item: &Item| match item.each() {
                    [a, b] => Ok([a.whole()?, b.whole()?]),
                    _ => Err(item.expected("pairs of cells, such as [[0, 1], [1, 2]]")),
                };
                Some(Geometry::graph(
                    count,
                    list.each().iter().map(pair).collect::<Result<Vec<_>>>()?,
                ))
            }
            (Some(On::Axes) | None, None) => None,
        };
        let other =
            one.map(|one| prior.blame(one.and_then(|one| one.repeated(copies)?.shaped(shape))));
        Ok(Self { prior, shape, axes, other: other.transpose()? })
    }

    pub fn geometry(&self, scale: Scale) -> Result<Geometry> {
        if let Some(other) = &self.other {
            return Ok(other.clone());
        }
        let (count, is_time) = (self.shape[0], self.axes[0].1.is_some());
        if nside(count).is_some() && !is_time && self.prior.get("on").is_none() {
            return Err(self.prior.error(format!(
                "the latent has {count} rows, as a HEALPix map does; add on = \"sphere\", or on = \
                 \"axes\" if they lie along a line"
            )));
        }
        let [rows, columns] = [0, 1].map(|axis| {
            let positions = &self.axes[axis].0;
            let span = (positions[positions.len() - 1] - positions[0]).abs();
            let unit = if let Scale::Each(units) = scale { units[axis] } else { span };
            let unit = if unit > 0.0 { unit } else { 1.0 };
            positions.iter().map(|position| (position - positions[0]) / unit).collect::<Vec<_>>()
        });
        self.prior.blame(Geometry::waterfall(&rows, &columns))
    }

    /// The unit of a distance, unless the cells lie along two axes.
    pub fn unit(&self) -> Option<Option<Dimension>> {
        match self.shape {
            _ if self.other.is_some() => Some(None),
            [1, _] => Some(self.axes[1].1),
            [_, 1] => Some(self.axes[0].1),
            _ => None,
        }
    }

    /// The geometry with its axes measured in the length, or the pair of lengths, that `item` gives;
    /// and that length there.
    pub fn in_units_of(&self, item: &Item) -> Result<(Geometry, f64)> {
        let length = |item: &Item, unit| {
            item.blame(rheplicant::Error::require_positive("the length", item.quantity(unit)?))
        };
        let lengths = match (self.unit(), item.each()) {
            (Some(unit), _) => [length(item, unit)?; 2],
            (None, [down, across]) => {
                [length(down, self.axes[0].1)?, length(across, self.axes[1].1)?]
            }
            (None, _) => {
                return Err(item.expected("one for each axis, as in [\"600 s\", \"5 MHz\"]"));
            }
        };
        let length = if self.other.is_some() { lengths[0] } else { 1.0 };
        Ok((self.geometry(Scale::Each(lengths))?, length))
    }
}
