//! Modules that bring their own priors to every twin that includes them.

mod dense;
mod uncertain;

pub use dense::BayesianDense;
pub use uncertain::Uncertain;
pub(crate) use uncertain::declarations;
