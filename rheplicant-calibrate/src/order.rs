//! The evidence for every smaller number of terms, from one fit with many.
//!
//! A smaller model is the large one with some coefficients at zero. Their evidences are in the ratio
//! of the posterior to the prior there (Savage and Dickey), which is exact for a linear model.

use faer::{Mat, Side};

use crate::Terms;
use crate::equation::PRIOR_SD;
use crate::solve::Pass;

/// Each choice with its log evidence, best first.
pub fn evidences(full: &Pass) -> Vec<(Terms, f64)> {
    let Terms { scale, waves } = full.terms;
    let choices =
        (1..=scale).flat_map(|scale| (1..=waves).map(move |waves| Terms { scale, waves }));
    let mut found: Vec<_> = choices
        .filter_map(|terms| Some((terms, full.log_evidence + log_ratio(full, terms)?)))
        .collect();
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found
}

fn log_ratio(full: &Pass, terms: Terms) -> Option<f64> {
    let spectra = full.terms.ranges().into_iter().zip(terms.ranges()).zip(PRIOR_SD);
    let dropped: Vec<_> = spectra
        .flat_map(|((all, kept), sd)| all.skip(kept.len()).map(move |at| (at, sd)))
        .collect();
    let count = dropped.len();
    let covariance =
        Mat::from_fn(count, count, |i, j| full.covariance[(dropped[i].0, dropped[j].0)]);
    let factor = covariance.llt(Side::Lower).ok()?;
    let mut pulls = Mat::from_fn(count, 1, |i, _| full.mean[dropped[i].0]);
    factor.L().solve_lower_triangular_in_place(pulls.as_mut());
    let narrowing = dropped.iter().enumerate().map(|(i, (_, sd))| (sd / factor.L()[(i, i)]).ln());
    Some(narrowing.sum::<f64>() - 0.5 * pulls.squared_norm_l2())
}
