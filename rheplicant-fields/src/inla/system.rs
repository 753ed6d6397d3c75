//! The nodes of all effects as one sparse Gaussian, and its prior at given hyperparameters.

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use rheplicant::{Array, Expr, Field};
use rheplicant_infer::{FieldPrior, Latent, Model, NoiseModel, Site, Target};

use super::{LatentGaussian, Observations};
use crate::error::{require, require_cells, require_condition};
use crate::sparse::{Gaussian, Null, Pattern};
use crate::{Component, Error, Result, Sparse, measured};

/// The most hyperparameters. Their design then has about 300 points.
pub(super) const MAX_HYPERS: usize = 16;
/// The most pairs of nodes that meet in a datum, summed over the data: 2 GiB.
const MAX_PAIRS: usize = 1 << 27;

struct Block {
    name: String,
    component: Component,
    null: Null,
    pattern: Arc<Pattern>,
    /// Its precision at an sd of 1 and the log-determinant, if no hyperparameter changes them.
    unit: OnceLock<(Sparse, f64)>,
}

pub(super) struct System {
    pub data: Vec<f64>,
    pub observations: Observations,
    /// Each is a model with no data, whose posterior is its prior.
    pub hypers: Vec<(String, Model)>,
    blocks: Vec<Block>,
    /// The hyperparameters, and then the effects.
    pub sites: Vec<Site>,
    /// From the nodes to the predictor of each datum, and then to each value of each effect.
    pub rows: Sparse,
    /// What is added to each of those.
    pub offset: Vec<f64>,
    pub pattern: Arc<Pattern>,
    /// For each of those, the product of its weights on each pair of nodes in the pattern.
    pub pairs: Sparse,
}

/// All that depends on the hyperparameters.
pub(super) struct Given {
    pub values: Vec<f64>,
    pub precision: Sparse,
    pub null: Null,
    /// Their log prior, and half the log-determinant of the precision.
    pub log_density: f64,
    /// The argument of each datum's distribution.
    pub arguments: Vec<f64>,
}

fn each_datum(name: &str, values: &Array, count: usize) -> rheplicant::Result<Vec<f64>> {
    let (found, expected) = (values.values().len(), format!("1 or {count}, one for each datum"));
    require(found == 1 || found == count, &format!("the length of {name}"), found, expected)?;
    Ok(values.values().iter().copied().cycle().take(count).collect())
}

impl System {
    pub fn new(model: &LatentGaussian) -> Result<Self> {
        let LatentGaussian { data, observations, hypers, .. } = model.clone();
        require_cells(data.len())?;
        require(!model.effects.is_empty(), "the list of effects", "empty", "one or more")?;
        let (name, expected) = ("the number of hyperparameters", format!("at most {MAX_HYPERS}"));
        require(hypers.len() <= MAX_HYPERS, name, hypers.len(), expected)?;
        let alone = |(name, prior): (String, Latent)| {
            let blind = NoiseModel::homoscedastic(f64::INFINITY);
            let model = measured(prior.regularised(), None, 0.0.into(), blind);
            let checked = model
                .and_then(|model| Ok((&model as &dyn Target).check_posterior().map(|()| model)?));
            Ok((name.clone(), checked.map_err(|error| error.named(&name))?))
        };
        let hypers = hypers.into_iter().map(alone).collect::<Result<Vec<_>>>()?;
        let mut offset = each_datum("the offset", &model.offset, data.len())?;
        let bad = offset.iter().copied().find(|value| !value.is_finite());
        require(bad.is_none(), "the offset", bad.unwrap_or(0.0), "finite")?;
        let start = values(&hypers, &vec![0.0; hypers.len()])?.0;
        let (mut blocks, mut designs, mut readouts) = (Vec::new(), Vec::new(), Vec::new());
        let mut precisions = Vec::new();
        for (name, effect) in &model.effects {
            let mut add = || -> Result<()> {
                let super::declaration::Effect { component, design } = effect.clone()?;
                let (structure, [rows, columns]) = (&component.structure, design.shape());
                let expected = format!("{} x {}: data by values", data.len(), structure.size());
                let fits = [rows, columns] == [data.len(), structure.size()];
                require(fits, "its index or design", format!("{rows} x {columns}"), expected)?;
                let is_known = component.mean.names().is_empty();
                require(is_known, "its mean", "a formula", "known; add an intercept instead")?;
                let precision = structure.precision(&numbers(&component, &start)?[1..])?;
                let mean = component.mean.eval(&start, None)?.expand(component.shape).to_array()?;
                offset.iter_mut().zip(design.apply(mean.values())).for_each(|(sum, m)| *sum += m);
                offset.extend(mean.values());
                designs.push(design.times(&structure.readout()));
                readouts.push(structure.readout());
                let (null, pattern) = (structure.null(), Pattern::of(&precision)?);
                let (name, unit) = (name.clone(), OnceLock::new());
                precisions.push(precision);
                blocks.push(Block { name, component, null, pattern, unit });
                Ok(())
            };
            add().map_err(|error| error.named(name))?;
        }
        let scalars = hypers.iter().map(|(name, _)| (name, [1, 1]));
        let sites = Site::pack(scalars.chain(blocks.iter().map(|b| (&b.name, b.component.shape))));
        check_names(&sites, hypers.len(), &observations, &blocks)?;

        let parts = [Sparse::join(&designs, [false, true]), Sparse::join(&readouts, [true; 2])];
        let rows = Sparse::join(&parts, [true, false]);
        let [height, nodes] = rows.shape();
        let count: usize = (0..height).map(|i| rows.row(i).len().pow(2).div_ceil(2)).sum();
        let (name, most) = ("the number of pairs of nodes that meet in a datum", MAX_PAIRS);
        require(count <= most, name, count, format!("at most {most}; use sparser designs"))?;
        let products = || {
            rows.entries().flat_map(|(row, i, a)| {
                rows.row(row)
                    .take_while(move |&(j, _)| j <= i)
                    .map(move |(j, b)| (row, i, j, a * b))
            })
        };
        let prior = Sparse::join(&precisions, [true; 2]);
        let places = prior.entries().map(|(i, j, _)| (i, j));
        let pattern = Pattern::new(nodes, places.chain(products().map(|(_, i, j, _)| (i, j))))?;
        let pairs = products().map(|(row, i, j, product)| (row, pattern.position(i, j), product));
        let pairs = Sparse::collect([height, pattern.count()], pairs);
        Ok(Self { data, observations, hypers, blocks, sites, rows, offset, pattern, pairs })
    }

