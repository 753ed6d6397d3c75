//! Interference and gain drift against the statistics of their processes.

use std::f64::consts::{PI, TAU};

use rheplicant::{Array, Field, Grid, Key, Operator, Simulator, State, linspace};
use rheplicant_infer::{Model, NoiseModel, Prior};
use rheplicant_radio::*;

use crate::support::*;

fn simulate(operator: &impl Operator, state: &State, seed: u64) -> Array {
    let mut simulator = Simulator::new(operator, state).unwrap();
    assert_eq!(simulator.fallback(), None);
    simulator.run(Key::new(seed)).unwrap()
}

/// Asserts that the mean of independent values is within 4.5 of its standard errors of `want`.
#[track_caller]
fn averages(what: &str, values: impl IntoIterator<Item = f64>, want: f64) {
    let values: Vec<_> = values.into_iter().collect();
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let error =
        (values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count / (count - 1.0)).sqrt();
    assert!((mean - want).abs() < 4.5 * error, "{what}: {mean} +- {error} should be {want}");
}

/// Steps of 3 s, with a gap.
fn night(samples: usize) -> Vec<f64> {
    (0..samples).map(|i| 3.0 * (i + if i < samples / 2 { 0 } else { 7 }) as f64).collect()
}

/// The drift's covariance between the first sample and each, from its response to each latent.
fn covariances(flicker: Flicker, state: &State) -> Vec<f64> {
    use rheplicant_compile::{Function, Port};
    let shape = [flicker.modes(state.grid()).unwrap(), 2];
    let (drift, start) =
        (GainDrift::latent(flicker, Array::full(shape, 0.0)).erase(), state.clone());
    let function = Function::<rheplicant::Error>::new(
        vec![Port::hot(shape)],
        &executions()[0],
        move |z, device| {
            let drift = drift.bind(device, &[("z".into(), z[0].clone())].into())?;
            Ok(vec![
                (drift.forward(&start.for_engine(device).with_data(1.0)?)?.data()? - 1.0).tensor(),
            ])
        },
    );
    let (mut runner, mut sums) = (function.unwrap().runner(), vec![0.0; state.grid().shape()[0]]);
    for latent in 0..2 * shape[0] {
        let z: Vec<_> = (0..2 * shape[0]).map(|i| f64::from(i == latent)).collect();
        let delta = runner.evaluate(&[&z]).unwrap().swap_remove(0);
        sums.iter_mut().zip(delta.values()).for_each(|(sum, d)| *sum += d * delta.at(0, 0));
    }
    sums
}

/// `2 integral of S(f) cos(2 pi f lag) df` up to `highest`, by the midpoint rule in `ln f`.
fn integral(flicker: Flicker, highest: f64, lag: f64) -> f64 {
    let step = (highest / flicker.cutoff).ln() / 20_000.0;
    let term = |i| {
        let f = flicker.cutoff * ((f64::from(i) + 0.5) * step).exp();
        2.0 * (flicker.knee / f).powf(flicker.alpha) / flicker.bandwidth
            * (TAU * f * lag).cos()
            * f
            * step
    };
    (0..20_000).map(term).sum()
}

#[test]
fn drift_has_the_covariance_of_its_spectrum() {
    let time = night(120);
    let (state, mut worst) = (State::new(&Grid::new(time.clone(), [70e6]).unwrap()), 0.0_f64);
    for alpha in [0.0, 0.8, 1.0, 2.0, 4.0] {
        for cutoff in [1e-6, 2.6e-3, 2e-2, 0.16] {
            let flicker = Flicker { knee: 0.01, alpha, cutoff, bandwidth: 50.0 };
            let got = covariances(flicker, &state);
            let want: Vec<_> = time.iter().map(|&lag| integral(flicker, 1.0 / 6.0, lag)).collect();
            close(format!("variance of {flicker:?}"), &got[..1], &want[..1], 1e-6);
            close(format!("{flicker:?}"), &got, &want, 0.02);
            worst = got
                .iter()
                .zip(&want)
                .fold(worst, |worst, (g, w)| worst.max((g - w).abs() / want[0]));
        }
    }
    println!("the largest error is {worst:.4} of the variance");
    // The closed form in angular frequency, which has no upper limit.
    let (knee, cutoff) = (0.01, 1e-4);
    let variance = covariances(Flicker { knee, alpha: 3.0, cutoff, bandwidth: 1.0 }, &state)[0];
    close("closed form", &[variance], &[TAU * cutoff / PI * (knee / cutoff).powi(3) / 2.0], 1e-6);
}

