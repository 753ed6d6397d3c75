//! The physical operators against closed forms and limits, and their gradients against differences.

use std::f64::consts::{PI, TAU};

use rheplicant::{
    Array, At, Basis, Field, Grid, Key, Operator, Pipeline, SeparableBasis, Simulator, State,
    linspace,
};
use rheplicant_radio::*;

use crate::differences::{gradients, matches_differences};
use crate::support::*;

const SPEED_OF_LIGHT: f64 = 299_792_458.0;
const REST_FREQ: f64 = 1420.405752e6;

fn spectrum(freq: impl Into<Vec<f64>>) -> State {
    State::new(&Grid::new([0.0], freq).unwrap())
}

/// The output for a flat input.
fn output(operator: impl Operator, state: &State, input: f64) -> Vec<f64> {
    operator.forward(&state.with_data(input).unwrap()).unwrap().into_data().unwrap().into_values()
}

fn history(flux: f64, heating: f64, ionised: f64) -> TanhSignal {
    TanhSignal::new(
        TanhStep::new(flux, 20.0, 4.0),
        TanhStep::new(heating, 10.0, 4.0),
        TanhStep::new(ionised, 8.0, 2.0),
    )
}

fn coax(t_cable: impl Into<rheplicant::Parameter>) -> Coax {
    Coax::new(8.0, 0.8, t_cable).loss(0.1, 0.02, 75e6).impedance(53.0)
}

/// What a matched, noiseless receiver measures of a source.
fn receiver(gamma: Gamma) -> NoiseWave {
    NoiseWave::new(Gamma::matched()).source(ANTENNA, gamma)
}

/// A sweep whose S11, S21, S12 and S22 are `s` at each of `freq`.
fn sweep(freq: &[f64], s: impl Fn(f64) -> [Complex64; 4]) -> Touchstone {
    let row = |&f: &f64| format!("{f} {}\n", s(f).map(|s| format!("{} {}", s.re, s.im)).join(" "));
    let text = format!("# Hz S RI R 50\n{}", freq.iter().map(row).collect::<String>());
    Touchstone::parse(&text, "network.s2p").unwrap()
}

fn network(f: f64) -> [Complex64; 4] {
    [(0.1, 2e-8), (0.8, -5e-8), (0.7, -4e-8), (0.15, 1e-8)]
        .map(|(size, turn)| Complex64::from_polar(size, turn * f))
}

#[test]
fn every_gradient_matches_finite_differences() {
    let grid = grid(12, 9);
    let data = Array::from_fn(grid.shape(), |t, n| 300.0 + 7.0 * t as f64 - 11.0 * n as f64);
    let plain = State::new(&grid).seed(3).with_data(data).unwrap();
    let air = Array::column(linspace(280.0, 290.0, 12));
    let state = plain.clone().cycle([ANTENNA, "hot"]).with_env(TEMPERATURE, air).unwrap();
    let (series, band) = (grid.over_time(|t| 1.0 + 0.02 * t), grid.over_band(|x| 1.0 + 0.2 * x));
    let [time, freq] = [12, 9].map(|points| Basis::Legendre.matrix(points, 2).unwrap());
    let flicker = Flicker { knee: 0.01, alpha: 1.5, cutoff: 0.02, bandwidth: 1.0 };
    let z = Array::from_fn([flicker.modes(&grid).unwrap(), 2], |k, j| ((3 * k + j) as f64).sin());
    let measured = TwoPort::measured(&sweep(grid.freq(), network), grid.freq(), 280.0).unwrap();
    let waves = NoiseWave::new(Gamma::new(0.1, -0.2))
        .source(ANTENNA, Gamma::resistive(20.0).coax(coax(&series * 290.0)))
        .source("hot", Gamma::new(0.3, 0.1).cable(1.0, 0.9).coax(coax(310.0)).two_port(measured));
    let operators = [
        history(5.0, 500.0, 0.9).erase(),
        GlobalSignal::tabulated(&[50e6, 70e6, 90e6], &[0.0, -0.2, -0.1], 1.3).unwrap().erase(),
        PointSources::new(2.0).erase(),
        UniformSky::new(2.7).erase(),
        Ionosphere::new(-0.02, 75e6).erase(),
        Ionosphere::slab(&series * 0.02, &series * 500.0, 75e6).elevation(40.0).erase(),
        Troposphere::new(&band * 0.01, &series * 200.0).elevation(40.0).erase(),
        Rfi::scattered(100.0, 0.3).erase(),
        Rfi::lines(Array::row([50.0, 80.0]), [66e6, 79e6], 4e6)
            .intermittent(0.6, 2.0)
            .scatter(0.5)
            .erase(),
        Rfi::bursts(&band * 40.0, 2.0).scatter(0.5).erase(),
        GroundPickup::new(&band * 0.02, 290.0).erase(),
        AtmosphericEmission::new(&band * 3.0).erase(),
        BasisTemperature::new(SeparableBasis::new(time, freq).unwrap(), Array::full([2, 2], 3.0))
            .erase(),
        CalLoad::new("hot", &series * 300.0).diode(&band * 5.0).erase(),
        waves.t_unc(200.0).t_cos(30.0).t_sin(-40.0).t_rx(250.0).erase(),
        CwTone::new(500.0, 70e6, 4e6).drift_rate(1e5).amplitude_drift_rate(0.01).erase(),
        Bandpass::measured(&sweep(grid.freq(), network), grid.freq()).unwrap().erase(),
        Butterworth::low_pass(80e6, 5).erase(),
        Butterworth::high_pass(62e6, 3).erase(),
        StandingWave::new(&band * 0.1, 0.4, 60e-9).erase(),
        GainDrift::new(flicker).erase(),
        GainDrift::latent(flicker, z).erase(),
        ThermalGain::new(&band * -0.003, 283.0).erase(),
        Emi::comb(10.0, 4).erase(),
        Emi::harmonics(100.0, 10e6, 4e6).roll_off(1.0).erase(),
    ];
    let mut worst = matches_differences("ground", GroundPickup::new(0.02, 290.0), &plain);
    for operator in operators {
        worst = worst.max(matches_differences(&operator.default_name(), operator, &state));
    }
    println!("the largest relative gap is {worst:.1e}");
}

