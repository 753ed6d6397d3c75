//! Builds the dictionary: the scores first, so that a weak signal is not the first thing lost.

use rheplicant::{Array, Key};
use rheplicant_infer::{Model, Site, Values};

use super::dictionary::{Dictionary, inner};
use super::select::Span;
use super::twin::Twin;
use crate::error::require;
use crate::factorization::MAX_WIDTH;
use crate::{Error, Result, SQRT_EPSILON, Support};

/// The most values in the bank and the seeds together: 1 GiB.
const MAX_VALUES: usize = 1 << 27;

/// The settings of a reduced basis.
#[derive(Clone, Debug)]
pub struct Reduction {
    /// Where the basis must hold. Every global that moves the prediction needs a range.
    pub support: Support,
    /// The reference point. A latent left out has its starting value.
    pub reference: Values,
    /// The number of rows, or `None` for all that the bank can give.
    pub size: Option<usize>,
    /// How the rows after the seeds are chosen.
    pub method: Method,
    /// Whether the first rows are the derivatives by the globals. Without them, a signal that is
    /// 1000 times weaker than the foreground is the first thing to be lost.
    pub seeded: bool,
    /// More directions to hold, each with a value for every cell. The nuisances' are always held.
    pub extra: Vec<Array>,
    /// The predictions to learn from.
    pub bank: Bank,
}

/// How the rows of a basis are chosen from its bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The leading singular vectors.
    Svd,
    /// Again and again, the prediction that is held worst.
    Greedy,
}

/// The points at which a basis learns the prediction.
#[derive(Clone, Debug)]
pub enum Bank {
    /// This many uniform draws from the support. They are the same every time.
    Draws(usize),
    /// These values of the globals, such as draws from their prior.
    Points(Vec<Values>),
}

impl Reduction {
    /// A seeded basis of singular vectors, from 256 draws within `support`.
    pub fn new<S: Into<String>>(support: impl IntoIterator<Item = (S, [f64; 2])>) -> Self {
        Self {
            support: support.into_iter().map(|(name, ends)| (name.into(), ends)).collect(),
            reference: Values::new(),
            size: None,
            method: Method::Svd,
            seeded: true,
            extra: Vec::new(),
            bank: Bank::Draws(256),
        }
    }

    pub(super) fn dictionary(&self, model: &Model, twin: &Twin) -> Result<Dictionary> {
        self.check_support(twin)?;
        let (shape, points) = (model.data().shape(), self.points(twin, model)?);
        let probes = twin.probes(&self.support)?;
        let weights = model.measured()?.frozen_at(&probes[0])?.weights().clone();
        twin.require_additive(model, &self.support, weights.values())?;
        let (bank, mut span) = (twin.predict(&points)?, Span::new(weights.values()));
        let is_finite = |row: &Vec<f64>| inner(weights.values(), row, row).is_finite();
        if !bank.iter().chain(&probes).all(is_finite) {
            return refuse("the prediction is not finite everywhere in the support; narrow it");
        }
        let (strengths, _) = span.singular(&bank)?;
        let floor = SQRT_EPSILON * strengths[0];
        let scores = if self.seeded { twin.scores(twin.anchor())? } else { Vec::new() };
        let labels =
            twin.globals.iter().flat_map(|site| (0..site.range.len()).map(|k| site.label(k)));
        for (score, label) in scores.into_iter().zip(labels) {
            if !span.push(score) {
                return refuse(format!(
                    "at the reference point, `{label}` changes the prediction in no way of its \
                     own; move that point, or fix the latent"
                ));
            }
        }
        let scored = span.rows.len();
        for (index, extra) in self.extra.iter().enumerate() {
            let (len, cells) = (extra.values().len(), weights.values().len());
            require(len == cells, "the length of an extra direction", len, &cells.to_string())?;
            if !span.push(extra.values().to_vec()) {
                return refuse(format!(
                    "extra direction {index} is not finite or not new; remove it"
                ));
            }
        }
        twin.nuisance_columns()?.into_iter().for_each(|column| _ = span.push(column));
        let seeds = span.rows.len();
        let rank = strengths.iter().filter(|&&strength| strength > floor).count();
        let most = (rank + seeds - scored).min(weights.values().len());
        if let Some(size) = self.size {
            let expected = format!(
                "at least {}, for the seeds, and at most {most}, which is all that the bank holds",
                seeds.max(1)
            );
            require(
                (seeds.max(1)..=most).contains(&size),
                "the size of the basis",
                size,
                &expected,
            )?;
        }
        span.fill(bank, self.method, self.size, floor)?;
        let size = span.rows.len();
        if size < self.size.unwrap_or(1) {
            return refuse(format!("the bank gives only {size} independent rows; ask for no more"));
        }
        let mut dictionary = Dictionary {
            shape,
            rows: Array::new([size, shape[0] * shape[1]], span.rows.concat())?,
            weights: weights.clone(),
            reference: twin.reference(),
            support: self.support.clone(),
            probes: Array::default(),
            fingerprint: String::new(),
        };
        let coefficients = probes.iter().flat_map(|probe| dictionary.project(probe)).collect();
        dictionary.probes = Array::new([probes.len(), size], coefficients)?;
        Ok(Dictionary { fingerprint: dictionary.digest(), ..dictionary })
    }

    fn check_support(&self, twin: &Twin) -> Result<()> {
        let names = || twin.globals.iter().map(|site| &site.name);
        if let Some(name) = self.support.keys().find(|&name| !names().any(|own| own == name)) {
            let what = "global that moves the prediction, named";
            return Err(rheplicant::Error::unknown(what, name, names()).into());
        }
        if twin.globals.is_empty() {
            return refuse("no global moves the prediction; compress the nights exactly");
        }
        for Site { name, range, .. } in &twin.globals {
            let problem =
                "needs a support, of two finite ends in order; give the range of its values";
            let ends =
                self.support.get(name).filter(|[low, high]| low < high && (high - low).is_finite());
            let &[low, high] = ends.ok_or_else(|| Error::scope(name, problem))?;
            if let Some(value) =
                twin.anchor()[range.clone()].iter().find(|v| !(low..=high).contains(v))
            {
                let problem =
                    format!("has the reference value {value}, outside its support; move one");
                return Err(Error::scope(name, problem));
            }
        }
        Ok(())
    }

    fn points(&self, twin: &Twin, model: &Model) -> Result<Vec<Vec<f64>>> {
        let count = match &self.bank {
            Bank::Draws(count) => *count,
            Bank::Points(points) => points.len(),
        };
        let room = MAX_VALUES / model.data().values().len();
        let most = room.saturating_sub(twin.anchor().len() + self.extra.len()).min(MAX_WIDTH);
        let expected = format!("between 1 and {most} for nights of this size; average them first");
        require((1..=most).contains(&count), "the size of the bank", count, &expected)?;
        if let Bank::Points(points) = &self.bank {
            return points.iter().map(|at| twin.point(at)).collect();
        }
        let mut stream = Key::new(0).stream();
        let draw = |_| {
            let mut point = twin.anchor().to_vec();
            for site in &twin.globals {
                let [low, high] = self.support[&site.name];
                point[site.range.clone()].fill_with(|| low + (high - low) * stream.uniform());
            }
            point
        };
        Ok((0..count).map(draw).collect())
    }
}

fn refuse<T>(problem: impl ToString) -> Result<T> {
    Err(Error::Basis(problem.to_string()))
}
