//! Gaussian Markov random fields, and penalised-complexity priors on their hyperparameters.

use rheplicant::Shape;
use rheplicant_fields::{Component, Pc, Sparse};
use rheplicant_infer::Latent;

use super::cells::{self, Cells, Scale};
use crate::data::read_array;
use crate::experiment::document::Item;
use crate::experiment::field_prior::Place;
use crate::failure::Result;

/// Each kind, with its own keys.
const COMPONENTS: [(&str, &[&str]); 11] = [
    ("iid", &[]),
    ("ar1", &["rho"]),
    ("rw1", &[]),
    ("rw2", &[]),
    ("besag", &[]),
    ("bym2", &["mixing"]),
    ("car", &["rho"]),
    ("leroux", &["mixing"]),
    ("spde", &["range", "order"]),
    ("precision", &["file"]),
    ("kronecker", &["rows", "columns"]),
];

pub fn component(prior: &Item, place: &Place) -> Result<Latent> {
    let component = unit(prior, place, &["sd", "mean"])?.sd(place.argument(prior.require("sd")?)?);
    Ok(component
        .mean(prior.optional("mean", |mean| place.argument(mean))?.unwrap_or(0.0.into()))
        .into())
}

/// The component at an sd of 1. Its table may also have the keys `more`.
fn unit(prior: &Item, place: &Place, more: &[&str]) -> Result<Component> {
    let (kind, own) = prior.require("kind")?.choice(&COMPONENTS.map(|entry| (entry.0, entry)))?;
    let has_geometry = !["iid", "ar1", "precision", "kronecker"].contains(&kind);
    let geometry_keys = &cells::KEYS[..if has_geometry { 2 } else { 0 }];
    prior.keys(&[&["kind"], own, more, geometry_keys].concat())?;
    let cells = Cells::read(prior, place)?;
    let shape @ [rows, columns] = cells.shape;
    let (geometry, parameter) =
        (|| cells.geometry(Scale::Unit), || prior.require(own[0])?.formula_in(None));
    let part = |key: &str, shape: Shape| {
        unit(prior.require(key)?, &Place { shape: Some(shape), ..*place }, &[])
    };
    let made = match kind {
        "iid" => Component::iid(rows * columns),
        "ar1" if shape.contains(&1) => Component::ar1(rows * columns, parameter()?),
        "ar1" => {
            return Err(prior.error("`ar1` lies along one axis; for two, use kind = \"kronecker\""));
        }
        "rw1" | "besag" => Component::besag(&geometry()?),
        "rw2" => Component::random_walk(&geometry()?, 2),
        "bym2" => Component::bym2(&geometry()?, parameter()?),
        "car" => Component::car(&geometry()?, parameter()?),
        "leroux" => Component::leroux(&geometry()?, parameter()?),
        "spde" => {
            let (range, order) = (prior.require("range")?, prior.optional("order", Item::whole)?);
            let (geometry, range) = match cells.unit() {
                Some(unit) => (cells.geometry(Scale::Each([1.0; 2]))?, range.formula_in(unit)?),
                None => (cells.in_units_of(range)?.0, 1.0.into()),
            };
            Component::matern(&geometry, order.unwrap_or(2), range)
        }
        "precision" => {
            let matrix = read_array(&prior.require("file")?.file()?, None, None)?;
            Sparse::from_dense(&matrix).and_then(Component::precision)
        }
        _ if shape.contains(&1) => return Err(prior.error("this needs a latent with two axes")),
        _ => part("rows", [rows, 1])?.times(part("columns", [1, columns])?),
    };
    prior.blame(made.and_then(|component| component.shaped(shape)))
}

/// A prior whose one key `above` or `below` holds the bound that has the stated `chance`.
pub fn pc(prior: &Item, place: &Place) -> Result<Latent> {
    let kinds: [(&str, &[&str]); 5] = [
        ("pc_sd", &["above"]),
        ("pc_correlation", &["above"]),
        ("pc_persistence", &["above"]),
        ("pc_range", &["below", "dimension"]),
        ("pc_mixing", &["below", "size", "on", "neighbours"]),
    ];
    let (kind, own) = prior.require("kind")?.choice(&kinds.map(|entry| (entry.0, entry)))?;
    prior.keys(&[&["kind", "chance"], own].concat())?;
    let (bound, chance) = (prior.require(own[0])?, prior.require("chance")?.number()?);
    let quantity = || bound.quantity(place.unit_or_own(bound));
    let made = match kind {
        "pc_sd" => Pc::sd(quantity()?, chance),
        "pc_correlation" => Pc::correlation(bound.number()?, chance),
        "pc_persistence" => Pc::persistence(bound.number()?, chance),
        "pc_range" => Pc::range(quantity()?, chance, prior.require("dimension")?.whole()?),
        _ => {
            let shape =
                Some(crate::experiment::latents::shape(prior.require("size")?, place.grid)?);
            let geometry = Cells::read(prior, &Place { shape, ..*place })?.geometry(Scale::Unit)?;
            Pc::mixing(&geometry, bound.number()?, chance)
        }
    };
    prior.blame(made).map(Latent::from)
}