#[test]
fn the_tanh_signal_has_the_known_limits() {
    let at =
        |signal: TanhSignal, z: f64| output(signal, &spectrum([REST_FREQ / (1.0 + z)]), 0.0)[0];
    // Hot and coupled, it saturates at 27 mK for 1 + z = 10 in the cosmology of that normalisation.
    close("saturated", &[at(history(1e9, 1e12, 0.0).cosmology(0.023, 0.15), 9.0)], &[0.027], 1e-7);
    assert!(at(history(10.0, 1e3, 1.0), 0.0).abs() < 1e-5);
    // Gas that was never heated gives the deepest standard trough, about 0.21 K at z = 17.2.
    close("unheated", &[at(history(1e9, 0.0, 0.0), 17.2)], &[-0.215], 0.05);
    // Before any star, collisions alone give a trough of about 40 mK near 16 MHz.
    let freq = linspace(5e6, 50e6, 91);
    let dark = output(history(0.0, 0.0, 0.0), &spectrum(freq.clone()), 0.0);
    let (depth, centre) = dark.iter().zip(freq).min_by(|a, b| a.0.total_cmp(b.0)).unwrap();
    assert!(
        (-0.045..-0.037).contains(depth) && (15e6..18e6).contains(&centre),
        "{depth} at {centre}"
    );
    // Where x_alpha is 1, the signal is half of the fully coupled one.
    let half = 2.0 * 21.0 * 1.634e-11 / (1.81e11 * 1e-21);
    close(
        "half",
        &[at(history(half, 0.0, 0.0), 20.0) / at(history(1e12, 0.0, 0.0), 20.0)],
        &[0.5],
        0.01,
    );
}

#[test]
fn a_table_is_interpolated_in_either_order_and_never_extrapolated() {
    let table = |freq: &[f64]| GlobalSignal::tabulated(freq, &[0.0, -0.2, 0.1], 2.0);
    let state = spectrum([60e6, 65e6, 80e6]);
    close(
        "rising",
        &output(table(&[60e6, 70e6, 80e6]).unwrap(), &state, 0.0),
        &[0.0, -0.2, 0.2],
        1e-15,
    );
    close(
        "falling",
        &output(table(&[80e6, 70e6, 60e6]).unwrap(), &state, 0.0),
        &[0.2, -0.1, 0.0],
        1e-15,
    );
    refused(table(&[60e6, 70e6, 75e6]).unwrap().forward(&state), &["extended to 80000000 Hz"]);
    refused(table(&[60e6, 80e6, 70e6]), &["only rise or only fall"]);
    refused(table(&[60e6, 80e6]), &["3 temperatures at 2 frequencies"]);
}