    /// At these standard coordinates of the hyperparameters.
    pub fn given(&self, point: &[f64]) -> Result<Given> {
        let (named, mut log_density) = values(&self.hypers, point)?;
        let (mut precisions, mut scales) = (Vec::new(), Vec::new());
        for block in &self.blocks {
            let (precision, scale, log_det) = block.at(&named).map_err(|e| e.named(&block.name))?;
            log_density += 0.5 * log_det;
            precisions.push(precision);
            scales.push(scale);
        }
        let argument = self.observations.argument().eval(&named, None)?.to_array()?;
        let arguments = each_datum("the observations' argument", &argument, self.data.len())?;
        for (index, y) in self.observed() {
            self.observations.check(index, y, arguments[index])?;
        }
        let number = |value: &Field| Ok(value.to_array()?.at(0, 0));
        Ok(Given {
            values: named.values().map(number).collect::<Result<_>>()?,
            precision: Sparse::join(&precisions, [true; 2]),
            null: Null::join(self.blocks.iter().map(|block| &block.null).zip(scales)),
            log_density,
            arguments,
        })
    }

    /// Refuses hyperparameters at which rounding would spoil the factor of a precision.
    pub fn check_rounding(&self, point: &[f64]) -> Result<()> {
        let named = values(&self.hypers, point)?.0;
        self.blocks.iter().try_for_each(|Block { name, component, .. }| {
            let condition = component.structure.condition(&numbers(component, &named)?[1..])?;
            require_condition(condition).map_err(|error| Error::from(error).named(name))
        })
    }

    /// The data that are not missing, with their places.
    pub fn observed(&self) -> impl Iterator<Item = (usize, f64)> {
        self.data.iter().copied().enumerate().filter(|(_, y)| !y.is_nan())
    }
}

impl Block {
    /// Its precision, one over its variance, and the log-determinant within its constraints.
    fn at(&self, named: &IndexMap<String, Field>) -> Result<(Sparse, f64, f64)> {
        let (structure, numbers) = (&self.component.structure, numbers(&self.component, named)?);
        let (unit, log_det) = match self.unit.get() {
            Some(known) => known.clone(),
            None => {
                let unit = structure.precision(&numbers[1..])?;
                let entries = self.pattern.values(&unit);
                let made = (unit, Gaussian::new(&self.pattern, entries, &self.null)?.log_det);
                if structure.parameters().iter().all(|formula| formula.names().is_empty()) {
                    _ = self.unit.set(made.clone());
                }
                made
            }
        };
        let (scale, rank) = (numbers[0].powi(-2), self.pattern.size() - self.null.pins.len());
        Ok((unit.scaled(scale), scale, log_det + rank as f64 * scale.ln()))
    }
}

/// The sd and the parameters of a component.
fn numbers(component: &Component, named: &IndexMap<String, Field>) -> Result<Vec<f64>> {
    let args: rheplicant::Result<Vec<_>> =
        component.args().iter().map(|arg| arg.eval(named, None)).collect();
    Ok(component.numbers(&args?)?)
}

/// The hyperparameters by name, and the log prior of their standard coordinates.
fn values(hypers: &[(String, Model)], point: &[f64]) -> Result<(IndexMap<String, Field>, f64)> {
    let (mut named, mut total) = (IndexMap::new(), 0.0);
    for ((name, prior), &u) in hypers.iter().zip(point) {
        let (mut evaluator, mut value) = (prior.evaluator()?, [0.0]);
        evaluator.physical(&[u], &mut value)?;
        named.insert(name.clone(), Field::scalar(value[0]));
        total += evaluator.value(&[u])?;
    }
    Ok((named, total))
}

/// Refuses a name that is used twice, and a hyperparameter that nothing reads.
fn check_names(
    sites: &[Site],
    hypers: usize,
    observations: &Observations,
    blocks: &[Block],
) -> Result<()> {
    let mut formulas = vec![observations.argument()];
    formulas.extend(blocks.iter().flat_map(|block| block.component.args()));
    let read: Vec<_> = formulas.iter().flat_map(Expr::names).collect();
    for (index, Site { name, .. }) in sites.iter().enumerate() {
        let is_taken = sites[..index].iter().any(|site| site.name == *name);
        if is_taken || ["", ".", "chain", "draw"].contains(&&**name) {
            return Err(rheplicant_infer::Error::BadName(name.clone()).into());
        }
        let (is_used, expected) = (index >= hypers || read.contains(&&**name), "in some formula");
        require(is_used, &format!("the hyperparameter `{name}`"), "unused", expected)?;
    }
    Ok(())
}
