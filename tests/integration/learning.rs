//! Surrogates and emulators: their values, their training and their files.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn_pack::{Reader, Writer};
use rheplicant::{
    AnyOperator, Array, Assembly, At, Execution, Field, Grid, Key, Lambda, Mask, Operator,
    Simulator, State, device, linspace,
};
use rheplicant_infer::{Latent, Model, NoiseModel, Prior, Uncertain};
use rheplicant_learn::*;
use rheplicant_radio::{
    Bandpass, CalLoad, Foreground, ForegroundFamily, Gain, GlobalSignal, Noise, assemble,
};

use crate::reference_radio::{check_gradients, check_output, state as state_of};
use crate::support::*;

#[test]
fn the_spectral_surrogate_matches_its_reference_cases() {
    let file = reference("radio/neural");
    for case in list(&file["cases"]) {
        let transposed =
            |a: &Array| Array::from_fn([a.shape()[1], a.shape()[0]], |i, j| a.at(j, i));
        let (mut case, mut weights) = (case.clone(), Vec::new());
        for layer in 0..entries(&case["params"]).count() / 2 {
            let [w, b] = ["w", "b"].map(|kind| format!("{kind}{layer}"));
            weights.extend([transposed(&array(&case["params"][&w])), array(&case["params"][&b])]);
            case["grad"][&w] = transposed(&array(&case["grad"][&w])).values().into();
        }
        let band = ["f_min", "f_max"].map(|key| number(&case["settings"][key]));
        let wiring =
            Wiring { extrapolate: true, ..Wiring::new([(Input::Freq, band)], Effect::Gain) };
        let network = Mlp::new(Activation::Tanh, &weights).unwrap();
        let operator = Surrogate::wrap(network, Mlp::forward, wiring).unwrap().erase();
        let (state, rtol) = (state_of(&case["state"]).unwrap(), number(&file["rtol"]));
        check_output("neural", &operator, &state, &case["out"], rtol);
        check_gradients("neural", &operator, &state, &case, rtol, |key| match key.split_at(1) {
            ("w", layer) => format!("layers.{layer}.weight"),
            ("b", layer) => format!("layers.{layer}.bias"),
            _ => key.into(),
        });
    }
}

#[test]
fn a_sirens_hidden_sines_have_arguments_of_unit_width() {
    let siren = Architecture { width: 256, depth: 6, activation: Activation::SIREN };
    let weights = siren.init(1, 1, Key::new(1)).unwrap().weights().unwrap();
    for depth in 1..6 {
        // Cut short, with biases of zero, the network gives the next sine's argument over w0.
        let mut layers = weights[..2 * depth + 2].to_vec();
        (0..=depth).for_each(|layer| layers[2 * layer + 1] = Array::full([1, 256], 0.0));
        let x = Array::column(linspace(-1.0, 1.0, 200)).to_tensor(&device::cpu());
        let y = Mlp::new(Activation::SIREN, &layers).unwrap().forward(x) * 30.0;
        let sd = y.square().mean().sqrt().into_scalar::<f64>();
        println!("sine {}: sd {sd:.3}", depth + 1);
        assert!((sd - 1.0).abs() < 0.2, "{depth}: {sd}");
    }
}

fn night(samples: usize) -> State {
    State::new(&grid(samples, 24)).cycle(["antenna", "hot"])
}

fn ripple(state: &State) -> Bandpass {
    Bandpass::new(state.grid().over_band(|x| 1.0 + 0.03 * (4.0 * x).sin()))
}

fn twin(state: &State, bandpass: impl Operator) -> Assembly {
    let gain = Gain::new(state.grid().over_time(|t| 1.0 + 0.01 * t));
    let sky = Foreground::power_law(2500.0, 2.55, 70e6);
    assemble![sky, CalLoad::new("hot", 400.0), At::node("bandpass", bandpass), gain].unwrap()
}

fn spectral() -> Surrogate {
    Surrogate::spectral(60e6, 85e6, Key::new(1)).unwrap()
}

fn output(twin: &impl Operator, state: &State) -> Array {
    twin.forward(state).unwrap().into_data().unwrap()
}

fn noisy(twin: &Assembly, state: &State, sigma: f64) -> Array {
    output(&twin.with(Noise::new(sigma)).unwrap(), &state.clone().seed(5))
}

