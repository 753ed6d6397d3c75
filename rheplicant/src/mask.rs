//! Boolean marks on the grid.

use std::sync::Arc;

use crate::{Error, Result, Shape};

/// One boolean for each cell, or for each channel. It stays on the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    shape: Shape,
    per_channel: bool,
    values: Arc<Vec<bool>>,
}

impl Mask {
    /// A mask over samples and channels, whose entries are `entry(sample, channel)`.
    pub fn from_fn(shape: Shape, mut entry: impl FnMut(usize, usize) -> bool) -> Self {
        let values = (0..shape[0] * shape[1]).map(|i| entry(i / shape[1], i % shape[1])).collect();
        Self { shape, per_channel: false, values: Arc::new(values) }
    }

    /// A mask that is the same at every time.
    pub fn per_channel(values: impl Into<Vec<bool>>) -> Self {
        let values = values.into();
        Self { shape: [1, values.len()], per_channel: true, values: Arc::new(values) }
    }

    /// The stored rows and columns.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// One entry.
    pub fn at(&self, sample: usize, channel: usize) -> bool {
        self.values[if self.per_channel { channel } else { sample * self.shape[1] + channel }]
    }

    /// Refuses a mask that does not fit a grid of `shape`. `name` is for the message.
    pub fn check(&self, name: &str, shape: Shape) -> Result<()> {
        if self.shape[1] == shape[1] && (self.per_channel || self.shape[0] == shape[0]) {
            return Ok(());
        }
        let [found, expected] =
            [self.shape, shape].map(|[rows, columns]| format!("{rows} x {columns}"));
        Err(Error::shape(name, found, expected))
    }

    /// True where either is. Both must fit one grid.
    pub(crate) fn or(&self, other: &Self) -> Self {
        let shape = [self.shape[0].max(other.shape[0]), self.shape[1]];
        let either = Self::from_fn(shape, |t, n| self.at(t, n) || other.at(t, n));
        Self { per_channel: self.per_channel && other.per_channel, ..either }
    }
}
