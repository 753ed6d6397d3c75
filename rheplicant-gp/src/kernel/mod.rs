//! Kernels and their algebra.

mod eval;
mod parse;
mod terms;

use std::fmt;
use std::ops::{Add, Mul};
use std::sync::Arc;

use indexmap::IndexSet;
use rheplicant::{Expr, Field, Result};

pub(crate) use eval::{positive, scales};
pub(crate) use terms::{Leaf, harmonics};

/// The covariance of a process between two points.
///
/// A stock kernel has a variance of 1. Multiply it by a variance, and add or multiply kernels:
/// `var("variance") * Kernel::matern32(10e6) + Kernel::white(0.1)`. Text such as
/// `"(20 K)^2 * matern32(10 MHz)"` parses into one.
///
/// A hyperparameter is a number or a formula in latents. A length or a period is one number, or a
/// list with one for each axis. Below, `r` is the distance in lengths.
#[derive(Clone, Debug)]
pub struct Kernel(Arc<Node>);

#[derive(Debug)]
enum Node {
    Constant(Expr),
    /// 1 between points that coincide.
    White,
    /// With its length or period.
    Stationary(Profile, Expr),
    /// `(offset + u . u')^degree`, with `u = (x - centre) / length`.
    Dot {
        centre: Expr,
        length: Expr,
        offset: f64,
        degree: u8,
    },
    Mixing(Expr),
    Custom(Vec<Expr>, Custom),
    On(usize, Kernel),
    Sum(Kernel, Kernel),
    Product(Kernel, Kernel),
}

#[derive(Debug)]
pub(crate) enum Profile {
    Rbf,
    /// With the number of derivatives that its draws have.
    Matern(usize),
    RationalQuadratic(Expr),
    Periodic(Expr),
    Cosine,
}

type Closure = dyn Fn(&[Field], &[Field], &[Field]) -> Result<Field> + Send + Sync;

struct Custom(Box<Closure>);

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a closure")
    }
}

impl Kernel {
    fn of(node: Node) -> Self {
        Self(Arc::new(node))
    }

    /// `exp(-r^2 / 2)`, whose draws are infinitely smooth.
    pub fn rbf(length: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Rbf, length.into()))
    }

    /// `exp(-r)`: the Ornstein-Uhlenbeck process.
    pub fn matern12(length: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Matern(0), length.into()))
    }

    /// `(1 + s) exp(-s)` with `s = sqrt(3) r`, whose draws have one derivative.
    pub fn matern32(length: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Matern(1), length.into()))
    }

    /// `(1 + s + s^2 / 3) exp(-s)` with `s = sqrt(5) r`, whose draws have two.
    pub fn matern52(length: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Matern(2), length.into()))
    }

    /// `(1 + r^2 / (2 alpha))^-alpha`: a mixture of lengths, which narrows as `alpha` grows.
    pub fn rational_quadratic(length: impl Into<Expr>, alpha: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::RationalQuadratic(alpha.into()), length.into()))
    }

    /// `exp(-2 sin^2(pi d / period) / smoothness^2)` for a separation `d`, multiplied over the axes.
    pub fn periodic(period: impl Into<Expr>, smoothness: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Periodic(smoothness.into()), period.into()))
    }

    /// `cos(2 pi d / period)`: a sine wave of any phase. On several axes, it is a plane wave.
    pub fn cosine(period: impl Into<Expr>) -> Self {
        Self::of(Node::Stationary(Profile::Cosine, period.into()))
    }

    /// `u . u'` with `u = (x - centre) / length`: a slope through zero at `centre`.
    pub fn linear(centre: impl Into<Expr>, length: impl Into<Expr>) -> Self {
        Self::of(Node::Dot { centre: centre.into(), length: length.into(), offset: 0.0, degree: 1 })
    }

    /// `(1 + u . u')^degree`, with `u` as for [`linear`](Self::linear).
    pub fn polynomial(centre: impl Into<Expr>, length: impl Into<Expr>, degree: u8) -> Self {
        Self::of(Node::Dot { centre: centre.into(), length: length.into(), offset: 1.0, degree })
    }

    /// `sd^2` between points that coincide, and 0 otherwise. It is part of the process, not noise.
    pub fn white(sd: impl Into<Expr>) -> Self {
        sd.into().pow(2.0) * Self::of(Node::White)
    }

    /// The same covariance between any two points: an offset of this variance.
    pub fn constant(variance: impl Into<Expr>) -> Self {
        Self::of(Node::Constant(variance.into()))
    }

    /// `W W^T` between [outputs](crate::Points::on_outputs), for a matrix `W` with a row for each.
    ///
    /// Times another kernel it is intrinsic coregionalisation, and a sum of such products is linear
    /// coregionalisation (Alvarez, Rosasco & Lawrence 2012).
    pub fn mixing(weights: impl Into<Expr>) -> Self {
        Self::of(Node::Mixing(weights.into()))
    }

    /// A kernel in element-wise tensor code. `covariance` takes the coordinates of one point, those
    /// of the other, and the values of `args`.
    pub fn custom(
        args: impl Into<Vec<Expr>>,
        covariance: impl Fn(&[Field], &[Field], &[Field]) -> Result<Field> + Send + Sync + 'static,
    ) -> Self {
        Self::of(Node::Custom(args.into(), Custom(Box::new(covariance))))
    }

    /// The kernel of one coordinate alone, counted from 0.
    pub fn on_axis(self, axis: usize) -> Self {
        Self::of(Node::On(axis, self))
    }

    /// The hyperparameters that are in the units of the coordinates.
    pub fn lengths(&self) -> Vec<&Expr> {
        let own = self.nodes().into_iter().flat_map(|node| match node {
            Node::Stationary(_, length) => vec![length],
            Node::Dot { centre, length, .. } => vec![centre, length],
            _ => Vec::new(),
        });
        own.collect()
    }

    /// The names that the hyperparameters read, each once.
    pub(crate) fn names(&self) -> IndexSet<&str> {
        let others = self.nodes().into_iter().flat_map(|node| match node {
            Node::Constant(arg)
            | Node::Mixing(arg)
            | Node::Stationary(Profile::RationalQuadratic(arg) | Profile::Periodic(arg), _) => {
                std::slice::from_ref(arg)
            }
            Node::Custom(args, _) => args,
            _ => &[],
        });
        others.chain(self.lengths()).flat_map(Expr::names).filter(|&name| name != "pi").collect()
    }

    fn nodes(&self) -> Vec<&Node> {
        match &*self.0 {
            Node::Sum(a, b) | Node::Product(a, b) => [a.nodes(), b.nodes()].concat(),
            Node::On(_, inner) => inner.nodes(),
            leaf => vec![leaf],
        }
    }
}

impl Add for Kernel {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::of(Node::Sum(self, other))
    }
}

impl Mul for Kernel {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::of(Node::Product(self, other))
    }
}

impl Mul<Kernel> for Expr {
    type Output = Kernel;

    fn mul(self, kernel: Kernel) -> Kernel {
        Kernel::constant(self) * kernel
    }
}

impl Mul<Kernel> for f64 {
    type Output = Kernel;

    fn mul(self, kernel: Kernel) -> Kernel {
        Kernel::constant(self) * kernel
    }
}
