//! What both tiers do: one QR of the night, and then small algebra on its triangle.

use rheplicant_infer::{Design, Measured, Root};

use crate::form::{append_prior, log_integral};
use crate::{Column, DEPENDENT, Estimator, Form, Layout, Night, Record, Result, SQRT_EPSILON};

/// A night in the coordinates of its own columns: the unknowns, the data less the offset, the
/// templates, and any others.
pub(super) struct Summary<'a> {
    night: &'a Night,
    measured: &'a Measured,
    pub root: Root,
    /// The number of unknowns, which is also the column of the data.
    pub target: usize,
}

impl<'a> Summary<'a> {
    /// `measured` is the night with its noise frozen. The unknowns are those of `design` and then of
    /// `matrices`.
    pub fn new(
        night: &'a Night,
        measured: &'a Measured,
        design: Option<&Design>,
        matrices: &[&[f64]],
        offset: Option<&[f64]>,
        others: &[&[f64]],
    ) -> Result<Self> {
        let (cells, mut columns) = (measured.data().values().len(), matrices.to_vec());
        let residual = offset.map(|offset| measured.less(offset));
        columns.push(residual.as_deref().unwrap_or(measured.data().values()));
        for (name, pattern) in &night.templates {
            let (found, cells) = (pattern.values().len(), measured.weights().values());
            let is_usable = |(value, &weight): (&f64, &f64)| weight == 0.0 || value.is_finite();
            if found != cells.len() || !pattern.values().iter().zip(cells).all(is_usable) {
                return Err(night.refuse(format!(
                    "the template `{name}` must have a value for each of the {} cells, and be \
                     finite where they are not flagged",
                    cells.len()
                )));
            }
            columns.push(pattern.values());
        }
        columns.extend(others);
        let root = measured.root(design, &columns)?;
        if !root.is_finite() {
            return Err(night.refuse(
                "the design or the offset is not finite, or a datum is too large, in a cell that \
                 is not flagged; flag it",
            ));
        }
        let given = matrices.iter().map(|matrix| matrix.len() / cells).sum::<usize>();
        Ok(Self { night, measured, root, target: design.map_or(0, Design::dim) + given })
    }

    /// The facts about the night, and the least-squares solution.
    pub fn record(&self) -> (Record, Vec<f64>) {
        let (night, target) = (self.night, self.target);
        let mut root = self.root.block(0..target + 1 + night.templates.len());
        let rank = root.drop_dependent(target, DEPENDENT);
        let (left, n_observed) = (root.block(target..root.dim()), self.measured.count());
        let residual_dof = n_observed.saturating_sub(rank);
        let residual = if residual_dof == 0 { 0.0 } else { left.rows()[0][0] };
        let project = |(name, k): (&String, usize)| {
            let is_outside = left.norm(k) > SQRT_EPSILON * root.norm(target + k);
            let overlap = residual * left.rows()[0][k];
            (name.clone(), if is_outside { overlap / left.norm(k) } else { 0.0 })
        };
        let record = Record {
            id: night.identity(),
            label: night.label.clone(),
            time: night.time,
            n_observed,
            estimator: Estimator {
                log_determinant: self.measured.normaliser().is_some(),
                noise_frozen_at: if night.measured.varies() { "reference" } else { "none" }.into(),
            },
            prior_share: [0, 1],
            residual_chi2: residual * residual,
            residual_dof,
            projections: night.templates.keys().zip(1..).map(project).collect(),
            inputs: night.inputs.clone(),
            approximation: None,
        };
        let mut solution: Vec<_> = root.rows()[..target].iter().map(|row| row[target]).collect();
        root.solve(&mut solution);
        (record, solution)
    }

    /// The likelihood of all the unknowns, which are `columns`.
    pub fn joint(&self, columns: Vec<Column>) -> Form {
        let constant = self.measured.normaliser().unwrap_or(0.0);
        Form::of_root(columns, self.root.block(0..self.target + 1), constant)
    }

    /// Integrates out the nuisances with fixed priors, which come first. The rest are `columns`.
    pub fn integrate(&mut self, layout: &Layout, columns: Vec<Column>) -> Form {
        let (mut constant, mut count) = (self.measured.normaliser().unwrap_or(0.0), 0);
        for own in &layout.integrated {
            constant += append_prior(&mut self.root, count, self.target, &own.mean, &own.sd);
            count += own.sd.len();
        }
        constant += log_integral(&self.root, count);
        Form::of_root(columns, self.root.block(count..self.target + 1), constant)
    }
}
