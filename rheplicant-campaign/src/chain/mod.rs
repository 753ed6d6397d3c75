//! The nuisances that terms carry, as a Markov chain over the nights.

mod filter;
mod states;
mod transition;

pub(crate) use filter::Filter;
pub(crate) use states::Scratch;
pub use states::Smoothed;
pub use transition::Transition;
pub(crate) use transition::{Formulas, Law};

use crate::error::require;
use crate::form::log_integral;
use crate::{Archive, Form, Result};

/// The most steps that a matrix transition takes across a campaign, missing nights included.
const MAX_STEPS: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Since the step before.
    pub gap: f64,
    /// The place in the archive, unless the night is missing.
    pub night: Option<usize>,
}

/// The nights in order of time.
pub(crate) fn steps(archive: &Archive, law: &Law) -> Result<Vec<Step>> {
    let entries = archive.entries();
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by(|&a, &b| entries[a].position.total_cmp(&entries[b].position));
    let (mut steps, mut last) = (Vec::new(), None);
    for night in order {
        let position = entries[night].position;
        let mut gap = last.replace(position).map_or(1.0, |last| position - last);
        if !law.decays {
            if gap.fract() != 0.0 {
                return Err(entries[night].term.record.refuse(
                    "it is not a whole number of steps after the night before; give whole times, \
                     or an Ornstein-Uhlenbeck transition",
                ));
            }
            let span = steps.len() as f64 + gap;
            require(span <= MAX_STEPS, "the span of the nights", span, "at most 2^20 steps")?;
            steps.extend((1..gap as usize).map(|_| Step { gap: 1.0, night: None }));
            gap = 1.0;
        }
        steps.push(Step { gap, night: Some(night) });
    }
    Ok(steps)
}

/// All that the nights say. The *coordinates* are the globals, and then the coefficients of any basis.
pub(crate) struct Chain {
    steps: Vec<Step>,
    /// The rows that involve no nuisance.
    rest: Form,
    /// Each night's other rows: over its nuisances, the coordinates and the target.
    rows: Vec<Vec<Vec<f64>>>,
}

impl Chain {
    pub fn new(archive: &Archive, law: &Law) -> Result<Self> {
        let rest = archive.running();
        if law.width == 0 {
            return Ok(Self { steps: Vec::new(), rest, rows: Vec::new() });
        }
        let own = |entry: &crate::Entry| {
            let rows = &entry.term.form.root.rows()[..law.width];
            let is_reduced = entry.term.record.approximation.is_some();
            rows.iter().map(|row| archive.spread(row, law.width, is_reduced)).collect()
        };
        Ok(Self {
            steps: steps(archive, law)?,
            rest,
            rows: archive.entries().iter().map(own).collect(),
        })
    }

    pub fn cost(&self) -> usize {
        self.rest.dim().pow(2) + 50 * self.rows.iter().flatten().map(Vec::len).sum::<usize>()
    }

    /// The likelihood of the coordinates, with every night's nuisances integrated out.
    pub fn marginal(&self, law: &Law) -> Form {
        let mut filter = Filter::first(law, self.rest.dim() + 1);
        for (index, step) in self.steps.iter().enumerate() {
            if index > 0 {
                filter.step(step.gap, false);
            }
            step.night.into_iter().for_each(|night| filter.observe(&self.rows[night]));
        }
        let constant = filter.constant + log_integral(&filter.root, law.width);
        let (rows, mut form) = (&filter.root.rows()[law.width..], self.rest.clone());
        if !self.steps.is_empty() {
            form.absorb(rows.len(), |i, j| rows[i][law.width + j], constant);
        }
        form
    }
}
