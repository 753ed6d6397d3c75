//! Priors on a whole latent: `prior = { kind = "..." }`.

use rheplicant::{Dimension, Grid, Shape};
use rheplicant_infer::Latent;

use super::document::Item;
use super::fields;
use crate::failure::Result;

/// What is known of the latent that a prior is for.
pub struct Place<'a> {
    pub grid: &'a Grid,
    /// From its `size`, or the parameter that it goes straight into.
    pub shape: Option<Shape>,
    /// That parameter's unit, if there is such a parameter.
    pub unit: Option<Option<Dimension>>,
}

/// Reads the prior's table, and checks its keys.
type Reader = fn(&Item, &Place) -> Result<Latent>;

const KINDS: &[(&str, Reader)] = &[
    ("gp", super::gp::read),
    ("matern", fields::penalty),
    ("tv", fields::penalty),
    ("sparse", fields::penalty),
    ("maxent", fields::penalty),
    ("score", fields::score),
    ("iid", fields::component),
    ("ar1", fields::component),
    ("rw1", fields::component),
    ("rw2", fields::component),
    ("besag", fields::component),
    ("bym2", fields::component),
    ("car", fields::component),
    ("leroux", fields::component),
    ("spde", fields::component),
    ("precision", fields::component),
    ("kronecker", fields::component),
    ("pc_sd", fields::pc),
    ("pc_correlation", fields::pc),
    ("pc_persistence", fields::pc),
    ("pc_range", fields::pc),
    ("pc_mixing", fields::pc),
];

/// The latent that `item` declares, if its prior names a kind.
pub fn read(item: &Item, place: &Place) -> Result<Option<Latent>> {
    let Some(prior) = item.get("prior") else { return Ok(None) };
    prior.optional("kind", |kind| kind.choice(KINDS)?(prior, place))
}
