//! Posteriors that come as weighted points.

use rheplicant::slices::shuffle;
use rheplicant::{Array, Key};

use super::{Posterior, check_draws};
use crate::error::require;
use crate::latent::dimension;
use crate::{Result, Site};

/// The points from which a posterior's draws were resampled.
#[derive(Clone, Debug)]
pub struct Weighted {
    /// A row of physical values for each point.
    pub points: Array,
    /// Their weights, which sum to 1.
    pub weights: Vec<f64>,
    /// Kish's effective number of draws.
    pub ess: f64,
}

impl Weighted {
    pub(super) fn new(points: Array, weights: Vec<f64>) -> Self {
        let ess = weights.iter().map(|weight| weight * weight).sum::<f64>().recip();
        Self { points, weights, ess }
    }
}

impl Posterior {
    /// `draws` draws of equal weight from the rows of `points`, by systematic resampling, shuffled.
    /// The weights need not be normalised, and minus infinity or NaN gives a point none.
    pub fn from_weighted(
        engine: &str,
        sites: &[Site],
        points: Array,
        log_weights: &[f64],
        draws: usize,
        key: Key,
    ) -> Result<Self> {
        let [rows, columns] = points.shape();
        check_draws(1, draws, columns)?;
        let fits = rows == log_weights.len() && columns == dimension(sites) && columns > 0;
        let expected = "a row for each weight, with a column for each element";
        require(fits, "the array of points", format!("{rows} x {columns}"), expected)?;
        let most = log_weights.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        require(most.is_finite(), "the largest log weight", most, "finite")?;
        let mut weights: Vec<_> =
            log_weights.iter().map(|log| (log - most).exp().max(0.0)).collect();
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);

        let (mut stream, mut chosen) = (key.stream(), Vec::with_capacity(draws));
        let mut reached = stream.uniform();
        for (row, weight) in weights.iter().enumerate() {
            reached += weight * draws as f64;
            chosen.resize((reached as usize).min(draws), row);
        }
        // Rounding can leave the total just short.
        let heaviest = log_weights.iter().position(|&log| log == most).unwrap_or(0);
        chosen.resize(draws, heaviest);
        shuffle(&mut chosen, &mut stream);
        let values = chosen.iter().flat_map(|&row| points.row_values(row)).copied().collect();

        let best = points.row_values(heaviest).to_vec();
        let weighted = Some(Weighted::new(points, weights));
        Ok(Self { best, weighted, ..Self::independent(engine, sites, 1, values) })
    }

    /// Notes that `count` points got no weight because their likelihood was NaN.
    pub(crate) fn note_undefined(&mut self, count: u64) {
        self.notes.extend((count > 0).then(|| {
            format!("The likelihood was NaN at {count} points, and was taken as zero there.")
        }));
    }
}
