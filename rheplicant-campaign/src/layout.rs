//! What an archive knows of the latents.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::form::describe;
use crate::{Column, Error, Result};

/// The columns of a campaign's terms, and what was integrated out of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The latents that hold for the whole campaign.
    pub globals: Vec<Column>,
    /// The latent that drifts from night to night, if there is one.
    pub linked: Vec<Column>,
    /// The per-night latents whose priors depend on globals. They stay in the terms.
    pub pooled: Vec<Column>,
    /// The other per-night latents, which compression integrates out.
    pub integrated: Vec<Nuisance>,
    /// For an input product that nights share, the globals that model its error.
    pub represents: BTreeMap<String, Vec<String>>,
}

/// A per-night latent with a fixed normal prior.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nuisance {
    /// Its name and shape.
    pub column: Column,
    /// The prior mean of each element.
    pub mean: Vec<f64>,
    /// The prior standard deviation of each element.
    pub sd: Vec<f64>,
}

impl Layout {
    /// The nuisances that terms carry, ahead of their other columns.
    pub(crate) fn carried(&self) -> Vec<Column> {
        [&self.linked[..], &self.pooled].concat()
    }

    /// All nuisances, in the order of compression.
    pub(crate) fn nuisances(&self) -> Vec<Column> {
        self.integrated.iter().map(|own| own.column.clone()).chain(self.carried()).collect()
    }

    /// Refuses a layout whose terms would mean something else.
    pub(crate) fn require_same(&self, other: &Self) -> Result<()> {
        let differ = |what: String, stored, found| Err(Error::OtherModel { what, stored, found });
        for (what, stored, found) in [
            ("the list of globals", self.globals.clone(), other.globals.clone()),
            ("the linked latent", self.linked.clone(), other.linked.clone()),
            ("the list of latents with hyperpriors", self.pooled.clone(), other.pooled.clone()),
            ("the list of nuisances", self.nuisances(), other.nuisances()),
        ] {
            if stored != found {
                return differ(what.into(), describe(&stored), describe(&found));
            }
        }
        // A formula may round otherwise on another machine.
        let is_near = |a: f64, b: f64| (a - b).abs() <= 1e-13 * a.abs();
        for (own, other) in self.integrated.iter().zip(&other.integrated) {
            let mut pairs = own.mean.iter().zip(&own.sd).zip(other.mean.iter().zip(&other.sd));
            let show = |(mean, sd)| format!("normal({mean}, {sd})");
            if let Some((a, b)) = pairs.find(|(a, b)| !is_near(*a.0, *b.0) || !is_near(*a.1, *b.1))
            {
                return differ(format!("the prior of `{}`", own.column.0), show(a), show(b));
            }
        }
        Ok(())
    }
}