#[test]
fn drawn_drift_is_common_to_all_channels_and_has_that_covariance() {
    let (time, flicker) =
        (night(60), Flicker { knee: 0.01, alpha: 1.5, cutoff: 2e-3, bandwidth: 1e3 });
    let state = State::new(&Grid::new(time.clone(), [60e6, 80e6]).unwrap());
    let twin = assemble![UniformSky::new(1.0), GainDrift::new(flicker)].unwrap();
    let mut simulator = Simulator::new(&twin, &state).unwrap();
    let nights: Vec<_> =
        (0..4000).map(|seed| simulator.run(Key::new(seed)).unwrap().map(|g| g - 1.0)).collect();
    for sample in [0, 1, 10, 59] {
        let products = nights.iter().map(|night| night.at(0, 0) * night.at(sample, 1));
        averages("covariance", products, integral(flicker, 1.0 / 6.0, time[sample]));
    }
}

#[test]
fn latent_drift_is_linear_and_a_drawn_one_is_refused_by_a_model() {
    let (state, flicker) =
        (State::new(&grid(40, 2)), Flicker { knee: 0.01, alpha: 1.5, cutoff: 0.1, bandwidth: 1.0 });
    let model = |drift: GainDrift| {
        let twin = assemble![UniformSky::new(100.0), drift].unwrap();
        Model::builder(twin, &state)
            .observe(Array::full([40, 2], 100.0), NoiseModel::homoscedastic(1.0))
    };
    let z = Array::full([flicker.modes(state.grid()).unwrap(), 2], 0.0);
    let latent = rheplicant_infer::Latent::new(Prior::normal(0.0, 1.0)).shape(z.shape()).linear();
    let linear = model(GainDrift::latent(flicker, z))
        .latent("z", latent)
        .bind("gain.z", rheplicant::var("z"));
    assert_eq!(linear.build().unwrap().fallback(), None);
    let drawn =
        model(GainDrift::new(flicker)).free("uniform_sky.amplitude", Prior::normal(100.0, 1.0));
    refused(drawn.build(), &["gain"]);
    let start = state.with_data(1.0).unwrap();
    refused(
        GainDrift::latent(flicker, Array::full([9999, 2], 0.0)).forward(&start),
        &["z is 9999 x 2"],
    );
    refused(
        Flicker { cutoff: 5.0, ..flicker }.modes(state.grid()),
        &["cutoff", "half the sample rate"],
    );
    refused(flicker.modes(&grid(1, 2)), &["time axis", "two or more"]);
    refused(
        flicker.modes(&Grid::new([0.0, 1.0, 2.0, 1e9], [1e6]).unwrap()),
        &["each night by itself"],
    );
}

#[test]
fn lines_are_markov_chains_that_keep_an_amplitude_for_each_spell() {
    let (time, freq) = (night(50), linspace(50e6, 100e6, 1001));
    let (duty, duration, scatter) = (0.3, 20.0, 0.7);
    // Each line fills one channel, so the columns are independent chains.
    let lines = Rfi::lines(10.0, freq.clone(), 50e3).intermittent(duty, duration).scatter(scatter);
    let state = State::new(&Grid::new(time.clone(), freq).unwrap());
    let nights: Vec<_> = (0..8).map(|seed| simulate(&lines, &state, seed)).collect();
    let chains = || nights.iter().flat_map(|night| (0..1001).map(move |n| move |t| night.at(t, n)));
    let on = |level: f64| f64::from(level > 1e-6);
    // The rates of going off and of coming on, of which the second follows from the duty.
    let rate = 1.0 / duration + duty / (1.0 - duty) / duration;
    for (from, to) in [(0, 0), (49, 49), (0, 1), (3, 8), (24, 25), (0, 49)] {
        let stays = duty + (1.0 - duty) * (-rate * (time[to] - time[from])).exp();
        averages("on at both", chains().map(|at| on(at(from)) * on(at(to))), duty * stays);
    }
    let logs = || chains().filter(|at| at(30) > 1e-6).map(|at| (at(30) / 10.0).ln());
    averages("median", logs(), 0.0);
    averages("scatter", logs().map(|log| log * log), scatter * scatter);
    assert!(chains().all(|at| (1..50).all(|t| on(at(t - 1)) * on(at(t)) * (at(t) - at(t - 1)).abs() < 1e-9)));
    let returns = chains().filter(|at| on(at(10)) * (1.0 - on(at(15))) * on(at(20)) == 1.0);
    averages("spells", returns.map(|at| (at(10) / 10.0).ln() * (at(20) / 10.0).ln()), 0.0);
}

