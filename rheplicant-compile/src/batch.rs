//! Values for many calls of a function at once.

use crate::{Array, Error, Shape};

/// One input or output of a function for many calls: each row holds one call's values, row-major.
///
/// The values stay where they were computed until they are [read](Self::read), so a batch that
/// passes from one function to the next never leaves a GPU. Clones share them.
#[derive(Clone, Debug)]
pub struct Batch(pub(crate) Store);

#[derive(Clone, Debug)]
pub(crate) enum Store {
    Host(Array),
}

impl Batch {
    /// The number of calls, and of values in each.
    pub fn shape(&self) -> Shape {
        match &self.0 {
            Store::Host(array) => array.shape(),
        }
    }

    /// The values, on the host.
    pub fn read(&self) -> Result<Array, Error> {
        match &self.0 {
            Store::Host(array) => Ok(array.clone()),
        }
    }
}

impl From<Array> for Batch {
    fn from(rows: Array) -> Self {
        Self(Store::Host(rows))
    }
}
