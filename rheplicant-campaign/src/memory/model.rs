//! A form as a [`Model`]: its targets are the data, and its rows the twin. Every engine, and every
//! kind of prior, then serves a campaign as it does a night.

use std::f64::consts::TAU;

use burn::module::Module;
use indexmap::IndexMap;
use rheplicant::{Array, Expr, Field, Grid, Operator, Parameter, State, var};
use rheplicant_infer::{Latent, Model, ModelBuilder, NoiseModel, Site};

use crate::{Basis, Factorization, Form, Result};

/// A source that is its own parameter, on a grid of its own. The state's grid is for the priors.
#[derive(Module, Debug)]
struct Rows {
    rows: Parameter,
    /// It has no effect.
    used: Parameter,
}

impl Operator for Rows {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let rows = self.rows.field();
        let places: Vec<_> = (1..=rows.shape()[1]).map(|place| place as f64).collect();
        State::new(&Grid::new([0.0], places)?).for_engine(state.device()).with_data(rows)
    }
}

/// A model of `targets`, whose prediction is still to be bound. The latents that are not `informed`
/// are left to their priors.
fn builder(
    grid: &Grid,
    latents: &[(String, Latent)],
    informed: &[String],
    targets: Vec<f64>,
    constant: f64,
) -> ModelBuilder {
    let unused = |wanted: &str| {
        let mut names = (0..).map(|count| format!("{wanted}{}", "_".repeat(count)));
        names
            .find(|name| latents.iter().all(|latent| latent.0 != *name))
            .expect("names do not run out")
    };
    let twin = Rows { rows: Array::full([1, targets.len()], 0.0).into(), used: 0.0.into() };
    // The targets are not data, so the likelihood's normalisation of them is taken back.
    let constant = constant + 0.5 * targets.len() as f64 * TAU.ln();
    let builder = Model::builder(twin, &State::new(grid))
        .observe(Array::row(targets), NoiseModel::homoscedastic(1.0))
        .factor(&unused("nights"), constant.into());
    let others: Vec<_> =
        latents.iter().map(|own| &own.0).filter(|name| !informed.contains(name)).collect();
    let builder = match others.is_empty() {
        true => builder,
        false => builder.factor_with(&unused("uninformed"), others, |_| Ok(Field::scalar(0.0))),
    };
    latents.iter().fold(builder, |builder, (name, latent)| builder.latent(name, latent.clone()))
}

/// The latents under their priors alone.
pub(crate) fn prior_model(grid: &Grid, latents: &[(String, Latent)]) -> Result<Model> {
    Ok(builder(grid, latents, &[], vec![0.0], 0.0).build()?)
}

/// The posterior of the globals, given a `form` over them and then over the coefficients of `basis`.
pub(super) fn posterior_model(
    parts: &Factorization,
    basis: Option<&Basis>,
    form: &Form,
) -> Result<Model> {
    let (dim, sites) = (form.dim(), Site::pack(form.columns.clone()));
    let mut rows: Vec<_> =
        form.root.rows().iter().filter(|row| row.iter().any(|&v| v != 0.0)).collect();
    if rows.is_empty() {
        rows.push(&form.root.rows()[dim]);
    }
    let block = |site: &Site| {
        let matrix =
            Array::from_fn([site.range.len(), rows.len()], |i, j| rows[j][site.range.start + i]);
        matrix.values().iter().any(|&value| value != 0.0).then_some(matrix)
    };
    let (globals, coefficients) = sites.split_at(parts.layout().globals.len());
    let direct: IndexMap<_, _> =
        globals.iter().filter_map(|site| Some((site.name.clone(), block(site)?))).collect();
    let reduced = basis.cloned().zip(coefficients.first().and_then(block));
    let through = |name: &String| {
        reduced.iter().any(|(basis, _)| basis.twin().globals.iter().any(|site| site.name == *name))
    };
    let names = globals.iter().map(|site| site.name.clone());
    let informed: Vec<_> =
        names.filter(|name| direct.contains_key(name) || through(name)).collect();
    let targets = rows.iter().map(|row| row[dim]).collect();
    let builder = builder(parts.grid(), &parts.0.globals, &informed, targets, form.constant);
    if informed.is_empty() {
        return Ok(builder.build()?);
    }
    // A model refuses a latent that moves nothing at the start, as the centre of a trough of no
    // depth does, unless a formula reads it.
    let sum = |total, name: &String| total + Expr::call("sum", [var(name)]);
    let builder = builder.bind("used", informed.iter().fold(Expr::from(0.0), sum));
    let names = informed.clone();
    let predict = move |values: &[Field]| {
        let values: IndexMap<_, _> = names.iter().map(String::as_str).zip(values).collect();
        let product = |(name, matrix): (&String, &Array)| {
            let row = values[&**name].tensor().reshape([1, matrix.shape()[0]]);
            Field::from(row).matmul(&matrix.clone().into())
        };
        let mut terms: Vec<_> = direct.iter().map(product).collect();
        if let Some((basis, matrix)) = &reduced {
            terms.push(basis.trace(|name| values[name].clone())?.matmul(&matrix.clone().into()));
        }
        Ok(terms.into_iter().reduce(|sum, term| sum + term).into_iter().collect())
    };
    Ok(builder.bind_with(informed, ["rows".into()], predict).build()?)
}
