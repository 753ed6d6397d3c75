//! Turns Burn tensor code into fused, differentiated programs that run without allocating.
//!
//! A [`Function`] is a closure over rank-2 tensors. It is traced once; its derivatives come from
//! Burn's own rules; a [`Runner`] evaluates it. Code that cannot be traced still runs, op by op,
//! and [`Function::fallback`] says why.
//!
//! ```
//! use rheplicant_compile::{Error, Execution, Function, Port};
//!
//! let ports = vec![Port::hot([1, 3])];
//! let squares = Function::<Error>::new(ports, &Execution::Compiled, |x, _| {
//!     Ok(vec![x[0].clone().square().sum_dim(1)])
//! })?;
//! let mut out = [0.0; 4];
//! squares.gradient(&[0])?.runner().run(&[&[1.0, 2.0, 3.0]], &mut [&mut out])?;
//! assert_eq!(out, [14.0, 2.0, 4.0, 6.0]);
//! # Ok::<(), Error>(())
//! ```

mod array;
mod batch;
mod cpu;
mod derive;
pub mod device;
mod error;
mod function;
#[cfg_attr(not(feature = "wgpu"), path = "gpu/absent.rs")]
mod gpu;
mod host;
mod key;
pub mod math;
mod number;
mod program;
mod runner;
mod schedule;
mod trace;

pub use array::{Array, Shape};
pub use batch::Batch;
#[doc(hidden)]
pub use cpu::zeros;
pub use device::Execution;
pub use error::Error;
pub use function::{Function, Port};
pub use gpu::Gpu;
pub use host::{HostOp, Operand};
pub use key::{Key, Stream};
pub use program::Linearity;
pub use runner::Runner;
pub use trace::stage;
