//! Flagging, averaging, switch ratios and filters, against closed forms and simulations.

use std::f64::consts::TAU;

use rheplicant::{
    Array, Axis, Field, Grid, Key, Lambda, Mask, Operator, Simulator, State, linspace,
};
use rheplicant_infer::{Laplace, Model, NoiseModel, Prior, Values};
use rheplicant_radio::*;

use crate::support::{close, executions, grid, noisy_tour, refused};

const DAY: f64 = 86_164.090_5;

fn recorded(state: State, entry: impl FnMut(usize, usize) -> f64) -> State {
    state.with_data(Field::per_cell(Array::from_fn(state.grid().shape(), entry))).unwrap()
}

fn flags(state: &State) -> impl Fn(usize, usize) -> bool + '_ {
    |t, n| state.mask(State::FLAGS).unwrap().at(t, n)
}

#[test]
fn a_weighted_mean_is_the_sum_over_its_good_cells_for_any_bins() {
    for seed in 0..40 {
        let mut stream = Key::new(seed).stream();
        let mut up_to = |most: f64| 1 + (stream.uniform() * most) as usize;
        let (shape, run, block) = ([up_to(30.0), up_to(12.0)], up_to(9.0), up_to(5.0));
        let weights = Array::from_fn(shape, |_, _| stream.uniform());
        let mask = Mask::from_fn(shape, |_, _| stream.uniform() < 0.3);
        let junk = [f64::NAN, 1e30, f64::INFINITY][seed as usize % 3];
        let data = Array::from_fn(shape, |t, n| match stream.uniform() {
            _ if mask.at(t, n) => junk,
            // A NaN has no weight, flagged or not.
            ..0.1 => f64::NAN,
            value => value,
        });
        let state = State::new(&grid(shape[0], shape[1]))
            .cycle(["a", "b"])
            .with_weights(weights.clone())
            .unwrap();
        let state = recorded(state.mark(State::FLAGS, mask.clone()).unwrap(), |t, n| data.at(t, n));
        let after =
            Averaging::weighted(Bins::Samples(run)).channels(block).forward(&state).unwrap();
        let (mean, switch) = (after.clone().into_data().unwrap(), after.main_switch().unwrap());
        let members = |first: usize, parity| {
            (first..shape[0].min(first + run)).filter(|t| t % 2 == parity).collect::<Vec<_>>()
        };
        let bins: Vec<_> = (0..shape[0])
            .step_by(run)
            .flat_map(|first| [0, 1].map(|parity| members(first, parity)))
            .filter(|bin| !bin.is_empty())
            .collect();
        assert_eq!(mean.shape(), [bins.len(), shape[1].div_ceil(block)]);
        for bin in bins {
            let time = bin.iter().map(|&t| state.grid().time()[t]).sum::<f64>() / bin.len() as f64;
            let name = ["a", "b"][bin[0] % 2];
            let is_it = |&row: &usize| {
                (after.grid().time()[row] - time).abs() < 1e-9
                    && switch.names().nth(switch.index()[row]) == Some(name)
            };
            let row = (0..mean.shape()[0]).find(is_it).unwrap();
            for column in 0..mean.shape()[1] {
                let cells = bin
                    .iter()
                    .flat_map(|&t| (column * block..shape[1]).take(block).map(move |n| (t, n)));
                let good = cells.filter(|&(t, n)| !mask.at(t, n) && data.at(t, n).is_finite());
                let [sum, total] = good.fold([0.0; 2], |[sum, total], (t, n)| {
                    [sum + weights.at(t, n) * data.at(t, n), total + weights.at(t, n)]
                });
                assert_eq!(flags(&after)(row, column), total == 0.0, "seed {seed}");
                let found = [mean.at(row, column) * total, after.weights().at(row, column)];
                close(format!("seed {seed}"), &found, &[sum, total], 1e-13);
            }
        }
    }
}

