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
    /// A host operation was given matrices that it cannot take.
    #[error("{name} {needs}, but was given the shapes {shapes:?}")]
    Operands {
        /// The operation.
        name: &'static str,
        /// What it takes.
        needs: String,
        /// What it was given.
        shapes: Vec<[usize; 2]>,
    },
    /// A host operation has no form that a GPU can run.
    #[error("{0} cannot run on a GPU while its inputs vary; fix them, or use the CPU")]
    HostOnly(&'static str),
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
    /// No GPU can be used.
    #[error("there is no usable GPU: {0}, or use the CPU")]
    NoGpu(String),
    /// The GPU cannot be trusted with float64.
    #[error(
        "the GPU {adapter} cannot compute in float64: {reason}. Use the CPU, or simulate in float32 with `--device gpu-f32` or `device::gpu_f32()`"
    )]
    NoFloat64 {
        /// The adapter's name.
        adapter: String,
        /// What it lacks, or gets wrong.
        reason: String,
    },
    /// Float32 is too coarse for this.
    #[error("{0} needs float64; use the CPU, or `device::gpu()`")]
    NeedsFloat64(&'static str),
    /// One array is more than the GPU can address.
    #[error(
        "an array of {len} values is over the GPU's limit of {limit}; split the grid, or use the CPU"
    )]
    TooLarge {
        /// The values in the array.
        len: usize,
        /// The most that one array may have.
        limit: usize,
    },
    /// The GPU has no room for this many more bytes.
    #[error("the GPU has no room for another {} MiB; use a smaller grid or batch, or the CPU", .0.div_ceil(1 << 20))]
    OutOfMemory(usize),
    /// The GPU or its driver failed.
    #[error("the GPU failed: {0}; run again, or use the CPU")]
    Gpu(String),
}