#[test]
fn slabs_obey_kirchhoff_and_their_geometry() {
    let state = spectrum([50e6, 75e6, 150e6]);
    let slab = |t_e| Ionosphere::slab(0.3, t_e, 75e6);
    close("equilibrium", &output(slab(500.0).elevation(20.0), &state, 500.0), &[500.0; 3], 1e-15);
    close("opaque", &output(Troposphere::new(50.0, 270.0), &state, 3e3), &[270.0; 3], 1e-15);
    let thin = output(Ionosphere::slab(1e-6, 0.0, 75e6), &state, 1.0);
    close("first order", &thin, &output(Ionosphere::new(-1e-6, 75e6), &state, 1.0), 1e-11);
    close(
        "secant",
        &output(Troposphere::new(0.1, 0.0).elevation(30.0), &state, 1.0),
        &[(-0.2f64).exp(); 3],
        1e-15,
    );
    // The slant path through a shell one metre thick, from the law of cosines.
    let (earth, sine) = (6371e3, 10f64.to_radians().sin());
    let range =
        |height: f64| ((earth * sine).powi(2) + 2.0 * earth * height + height * height).sqrt();
    let tau = 0.3 * (range(75e3 + 0.5) - range(75e3 - 0.5));
    close("slant", &output(slab(0.0).elevation(10.0), &state, 1.0)[1..2], &[(-tau).exp()], 1e-8);
    refused(
        slab(0.0).elevation(0.0).forward(&state.with_data(1.0).unwrap()),
        &["elevation", "degrees"],
    );
}

#[test]
fn a_coax_follows_the_telegrapher_equations() {
    let freq = linspace(50e6, 100e6, 11);
    let (state, gamma) = (spectrum(freq.clone()), Gamma::resistive(20.0).coax(coax(300.0)));
    let (found, heard) = (gamma.on(&state).unwrap(), output(receiver(gamma), &state, 400.0));
    let [re, im] = [found.re, found.im].map(|part| part.to_array().unwrap());
    for (n, f) in freq.iter().enumerate() {
        let nepers =
            (0.1 * (f / 75e6).sqrt() + 0.02 * f / 75e6) / (20.0 * std::f64::consts::LOG10_E);
        let line = 8.0 * Complex64::new(nepers, TAU * f / (0.8 * SPEED_OF_LIGHT));
        // The voltage and current at the receiver's end that drive one ampere through the resistor.
        let volts = 20.0 * line.cosh() + 53.0 * line.sinh();
        let amps = 20.0 / 53.0 * line.sinh() + line.cosh();
        let want = (volts - 50.0 * amps) / (volts + 50.0 * amps);
        close("gamma", &[re.at(0, n), im.at(0, n)], &[want.re, want.im], 1e-12);
        // By reciprocity, each part emits in proportion to the power that it would absorb.
        let share = 20.0 / (volts * amps.conj()).re;
        close(
            "noise",
            &[heard[n]],
            &[(1.0 - want.norm_sqr()) * (400.0 * share + 300.0 * (1.0 - share))],
            1e-12,
        );
    }
}

#[test]
fn networks_in_equilibrium_radiate_at_their_own_temperature() {
    let freq = linspace(50e6, 100e6, 11);
    let state = spectrum(freq.clone());
    let measured = |t_cable| TwoPort::measured(&sweep(&freq, network), &freq, t_cable).unwrap();
    let source = |gamma: Gamma, t_load| {
        let accepted = (1.0 - gamma.on(&state).unwrap().norm_sqr()).to_array().unwrap();
        let heard = output(receiver(gamma), &state, t_load);
        heard
            .iter()
            .zip(accepted.values())
            .map(|(heard, accepted)| heard / accepted)
            .collect::<Vec<_>>()
    };
    let chain = Gamma::new(0.3, -0.4).coax(coax(300.0)).two_port(measured(300.0));
    close("equilibrium", &source(chain, 300.0), &[300.0; 11], 1e-13);
    close("open", &source(Gamma::open().coax(coax(300.0)), 9e3), &[300.0; 11], 1e-12);
    close(
        "lossless",
        &source(Gamma::resistive(20.0).coax(Coax::new(8.0, 0.8, 300.0)), 77.0),
        &[77.0; 11],
        1e-12,
    );
    // A lossless short has no available power to divide by.
    let short = output(receiver(Gamma::short().coax(Coax::new(8.0, 0.8, 300.0))), &state, 77.0);
    assert!(short.iter().all(|heard| heard.abs() < 1e-12));
    let available = |&f: &f64| {
        let ([s11, s21, s12, s22], end) = (network(f), Complex64::new(0.3, -0.4));
        let out = s22 + s12 * s21 * end / (1.0 - s11 * end);
        s21.norm_sqr() * (1.0 - end.norm_sqr())
            / ((1.0 - s11 * end).norm_sqr() * (1.0 - out.norm_sqr()))
    };
    let want: Vec<_> = freq.iter().map(|f| 300.0 + 100.0 * available(f)).collect();
    close("gain", &source(Gamma::new(0.3, -0.4).two_port(measured(300.0)), 400.0), &want, 1e-13);
    let behind = NoiseWave::new(Gamma::matched().coax(coax(300.0))).source(ANTENNA, Gamma::open());
    refused(behind.forward(&state.with_data(1.0).unwrap()), &["gamma_rec", "gamma_src"]);
}