#[test]
fn sidereal_bins_fold_days_and_cross_midnight() {
    // Three days, each with 23.5 h to 0.5 h in steps of two minutes.
    let time: Vec<_> =
        (0..90).map(|t| (t / 30) as f64 * DAY + (t % 30) as f64 * DAY / 720.0).collect();
    let lst =
        Array::column(time.iter().map(|t| (352.75 + t / DAY * 360.0) % 360.0).collect::<Vec<_>>());
    let state = State::new(&Grid::new(time, [70e6]).unwrap()).with_coord("lst_deg", lst).unwrap();
    let state = recorded(state, |t, _| (t % 30) as f64 + 100.0 * (t / 30) as f64);
    let folded = Averaging::weighted(Bins::Sidereal(48)).forward(&state).unwrap();
    close("means", folded.clone().into_data().unwrap().values(), &[107.0, 122.0], 1e-14);
    close("angles", folded.coord("lst_deg").unwrap().values(), &[356.25, 3.75], 1e-12);
    close("times", folded.grid().time(), &[7.0, 22.0].map(|step| step * DAY / 720.0), 1e-12);
    // A mean across 24 h is near 0 h, not 12 h.
    let nightly = Averaging::weighted(Bins::Seconds(4000.0)).forward(&state).unwrap();
    assert!(nightly.coord("lst_deg").unwrap().at(0, 0).to_radians().cos() > 0.999_999);

    let spoilt = state.clone().mark(State::FLAGS, Mask::from_fn([90, 1], |t, _| t >= 60)).unwrap();
    let rest =
        SiderealFilter::new(720, FilterMode::Remove).forward(&spoilt).unwrap().into_data().unwrap();
    close("filtered", rest.values(), &[[-50.0; 30], [50.0; 30], [150.0; 30]].concat(), 1e-13);
}

#[test]
fn a_plain_mean_refuses_to_mix_switch_positions() {
    let state = recorded(State::new(&grid(4, 2)).cycle(["antenna", "hot"]), |_, _| 1.0);
    refused(Averaging::plain(2).forward(&state), &["part `antenna` and part `hot`", "weighted"]);
    refused(Averaging::weighted(Bins::Seconds(f64::NAN)).forward(&state), &["length of a bin"]);
}

#[test]
fn the_fourier_filter_keeps_nyquist_and_bridges_flags() {
    let state = State::new(&grid(3, 16));
    let slow = |n: usize| (TAU * n as f64 / 16.0).cos();
    let both = recorded(state.clone(), |_, n| slow(n) + (TAU * n as f64 / 2.0).cos());
    let rest =
        FourierFilter::new(Axis::Freq, [0.25, 0.5], FilterMode::Remove).forward(&both).unwrap();
    close(
        "rest",
        rest.into_data().unwrap().values(),
        Array::from_fn([3, 16], |_, n| slow(n)).values(),
        1e-14,
    );
    let spiked = recorded(state, |t, n| if (t, n) == (1, 7) { f64::NAN } else { n as f64 });
    let all =
        FourierFilter::new(Axis::Freq, [0.0, 0.5], FilterMode::Extract).forward(&spiked).unwrap();
    close(
        "ramp",
        all.into_data().unwrap().values(),
        Array::from_fn([3, 16], |_, n| n as f64).values(),
        1e-14,
    );
}

/// Two positions that differ a hundredfold, with noise of 0.1% and interference in its widths.
fn interfered(interference: impl Fn(usize, usize) -> f64) -> State {
    let mut stream = Key::new(1).stream();
    recorded(State::new(&grid(400, 256)).cycle(["antenna", "load"]), |t, n| {
        let level =
            [3000.0 * (1.0 + n as f64 / 256.0).powf(-2.5) * (1.0 + 1e-3 * t as f64), 30.0][t % 2];
        level * (1.0 + 1e-3 * (stream.normal() + interference(t, n)))
    })
}

#[test]
fn the_surface_flagger_finds_spikes_at_the_normal_false_alarm_rate() {
    let is_spike = |t: usize, n: usize| (t * 31 + n * 17).is_multiple_of(50) || n == 100 || n == 9;
    let state = interfered(|t, n| if is_spike(t, n) { 10.0 + (t * n) as f64 } else { 0.0 });
    let state = state
        .mark(State::PROTECTED, Mask::per_channel((0..256).map(|n| n == 9).collect::<Vec<_>>()))
        .unwrap();
    let state = state.mark(State::FLAGS, Mask::from_fn([400, 256], |t, _| t == 5)).unwrap();
    let after = SurfaceFlagger::new(3.0).forward(&state).unwrap();
    let (mut clean, mut alarms) = (0.0, 0.0);
    for (t, n) in (0..400).flat_map(|t| (0..256).map(move |n| (t, n))) {
        if t == 5 || is_spike(t, n) {
            assert_eq!(flags(&after)(t, n), t == 5 || n != 9, "sample {t}, channel {n}");
        } else {
            (clean, alarms) = (clean + 1.0, alarms + f64::from(flags(&after)(t, n)));
        }
    }
    // 0.27% lie past 3 widths. Clipping narrows the width by 0.3%, which makes that 0.28%.
    let expected: f64 = 0.0028 * clean;
    assert!(
        (alarms - expected).abs() < 4.5 * expected.sqrt() + 0.05 * expected,
        "{alarms} of {clean}"
    );
}

