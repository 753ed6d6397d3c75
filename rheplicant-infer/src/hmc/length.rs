//! How long the trajectories are.

use rheplicant::Array;
use rheplicant::slices::{add_scaled, dot};

use crate::error::require;
use crate::nuts::InverseMass;
use crate::{Adam, Result};

/// The most steps in a trajectory of the mean length.
pub(super) const MAX_STEPS: usize = 1024;
/// With fewer chains, the ChEES gradient is too noisy to follow.
const MIN_CHAINS: usize = 16;
/// The ascent of Hoffman, Radul & Sountsov (2021), on the logarithm of the length.
const ASCENT: Adam = Adam { betas: [0.0, 0.95], ..Adam::new(0.025) };

/// The mean length of a trajectory.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    /// `Chees` with 16 or more chains, and otherwise 32 steps.
    #[default]
    Auto,
    /// This many steps, up to 1024.
    Steps(usize),
    /// This time. Under a good metric, one orbit takes `2 pi`.
    Time(f64),
    /// A time that is tuned to change the chains' squared distances from their mean the most
    /// (Hoffman, Radul & Sountsov 2021). It needs 16 or more chains.
    Chees,
}

impl Length {
    pub(super) fn check(self, chains: usize) -> Result<()> {
        match self {
            Self::Auto => Ok(()),
            Self::Steps(n) => {
                require((1..=MAX_STEPS).contains(&n), "steps", n, "between 1 and 1024")
            }
            Self::Time(time) => {
                require(time > 0.0 && time.is_finite(), "length", time, "finite and above zero")
            }
            Self::Chees => require(
                chains >= MIN_CHAINS,
                "the number of chains",
                chains,
                "at least 16 to tune the length by ChEES; add chains, or give the number of steps",
            ),
        }
    }
}

/// Counts out the steps of each transition.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Pacer {
    length: Length,
    jitter: bool,
    count: u64,
    /// The logarithm of the tuned time, and its running mean.
    log_time: [f64; 2],
    moments: [f64; 2],
    /// The transitions that were cut at the most steps.
    pub cut: usize,
}

impl Pacer {
    pub fn new(length: Length, jitter: bool, chains: usize) -> Self {
        let length = match length {
            Length::Auto if chains < MIN_CHAINS => Length::Steps(32),
            Length::Auto => Length::Chees,
            chosen => chosen,
        };
        Self { length, jitter, count: 0, log_time: [0.0; 2], moments: [0.0; 2], cut: 0 }
    }

    pub fn is_tuned(&self) -> bool {
        self.length == Length::Chees
    }

    /// The steps of the next transition.
    pub fn steps(&mut self, step_size: f64, tuning: bool) -> usize {
        let mean = match self.length {
            Length::Steps(steps) => steps as f64,
            Length::Time(time) => time / step_size,
            _ => self.log_time[usize::from(!tuning)].exp() / step_size,
        };
        self.count += 1;
        self.cut += usize::from(!tuning && mean > MAX_STEPS as f64);
        // Van der Corput's sequence covers (0, 2) more evenly than draws would.
        let share =
            if self.jitter { self.count.reverse_bits() as f64 / 2f64.powi(63) } else { 1.0 };
        ((share * mean.min(MAX_STEPS as f64)).ceil() as usize).max(1)
    }

    /// Learns from the first chains' trajectories: their starts, ends and last momenta, the chance
    /// that each had of being accepted, and their step size and count.
    pub fn tune(
        &mut self,
        [starts, ends, momenta]: [&Array; 3],
        chances: &[f64],
        mass: &mut InverseMass,
        (step_size, steps): (f64, usize),
    ) {
        let total: f64 = chances.iter().sum();
        // The end of a trajectory that diverged can be anywhere.
        let live = || chances.iter().enumerate().filter(|&(_, &chance)| chance > 0.0);
        let [starts, ends] = [starts, ends].map(|points| {
            let mut mean = vec![0.0; points.shape()[1]];
            live().for_each(|(i, chance)| {
                add_scaled(&mut mean, chance / total, points.row_values(i))
            });
            let white = |(i, _)| {
                let mut offset = points.row_values(i).to_vec();
                add_scaled(&mut offset, -1.0, &mean);
                mass.whiten(&mut offset);
                offset
            };
            live().map(white).collect::<Vec<_>>()
        });
        let slopes = live().zip(starts.iter().zip(&ends)).map(|((i, chance), (start, end))| {
            chance / total * (dot(end, end) - dot(start, start)) * dot(end, momenta.row_values(i))
        });
        let slope = slopes.sum::<f64>() * step_size * steps as f64;
        if !(slope * slope).is_finite() {
            return;
        }
        let (change, moments) = ASCENT.change(slope, self.moments, ASCENT.gains(self.count as f64));
        let [now, mean] = self.log_time;
        // Beyond these bounds the time no longer sets the number of steps, so nothing would check it.
        let [low, high] = [0.5, MAX_STEPS as f64].map(|steps| (steps * step_size).ln());
        let now = (now + change).clamp(low.min(now), high.max(now));
        (self.log_time, self.moments) = ([now, 0.9 * mean + 0.1 * now], moments);
    }
}