/// The root mean square of `got / want - 1`.
fn relative(got: &Array, want: &Array) -> f64 {
    let squares = got.values().iter().zip(want.values()).map(|(a, b)| (a / b - 1.0).powi(2));
    (squares.sum::<f64>() / want.values().len() as f64).sqrt()
}

/// The bits of every parameter that is not under `node`.
fn others(twin: &Assembly, node: &str) -> Vec<(String, Vec<u64>)> {
    let twin = twin.clone().erase();
    let bits =
        |path: &str| twin.parameter(path).unwrap().values().iter().map(|v| v.to_bits()).collect();
    let paths = twin.parameters().into_keys().filter(|path| !path.starts_with(node));
    paths.map(|path| (path.clone(), bits(&path))).collect()
}

fn ripple_task(state: &State, execution: Execution) -> Task {
    let data = noisy(&twin(state, ripple(state)), state, 1.0);
    let trainee = train_only(&twin(state, spectral()), "bandpass").unwrap().execution(execution);
    trainee.on_data(state, data, NoiseModel::homoscedastic(1.0)).unwrap()
}

#[test]
fn a_surrogate_learns_a_ripple_and_leaves_the_physics_alone() {
    let state = night(40);
    let (truth, start) = (twin(&state, ripple(&state)), twin(&state, spectral()));
    assert_eq!(output(&start, &state), output(&start.without("bandpass").unwrap(), &state));
    let training = Training { steps: 6000, rate: 1e-2, batch: Some(9), ..Training::default() };
    let noise = || NoiseModel::homoscedastic(1.0);
    let trainee = train_only(&start, "bandpass").unwrap();
    for task in [
        ripple_task(&state, Execution::Compiled),
        trainee.on_stage(&state, ripple(&state), noise()).unwrap(),
    ] {
        assert_eq!(task.model().fallback(), None);
        let Trained { best, history } = task.fit(&training, Key::new(2)).unwrap();
        let error = relative(&output(&best, &state), &output(&truth, &state));
        assert!(error < 1e-3, "{error}: {history}");
        assert_eq!(others(&best, "bandpass"), others(&start, "bandpass"));
        assert_eq!(others(&best, "bandpass").len(), 4);
    }
}

#[test]
fn compiled_steps_equal_those_of_burns_own_adam() {
    let (state, steps, rate) = (night(6), 25, 3e-3);
    let task = ripple_task(&state, Execution::Compiled);
    let training =
        Training { steps, rate, validation: 0.0, check_every: steps, ..Training::default() };
    let ours = task.fit(&training, Key::new(0)).unwrap();
    assert_eq!(ours.history.best.step, steps);

    let start = twin(&state, spectral());
    let mut module = train_only(&start, "bandpass").unwrap().module().unwrap();
    let mut adam = AdamConfig::new().with_epsilon(1e-8).init();
    for step in 0..steps {
        let residual = module.forward(&state).unwrap().data().unwrap()
            - Field::from(task.model().data().clone());
        let gradients =
            GradientsParams::from_grads(residual.square().mean().tensor().backward(), &module);
        assert_eq!(gradients.len(), 6);
        let decay = 0.5 + 0.5 * (std::f64::consts::PI * step as f64 / steps as f64).cos();
        module = adam.step(rate * decay, module, gradients);
    }
    assert_eq!(others(&module, "bandpass"), others(&start, "bandpass"));
    let (theirs, ours) =
        (task.weights(&module.valid()).unwrap(), task.weights(&ours.best).unwrap());
    // Burn keeps Adam's constants in float32.
    theirs.iter().for_each(|(path, want)| close(path, ours[path].values(), want.values(), 1e-4));
}

#[test]
fn minibatches_train_alike_on_every_way_of_running() {
    let training = Training { steps: 12, batch: Some(3), check_every: 5, ..Training::default() };
    let curve = |execution| {
        let history =
            ripple_task(&night(12), execution).fit(&training, Key::new(4)).unwrap().history;
        assert_eq!(
            history.checks.iter().map(|check| check.step).collect::<Vec<_>>(),
            [0, 5, 10, 12]
        );
        history.checks.iter().flat_map(|check| [check.training, check.validation]).collect()
    };
    let curves: Vec<Vec<_>> = executions().into_iter().map(curve).collect();
    curves.iter().for_each(|curve| close("losses", curve, &curves[0], 1e-9));
}

