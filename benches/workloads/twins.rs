//! The `gradient` workload on twins unlike the tour. Each is the tour with one change.

use std::f64::consts::TAU;
use std::time::Instant;

use rheplicant::burn::{self, module::Module};
use rheplicant::{At, Field, Key, Operator, Parameter, State, Varies};
use rheplicant_infer::{NoiseModel, Prior};
use rheplicant_learn::Surrogate;
use rheplicant_radio::{Gamma, Ionosphere};
use serde_json::Value;

use crate::Result;
use crate::tour::{Tour, time_gradient};

pub const NAMES: [&str; 8] = [
    "unswitched",
    "ionosphere",
    "full_grid",
    "own_operator",
    "network",
    "reflections",
    "radiometer",
    "free_gain",
];

/// A user's standing wave. If it `drifts`, its phase and decay differ in every cell.
#[derive(Module, Debug)]
struct Ripple {
    amplitude: Parameter,
    /// In microseconds.
    delay: Parameter,
    drift: Parameter,
    drifts: bool,
}

impl Operator for Ripple {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let phase = state.freq() * (TAU * 1e-6) * self.delay.on(state, "delay", Varies::Never)?;
        let wave = if self.drifts {
            let age = state.time() * 1e-4 * self.drift.on(state, "drift", Varies::Never)?;
            (-(&age * (state.freq() * 1e-8))).exp() * (phase * (1.0 + age)).sin()
        } else {
            phase.sin()
        };
        let amplitude = self.amplitude.on(state, "amplitude", Varies::Never)?;
        state.with_data(state.data()? * (1.0 + amplitude * wave))
    }
}

pub fn gradient(name: &str, size: [usize; 2]) -> Result<Value> {
    let flat = || Field::per_channel(vec![0.1; size[1]]);
    let mut tour = match name {
        "unswitched" => Tour::new(size, 1),
        "reflections" => Tour::with_antenna(size, 4, Gamma::new(flat(), flat())),
        _ => Tour::new(size, 4),
    }?;
    let (twin, grid) = (&tour.twin, tour.state.grid());
    tour.twin = match name {
        "ionosphere" => {
            twin.with(Ionosphere::slab(grid.over_time(|t| 0.01 + 1e-7 * t), 450.0, 70e6))?
        }
        "full_grid" | "own_operator" => {
            let [amplitude, delay, drift] = [0.01, 0.1, 0.1].map(Parameter::from);
            let drifts = name == "full_grid";
            twin.with(At::node("cw_tone", Ripple { amplitude, delay, drift, drifts }))?
        }
        "network" => {
            twin.replace_node("bandpass", Surrogate::spectral(60e6, 85e6, Key::new(2))?)?
        }
        _ => twin.clone(),
    };
    let noise = match name {
        "radiometer" => NoiseModel::radiometer(1e6, 2.0),
        _ => NoiseModel::homoscedastic(0.5),
    };
    let (observed, start) = (tour.observe()?, Instant::now());
    let model = tour.builder(true, true)?.observe(observed, noise);
    let near = |centre: f64| Prior::normal(centre, 0.1 * centre);
    let model = match name {
        "ionosphere" => {
            model.free("ionosphere.tau0", near(0.01)).free("ionosphere.t_e", near(450.0))
        }
        "full_grid" | "own_operator" => {
            let model =
                model.free("cw_tone.amplitude", near(0.01)).free("cw_tone.delay", near(0.1));
            if name == "full_grid" { model.free("cw_tone.drift", near(0.1)) } else { model }
        }
        "network" => model.free_all("bandpass", Prior::normal(0.0, 1.0)),
        "reflections" => model
            .free("noise_wave.gamma_src.antenna.re", Prior::normal(0.1, 0.1))
            .free("noise_wave.gamma_src.antenna.im", Prior::normal(0.1, 0.1)),
        "free_gain" => model.free("gain.gain", near(1.0)),
        _ => model,
    };
    time_gradient(&model.build()?, size, start)
}
