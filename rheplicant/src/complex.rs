//! Complex numbers as a pair of fields.

use std::ops::{Div, Mul};

use crate::Field;

/// A complex quantity on the grid.
#[derive(Clone, Debug)]
pub struct Complex {
    /// The real part.
    pub re: Field,
    /// The imaginary part.
    pub im: Field,
}

impl Complex {
    /// `magnitude * exp(i phase)`, with the phase in radians.
    pub fn polar(magnitude: &Field, phase: &Field) -> Self {
        Self { re: magnitude * phase.cos(), im: magnitude * phase.sin() }
    }

    /// The squared magnitude.
    pub fn norm_sqr(&self) -> Field {
        self.re.square() + self.im.square()
    }

    /// `1 - self`.
    pub fn one_minus(&self) -> Self {
        Self { re: 1.0 - &self.re, im: -&self.im }
    }
}

impl Mul for &Complex {
    type Output = Complex;

    fn mul(self, other: Self) -> Complex {
        Complex {
            re: &self.re * &other.re - &self.im * &other.im,
            im: &self.re * &other.im + &self.im * &other.re,
        }
    }
}

impl Div<&Complex> for &Field {
    type Output = Complex;

    fn div(self, divisor: &Complex) -> Complex {
        let scale = self / divisor.norm_sqr();
        Complex { re: &scale * &divisor.re, im: -(scale * &divisor.im) }
    }
}
