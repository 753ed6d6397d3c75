//! Campaigns.

mod archive;
mod audit;
mod basis;
mod cases;
mod chain;
mod command;
mod fields;
mod forms;
mod refusals;
mod sandbox;
mod streaming;