#[test]
fn the_loss_is_the_models_likelihood_whatever_the_noise_and_flags() {
    let (state, flags) = (night(8), Mask::from_fn([8, 24], |t, n| t == 3 || (t + n) % 7 == 0));
    let (start, clean) =
        (twin(&state, spectral()), noisy(&twin(&state, ripple(&state)), &state, 1.0));
    let data =
        Array::from_fn([8, 24], |t, n| if flags.at(t, n) { f64::NAN } else { clean.at(t, n) });
    let training = Training { steps: 40, validation: 0.0, batch: Some(3), ..Training::default() };
    for noise in [
        NoiseModel::homoscedastic(2.0),
        NoiseModel::homoscedastic(2.0).ar1(rheplicant::Axis::Time, 0.6),
        NoiseModel::radiometer(1e4, 1.0),
    ] {
        let trainee = train_only(&start, "bandpass").unwrap();
        let task = trainee.on_data(&state, data.clone(), noise.flagged(flags.clone())).unwrap();
        let Trained { best, history } = task.fit(&training, Key::new(0)).unwrap();
        let [before, after] = [&start, &best]
            .map(|twin| task.model().density(&task.weights(twin).unwrap()).unwrap().log_likelihood);
        let fall = history.checks[0].validation - history.best.validation;
        assert!(fall > 0.0);
        close("fall", &[fall], &[2.0 * (after - before) / task.model().n_data() as f64], 1e-9);
    }
}

#[test]
fn any_module_can_be_a_source_over_chosen_inputs() {
    let ambient = Array::column([280.0, 300.0, 285.0, 290.0, 295.0, 283.0]);
    let state = State::new(&grid(6, 5)).with_env("temperature", ambient.clone()).unwrap();
    let inputs = [(Input::Env("temperature".into()), [280.0, 300.0]), (Input::Freq, [60e6, 85e6])];
    let wiring = Wiring::new(inputs, Effect::Source { level: 10.0, scale: 5.0 });
    let layer = || LinearConfig::new(2, 1).init(&device::cpu());
    let pickup = Surrogate::wrap(layer(), Linear::forward, wiring.clone()).unwrap();
    let twin = assemble![At::node("ground_pickup", pickup.clone()), Gain::new(2.0)].unwrap();
    let data = Array::from_fn([6, 5], |t, n| 0.2 * ambient.at(t, 0) - 30.0 + n as f64);
    let task = train_only(&twin, "ground_pickup").unwrap();
    let task = task.on_data(&state, data.clone(), NoiseModel::homoscedastic(1.0)).unwrap();
    let training = Training { rate: 3e-2, validation: 0.34, ..Training::default() };
    let best = task.fit(&training, Key::new(0)).unwrap().best;
    close("waterfall", output(&best, &state).values(), data.values(), 1e-6);
    // A half-range is 10 K or 2 channels, and the output is multiplied by 5 and then by 2.
    let weight = best.erase().parameter("ground_pickup.weight").unwrap();
    close("slopes", weight.values(), &[0.2, 0.2], 1e-5);

    refused(twin.forward(&State::new(&grid(6, 5))), &["ground_pickup", "temperature", "with_env"]);
    let misplaced = twin.with(At::node("bandpass", pickup)).unwrap();
    refused(misplaced.forward(&state), &["bandpass", "a source"]);
    let wide = LinearConfig::new(2, 3).init(&device::cpu());
    refused(Surrogate::wrap(wide, Linear::forward, wiring).unwrap().forward(&state), &["30 x 3"]);
}

#[test]
fn a_surrogate_of_the_data_learns_a_compression() {
    let state = night(8);
    let squash = Lambda::on_data(|data| data - data.square() * 1e-5);
    let wiring = Wiring::new([(Input::Data, [0.0, 4000.0])], Effect::Offset { scale: 100.0 });
    let network = Surrogate::new(wiring, &Architecture::default(), Key::new(0)).unwrap();
    let trainee = train_only(&twin(&state, network), "bandpass").unwrap();
    let task = trainee.on_stage(&state, squash.clone(), NoiseModel::homoscedastic(1.0)).unwrap();
    let best = task.fit(&Training { rate: 1e-2, ..Training::default() }, Key::new(0)).unwrap().best;
    assert!(relative(&output(&best, &state), &output(&twin(&state, squash), &state)) < 1e-3);
}

