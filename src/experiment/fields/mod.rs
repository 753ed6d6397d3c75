//! The kinds of prior that are penalties, scores and Markov random fields, and their engines.

mod cells;
mod components;
mod engines;

pub use components::{component, pc};
pub use engines::{annealed, inla, langevin};

use rheplicant::{Array, Axis, Key};
use rheplicant_fields::{Penalty, Score, Weighting};
use rheplicant_infer::{Latent, Model};
use rheplicant_learn::{ScoreMatching, ScoreNetwork};

use super::document::{Item, Value};
use super::field_prior::Place;
use super::train;
use crate::data::read_array;
use crate::failure::Result;
use cells::{Cells, Scale};

#[derive(Clone, Copy)]
enum Kind {
    Matern,
    TotalVariation,
    Sparse,
    Entropy,
}

const PENALTIES: [(&str, Kind); 4] = [
    ("matern", Kind::Matern),
    ("tv", Kind::TotalVariation),
    ("sparse", Kind::Sparse),
    ("maxent", Kind::Entropy),
];

/// A penalty. If its weight is left to the data, it has a weight of 1 until [`calibrate`] runs.
pub fn penalty(prior: &Item, place: &Place) -> Result<Latent> {
    let kind = prior.require("kind")?.choice(&PENALTIES)?;
    let own: &[&str] = match kind {
        Kind::Matern => &["length", "order"],
        Kind::TotalVariation => &["eps"],
        Kind::Sparse => &["eps", "of"],
        Kind::Entropy => &["level"],
    };
    prior.keys(&[&["kind", "weight", "discrepancy", "mean"], own, &cells::KEYS].concat())?;
    let cells = Cells::read(prior, place)?;
    let mut penalty = match kind {
        Kind::Matern => {
            let (geometry, length) = cells.in_units_of(prior.require("length")?)?;
            let order = prior.optional("order", Item::whole)?.unwrap_or(1);
            prior.blame(Penalty::matern(&geometry, length, order))?
        }
        Kind::TotalVariation => Penalty::total_variation(&cells.geometry(Scale::Unit)?),
        Kind::Sparse => {
            let of = |item: &Item| item.choice(&[("field", false), ("laplacian", true)]);
            match prior.optional("of", of)? {
                Some(true) => Penalty::sparse_laplacian(&cells.geometry(Scale::Unit)?),
                _ => Penalty::sparse(&cells.geometry(Scale::Unit)?),
            }
        }
        Kind::Entropy => {
            let level =
                prior.optional("level", |level| level.quantity(place.unit_or_own(level)))?;
            prior
                .blame(Penalty::max_entropy(&cells.geometry(Scale::Unit)?, level.unwrap_or(0.01)))?
        }
    };
    if let Some(eps) = prior.get("eps") {
        penalty = eps.blame(penalty.eps(eps.quantity(place.unit_or_own(eps))?))?;
    }
    if let Some(mean) = prior.get("mean") {
        penalty = mean.blame(penalty.mean(place.profile(mean)?))?;
    }
    prior.nearest(&["weight"]).blame(penalty.weighted(weight(prior)?.1.unwrap_or(1.0)))
}

/// The rule for a penalty's weight, and the weight if it is given.
fn weight(prior: &Item) -> Result<(Weighting, Option<f64>)> {
    let morozov =
        Weighting::Discrepancy(prior.optional("discrepancy", Item::number)?.unwrap_or(1.0));
    let Some(item) = prior.get("weight") else { return Ok((morozov, None)) };
    if !item.text().is_ok_and(|text| text.chars().all(char::is_alphabetic)) {
        return Ok((morozov, Some(item.number()?)));
    }
    let rule = item.choice(&[("morozov", morozov), ("evidence", Weighting::Evidence)])?;
    match prior.get("discrepancy").filter(|_| rule == Weighting::Evidence) {
        Some(unused) => Err(unused.error("the evidence does not use this; remove it")),
        None => Ok((rule, None)),
    }
}

/// The prior of this latent, if it is a penalty.
fn penalty_of(latent: &Item) -> Option<&Item> {
    let is_penalty = |kind: &Item| kind.choice(&PENALTIES).is_ok();
    latent.get("prior").filter(|prior| prior.get("kind").is_some_and(is_penalty))
}

