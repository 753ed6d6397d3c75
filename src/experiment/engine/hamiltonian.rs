//! The settings of NUTS and HMC, from `[fit]`.

use rheplicant_infer::{Hmc, Length, Map, Metric, Nuts, Start};

use super::update;
use crate::experiment::Item;
use crate::failure::Result;

pub fn nuts(fit: &Item, map: &Map) -> Result<Nuts> {
    let metrics = [
        ("auto", Metric::Auto),
        ("diagonal", Metric::Diagonal),
        ("dense", Metric::Dense),
        ("low_rank", Metric::LowRank),
        ("fixed", Metric::Fixed),
    ];
    let peak = Start::Map(Map { jacobian: true, ..map.clone() });
    let starts = [
        ("map", peak.clone()),
        ("declared", Start::Declared),
        ("median", Start::Median),
        ("prior", Start::Prior),
        ("uniform", Start::Uniform),
    ];
    let mut nuts = Nuts { start: peak, ..Nuts::default() };
    update!(nuts, fit, {
        chains: Item::whole,
        draws: Item::whole,
        thin: Item::whole,
        warmup: |item| item.whole().map(Some),
        target_accept: Item::number,
        max_depth: Item::whole,
        metric: |item| item.choice(&metrics),
        start: |item| item.choice(&starts),
    });
    Ok(nuts)
}

/// It shares the sampling keys with NUTS, but has its own default number of chains.
pub fn hmc(fit: &Item, nuts: &Nuts) -> Result<Hmc> {
    let Nuts { draws, thin, warmup, target_accept, metric, start, .. } = nuts.clone();
    let mut hmc = Hmc { draws, thin, warmup, target_accept, metric, start, ..Hmc::default() };
    update!(hmc, fit, { chains: Item::whole });
    let Some(table) = fit.get("hmc") else { return Ok(hmc) };
    table.keys(&["steps", "length", "jitter"])?;
    update!(hmc, table, {
        jitter: Item::boolean,
        length: |item| match item.text() {
            Ok(_) => item.choice(&[("auto", Length::Auto), ("chees", Length::Chees)]),
            Err(_) => item.number().map(Length::Time),
        },
    });
    match (table.get("steps"), table.get("length")) {
        (Some(steps), Some(_)) => Err(steps.error("give either `steps` or `length`; remove one")),
        (Some(steps), None) => Ok(Hmc { length: Length::Steps(steps.whole()?), ..hmc }),
        (None, _) => Ok(hmc),
    }
}
