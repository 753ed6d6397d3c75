//! The square-root information form: `log L(x) = c - |R x - z|^2 / 2`.

use std::f64::consts::TAU;
use std::ops::Range;

use rheplicant::{Array, Shape};
use rheplicant_infer::{Root, Site, Values};
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Error, Result, SQRT_EPSILON, dot};

/// The name and shape of a block of columns.
pub type Column = (String, Shape);

/// A Gaussian likelihood of named columns, `c - |R x - z|^2 / 2`, with all its constants. `R` is
/// triangular, and may be singular.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Form {
    pub(crate) columns: Vec<Column>,
    /// `[R z]`, and a row of zeros.
    pub(crate) root: Root,
    pub(crate) constant: f64,
}

/// A normal posterior, over the elements of its latents in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Gaussian {
    /// The mean of each latent.
    pub mean: Values,
    /// The covariance.
    pub covariance: Array,
    /// The log of the evidence.
    pub log_evidence: f64,
}

impl Form {
    /// No information. Combining with it changes nothing.
    pub fn null(columns: Vec<Column>) -> Self {
        Self { root: Root::zero(width(&columns) + 1), columns, constant: 0.0 }
    }

    /// From any number of rows `r`, their targets `z` and the constant `c`.
    pub fn new(columns: Vec<Column>, r: &Array, z: &[f64], c: f64) -> Result<Self> {
        let (dim, [rows, found]) = (width(&columns), r.shape());
        let expected = format!("{} x {dim}, for its targets and columns", z.len());
        require([rows, found] == [z.len(), dim], "R", format!("{rows} x {found}"), &expected)?;
        let repeats = |i: &usize| columns[..*i].iter().any(|other| other.0 == columns[*i].0);
        if let Some(index) = (0..columns.len()).find(repeats) {
            return Err(Error::scope(&columns[index].0, "names two columns; rename one"));
        }
        let mut root = Root::zero(dim + 1);
        root.absorb(rows, |i, j| if j < dim { r.at(i, j) } else { z[i] });
        let form = Self::of_root(columns, root, c);
        require(form.is_finite(), "a value of the form", "not finite", "finite").map(|()| form)
    }

