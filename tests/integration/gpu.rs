//! The GPU executor against the CPU's. Without a card, set `RHEPLICANT_SOFTWARE_GPU=1`.

use burn::module::Module;
use burn::tensor::{DType, Tensor};
use rheplicant::{
    Array, Assembly, Batch, Execution, Field, Key, Operator, Simulator, State, device,
};
use rheplicant_compile::{Error, Function, Port};
use rheplicant_infer::{Cg, Model, ModelBuilder, NoiseModel, Values};

use crate::compiler::{
    Body, check_elementary_functions, evaluate, function, random_code, random_inputs,
};
use crate::support::{
    Level, Sandbox, WAVES, close, means, noisy_tour, numbers, read_json, refused, tour_latents,
};

fn gpu() -> Execution {
    device::gpu().unwrap()
}

fn tour_model(twin: &Assembly, state: &State, observed: Array) -> ModelBuilder {
    let model = Model::builder(twin.without("noise").unwrap(), state);
    tour_latents(model.observe(observed, NoiseModel::homoscedastic(0.5)))
}

/// Burn's own sums crash Mesa 22's software driver, so float32 tests that sum need a real card.
fn is_software() -> bool {
    gpu().to_string().contains("llvmpipe")
}

/// A random program and its gradient, on each device. About two inputs in five are slow.
fn random_functions(seed: u64, point: &[Array]) -> [[Function<Error>; 2]; 2] {
    let mut stream = Key::new(seed).child(2).stream();
    let port = |(index, value): (usize, &Array)| match index != 3 && stream.uniform() < 0.5 {
        true => Port::slow(value.map(|_| 0.5)),
        false => Port::hot(value.shape()),
    };
    let ports: Vec<_> = point.iter().enumerate().map(port).collect();
    [gpu(), Execution::Compiled].map(|execution| {
        let body = move |x: &[Tensor<2>], device: &_| Ok(random_code(seed, x, device));
        let function = Function::new(ports.clone(), &execution, body).unwrap();
        [function.gradient(&[0, 1, 2, 3, 4]).unwrap(), function]
    })
}

#[test]
fn gpu_random_programs_agree_with_the_cpu() {
    let shapes = [
        [5, 4],
        [1, 9],
        [7, 1],
        [1, 1],
        [70, 13],
        [2, 600],
        [600, 2],
        [300, 257],
        [9000, 7],
        [3, 30_000],
    ];
    let count = std::env::var("RHEPLICANT_GPU_PROGRAMS").map_or(30, |count| count.parse().unwrap());
    for seed in 0..count {
        let shape = shapes[seed as usize % shapes.len()];
        let point = random_inputs(shape, &mut Key::new(seed).child(1).stream());
        let [on_gpu, on_cpu] = random_functions(seed, &point);
        for (found, right) in on_gpu.iter().zip(&on_cpu) {
            close(
                format!("seed {seed} on {shape:?}"),
                &evaluate(found, &point),
                &evaluate(right, &point),
                1e-12,
            );
        }
    }
}

#[test]
fn gpu_batches_of_random_programs_agree_with_the_cpu() {
    for (seed, shape, count) in [
        (40, [5, 4], 333),
        (41, [64, 8], 70),
        (42, [3, 700], 5),
        (43, [130, 70], 9),
        (44, [1, 1], 3000),
    ] {
        let mut stream = Key::new(seed).stream();
        let point = random_inputs(shape, &mut stream);
        let [mut found, mut right] =
            random_functions(seed, &point).map(|[gradient, _]| gradient.runner());
        let mut rows = Vec::<Batch>::new();
        for (index, value) in point.iter().enumerate() {
            if found.set(index, value.clone()).and(right.set(index, value.clone())).is_err() {
                rows.push(
                    Array::from_fn([count, value.values().len()], |_, _| stream.normal()).into(),
                );
            }
        }
        let [found, right] = [found, right].map(|mut runner| {
            runner
                .map(&rows)
                .unwrap()
                .iter()
                .flat_map(|batch| batch.read().unwrap().into_values())
                .collect::<Vec<_>>()
        });
        close(format!("seed {seed}"), &found, &right, 1e-12);
    }
}

