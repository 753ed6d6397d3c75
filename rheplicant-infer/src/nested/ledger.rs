//! Every point of a run, and the weights and evidence that follow from their births and deaths.
//!
//! A point is alive between the contour it was drawn above and its own likelihood. Counting the
//! living at each death treats batches, ties, the last live points and merged runs alike.

use serde::{Deserialize, Serialize};

/// The log-likelihood of a forbidden point. It is finite, so that it lies above every birth.
pub(super) const FORBIDDEN: f64 = f64::MIN;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Points {
    pub dim: usize,
    pub cubes: Vec<f64>,
    pub heights: Vec<f64>,
    /// Minus infinity for a draw from the whole prior.
    pub births: Vec<f64>,
}

impl Points {
    pub fn len(&self) -> usize {
        self.heights.len()
    }

    pub fn cube(&self, index: usize) -> &[f64] {
        &self.cubes[index * self.dim..][..self.dim]
    }

    pub fn push(&mut self, cube: &[f64], height: f64, birth: f64) -> usize {
        self.cubes.extend(cube);
        self.heights.push(height);
        self.births.push(birth);
        self.len() - 1
    }

    /// The points that are uniform within the contour `height`.
    pub fn alive_above(&self, height: f64) -> Vec<usize> {
        (0..self.len())
            .filter(|&at| self.births[at] <= height && height < self.heights[at])
            .collect()
    }
}

/// One death. They are listed from the lowest likelihood up.
pub(super) struct Death {
    pub index: usize,
    pub height: f64,
    /// The points alive just before it.
    pub living: f64,
    /// The prior volume that is left after it.
    pub log_volume: f64,
    /// Its share of the posterior.
    pub weight: f64,
}

pub(super) struct Ledger {
    pub deaths: Vec<Death>,
    pub log_evidence: f64,
}

impl Ledger {
    pub fn new(points: &Points) -> Self {
        let mut order: Vec<_> = points.heights.iter().copied().zip(0..).collect();
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut births = points.births.clone();
        births.sort_by(f64::total_cmp);
        let (mut born, mut log_volume, mut deaths) = (0, 0.0, Vec::with_capacity(order.len()));
        for (dead, &(height, index)) in order.iter().enumerate() {
            born += births[born..].iter().take_while(|&&birth| birth < height).count();
            let living = (born - dead) as f64;
            // The last point stands for all the volume that is left.
            let shrink = if dead + 1 == order.len() { f64::INFINITY } else { living.recip() };
            let weight = log_volume + (-(-shrink).exp_m1()).ln();
            log_volume -= shrink;
            deaths.push(Death { index, height, living, log_volume, weight });
        }
        // Heights are taken from the top first, so that a huge offset cannot swallow the volumes.
        let top = order.last().map_or(0.0, |last| last.0);
        deaths.iter_mut().for_each(|death| death.weight += death.height - top);
        let most = deaths.iter().map(|death| death.weight).fold(f64::NEG_INFINITY, f64::max);
        deaths.iter_mut().for_each(|death| death.weight = (death.weight - most).exp());
        let total: f64 = deaths.iter().map(|death| death.weight).sum();
        deaths.iter_mut().for_each(|death| death.weight /= total);
        Self { deaths, log_evidence: top + most + total.ln() }
    }

    /// The standard deviation of the log evidence over the unknown shrinkages. The logarithm of each
    /// has a variance of `1 / living^2`, and moves the evidence by what lies above its contour.
    pub fn error(&self) -> f64 {
        let effect = |(death, later): (&Death, f64)| {
            let below = (death.height - self.log_evidence + death.log_volume).exp();
            ((later - below) / death.living).powi(2)
        };
        self.with_later().map(effect).sum::<f64>().sqrt()
    }

    /// Kish's effective number of draws.
    pub fn effective_size(&self) -> f64 {
        self.deaths.iter().map(|death| death.weight * death.weight).sum::<f64>().recip()
    }

    /// The Kullback-Leibler divergence of the posterior from the prior, in nats.
    pub fn information(&self) -> f64 {
        let counted = self.deaths.iter().filter(|death| death.weight > 0.0);
        counted.map(|death| death.weight * (death.height - self.log_evidence)).sum::<f64>().max(0.0)
    }

    /// The first and last deaths between which more live points would help most (Higson et al.
    /// 2019). `posterior` is the share of the effort that goes to it, and not to the evidence.
    pub fn most_important(&self, posterior: f64) -> [usize; 2] {
        let mut evidence: Vec<_> =
            self.with_later().map(|(death, later)| (later + death.weight) / death.living).collect();
        evidence.reverse();
        let total: f64 = evidence.iter().sum();
        let mix = |(death, evidence): (&Death, f64)| {
            posterior * death.weight + (1.0 - posterior) * evidence / total
        };
        let importance: Vec<_> = self.deaths.iter().zip(evidence).map(mix).collect();
        let level = 0.8 * importance.iter().copied().fold(0.0, f64::max);
        let matters = |value: &f64| *value >= level;
        [importance.iter().position(matters), importance.iter().rposition(matters)]
            .map(|at| at.unwrap_or(0))
    }

    /// From the last death back, each with the weight of all later ones.
    fn with_later(&self) -> impl Iterator<Item = (&Death, f64)> {
        self.deaths.iter().rev().scan(0.0, |later, death| {
            Some((death, std::mem::replace(later, *later + death.weight)))
        })
    }
}