#[test]
fn boxes_and_sum_threshold_find_interference_that_no_cell_shows() {
    let is_faint = |t: usize, n: usize| (100..200).contains(&t) && (60..68).contains(&n);
    let state = interfered(|t, n| 2.0 * f64::from(is_faint(t, n)));
    let flaggers = [
        SurfaceFlagger::new(5.0),
        SurfaceFlagger::new(5.0).with_box([7, 5]),
        SurfaceFlagger::sum_threshold(6.0, 32),
    ];
    for (flagger, least) in flaggers.into_iter().zip([0.0, 0.95, 0.95]) {
        let (after, mut counts) = (flagger.forward(&state).unwrap(), [0.0; 2]);
        for (t, n) in (0..400).flat_map(|t| (0..256).map(move |n| (t, n))) {
            counts[usize::from(is_faint(t, n))] += f64::from(flags(&after)(t, n));
        }
        let found = counts[1] / 800.0;
        assert!(
            found >= least && (least > 0.0 || found < 0.02) && counts[0] < 0.03 * 400.0 * 256.0,
            "{flagger:?}: {counts:?}"
        );
    }
}

fn switched_twin() -> (rheplicant::Assembly, State) {
    let grid = Grid::new(linspace(0.0, 3.0 * 119.0, 120), linspace(60e6, 85e6, 12)).unwrap();
    let twin = assemble![
        Foreground::power_law(2500.0, 2.55, 70e6),
        CalLoad::new("load", 300.0),
        CalLoad::new("diode", 1300.0),
        Bandpass::new(grid.over_band(|x| 2.0 + x)),
        Gain::new(grid.over_time(|t| 1.0 + 1e-3 * t)),
        RadiometerNoise::new(1e6, 3.0),
        SwitchRatio::new("load", "diode").temperatures(300.0, 1000.0),
    ];
    (twin.unwrap(), State::new(&grid).cycle(["load", "antenna", "diode"]))
}

#[test]
fn the_switch_ratio_cancels_a_linear_drift() {
    let (twin, state) = switched_twin();
    let after = twin.without("noise").unwrap().forward(&state).unwrap();
    let sky: Vec<_> =
        state.grid().freq().iter().map(|nu| 2500.0 * (nu / 70e6).powf(-2.55)).collect();
    assert_eq!(after.main_switch().unwrap().names().collect::<Vec<_>>(), ["antenna"]);
    // The first and last rows have a reference on one side only.
    close("sky", &after.into_data().unwrap().values()[12..39 * 12], &sky.repeat(38), 1e-13);
    refused(
        SwitchRatio::new("load", "dioed").forward(&recorded(state, |_, _| 1.0)),
        &["dioed", "diode"],
    );
}

/// The weights must give the scatter of a night's mean, although its rows share their references.
#[test]
fn the_weights_of_a_processed_night_match_its_scatter() {
    const NIGHTS: u64 = 300;
    let (plain, state) = switched_twin();
    for twin in [plain.with(Averaging::weighted(Bins::Seconds(90.0)).channels(2)).unwrap(), plain] {
        let noise = NoiseModel::of_stage("noise").resolve(&twin, &state).unwrap();
        let mut simulator = Simulator::new(&twin.instrument().unwrap(), &state).unwrap();
        let truth = twin.without("noise").unwrap().forward(&state).unwrap().into_data().unwrap();
        let mut pulls = Vec::new();
        for night in 0..NIGHTS {
            let end = twin
                .process(&noise.weigh(&state).unwrap(), simulator.run(Key::new(night)).unwrap())
                .unwrap()
                .state;
            let (weights, data) = (end.weights(), end.into_data().unwrap());
            let rows = || 0..data.shape()[0];
            pulls.extend((0..data.shape()[1]).map(|n| {
                rows().map(|t| weights.at(t, n) * (data.at(t, n) - truth.at(t, n))).sum::<f64>()
                    / rows().map(|t| weights.at(t, n)).sum::<f64>().sqrt()
            }));
        }
        let count = pulls.len() as f64;
        let [mean, variance] =
            [1, 2].map(|power| pulls.iter().map(|pull| pull.powi(power)).sum::<f64>() / count);
        assert!(
            mean.abs() < 4.5 / count.sqrt() && (variance - 1.0).abs() < 4.5 * (2.0 / count).sqrt(),
            "{mean}, {variance}"
        );
    }
}

