//! The workloads on the twin of the guided tour.

use std::f64::consts::{PI, TAU};
use std::hint::black_box;
use std::time::Instant;

use rheplicant::{
    Array, Assembly, At, Batch, Execution, Grid, Key, Simulator, State, linspace, var,
};
use rheplicant_infer::{Cg, Engine, Model, ModelBuilder, NoiseModel, Prior, Target, Values};
use rheplicant_radio::{
    Adc, AntennaLoss, Bandpass, BeamSpill, CalLoad, Foreground, Gain, Gamma, GlobalSignal, Noise,
    NoiseWave, assemble,
};
use serde_json::Value;

use crate::{Result, clock, efficiency, execution};

pub const WAVES: [&str; 4] = ["t_unc", "t_cos", "t_sin", "t_rx"];
/// Each switch position's name, load (K), termination (ohm), cable length (m) and one-way loss.
const POSITIONS: [(&str, f64, f64, f64, f64); 7] = [
    ("antenna", f64::NAN, f64::INFINITY, 2.0, 0.92),
    ("ambient", 300.0, 10.0, 0.0, 1.0),
    ("hot", 400.0, 0.0, 0.4, 0.98),
    ("diode", 1200.0, 150.0, 1.1, 0.95),
    ("load_600", 600.0, 75.0, 0.7, 0.94),
    ("load_900", 900.0, 25.0, 1.5, 0.90),
    ("load_150", 150.0, 200.0, 0.25, 0.99),
];

/// The members of the batches that are timed.
pub const BATCH: usize = 4096;

pub struct Tour {
    pub execution: Execution,
    pub twin: Assembly,
    pub state: State,
}

impl Tour {
    pub fn new(size: [usize; 2], positions: usize) -> Result<Self> {
        Self::with_antenna(size, positions, Gamma::open())
    }

    /// With `antenna` at the far end of the antenna's cable.
    pub fn with_antenna(
        [samples, channels]: [usize; 2],
        positions: usize,
        antenna: Gamma,
    ) -> Result<Self> {
        let grid = Grid::new(
            linspace(0.0, 2.0 * (samples as f64 - 1.0), samples),
            linspace(60e6, 85e6, channels),
        )?;
        let positions = &POSITIONS[..positions];
        let waves = positions.iter().fold(
            NoiseWave::new(Gamma::resistive(45.0)),
            |waves, &(name, _, ohms, length, loss)| {
                let end = if ohms.is_finite() { Gamma::resistive(ohms) } else { antenna.clone() };
                waves.source(name, end.cable(length, loss))
            },
        );
        let response = grid.over_band(|x| 1.0 + 0.1 * (PI * (x + 1.0)).cos());
        let stages: [At; 9] = [
            GlobalSignal::gaussian(0.5, 75e6, 5e6).into(),
            Foreground::power_law(2500.0, 2.55, 70e6).into(),
            BeamSpill::new(0.97, 290.0).into(),
            AntennaLoss::new(0.97, 293.0).into(),
            waves
                .t_unc(grid.over_band(|x| 250.0 + 20.0 * x))
                .t_cos(grid.over_band(|x| 30.0 * (1.5 * (x + 1.0)).cos()))
                .t_sin(grid.over_band(|x| -40.0 + 8.0 * x * x))
                .t_rx(grid.over_band(|x| 290.0 + 5.0 * x.powi(3)))
                .into(),
            Bandpass::new(&response / response.mean()).into(),
            Gain::new(grid.over_time(|t| 1.0 + 0.02 * (TAU * t / 60.0).sin())).into(),
            Noise::new(2.0).into(),
            Adc::new(0.25, 12).into(),
        ];
        let loads =
            positions[1..].iter().map(|position| CalLoad::new(position.0, position.1).into());
        let state = State::new(&grid).cycle(positions.iter().map(|position| position.0));
        Ok(Self {
            twin: assemble(stages.into_iter().chain(loads))?,
            state,
            execution: execution()?,
        })
    }

    pub fn simulator(&self) -> Result<Simulator> {
        Ok(Simulator::with_execution(&self.twin, &self.state, &self.execution)?)
    }

    pub fn observe(&self) -> Result<Array> {
        Ok(self.simulator()?.run(Key::new(1))?)
    }

