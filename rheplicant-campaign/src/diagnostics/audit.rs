//! One report on what a memory holds, and on whether its error bars can be believed.

use faer::Mat;
use indexmap::IndexMap;
use rheplicant_infer::Values;

use crate::error::require;
use crate::form::inverse_rows;
use crate::{DEPENDENT, Error, Estimator, Floor, Form, Memory, Result, add_scaled, dot};

/// What an [audit](Memory::audit) refuses. By default that is nothing.
#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The point to judge at. A global left out has its reference or starting value.
    pub at: Values,
    /// The largest bias from truncation, in standard deviations.
    pub bias_tolerance: Option<f64>,
    /// For some globals, a systematic uncertainty that their errors must stay above.
    pub floors: IndexMap<String, f64>,
    /// Input products whose errors are modelled. The globals that represent them may pass a floor.
    pub modelled: Vec<String>,
}

/// The facts about a memory.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Audit {
    /// The identity of each night.
    pub ids: Vec<String>,
    /// How many of them are on the reduced basis. The others are exact.
    pub reduced: usize,
    /// Their estimator.
    pub estimator: Option<Estimator>,
    /// The sum of their shares of the prior.
    pub prior_share: f64,
    /// The number of data behind them.
    pub n_observed: usize,
    /// The information on the globals, and then on the coefficients of any basis, in the rows that
    /// involve no nuisance.
    pub conditioning: Vec<Conditioning>,
    /// The fingerprint of the basis.
    pub basis: Option<String>,
    /// For each global, the largest bias of an element from truncation, in standard deviations. It
    /// grows as the square root of the nights.
    pub bias_ratios: IndexMap<String, f64>,
    /// The globals with an element that the nights say nothing of.
    pub unconstrained: Vec<String>,
    /// The report on each floor.
    pub floors: IndexMap<String, Floor>,
}

/// The range of an information matrix.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Conditioning {
    /// Its smallest eigenvalue.
    pub smallest_eigenvalue: f64,
    /// The largest over the smallest, which is infinite if the matrix is singular.
    pub condition_number: f64,
}

impl Conditioning {
    fn of(form: &Form) -> Result<Self> {
        let (dim, mut root) = (form.dim(), form.root.clone());
        if root.drop_dependent(dim, DEPENDENT) < dim {
            return Ok(Self { smallest_eigenvalue: 0.0, condition_number: f64::INFINITY });
        }
        // A largest singular value is accurate whatever the units of the columns.
        let largest = |rows: &[Vec<f64>]| {
            let values = Mat::from_fn(dim, dim, |i, j| rows[i][j]).singular_values();
            values
                .map(|values| values[0].powi(2))
                .map_err(|_| Error::NotFinite("a condition number"))
        };
        let [most, inverse] = [largest(root.rows())?, largest(&inverse_rows(&root, dim))?];
        Ok(Self { smallest_eigenvalue: inverse.recip(), condition_number: most * inverse })
    }
}

impl Memory {
    /// Reports on the memory, and refuses one that breaks the `limits`.
    pub fn audit(&self, limits: &Limits) -> Result<Audit> {
        let audit = self.survey(limits)?;
        self.breaches(&audit, limits).into_iter().next().map_or(Ok(audit), Err)
    }

