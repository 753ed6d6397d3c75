//! The settings of annealed HMC, Langevin dynamics and INLA, from `[fit]`.

use rheplicant_fields::{Inla, Integration};
use rheplicant_infer::{Annealed, Langevin, Map};

use crate::experiment::document::Item;
use crate::experiment::engine::update;
use crate::failure::Result;

pub fn annealed(fit: &Item, map: &Map) -> Result<Annealed> {
    let mut annealed = Annealed { map: map.clone(), ..Annealed::default() };
    update!(annealed, fit, { draws: Item::whole, target_accept: Item::number, retries: Item::whole });
    if let Some(table) = fit.get("annealed") {
        table.keys(&["levels", "moves", "final_moves", "steps"])?;
        update!(annealed, table, {
            levels: Item::whole,
            moves: Item::whole,
            final_moves: Item::whole,
            steps: Item::whole,
        });
    }
    Ok(annealed)
}

pub fn langevin(fit: &Item, map: &Map) -> Result<Langevin> {
    let mut langevin = Langevin { map: map.clone(), ..Langevin::default() };
    update!(langevin, fit, { chains: Item::whole, draws: Item::whole, thin: Item::whole, warmup: Item::whole });
    if let Some(table) = fit.get("langevin") {
        table.keys(&["step", "temperature", "metropolis"])?;
        update!(langevin, table, { step: Item::number, temperature: Item::number, metropolis: Item::boolean });
    }
    Ok(langevin)
}

pub fn inla(fit: &Item) -> Result<Inla> {
    let mut inla = Inla::default();
    update!(inla, fit, { draws: Item::whole });
    if let Some(table) = fit.get("inla") {
        table.keys(&["integration", "step", "drop", "starts"])?;
        let rules = [
            ("auto", Integration::Auto),
            ("grid", Integration::Grid),
            ("composite", Integration::Composite),
            ("mode", Integration::Mode),
        ];
        update!(inla, table, {
            integration: |item| item.choice(&rules),
            step: Item::number,
            drop: Item::number,
            starts: Item::whole,
        });
    }
    Ok(inla)
}
