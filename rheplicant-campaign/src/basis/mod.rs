//! The reduced basis, on which nights of a nonlinear model are compressed.

mod build;
mod dictionary;
mod select;
mod twin;

use std::sync::Arc;

use indexmap::IndexMap;
use rheplicant::{Array, Field};
use rheplicant_infer::{Model, Site, Values};

pub use build::{Bank, Method, Reduction};
pub(crate) use dictionary::Dictionary;
use twin::Twin;

use crate::error::quoted;
use crate::{Error, Factorization, Result, Support, add_scaled, dot};

/// Predictions that agree to this fraction are the same: 25 nK in 2500 K.
const SAME: f64 = 1e-11;

/// A few patterns that hold every prediction of a model within a support. A night is then linear
/// in their coefficients. Clones share it.
#[derive(Clone)]
pub struct Basis {
    dictionary: Arc<Dictionary>,
    twin: Arc<Twin>,
    parts: Factorization,
}

/// How much of each global's effect a basis loses, at its reference point.
#[derive(Clone, Debug, PartialEq)]
pub struct Fidelity {
    /// For each global, the largest fraction lost of any element's score. It is `None` if some
    /// element has no effect at all, which is a fault of the model.
    pub lost: IndexMap<String, Option<f64>>,
    /// The Fisher matrix of those globals, under the basis's own weights.
    pub fisher: Array,
    /// What is left of it in the basis.
    pub projected_fisher: Array,
}

impl Basis {
    /// Builds a basis for the prediction of `model`, whose noise and flags give the metric.
    pub fn new(model: &Model, parts: &Factorization, settings: &Reduction) -> Result<Self> {
        let twin = Twin::new(model, parts, &settings.reference)?;
        let dictionary = Arc::new(settings.dictionary(model, &twin)?);
        Ok(Self { dictionary, twin: Arc::new(twin), parts: parts.clone() })
    }

    /// Joins stored arrays to the model that they were made from.
    pub(crate) fn attach(
        dictionary: &Arc<Dictionary>,
        model: &Model,
        parts: &Factorization,
    ) -> Result<Self> {
        let twin = Arc::new(Twin::new(model, parts, &dictionary.reference)?);
        let other = |stored: String, found: String| {
            Err(Error::OtherModel { what: "the prediction behind the basis".into(), stored, found })
        };
        let [stored, found] = [dictionary.shape, model.data().shape()];
        if stored != found {
            let [stored, found] =
                [stored, found].map(|[rows, columns]| format!("{rows} x {columns}"));
            return other(stored, found);
        }
        let probes = twin.probes(&dictionary.support)?;
        if probes.len() != dictionary.probes.shape()[0] {
            let found = quoted(twin.globals.iter().map(|site| &site.name));
            return other(
                format!("of {}", quoted(dictionary.support.keys())),
                format!("of {found}"),
            );
        }
        for (index, probe) in probes.iter().enumerate() {
            let (stored, mut change) =
                (dictionary.probes.row_values(index), dictionary.project(probe));
            add_scaled(&mut change, -1.0, stored);
            let [change, whole] = [&change[..], stored].map(|values| dot(values, values).sqrt());
            if change.is_nan() || change > SAME * whole {
                return other(
                    "as stored".into(),
                    format!("off by {:.1e} of itself", change / whole),
                );
            }
        }
        // The rows hold every nuisance of the model that they were made from.
        let is_held =
            |own: &Vec<f64>| dictionary.norm(&dictionary.loss(own)) <= 1e-6 * dictionary.norm(own);
        if !twin.nuisance_columns()?.iter().all(is_held) {
            return other("inclusive of each nuisance".into(), "not".into());
        }
        Ok(Self { dictionary: dictionary.clone(), twin, parts: parts.clone() })
    }

    /// The same basis for another model, which is refused unless it makes the same predictions.
    pub fn for_model(&self, model: &Model) -> Result<Self> {
        Self::attach(&self.dictionary, model, &self.parts)
    }

    /// A row for each pattern, in the units of the data, with a value for each cell.
    pub fn rows(&self) -> &Array {
        &self.dictionary.rows
    }

    /// The rows are orthonormal once each cell is multiplied by its weight.
    pub fn weights(&self) -> &Array {
        &self.dictionary.weights
    }

    /// Where the basis holds.
    pub(crate) fn support(&self) -> &Support {
        &self.dictionary.support
    }

