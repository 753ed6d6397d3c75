//! The guided tour through the library: simulate a night, recover the receiver's noise waves exactly,
//! fit the foreground by NUTS, and then fit an operator of our own.

use std::f64::consts::{PI, TAU};

use rheplicant::burn::{self, module::Module};
use rheplicant::{At, Grid, Key, Operator, Parameter, Simulator, State, linspace, var};
use rheplicant_infer::{Auto, Model, NoiseModel, Nuts, Prior};
use rheplicant_radio::{
    Adc, AntennaLoss, Bandpass, BeamSpill, CalLoad, Foreground, Gain, Gamma, GlobalSignal, Noise,
    NoiseWave, assemble,
};

/// A standing wave in the signal chain. This is all that a new operator takes: it is then
/// differentiated, compiled and bound like any other.
#[derive(Module, Debug)]
struct Ripple {
    amplitude: Parameter,
    period: f64,
}

impl Operator for Ripple {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let wave = (state.freq() * (TAU / self.period)).sin();
        state.with_data(state.data()? * (1.0 + self.amplitude.field() * wave))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let grid = Grid::new(linspace(0.0, 126.0, 64), linspace(60e6, 85e6, 8))?;
    let state = State::new(&grid).cycle(["antenna", "ambient", "hot", "diode"]).seed(20260806);
    let waves = NoiseWave::new(Gamma::resistive(45.0))
        .source("antenna", Gamma::open().cable(2.0, 0.92))
        .source("ambient", Gamma::resistive(10.0))
        .source("hot", Gamma::short().cable(0.4, 0.98))
        .source("diode", Gamma::resistive(150.0).cable(1.1, 0.95))
        .t_unc(grid.over_band(|x| 250.0 + 20.0 * x))
        .t_cos(grid.over_band(|x| 30.0 * (1.5 * (x + 1.0)).cos()))
        .t_sin(grid.over_band(|x| -40.0 + 8.0 * x * x))
        .t_rx(grid.over_band(|x| 290.0 + 5.0 * x.powi(3)));
    let response = grid.over_band(|x| 1.0 + 0.1 * (PI * (x + 1.0)).cos());
    let twin = assemble![
        GlobalSignal::gaussian(0.5, 75e6, 5e6),
        Foreground::power_law(2500.0, 2.55, 70e6),
        BeamSpill::new(0.97, 290.0),
        AntennaLoss::new(0.97, 293.0),
        CalLoad::new("ambient", 300.0),
        CalLoad::new("hot", 400.0),
        CalLoad::new("diode", 1200.0),
        waves,
        Bandpass::new(&response / response.mean()),
        Gain::new(grid.over_time(|t| 1.0 + 0.02 * (TAU * t / 60.0).sin())),
        Noise::new(2.0),
        Adc::new(0.25, 12),
    ]?;
    println!("{}\n", twin.draw().text());
    let observed = twin.forward(&state)?.into_data()?;

    // The likelihood takes the noise stage's place, at the level that reaches the data.
    let noise = NoiseModel::of_stage("noise");
    let known = Model::builder(twin.clone(), &state).observe(observed, noise.clone());

    let receiver = ["t_unc", "t_cos", "t_sin", "t_rx"].iter().fold(known.clone(), |model, name| {
        model.free(&format!("noise_wave.{name}"), Prior::normal(0.0, 100.0))
    });
    println!("{}\n", receiver.build()?.sample(Auto::default(), Key::new(1))?.summary());

    let foreground = known
        .latent("fg_log_amp", Prior::normal(2000f64.ln(), 0.5))
        .bind("foregrounds.amplitude", var("fg_log_amp").exp())
        .latent("fg_beta", Prior::normal(2.3, 0.3))
        .bind("foregrounds.spectral_index", var("fg_beta"))
        .build()?;
    println!("{}\n", foreground.sample(Nuts::default(), Key::new(2))?.summary());

    // Our own operator has no home on the template, so we say where it goes.
    let rippled =
        twin.with(At::node("cw_tone", Ripple { amplitude: 0.002.into(), period: 9e6 }))?;
    let night = Simulator::new(&rippled, &state)?.run(Key::new(3))?;
    let ripple = Model::builder(rippled, &state)
        .observe(night, noise)
        .free("cw_tone.amplitude", Prior::normal(0.0, 0.01))
        .build()?;
    println!("{}", ripple.sample(Auto::default(), Key::new(4))?.summary());
    Ok(())
}