    pub fn model(&self, observed: &Array, waves: bool, foreground: bool) -> Result<Model> {
        let noise = NoiseModel::homoscedastic(0.5);
        Ok(self.builder(waves, foreground)?.observe(observed.clone(), noise).build()?)
    }

    pub fn builder(&self, waves: bool, foreground: bool) -> Result<ModelBuilder> {
        let mut model = Model::builder(self.twin.without("noise")?, &self.state)
            .execution(self.execution.clone());
        for name in WAVES.into_iter().filter(|_| waves) {
            model = model
                .latent(name, Prior::normal(0.0, 400.0))
                .bind(&format!("noise_wave.{name}"), var(name));
        }
        if foreground {
            model = model
                .latent("log_amp", Prior::normal(2000f64.ln(), 0.5))
                .bind("foregrounds.amplitude", var("log_amp").exp())
                .latent("beta", Prior::normal(2.3, 0.3))
                .bind("foregrounds.spectral_index", var("beta"));
        }
        Ok(model)
    }
}

/// Noisy waterfalls. They are checked to be finite and, like the peer's and their keys, stay on
/// the device.
pub fn forward(size: [usize; 2], count: u64) -> Result<Value> {
    let (tour, start) = (Tour::new(size, 4)?, Instant::now());
    let mut simulator = tour.simulator()?;
    let keys = Key::batch((1..=count).map(Key::new)).moved(&tour.execution)?;
    clock(start, 1, || {
        drop(black_box(simulator.run_batch(&keys)?));
        Ok(())
    })
}

/// `gradient` at a batch of points, which like the peer's stay on the device with the gradients.
/// The log posteriors are read back.
pub fn gradients(size: [usize; 2]) -> Result<Value> {
    let tour = Tour::new(size, 4)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    let model = tour.model(&observed, true, true)?;
    let (mut density, mut stream) = (model.batch_density()?, Key::new(2).stream());
    let points = Array::from_fn([BATCH, model.dim()], |_, _| 0.01 * stream.normal());
    let points = Batch::from(points).moved(&tour.execution)?;
    clock(start, 1, || {
        drop(black_box(density.evaluate(&points)?[0].read()?));
        Ok(())
    })
}

/// The log posterior and its gradient in `4 n_freq + 2` latents, each at a point moved by the last.
pub fn gradient(size: [usize; 2]) -> Result<Value> {
    let tour = Tour::new(size, 4)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    time_gradient(&tour.model(&observed, true, true)?, size, start)
}

pub fn time_gradient(model: &Model, size: [usize; 2], start: Instant) -> Result<Value> {
    let (mut evaluator, mut point, mut gradient) =
        (model.evaluator()?, model.start(), vec![0.0; model.dim()]);
    let repeats = 3.max((1 << 19) / (size[0] * size[1]));
    clock(start, repeats, || {
        for _ in 0..repeats {
            let value = evaluator.evaluate(&point, &mut gradient)?;
            point.iter_mut().zip(&gradient).for_each(|(x, g)| *x += 1e-30 * (g + value));
        }
        Ok(())
    })
}

/// Exact draws of the four noise-wave spectra. Every run factorises and solves afresh.
pub fn draws(size: [usize; 2]) -> Result<Value> {
    let tour = Tour::new(size, 4)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    let block = tour.model(&observed, true, false)?.linear_block(&WAVES)?;
    let count = if size[0] * size[1] <= 4096 { 500 } else { 10 };
    let mut times = clock(start, 1, || {
        drop(black_box(block.solve(&Values::new(), &Cg::default())?.draws(count, Key::new(7))?));
        Ok(())
    })?;
    times["draws"] = count.into();
    Ok(times)
}

/// Four chains of 1000 + 1000, and the search for their start.
pub fn sample(
    size: [usize; 2],
    positions: usize,
    waves: bool,
    engine: &dyn Engine,
) -> Result<Value> {
    let tour = Tour::new(size, positions)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    let (model, mut posterior) = (tour.model(&observed, waves, true)?, None);
    let times = clock(start, 1, || {
        posterior = Some(engine.fit(&model, &Key::new(3).into())?);
        Ok(())
    })?;
    Ok(efficiency(times, &posterior.ok_or("nothing ran")?))
}
