//! The one training loop: Adam with a falling rate, checked at intervals, keeping the best weights.

mod history;
mod objective;
mod step;

use rheplicant::slices::shuffle;
use rheplicant::{Array, Batch, Key};
use rheplicant_infer::{Adam, Driver};

pub use history::{Check, History, Outcome, Stop, Trained};
pub(crate) use objective::{Minibatches, Objective};
use step::Stepper;

use crate::Result;
use crate::error::{require, require_count};

/// A run has diverged if its loss ends higher than it began by this many times that loss, plus one.
const RUNAWAY: f64 = 10.0;
/// The most checks in a history.
const MAX_CHECKS: usize = 1 << 20;

/// How a network is trained. A row is a time sample of a waterfall, or one simulation.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Training {
    /// The most steps.
    pub steps: usize,
    /// Adam's first learning rate. It falls along half a cosine, to zero at the last step.
    pub rate: f64,
    /// The most rows in a step, or else all of them.
    pub batch: Option<usize>,
    /// The fraction of the rows that is held out to choose the best weights. With none held out, the
    /// training rows choose.
    pub validation: f64,
    /// The steps between checks of that loss.
    pub check_every: usize,
    /// Stops after this many steps without a better check. Keep it long: the loss is noisy until the
    /// rate has fallen.
    pub patience: Option<usize>,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            steps: 3000,
            rate: 1e-3,
            batch: None,
            validation: 0.1,
            check_every: 50,
            patience: None,
        }
    }
}

impl Training {
    /// Refuses settings that cannot train.
    pub fn check(&self) -> Result<()> {
        require_count("steps", self.steps, 1 << 30)?;
        rheplicant::Error::require_positive("rate", self.rate)?;
        let least = self.steps.div_ceil(MAX_CHECKS);
        let expected = format!("at least {least}");
        require(self.check_every >= least, "check_every", self.check_every, expected)?;
        require(self.batch != Some(0), "batch", 0, "at least 1")?;
        require(self.patience != Some(0), "patience", 0, "at least 1")?;
        let fraction = self.validation;
        Ok(require((0.0..1.0).contains(&fraction), "validation", fraction, "from 0 to under 1")?)
    }

    /// `rows` at random, parted into those to train on and those to hold out.
    pub(crate) fn split(&self, mut rows: Vec<usize>, key: Key) -> Result<[Vec<usize>; 2]> {
        self.check()?;
        let held = (self.validation * rows.len() as f64).round() as usize;
        let expected = format!("0, or enough to hold out some but not all of {} rows", rows.len());
        let fits = self.validation == 0.0 || (1..rows.len()).contains(&held);
        require(fits, "validation", self.validation, expected)?;
        shuffle(&mut rows, &mut key.stream());
        let held = rows.split_off(rows.len() - held);
        Ok([rows, held])
    }

    /// The rows of the training loss, and those of the held-out loss if there are any. With some held
    /// out, a sample of the training rows is enough, and keeps a check cheap.
    pub(crate) fn scored<'a>(&self, rows: &'a [usize], held: &'a [usize]) -> Vec<&'a [usize]> {
        let sample = self.batch.unwrap_or(rows.len()).max(held.len()).min(rows.len());
        if held.is_empty() { vec![rows] } else { vec![&rows[..sample], held] }
    }

    /// Descends from the weights `start`, and has `finish` make the result from the best.
    pub(crate) fn run<T>(
        &self,
        objective: &Objective,
        start: &[Array],
        driver: &Driver,
        finish: impl FnOnce(Vec<Array>) -> Result<T>,
    ) -> Outcome<T> {
        let job = |_, key| Ok(self.descend(objective, start, key, driver));
        let (flat, history) = driver.run("training", 0..1, self.steps, job)?.swap_remove(0)?;
        let trained = Trained { best: finish(step::unpack(&flat.read()?, start))?, history };
        match trained.history.stop {
            Stop::Diverged => Err(crate::TrainError::Diverged(Box::new(trained))),
            _ => Ok(trained),
        }
    }

    fn descend(
        &self,
        objective: &Objective,
        start: &[Array],
        key: Key,
        driver: &Driver,
    ) -> Result<(Batch, History)> {
        let adam = Adam::new(self.rate).cosine(self.steps);
        let mut stepper = Stepper::new(objective, start, adam, key)?;
        let first = stepper.check(0)?;
        let total = first.training + first.validation;
        require(total.is_finite(), "the loss before training", total, "finite")?;
        let (mut checks, mut best, mut last) = (vec![first], first, first);
        let mut weights = stepper.weights();
        let (mut keeper, settings) = (driver.keeper(key), format!("{self:?}"));
        if let Some(saved) = keeper.load()? {
            let (earlier, state, kept): (String, _, Array);
            (earlier, state, kept, checks, best) = saved;
            // The first losses stand for the data, the twin and the network.
            if earlier != settings || checks[0] != first {
                return Err(keeper.changed("the training's task or a setting").into());
            }
            stepper.restore(state);
            (weights, last) = (kept.into(), checks[checks.len() - 1]);
        }
        let patience = self.patience.unwrap_or(usize::MAX);
        let finite = |check: Check| (check.training + check.validation).is_finite();
        while last.step < self.steps && last.step - best.step < patience && finite(last) {
            let steps = self.check_every.min(self.steps - last.step);
            stepper.advance(steps)?;
            last = stepper.check(last.step + steps)?;
            if finite(last) && last.validation < best.validation {
                (best, weights) = (last, stepper.weights());
            }
            checks.push(last);
            (0..steps).for_each(|_| driver.advance());
            let state = || Ok((&settings, stepper.save()?, weights.read()?, &checks, best));
            keeper.after_step(last.step == self.steps, state)?;
        }
        // Not the held-out loss, which may rise through over-fitting alone.
        let limit = first.training + RUNAWAY * (first.training.abs() + 1.0);
        let stop = match last.step {
            _ if !finite(last) || last.training > limit => Stop::Diverged,
            step if step < self.steps => Stop::Patience,
            _ => Stop::Steps,
        };
        Ok((weights, History { checks, best, stop }))
    }
}
