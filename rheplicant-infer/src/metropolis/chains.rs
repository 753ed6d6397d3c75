//! Runs a group of Metropolis chains that share an archive.

use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rheplicant::{Key, Stream};
use serde::{Deserialize, Serialize};

use super::{Archive, INTERVAL, Kernel, Metropolis, Place};
use crate::nuts::Origin;
use crate::{Driver, Evaluator, Factor, Result, Target};

/// A round that is quicker than this is not worth waking threads for. It changes no result.
const THREADED: Duration = Duration::from_micros(100);

#[derive(Serialize, Deserialize)]
struct Chain {
    place: Place,
    kernel: Kernel,
    stream: Stream,
    record: Record,
}

/// What a chain keeps of its steps after the warm-up.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub values: Vec<f64>,
    pub log_density: Vec<f64>,
    /// The share of the steps to each draw that moved.
    pub acceptance: Vec<f64>,
    moves: usize,
}

#[derive(Serialize, Deserialize)]
struct Group {
    chains: Vec<Chain>,
    archive: Archive,
    steps: usize,
}

pub(super) struct Run<'a> {
    pub settings: &'a Metropolis,
    pub target: &'a dyn Target,
    pub origins: &'a [Origin],
    /// What whitens a random walk, if that is not its origin's factor.
    pub factor: Option<&'a Factor>,
}

impl Run<'_> {
    pub fn group(&self, members: Range<usize>, key: Key, driver: &Driver) -> Result<Vec<Record>> {
        let (warmup, total) = (self.settings.warmup, self.settings.steps());
        let evaluators = members.clone().map(|_| self.target.evaluator());
        let (mut evaluators, mut work) = (evaluators.collect::<Result<Vec<_>>>()?, Duration::ZERO);
        let start = || self.start(members.clone(), key);
        let group =
            driver.iterate(key, start, |Group { chains, archive, steps }: &mut Group| {
                let round = *steps..total.min(*steps + INTERVAL);
                let advance =
                    |(own, (chain, evaluator)): (usize, (&mut Chain, &mut Box<dyn Evaluator>))| {
                        let (began, shape) =
                            (Instant::now(), (self.factor(members.start + own), &*archive));
                        let mut steps = round.clone();
                        steps
                            .try_for_each(|step| self.step(chain, step, shape, &mut **evaluator))?;
                        Ok(began.elapsed())
                    };
                work = if work > THREADED && chains.len() > 1 {
                    chains
                        .par_iter_mut()
                        .zip(&mut evaluators)
                        .enumerate()
                        .map(advance)
                        .sum::<Result<_>>()?
                } else {
                    chains
                        .iter_mut()
                        .zip(&mut evaluators)
                        .enumerate()
                        .map(advance)
                        .sum::<Result<_>>()?
                };
                let ends_warmup = round.contains(&warmup.saturating_sub(1));
                archive.add(chains.iter().map(|chain| &chain.place.x[..]), ends_warmup);
                driver.advance();
                *steps = round.end;
                Ok(*steps < total)
            })?;
        Ok(group.chains.into_iter().map(|chain| chain.record).collect())
    }

    fn factor(&self, chain: usize) -> Option<&Factor> {
        self.factor.or(self.origins[chain % self.origins.len()].factor.as_ref())
    }

    fn start(&self, members: Range<usize>, key: Key) -> Result<Group> {
        let &Self { settings, target, origins, .. } = self;
        let chain = |index: usize| {
            let (origin, mut stream) =
                (&origins[index % origins.len()], key.child(index as u64).stream());
            let (x, value) = origin.first_place(target, false, index > 0, &mut stream)?;
            let is_white = self.factor(index).is_some();
            let kernel = Kernel::new(settings.moves, x.len(), settings.warmup, is_white, false);
            Ok(Chain { place: Place { x, value }, kernel, stream, record: Record::default() })
        };
        let seeded = || {
            Archive::new(
                origins,
                |stream| target.draw_prior(stream),
                &mut key.child(u64::MAX).stream(),
            )
        };
        let archive = settings.moves.has_archive().then(seeded).unwrap_or_default();
        Ok(Group { chains: members.map(chain).collect::<Result<_>>()?, archive, steps: 0 })
    }

    fn step(
        &self,
        Chain { place, kernel, stream, record }: &mut Chain,
        step: usize,
        shape: (Option<&Factor>, &Archive),
        evaluator: &mut dyn Evaluator,
    ) -> Result<()> {
        let (moved, thin) = (kernel.step(place, shape, evaluator, stream)?, self.settings.thin);
        let Some(count) = step.checked_sub(self.settings.warmup) else { return Ok(()) };
        record.moves += usize::from(moved);
        if (count + 1).is_multiple_of(thin) {
            let at = record.values.len();
            record.values.resize(at + place.x.len(), 0.0);
            evaluator.physical(&place.x, &mut record.values[at..])?;
            record.log_density.push(place.value);
            record.acceptance.push(std::mem::take(&mut record.moves) as f64 / thin as f64);
        }
        Ok(())
    }
}
