//! What every engine shares: the key, the threads and the report of progress.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use rheplicant::Key;

use crate::Result;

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
}

impl From<Key> for Driver {
    fn from(key: Key) -> Self {
        Self { key, progress: None }
    }
}

impl Driver {
    /// A run on `key` that reports to `progress`.
    pub fn new(key: Key, progress: Arc<dyn Progress>) -> Self {
        Self { key, progress: Some(progress) }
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
        let results: Vec<_> = jobs
            .into_par_iter()
            .with_max_len(1)
            .map(|index| job(index, self.key.child(index as u64)))
            .collect();
        results.into_iter().collect()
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
