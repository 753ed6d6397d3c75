//! One thread's calls of a custom likelihood.

use std::sync::atomic::Ordering::Relaxed;

use super::transform::Mapper;
use super::{Closures, Custom, Shared};
use crate::{Error, Evaluator, Result, Target};

pub(super) struct Worker<'a> {
    shared: &'a Shared<'a>,
    mapper: Mapper<'a>,
    values: Vec<f64>,
    /// The likelihood's gradient by those.
    pull: Vec<f64>,
    /// Calls and NaNs. They are shared only at the end, so that threads do not contend for a counter.
    counts: [u64; 2],
}

impl<'a> Worker<'a> {
    pub fn new(custom: &'a Custom<'a>) -> Result<Self> {
        let (shared, values) = (&*custom.shared, vec![0.0; custom.dim()]);
        let mapper = shared.transform.mapper(custom.jacobian)?;
        Ok(Self { shared, mapper, pull: values.clone(), values, counts: [0; 2] })
    }

    /// Moves to `point`, and gives its log prior.
    pub fn place(&mut self, point: &[f64]) -> Result<f64> {
        self.mapper.place::<false>(point, &mut self.values)
    }

    fn count(&mut self, value: f64) -> f64 {
        self.counts = [self.counts[0] + 1, self.counts[1] + u64::from(value.is_nan())];
        value
    }

    fn call(&mut self) -> f64 {
        let mut found = [f64::NAN];
        match &self.shared.closures {
            Closures { value: Some(value), .. } => found[0] = value(&self.values),
            Closures { gradient: Some(value), .. } => {
                self.pull.fill(0.0);
                found[0] = value(&self.values, &mut self.pull);
            }
            Closures { batch, .. } => {
                batch.iter().for_each(|batch| batch(&self.values, &mut found))
            }
        }
        self.count(found[0])
    }
}

impl Evaluator for Worker<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let Some(closure) = &self.shared.closures.gradient else {
            return Err(Error::NoGradient("this method".into()));
        };
        let prior = self.mapper.place::<true>(point, &mut self.values)?;
        if prior == f64::NEG_INFINITY {
            gradient.fill(0.0);
            return Ok(prior);
        }
        self.pull.fill(0.0);
        let value = closure(&self.values, &mut self.pull);
        self.mapper.pull_back(point, &self.pull, gradient)?;
        Ok(self.count(value) + prior)
    }

    fn value(&mut self, point: &[f64]) -> Result<f64> {
        self.place(point).map(|prior| if prior.is_finite() { self.call() + prior } else { prior })
    }

    fn log_likelihood(&mut self, point: &[f64]) -> Result<f64> {
        self.place(point).map(|prior| if prior.is_finite() { self.call() } else { prior })
    }

    fn log_likelihoods(&mut self, points: &[f64], out: &mut [f64]) -> Result<()> {
        let mut each = points.chunks(self.values.len()).zip(out);
        let Some(batch) = &self.shared.closures.batch else {
            return each.try_for_each(|(point, out)| self.log_likelihood(point).map(|v| *out = v));
        };
        let (mut rows, mut slots) = (Vec::with_capacity(points.len()), Vec::new());
        for (point, out) in each {
            *out = self.place(point)?;
            if out.is_finite() {
                rows.extend_from_slice(&self.values);
                slots.push(out);
            }
        }
        let mut found = vec![f64::NAN; slots.len()];
        if !found.is_empty() {
            batch(&rows, &mut found);
        }
        slots.into_iter().zip(found).for_each(|(slot, value)| *slot = self.count(value));
        Ok(())
    }

    fn physical(&mut self, point: &[f64], values: &mut [f64]) -> Result<()> {
        self.mapper.place::<false>(point, values).map(drop)
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        for (total, own) in self.shared.counts.iter().zip(self.counts) {
            total.fetch_add(own, Relaxed);
        }
    }
}
