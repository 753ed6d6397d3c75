//! The settings of variational fits and ensembles, from `[fit]`.

use rheplicant_infer::{Ensemble, Guide, Start, Vi};

use super::update;
use crate::experiment::Item;
use crate::failure::Result;

/// `vi` with the changes in the table `name`.
pub fn vi(fit: &Item, name: &str, mut vi: Vi) -> Result<Vi> {
    update!(vi, fit, { draws: Item::whole });
    let Some(table) = fit.get(name) else { return Ok(vi) };
    let keys = ["guide", "rank", "steps", "rate", "particles", "polish", "members", "prior_weight"];
    table.keys(&keys[..if name == "vi" { 6 } else { 8 }])?;
    let guides = [
        ("point", Guide::Point),
        ("mean_field", Guide::MeanField),
        ("low_rank", Guide::LowRank(table.optional("rank", Item::whole)?.unwrap_or(4))),
        ("full_rank", Guide::FullRank),
    ];
    update!(vi, table, {
        guide: |item| item.choice(&guides),
        steps: Item::whole,
        rate: Item::number,
        particles: Item::whole,
        polish: Item::whole,
    });
    match table.get("rank").filter(|_| !matches!(vi.guide, Guide::LowRank(_))) {
        Some(rank) => {
            Err(rank.error("only guide = \"low_rank\" has a rank; set that, or remove this"))
        }
        None => Ok(vi),
    }
}

pub fn ensemble(fit: &Item, start: &Start) -> Result<Ensemble> {
    let mut ensemble = Ensemble::default();
    ensemble.each = vi(fit, "ensemble", ensemble.each)?;
    update!(ensemble.each, fit, { start: |_| Ok(start.clone()) });
    if let Some(table) = fit.get("ensemble") {
        update!(ensemble, table, { members: Item::whole, prior_weight: Item::number });
    }
    Ok(ensemble)
}
