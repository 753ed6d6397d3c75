//! The update of a block by the user's own closure.

use std::sync::Arc;

use rheplicant::Stream;

use crate::{Error, Evaluator, Result, Target};

type Propose = dyn Fn(&[f64], &mut Stream) -> (Vec<f64>, f64) + Send + Sync;

/// The closure of a [`Block`](crate::Block). Clones share it, and only they are equal.
#[derive(Clone, serde::Serialize)]
pub struct Gibbs {
    /// Whether it draws from the full conditional, and so needs no test.
    pub(super) is_exact: bool,
    #[serde(skip)]
    propose: Arc<Propose>,
}

impl Gibbs {
    pub(super) fn new(
        is_exact: bool,
        propose: impl Fn(&[f64], &mut Stream) -> (Vec<f64>, f64) + Send + Sync + 'static,
    ) -> Self {
        Self { is_exact, propose: Arc::new(propose) }
    }

    /// Moves `point`, and returns whether it did. `physical` gives the density of the physical values.
    pub(super) fn update(
        &self,
        (target, physical): (&dyn Target, &mut dyn Evaluator),
        (names, positions): (&[String], &[usize]),
        point: &mut Vec<f64>,
        stream: &mut Stream,
    ) -> Result<bool> {
        let refuse = |what: &str, found: String, expected: &str| Error::Latent {
            latent: names.join("`, `"),
            error: rheplicant::Error::setting(what, found, expected),
        };
        let mut values = point.clone();
        physical.physical(point, &mut values)?;
        let (own, log_ratio) = (self.propose)(&values, stream);
        if own.len() != positions.len() {
            let what = "the number of values from the closure";
            return Err(refuse(what, own.len().to_string(), &positions.len().to_string()));
        }
        if log_ratio.is_nan() {
            return Err(refuse("the closure's log ratio", "NaN".into(), "a number"));
        }
        positions.iter().zip(&own).for_each(|(&at, &value)| values[at] = value);
        // The other latents keep their physical values, so the coordinates of any whose prior depends
        // on this block change too.
        let mut next = match target.standard(&values) {
            Err(_) if !self.is_exact => return Ok(false),
            next => next?,
        };
        let density = physical.value(&next)?;
        if self.is_exact && !density.is_finite() {
            let found = format!("{:?}", &own[..own.len().min(6)]);
            return Err(refuse("the closure's draw", found, "where the posterior is above zero"));
        }
        let moves = self.is_exact
            || (density.is_finite()
                && stream.uniform().ln() < density - physical.value(point)? + log_ratio);
        if moves {
            target.redraw(&mut next, stream);
            *point = next;
        }
        Ok(moves)
    }
}

impl PartialEq for Gibbs {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.propose, &other.propose)
    }
}

impl Eq for Gibbs {}

impl std::fmt::Debug for Gibbs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.is_exact { "Gibbs" } else { "Hastings" })
    }
}