#[test]
fn training_stops_early_and_keeps_the_best_check() {
    let task = ripple_task(&night(20), Execution::Compiled);
    let training =
        Training { steps: 1 << 24, rate: 1e-2, patience: Some(500), ..Training::default() };
    let Trained { history, .. } = task.fit(&training, Key::new(0)).unwrap();
    assert_eq!(history.stop, Stop::Patience);
    assert_eq!(history.checks.last().unwrap().step, history.best.step + 500);
    assert!(history.checks.iter().all(|check| check.validation >= history.best.validation));
}

#[test]
fn a_diverging_loss_is_an_error_that_keeps_the_best_weights() {
    // The loss falls as the level does, until a step takes it where the logarithm is not finite.
    let state = State::new(&grid(2, 4));
    let twin = assemble![
        At::node("uniform_sky", Level::new(1.0)),
        At::node("gain", Lambda::on_data(Field::ln))
    ];
    let trainee = train_only(&twin.unwrap(), "uniform_sky").unwrap();
    let task = trainee.on_data(&state, Array::full([2, 4], -50.0), NoiseModel::homoscedastic(1.0));
    let training = Training { rate: 0.07, validation: 0.0, check_every: 1, ..Training::default() };
    let Err(TrainError::Diverged(kept)) = task.unwrap().fit(&training, Key::new(0)) else {
        panic!()
    };
    let (checks, best) = (&kept.history.checks, kept.history.best);
    assert!(checks.last().unwrap().validation.is_nan() && checks.len() < 30);
    assert_eq!(best.step, checks.len() - 2);
    let loss = (output(&kept.best, &state).at(0, 0) + 50.0).powi(2);
    close("the kept weights' loss", &[loss], &[best.validation], 1e-12);

    // The clip on a gain keeps this loss finite.
    let task = ripple_task(&night(20), Execution::Compiled);
    let wild = Training { rate: 100.0, steps: 200, ..Training::default() };
    refused(task.fit(&wild, Key::new(0)), &["diverged", "Lower the rate", "step 0"]);
}

#[test]
fn bad_settings_are_refused_by_name() {
    let (state, usual) = (night(600), Training::default);
    let task = ripple_task(&state, Execution::Compiled);
    for (training, name) in [
        (Training { steps: 0, ..usual() }, "steps"),
        (Training { rate: f64::NAN, ..usual() }, "rate"),
        (Training { batch: Some(0), ..usual() }, "batch"),
        (Training { batch: Some(1), ..usual() }, "256 minibatches"),
        (Training { validation: 1.0, ..usual() }, "validation"),
        (Training { validation: 1e-4, ..usual() }, "600 rows"),
        (Training { check_every: 0, ..usual() }, "check_every"),
    ] {
        refused(task.fit(&training, Key::new(0)), &[name]);
    }
    let start = twin(&state, spectral());
    refused(train_only(&start, "bandpas"), &["did you mean `bandpass`"]);
    refused(train_only(&start, "receiver_input"), &["junction or selector"]);
    refused(train_only(&twin(&state, Lambda::on_data(Field::abs)), "bandpass"), &["without param"]);
    refused(Surrogate::spectral(85e6, 60e6, Key::new(0)), &["`freq`", "low end first"]);
    let huge = Architecture { width: 4096, depth: 32, ..Architecture::default() };
    refused(huge.init(1, 1, Key::new(0)), &["number of weights"]);
    let wiring =
        Wiring::new([(Input::Time, [0.0, 10.0]), (Input::Freq, [60e6, 85e6])], Effect::Gain);
    let wide = Surrogate::new(wiring, &Architecture { depth: 1, ..huge }, Key::new(0)).unwrap();
    refused(wide.forward(&State::new(&grid(4096, 1024))), &["number of cells", "smaller"]);
    let wider = State::new(&Grid::new([0.0, 1.0], [60e6, 90e6]).unwrap()).cycle(["antenna", "hot"]);
    let twin = twin(&wider, spectral());
    refused(Simulator::new(&twin, &wider).unwrap().run(Key::new(0)), &["bandpass", "90000000"]);
}

