//! Lossy networks between a source and the receiver. What they absorb they also emit.

use std::f64::consts::{LN_10, TAU};

use burn::module::Module;
use rheplicant::{Complex, Error, Field, Parameter, Result, State, Varies};

use crate::axis::log_ratios;
use crate::interpolate::interpolate;
use crate::reflection::SPEED_OF_LIGHT;
use crate::{Complex64, FileError, Touchstone};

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
    s: [Vec<Complex64>; 4],
}

impl TwoPort {
    /// Ports 1 and 2 of a sweep, referred to 50 ohms, for a twin whose channels are `freq`.
    /// `t_cable` (K) may vary in time.
    pub fn measured(
        sweep: &Touchstone,
        freq: &[f64],
        t_cable: impl Into<Parameter>,
    ) -> Result<Self, FileError> {
        let sweep = sweep.clone().renormalise(50.0)?;
        let s = [
            sweep.interpolate(1, 1, freq)?,
            transmission(&sweep, [2, 1], freq)?,
            transmission(&sweep, [1, 2], freq)?,
            sweep.interpolate(2, 2, freq)?,
        ];
        Ok(Self { t_cable: t_cable.into(), s })
    }

    pub(crate) fn carry(&self, source: Source, z0: f64, state: &State) -> Result<Source> {
        if z0 != 50.0 {
            return Err(Error::setting("z0", z0, "50 ohms behind a measured network"));
        }
        // A measured cable can come out a little over 1.
        let mut returned =
            self.s[0].iter().zip(&self.s[1]).map(|(a, b)| a.norm_sqr() + b.norm_sqr());
        if let Some(power) = returned.find(|&power| power > 1.1) {
            return Err(Error::setting(
                "|S11|^2 + |S21|^2",
                power,
                "at most 1 in a passive network",
            ));
        }
        let s = self.s.each_ref().map(|s| {
            let (re, im): (Vec<f64>, Vec<f64>) = s.iter().map(|s| (s.re, s.im)).unzip();
            Complex { re: Field::per_channel(re), im: Field::per_channel(im) }
        });
        s[0].re.check("the network", state.grid().shape())?;
        Ok(source.through(s, self.t_cable.on(state, "t_cable", Varies::InTime)?))
    }
}

/// A transmission at the frequencies `onto`. Its magnitude is interpolated by itself, since the
/// chord between two points of a turning phase would look like loss.
pub(crate) fn transmission(
    sweep: &Touchstone,
    [row, column]: [usize; 2],
    onto: &[f64],
) -> Result<Vec<Complex64>, FileError> {
    let (chords, known) = (sweep.interpolate(row, column, onto)?, sweep.s(row, column)?);
    let sizes = interpolate(sweep.freq(), |i| known[i].norm(), onto).ok();
    let sizes = sizes.expect("the sweep has just been interpolated at these frequencies");
    Ok(chords
        .iter()
        .zip(sizes)
        .map(|(chord, size)| Complex64::from_polar(size, chord.arg()))
        .collect())
}
