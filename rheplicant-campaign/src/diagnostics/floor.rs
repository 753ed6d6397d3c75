//! Error bars against the systematic floors that a user declares.

use faer::{Mat, Side};
use indexmap::IndexMap;
use rheplicant_infer::{Root, Site, Values};

use crate::form::{flatten, inverse_rows};
use crate::{Error, Memory, Result, dot};

/// The smallest error of a global, beside a calibration uncertainty that no number of nights removes.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Floor {
    /// The error of its best-measured combination of elements.
    pub sigma: f64,
    /// That combination, with its largest element positive.
    pub direction: Vec<f64>,
    /// The declared uncertainty.
    pub floor: f64,
    /// Whether the error is not above it, or is not a number.
    pub below_floor: bool,
    /// The number of such nights at which the two meet.
    pub crossing_night: f64,
}

impl Memory {
    /// The prior of the globals, to second order about `at`, as rows. Where it curves upwards it is
    /// taken to be flat.
    pub(super) fn prior_rows(&self, at: &Values) -> Result<Root> {
        let (prior, columns) = (self.factorization().prior(), &self.archive().layout().globals);
        let (centre, standard) = (flatten(columns, at)?, prior.to_standard(at)?);
        let gradient = |point: &[f64]| {
            let at = prior.sites().iter().map(|site| (site.name.clone(), site.array(point)));
            flatten(columns, &prior.density(&at.collect())?.gradient)
        };
        // A small step in the standard coordinates stays inside the prior, whatever its units.
        let nearby: Vec<_> = standard.iter().map(|u| u + 1e-4).collect();
        let (nearby, dim) = (flatten(columns, &prior.to_physical(&nearby)?)?, centre.len());
        let mut curvature = Mat::<f64>::zeros(dim, dim);
        for j in 0..dim {
            let step = (nearby[j] - centre[j]).abs().max(1e-12 * centre[j].abs()).max(1e-150);
            let [mut ahead, mut behind] = [centre.clone(), centre.clone()];
            (ahead[j], behind[j]) = (centre[j] + step, centre[j] - step);
            let (span, ahead, behind) =
                (ahead[j] - behind[j], gradient(&ahead)?, gradient(&behind)?);
            (0..dim).for_each(|i| curvature[(i, j)] = (behind[i] - ahead[i]) / span);
        }
        let unit = |i: usize| {
            Some(curvature[(i, i)].abs().sqrt()).filter(|&unit| unit > 0.0).unwrap_or(1.0)
        };
        let scaled = Mat::from_fn(dim, dim, |i, j| curvature[(i, j)] / (unit(i) * unit(j)));
        let eigen = scaled
            .self_adjoint_eigen(Side::Lower)
            .map_err(|_| Error::NotFinite("the prior's curvature"))?;
        let (slope, mut rows) = (gradient(&centre)?, Vec::new());
        for (vector, &value) in eigen.U().col_iter().zip(eigen.S().column_vector().iter()) {
            if value > 1e-12 {
                let mut row: Vec<_> =
                    (0..dim).map(|i| value.sqrt() * vector[i] * unit(i)).collect();
                let pull: f64 = (0..dim).map(|i| vector[i] * slope[i] / unit(i)).sum();
                row.push(dot(&row, &centre) + pull / value.sqrt());
                rows.push(row);
            }
        }
        let mut root = Root::zero(dim + 1);
        root.absorb(rows.len(), |i, j| rows[i][j]);
        Ok(root)
    }

    /// Compares globals with their `floors`. `at` is as for [`held_out`](Self::held_out).
    pub fn systematic_floor(
        &self,
        floors: &IndexMap<String, f64>,
        at: &Values,
    ) -> Result<IndexMap<String, Floor>> {
        let (nights, at) = (self.archive().entries().len() as f64, self.complete(at)?);
        if nights == 0.0 {
            return Err(Error::Empty);
        }
        let (mut root, prior) = (self.linearised(&at)?.root, self.prior_rows(&at)?);
        root.absorb(prior.dim(), |i, j| prior.rows()[i][j]);
        let dim = root.dim() - 1;
        let is_proper = root.drop_dependent(dim, crate::DEPENDENT) == dim;
        let (inverse, sites) = (inverse_rows(&root, dim), self.factorization().prior().sites());
        let compare = |(name, &floor): (&String, &f64)| {
            let unknown =
                || rheplicant::Error::unknown("global", name, sites.iter().map(|site| &site.name));
            let Site { range, .. } =
                sites.iter().find(|site| site.name == *name).ok_or_else(unknown)?;
            rheplicant::Error::require_positive(&format!("the floor of `{name}`"), floor)?;
            // The singular values of these rows keep the digits that a covariance would lose.
            let rows = Mat::from_fn(range.len(), dim, |i, j| inverse[range.start + i][j]);
            let (sigma, mut direction) = match rows.thin_svd().ok().filter(|_| is_proper) {
                Some(svd) => (
                    svd.S()[range.len() - 1],
                    svd.U().col(range.len() - 1).iter().copied().collect(),
                ),
                None => (f64::NAN, vec![f64::NAN; range.len()]),
            };
            let largest =
                direction.iter().copied().max_by(|a: &f64, b| a.abs().total_cmp(&b.abs()));
            direction.iter_mut().for_each(|value| *value *= largest.map_or(1.0, f64::signum));
            let (below_floor, crossing_night) =
                (sigma.is_nan() || sigma <= floor, (nights * (sigma / floor).powi(2)).ceil());
            Ok((name.clone(), Floor { sigma, direction, floor, below_floor, crossing_night }))
        };
        floors.iter().map(compare).collect()
    }
}
