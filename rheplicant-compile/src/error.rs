//! What can go wrong between tensor code and its result.

/// An error of the compiler or of a device.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Values do not fill the shape they were given.
    #[error("{len} values do not fill a {} x {} array", shape[0], shape[1])]
    Length {
        /// Rows and columns asked for.
        shape: [usize; 2],
        /// Number of values given.
        len: usize,
    },
    /// A call does not match the function's ports.
    #[error("the function {expected}, but the call gives {found}")]
    Call {
        /// What the function takes or returns.
        expected: String,
        /// What it was given.
        found: String,
    },
    /// Tensor code panicked, which is how Burn reports a bad shape.
    #[error("a tensor operation failed: {0}")]
    Panic(String),
    /// A tensor's values could not be read.
    #[error("the tensor's values cannot be read: {0}")]
    Read(String),
    /// The code does something that a program cannot express.
    #[error("{0}")]
    Untraceable(String),
    /// The device is not part of this build.
    #[error("this build has no {0} device; rebuild with `--features {0}`")]
    MissingDevice(&'static str),
}
