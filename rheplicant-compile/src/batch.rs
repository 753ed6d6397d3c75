//! Values for many calls of a function at once.

use crate::gpu::Rows;
use crate::{Array, Error, Execution, Gpu, Shape};

/// One input or output of a function for many calls: each row holds one call's values, row-major.
///
/// The values stay where they were computed until they are [read](Self::read), so a batch that
/// passes from one function to the next never leaves a GPU. Clones share them.
#[derive(Clone, Debug)]
pub struct Batch(pub(crate) Store);

#[derive(Clone, Debug)]
pub(crate) enum Store {
    Host(Array),
    Gpu(Rows),
}

impl Batch {
    /// The number of calls, and of values in each.
    pub fn shape(&self) -> Shape {
        match &self.0 {
            Store::Host(array) => array.shape(),
            Store::Gpu(rows) => rows.shape(),
        }
    }

    /// The values, on the host.
    pub fn read(&self) -> Result<Array, Error> {
        match &self.0 {
            Store::Host(array) => Ok(array.clone()),
            Store::Gpu(rows) => rows.read(),
        }
    }

    /// The same values, where functions with this execution run. A batch that is used many times
    /// then goes to a GPU only once.
    pub fn moved(&self, execution: &Execution) -> Result<Self, Error> {
        match execution {
            Execution::Gpu(gpu) => self.on(*gpu).map(|rows| Self(Store::Gpu(rows))),
            _ => self.read().map(Self::from),
        }
    }

    pub(crate) fn on(&self, gpu: Gpu) -> Result<Rows, Error> {
        match &self.0 {
            Store::Host(array) => Rows::upload(gpu, array),
            Store::Gpu(rows) => Ok(rows.clone()),
        }
    }
}

impl From<Array> for Batch {
    fn from(rows: Array) -> Self {
        Self(Store::Host(rows))
    }
}
