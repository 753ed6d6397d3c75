//! Campaigns.

mod archive;
mod basis;
mod cases;
mod chain;
mod command;
mod forms;
mod refusals;
mod streaming;