/// Averaging a steep spectrum in frequency moves it by kelvins, so the prediction must be averaged
/// under the same flags. With no noise in the data, the fit is then exact.
#[test]
fn a_prediction_is_processed_as_its_data_were() {
    let (twin, state) = switched_twin();
    let twin = twin
        .with(Averaging::weighted(Bins::Samples(30)).channels(4))
        .unwrap()
        .with(ThresholdFlagger::new(1e6))
        .unwrap();
    let clean = twin
        .instrument()
        .unwrap()
        .without("noise")
        .unwrap()
        .forward(&state)
        .unwrap()
        .into_data()
        .unwrap();
    let is_hit = |t: usize, n: usize| (t * 7 + n * 3).is_multiple_of(5) || (n < 4 && t < 30);
    let raw = Array::from_fn(clean.shape(), |t, n| {
        if is_hit(t, n) { [1e9, f64::NAN][t % 2] } else { clean.at(t, n) }
    });
    for execution in executions() {
        let builder = Model::builder(twin.clone(), &state)
            .execution(execution)
            .free("foregrounds.amplitude", Prior::normal(2000.0, 1e6));
        let model =
            builder.observe_raw(raw.clone(), NoiseModel::of_stage("noise")).build().unwrap();
        // One bin is empty, and the next needs a reference from it.
        assert_eq!(
            (model.fallback(), model.data_state().grid().shape(), model.n_data()),
            (None, [4, 3], 10)
        );
        let at = Values::from([("foregrounds.amplitude".into(), 2500.0.into())]);
        assert!(model.fit(&at).unwrap().residual_rms < 1e-9);
        let summary = model.sample(Laplace::default(), Key::new(1)).unwrap().summary();
        let amplitude = summary.latents[0][0];
        assert!((amplitude.mean - 2500.0).abs() < 0.1 * amplitude.sd, "{summary}");
    }
}

/// Time averaging of a steady twin loses nothing, so the posterior is that of the raw data.
#[test]
fn flags_and_weights_reach_the_likelihood() {
    let (twin, state) = noisy_tour([96, 6]);
    let twin = twin.without("gain").unwrap();
    let night = Simulator::new(&twin, &state).unwrap().run(Key::new(2)).unwrap();
    let mask = Mask::from_fn([96, 6], |t, n| (t + n).is_multiple_of(5));
    let raw = Array::from_fn([96, 6], |t, n| if mask.at(t, n) { 1e5 } else { night.at(t, n) });
    let noise =
        NoiseModel::of_stage("noise").weighted(Array::from_fn([96, 1], |t, _| 1.0 + t as f64));
    let processed = twin
        .with(ThresholdFlagger::new(1e4))
        .unwrap()
        .with(Averaging::weighted(Bins::Samples(40)))
        .unwrap();
    let builders = [
        crate::support::tour_latents(
            Model::builder(processed.clone(), &state).observe_raw(raw.clone(), noise.clone()),
        ),
        crate::support::tour_latents(
            Model::builder(twin.clone(), &state).observe(raw.clone(), noise.clone().flagged(mask)),
        ),
    ];
    let [found, right] = builders.map(|builder| {
        let gradient = builder.build().unwrap().density(&Values::new()).unwrap().gradient;
        gradient.into_values().flat_map(Array::into_values).collect::<Vec<_>>()
    });
    close("gradient", &found, &right, 1e-12);

    let build = |twin: rheplicant::Assembly, path: &str| {
        Model::builder(twin, &state)
            .observe_raw(raw.clone(), noise.clone())
            .free(path, Prior::normal(1.0, 1.0))
            .build()
    };
    let filter = FourierFilter::new(Axis::Freq, [0.0, 0.1], FilterMode::Remove);
    refused(
        build(processed.with(filter).unwrap(), "foregrounds.amplitude"),
        &["`filters`", "without"],
    );
    let doubled = rheplicant::At::node("apply_cal", Lambda::on_data(|data| data * 2.0));
    refused(
        build(processed.with(doubled).unwrap(), "foregrounds.amplitude"),
        &["`apply_cal`", "does not say"],
    );
    refused(
        build(processed.with(ApplyCalibration::new(2.0)).unwrap(), "apply_cal.gain"),
        &["only once"],
    );
}
