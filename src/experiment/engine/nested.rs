//! The settings of nested sampling, from `[fit.nested]`.

use rheplicant_infer::{Dynamic, Nested, Posterior, Replacement, Stop};

use super::update;
use crate::experiment::Item;
use crate::failure::Result;

type Rule = fn(&Item) -> Result<Stop>;

const RULES: [(&str, Rule); 12] = [
    ("remaining", |item| item.number().map(Stop::Remaining)),
    ("live_fraction", |item| item.number().map(Stop::LiveFraction)),
    ("evidence_error", |item| item.number().map(Stop::EvidenceError)),
    ("ess", |item| item.number().map(Stop::Ess)),
    ("contour", |item| item.number().map(Stop::Contour)),
    ("spread", |item| item.number().map(Stop::Spread)),
    ("relative_spread", |item| item.number().map(Stop::RelativeSpread)),
    ("peak_fraction", |item| item.number().map(Stop::PeakFraction)),
    ("iterations", |item| item.whole().map(Stop::Iterations)),
    ("samples", |item| item.whole().map(Stop::Samples)),
    ("evaluations", |item| item.whole().map(Stop::Evaluations)),
    ("efficiency", |item| item.number().map(Stop::Efficiency)),
];

pub fn settings(table: &Item) -> Result<Nested> {
    table.keys(&[
        "live",
        "batch",
        "replacement",
        "slice_steps",
        "periodic",
        "stop",
        "dynamic",
        "collapse",
        "warm",
    ])?;
    let kinds = [
        ("auto", Replacement::Auto),
        ("region", Replacement::Region),
        ("slice", Replacement::Slice),
    ];
    let mut nested = Nested::default();
    update!(nested, table, {
        live: |item| item.whole().map(Some),
        batch: |item| item.whole().map(Some),
        replacement: |item| item.choice(&kinds),
        slice_steps: |item| item.whole().map(Some),
        periodic: |item| Ok(item.texts()?.into_iter().map(String::from).collect()),
        stop: rules,
        dynamic: dynamic,
        collapse: Item::boolean,
        warm: |item| Ok(Some((&item.blame(Posterior::read_netcdf(item.file()?))?).into())),
    });
    Ok(nested)
}

/// The default rule stays, since a budget alone would run on long past the peak.
fn rules(table: &Item) -> Result<Vec<Stop>> {
    table.keys(&RULES.map(|rule| rule.0))?;
    let given = RULES.iter().filter_map(|(name, read)| table.get(name).map(read));
    let mut rules = given.collect::<Result<Vec<_>>>()?;
    if table.get("remaining").is_none() {
        rules.extend(Nested::default().stop);
    }
    Ok(rules)
}

fn dynamic(item: &Item) -> Result<Option<Dynamic>> {
    let mut goal = Dynamic::default();
    if let Ok(wanted) = item.boolean() {
        return Ok(wanted.then_some(goal));
    }
    item.keys(&["ess", "evidence_error", "batch"])?;
    update!(goal, item, {
        ess: Item::number,
        evidence_error: |item| item.number().map(Some),
        batch: Item::whole,
    });
    Ok(Some(goal))
}
