//! Latents in which the prediction is linear, and the least-squares machinery that serves them.

mod block;
mod cg;
mod coloured;
mod conditional;
mod design;
mod factor;
mod gls;
mod hierarchy;
mod jacobian;
mod null_space;
mod operator;
mod root;
mod system;
mod triangle;

pub use block::{Gaussian, LinearBlock};
pub use cg::Cg;
pub(crate) use coloured::{Coloured, MAX_DENSE, colouring};
pub(crate) use conditional::Conditional;
pub use design::Design;
pub(crate) use design::{Column, dense_root};
pub use factor::Factor;
pub use gls::{Gls, Reweighted};
pub(crate) use hierarchy::{Hierarchy, HierarchyWorker};
pub(crate) use jacobian::Jacobian;
pub(crate) use null_space::{Direction, NullSpace};
pub use operator::LinearOperator;
pub use root::Root;
