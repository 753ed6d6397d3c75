//! Reflection coefficients: terminations, measurements, and the cables before them.

use std::f64::consts::TAU;

use burn::module::Module;
use rheplicant::{Complex, Error, Field, Parameter, Result, State, Varies};

use crate::two_port::Source;
use crate::{Coax, TwoPort};

/// In metres per second.
pub(crate) const SPEED_OF_LIGHT: f64 = 299_792_458.0;

/// A matched line. It delays and weakens a reflection, and emits nothing itself; a [`Coax`] does.
#[derive(Module, Debug)]
pub struct Cable {
    length: Parameter,
    loss: Parameter,
    velocity_factor: Parameter,
}

impl Cable {
    /// `length` is in metres. `loss` is the one-way amplitude transmission, so 1 is lossless.
    pub fn new(length: f64, loss: impl Into<Parameter>, velocity_factor: f64) -> Self {
        Self { length: length.into(), loss: loss.into(), velocity_factor: velocity_factor.into() }
    }

    /// The one line that acts as this and `next` in series.
    fn then(&self, next: &Self) -> Self {
        let stretch = self.velocity_factor.field() / next.velocity_factor.field();
        Self {
            length: (self.length.field() + next.length.field() * stretch).into(),
            loss: (self.loss.field() * next.loss.field()).into(),
            velocity_factor: self.velocity_factor.clone(),
        }
    }

    /// `S21^2`, the effect of going there and back.
    fn round_trip(&self, state: &State) -> Result<Complex> {
        let speed =
            self.velocity_factor.on(state, "velocity_factor", Varies::Never)? * SPEED_OF_LIGHT;
        let delay = self.length.on(state, "length", Varies::Never)? / speed;
        let magnitude = self.loss.on(state, "loss", Varies::InFreq)?.square();
        Ok(Complex::polar(&magnitude, &(state.freq() * (delay * (-2.0 * TAU)))))
    }
}

/// A complex reflection coefficient for each channel.
///
/// Its parameters are `re` and `im`, or `impedance`; then `cable.length`, `cable.loss` and
/// `cable.velocity_factor` if it has a cable, and those of `coax` and `two_port`. From the termination
/// to the receiver these three stand in that order, whatever the order in which they are set.
#[derive(Module, Debug)]
pub struct Gamma {
    re: Option<Parameter>,
    im: Option<Parameter>,
    impedance: Option<Parameter>,
    z0: f64,
    cable: Option<Cable>,
    coax: Option<Coax>,
    two_port: Option<TwoPort>,
}

impl Gamma {
    /// From its real and imaginary parts: one number each, or one for each channel.
    pub fn new(re: impl Into<Parameter>, im: impl Into<Parameter>) -> Self {
        Self {
            re: Some(re.into()),
            im: Some(im.into()),
            impedance: None,
            z0: 50.0,
            cable: None,
            coax: None,
            two_port: None,
        }
    }

    /// An open end: +1.
    pub fn open() -> Self {
        Self::new(1.0, 0.0)
    }

    /// A short circuit: -1.
    pub fn short() -> Self {
        Self::new(-1.0, 0.0)
    }

    /// A perfect match: 0.
    pub fn matched() -> Self {
        Self::new(0.0, 0.0)
    }

    /// A resistor of `impedance` ohms: `(impedance - z0) / (impedance + z0)`.
    pub fn resistive(impedance: f64) -> Self {
        Self { re: None, im: None, impedance: Some(impedance.into()), ..Self::matched() }
    }

    /// Sets `z0`, in ohms, for a resistor or a coax. It is 50 otherwise.
    pub fn reference_impedance(self, z0: f64) -> Self {
        Self { z0, ..self }
    }

    /// Puts it at the end of `length` metres of air-spaced cable. `loss` is the one-way amplitude
    /// transmission.
    pub fn cable(self, length: f64, loss: f64) -> Self {
        self.behind(Cable::new(length, loss, 1.0))
    }

    /// Puts it at the end of `cable`. Cables in series become the one that acts alike.
    pub fn behind(self, cable: Cable) -> Self {
        Self {
            cable: Some(self.cable.as_ref().map_or(cable.clone(), |first| first.then(&cable))),
            ..self
        }
    }

    /// Sets the one lossy cable between it and the receiver.
    pub fn coax(self, coax: Coax) -> Self {
        Self { coax: Some(coax), ..self }
    }

    /// Sets the one measured network between it and the receiver.
    pub fn two_port(self, two_port: TwoPort) -> Self {
        Self { two_port: Some(two_port), ..self }
    }

    /// The value on the state's channels.
    pub fn on(&self, state: &State) -> Result<Complex> {
        Ok(self.source(state)?.gamma)
    }

    pub(crate) fn source(&self, state: &State) -> Result<Source> {
        let z0 = Error::require_positive("z0", self.z0)?;
        let part = |name, part: &Option<Parameter>| {
            part.as_ref()
                .map_or(Ok(Field::scalar(0.0)), |part| part.on(state, name, Varies::InFreq))
        };
        let mut end = Complex { re: part("re", &self.re)?, im: part("im", &self.im)? };
        if let Some(impedance) = &self.impedance {
            let z = impedance.on(state, "impedance", Varies::Never)?;
            end.re = (&z - z0) / (z + z0);
        }
        let mut source = Source::new(match &self.cable {
            Some(cable) => &cable.round_trip(state)? * &end,
            None => end,
        });
        if let Some(coax) = &self.coax {
            source = coax.carry(source, z0, state)?;
        }
        match &self.two_port {
            Some(two_port) => two_port.carry(source, z0, state),
            None => Ok(source),
        }
    }
}
