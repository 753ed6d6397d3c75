//! The second half of a round: choose how to find new points, share out the search, and take them in.

use std::ops::Range;

use rheplicant::Key;

use super::Replacement;
use super::guide::{Live, even_out, pick};
use super::replace::{Catch, Search};
use super::run::{Run, Setup};
use crate::Result;

/// Above this many dimensions, ellipsoids waste too many calls.
const MAX_REGION_DIM: usize = 10;
/// `auto` leaves the region below the first efficiency, and goes back to it above the second.
const EFFICIENCY: [f64; 2] = [0.01, 0.03];
/// The most draws in one round, so that it stays short.
const MAX_TRIES: usize = 1 << 16;

impl Run {
    pub(super) fn refill(&mut self, setup: &Setup, key: Key) -> Result<()> {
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
