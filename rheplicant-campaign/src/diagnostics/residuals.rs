//! The residuals of all the nights together.

use indexmap::IndexMap;

use crate::error::require;
use crate::{Archive, Error, Record, Result};

/// The part of a shared error that no latent can imitate.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct CoherentMode {
    /// The mean of the nights' chi-squared.
    pub chi2_mean: f64,
    /// Their degrees of freedom, if all have the same.
    pub chi2_dof: Option<usize>,
    /// How far their sum is from what the noise gives, in standard deviations, if it has any freedom.
    pub chi2_z: Option<f64>,
    /// By template.
    pub templates: IndexMap<String, TemplateMode>,
}

/// The projections of one template over the nights. Each is a standard normal under the model.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct TemplateMode {
    /// Their mean.
    pub mean: f64,
    /// Their root mean square about it.
    pub scatter: f64,
    /// The mean, in its own standard deviations.
    pub z: f64,
}

impl Archive {
    /// Looks for an error that the nights share. They must have the same templates.
    pub fn coherent_mode(&self) -> Result<CoherentMode> {
        let (records, count) = (self.records(), self.entries().len() as f64);
        let first = records.clone().next().ok_or(Error::Empty)?;
        let names = |record: &Record| {
            record.projections.iter().map(|own| own.0.clone()).collect::<Vec<_>>()
        };
        if let Some(other) = records.clone().find(|record| names(record) != names(first)) {
            let problem = format!("its templates are not those of {}; leave one out", first.name());
            return Err(other.refuse(problem));
        }
        let chi2: f64 = records.clone().map(|record| record.residual_chi2).sum();
        let dof = records.clone().map(|record| record.residual_dof).sum::<usize>() as f64;
        let template = |(index, name): (usize, String)| {
            let each = || records.clone().map(|record| record.projections[index].1);
            let mean = each().sum::<f64>() / count;
            let scatter = (each().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
            (name, TemplateMode { mean, scatter, z: mean * count.sqrt() })
        };
        let is_common = records.clone().all(|record| record.residual_dof == first.residual_dof);
        Ok(CoherentMode {
            chi2_mean: chi2 / count,
            chi2_dof: is_common.then_some(first.residual_dof),
            chi2_z: (dof > 0.0).then(|| (chi2 - dof) / (2.0 * dof).sqrt()),
            templates: names(first).into_iter().enumerate().map(template).collect(),
        })
    }
}

/// How errors fall with the number of nights. It prints with its caveat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shrinkage {
    /// The slope of the log of the error on the log of that number.
    pub power: f64,
}

impl std::fmt::Display for Shrinkage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Errors fall as the nights to the power {:.3}. That is -1/2 by construction, whatever \
             the data hold, so it cannot show a systematic.",
            self.power
        )
    }
}

/// Fits one slope to the errors of several unknowns, given for campaigns of several sizes.
pub fn shrinkage_power(errors: &[(usize, Vec<f64>)]) -> Result<Shrinkage> {
    let is_varied = errors.iter().any(|row| row.0 != errors[0].0);
    require(is_varied, "the number of sizes", "under two", "two or more")?;
    let width = errors[0].1.len();
    for (nights, row) in errors {
        require(*nights > 0, "a number of nights", nights, "above zero")?;
        require(
            row.len() == width && width > 0,
            "a row's length",
            row.len(),
            "that of every other, and not zero",
        )?;
        row.iter()
            .try_for_each(|&sd| rheplicant::Error::require_positive("an error", sd).map(drop))?;
    }
    let centre = errors.iter().map(|row| (row.0 as f64).ln()).sum::<f64>() / errors.len() as f64;
    let (mut products, mut squares) = (0.0, 0.0);
    for (nights, row) in errors {
        let x = (*nights as f64).ln() - centre;
        products += x * row.iter().map(|sd| sd.ln()).sum::<f64>();
        squares += x * x * width as f64;
    }
    Ok(Shrinkage { power: products / squares })
}
