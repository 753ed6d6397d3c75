//! Spectrally smooth foregrounds. Throughout, `x = freq / ref_freq` and `L = ln x`.

use burn::module::Module;
use rheplicant::{Array, Error, Field, Operator, Parameter, Result, State, Varies};

use crate::axis::log_ratios;

/// A power law: `amplitude x^-spectral_index`.
#[derive(Module, Debug)]
pub struct Foreground {
    amplitude: Parameter,
    spectral_index: Parameter,
    ref_freq: f64,
}

impl Foreground {
    /// A power law that is `amplitude` (K) at `ref_freq` (Hz).
    pub fn power_law(amplitude: f64, spectral_index: f64, ref_freq: f64) -> Self {
        Self { amplitude: amplitude.into(), spectral_index: spectral_index.into(), ref_freq }
    }

    /// A spectrum of one of the standard families, about `ref_freq` (Hz).
    pub fn smooth(
        family: ForegroundFamily,
        coefficients: impl Into<Vec<f64>>,
        ref_freq: f64,
    ) -> SmoothForeground {
        SmoothForeground { family, coefficients: Array::row(coefficients).into(), ref_freq }
    }
}

impl Operator for Foreground {
    fn forward(&self, state: &State) -> Result<State> {
        let log_x = Field::per_channel(log_ratios(state, self.ref_freq)?);
        let index = self.spectral_index.on(state, "spectral_index", Varies::Never)?;
        state.with_data(
            self.amplitude.on(state, "amplitude", Varies::Never)? * (index * -log_x).exp(),
        )
    }

    fn node(&self) -> Option<&str> {
        Some("foregrounds")
    }
}

/// The form of a [`SmoothForeground`] in its coefficients `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForegroundFamily {
    /// `exp(sum a_n L^n)`.
    LogPolynomial,
    /// `x^-2.5 sum a_n L^n`. Linear; `a` in kelvin.
    LinLog,
    /// `sum a_n x^(n - 2.5)`. Linear; `a` in kelvin.
    EdgesPolynomial,
    /// `a_0 x^(-2.5 + a_1 + a_2 L) exp(-a_3 / x^2) + a_4 / x^2`: synchrotron emission through an
    /// ionosphere that absorbs and emits. `a_0` and `a_4` in kelvin.
    Physical,
    /// `x^-2.5 (a_0 + a_1 L + a_2 L^2) + a_3 x^-4.5 + a_4 x^-2`. Linear; `a` in kelvin.
    PhysicalLinear,
}

/// A foreground of several coefficients, made by [`Foreground::smooth`].
#[derive(Module, Debug)]
pub struct SmoothForeground {
    #[module(skip)]
    family: ForegroundFamily,
    coefficients: Parameter,
    ref_freq: f64,
}

impl Operator for SmoothForeground {
    fn forward(&self, state: &State) -> Result<State> {
        use ForegroundFamily::*;
        let (a, logs) = (self.coefficients.field(), log_ratios(state, self.ref_freq)?);
        let count = a.shape()[1];
        let is_physical = matches!(self.family, Physical | PhysicalLinear);
        if count == 0 || (is_physical && count != 5) {
            let expected = if is_physical { "5 long" } else { "at least 1 long" };
            return Err(Error::shape("coefficients", format!("{count} long"), expected));
        }
        // The sum over n of a_n x^p L^k, where `term` gives (p, k).
        let series = |term: fn(usize) -> (f64, usize)| {
            let basis = Array::from_fn([count, logs.len()], |n, channel| {
                let (power, order) = term(n);
                (power * logs[channel]).exp() * logs[channel].powi(order as i32)
            });
            a.matmul(&basis.into())
        };
        state.with_data(match self.family {
            LogPolynomial => series(|n| (0.0, n)).exp(),
            LinLog => series(|n| (-2.5, n)),
            EdgesPolynomial => series(|n| (n as f64 - 2.5, 0)),
            PhysicalLinear => {
                series(|n| [(-2.5, 0), (-2.5, 1), (-2.5, 2), (-4.5, 0), (-2.0, 0)][n])
            }
            Physical => {
                let log_x = Field::per_channel(logs);
                let inverse_square = (&log_x * -2.0).exp();
                let exponent = (a.element(1) - 2.5 + a.element(2) * &log_x) * &log_x
                    - a.element(3) * &inverse_square;
                a.element(0) * exponent.exp() + a.element(4) * inverse_square
            }
        })
    }

    fn node(&self) -> Option<&str> {
        Some("foregrounds")
    }
}