    /// The globals at the reference point.
    pub(crate) fn reference(&self) -> Values {
        let value = |(name, init): (&String, &Array)| {
            (name.clone(), self.dictionary.reference.get(name).unwrap_or(init).clone())
        };
        self.parts.prior().init().iter().map(value).collect()
    }

    /// What the basis keeps of each global's effect.
    pub fn fidelity(&self) -> Result<Fidelity> {
        let (dictionary, scores) = (&self.dictionary, self.twin.scores(self.twin.anchor())?);
        let fraction = |score: &Vec<f64>| {
            let whole = dictionary.norm(score);
            (whole > 0.0).then(|| dictionary.norm(&dictionary.loss(score)) / whole)
        };
        let worst = |site: Site| {
            let mut each = scores[site.range].iter().map(fraction);
            (site.name, each.try_fold(0.0, |worst: f64, lost| Some(worst.max(lost?))))
        };
        let packed = Site::pack(crate::factorization::columns(&self.twin.globals));
        let kept: Vec<_> = scores.iter().map(|score| dictionary.project(score)).collect();
        let (size, weights) = ([scores.len(); 2], dictionary.weights.values());
        Ok(Fidelity {
            lost: packed.into_iter().map(worst).collect(),
            fisher: Array::from_fn(size, |i, j| dictionary::inner(weights, &scores[i], &scores[j])),
            projected_fisher: Array::from_fn(size, |i, j| dot(&kept[i], &kept[j])),
        })
    }

    pub(crate) fn dictionary(&self) -> &Arc<Dictionary> {
        &self.dictionary
    }

    pub(crate) fn twin(&self) -> &Twin {
        &self.twin
    }

    pub(crate) fn parts(&self) -> &Factorization {
        &self.parts
    }

    /// The place among the globals' elements of each score.
    pub(crate) fn positions(&self) -> Vec<usize> {
        let moves = |site: &&Site| self.twin.globals.iter().any(|own| own.name == site.name);
        self.parts
            .prior()
            .sites()
            .iter()
            .filter(moves)
            .flat_map(|site| site.range.clone())
            .collect()
    }

    pub(crate) fn predict(&self, at: &Values) -> Result<Vec<f64>> {
        Ok(self.twin.predict(&[self.twin.point(at)?])?.swap_remove(0))
    }

    /// The coefficients at a point, less those of the reference point.
    pub(crate) fn steps(&self, at: &Values) -> Result<Vec<f64>> {
        let mut steps = self.dictionary.project(&self.predict(at)?);
        add_scaled(&mut steps, -1.0, self.dictionary.reference_coefficients());
        Ok(steps)
    }

    /// The same as one row, in tensor code. `global` gives a value by name.
    pub(crate) fn trace(&self, global: impl Fn(&str) -> Field) -> rheplicant::Result<Field> {
        let globals: Vec<_> = self.twin.globals.iter().map(|site| global(&site.name)).collect();
        let (rows, weights) = (&self.dictionary.rows, self.dictionary.weights.values());
        let mut prediction = self.twin.trace(&globals)?;
        if weights.contains(&0.0) {
            prediction = Field::scalar(0.0).replace(&self.weights().clone().into(), &prediction);
        }
        let projector = Array::from_fn([weights.len(), self.dictionary.size()], |cell, k| {
            if weights[cell] == 0.0 {
                0.0
            } else {
                rows.at(k, cell) * weights[cell] * weights[cell]
            }
        });
        let row = Field::from(prediction.tensor().reshape([1, weights.len()]));
        let reference = Array::row(self.dictionary.reference_coefficients());
        Ok(row.matmul(&projector.into()) - Field::from(reference))
    }
}

impl Fidelity {
    /// Refuses a basis that loses more than this fraction of some global's effect.
    pub fn refuse_above(&self, tolerance: f64) -> Result<()> {
        crate::error::require(tolerance >= 0.0, "the tolerance", tolerance, "zero or more")?;
        if let Some((name, _)) = self.lost.iter().find(|(_, lost)| lost.is_none()) {
            let problem =
                "has no effect on the prediction at the reference point; check its binding";
            return Err(Error::scope(name, problem));
        }
        let offenders: Vec<_> = (self.lost.iter())
            .filter_map(|(name, lost)| {
                lost.filter(|&lost| lost > tolerance).map(|lost| (name, lost))
            })
            .map(|(name, lost)| format!("{lost:.1e} of `{name}`"))
            .collect();
        if offenders.is_empty() {
            return Ok(());
        }
        Err(Error::Basis(format!("it loses {}; seed it, or make it larger", offenders.join(", "))))
    }
}
