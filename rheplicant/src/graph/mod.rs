//! The template of a signal path, and twins assembled on it.

mod assembly;
mod fold;
mod place;
mod process;
mod template;

pub use assembly::{Assembly, assemble};
pub use place::At;
pub use process::Processed;
pub use template::{Kind, Node, SignalGraph};
