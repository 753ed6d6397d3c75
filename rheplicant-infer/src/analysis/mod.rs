//! Questions about a model that need no sampling.

mod calibrate;
mod fisher;
mod identifiability;
mod learning;
mod predictive;
mod sensitivity;

pub use fisher::{Covariance, Information};
pub use identifiability::Identifiability;
pub use learning::Pairs;
pub use predictive::Predictive;
pub use sensitivity::Sensitivity;
