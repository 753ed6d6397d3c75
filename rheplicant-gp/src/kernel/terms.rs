//! A stationary kernel multiplied out, which is how its spectrum and its Markov form are found.

use std::f64::consts::TAU;

use rheplicant::{Array, Expr, Field};

use super::{Kernel, Node, Profile};

const MAX_TERMS: usize = 64;

/// A product of variances and of kernels of unit variance.
#[derive(Clone, Default)]
pub(crate) struct Term<'a> {
    pub variances: Vec<&'a Expr>,
    pub leaves: Vec<Leaf<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Leaf<'a> {
    White,
    /// With its length or period, and the one axis that it is confined to.
    Stationary(&'a Profile, &'a Expr, Option<usize>),
}

impl Kernel {
    /// The terms whose sum it is, unless it is not stationary or they are too many.
    pub(crate) fn terms(&self) -> Option<Vec<Term<'_>>> {
        self.terms_on(None)
    }

    /// The variances that multiply the whole, and what they multiply.
    pub(crate) fn factored(&self) -> (Vec<Expr>, Self) {
        let (variances, rest) = self.peel();
        (variances, rest.unwrap_or_else(|| Self::constant(1.0)))
    }

    fn peel(&self) -> (Vec<Expr>, Option<Self>) {
        match &*self.0 {
            Node::Constant(variance) => (vec![variance.clone()], None),
            Node::Product(a, b) => {
                let ((first, a), (second, b)) = (a.peel(), b.peel());
                ([first, second].concat(), a.into_iter().chain(b).reduce(|a, b| a * b))
            }
            _ => (Vec::new(), Some(self.clone())),
        }
    }

    fn terms_on(&self, axis: Option<usize>) -> Option<Vec<Term<'_>>> {
        let one = |leaf| vec![Term { leaves: vec![leaf], ..Term::default() }];
        let terms = match &*self.0 {
            Node::Constant(variance) => vec![Term { variances: vec![variance], ..Term::default() }],
            Node::White => one(Leaf::White),
            Node::Stationary(profile, length) => one(Leaf::Stationary(profile, length, axis)),
            Node::On(own, inner) => inner.terms_on(axis.or(Some(*own)))?,
            Node::Sum(a, b) => [a.terms_on(axis)?, b.terms_on(axis)?].concat(),
            Node::Product(a, b) => {
                let (left, right) = (a.terms_on(axis)?, b.terms_on(axis)?);
                let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
                pairs
                    .map(|(a, b)| Term {
                        variances: [&a.variances[..], &b.variances].concat(),
                        leaves: [&a.leaves[..], &b.leaves].concat(),
                    })
                    .collect()
            }
            Node::Dot { .. } | Node::Mixing(_) | Node::Custom(..) => return None,
        };
        (terms.len() <= MAX_TERMS).then_some(terms)
    }
}

/// A row with the variance of the periodic kernel in each of its first `count` harmonics, the
/// constant one included (Solin & Sarkka 2014).
pub(crate) fn harmonics(smoothness: &Field, count: usize) -> Field {
    // The trapezium rule on a period is exact but for harmonics beyond three times those kept.
    let nodes = 4 * count;
    let angle = |node: usize| TAU * node as f64 / nodes as f64;
    let cosines = Field::from(Array::from_fn([1, nodes], |_, node| angle(node).cos() - 1.0));
    let transform = Array::from_fn([nodes, count], |node, harmonic| {
        (angle(node * harmonic)).cos() * if harmonic == 0 { 1.0 } else { 2.0 } / nodes as f64
    });
    (cosines / smoothness.square()).exp().matmul(&transform.into())
}
