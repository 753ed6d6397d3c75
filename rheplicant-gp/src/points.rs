//! The places at which a process is seen or predicted.

use rheplicant::{Array, Error, Field, Result};

/// Points with one or more coordinates each.
#[derive(Clone, Debug, PartialEq)]
pub struct Points {
    /// A row for each axis.
    coordinates: Array,
    /// For a process with several outputs, the one that each point belongs to.
    outputs: Option<Vec<usize>>,
}

impl Points {
    /// Points on one axis, such as frequencies or times, in any order.
    pub fn line(values: impl Into<Vec<f64>>) -> Result<Self> {
        Self::new(&[values.into()])
    }

    /// From a list of coordinates for each axis.
    pub fn new(axes: &[impl AsRef<[f64]>]) -> Result<Self> {
        let lengths: Vec<_> = axes.iter().map(|axis| axis.as_ref().len()).collect();
        let count = lengths.first().copied().unwrap_or(0);
        if count == 0 || lengths.iter().any(|&len| len != count) {
            let found = format!("{lengths:?}");
            return Err(Error::shape("the list of the axes' lengths", found, "equal and not zero"));
        }
        let values: Vec<f64> = axes.iter().flat_map(AsRef::as_ref).copied().collect();
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let name = format!("a coordinate of point {}", at % count);
            return Err(Error::setting(name, values[at], "finite"));
        }
        Ok(Self { coordinates: Array::new([axes.len(), count], values)?, outputs: None })
    }

    /// Points on a sphere, from degrees. Distances between them are chords, in the units of `radius`.
    pub fn sphere(longitude: &[f64], latitude: &[f64], radius: f64) -> Result<Self> {
        let angles = Self::new(&[longitude, latitude])?.coordinates.map(f64::to_radians);
        if let Some(bad) = latitude.iter().find(|latitude| latitude.abs() > 90.0) {
            return Err(Error::setting("a latitude", bad, "between -90 and 90 degrees"));
        }
        if !(radius > 0.0 && radius.is_finite()) {
            return Err(Error::setting("the radius", radius, "finite and above zero"));
        }
        let coordinates = Array::from_fn([3, longitude.len()], |axis, point| {
            let (east, north) = (angles.at(0, point), angles.at(1, point));
            radius * [north.cos() * east.cos(), north.cos() * east.sin(), north.sin()][axis]
        });
        Ok(Self { coordinates, outputs: None })
    }

    /// The same points, each on one output of a process that has several. The outputs are the rows
    /// of a [mixing matrix](crate::Kernel::mixing), counted from 0.
    pub fn on_outputs(self, outputs: impl Into<Vec<usize>>) -> Result<Self> {
        let outputs = outputs.into();
        if outputs.len() != self.count() {
            let expected = format!("{}, one for each point", self.count());
            return Err(Error::setting("the number of outputs", outputs.len(), expected));
        }
        Ok(Self { outputs: Some(outputs), ..self })
    }

    /// The number of points.
    pub fn count(&self) -> usize {
        self.coordinates.shape()[1]
    }

    /// The number of coordinates of each.
    pub(crate) fn axes(&self) -> usize {
        self.coordinates.shape()[0]
    }

    /// The coordinates on the one axis, if there is no other.
    pub(crate) fn as_line(&self) -> Option<&[f64]> {
        (self.axes() == 1).then(|| self.coordinates.values())
    }

    /// Refuses points that lie in another space.
    pub(crate) fn check_like(&self, own: &Self) -> Result<()> {
        if self.axes() == own.axes() {
            return Ok(());
        }
        let expected = format!("{}, as for the data", own.axes());
        Err(Error::setting("the number of coordinates of a point", self.axes(), expected))
    }

    /// The points in runs of at most `size`.
    pub(crate) fn chunks(&self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.count()).step_by(size).map(move |start| {
            let len = size.min(self.count() - start);
            Self {
                coordinates: Array::from_fn([self.axes(), len], |axis, point| {
                    self.coordinates.at(axis, start + point)
                }),
                outputs: self.outputs.as_ref().map(|all| all[start..][..len].to_vec()),
            }
        })
    }

    /// The points along a row.
    pub(crate) fn across(&self) -> Side<'_> {
        let axis = |axis| Array::row(self.coordinates.row_values(axis)).into();
        Side { axes: (0..self.axes()).map(axis).collect(), outputs: self.outputs.as_deref() }
    }

    /// The points down a column.
    pub(crate) fn down(&self) -> Side<'_> {
        let axis = |axis| Array::column(self.coordinates.row_values(axis)).into();
        Side { axes: (0..self.axes()).map(axis).collect(), outputs: self.outputs.as_deref() }
    }
}

/// One argument of a kernel, in tensor code. A column against a row gives a matrix, and a row
/// against itself gives that matrix's diagonal.
#[derive(Clone)]
pub(crate) struct Side<'a> {
    pub axes: Vec<Field>,
    pub outputs: Option<&'a [usize]>,
}