#[test]
fn gpu_elementary_functions_are_good_to_four_ulp_everywhere() {
    check_elementary_functions(&gpu());
}

#[test]
fn gpu_noise_equals_the_cpus() {
    let body: Body = |key, device| {
        let key = Key::from_tensor(&key[0]).unwrap().child(3).child(u64::MAX);
        Tensor::cat(vec![key.normal([400, 777], device), key.child(1).uniform([3, 777], device)], 0)
    };
    let [found, right] = [gpu(), Execution::Compiled].map(|execution| {
        let key = Array::row(Key::new(0xFEDC_BA98_7654_3210).to_values());
        evaluate(&function(vec![Port::hot([1, 2])], &execution, body), &[key])
    });
    assert!(right.iter().any(|draw| draw.abs() > 4.0));
    close("draws", &found, &right, 1e-15);
}

#[test]
fn gpu_keeps_nan_through_clamps_and_does_not_reorder_sums() {
    let body: Body = |x, _| {
        let x = || x[0].clone();
        Tensor::cat(
            vec![
                x().clamp(-1.0, 1.0),
                (x() + 1e17) - 1e17,
                x() * 0.0,
                x() - x(),
                x().zeros_like() / x(),
            ],
            1,
        )
    };
    let x = [Array::row([f64::NAN, -3.0, f64::INFINITY, 0.25])];
    let [found, right] = [gpu(), Execution::Compiled]
        .map(|execution| evaluate(&function(vec![Port::hot([1, 4])], &execution, body), &x));
    close("values", &found, &right, 0.0);
    assert!(
        found[0].is_nan()
            && found[5] == 0.0
            && found[10].is_nan()
            && found[14].is_nan()
            && found[16].is_nan()
    );
}

/// Each member spreads over 2^22 cells, so that no adapter takes this batch at once.
#[test]
fn gpu_batches_are_split_to_fit_and_iterate_in_place() {
    let spread: Body = |x, device| {
        let ramp = || Array::from_fn([1, 2048], |_, n| n as f64).to_tensor(device);
        let grid = (x[0].clone() + ramp() + ramp().transpose()).reshape([1, 1 << 22]);
        grid.sum_dim(1) * 0.5f64.powi(22)
    };
    let starts = Array::from_fn([67, 1], |row, _| row as f64);
    let mut runner = function(vec![Port::hot([1, 1])], &gpu(), spread).runner();
    let ends = runner.iterate(&[starts.clone().into()], 2).unwrap();
    assert_eq!(ends[0].read().unwrap(), starts.map(|start| start + 2.0 * 2047.0));

    let mut runner = function(vec![Port::hot([1, 1])], &gpu(), |x, _| x[0].clone() + 1.0).runner();
    let mut state = vec![Batch::from(starts.clone())];
    for steps in [1, 2, 3, 4, 1001] {
        state = runner.iterate(&state, steps).unwrap();
    }
    assert_eq!(state[0].read().unwrap(), starts.map(|start| start + 1011.0));
}

#[test]
fn gpu_refuses_an_array_over_its_limit() {
    let huge =
        function(vec![Port::hot([1, 1])], &gpu(), |x, _| x[0].clone().expand([1 << 15, 1 << 14]));
    refused(huge.runner().map(&[Array::scalar(1.0).into()]), &["536870912 values", "limit", "CPU"]);
}

