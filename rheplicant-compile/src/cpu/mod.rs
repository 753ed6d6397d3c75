//! The CPU executor.
//!
//! `plan` gives the groups of a schedule memory and instructions, and `machine`
//! runs them: each kernel makes one pass over its array in tiles that fit the first-level cache.
//! Where it can, `native` turns the arithmetic in those instructions into machine code.

mod encode;
mod fold;
mod kernel;
mod loops;
mod machine;
mod native;
mod plan;
pub(crate) mod random;

pub(crate) use fold::{evaluate, fold_sums};
pub(crate) use loops::scalar_result;
pub(crate) use machine::Machine;
pub use machine::zeros;
pub(crate) use plan::Plan;
