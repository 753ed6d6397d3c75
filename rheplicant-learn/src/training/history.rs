//! What a training run gives back.

use serde::Serialize;

use crate::TrainError;

/// A trained `T`, or why there is none.
pub type Outcome<T> = Result<Trained<T>, TrainError<T>>;

/// The result of training.
#[derive(Clone, Debug)]
pub struct Trained<T> {
    /// What was trained, with the weights of the best check.
    pub best: T,
    /// How it went.
    pub history: History,
}

/// The losses at one step.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Check {
    /// The steps taken.
    pub step: usize,
    /// The loss of the training rows, or of a fixed sample of them if some rows are held out.
    pub training: f64,
    /// The loss of the rows held out, or of all rows if none are.
    pub validation: f64,
}

/// Why training ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Every step was taken.
    Steps,
    /// The checks stopped improving.
    Patience,
    /// The loss was not finite, or ended over ten times as large as it began.
    Diverged,
}

/// The loss curves of a run. It prints as a sentence on how the run ended.
#[derive(Clone, Debug, Serialize)]
pub struct History {
    /// Each check, from step 0.
    pub checks: Vec<Check>,
    /// The check whose weights were kept.
    pub best: Check,
    /// Why it ended.
    pub stop: Stop,
}

impl std::fmt::Display for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Check { step, training, .. } = self.checks.last().unwrap_or(&self.best);
        match self.stop {
            Stop::Steps => write!(f, "Training took all {step} steps."),
            Stop::Patience => write!(f, "Training stopped improving, and ended at step {step}."),
            Stop::Diverged => write!(
                f,
                "Training diverged: the loss is {training:.3e} at step {step}. Lower the rate."
            ),
        }?;
        let Check { step, validation, .. } = self.best;
        write!(f, " The weights kept are those of step {step}, with a loss of {validation:.4e}.")
    }
}
