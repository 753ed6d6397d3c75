//! The rounds of a run: remove the worst points, and find new ones above them.

use rheplicant::Key;
use serde::{Deserialize, Serialize};

use super::guide::{Guide, Live};
use super::insertions::Insertions;
use super::ledger::{Death, FORBIDDEN, Ledger, Points};
use super::surface::Surface;
use super::{Nested, Stop, log_add};
use crate::{Driver, Result};

/// Limits that always apply: on the values that are stored, and on calls for one new point.
const MAX_VALUES: usize = 1 << 27;
const MIN_EFFICIENCY: f64 = 1e-6;
/// How many times its size a live set may grow to find points above a plateau: on the first, where
/// draws are cheap and a likelihood may be zero nearly everywhere, and on later ones.
const GROWTH: [usize; 2] = [256, 8];

/// What does not change during a run.
pub(super) struct Setup<'a, 'b> {
    pub settings: &'a Nested,
    pub surface: &'a Surface<'b>,
    pub periodic: Vec<usize>,
    pub driver: Driver,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Run {
    pub points: Points,
    pub pass: Pass,
    pub rounds: u64,
    /// Likelihood calls, and those that gave NaN.
    pub tally: [u64; 2],
    pub insertions: Insertions,
    /// What ended the static pass, or the budget that ended a later one.
    pub stopped_by: Option<Stop>,
}

/// One climb: the static run, or a batch that a dynamic run adds.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pass {
    size: usize,
    /// The size, or more while points above a plateau are being sought.
    pub wanted: usize,
    /// From the lowest up.
    pub live: Vec<Live>,
    /// Points of earlier passes, which guide a batch until it has its own.
    pub seeds: Vec<Live>,
    pub floor: f64,
    ceiling: Option<f64>,
    log_volume: f64,
    log_evidence: f64,
    /// The highest `ln(L X)` so far.
    peak: f64,
    pub guide: Guide,
    pub is_slicing: bool,
    /// Fading counts of draws from the region and of hits, and of calls and of new points.
    pub hits: Rate,
    pub yields: Rate,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Rate([f64; 2]);

impl Rate {
    /// It forgets with each success, so that a long drought keeps lowering the rate.
    pub fn add(&mut self, tries: f64, successes: f64) {
        let kept = (-successes / 50.0).exp().min(0.99);
        self.0 = [kept * self.0[0] + tries, kept * self.0[1] + successes];
    }

    pub fn get(&self) -> f64 {
        (self.0[1] + 1.0) / (self.0[0] + 1.0)
    }
}

impl Pass {
    fn new(size: usize) -> Self {
        let none = f64::NEG_INFINITY;
        Self { size, wanted: size, floor: none, log_evidence: none, peak: none, ..Self::default() }
    }
}

impl Run {
    pub fn new(setup: &Setup) -> Self {
        let dim = setup.surface.dim();
        let pass = Pass::new(setup.settings.live_points(dim));
        Self { points: Points { dim, ..Points::default() }, pass, ..Self::default() }
    }

    /// One round. Gives whether there is more to do.
    pub fn step(&mut self, setup: &Setup) -> Result<bool> {
        let key = setup.driver.key().child(self.rounds);
        let limits = [
            Stop::Samples((MAX_VALUES / (self.points.dim + 8)) as u64),
            Stop::Efficiency(MIN_EFFICIENCY),
        ];
        let mut budgets = setup.settings.stop.iter().chain(&limits).filter(|rule| rule.is_budget());
        if let Some(&budget) = budgets.find(|&&rule| self.rounds > 0 && self.meets(rule)) {
            self.stopped_by = Some(budget);
            return Ok(false);
        }
        let batch = setup.settings.batch_for(self.pass.size);
        if self.pass.live.len() + batch / 2 >= self.pass.wanted
            && let Some(rule) = self.climb(setup, batch, key.child(0))
        {
            self.stopped_by.get_or_insert(rule);
            if !self.add_pass(setup, key.child(0)) {
                return Ok(false);
            }
        }
        self.refill(setup, key)?;
        self.rounds += 1;
        Ok(true)
    }

