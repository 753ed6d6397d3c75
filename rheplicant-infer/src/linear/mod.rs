//! Latents in which the prediction is linear, and the least-squares machinery that serves them.

mod block;
mod cg;
mod coloured;
mod conditional;
mod factor;
mod gls;
mod hierarchy;
mod jacobian;
mod null_space;
mod operator;
mod system;
mod triangle;

pub use block::{Gaussian, LinearBlock};
pub use cg::Cg;
pub(crate) use coloured::Coloured;
pub(crate) use conditional::Conditional;
pub use factor::Factor;
pub use gls::{Gls, Reweighted};
pub(crate) use hierarchy::{Hierarchy, HierarchyWorker};
pub(crate) use jacobian::Jacobian;
pub(crate) use null_space::{Direction, NullSpace};
pub use operator::LinearOperator;
