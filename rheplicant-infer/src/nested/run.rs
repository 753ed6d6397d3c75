//! The rounds of a run: remove the worst points, and find new ones above them.

use std::ops::Range;

use rheplicant::Key;
use serde::{Deserialize, Serialize};

use super::guide::{Guide, Live, even_out, pick};
use super::insertions::Insertions;
use super::ledger::{FORBIDDEN, Ledger, Points};
use super::replace::{Catch, Search};
use super::surface::Surface;
use super::{Nested, Replacement, Stop, log_add};
use crate::{Driver, Result};

/// Above this many dimensions, ellipsoids waste too many calls.
const MAX_REGION_DIM: usize = 10;
/// `auto` leaves the region below the first efficiency, and goes back to it above the second.
const EFFICIENCY: [f64; 2] = [0.01, 0.03];
/// Limits that always apply: on the values that are stored, and on calls for one new point.
const MAX_VALUES: usize = 1 << 27;
const MIN_EFFICIENCY: f64 = 1e-6;
/// The most draws in one round, so that it stays short.
const MAX_TRIES: usize = 1 << 16;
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
    pass: Pass,
    pub rounds: u64,
    /// Likelihood calls, and those that gave NaN.
    pub tally: [u64; 2],
    pub insertions: Insertions,
    /// What ended the static pass, or the budget that ended a later one.
    pub stopped_by: Option<Stop>,
}

/// One climb: the static run, or a batch that a dynamic run adds.
#[derive(Default, Serialize, Deserialize)]
struct Pass {
    size: usize,
    /// The size, or more while points above a plateau are being sought.
    wanted: usize,
    /// From the lowest up.
    live: Vec<Live>,
    /// Points of earlier passes, which guide a batch until it has its own.
    seeds: Vec<Live>,
    floor: f64,
    ceiling: Option<f64>,
    log_volume: f64,
    log_evidence: f64,
    /// The highest `ln(L X)` so far.
    peak: f64,
    guide: Guide,
    is_slicing: bool,
    /// Fading counts of draws from the region and of hits, and of calls and of new points.
    hits: Rate,
    yields: Rate,
}

#[derive(Default, Serialize, Deserialize)]
struct Rate([f64; 2]);

impl Rate {
    /// It forgets with each success, so that a long drought keeps lowering the rate.
    fn add(&mut self, tries: f64, successes: f64) {
        let kept = (-successes / 50.0).exp().min(0.99);
        self.0 = [kept * self.0[0] + tries, kept * self.0[1] + successes];
    }

    fn get(&self) -> f64 {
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
        let below = ledger.deaths.iter().rfind(|death| death.height < first);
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

    fn refill(&mut self, setup: &Setup, key: Key) -> Result<()> {
        let (pass, dim) = (&mut self.pass, self.points.dim);
        let missing = pass.wanted.saturating_sub(pass.live.len());
        pass.is_slicing = match setup.settings.replacement {
            Replacement::Region => false,
            Replacement::Slice => true,
            Replacement::Auto => {
                dim > MAX_REGION_DIM || pass.hits.get() < EFFICIENCY[usize::from(pass.is_slicing)]
            }
        };
        let (region, stream) = (pass.guide.region.as_ref(), &mut key.child(2).stream());
        let search =
            Search { surface: setup.surface, region, floor: pass.floor, key: key.child(1) };
        let walks = region.filter(|_| pass.is_slicing);
        let catches = if let Some(region) = walks {
            let starts =
                pick(if pass.seeds.is_empty() { &pass.live } else { &pass.seeds }, missing, stream);
            let origin = |live: &&Live| (self.points.cube(live.index), live.height, live.cluster);
            let origins: Vec<_> = starts.iter().map(origin).collect();
            let steps = setup.settings.slice_steps.unwrap_or((3 * dim).max(8));
            // With one cluster, jumps only tell `auto` whether the region has become good enough.
            let jumps = if region.shapes.len() > 1 {
                steps / 2
            } else {
                usize::from(dim <= MAX_REGION_DIM)
            };
            setup.spread(missing, 3 * steps, |part| {
                search.walk(region, (&origins, part), [jumps, steps])
            })?
        } else {
            let tries = ((missing as f64 / pass.hits.get()) as usize).min(MAX_TRIES);
            setup.spread(tries, 1, |part| search.draw(part))?
        };
        let (is_walked, before) = (walks.is_some(), pass.live.len());
        let mut fresh = Vec::with_capacity(missing);
        for catch in &catches {
            for (cube, (&height, &cluster)) in
                catch.cubes.chunks(dim).zip(catch.heights.iter().zip(&catch.clusters))
            {
                fresh.push(Live {
                    index: self.points.push(cube, height, pass.floor),
                    height,
                    cluster,
                    share: 0.0,
                });
            }
        }
        if pass.floor > f64::NEG_INFINITY {
            self.insertions.add(&pass.live, &fresh, stream);
        }
        let sum = |part: fn(&Catch) -> f64| catches.iter().map(part).sum::<f64>();
        pass.hits.add(sum(|catch| catch.draws[0] as f64), sum(|catch| catch.draws[1] as f64));
        pass.yields.add(
            sum(|catch| (catch.tally[0] as f64).max(catch.draws[0] as f64)),
            fresh.len() as f64,
        );
        self.tally =
            [0, 1].map(|i| self.tally[i] + catches.iter().map(|catch| catch.tally[i]).sum::<u64>());
        pass.live.extend(fresh);
        pass.live.sort_by(|a, b| a.height.total_cmp(&b.height));
        if !is_walked || before == 0 {
            pass.live.iter_mut().for_each(|point| point.share = 1.0);
        }
        even_out(&mut pass.live);
        Ok(())
    }

    /// How far the static pass has come, from 0 to 1, as far as that can be told.
    pub fn progress(&self) -> f64 {
        let Pass { live, floor, log_volume, .. } = &self.pass;
        let left = live.last().map_or(f64::INFINITY, |top| (top.height - floor).ln_1p()) + 2.0;
        -log_volume / (left * self.points.dim as f64 * 0.5 - log_volume)
    }
}

impl Setup<'_, '_> {
    /// Splits `count` tries of about `calls` calls each among the threads and ranks.
    fn spread(
        &self,
        count: usize,
        calls: usize,
        job: impl Fn(Range<usize>) -> Result<Catch> + Sync,
    ) -> Result<Vec<Catch>> {
        let (target, ranks) = (self.surface.target, self.driver.processes());
        // Every rank must make the same split, whatever its cores.
        let threads = if ranks > 1 { 32 } else { rayon::current_num_threads() };
        let worthwhile = count.saturating_mul(calls).saturating_mul(target.cost() + 50) / 4096;
        let parts =
            ranks * if target.prefers_batches() { 1 } else { threads.min(worthwhile).max(1) };
        if parts == 1 {
            return Ok(vec![job(0..count)?]);
        }
        self.driver
            .share("", 0..parts, 0, |part, _| job(count * part / parts..count * (part + 1) / parts))
    }
}
