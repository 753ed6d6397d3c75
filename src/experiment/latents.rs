//! The `[latents]` section.

use rheplicant::{AnyOperator, Axis, Dimension, Expr, Field, Grid, Shape, var};
use rheplicant_infer::{Latent, ModelBuilder, Prior};

use super::document::{Item, Value};
use super::field_prior::{self, Place};
use super::twin::unit_of;
use super::values::unit_problem;
use crate::failure::Result;

pub fn declare(
    mut builder: ModelBuilder,
    section: &Item,
    twin: &AnyOperator,
    grid: &Grid,
) -> Result<ModelBuilder> {
    for (name, item) in section.entries()? {
        item.keys(&[
            "prior",
            "into",
            "bind",
            "init",
            "size",
            "linear",
            "regularised",
            "scope",
            "tau",
        ])?;
        if super::campaign::is_timescale(section, name, item)? {
            continue;
        }
        if Expr::BUILT_IN.contains(&&**name) {
            return Err(item.error("formulas already use this name; choose another"));
        }
        let targets = item.optional("into", Item::texts)?.unwrap_or_default();
        if targets.iter().any(|path| path.starts_with("noise.")) {
            return Err(item.error(format!(
                "a noise level belongs to the likelihood; remove `into`, and write sigma = \
                 \"{name}\" under [fit]"
            )));
        }
        let parameter = |path: &&str| item.require("into")?.blame(twin.parameter(path));
        let target_shape = targets
            .iter()
            .map(parameter)
            .collect::<Result<Vec<_>>>()?
            .first()
            .map(|value| value.shape());
        let unit = targets.first().map(|path| unit_of(path.rsplit('.').next().unwrap_or(path)));
        let shape = item.optional("size", |size| shape(size, grid))?.or(target_shape);
        builder = builder.latent(name, latent(item, shape, unit, grid)?);
        if !targets.is_empty() {
            builder = builder.tie(targets, var(name));
        }
        for (path, formula) in item.optional("bind", bindings)?.unwrap_or_default() {
            formula.blame(twin.resolve(&path))?;
            builder = builder.bind(&path, formula.formula()?);
        }
    }
    Ok(builder)
}

/// `unit` is that of the parameter that the latent goes straight into, if there is one.
pub(super) fn latent(
    item: &Item,
    shape: Option<Shape>,
    unit: Option<Option<Dimension>>,
    grid: &Grid,
) -> Result<Latent> {
    let whole = field_prior::read(item, &Place { grid, shape, unit })?;
    let prior = item.get("prior").filter(|_| whole.is_none()).map(|text| {
        if let Value::Table(_) = text.value {
            return gaussian(text, shape, unit, grid);
        }
        let prior: Prior = text.blame(text.text()?.parse())?;
        let (plain, in_units) = prior.args_by_unit();
        if plain.iter().any(|arg| arg.dimension().is_some()) {
            return Err(text.error(
                "this prior takes a logarithm, a rate or a plain number, not a quantity; write, say, \
                 log_normal(ln(78 MHz), 0.1) or exponential(1/(5 K))",
            ));
        }
        let problem = unit.and_then(|unit| in_units.iter().find_map(|arg| unit_problem(arg, unit)));
        problem.map_or(Ok(prior), |problem| Err(text.error(problem)))
    });
    let mut latent = whole.or(prior.transpose()?.map(Latent::new)).unwrap_or_default();
    if let Some(init) = item.get("init") {
        latent = latent.init(init.blame(values(init, shape, unit, grid)?.to_array())?);
    }
    if let Some(shape) = shape {
        latent = latent.shape(shape);
    }
    if item.optional("regularised", Item::boolean)? == Some(true) {
        latent = latent.regularised();
    }
    Ok(if item.optional("linear", Item::boolean)? == Some(true) { latent.linear() } else { latent })
}

/// A multivariate normal, whose mean is a formula in earlier latents, or values.
fn gaussian(
    table: &Item,
    shape: Option<Shape>,
    unit: Option<Option<Dimension>>,
    grid: &Grid,
) -> Result<Prior> {
    let (mean, covariance) =
        (table.keys(&["mean", "covariance"])?.require("mean")?, table.require("covariance")?);
    let mean = match mean.formula() {
        Ok(formula) if !formula.names().is_empty() => formula,
        _ => values(mean, shape, unit, grid)?.into(),
    };
    covariance.blame(Prior::multivariate_normal(mean, &covariance.matrix()?))
}

/// Values for a latent's elements. With no parameter to give their unit, any will do.
fn values(
    item: &Item,
    shape: Option<Shape>,
    unit: Option<Option<Dimension>>,
    grid: &Grid,
) -> Result<Field> {
    let written = item.each().first().and_then(|first| first.formula().ok()?.dimension());
    let axis = if shape.is_some_and(|shape| shape[0] > 1) { Axis::Time } else { Axis::Freq };
    item.values(grid, unit.unwrap_or(written), axis)
}

pub fn shape(size: &Item, grid: &Grid) -> Result<Shape> {
    let [samples, channels] = grid.shape();
    match (&size.value, size.each()) {
        (Value::Text(_), _) => size.choice(&[("freq", [1, channels]), ("time", [samples, 1])]),
        (_, [count]) => Ok([1, count.whole()?]),
        (_, [rows, columns]) => Ok([rows.whole()?, columns.whole()?]),
        _ => Err(size.expected("a count, [rows, columns], \"freq\" or \"time\"")),
    }
}

/// Each path with its formula. TOML nests a dotted key unless it is quoted, and both are meant alike.
fn bindings(table: &Item) -> Result<Vec<(String, &Item)>> {
    let mut found = Vec::new();
    for (key, item) in table.entries()? {
        match item.value {
            Value::Table(_) => found.extend(
                bindings(item)?.into_iter().map(|(rest, item)| (format!("{key}.{rest}"), item)),
            ),
            _ => found.push((key.clone(), item)),
        }
    }
    Ok(found)
}

/// The last declaration that sets the parameter at `path`.
pub fn binder<'a>(section: &'a Item, twin: &AnyOperator, path: &str) -> Option<&'a Item> {
    let sets = |item: &&Item| {
        let direct = item
            .optional("into", Item::texts)
            .ok()
            .flatten()
            .unwrap_or_default()
            .into_iter()
            .map(String::from);
        let derived = item
            .optional("bind", bindings)
            .ok()
            .flatten()
            .unwrap_or_default()
            .into_iter()
            .map(|(path, _)| path);
        direct.chain(derived).any(|own| twin.resolve(&own).is_ok_and(|own| path.starts_with(&own)))
    };
    section.entries().ok()?.values().rfind(sets)
}