#[test]
fn steady_lines_keep_their_power_and_bad_ones_are_refused() {
    let state = State::new(&grid(5, 26)).seed(0);
    let lines = |centres: &[f64], width| Rfi::lines(Array::row([10.0, 30.0]), centres, width);
    let night = simulate(&lines(&[65.3e6, 80e6], 1e6), &state, 0);
    close("power", &[0, 4].map(|t| night.row_values(t).iter().sum()), &[40.0; 2], 1e-14);
    refused(
        lines(&[65e6, 90e6], 1e6).forward(&state),
        &["centres is 90000000 Hz", "inside the band"],
    );
    refused(lines(&[65e6], 1e6).forward(&state), &["amplitude is 2 values"]);
    refused(lines(&[], 1e6).forward(&state), &["centres is 0 long"]);
    refused(lines(&[65e6, 80e6], 1e3).forward(&state), &["line_width"]);
    refused(lines(&[65e6, 80e6], 1e6).intermittent(1.5, 1.0).forward(&state), &["duty"]);
}

#[test]
fn bursts_are_poisson_broadband_and_log_normal() {
    let state = State::new(&Grid::new(night(100_000), [60e6, 80e6]).unwrap());
    let night =
        simulate(&Rfi::bursts(Field::per_channel([100.0, 50.0]), 6.0).scatter(1.2), &state, 2);
    let levels = || night.values().chunks(2).map(|row| row[0]);
    assert!(night.values().chunks(2).all(|row| row[0] == 2.0 * row[1]));
    averages("quiet", levels().map(|level| f64::from(level == 0.0)), (-0.5f64).exp());
    let logs = || levels().filter(|&level| level > 0.0).map(|level| (level / 100.0).ln());
    averages("median", logs(), 0.0);
    averages("scatter", logs().map(|log| log * log), 1.44);
}

#[test]
fn compiled_draws_are_those_of_the_forward_pass() {
    let state = State::new(&Grid::new(night(37), linspace(60e6, 85e6, 26)).unwrap());
    let rfi = [
        Rfi::lines(1e3, [65.3e6, 80e6], 1e6).intermittent(0.4, 9.0).scatter(1.0).erase(),
        Rfi::bursts(50.0, 20.0).scatter(1.0).erase(),
        Rfi::scattered(30.0, 0.1).erase(),
    ];
    let twin = assemble![
        UniformSky::new(100.0),
        rheplicant::At::node("rfi_field", rheplicant::Sum::new(rfi).unwrap()),
        GainDrift::new(Flicker { knee: 0.01, alpha: 1.0, cutoff: 1e-3, bandwidth: 10.0 }),
    ];
    let twin = twin.unwrap();
    let want = twin.forward(&state.clone().seed(5)).unwrap().into_data().unwrap();
    for execution in executions() {
        let mut simulator = Simulator::with_execution(&twin, &state, &execution).unwrap();
        assert_eq!(simulator.fallback(), None);
        close(
            format!("{execution:?}"),
            simulator.run(Key::new(5)).unwrap().values(),
            want.values(),
            1e-10,
        );
        assert_ne!(simulator.run(Key::new(6)).unwrap(), want);
    }
}
