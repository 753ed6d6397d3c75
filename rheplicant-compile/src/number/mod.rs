//! Functions of one number, written once for both executors.
//!
//! They are generic over [`Real`]: on `f64` they compute, and on a GPU's variables they write the
//! kernel that computes. They have no branches, so that loops over them vectorise. None relies on
//! `mul_add` rounding only once, which Vulkan does not promise.

pub(crate) mod elementary;
pub(crate) mod random;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

/// The four operations, with `T` on the right.
pub(crate) trait Arithmetic<T>:
    Sized
    + Add<T, Output = Self>
    + Sub<T, Output = Self>
    + Mul<T, Output = Self>
    + Div<T, Output = Self>
{
}

impl<T, R> Arithmetic<T> for R where
    R: Add<T, Output = R> + Sub<T, Output = R> + Mul<T, Output = R> + Div<T, Output = R>
{
}

/// A float64.
pub(crate) trait Real:
    Copy + From<f64> + Neg<Output = Self> + Arithmetic<Self> + Arithmetic<f64>
{
    type Bits: Integer<i64>;
    type Test: Copy + BitAnd<Output = Self::Test>;

    fn mul_add(self, factor: Self, term: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    fn copysign(self, sign: Self) -> Self;
    fn bits(self) -> Self::Bits;
    fn from_bits(bits: Self::Bits) -> Self;
    fn below(self, other: impl Into<Self>) -> Self::Test;
    fn equals(self, other: impl Into<Self>) -> Self::Test;
    fn pick(test: Self::Test, yes: impl Into<Self>, no: impl Into<Self>) -> Self;

    #[inline(always)]
    fn above(self, other: impl Into<Self>) -> Self::Test {
        other.into().below(self)
    }

    #[inline(always)]
    fn finite(self) -> Self::Test {
        self.abs().below(f64::INFINITY)
    }

    /// Limited to `low..=high`. NaN stays NaN.
    #[inline(always)]
    fn within(self, low: f64, high: f64) -> Self {
        let raised = Self::pick(self.below(low), low, self);
        Self::pick(raised.above(high), high, raised)
    }
}

/// An integer like `T`, whose sums wrap.
pub(crate) trait Integer<T>:
    Copy
    + From<T>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    fn plus(self, other: impl Into<Self>) -> Self;
    fn minus(self, other: impl Into<Self>) -> Self;
}

impl Real for f64 {
    type Bits = i64;
    type Test = bool;

    #[inline(always)]
    fn mul_add(self, factor: Self, term: Self) -> Self {
        self.mul_add(factor, term)
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.abs()
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        self.sqrt()
    }

    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        self.copysign(sign)
    }

    #[inline(always)]
    fn bits(self) -> i64 {
        self.to_bits() as i64
    }

    #[inline(always)]
    fn from_bits(bits: i64) -> Self {
        Self::from_bits(bits as u64)
    }

    #[inline(always)]
    fn below(self, other: impl Into<Self>) -> bool {
        self < other.into()
    }

    #[inline(always)]
    fn equals(self, other: impl Into<Self>) -> bool {
        self == other.into()
    }

    #[inline(always)]
    fn pick(test: bool, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        if test { yes.into() } else { no.into() }
    }
}

macro_rules! integers {
    ($($T:ty)*) => {$(
        impl Integer<$T> for $T {
            #[inline(always)]
            fn plus(self, other: impl Into<Self>) -> Self {
                self.wrapping_add(other.into())
            }

            #[inline(always)]
            fn minus(self, other: impl Into<Self>) -> Self {
                self.wrapping_sub(other.into())
            }
        }
    )*};
}

integers!(i64 u32);