#[test]
fn loads_bring_their_reflections_and_cables_to_their_own_samples() {
    let grid = Grid::new(linspace(0.0, 5.0, 6), [75e6]).unwrap();
    let pad = Coax::new(1.0, 1.0, grid.over_time(|t| 300.0 + t)).loss(10.0, 0.0, 75e6);
    let loads = [
        CalLoad::new("diode", 300.0).diode(10.0).reflecting(Gamma::matched().coax(pad)),
        CalLoad::new("cold", 80.0).reflecting(Gamma::new(0.5, 0.0)),
    ];
    let stages = receiver(Gamma::matched()).with_loads(loads);
    let twin = assemble(stages.into_iter().chain([UniformSky::new(1e3).into()])).unwrap();
    let state = State::new(&grid).cycle(["cold", ANTENNA, "diode"]);
    let got = Simulator::new(&twin, &state).unwrap().run(Key::new(0)).unwrap();
    let diode = |t_pad: f64| 0.1 * 3200.0 + 0.9 * t_pad;
    close("loads", got.values(), &[60.0, 1e3, diode(302.0), 60.0, 1e3, diode(305.0)], 1e-14);
}

#[test]
fn bandpasses_have_their_textbook_shapes() {
    let state = spectrum([40e6, 80e6, 160e6]);
    close("low", &output(Butterworth::low_pass(80e6, 2), &state, 34.0), &[32.0, 17.0, 2.0], 1e-13);
    close(
        "high",
        &output(Butterworth::high_pass(80e6, 2), &state, 34.0),
        &[2.0, 17.0, 32.0],
        1e-13,
    );
    close("steep", &output(Butterworth::low_pass(60e6, 900), &state, 1.0), &[1.0, 0.0, 0.0], 1e-13);
    let echoes = |f: &f64| {
        let trip = Complex64::from_polar(0.3, 0.7 - TAU * f * 17e-9);
        (0..40).map(|count| trip.powi(count)).sum::<Complex64>().norm_sqr()
    };
    let want: Vec<_> = state.grid().freq().iter().map(echoes).collect();
    close("ripple", &output(StandingWave::new(0.3, 0.7, 17e-9), &state, 1.0), &want, 1e-13);
    // Between these points the phase turns by a radian, which must not look like loss.
    let coarse = sweep(&linspace(30e6, 170e6, 8), network);
    let measured = Bandpass::measured(&coarse, state.grid().freq()).unwrap();
    close("measured", &output(measured, &state, 1.0), &[0.64; 3], 1e-13);
    refused(Bandpass::measured(&coarse, &[200e6]), &["network.s2p", "misses 200 MHz"]);
}

#[test]
fn a_thermal_gain_follows_the_environment() {
    let (state, gain) = (State::new(&grid(2, 1)), ThermalGain::new(-0.01, 290.0));
    refused(gain.forward(&state.with_data(1.0).unwrap()), &["temperature", "[environment]"]);
    let state = state.with_env(TEMPERATURE, Array::column([290.0, 300.0])).unwrap();
    close("thermal", &output(gain, &state, 100.0), &[100.0, 90.0], 1e-15);
}

