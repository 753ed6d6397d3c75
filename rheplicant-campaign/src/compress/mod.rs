//! From a night to its term.

mod linear;
mod reduced;
mod summary;

use std::sync::Arc;

use rheplicant::Array;
use rheplicant_infer::Model;

use crate::error::require;
use crate::{Basis, Factorization, Night, Result, Term};

/// Compresses nights that share a prediction. Their noise and flags may differ. Clones share it.
#[derive(Clone)]
pub struct Compressor {
    parts: Factorization,
    tier: Arc<Tier>,
    frozen_at: Option<Array>,
    frozen_tolerance: f64,
}

enum Tier {
    Linear(Box<linear::Linear>),
    Reduced(Box<reduced::Reduced>),
}

impl Compressor {
    fn new(parts: &Factorization, tier: Tier) -> Self {
        let (parts, tier) = (parts.clone(), Arc::new(tier));
        Self { parts, tier, frozen_at: None, frozen_tolerance: f64::INFINITY }
    }

    /// Exact compression, for a model that is linear in all its latents together.
    pub fn linear(model: &Model, parts: &Factorization) -> Result<Self> {
        Ok(Self::new(parts, Tier::Linear(linear::Linear::of_model(model, parts)?.into())))
    }

    /// Exact compression, for a prediction that is `offset` plus a matrix times each latent. A matrix
    /// has a row for each cell of the data, and a column for each element of its latent.
    pub fn of_matrices<S: AsRef<str>>(
        parts: &Factorization,
        matrices: impl IntoIterator<Item = (S, Array)>,
        offset: Option<Array>,
    ) -> Result<Self> {
        let matrices = matrices.into_iter().map(|(name, matrix)| (name.as_ref().into(), matrix));
        let linear = linear::Linear::of_matrices(parts, matrices.collect(), offset)?;
        Ok(Self::new(parts, Tier::Linear(linear.into())))
    }

    /// Compression on a reduced basis, for any model. Noise that depends on the prediction is frozen
    /// at the basis's reference point.
    pub fn reduced(basis: &Basis) -> Result<Self> {
        Ok(Self::new(basis.parts(), Tier::Reduced(reduced::Reduced::new(basis)?.into())))
    }

    /// Holds noise that depends on the prediction at the level that this one gives. Exact compression
    /// refuses such noise otherwise.
    pub fn freeze_noise(self, prediction: Array) -> Self {
        Self { frozen_at: Some(prediction), ..self }
    }

    /// On a reduced basis, refuses a night whose [frozen error](crate::Approximation) is above this.
    pub fn frozen_tolerance(self, tolerance: f64) -> Result<Self> {
        require(tolerance >= 0.0, "frozen_tolerance", tolerance, "zero or more")?;
        Ok(Self { frozen_tolerance: tolerance, ..self })
    }

    /// The night's term.
    pub fn compress(&self, night: &Night) -> Result<Term> {
        if night.time.is_some_and(|time| !time.is_finite()) {
            return Err(night.refuse("its time is not finite; give it as a number of nights"));
        }
        let term = match &*self.tier {
            Tier::Linear(linear) => linear.compress(self, night),
            Tier::Reduced(reduced) => reduced.compress(self, night),
        }?;
        if term.form.is_finite() && term.record.is_finite() {
            return Ok(term);
        }
        Err(night.refuse("its term is not finite; check the size of the data and of the noise"))
    }
}
