//! Latents in which the prediction is linear, and the least-squares machinery that serves them.

mod block;
mod cg;
mod factor;
mod jacobian;
mod operator;

pub use block::{Gaussian, LinearBlock};
pub use cg::Cg;
pub use factor::Factor;
pub(crate) use jacobian::Jacobian;
pub use operator::LinearOperator;
