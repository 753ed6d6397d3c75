//! What the stored terms alone can say about bad nights and common errors.
//!
//! An error that all nights share has two parts. What the latents cannot imitate stays in the
//! residuals, and shows as the square root of the nights. The rest biases the globals alike every
//! night, and no statistic sees it. Only the declared inputs and floors guard against that.

mod audit;
mod floor;
mod held_out;
mod misfit;
mod residuals;

pub use audit::{Audit, Conditioning, Limits};
pub use floor::Floor;
pub use held_out::{HeldOut, Suspect, Symptom};
pub use misfit::SIGNIFICANT;
pub use residuals::{CoherentMode, Shrinkage, TemplateMode, shrinkage_power};