/// Refuses a latent that leaves its weight to the data, which a campaign does not keep.
pub fn require_weight(latent: &Item) -> Result<()> {
    match penalty_of(latent) {
        Some(prior) if weight(prior)?.1.is_none() => Err(prior.error(
            "a campaign cannot choose this prior's weight; give `weight` as a number, such as the one \
             that `run` finds for a night",
        )),
        _ => Ok(()),
    }
}

/// `model` with the weight that `[latents]` leaves to the data, and with warnings about the others.
pub fn calibrate(mut model: Model, section: &Item) -> Result<Model> {
    let mut penalties = Vec::new();
    for (name, item) in section.entries()? {
        if let Some(prior) = penalty_of(item) {
            penalties.push((name, prior, weight(prior)?));
        }
    }
    penalties.sort_by_key(|(_, _, (_, given))| given.is_some());
    if let Some((_, second, (_, None))) = penalties.get(1) {
        return Err(
            second.error("the data can choose only one prior's weight; give this one a `weight`")
        );
    }
    for (name, prior, (rule, given)) in penalties {
        model = prior.blame(match given {
            Some(_) => rule.review(&model, name),
            None => rule.calibrate(&model, name).map(|calibrated| calibrated.model),
        })?;
    }
    Ok(model)
}

/// A score from a file of weights, or learnt here from a file of examples.
pub fn score(prior: &Item, place: &Place) -> Result<Latent> {
    let shape = place.field_shape(prior)?;
    let network = match prior.get("weights") {
        Some(weights) => {
            prior.keys(&["kind", "weights"])?;
            weights.blame(ScoreNetwork::load(weights.file()?))?
        }
        None => {
            prior.keys(&["kind", "weights", "examples", "network", "steps", "rate", "batch"])?;
            let missing =
                || prior.error("give a file of `examples` to learn from, or of `weights`");
            let item = prior.get("examples").ok_or_else(missing)?;
            let (examples, cells) = (read_array(&item.file()?, None, None)?, shape[0] * shape[1]);
            if examples.shape()[1] != cells {
                let found = examples.shape()[1];
                return Err(item
                    .expected(&format!("a row of {cells} values for each example, not {found}")));
            }
            let usual = ScoreMatching::default();
            let matching = ScoreMatching {
                architecture: train::architecture(prior, usual.architecture)?,
                training: train::training(prior, usual.training)?,
                ..usual
            };
            // The prior belongs to the model, and so must not change with the run's seed.
            prior.blame(matching.fit(&examples, Key::new(0)))?.best
        }
    };
    prior.blame(Score::learned(network, shape)).map(Latent::from)
}

impl Place<'_> {
    fn field_shape(&self, prior: &Item) -> Result<[usize; 2]> {
        let shape = self.shape.filter(|&shape| shape != [1, 1]).ok_or_else(|| {
            prior.error(
                "this prior is for a field, and the latent is one number; give it a `size`, or let \
                 the twin's parameter vary, as \"1 + 0*t\" does",
            )
        })?;
        prior.blame(rheplicant::Grid::check_size(shape)).map(|()| shape)
    }

    /// The latent's unit if that is known, and otherwise whichever `item` has.
    fn unit_or_own(&self, item: &Item) -> Option<rheplicant::Dimension> {
        self.unit.unwrap_or_else(|| item.each().first()?.formula().ok()?.dimension())
    }

    /// Values in the latent's unit, from a number, a formula in the grid, a list or a file.
    fn profile(&self, item: &Item) -> Result<Array> {
        let is_column = matches!(self.shape, Some([_, 1]));
        let axis = if is_column { Axis::Time } else { Axis::Freq };
        item.blame(item.values(self.grid, self.unit_or_own(item), axis)?.to_array())
    }

    /// As `profile`, or a formula that may read other latents.
    fn argument(&self, item: &Item) -> Result<rheplicant::Expr> {
        match item.value {
            Value::List(_) | Value::Table(_) => Ok(self.profile(item)?.into()),
            _ => item.formula_in(self.unit_or_own(item)),
        }
    }
}