#[test]
fn the_quantiser_rounds_flags_and_passes_gradients_straight_through() {
    let state = State::new(&grid(1, 6)).seed(0);
    let state = state.with_data(Field::per_channel([-20.0, -16.4, -2.6, 5.2, 14.4, 15.4])).unwrap();
    let quantiser = Adc::new(0.5, 4).quantised().erase();
    let end = quantiser.forward(&state).unwrap();
    let flags = end.mask(State::FLAGS).unwrap();
    assert_eq!(
        [0, 1, 2, 3, 4, 5].map(|n| flags.at(0, n)),
        [true, false, false, false, false, true]
    );
    assert_eq!(end.into_data().unwrap().values(), [-8.0, -8.0, -1.0, 3.0, 7.0, 7.0]);
    for execution in executions() {
        let (loss, found) = gradients(&quantiser, &state, &Array::full([1, 6], 1.0), &execution);
        assert_eq!((loss, found["data"].values()), (0.0, &[0.0, 0.0, 0.5, 0.5, 0.0, 0.0][..]));
        close("scale", found["scale"].values(), &[2.6], 1e-15);
    }
    let predicted = quantiser.forward(&state.for_engine(state.device())).unwrap();
    assert_eq!(predicted.into_data().unwrap().values(), [-8.0, -8.0, -1.3, 2.6, 7.0, 7.0]);
}

#[test]
fn rounding_leaves_the_mean_and_adds_a_twelfth_to_the_variance() {
    let (state, cells) = (State::new(&grid(1000, 1000)), 1e6_f64);
    let twin = assemble![UniformSky::new(20.3), Noise::new(1.0), Adc::new(1.0, 8).quantised()];
    let counts = Simulator::new(&twin.unwrap(), &state).unwrap().run(Key::new(1)).unwrap();
    let moment =
        |power| counts.values().iter().map(|q| (q - 20.3).powi(power)).sum::<f64>() / cells;
    let variance = 13.0_f64 / 12.0;
    assert!(moment(1).abs() < 4.5 * (variance / cells).sqrt());
    assert!((moment(2) - variance).abs() < 4.5 * variance * (2.0 / cells).sqrt());
}

#[test]
fn harmonics_stand_at_their_frequencies_and_keep_their_power() {
    let state = spectrum(linspace(50e6, 100e6, 101));
    let comb = output(Emi::harmonics(900.0, 20e6, 0.5e6).roll_off(2.0), &state, 0.0);
    let want = |n| {
        [(20, 100.0), (60, 56.25), (100, 36.0)]
            .iter()
            .find(|line| line.0 == n)
            .map_or(0.0, |line| line.1)
    };
    close("on channels", &comb, &(0..101).map(want).collect::<Vec<_>>(), 1e-13);
    let between = output(Emi::harmonics(1.0, 75.25e6, 0.5e6), &state, 0.0);
    close("power", &[between.iter().sum()], &[1.0], 1e-14);
    // Half way between two channels, each gets the scalloping loss of 3.92 dB.
    close("scalloping", &between[50..52], &[4.0 / (PI * PI); 2], 0.005);
    for fundamental in [120e6, 1.0] {
        let emi = Emi::harmonics(1.0, fundamental, 0.5e6);
        refused(
            emi.forward(&state.with_data(0.0).unwrap()),
            &["fundamental", "harmonics in the band"],
        );
    }
}

#[test]
fn a_tone_tells_what_it_injects_and_must_precede_the_gain() {
    let (state, tone) =
        (State::new(&grid(3, 26)), CwTone::new(100.0, 70e6, 1e6).amplitude_drift_rate(0.1));
    let (injected, mask) = tone.injected(&state).unwrap();
    let injected = injected.to_array().unwrap();
    close("peak", &[0, 1, 2].map(|t| injected.at(t, 10)), &[100.0, 150.0, 200.0], 1e-13);
    assert_eq!((0..26).filter(|&n| mask.at(2, n)).collect::<Vec<_>>(), [10]);
    assert_eq!(output(tone.clone(), &state, 0.0), injected.values());
    refused(assemble![Gain::new(2.0), At::node("emi", tone.clone())], &["must come before `gain`"]);
    refused(
        Pipeline::new([("gain", Gain::new(2.0).erase()), ("tone", tone.clone().erase())]),
        &["must come before"],
    );
    let repeated = State::new(&Grid::new([0.0, 1.0, 1.0], state.grid().freq()).unwrap());
    refused(tone.injected(&repeated), &["time axis", "repeats"]);
}
