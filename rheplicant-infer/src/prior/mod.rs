//! Priors, each with a map to standard coordinates, and the distributions behind them.
//!
//! Engines work in those coordinates: they are unbounded, of order 1, and 0 at or near the prior's
//! median.

mod applied;
mod density;
mod distribution;
mod family;
mod multivariate;
mod real;
mod special;
mod support;
mod tails;

pub(crate) use applied::{Applied, Spacing, each_element};
pub(crate) use density::gamma_coordinate;
pub use distribution::{Distribution, Gradient};
pub(crate) use family::Family;
pub(crate) use multivariate::Cholesky;
pub use multivariate::{Dirichlet, MultivariateNormal};
pub(crate) use real::Dual;
pub(crate) use special::ln_gamma;
pub(crate) use tails::open_uniform;

use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexMap;
use rheplicant::{Array, Error, Expr, Field, Grid, Result};

use family::FAMILIES;

/// How the elements of a latent are tied together.
#[derive(Clone, Debug)]
pub(crate) enum Link {
    Independent,
    /// They are sorted.
    Ordered,
    /// Standard normals are mixed by this factor, and added to the mean.
    Correlated(Arc<Cholesky>),
    /// Gamma variables are divided by their sum.
    Simplex,
}

/// The distribution of a latent. Unless it says otherwise, the elements are independent.
///
/// An argument is a number, a field, or a formula in the latents declared earlier. Text such as
/// `"uniform(60 MHz, 90 MHz)"` parses into one. The families of counts cannot be priors, and serve
/// [`measure`](crate::ModelBuilder::measure).
#[derive(Clone, Debug)]
pub struct Prior {
    /// That of the standard coordinates, or for an ordered latent of what they add up to.
    pub(crate) base: Family,
    pub(crate) link: Link,
    args: Vec<Expr>,
}

impl Prior {
    fn new(base: Family, args: Vec<Expr>) -> Self {
        Self { base, link: Link::Independent, args }
    }

    /// A density of 1 between two bounds, either of which may be infinite. It is not normalised, so
    /// it gives no evidence and no simulations.
    pub fn flat(low: impl Into<Expr>, high: impl Into<Expr>) -> Self {
        let args = [low.into(), high.into()];
        let is_bound = |arg: usize, open: f64| args[arg].constant().ok() != Some(open);
        let (low, high) = (is_bound(0, f64::NEG_INFINITY), is_bound(1, f64::INFINITY));
        Self::new(Family::Flat { low, high }, args.into())
    }

    /// A Gaussian over all elements, taken row by row. The covariance must be symmetric and positive
    /// definite, with at most 4096 rows.
    pub fn multivariate_normal(mean: impl Into<Expr>, covariance: &Array) -> Result<Self> {
        let link = Link::Correlated(Arc::new(Cholesky::new(covariance)?));
        Ok(Self { link, ..Self::new(Family::Normal, vec![mean.into()]) })
    }

    /// Positive shares that add up to 1, with means in proportion to `concentration`.
    pub fn dirichlet(concentration: impl Into<Expr>) -> Self {
        Self { link: Link::Simplex, ..Self::new(Family::Gamma, vec![concentration.into()]) }
    }

    /// Elements that rise, as if they had been drawn from `each` and then sorted. Its elements must
    /// be independent, and each of its arguments one number.
    pub fn ordered(each: Self) -> Result<Self> {
        match each.link {
            Link::Independent => Ok(Self { link: Link::Ordered, ..each }),
            _ => Err(Error::setting("what is ordered", each.name(), "a prior of one number")),
        }
    }

    /// The arguments.
    pub fn args(&self) -> &[Expr] {
        &self.args
    }

    /// The mean and the standard deviation, if this is a plain normal distribution.
    pub fn as_normal(&self) -> Option<[&Expr; 2]> {
        match self.args() {
            [mean, sd] if self.family() == Some(Family::Normal) => Some([mean, sd]),
            _ => None,
        }
    }

    /// The arguments that are plain numbers, logarithms or rates, and those in the latent's own units.
    pub fn args_by_unit(&self) -> (&[Expr], &[Expr]) {
        self.args.split_at(self.base.plain_args().min(self.args.len()))
    }

    /// Those that the density of the standard coordinates depends on.
    pub(crate) fn shape_args(&self) -> &[Expr] {
        &self.args[..self.base.shape_args()]
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.link {
            Link::Independent => self.base.signature().0,
            Link::Ordered => "ordered",
            Link::Correlated(_) => "multivariate_normal",
            Link::Simplex => "dirichlet",
        }
    }

    /// The family of each element, if they are independent.
    pub(crate) fn family(&self) -> Option<Family> {
        matches!(self.link, Link::Independent).then_some(self.base)
    }

    /// Whether the latent is an affine function of standard normal coordinates.
    pub(crate) fn is_gaussian(&self) -> bool {
        self.base == Family::Normal && !matches!(self.link, Link::Ordered)
    }

    /// The same family, with `change` applied to each argument.
    pub(crate) fn map(&self, change: impl FnMut(&Expr) -> Expr) -> Self {
        Self { args: self.args.iter().map(change).collect(), ..self.clone() }
    }

    pub(crate) fn given(&self, earlier: &IndexMap<String, Field>, grid: &Grid) -> Result<Applied> {
        let args = self.args.iter().map(|arg| arg.eval(earlier, Some(grid)));
        Ok(self.applied(args.collect::<Result<_>>()?))
    }

    pub(crate) fn applied(&self, args: Vec<Field>) -> Applied {
        Applied { base: self.base, link: self.link.clone(), args }
    }

    fn from_call(formula: &Expr, text: &str) -> Result<Self> {
        let wrong = |expected: &str| Error::setting("the prior", text, expected);
        let (name, args) = formula.as_call().ok_or_else(|| wrong("a call such as normal(0, 1)"))?;
        let is = |known: &str| known.replace('_', "") == name.replace('_', "").to_lowercase();
        let known = FAMILIES.iter().find(|family| is(family.0));
        match (known, args) {
            (Some(("flat", ..)), [low, high]) => Ok(Self::flat(low.clone(), high.clone())),
            (Some(&(_, base, wanted)), _) if args.len() == wanted.len() => {
                Ok(Self::new(base, args.to_vec()))
            }
            (Some((name, _, wanted)), _) => Err(wrong(&format!("{name}({})", wanted.join(", ")))),
            (None, [each]) if is("ordered") => Self::ordered(Self::from_call(each, text)?),
            (None, _) if is("ordered") => {
                Err(wrong("one prior in order, as in ordered(normal(0, 1))"))
            }
            (None, [each]) if is("dirichlet") => Ok(Self::dirichlet(each.clone())),
            (None, _) if is("dirichlet") => {
                let place =
                    |at| Array::from_fn([1, args.len()], |_, column| f64::from(column == at));
                let terms = args.iter().enumerate().map(|(at, arg)| arg.clone() * place(at));
                Ok(Self::dirichlet(terms.fold(Expr::from(0.0), |sum, term| sum + term)))
            }
            (None, _) if is("multivariate_normal") => Err(wrong(
                "given its covariance apart; in an experiment file, write prior = { mean = ..., \
                 covariance = ... }",
            )),
            (None, _) => {
                let names = FAMILIES.iter().map(|family| family.0);
                Err(Error::unknown("prior", name, names.chain(["ordered", "dirichlet"])))
            }
        }
    }
}

impl FromStr for Prior {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let infinity = |name: &str| (name == "inf").then(|| f64::INFINITY.into());
        Self::from_call(&text.parse::<Expr>()?.substitute(&infinity), text)
    }
}
