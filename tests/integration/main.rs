//! Every integration test, in one binary, because each binary links Burn anew.

mod analysis;
mod burn_faults;
mod calibration;
mod calibration_command;
mod command;
mod command_data;
mod compiler;
mod composition;
mod engines;
mod formulas;
#[cfg(feature = "wgpu")]
mod gpu;
mod hmc;
mod learning;
mod learning_command;
mod learning_posterior;
mod manual;
mod models;
mod modules;
mod public_data;
mod reference_core;
mod reference_inference;
mod reference_radio;
mod reference_structure;
mod reports;
mod silent_errors;
mod structure;
mod support;
mod tall_solves;
mod variational;
