//! The `[checks]` section: what `run` works out besides the posterior.

use std::path::Path;

use rheplicant::{Grid, Key};
use rheplicant_infer::{Model, Posterior, Predictive};

use super::document::Item;
use crate::data::npy;
use crate::failure::{Failure, Result};

#[derive(Default)]
pub struct Checks {
    pub prior_sensitivity: bool,
    /// How many waterfalls to draw from the prior, and from the posterior.
    predictive: [usize; 2],
}

impl Checks {
    pub const FILES: [&str; 2] = ["prior_predictive.npy", "posterior_predictive.npy"];

    pub fn read(section: &Item, grid: &Grid) -> Result<Self> {
        section.keys(&["prior_sensitivity", "prior_predictive", "posterior_predictive"])?;
        let most = (1 << 28) / (grid.shape()[0] * grid.shape()[1]).max(1 << 8);
        let count = |item: &Item| {
            item.whole()
                .ok()
                .filter(|&count| count <= most)
                .ok_or_else(|| item.expected(&format!("a number of waterfalls, at most {most}")))
        };
        let [prior, posterior] =
            ["prior_predictive", "posterior_predictive"].map(|key| section.optional(key, count));
        let prior_sensitivity = section.optional("prior_sensitivity", Item::boolean)? == Some(true);
        Ok(Self { prior_sensitivity, predictive: [prior?.unwrap_or(0), posterior?.unwrap_or(0)] })
    }

    /// Writes each kind of noisy waterfall that is asked for, as draws by samples by channels.
    pub fn write_predictive(
        &self,
        folder: &Path,
        model: &Model,
        posterior: &Posterior,
        key: Key,
    ) -> Result<()> {
        for (kind, &count) in self.predictive.iter().enumerate().filter(|&(_, &count)| count > 0) {
            let draws = if kind == 0 {
                model.prior_predictive(key.child(0))
            } else {
                model.posterior_predictive(posterior, key.child(1))
            };
            let mut values = Vec::new();
            for draw in draws.map(Predictive::with_noise).map_err(Failure::new)?.take(count) {
                values.extend(draw.map_err(Failure::new)?.1.values());
            }
            npy::write(
                &folder.join(Self::FILES[kind]),
                &[&[count][..], &model.data().shape()].concat(),
                &values,
            )?;
        }
        Ok(())
    }
}
