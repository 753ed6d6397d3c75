//! Exact compression, for a prediction that is linear in every latent.

use indexmap::IndexMap;
use rheplicant::Array;
use rheplicant_compile::Linearity;
use rheplicant_infer::{Design, Measured, Model, Site, Values};

use super::Compressor;
use super::summary::Summary;
use crate::error::{quoted, require};
use crate::factorization::columns;
use crate::form::width;
use crate::{Column, Error, Factorization, Form, Function, Night, Result, Term};

/// A clamp that moves a cell by less than this many standard deviations is not reached.
const UNSATURATED: f64 = 1e-3;

pub(super) struct Linear {
    /// The latents that the prediction takes: the nuisances, and then globals.
    columns: Vec<Column>,
    design: Option<Design>,
    matrices: Vec<Array>,
    offset: Option<Array>,
    cells: usize,
    clamps: Option<Clamps>,
}

/// A prediction that is linear only until it saturates.
struct Clamps {
    sites: Vec<Site>,
    with: Function,
    without: Function,
    /// The two values at which each cell saturates, or NaN where that is not known.
    rails: Vec<Vec<f64>>,
}

/// The latents of `parts` that are `known`, in the order of compression.
fn ordered(parts: &Factorization, known: impl Fn(&String) -> bool) -> Vec<Column> {
    let all = parts.layout().nuisances().into_iter().chain(parts.layout().globals.clone());
    all.filter(|column| known(&column.0)).collect()
}

impl Linear {
    pub fn of_model(model: &Model, parts: &Factorization) -> Result<Self> {
        parts.check_night(&columns(model.sites()))?;
        let columns = ordered(parts, |name| model.init().contains_key(name));
        let names: Vec<_> = columns.iter().map(|column| &*column.0).collect();
        let design = model.design(&names, &Values::new()).map_err(|error| match error {
            rheplicant_infer::Error::NotLinear { .. } => Error::NotLinear(quoted(&names)),
            error => error.into(),
        })?;
        let (with, all): (_, Vec<_>) = (model.prediction().clone(), (0..names.len()).collect());
        let without = with.unclamped(&all);
        let offset = without.runner().evaluate(&[&vec![0.0; width(&columns)]])?.swap_remove(0);
        // Op by op there is no telling, and no way around a clamp.
        let clamps = (with.linearity(0, &all) == Some(Linearity::Clamped))
            .then(|| Clamps::new(model.sites(), with, without))
            .transpose()?;
        let cells = offset.values().len();
        Ok(Self {
            columns,
            design: Some(design),
            matrices: Vec::new(),
            offset: Some(offset),
            cells,
            clamps,
        })
    }

    pub fn of_matrices(
        parts: &Factorization,
        given: IndexMap<String, Array>,
        offset: Option<Array>,
    ) -> Result<Self> {
        let columns = ordered(parts, |name| given.contains_key(name));
        if let Some(name) = given.keys().find(|&name| columns.iter().all(|own| own.0 != *name)) {
            return Err(Error::scope(name, "has a matrix, but is not in the campaign; declare it"));
        }
        parts.check_night(&columns)?;
        require(!given.is_empty(), "the list of matrices", "empty", "one or more")?;
        let cells = given[0].shape()[0];
        for (name, [rows, columns]) in &columns {
            let ([height, found], size) = (given[name].shape(), rows * columns);
            let (what, expected) = (format!("the matrix of `{name}`"), format!("{cells} x {size}"));
            require(
                [height, found] == [cells, size],
                &what,
                format!("{height} x {found}"),
                &expected,
            )?;
        }
        let len = offset.as_ref().map_or(cells, |offset| offset.values().len());
        require(len == cells, "the length of the offset", len, &cells.to_string())?;
        let matrices = columns.iter().map(|column| given[&column.0].clone()).collect();
        Ok(Self { columns, design: None, matrices, offset, cells, clamps: None })
    }

