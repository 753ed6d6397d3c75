//! Jobs that several processes share.
//!
//! Every rank runs the whole program on the same key, so they agree without talking. Only the
//! results of shared jobs travel, and the number of ranks never changes a bit of them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rheplicant::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Driver, decode, encode};
use crate::{Error, Result};

/// Processes that run the same program, such as those of `mpirun`.
pub trait Ranks: Send + Sync {
    /// This process's number, and how many there are.
    fn place(&self) -> [usize; 2];

    /// What each rank passed, in order. All call it together, from the thread that began the run.
    fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>>;
}

impl Driver {
    /// As [`run`](Self::run), but with [ranks](Self::with_ranks) each does a share of the jobs and
    /// gets all the results. A rank whose job fails returns at once, and must end the others.
    pub fn share<T: Send + Serialize + DeserializeOwned>(
        &self,
        phase: &str,
        jobs: Range<usize>,
        steps: usize,
        job: impl Fn(usize, Key) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let Some(ranks) = self.peers() else { return self.run(phase, jobs, steps, job) };
        let [rank, count] = ranks.place();
        let own: Vec<_> = jobs.clone().skip(rank).step_by(count).collect();
        self.scope.is_shared.store(true, Relaxed);
        let results = self
            .run(phase, 0..own.len(), steps, |at, _| job(own[at], self.key.child(own[at] as u64)));
        self.scope.is_shared.store(false, Relaxed);
        // A stopped rank waits for the others, so that they too save their work.
        let results = match results {
            Err(Error::Stopped) => None,
            results => Some(results?),
        };
        let mut shares = Vec::with_capacity(count);
        for bytes in ranks.gather(&encode(&results)?)? {
            shares.push(decode::<Option<Vec<T>>>(&bytes)?.ok_or(Error::Stopped)?.into_iter());
        }
        Ok((0..jobs.len()).filter_map(|at| shares[at % count].next()).collect())
    }

    /// How many processes would share jobs that were started here.
    pub fn processes(&self) -> usize {
        self.peers().map_or(1, |ranks| ranks.place()[1])
    }

    /// Inside a job the ranks are not in step, so they cannot talk.
    fn peers(&self) -> Option<&dyn Ranks> {
        self.ranks.as_deref().filter(|_| self.scope.depth.load(Relaxed) == 0)
    }

    /// Whether any rank that is in step with this one says `yes`.
    pub(super) fn agree(&self, yes: bool) -> Result<bool> {
        let Some(ranks) = self.peers() else { return Ok(yes) };
        Ok(ranks.gather(&[u8::from(yes)])?.iter().any(|answer| answer == &[1]))
    }

    /// Work that every rank repeats is saved by the first alone.
    pub(super) fn owns_work(&self) -> bool {
        let is_first = self.ranks.as_ref().is_none_or(|ranks| ranks.place()[0] == 0);
        is_first || self.scope.is_shared.load(Relaxed)
    }
}
