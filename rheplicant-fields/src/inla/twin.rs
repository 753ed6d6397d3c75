//! INLA as an engine. A twin's linear latents are integrated out exactly, and the few others are its
//! hyperparameters.

use rheplicant_infer::{Cg, Driver, Engine, Posterior, Site, Target};

use super::Inla;
use super::system::MAX_HYPERS;
use crate::error::require;
use crate::{Error, Result};

impl Inla {
    fn fit_twin(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        let model = target.require_model("inla")?;
        let (linear, start) = (model.conjugate_latents()?, target.start());
        let block = model.linear_block(&linear)?;
        let is_linear = |site: &&Site| linear.contains(&&*site.name);
        let (sites, others): (Vec<_>, Vec<_>) = model.sites().iter().partition(is_linear);
        let [own, others] = [sites, others]
            .map(|sites| sites.into_iter().flat_map(|site| site.range.clone()).collect::<Vec<_>>());
        let solve = |hypers: &[f64]| -> Result<_> {
            let mut point = start.clone();
            others.iter().zip(hypers).for_each(|(&at, step)| point[at] += step);
            let at = model.to_physical(&point)?;
            Ok((block.solve(&at, &Cg::default())?, at))
        };
        let density = |hypers: &[f64]| {
            let latents =
                linear.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
            let too_large = rheplicant_infer::Error::TooLarge { task: "INLA", latents };
            Ok(solve(hypers)?.0.log_marginal()?.ok_or(too_large)?)
        };
        density(&vec![0.0; others.len()])?;
        let peak = self.peak(&density, others.len(), &driver.child(0))?;
        let (best, mut at) = solve(&peak)?;
        at.extend(best.mean()?);
        let design = self.design(&density, peak, driver)?;
        let posterior = design.posterior(
            model.sites(),
            self.draws,
            &driver.child(1),
            |hypers, count, key| {
                let (gaussian, at) = solve(hypers)?;
                let one: Vec<_> = at.values().flat_map(|value| value.values()).copied().collect();
                let (draws, mut all) = (gaussian.draws(count, key)?, one.repeat(count));
                for (index, row) in all.chunks_mut(one.len()).enumerate() {
                    own.iter().zip(draws.row_values(index)).for_each(|(&at, &x)| row[at] = x);
                }
                Ok(all)
            },
        )?;
        Ok(posterior.assess_at(model, &at)?)
    }
}

impl Engine for Inla {
    fn check(&self, target: &dyn Target) -> rheplicant_infer::Result<()> {
        let model = target.require_model("inla")?;
        self.check_settings()?;
        Posterior::check_size(self.draws, target.dim())?;
        target.check_posterior()?;
        let linear = model.conjugate_latents()?;
        let name = "the number of latents that are linear with Gaussian priors";
        require(!linear.is_empty(), name, 0, "at least 1 for INLA; use the engine `auto`")?;
        let others = model.sites().iter().filter(|site| !linear.contains(&&*site.name));
        let count: usize = others.map(|site| site.range.len()).sum();
        let name = "the number of unknowns that are not linear with Gaussian priors";
        let expected = format!("at most {MAX_HYPERS} for INLA; use the engine `auto`");
        Ok(require(count <= MAX_HYPERS, name, count, expected)?)
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> rheplicant_infer::Result<Posterior> {
        self.check(target)?;
        self.fit_twin(target, driver).map_err(|error| match error {
            Error::Model(error) => error,
            other => rheplicant_infer::Error::Engine(other.to_string()),
        })
    }
}