    /// The residual in the corner of `root` goes into the constant.
    pub(crate) fn of_root(columns: Vec<Column>, mut root: Root, constant: f64) -> Self {
        let residual = root.take_corner();
        Self { columns, root, constant: constant - 0.5 * residual * residual }
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The number of unknowns.
    pub fn dim(&self) -> usize {
        self.root.dim().saturating_sub(1)
    }

    /// `R`, `z` and `c`. Compare forms by their [`expanded`](Self::expanded) values, since `R` is
    /// not unique.
    pub fn parts(&self) -> (Array, Vec<f64>, f64) {
        let (rows, dim) = (self.root.rows(), self.dim());
        let z = rows[..dim].iter().map(|row| row[dim]).collect();
        (Array::from_fn([dim; 2], |i, j| rows[i][j]), z, self.constant)
    }

    /// `F`, `b` and `c0` of `log L = c0 + b . x - x . F x / 2`.
    pub fn expanded(&self) -> (Array, Vec<f64>, f64) {
        let (rows, dim) = (self.root.rows(), self.dim());
        let product =
            |i: usize, j: usize| rows[..=i.min(j)].iter().map(|row| row[i] * row[j]).sum::<f64>();
        let b = (0..dim).map(|i| product(i, dim)).collect();
        (Array::from_fn([dim; 2], product), b, self.constant - 0.5 * product(dim, dim))
    }

    /// The value `at` a point, which must give every column.
    pub fn log_likelihood(&self, at: &Values) -> Result<f64> {
        Ok(self.value(&flatten(&self.columns, at)?))
    }

    pub(crate) fn value(&self, x: &[f64]) -> f64 {
        let square = |row: &Vec<f64>| (dot(row, x) - row[x.len()]).powi(2);
        self.constant - 0.5 * self.root.rows().iter().map(square).sum::<f64>()
    }

    /// Multiplies in another likelihood of the same columns.
    pub fn combine(&mut self, other: &Self) -> Result<()> {
        require_columns(&other.columns, &self.columns)?;
        self.absorb(other.dim(), |i, j| other.root.rows()[i][j], other.constant);
        Ok(())
    }

    pub(crate) fn absorb(&mut self, count: usize, entry: impl Fn(usize, usize) -> f64, c: f64) {
        self.root.absorb(count, entry);
        self.constant += c - 0.5 * self.root.take_corner().powi(2);
    }

    /// Multiplies in a normal prior on one column. A single number stands for all its elements.
    pub fn with_prior(mut self, name: &str, mean: &[f64], sd: &[f64]) -> Result<Self> {
        let range = self.range(name)?;
        let fill = |values: &[f64]| {
            let fits = [1, range.len()].contains(&values.len());
            require(fits, "the length of a prior's argument", values.len(), "1, or the latent's")?;
            Ok::<_, Error>(values.iter().copied().cycle().take(range.len()).collect::<Vec<_>>())
        };
        let (mean, sd) = (fill(mean)?, fill(sd)?);
        check_normal(name, &mean, &sd)?;
        let target = self.dim();
        self.constant += append_prior(&mut self.root, range.start, target, &mean, &sd);
        Ok(Self::of_root(self.columns, self.root, self.constant))
    }

    /// Integrates out these columns. It adds no prior.
    pub fn marginalise(&self, names: &[&str]) -> Result<Self> {
        let mut order: Vec<Column> = Vec::new();
        for name in names {
            self.range(name)?;
            if order.iter().any(|column| column.0 == *name) {
                return Err(Error::scope(name, "is listed twice; list it once"));
            }
            order.extend(self.columns.iter().find(|column| column.0 == *name).cloned());
        }
        order.extend(self.columns.iter().filter(|column| !names.contains(&&*column.0)).cloned());
        let moved = self.reordered(order)?;
        let is_held = |k: usize| moved.root.rows()[k][k] > SQRT_EPSILON * moved.root.norm(k);
        let sites = Site::pack(moved.columns[..names.len()].to_vec());
        match sites.iter().find(|site| !site.range.clone().all(is_held)) {
            Some(site) => Err(Error::Divergent(site.name.clone())),
            None => Ok(moved.without_first(names.len())),
        }
    }

    /// Integrates out the first `count` columns, which a prior is known to constrain.
    pub(crate) fn without_first(&self, count: usize) -> Self {
        let dim = width(&self.columns[..count]);
        Self {
            columns: self.columns[count..].to_vec(),
            root: self.root.block(dim..self.root.dim()),
            constant: self.constant + log_integral(&self.root, dim),
        }
    }

    /// The same likelihood, with its columns in another order.
    pub(crate) fn reordered(&self, order: Vec<Column>) -> Result<Self> {
        if order == self.columns {
            return Ok(self.clone());
        }
        if order.len() != self.columns.len() || !order.iter().all(|c| self.columns.contains(c)) {
            require_columns(&self.columns, &order)?;
        }
        let ranges = order.iter().map(|column| self.range(&column.0));
        let mut sources: Vec<_> =
            ranges.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        sources.push(self.dim());
        let mut moved = Self::null(order);
        moved.absorb(self.dim(), |i, j| self.root.rows()[i][sources[j]], self.constant);
        Ok(moved)
    }

    /// The mean, covariance and integral of a form that holds a prior on every column.
    pub(crate) fn gaussian(&self) -> Gaussian {
        let (_, mut mean, _) = self.parts();
        self.root.solve(&mut mean);
        let inverse = inverse_rows(&self.root, self.dim());
        let sites = Site::pack(self.columns.clone());
        Gaussian {
            mean: sites.iter().map(|site| (site.name.clone(), site.array(&mean))).collect(),
            covariance: Array::from_fn([self.dim(); 2], |i, j| dot(&inverse[i], &inverse[j])),
            log_evidence: self.constant + log_integral(&self.root, self.dim()),
        }
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.constant.is_finite() && self.root.is_finite()
    }

    fn range(&self, name: &str) -> Result<Range<usize>> {
        let names = || self.columns.iter().map(|column| &column.0);
        let index = names().position(|own| own == name);
        let index = index.ok_or_else(|| rheplicant::Error::unknown("column", name, names()))?;
        Ok(width(&self.columns[..index])..width(&self.columns[..=index]))
    }
}

/// The rows of the inverse of the first `dim` rows and columns.
pub(crate) fn inverse_rows(root: &Root, dim: usize) -> Vec<Vec<f64>> {
    let mut inverse = vec![vec![0.0; dim]; dim];
    for j in 0..dim {
        let mut column = vec![0.0; j + 1];
        column[j] = 1.0;
        root.solve(&mut column);
        inverse.iter_mut().zip(column).for_each(|(row, value)| row[j] = value);
    }
    inverse
}

/// Adds the rows of a normal prior on the columns from `first`, and returns its normalisation.
pub(crate) fn append_prior(
    root: &mut Root,
    first: usize,
    target: usize,
    mean: &[f64],
    sd: &[f64],
) -> f64 {
    root.absorb(sd.len(), |i, j| match j {
        _ if j == first + i => sd[i].recip(),
        _ if j == target => mean[i] / sd[i],
        _ => 0.0,
    });
    log_normaliser(sd)
}

pub(crate) fn log_normaliser(sd: &[f64]) -> f64 {
    -sd.iter().map(|sd| sd.ln() + 0.5 * TAU.ln()).sum::<f64>()
}

/// What integrating out the first `count` unknowns adds to the constant.
pub(crate) fn log_integral(root: &Root, count: usize) -> f64 {
    (0..count).map(|k| 0.5 * TAU.ln() - root.rows()[k][k].ln()).sum()
}

pub(crate) fn check_normal(latent: &str, mean: &[f64], sd: &[f64]) -> Result<()> {
    if mean.iter().all(|mean| mean.is_finite()) && sd.iter().all(|&sd| sd > 0.0 && sd.is_finite()) {
        return Ok(());
    }
    Err(Error::scope(latent, "needs a finite mean, and a finite spread above zero; correct them"))
}

pub(crate) fn width(columns: &[Column]) -> usize {
    columns.iter().map(|(_, [rows, columns])| rows * columns).sum()
}

pub(crate) fn describe(columns: &[Column]) -> String {
    let each =
        columns.iter().map(|(name, [rows, columns])| format!("`{name}` ({rows} x {columns})"));
    if columns.is_empty() { "none".into() } else { each.collect::<Vec<_>>().join(", ") }
}

pub(crate) fn require_columns(found: &[Column], expected: &[Column]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::Columns { found: describe(found), expected: describe(expected) })
}

/// The values of `columns`, end to end.
pub(crate) fn flatten(columns: &[Column], at: &Values) -> Result<Vec<f64>> {
    let mut flat = Vec::new();
    for (name, shape @ [rows, columns]) in columns {
        let value = at.get(name).filter(|value| value.shape() == *shape);
        let missing =
            || Error::scope(name, format!("needs a value of {rows} x {columns}; give one"));
        flat.extend(value.ok_or_else(missing)?.values());
    }
    Ok(flat)
}