#[test]
fn gpu_simulates_and_fits_the_tour_as_the_cpu_does() {
    for shape in [[64, 8], [1024, 130]] {
        let (twin, state) = noisy_tour(shape);
        let keys = [1, 2, 3].map(Key::new);
        let [found, right] = [gpu(), Execution::Compiled].map(|execution| {
            let mut simulator = Simulator::with_execution(&twin, &state, &execution).unwrap();
            let nights = simulator.run_batch(&Key::batch(keys)).unwrap().read().unwrap();
            close("alone", simulator.run(keys[2]).unwrap().values(), nights.row_values(2), 0.0);
            let observed = Simulator::new(&twin, &state).unwrap().run(keys[0]).unwrap();
            let model = tour_model(&twin, &state, observed).execution(execution).build().unwrap();
            let density = model.density(&Values::new()).unwrap();
            let gaussian =
                model.linear_block(&WAVES).unwrap().solve(&Values::new(), &Cg::default()).unwrap();
            let flat = |values: Values| values.into_values().flat_map(Array::into_values).collect();
            [
                (nights.into_values(), 1e-12),
                (vec![density.log_posterior], 1e-12),
                (flat(density.gradient), 1e-12),
                (flat(gaussian.sd().unwrap().unwrap()), 1e-12),
                // A solve stops within 1e-8 standard deviations.
                (gaussian.draws(5, Key::new(4)).unwrap().into_values(), 1e-9),
            ]
        });
        for (part, ((found, rtol), (right, _))) in found.iter().zip(&right).enumerate() {
            close(format!("part {part} on {shape:?}"), found, right, *rtol);
        }
    }
}

#[test]
fn gpu_draws_a_batch_by_conjugate_gradients() {
    let (twin, state) = noisy_tour([64, 8]);
    let observed = Simulator::new(&twin, &state).unwrap().run(Key::new(1)).unwrap();
    let settings = Cg { factorise: false, ..Cg::default() };
    let [found, right] = [gpu(), Execution::Compiled].map(|execution| {
        let model =
            tour_model(&twin, &state, observed.clone()).execution(execution).build().unwrap();
        let gaussian =
            model.linear_block(&WAVES).unwrap().solve(&Values::new(), &settings).unwrap();
        gaussian.draws(40, Key::new(4)).unwrap()
    });
    close("draws", found.values(), right.values(), 1e-8);
}

#[test]
fn gpu_runs_a_twin_op_by_op_in_float32() {
    let ((twin, state), wgpu) = (noisy_tour([16, 8]), device::gpu_f32().unwrap());
    let state = state.seed(5);
    let found = twin.clone().to_device(&wgpu).forward(&state.to_device(&wgpu)).unwrap();
    assert_eq!(found.data().unwrap().tensor().dtype(), DType::F32);
    let right = twin.forward(&state).unwrap().into_data().unwrap();
    close("waterfall", found.into_data().unwrap().values(), right.values(), 1e-5);

    // Burn's own float64 sine is wrong here, so no field may hold float64.
    let field = Field::per_channel([1.0, 2.0]).to_device(&wgpu).sin();
    close("sine", field.to_array().unwrap().values(), &[1f64.sin(), 2f64.sin()], 1e-6);

    let level = Level::new(Array::row([1.0, 2.0])).fork(&wgpu).train();
    let leaf = level.level.field().tensor().require_grad();
    let slopes = leaf.grad(&Field::from(leaf.clone()).sin().tensor().backward()).unwrap();
    close("slopes", Array::from_tensor(slopes).unwrap().values(), &[1f64.cos(), 2f64.cos()], 1e-6);
    if is_software() {
        return;
    }

    let [single, double] = [Execution::OpByOp(wgpu), Execution::Compiled].map(|execution| {
        tour_model(&twin, &state, right.clone()).execution(execution).build().unwrap()
    });
    let gradient = |model: &Model| {
        model
            .density(&Values::new())
            .unwrap()
            .gradient
            .into_values()
            .flat_map(Array::into_values)
            .collect::<Vec<_>>()
    };
    close("gradient", &gradient(&single), &gradient(&double), 1e-4);
    let solved =
        single.linear_block(&WAVES).and_then(|block| block.solve(&Values::new(), &Cg::default()));
    refused(solved, &["float64"]);
}

