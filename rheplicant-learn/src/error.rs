//! Refusals, and the one failure that still has something to give back.

pub(crate) use rheplicant::require;

use crate::Trained;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in setting up, using or storing a network.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] rheplicant_infer::Error),
    #[error("cannot use the weights in {path}: {reason}")]
    Read { path: String, reason: String },
}

impl From<rheplicant::Error> for Error {
    fn from(error: rheplicant::Error) -> Self {
        Self::Model(error.into())
    }
}

impl From<rheplicant_compile::Error> for Error {
    fn from(error: rheplicant_compile::Error) -> Self {
        Self::Model(error.into())
    }
}

/// Why training a `T` failed.
#[derive(Debug, thiserror::Error)]
pub enum TrainError<T> {
    /// Nothing was trained.
    #[error(transparent)]
    Refused(Error),
    /// The loss ran away. This holds the best weights from before it did.
    #[error("{}", .0.history)]
    Diverged(Box<Trained<T>>),
}

impl<T, E: Into<Error>> From<E> for TrainError<T> {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

/// Refuses a count outside `1..=most`.
pub(crate) fn require_count(name: &str, count: usize, most: usize) -> rheplicant::Result<()> {
    require((1..=most).contains(&count), name, count, format!("between 1 and {most}"))
}