    /// The report alone. [`breaches`](Self::breaches) then lists what an audit would refuse.
    pub fn survey(&self, limits: &Limits) -> Result<Audit> {
        let (archive, represents) = (self.archive(), &self.archive().layout().represents);
        let tolerance = limits.bias_tolerance.unwrap_or(0.0);
        require(tolerance >= 0.0, "bias_tolerance", tolerance, "zero or more")?;
        if let Some(product) = limits.modelled.iter().find(|&own| !represents.contains_key(own)) {
            return Err(rheplicant::Error::unknown(
                "represented product",
                product,
                represents.keys(),
            )
            .into());
        }
        let form = self.linearised(&self.complete(&limits.at)?)?;
        let approximations = archive.records().filter_map(|record| record.approximation.as_ref());
        let mut gradient = vec![0.0; form.dim()];
        approximations
            .clone()
            .for_each(|own| add_scaled(&mut gradient, 1.0, &own.truncation_gradient));
        let (rows, mut bias_ratios, mut unconstrained) =
            (pseudo_inverse(&form)?, IndexMap::new(), Vec::new());
        let mut pull = vec![0.0; form.dim()];
        rows.iter().zip(&gradient).for_each(|(row, &slope)| add_scaled(&mut pull, slope, row));
        for site in self.factorization().prior().sites() {
            let ratio = |row: &Vec<f64>| dot(row, &pull).abs() / dot(row, row).sqrt();
            let (free, held): (Vec<_>, Vec<_>) =
                rows[site.range.clone()].iter().partition(|row| dot(row, row) == 0.0);
            unconstrained.extend((!free.is_empty()).then(|| site.name.clone()));
            let worst = held.into_iter().map(ratio).map(f64::abs).max_by(f64::total_cmp);
            bias_ratios.extend(worst.map(|ratio| (site.name.clone(), ratio)));
        }
        let running = archive.running_parts().iter().filter(|form| form.dim() > 0);
        let share = |[top, bottom]: [u32; 2]| f64::from(top) / f64::from(bottom.max(1));
        Ok(Audit {
            ids: archive.records().map(|record| record.id.clone()).collect(),
            reduced: approximations.count(),
            estimator: archive.records().next().map(|record| record.estimator.clone()),
            prior_share: archive.records().map(|record| share(record.prior_share)).sum(),
            n_observed: archive.records().map(|record| record.n_observed).sum(),
            conditioning: running.map(Conditioning::of).collect::<Result<_>>()?,
            basis: archive.basis_facts().map(|facts| facts.0.into()),
            bias_ratios,
            unconstrained,
            floors: match limits.floors.is_empty() {
                true => IndexMap::new(),
                false => self.systematic_floor(&limits.floors, &limits.at)?,
            },
        })
    }

    /// Each way in which a report breaks the `limits`.
    pub fn breaches(&self, audit: &Audit, limits: &Limits) -> Vec<Error> {
        let biased = audit.bias_ratios.iter().filter_map(|(latent, &ratio)| {
            let tolerance = limits.bias_tolerance.filter(|&most| ratio.is_nan() || ratio > most)?;
            Some(Error::Biased { latent: latent.clone(), ratio, tolerance })
        });
        let represents = &self.archive().layout().represents;
        let modelled: Vec<_> =
            limits.modelled.iter().filter_map(|own| represents.get(own)).flatten().collect();
        let below =
            audit.floors.iter().filter(|(name, own)| own.below_floor && !modelled.contains(name));
        let below = below.map(|(latent, &Floor { sigma, floor, .. })| Error::BelowFloor {
            latent: latent.clone(),
            sigma,
            floor,
        });
        biased.chain(below).collect()
    }
}

/// Rows whose products with each other are the pseudo-inverse of the information. Its columns are
/// scaled first, so that their units do not decide its rank.
fn pseudo_inverse(form: &Form) -> Result<Vec<Vec<f64>>> {
    let dim = form.dim();
    let scales: Vec<_> = (0..dim)
        .map(|j| form.root.norm(j))
        .map(|norm| if norm > 0.0 { norm.recip() } else { 0.0 })
        .collect();
    let svd = Mat::from_fn(dim, dim, |i, j| form.root.rows()[i][j] * scales[j]).svd();
    let svd = svd.map_err(|_| Error::NotFinite("the Fisher information"))?;
    let entry = |i: usize, k: usize| {
        if svd.S()[k] > DEPENDENT * svd.S()[0] {
            scales[i] * svd.V()[(i, k)] / svd.S()[k]
        } else {
            0.0
        }
    };
    Ok((0..dim).map(|i| (0..dim).map(|k| entry(i, k)).collect()).collect())
}