    /// Removes the worst points, unless a rule ends the pass.
    fn climb(&mut self, setup: &Setup, batch: usize, key: Key) -> Option<Stop> {
        let rules =
            self.pass.ceiling.map_or(setup.settings.stop.clone(), |top| vec![Stop::Contour(top)]);
        let has_begun = self.pass.floor > FORBIDDEN;
        if let Some(rule) = rules.into_iter().find(|&rule| has_begun && self.meets(rule)) {
            return Some(rule);
        }
        let pass = &mut self.pass;
        let count = pass.live.len();
        let floor = pass.live[(count + batch).saturating_sub(pass.size + 1)].height;
        let dead = pass.live.partition_point(|point| point.height <= floor);
        let most = pass.size * GROWTH[usize::from(pass.floor > f64::NEG_INFINITY)];
        // Tied points go together (Fowlie, Handley & Su 2021). If few would be left to measure the
        // volume above them, more are drawn first.
        if 2 * (count - dead + 1) < pass.size
            && count < most.min(MAX_VALUES / (self.points.dim + 8) / 2)
        {
            pass.wanted = 2 * count;
            return None;
        }
        if dead == count {
            return Some(Stop::Plateau);
        }
        // After a plateau the survivors alone describe the contour, if there are enough of them.
        let from = if 2 * dead > count && 4 * (count - dead) > pass.size { dead } else { 0 };
        let log_volume = pass.log_volume + ((count - from) as f64 / count as f64).ln();
        let teachers = (&self.points, &mut pass.live[from..]);
        pass.guide.update(teachers, &setup.periodic, log_volume, key);
        for (point, living) in pass.live.drain(..dead).zip((0..=count).rev()) {
            let shrink = (living as f64).recip();
            let weight = point.height + pass.log_volume + (-(-shrink).exp_m1()).ln();
            pass.log_evidence = log_add(pass.log_evidence, weight);
            pass.log_volume -= shrink;
        }
        (pass.floor, pass.wanted, pass.peak) =
            (floor, pass.size, pass.peak.max(floor + pass.log_volume));
        pass.seeds.clear();
        None
    }

    fn meets(&self, rule: Stop) -> bool {
        let Pass { live, floor, log_volume, log_evidence, peak, yields, .. } = &self.pass;
        let [low, high] =
            [live.first(), live.last()].map(|end| end.map_or(f64::NAN, |end| end.height));
        match rule {
            Stop::Remaining(most) => (high - log_evidence + log_volume).exp().ln_1p() < most,
            Stop::LiveFraction(most) => {
                let each =
                    live.iter().map(|point| (point.height - log_evidence + log_volume).exp());
                let ratio = each.sum::<f64>() / live.len() as f64;
                ratio / (1.0 + ratio) < most
            }
            // Early on one point holds all the weight, and then the estimate of the error is too small.
            Stop::EvidenceError(most) => {
                let ledger = Ledger::new(&self.points);
                ledger.error() < most && ledger.effective_size() > live.len() as f64
            }
            Stop::Ess(least) => Ledger::new(&self.points).effective_size() > least,
            Stop::Contour(height) => *floor >= height,
            Stop::Spread(most) => high - low < most,
            Stop::RelativeSpread(most) => high - low < most * high.abs(),
            Stop::PeakFraction(share) => floor + log_volume < peak + share.ln(),
            Stop::Iterations(most) => self.rounds >= most,
            Stop::Samples(most) => self.points.len() as u64 >= most,
            Stop::Evaluations(most) => self.tally[0] >= most,
            Stop::Efficiency(least) => yields.get() < least,
            Stop::Plateau => false,
        }
    }

    /// Begins a batch where it helps most, if the run is dynamic and short of its goal.
    fn add_pass(&mut self, setup: &Setup, key: Key) -> bool {
        let Some(goal) = &setup.settings.dynamic else { return false };
        let ledger = Ledger::new(&self.points);
        let posterior = match goal.evidence_error.is_some_and(|most| ledger.error() > most) {
            true => 0.0,
            false if ledger.effective_size() < goal.ess => 0.8,
            false => return false,
        };
        let [first, last] = ledger.most_important(posterior).map(|at| ledger.deaths[at].height);
        self.pass = Pass { ceiling: Some(last), ..Pass::new(goal.batch) };
        // A region or walkers that come from a few points would miss much of the contour.
        let enough = setup.settings.live_points(self.points.dim).min(goal.batch) / 2;
        let is_known = |pair: &&[Death]| {
            pair[0].height < pair[1].height.min(first) && pair[1].living >= enough as f64
        };
        let below = ledger.deaths.windows(2).rfind(is_known).map(|pair| &pair[0]);
        if let Some(death) = below.filter(|death| death.height > FORBIDDEN) {
            let pass = &mut self.pass;
            let seed =
                |index| Live { index, height: self.points.heights[index], cluster: 0, share: 1.0 };
            pass.seeds = self.points.alive_above(death.height).into_iter().map(seed).collect();
            (pass.floor, pass.log_volume) = (death.height, death.log_volume);
            pass.guide.update(
                (&self.points, &mut pass.seeds),
                &setup.periodic,
                pass.log_volume,
                key,
            );
        }
        true
    }

    /// How far the static pass has come, from 0 to 1, as far as that can be told.
    pub fn progress(&self) -> f64 {
        let Pass { live, floor, log_volume, .. } = &self.pass;
        let left = live.last().map_or(f64::INFINITY, |top| (top.height - floor).ln_1p()) + 2.0;
        -log_volume / (left * self.points.dim as f64 * 0.5 - log_volume)
    }
}
