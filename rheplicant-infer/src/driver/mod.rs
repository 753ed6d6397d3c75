//! What every engine shares: the key, threads and ranks, progress, checkpoints and stopping.

mod checkpoints;
mod fingerprint;
mod keeper;
mod ranks;

pub use checkpoints::Checkpoints;
pub use keeper::Keeper;
pub use ranks::Ranks;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use rayon::prelude::*;
use rheplicant::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Hears how a run is going. It is called from several threads.
pub trait Progress: Send + Sync {
    /// A phase of at most `steps` steps begins.
    fn begin(&self, phase: &str, steps: usize);

    /// One more step is done.
    fn advance(&self);
}

/// The context of a run. A [`Key`] converts into one that reports nothing.
#[derive(Clone)]
pub struct Driver {
    key: Key,
    progress: Option<Arc<dyn Progress>>,
    checkpoints: Option<Arc<Checkpoints>>,
    stop: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    ranks: Option<Arc<dyn Ranks>>,
    scope: Arc<Scope>,
}

/// Which jobs of a run are under way.
#[derive(Default)]
struct Scope {
    depth: AtomicUsize,
    is_shared: AtomicBool,
}

impl From<Key> for Driver {
    fn from(key: Key) -> Self {
        let scope = Arc::default();
        Self { key, progress: None, checkpoints: None, stop: None, ranks: None, scope }
    }
}

impl Driver {
    /// A run on `key` that reports to `progress`.
    pub fn new(key: Key, progress: Arc<dyn Progress>) -> Self {
        Self { progress: Some(progress), ..key.into() }
    }

    /// The same run, which saves its progress and takes up any that is saved.
    pub fn with_checkpoints(self, checkpoints: Checkpoints) -> Self {
        Self { checkpoints: Some(Arc::new(checkpoints)), ..self }
    }

    /// The same run, which ends in [`Error::Stopped`] soon after `stop` first gives `true`, as on
    /// Ctrl-C or at a deadline. It is asked after every step, and must then keep giving `true`.
    pub fn with_stop(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { stop: Some(Arc::new(stop)), ..self }
    }

    /// The same run, as one of several processes that [share](Self::share) its jobs.
    pub fn with_ranks(self, ranks: Arc<dyn Ranks>) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// The same run, for the jobs within one step of a loop: they report no progress, and are not
    /// stopped half way.
    pub fn inner(&self) -> Self {
        Self { progress: None, stop: None, ..self.clone() }
    }

    fn should_stop(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop())
    }

    /// The run's key.
    pub fn key(&self) -> Key {
        self.key
    }

    /// The same run on an independent key, for one of its purposes.
    pub fn child(&self, purpose: u64) -> Self {
        Self { key: self.key.child(purpose), ..self.clone() }
    }

    /// Runs a job for each index on the thread pool, in a phase of `steps` steps each. A job's key
    /// depends only on its index, so the thread count never changes a result.
    pub fn run<T: Send>(
        &self,
        phase: &str,
        jobs: Range<usize>,
        steps: usize,
        job: impl Fn(usize, Key) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        self.begin(phase, jobs.len() * steps);
        self.scope.depth.fetch_add(1, Relaxed);
        let one = |index| match self.should_stop() {
            true => Err(Error::Stopped),
            false => job(index, self.key.child(index as u64)),
        };
        let results: Vec<_> = jobs.into_par_iter().with_max_len(1).map(one).collect();
        self.scope.depth.fetch_sub(1, Relaxed);
        // A fault says more than the stop that another job met.
        let fault =
            |result: &Result<T>| result.as_ref().err().filter(|e| **e != Error::Stopped).cloned();
        results.iter().find_map(fault).map_or_else(|| results.into_iter().collect(), Err)
    }

    /// Runs `count` small jobs on the thread pool. Neighbours share working memory from `start`, and
    /// each has a key of its own.
    pub fn batches<W, T: Send>(
        &self,
        phase: &str,
        count: usize,
        start: impl Fn() -> Result<W> + Sync,
        job: impl Fn(&mut W, usize, Key) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let batch = count.div_ceil(2 * rayon::current_num_threads()).max(1);
        let batches = self.run(phase, 0..count.div_ceil(batch), batch, |number, _| {
            let mut memory = start()?;
            let one = |index: usize| {
                if self.should_stop() {
                    return Err(Error::Stopped);
                }
                job(&mut memory, index, self.key.child(index as u64)).inspect(|_| self.advance())
            };
            (number * batch..count.min((number + 1) * batch)).map(one).collect::<Result<Vec<_>>>()
        })?;
        Ok(batches.into_iter().flatten().collect())
    }

    /// Reports that a phase of at most `steps` steps begins.
    pub fn begin(&self, phase: &str, steps: usize) {
        if let Some(progress) = &self.progress {
            progress.begin(phase, steps);
        }
    }

    /// Reports that a step is done.
    pub fn advance(&self) {
        if let Some(progress) = &self.progress {
            progress.advance();
        }
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(value, &mut bytes).map_err(|error| Error::Encoding(error.to_string()))?;
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    ciborium::from_reader(bytes).map_err(|error| Error::Encoding(error.to_string()))
}
