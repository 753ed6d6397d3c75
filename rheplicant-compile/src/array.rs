//! Host arrays, and their passage to and from tensors.

use std::sync::Arc;

use burn::tensor::{DType, Device, Tensor, TensorData};

use crate::{Error, trace};

/// Rows and columns.
pub type Shape = [usize; 2];

pub(crate) fn size(shape: Shape) -> usize {
    shape[0] * shape[1]
}

/// A row-major matrix of `f64` on the host. Clones share their values.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(into = "(Shape, Vec<f64>)", try_from = "(Shape, Vec<f64>)")]
pub struct Array {
    shape: Shape,
    values: Arc<Vec<f64>>,
}

impl From<Array> for (Shape, Vec<f64>) {
    fn from(array: Array) -> Self {
        (array.shape, array.into_values())
    }
}

impl TryFrom<(Shape, Vec<f64>)> for Array {
    type Error = Error;

    fn try_from((shape, values): (Shape, Vec<f64>)) -> Result<Self, Error> {
        Self::new(shape, values)
    }
}

impl Array {
    /// A matrix of `shape` from row-major values.
    pub fn new(shape: Shape, values: Vec<f64>) -> Result<Self, Error> {
        let len = values.len();
        if shape[0].checked_mul(shape[1]) != Some(len) {
            return Err(Error::Length { shape, len });
        }
        Ok(Self::row(values).reshaped(shape))
    }

    /// A matrix whose entries are `entry(row, column)`.
    pub fn from_fn(shape: Shape, mut entry: impl FnMut(usize, usize) -> f64) -> Self {
        let mut values = crate::zeros(size(shape));
        values.clear();
        for row in 0..shape[0] {
            values.extend((0..shape[1]).map(|column| entry(row, column)));
        }
        Self::row(values).reshaped(shape)
    }

    /// A matrix that holds one value everywhere.
    pub fn full(shape: Shape, value: f64) -> Self {
        Self::row(vec![value; size(shape)]).reshaped(shape)
    }

    /// A 1 x 1 matrix.
    pub fn scalar(value: f64) -> Self {
        Self::full([1, 1], value)
    }

    /// A 1 x n matrix.
    pub fn row(values: impl Into<Vec<f64>>) -> Self {
        let values = values.into();
        Self { shape: [1, values.len()], values: Arc::new(values) }
    }

    /// An n x 1 matrix.
    pub fn column(values: impl Into<Vec<f64>>) -> Self {
        let row = Self::row(values);
        row.reshaped([row.shape[1], 1])
    }

    /// Reads a tensor back. Axes before the last become rows.
    pub fn from_tensor<const D: usize>(tensor: Tensor<D>) -> Result<Self, Error> {
        let shape = trace::matrix_shape(&tensor.dims());
        let data = tensor.try_into_data().map_err(|e| Error::Read(e.to_string()))?;
        let values = data.try_into_vec_as().map_err(|e| Error::Read(e.to_string()))?;
        Self::new(shape, values)
    }

    /// These values as a tensor, in float64 unless the device is wgpu. In a trace they are shared, not copied.
    pub fn to_tensor(&self, device: &Device) -> Tensor<2> {
        trace::constant(self, device).unwrap_or_else(|| {
            let data = TensorData::new(self.values.to_vec(), self.shape);
            Tensor::from_data(data, (device, DType::from(crate::device::precision(device))))
        })
    }

    /// Rows and columns.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The values, row by row.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// The values of one row.
    pub fn row_values(&self, row: usize) -> &[f64] {
        &self.values[row * self.shape[1]..][..self.shape[1]]
    }

    /// The values, copied only if a clone shares them.
    pub fn into_values(self) -> Vec<f64> {
        Arc::unwrap_or_clone(self.values)
    }

    /// One entry. An axis of length 1 repeats, as it does in tensor arithmetic.
    pub fn at(&self, row: usize, column: usize) -> f64 {
        let [rows, columns] = self.shape;
        let row = if rows == 1 { 0 } else { row };
        let column = if columns == 1 { 0 } else { column };
        self.values[row * columns + column]
    }

    /// `change` applied to every entry.
    pub fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        Self::row(self.values.iter().map(|&v| change(v)).collect::<Vec<_>>()).reshaped(self.shape)
    }

    pub(crate) fn reshaped(&self, shape: Shape) -> Self {
        debug_assert_eq!(size(shape), self.values.len());
        Self { shape, values: self.values.clone() }
    }
}

impl From<f64> for Array {
    fn from(value: f64) -> Self {
        Self::scalar(value)
    }
}

impl From<Vec<f64>> for Array {
    fn from(values: Vec<f64>) -> Self {
        Self::row(values)
    }
}

impl<const N: usize> From<[f64; N]> for Array {
    fn from(values: [f64; N]) -> Self {
        Self::row(values)
    }
}
