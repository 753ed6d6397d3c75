//! Physical parts of a bandpass. To combine them, place a [`Pipeline`](rheplicant::Pipeline) at
//! `bandpass`.

use std::f64::consts::TAU;

use burn::module::Module;
use rheplicant::{Error, Field, Operator, Parameter, Result, State, Varies};

use crate::axis::log_ratios;

/// The edge of a Butterworth filter: `d / (1 + (freq / corner)^(2 order))` for a low pass, and the
/// same in `corner / freq` for a high pass.
#[derive(Module, Debug)]
pub struct Butterworth {
    corner: Parameter,
    order: u32,
    is_low_pass: bool,
}

impl Butterworth {
    /// Passes what is below `corner` (Hz), where the power is halved.
    pub fn low_pass(corner: f64, order: u32) -> Self {
        Self { corner: corner.into(), order, is_low_pass: true }
    }

    /// Passes what is above `corner` (Hz), where the power is halved.
    pub fn high_pass(corner: f64, order: u32) -> Self {
        Self { is_low_pass: false, ..Self::low_pass(corner, order) }
    }
}

impl Operator for Butterworth {
    fn forward(&self, state: &State) -> Result<State> {
        if self.order == 0 {
            return Err(Error::setting("order", 0, "at least 1"));
        }
        let slope = f64::from(self.order) * if self.is_low_pass { -2.0 } else { 2.0 };
        // As a sigmoid of the logarithm it cannot overflow, however steep it is.
        let log_ratio = Field::per_channel(log_ratios(state, 1.0)?)
            - self.corner.on(state, "corner", Varies::Never)?.ln();
        state.with_data(state.data()? * (log_ratio * slope).sigmoid())
    }

    fn node(&self) -> Option<&str> {
        Some("bandpass")
    }
}

/// The ripple between two mismatches: `d / |1 - reflection exp(i phase - 2 pi i freq delay)|^2`.
#[derive(Module, Debug)]
pub struct StandingWave {
    reflection: Parameter,
    phase: Parameter,
    delay: Parameter,
}

impl StandingWave {
    /// `reflection` and `phase` (radians) are the magnitude and angle of the product of the two
    /// reflection coefficients: one number each, or one for each channel. `delay` (s) is the round trip.
    pub fn new(reflection: impl Into<Parameter>, phase: impl Into<Parameter>, delay: f64) -> Self {
        Self { reflection: reflection.into(), phase: phase.into(), delay: delay.into() }
    }
}

impl Operator for StandingWave {
    fn forward(&self, state: &State) -> Result<State> {
        let size = self.reflection.on(state, "reflection", Varies::InFreq)?;
        let angle = self.phase.on(state, "phase", Varies::InFreq)?
            - state.freq() * (self.delay.on(state, "delay", Varies::Never)? * TAU);
        state.with_data(state.data()? / (1.0 + &size * (&size - 2.0 * angle.cos())))
    }

    fn node(&self) -> Option<&str> {
        Some("bandpass")
    }
}
