//! What `[fit]` adds to the log density: the Jeffreys prior, and factors.

use rheplicant_infer::ModelBuilder;

use super::document::{Item, Value};
use crate::failure::Result;

pub fn declare(builder: ModelBuilder, fit: Option<&Item>) -> Result<ModelBuilder> {
    factors(jeffreys(builder, fit)?, fit)
}

/// `jeffreys` under `[fit]`: a list of latents, or a table that holds one.
fn jeffreys(builder: ModelBuilder, fit: Option<&Item>) -> Result<ModelBuilder> {
    let Some(item) = fit.and_then(|fit| fit.get("jeffreys")) else { return Ok(builder) };
    let Value::Table(_) = item.value else { return Ok(builder.jeffreys(item.texts()?, false)) };
    let allowed = item
        .keys(&["latents", "allow_inferred_noise"])?
        .optional("allow_inferred_noise", Item::boolean)?;
    Ok(builder.jeffreys(item.require("latents")?.texts()?, allowed == Some(true)))
}

/// `factors` under `[fit]`: a table of formulas to add to the log density, and of measurements.
fn factors(builder: ModelBuilder, fit: Option<&Item>) -> Result<ModelBuilder> {
    let Some(table) = fit.and_then(|fit| fit.get("factors")) else { return Ok(builder) };
    let add = |builder: ModelBuilder, (name, item): (&String, &Item)| {
        let Value::Table(_) = item.value else { return Ok(builder.factor(name, item.formula()?)) };
        let distribution = item.keys(&["values", "distribution"])?.require("distribution")?;
        let values = item
            .require("values")?
            .each()
            .iter()
            .map(|value| value.quantity(value.formula()?.dimension()));
        let values = values.collect::<Result<Vec<_>>>()?;
        Ok(builder.measure(name, values, distribution.blame(distribution.text()?.parse())?))
    };
    table.entries()?.iter().try_fold(builder, add)
}
