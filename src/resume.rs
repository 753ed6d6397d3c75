//! Checkpoints in a command's output folder, and the signals and time limit that stop it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Args;
use rheplicant::Key;
use rheplicant_infer::{Checkpoints, Driver, Error};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::failure::{Failure, Result};
use crate::output::{CHECKPOINTS, Destination, Output};
use crate::progress::Bar;
use crate::ranks;

#[derive(Args)]
pub struct Resumable {
    #[command(flatten)]
    pub destination: Destination,
    /// Continue the unfinished run in --out, or else this experiment's latest one under runs/
    #[arg(long, conflicts_with = "force")]
    resume: bool,
    /// Save a checkpoint and stop after this many seconds
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<Duration>,
    /// The time between checkpoints
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    checkpoint_every: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a number of seconds, such as 3600")
}

impl Resumable {
    pub fn open(&self, experiment: &Path, is_result: fn(&str) -> bool) -> Result<Output> {
        self.destination.open_to_resume(experiment, is_result, self.resume)
    }

    /// A driver on `key` that keeps in `output` the checkpoints which `open` gives for a folder.
    pub fn driver(
        &self,
        output: &Output,
        key: Key,
        open: impl FnOnce(&Path) -> Result<Checkpoints>,
    ) -> Result<Driver> {
        let checkpoints = open(&output.folder().join(CHECKPOINTS))?.every(self.checkpoint_every);
        if ranks::from_first(&checkpoints.fingerprint())? != checkpoints.fingerprint() {
            return Err(Failure::new(
                "this rank's model differs from the first rank's; give every rank the same files, \
                 and the same kind of processor",
            ));
        }
        let signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            // The first signal asks the run to stop, and a second ends it at once.
            signal_hook::flag::register_conditional_default(signal, signalled.clone())
                .and_then(|_| signal_hook::flag::register(signal, signalled.clone()))
                .map_err(Failure::new)?;
        }
        let (started, limit) = (Instant::now(), self.time_limit);
        let stop = move || {
            signalled.load(Ordering::Relaxed)
                || limit.is_some_and(|limit| started.elapsed() >= limit)
        };
        Ok(ranks::join(Driver::new(key, Arc::new(Bar::new())))
            .with_checkpoints(checkpoints)
            .with_stop(stop))
    }
}

/// The failure for an engine's `error`, which `locate` gives unless the run was only stopped.
pub fn failure(error: Error, output: &Output, locate: impl FnOnce(Error) -> Failure) -> Failure {
    match error {
        Error::Stopped => Failure::stopped(format!(
            "the run was stopped; to continue it, repeat the command with --resume --out {:?}",
            output.folder().display().to_string()
        )),
        error @ (Error::Write { .. } | Error::Changed { .. } | Error::Checkpoint { .. }) => {
            Failure::new(error)
        }
        error => locate(error),
    }
}
