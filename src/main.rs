//! The `rheplicant` command: simulates and fits the twin that an experiment file describes.

mod calibration;
mod commands;
mod data;
mod experiment;
mod failure;
mod output;
mod pages;
mod progress;
mod ranks;
mod resume;
mod summary_file;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Simulate and fit differentiable digital twins of radio telescopes.
///
/// Exit status: 0 for a trustworthy result, 2 for bad input or a refused model, 3 when results were
/// written but their diagnostics fail, 130 when a run was stopped and can be resumed.
#[derive(Parser)]
#[command(name = "rheplicant", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a starter experiment file
    New(commands::New),
    /// Fit the data, or a simulation when the experiment has none
    Run(commands::Run),
    /// Tabulate the evidences and Bayes factors of runs on the same data
    Compare(commands::Compare),
    /// Write simulated waterfalls as NumPy or RHINO files
    Simulate(commands::Simulate),
    /// Flag, average, calibrate and filter the data as the twin says, without fitting
    Process(commands::Process),
    /// Predict the error bars from the Fisher information, without fitting
    Forecast(commands::Forecast),
    /// Train a network at one node of the twin, and write its weights
    Train(commands::Train),
    /// Validate an experiment, and say how it would be fitted
    Check(commands::Check),
    /// List the stock operators, with their keys and units
    Operators(commands::Operators),
    /// Say what an input or result file holds
    Inspect(commands::Inspect),
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    ranks::launch(|| match command {
        Command::New(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Compare(command) => command.execute(),
        Command::Simulate(command) => command.execute(),
        Command::Process(command) => command.execute(),
        Command::Forecast(command) => command.execute(),
        Command::Train(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Operators(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
    })
}
