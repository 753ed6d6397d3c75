//! What is kept of a night.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Error, Form};

/// For each global, the least and greatest value of its elements at which a term can be trusted.
pub type Support = BTreeMap<String, [f64; 2]>;

/// A compressed night. It holds no part of the globals' prior.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    /// Where it came from, and what its residuals were.
    pub record: Record,
    /// The likelihood of any nuisances that are still to be integrated out, and then of the globals
    /// or of the coefficients of a reduced basis.
    pub form: Form,
    /// On a reduced basis, the likelihood before any nuisance was integrated out.
    pub joint: Option<Form>,
}

/// The facts about a compressed night.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The fingerprint of the recording.
    pub id: String,
    /// A name for people, such as that of the file.
    pub label: String,
    /// When it was taken, in nights.
    #[serde(deserialize_with = "Option::deserialize")]
    pub time: Option<f64>,
    /// The number of data that were not flagged.
    pub n_observed: usize,
    /// Which likelihood it is.
    pub estimator: Estimator,
    /// The fraction of the globals' prior in the term. A memory takes only `[0, 1]`.
    pub prior_share: [u32; 2],
    /// The chi-squared that no value of any latent can remove.
    pub residual_chi2: f64,
    /// Its degrees of freedom.
    pub residual_dof: usize,
    /// How much of each template is in those residuals, in standard deviations.
    pub projections: Vec<(String, f64)>,
    /// The fingerprint of each product that the night was reduced with.
    pub inputs: BTreeMap<String, String>,
    /// `None` if the term is exact.
    #[serde(deserialize_with = "Option::deserialize")]
    pub approximation: Option<Approximation>,
}

/// How a likelihood was defined. Terms that differ in this cannot be added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimator {
    /// Whether the log-determinant of the noise is kept.
    pub log_determinant: bool,
    /// `reference` if noise that depends on the prediction was frozen, and otherwise `none`.
    pub noise_frozen_at: String,
}

/// The errors of a term on a reduced basis. The probes are the reference point, and each global at
/// each end of its support.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approximation {
    /// The fingerprint of the basis.
    pub basis: String,
    /// Where the term can be trusted.
    pub support: Support,
    /// The gradient of the log-likelihood's error by the globals, at the reference point.
    pub truncation_gradient: Vec<f64>,
    /// The largest error of the log-likelihood at the probes. A larger basis lowers it.
    pub truncation_error: f64,
    /// The largest change that freezing the noise makes there. A narrower support lowers it.
    pub frozen_error: f64,
}

impl Record {
    /// Chi-squared per degree of freedom, if there are any.
    pub fn reduced_chi2(&self) -> Option<f64> {
        (self.residual_dof > 0).then(|| self.residual_chi2 / self.residual_dof as f64)
    }

    /// The label, or else the start of the fingerprint, in quotes.
    pub fn name(&self) -> String {
        name(&self.label, &self.id)
    }

    pub(crate) fn refuse(&self, problem: impl ToString) -> Error {
        Error::Night { night: self.name(), problem: problem.to_string() }
    }

    pub(crate) fn is_finite(&self) -> bool {
        let errors = self.approximation.iter().flat_map(|own| {
            let ends = own.support.values().flatten().chain(&own.truncation_gradient);
            ends.chain([&own.truncation_error, &own.frozen_error])
        });
        let projections = self.projections.iter().map(|projection| &projection.1);
        let mut all = errors.chain(projections).chain(&self.time).chain([&self.residual_chi2]);
        all.all(|value| value.is_finite())
    }
}

pub(crate) fn name(label: &str, id: &str) -> String {
    let text = if label.is_empty() { id.chars().take(12).collect() } else { label.to_owned() };
    format!("`{}`", text.replace(char::is_control, " "))
}
