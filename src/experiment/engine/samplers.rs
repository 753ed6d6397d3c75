//! The settings of the engines that need no gradient, from `[fit]`.

use rheplicant_infer::{Importance, Map, Metropolis, Moves, Proposal, Start};

use super::update;
use crate::experiment::Item;
use crate::failure::Result;

/// They share the sampling keys with NUTS, but have defaults of their own. Only a random walk reads
/// the covariance.
pub fn metropolis(fit: &Item, moves: Moves, start: &Start) -> Result<Metropolis> {
    let mut settings = Metropolis { start: start.clone(), ..Metropolis::new(moves) };
    update!(settings, fit, { chains: Item::whole, draws: Item::whole, thin: Item::whole, warmup: Item::whole });
    if let Some(table) = fit.optional("metropolis", |table| table.keys(&["covariance"]))? {
        let covariance = table.optional("covariance", Item::matrix)?;
        settings.covariance = covariance.filter(|_| moves == Moves::RandomWalk);
    }
    Ok(settings)
}

pub fn importance(fit: &Item, map: &Map) -> Result<Importance> {
    let peak = Proposal::Laplace(map.clone());
    let mut settings = Importance { proposal: peak.clone(), ..Importance::default() };
    update!(settings, fit, { draws: Item::whole });
    if let Some(table) = fit.optional("importance", |table| table.keys(&["proposal", "points"]))? {
        let proposals = [("laplace", peak), ("prior", Proposal::Prior)];
        update!(settings, table, { proposal: |item| item.choice(&proposals), points: Item::whole });
    }
    Ok(settings)
}