fn signal_ranges() -> [(&'static str, Vec<Interval>); 2] {
    [("depth", vec![[0.2, 0.8].into()]), ("centre", vec![[68e6, 78e6].into()])]
}

fn quick_emulator(state: &State) -> Emulator {
    let usual = Emulation::default();
    let architecture = Architecture { width: 16, depth: 2, ..usual.architecture };
    let training = Training { steps: 3000, rate: 1e-2, ..usual.training };
    let emulation = Emulation { simulations: 500, architecture, training, ..usual };
    let signal = GlobalSignal::gaussian(0.5, 75e6, 5e6);
    emulation.fit(&signal, state, signal_ranges(), Key::new(1)).unwrap().best
}

fn with(operator: &AnyOperator, path: &str, value: impl Into<Array>) -> AnyOperator {
    let values = [(path.to_owned(), value.into().to_tensor(&device::cpu()))].into();
    operator.bind(&device::cpu(), &values).unwrap()
}

#[test]
fn an_emulator_reports_its_error_and_refuses_what_it_was_not_trained_on() {
    let (state, signal) = (State::new(&grid(3, 12)), GlobalSignal::gaussian(0.5, 75e6, 5e6));
    let (emulator, exact) = (quick_emulator(&state), assemble![signal, Gain::new(2.0)].unwrap());
    let emulated = exact.replace_node("global_signal", emulator.clone()).unwrap().erase();
    let paths: Vec<_> = emulated.parameters().into_keys().collect();
    assert_eq!(paths, ["global_signal.depth", "global_signal.centre", "gain.gain"]);

    // The error over a lattice of the ranges, against that reported from random points.
    let mut squares = 0.0;
    for (i, j) in (0..400).map(|point| (f64::from(point / 20) + 0.5, f64::from(point % 20) + 0.5)) {
        let [got, want] = [&emulated, &exact.clone().erase()].map(|twin| {
            let twin = with(twin, "global_signal.depth", 0.2 + 0.03 * i);
            output(&with(&twin, "global_signal.centre", 68e6 + 0.5e6 * j), &state)
        });
        squares +=
            got.values().iter().zip(want.values()).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    }
    let rms = (squares / (400.0 * 36.0)).sqrt();
    let noise = || NoiseModel::homoscedastic(0.1);
    let found = emulator.accuracy(&exact, "global_signal", &state, noise(), Key::new(2)).unwrap();
    assert!(rms < 0.01, "{rms}");
    let reported = [found.rms, found.rms_over_noise * 0.1, found.shift * 0.1 / 6.0];
    close("error", &reported, &[rms; 3], 0.25);

    let deep = with(&emulated, "global_signal.depth", 0.81);
    refused(deep.forward(&state), &["global_signal", "depth is 0.81", "0.2 to 0.8"]);
    refused(Simulator::new(&deep, &state).unwrap().run(Key::new(0)), &["depth is 0.81"]);
    refused(emulated.forward(&State::new(&grid(3, 13))), &["the grid", "trained on"]);
    for execution in executions() {
        let model = Model::builder(emulated.clone(), &state).execution(execution);
        let model = model.observe(output(&exact, &state), noise());
        let model = model.free("global_signal.depth", Prior::normal(0.5, 1.0)).build().unwrap();
        let at = |depth: f64| model.density(&[("global_signal.depth".into(), depth.into())].into());
        assert!(at(0.8).unwrap().gradient[0].at(0, 0) < 0.0);
        assert_eq!(at(0.801).unwrap().log_posterior, f64::NEG_INFINITY);
    }

    let fit = |stage: AnyOperator, path: &str, ranges: Vec<Interval>| {
        Emulation::default().fit(&stage, &state, [(path, ranges)], Key::new(0))
    };
    let (unit, sky) = (
        Interval::from([0.0, 1.0]),
        Foreground::smooth(ForegroundFamily::LinLog, [1.0, 2.0], 70e6),
    );
    refused(fit(Gain::new(1.0).erase(), "gain", vec![unit]), &["a transform"]);
    refused(fit(sky.clone().erase(), "coefficient", vec![unit]), &["did you mean"]);
    refused(fit(sky.erase(), "coefficients", vec![unit]), &["number of ranges", "must be 2"]);
}

#[test]
fn weights_make_a_round_trip_and_bad_files_are_refused() {
    let (sandbox, state) = (Sandbox::new(), night(4));
    let training = Training { steps: 100, validation: 0.0, ..Training::default() };
    let trained =
        ripple_task(&state, Execution::Compiled).fit(&training, Key::new(0)).unwrap().best;
    let (stage, path) = (trained.get("bandpass").unwrap(), sandbox.path("gain.bpk"));
    let surrogate = stage.downcast::<Surrogate>().unwrap();
    surrogate.save(&path).unwrap();
    refused(surrogate.save(&path), &["gain.bpk", "exists"]);
    let want = output(&trained, &state);
    assert_ne!(want, output(&twin(&state, spectral()), &state));
    assert_eq!(output(&twin(&state, load_operator(&path).unwrap()), &state), want);
    assert_eq!(output(&twin(&state, spectral().load_file(&path)), &state), want);

    let (emulator, other) = (quick_emulator(&state), sandbox.path("signal.bpk"));
    emulator.save(&other).unwrap();
    assert_eq!(output(&load_operator(&other).unwrap(), &state), output(&emulator, &state));

    for (from, to, parts) in [
        ("\"width\":16", "\"width\":8", &["layers.0.weight", "[1, 8]", "[1, 16]"][..]),
        ("\"depth\":2", "\"depth\":3", &["layers.2.weight"]),
        ("\"width\":16", "\"width\":99999999", &["width"]),
        ("\"format_version\":1", "\"format_version\":2", &["format version 2"]),
        ("\"low\":6", "\"low\":9", &["`freq`"]),
    ] {
        let reader = Reader::from_file(&path).unwrap();
        let header = reader.metadata()["rheplicant"].replace(from, to);
        let writer =
            Writer::new(reader.into_tensors().unwrap()).with_metadata("rheplicant", &header);
        writer.write_to_file(sandbox.path("edited.bpk")).unwrap();
        refused(load_operator(sandbox.path("edited.bpk")), &[&["edited.bpk"], parts].concat());
    }
    let bytes = std::fs::read(&path).unwrap();
    for len in [0, 9, 200, bytes.len() - 1] {
        sandbox.write("cut.bpk", &bytes[..len]);
        refused(load_operator(sandbox.path("cut.bpk")), &["cut.bpk", "damaged"]);
    }
    sandbox.write("nan.bpk", [&bytes[..bytes.len() - 8], &f64::NAN.to_le_bytes()].concat());
    refused(load_operator(sandbox.path("nan.bpk")), &["not finite"]);
    refused(load_operator(sandbox.path("absent.bpk")), &["absent.bpk"]);
    let [row, tall] = [[1, 3], [4, 1]].map(|shape| Array::full(shape, 0.0));
    let arrays = [row.clone(), row, tall, 0.0.into()];
    refused(Mlp::new(Activation::Tanh, &arrays), &["`layers.1.weight` is 4 x 1", "3 x 1"]);
}

/// The files hold one hidden unit, so that their outputs can be written down.
#[test]
fn files_of_format_version_1_still_open() {
    let path = |name: &str| root().join(format!("tests/weights/{name}.bpk"));
    let state = State::new(&Grid::new([0.0], [60e6, 80e6]).unwrap());
    let network = |x: f64| 0.25 * (0.5 * x + 0.125).tanh() - 0.0625;

    let gain = output(&load_operator(path("surrogate")).unwrap(), &state.with_data(2.0).unwrap());
    close("surrogate", gain.values(), &[-1.0, 1.0].map(|x| 2.0 * network(x).exp()), 1e-15);

    let signal = with(&load_operator(path("emulator")).unwrap(), "level", 3.0);
    let want = [10.0, 20.0].map(|mean| mean + 4.0 * network(0.5));
    close("emulator", output(&signal, &state).values(), &want, 1e-15);
}

#[test]
fn a_stage_that_owns_a_prior_keeps_its_value_while_another_trains() {
    #[derive(Module, Debug)]
    struct Owner {
        level: Uncertain,
    }
    impl Operator for Owner {
        fn forward(&self, state: &State) -> rheplicant::Result<State> {
            state.with_data(self.level.field())
        }
    }
    let level = Uncertain::new(4.0, Latent::new(Prior::normal(0.0, 9.0)).init(1.0));
    let twin = assemble![At::node("uniform_sky", Owner { level }), Gain::new(2.0)].unwrap();
    let (trainee, state) = (train_only(&twin, "gain").unwrap(), State::new(&grid(10, 2)));
    let task = trainee.on_data(&state, Array::full([10, 2], 12.0), NoiseModel::homoscedastic(1.0));
    let training = Training { rate: 1e-2, ..Training::default() };
    let best = task.unwrap().fit(&training, Key::new(0)).unwrap().best;
    assert_eq!(others(&best, "gain"), others(&twin, "gain"));
    close("gain", best.erase().parameter("gain.gain").unwrap().values(), &[3.0], 1e-6);
}