    pub fn compress(&self, compressor: &Compressor, night: &Night) -> Result<Term> {
        let (layout, found) = (compressor.parts.layout(), night.measured.data().values().len());
        if found != self.cells {
            return Err(night.refuse(format!("it has {found} cells, and the model {}", self.cells)));
        }
        let measured = match &compressor.frozen_at {
            Some(prediction) => night.measured.frozen_at(prediction.values())?,
            None if night.measured.varies() => return Err(Error::VaryingNoise),
            None => night.measured.clone(),
        };
        let matrices: Vec<_> = self.matrices.iter().map(Array::values).collect();
        let (design, offset) = (self.design.as_ref(), self.offset.as_ref().map(Array::values));
        let mut summary = Summary::new(night, &measured, design, &matrices, offset, &[])?;
        let (record, solution) = summary.record();
        if let Some(clamps) = &self.clamps {
            clamps.check(night, &measured, &Site::pack(self.columns.clone()), &solution)?;
        }
        let form = summary.integrate(layout, self.columns[layout.integrated.len()..].to_vec());
        let form = widened(form, [layout.carried(), layout.globals.clone()].concat());
        Ok(Term { record, form, joint: None })
    }
}

/// `form` over more columns, of which it says nothing. The others keep their order.
fn widened(form: Form, columns: Vec<Column>) -> Form {
    if form.columns == columns {
        return form;
    }
    let (mut sources, mut next) = (Vec::new(), 0..);
    for column in &columns {
        let is_known = form.columns.contains(column);
        let elements = 0..column.1[0] * column.1[1];
        sources.extend(elements.map(|_| is_known.then(|| next.next()).flatten()));
    }
    sources.push(Some(form.dim()));
    let (mut wide, rows) = (Form::null(columns), form.root.rows());
    wide.absorb(form.dim(), |i, j| sources[j].map_or(0.0, |j| rows[i][j]), form.constant);
    wide
}

impl Clamps {
    fn new(sites: &[Site], with: Function, without: Function) -> Result<Self> {
        let rail = |far: f64| {
            let point = vec![far; width(&columns(sites))];
            let [held, free] = [&with, &without].map(|own| own.runner().evaluate(&[&point]));
            let (held, free) = (held?, free?);
            let cells = held[0].values().iter().zip(free[0].values());
            Ok(cells
                .map(|(&held, free)| if held.abs() < 1e-3 * free.abs() { held } else { f64::NAN })
                .collect())
        };
        let rails = [-1e20, 1e20].into_iter().map(rail).collect::<Result<_>>()?;
        Ok(Self { sites: sites.to_vec(), with, without, rails })
    }

    /// The campaign's answer is not known yet, so the night's own best fit stands for it. That can
    /// stop just short of a rail, so data that lie on one are refused too.
    fn check(&self, night: &Night, measured: &Measured, own: &[Site], best: &[f64]) -> Result<()> {
        let of = |site: &Site| own.iter().find(|own| own.name == site.name);
        let point: Vec<_> =
            self.sites.iter().filter_map(of).map(|own| &best[own.range.clone()]).collect();
        let [with, without] = [&self.with, &self.without].map(|own| own.runner().evaluate(&point));
        let (with, without, weights) = (with?, without?, measured.weights());
        let saturates = |cell: &usize| {
            let (weight, datum) = (weights.values()[*cell], measured.data().values()[*cell]);
            let cut = (with[0].values()[*cell] - without[0].values()[*cell]).abs();
            let is_on = |rail: &Vec<f64>| (datum - rail[*cell]).abs() * weight < UNSATURATED;
            weight > 0.0 && (cut * weight > UNSATURATED || self.rails.iter().any(is_on))
        };
        match (0..weights.values().len()).find(saturates) {
            Some(cell) => Err(night.refuse(format!(
                "it saturates at sample {}, channel {}, where the twin is no longer linear; flag \
                 the saturated samples",
                cell / weights.shape()[1],
                cell % weights.shape()[1]
            ))),
            None => Ok(()),
        }
    }
}
