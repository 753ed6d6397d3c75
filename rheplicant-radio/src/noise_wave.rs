//! Mismatch at the receiver's input, and the noise that the receiver sends back to the source.

use burn::module::Module;
use rheplicant::{At, Complex, Error, Field, Named, Operator, Parameter, Result, State, Varies};

use crate::two_port::Source;
use crate::{Gamma, Load, RECEIVER_INPUT};

/// The weights of the source and of the three noise waves (Meys 1978; Rogers & Bowman 2012).
#[derive(Clone, Debug)]
pub struct Couplings {
    /// `F = sqrt(1 - |gamma_rec|^2) / (1 - gamma_src gamma_rec)`.
    pub f: Complex,
    /// `(1 - |gamma_src|^2) |F|^2`.
    pub src: Field,
    /// `|gamma_src F|^2`.
    pub unc: Field,
    /// `Re(gamma_src F)`.
    pub cos: Field,
    /// `Im(gamma_src F)`.
    pub sin: Field,
}

impl Couplings {
    /// From the reflections of the source and of the receiver, on one reference impedance.
    pub fn new(source: &Complex, receiver: &Complex) -> Self {
        let f = &(1.0 - receiver.norm_sqr()).sqrt() / &(source * receiver).one_minus();
        let reflected = source * &f;
        let src = (1.0 - source.norm_sqr()) * f.norm_sqr();
        Self { f, src, unc: reflected.norm_sqr(), cos: reflected.re, sin: reflected.im }
    }
}

/// `d src + t_unc unc + t_cos cos + t_sin sin + t_rx`, with the [`Couplings`] of the source that is
/// connected at each sample.
///
/// Behind a [`Coax`](crate::Coax) or [`TwoPort`](crate::TwoPort) of available gain `G`, `d` is the
/// termination's temperature, and `G d + (1 - G) t_cable` takes its place.
///
/// The four temperatures (K) start at zero and may vary over the grid. Finding all four in each
/// channel takes four switch positions with different reflections.
#[derive(Module, Debug)]
pub struct NoiseWave {
    t_unc: Parameter,
    t_cos: Parameter,
    t_sin: Parameter,
    t_rx: Parameter,
    gamma_rec: Gamma,
    gamma_src: Named<Gamma>,
}

impl NoiseWave {
    /// A receiver with this input reflection, and no sources yet.
    pub fn new(gamma_rec: Gamma) -> Self {
        let [t_unc, t_cos, t_sin, t_rx] = [0.0; 4].map(Parameter::from);
        Self { t_unc, t_cos, t_sin, t_rx, gamma_rec, gamma_src: Named::default() }
    }

    /// Gives the reflection of the source on the switch position `name`.
    pub fn source(mut self, name: impl Into<String>, gamma: Gamma) -> Self {
        self.gamma_src.push(name, gamma);
        self
    }

    /// This stage with the loads' reflections, and the loads themselves, ready to assemble.
    pub fn with_loads(mut self, loads: impl IntoIterator<Item = Load>) -> Vec<At> {
        let mut operators = Vec::new();
        for Load { source, gamma } in loads {
            self.gamma_src.push(source.label().unwrap_or_default(), gamma);
            operators.push(source.into());
        }
        operators.push(self.into());
        operators
    }

    /// Sets the part of the outgoing noise that is not correlated with the receiver's own.
    pub fn t_unc(self, temperature: impl Into<Parameter>) -> Self {
        Self { t_unc: temperature.into(), ..self }
    }

    /// Sets the correlated part that is in phase.
    pub fn t_cos(self, temperature: impl Into<Parameter>) -> Self {
        Self { t_cos: temperature.into(), ..self }
    }

    /// Sets the correlated part that is in quadrature.
    pub fn t_sin(self, temperature: impl Into<Parameter>) -> Self {
        Self { t_sin: temperature.into(), ..self }
    }

    /// Sets the receiver's own noise temperature.
    pub fn t_rx(self, temperature: impl Into<Parameter>) -> Self {
        Self { t_rx: temperature.into(), ..self }
    }

    /// The row of the table of sources for each sample.
    fn connected(&self, state: &State) -> Result<Vec<usize>> {
        let names = self.gamma_src.names();
        if names.is_empty() {
            return Err(Error::setting("gamma_src", "empty", "given for each switch position"));
        }
        self.gamma_src.check()?;
        match state.switch(RECEIVER_INPUT) {
            Some(switch) => switch.resolve(&names, "reflection in gamma_src"),
            None if names.len() == 1 => Ok(vec![0]),
            None => Err(Error::MissingSwitch(names.into_iter().map(String::from).collect())),
        }
    }
}

impl Operator for NoiseWave {
    fn forward(&self, state: &State) -> Result<State> {
        let rows = self.connected(state)?;
        let Source { gamma: receiver, emitted, .. } = self.gamma_rec.source(state)?;
        if !emitted.is_empty() {
            let expected = "the receiver's own; put a network that emits in each of gamma_src";
            return Err(Error::setting("gamma_rec", "behind a lossy network", expected));
        }
        if state.checks_values()
            && let Some(power) =
                receiver.norm_sqr().to_array()?.values().iter().find(|&&power| power > 1.0)
        {
            return Err(Error::setting("the magnitude of gamma_rec", power.sqrt(), "at most 1"));
        }
        let sources = self.gamma_src.iter().map(|(_, gamma)| gamma.source(state));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let stack = |part: fn(&Source) -> &Field| {
            Field::stack(&sources.iter().map(part).cloned().collect::<Vec<_>>())
        };
        let gamma = Complex { re: stack(|s| &s.gamma.re), im: stack(|s| &s.gamma.im) };
        let table = Couplings::new(&gamma, &receiver);
        let accepted = table.f.norm_sqr();
        let mut signal = state.data()? * (stack(|s| &s.passed) * &accepted).rows(&rows);
        for (index, source) in sources.iter().enumerate() {
            for (weight, temperature) in &source.emitted {
                let is_own: Vec<_> =
                    (0..sources.len()).map(|row| f64::from(row == index)).collect();
                let coupling = weight * &accepted * Field::per_sample(is_own);
                signal = signal + temperature * coupling.rows(&rows);
            }
        }
        let temperature = |name, parameter: &Parameter| parameter.on(state, name, Varies::Freely);
        state.with_data(
            signal
                + temperature("t_unc", &self.t_unc)? * table.unc.rows(&rows)
                + temperature("t_cos", &self.t_cos)? * table.cos.rows(&rows)
                + temperature("t_sin", &self.t_sin)? * table.sin.rows(&rows)
                + temperature("t_rx", &self.t_rx)?,
        )
    }

    fn node(&self) -> Option<&str> {
        Some("noise_wave")
    }
}
