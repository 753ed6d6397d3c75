//! Lossy networks between a source and the receiver. What they absorb they also emit.

use std::f64::consts::{LN_10, TAU};

use burn::module::Module;
use rheplicant::{Array, Complex, Error, Field, Parameter, Result, State, Varies};

use crate::axis::log_ratios;
use crate::reflection::SPEED_OF_LIGHT;

/// A source as the receiver sees it. With `T` the termination's temperature and `T_source` that of
/// the whole, `(1 - |gamma|^2) T_source` is `passed T` plus each weight times its temperature.
/// In this form nothing is divided by `1 - |gamma|^2`, which is 0 for a lossless open or short.
pub(crate) struct Source {
    pub gamma: Complex,
    pub passed: Field,
    /// A weight and a temperature for each network.
    pub emitted: Vec<(Field, Field)>,
}

impl Source {
    pub fn new(gamma: Complex) -> Self {
        Self { passed: 1.0 - gamma.norm_sqr(), gamma, emitted: Vec::new() }
    }

    /// The source on port 1 of a network at `temperature`, seen from port 2.
    fn through(self, [s11, s21, s12, s22]: [Complex; 4], temperature: Field) -> Self {
        let onward = &s21 * &(&Field::scalar(1.0) / &(&s11 * &self.gamma).one_minus());
        let echo = &(&s12 * &onward) * &self.gamma;
        let gamma = Complex { re: s22.re + echo.re, im: s22.im + echo.im };
        let kept = onward.norm_sqr();
        let own = 1.0 - gamma.norm_sqr() - &kept * (1.0 - self.gamma.norm_sqr());
        let earlier = self.emitted.into_iter().map(|(weight, t)| (weight * &kept, t));
        let emitted = earlier.chain([(own, temperature)]).collect();
        Self { gamma, passed: self.passed * kept, emitted }
    }
}

/// A coaxial cable at a physical temperature, whose loss rises with frequency.
///
/// With `x = freq / ref_freq`, it loses `conductor_loss sqrt(x) + dielectric_loss x` decibels in
/// each metre. Its impedance is real, and its delay is the same at every frequency.
#[derive(Module, Debug)]
pub struct Coax {
    length: Parameter,
    velocity_factor: Parameter,
    conductor_loss: Parameter,
    dielectric_loss: Parameter,
    impedance: Parameter,
    t_cable: Parameter,
    ref_freq: f64,
}

impl Coax {
    /// A lossless 50 ohm cable of `length` metres. `t_cable` (K) may vary in time.
    pub fn new(length: f64, velocity_factor: f64, t_cable: impl Into<Parameter>) -> Self {
        Self {
            length: length.into(),
            velocity_factor: velocity_factor.into(),
            conductor_loss: 0.0.into(),
            dielectric_loss: 0.0.into(),
            impedance: 50.0.into(),
            t_cable: t_cable.into(),
            ref_freq: 1.0,
        }
    }

    /// Sets the two losses, in decibels for each metre at `ref_freq` (Hz).
    pub fn loss(self, conductor: f64, dielectric: f64, ref_freq: f64) -> Self {
        Self {
            conductor_loss: conductor.into(),
            dielectric_loss: dielectric.into(),
            ref_freq,
            ..self
        }
    }

    /// Sets the characteristic impedance, in ohms.
    pub fn impedance(self, impedance: f64) -> Self {
        Self { impedance: impedance.into(), ..self }
    }

    pub(crate) fn carry(&self, source: Source, z0: f64, state: &State) -> Result<Source> {
        let number = |name, parameter: &Parameter| parameter.on(state, name, Varies::Never);
        let x = Field::per_channel(log_ratios(state, self.ref_freq)?).exp();
        let decibels = number("conductor_loss", &self.conductor_loss)? * x.sqrt()
            + number("dielectric_loss", &self.dielectric_loss)? * x;
        let length = number("length", &self.length)?;
        let delay = &length / (number("velocity_factor", &self.velocity_factor)? * SPEED_OF_LIGHT);
        let one_way = Complex::polar(
            &(decibels * (length * (-LN_10 / 20.0))).exp(),
            &(state.freq() * (delay * -TAU)),
        );
        let impedance = number("impedance", &self.impedance)?;
        let (step, round_trip) = ((&impedance - z0) / (impedance + z0), &one_way * &one_way);
        let echoes =
            Complex { re: &round_trip.re * step.square(), im: &round_trip.im * step.square() }
                .one_minus();
        let s11 = &round_trip.one_minus() * &(&step / &echoes);
        let s21 = &one_way * &(&(1.0 - step.square()) / &echoes);
        let t_cable = self.t_cable.on(state, "t_cable", Varies::InTime)?;
        Ok(source.through([s11.clone(), s21.clone(), s21, s11], t_cable))
    }
}

/// A passive network of measured S-parameters, at a physical temperature. Port 2 faces the receiver.
#[derive(Module, Debug)]
pub struct TwoPort {
    t_cable: Parameter,
    #[module(skip)]
    s: [[Array; 2]; 4],
}

impl TwoPort {
    /// From the real and imaginary parts of S11, S21, S12 and S22 on the grid's channels.
    /// `t_cable` (K) may vary in time.
    pub fn new(s: [[Vec<f64>; 2]; 4], t_cable: impl Into<Parameter>) -> Self {
        Self { t_cable: t_cable.into(), s: s.map(|parts| parts.map(Array::row)) }
    }

    pub(crate) fn carry(&self, source: Source, state: &State) -> Result<Source> {
        let s = self.s.each_ref().map(|parts| {
            let [re, im] = parts.each_ref().map(|part| Field::per_channel(part.values()));
            Complex { re, im }
        });
        for part in s.iter().flat_map(|z| [&z.re, &z.im]) {
            part.check("an S-parameter", state.grid().shape())?;
        }
        // A measured cable can come out a little over 1.
        let returned = (s[0].norm_sqr() + s[1].norm_sqr()).to_array()?;
        if let Some(power) = returned.values().iter().find(|power| !(..=1.1).contains(*power)) {
            return Err(Error::setting(
                "|S11|^2 + |S21|^2",
                power,
                "at most 1 in a passive network",
            ));
        }
        Ok(source.through(s, self.t_cable.on(state, "t_cable", Varies::InTime)?))
    }
}
