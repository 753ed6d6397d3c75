//! The settings of the optimiser and of the Gaussian at its peak, from `[fit]`.

use rheplicant_infer::{Laplace, Map, Polish};

use super::update;
use crate::experiment::Item;
use crate::failure::Result;

pub fn map(table: &Item) -> Result<Map> {
    let own = ["starts", "polish", "max_steps", "tolerance", "jacobian", "rate", "steps"];
    table.keys(&[&own[..], &["population", "generations", "crossover", "spread"]].concat())?;
    let polishes = [
        ("gauss_newton", Polish::GaussNewton),
        ("lbfgs", Polish::Lbfgs),
        ("evolution", Polish::Evolution),
    ];
    let mut map = Map::default();
    update!(map, table, {
        starts: |item| item.whole().map(Some),
        polish: |item| item.choice(&polishes),
        max_steps: Item::whole,
        tolerance: Item::number,
        jacobian: Item::boolean,
    });
    update!(map.descent, table, { rate: Item::number, steps: Item::whole });
    update!(map.evolution, table, {
        population: |item| item.whole().map(Some),
        generations: Item::whole,
        crossover: Item::number,
        spread: Item::number,
    });
    Ok(map)
}

pub fn laplace(fit: &Item, map: &Map) -> Result<Laplace> {
    let mut laplace = Laplace { map: map.clone(), ..Laplace::default() };
    update!(laplace, fit, { draws: Item::whole });
    if let Some(table) = fit.get("laplace") {
        table.keys(&["exact_hessian", "verify", "jacobian"])?;
        update!(laplace, table, {
            exact_hessian: |item| item.boolean().map(Some),
            verify: Item::boolean,
            jacobian: Item::boolean,
        });
    }
    Ok(laplace)
}