#[test]
fn gpu_command_gives_the_cpus_results_and_names_the_adapter() {
    let (sandbox, name) = (Sandbox::new(), gpu().to_string());
    let few = [
        "--set",
        "fit.chains=2",
        "--set",
        "fit.draws=600",
        "--set",
        "fit.warmup=150",
        "--set",
        "fit.metric=fixed",
    ];
    for args in [
        &["tour.toml"][..],
        &["foreground.toml", "--engine", "map"],
        &[&["foreground.toml", "--engine", "nuts"][..], &few].concat(),
    ] {
        let [found, right] =
            ["gpu", "cpu"].map(|device| sandbox.fit(&[args, &["--device", device]].concat()));
        assert_eq!(found["settings"]["device"], name);
        for (latent, right) in right["latents"].as_object().unwrap() {
            let [means, others, errors] =
                [&found["latents"][latent]["mean"], &right["mean"], &right["mcse_mean"]]
                    .map(numbers);
            for (index, (mean, other)) in means.iter().zip(others).enumerate() {
                // Chains that differ by rounding drift apart, so theirs is the Monte Carlo error.
                let allowed = if args.contains(&"nuts") {
                    4.5 * 2f64.sqrt() * errors[index]
                } else {
                    1e-7 * other.abs()
                };
                assert!(
                    (mean - other).abs() < allowed,
                    "{args:?}: {latent} is {mean}, not {other}"
                );
            }
        }
    }
    let single = (!is_software()).then_some(("gpu-f32", 1e-5));
    for (device, rtol) in [("cpu", 0.0), ("gpu", 1e-12)].into_iter().chain(single) {
        let outcome = sandbox.call(&[
            "simulate",
            "tour.toml",
            "--count",
            "3",
            "--device",
            device,
            "--out",
            device,
        ]);
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        let [found, right] =
            [device, "cpu"].map(|folder| sandbox.npy(&format!("{folder}/waterfall-00002.npy")));
        close(device, &found, &right, rtol);
    }
}

/// New points depend only on the order of the likelihoods, so the two devices draw the same ones.
#[test]
fn gpu_nested_sampling_repeats_the_cpus_run_with_or_without_linear_latents() {
    let sandbox = Sandbox::new();
    let short = "fit.nested={live=100,batch=50,stop={iterations=20}}";
    let linear = ["--set", "latents.t_rx={into='noise_wave.t_rx',prior='normal(300,100)'}"];
    for more in [&[][..], &linear] {
        let [found, right] = ["gpu", "cpu"].map(|device| {
            let run = ["run", "foreground.toml", "--engine", "nested", "--set", short, "--force"];
            let outcome =
                sandbox.call(&[&run, more, &["--device", device, "--out", device]].concat());
            assert_eq!(outcome.status, 3, "{}{}", outcome.stdout, outcome.stderr);
            assert_eq!(outcome.stdout.contains("integrated out"), !more.is_empty());
            read_json(&sandbox.path(device).join("summary.json"))
        });
        assert_eq!(found["settings"]["device"], gpu().to_string());
        assert_eq!(found["nested"]["evaluations"], right["nested"]["evaluations"]);
        for key in ["log_evidence", "log_evidence_error", "chi2"] {
            close(key, &numbers(&found[key]), &numbers(&right[key]), 1e-7);
        }
        close("means", &means(&found), &means(&right), 1e-7);
    }
}

#[test]
fn gpu_that_is_missing_or_software_is_refused() {
    let (sandbox, args) = (Sandbox::new(), ["run", "tour.toml", "--device", "gpu", "--out", "fit"]);
    let no_drivers = ["VK_ICD_FILENAMES", "VK_DRIVER_FILES", "__EGL_VENDOR_LIBRARY_FILENAMES"]
        .map(|name| (name, "none"));
    let outcome = sandbox.call_with(&args, &no_drivers);
    assert!(outcome.status == 2 && outcome.stderr.contains("Vulkan driver"), "{}", outcome.stderr);
    if is_software() {
        let outcome = sandbox.call_with(&args, &[("RHEPLICANT_SOFTWARE_GPU", "")]);
        assert!(
            outcome.status == 2 && outcome.stderr.contains("RHEPLICANT_SOFTWARE_GPU=1"),
            "{}",
            outcome.stderr
        );
    }
    assert!(!sandbox.path("fit").exists());
}
