//! The numbers that densities are written over: plain ones, ones that carry derivatives, and fields.

use std::cell::RefCell;
use std::f64::consts::FRAC_2_SQRT_PI;
use std::ops::{Add, Div, Mul, Neg, Sub};

use burn::tensor::Tensor;
use rheplicant::Field;

pub(crate) trait Real:
    Copy
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Add<f64, Output = Self>
    + Mul<f64, Output = Self>
{
    /// A constant of the same kind.
    fn lift(self, value: f64) -> Self;
    /// `yes` where this is above zero, and `no` elsewhere, as for NaN.
    fn pick(self, yes: Self, no: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn exp(self) -> Self;
    fn expm1(self) -> Self;
    fn ln(self) -> Self;
    fn ln1p(self) -> Self;
    fn softplus(self) -> Self;
    fn sinh(self) -> Self;
    fn asinh(self) -> Self;
    fn erf(self) -> Self;

    fn recip(self) -> Self {
        self.lift(1.0) / self
    }
}

/// A value with its derivatives by `N` variables.
#[derive(Clone, Copy)]
pub(crate) struct Dual<const N: usize>(pub f64, pub [f64; N]);

impl<const N: usize> Dual<N> {
    /// The variable numbered `index`. From `N` on, it is a constant.
    pub fn variable(value: f64, index: usize) -> Self {
        Self(value, std::array::from_fn(|i| f64::from(i == index)))
    }

    #[inline(always)]
    fn chain(self, value: f64, slope: f64) -> Self {
        Self(value, self.1.map(|own| own * slope))
    }

    #[inline(always)]
    fn join(self, other: Self, value: f64, [left, right]: [f64; 2]) -> Self {
        Self(value, std::array::from_fn(|i| self.1[i] * left + other.1[i] * right))
    }
}

/// A field in a list that only grows, so that formulas can copy it.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a>(&'a RefCell<Vec<Field>>, usize);

impl Node<'_> {
    fn field(self) -> Field {
        self.0.borrow()[self.1].clone()
    }

    fn with(self, field: Field) -> Self {
        let mut fields = self.0.borrow_mut();
        fields.push(field);
        Self(self.0, fields.len() - 1)
    }
}

/// Runs `formula` as tensor code. Arguments that are not given are 1.
pub(crate) fn on_fields(
    x: &Field,
    args: &[Field],
    formula: impl for<'a> FnOnce(Node<'a>, [Node<'a>; 4]) -> Node<'a>,
) -> Field {
    let fields = RefCell::new([std::slice::from_ref(x), args, &[Field::scalar(1.0)]].concat());
    let args = std::array::from_fn(|index| Node(&fields, 1 + index.min(args.len())));
    formula(Node(&fields, 0), args).field()
}

/// Each function: its plain form, its value and slope at `$x`, and its form on a field.
macro_rules! functions {
    ($x:ident: $($name:ident => $plain:expr, $slope:expr, $field:expr;)*) => {
        impl Real for f64 {
            fn lift(self, value: f64) -> Self {
                value
            }

            fn pick(self, yes: Self, no: Self) -> Self {
                if self > 0.0 { yes } else { no }
            }

            $(#[inline(always)]
            fn $name(self) -> Self {
                $plain(self)
            })*
        }

        impl<const N: usize> Real for Dual<N> {
            fn lift(self, value: f64) -> Self {
                Self(value, [0.0; N])
            }

            fn pick(self, yes: Self, no: Self) -> Self {
                if self.0 > 0.0 { yes } else { no }
            }

            $(#[inline(always)]
            fn $name(self) -> Self {
                let $x = self.0;
                let value = $plain($x);
                self.chain(value, $slope(value))
            })*
        }

        impl Real for Node<'_> {
            fn lift(self, value: f64) -> Self {
                self.with(Field::scalar(value))
            }

            fn pick(self, yes: Self, no: Self) -> Self {
                let mask = self.field().map(|x| x.zeros_like().mask_fill(x.greater_elem(0.0), 1.0));
                self.with(no.field().replace(&mask, &yes.field()))
            }

            $(fn $name(self) -> Self {
                self.with($field(&self.field()))
            })*
        }
    };
}

#[inline(always)]
fn softplus(x: f64) -> f64 {
    (if x < 0.0 { 0.0 } else { x }) + (-x.abs()).exp().ln_1p()
}

#[inline(always)]
fn sigmoid(x: f64) -> f64 {
    let tail = (-x.abs()).exp();
    (if x < 0.0 { tail } else { 1.0 }) / (1.0 + tail)
}

functions! { x:
    abs => f64::abs, |_| f64::from(x > 0.0) - f64::from(x < 0.0), Field::abs;
    sqrt => f64::sqrt, |root: f64| 0.5 / root, Field::sqrt;
    exp => f64::exp, |value| value, Field::exp;
    expm1 => f64::exp_m1, |_| x.exp(), Field::expm1;
    ln => f64::ln, |_| 1.0 / x, Field::ln;
    ln1p => f64::ln_1p, |_| 1.0 / (1.0 + x), Field::ln1p;
    softplus => softplus, |_| sigmoid(x), Field::softplus;
    sinh => f64::sinh, |sinh: f64| sinh.hypot(1.0), |x: &Field| x.map(Tensor::sinh);
    asinh => f64::asinh, |_| 1.0 / x.hypot(1.0), |x: &Field| x.map(Tensor::asinh);
    erf => libm::erf, |_| FRAC_2_SQRT_PI * (-x * x).exp(), |x: &Field| x.map(Tensor::erf);
}

/// Each operator, with its slopes by the two sides.
macro_rules! arithmetic {
    ($a:ident $b:ident: $($Trait:ident $method:ident => $slopes:expr;)*) => {$(
        impl<const N: usize> $Trait for Dual<N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                self.join(other, $a.$method($b), $slopes)
            }
        }

        impl<const N: usize> $Trait<f64> for Dual<N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, $b: f64) -> Self {
                let $a = self.0;
                self.chain($a.$method($b), $slopes[0])
            }
        }

        impl $Trait for Node<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.with(self.field().$method(other.field()))
            }
        }

        impl $Trait<f64> for Node<'_> {
            type Output = Self;
            fn $method(self, number: f64) -> Self {
                self.with(self.field().$method(number))
            }
        }
    )*};
}

arithmetic! { a b:
    Add add => [1.0, 1.0];
    Sub sub => [1.0, -1.0];
    Mul mul => [b, a];
    Div div => [1.0 / b, -a / b / b];
}

impl<const N: usize> Neg for Dual<N> {
    type Output = Self;
    fn neg(self) -> Self {
        self * -1.0
    }
}

impl Neg for Node<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.with(-self.field())
    }
}
