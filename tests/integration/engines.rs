//! The engines on problems with known answers, and on ones that must fail loudly.

use rheplicant::{Array, At, Field, Key, Lambda, Operator, Simulator, State};
use rheplicant_infer::*;
use rheplicant_radio::*;

use crate::support::{Level, close, elements, grid, matches_moments, refused};

/// A target from a closure that returns the log density and writes its gradient.
pub struct Custom<F>(pub Vec<Site>, pub F);

pub fn custom<F: Fn(&[f64], &mut [f64]) -> f64 + Sync>(dim: usize, density: F) -> Custom<F> {
    Custom(Site::pack([("x", [1, dim])]), density)
}

impl<F: Fn(&[f64], &mut [f64]) -> f64 + Sync> Target for Custom<F> {
    fn sites(&self) -> &[Site] {
        &self.0
    }

    fn evaluator(&self) -> Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(self))
    }
}

impl<F: Fn(&[f64], &mut [f64]) -> f64 + Sync> Evaluator for &Custom<F> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        Ok(self.1(point, gradient))
    }
}

/// A Gaussian with these widths, stretched tenfold along the diagonal direction.
pub fn stretched(widths: Vec<f64>) -> (impl Target, Vec<f64>) {
    let n = widths.len() as f64;
    let sd = widths.iter().map(|width| width * (1.0 + 99.0 / n).sqrt()).collect();
    let target = custom(widths.len(), move |x, gradient| {
        let mean = x.iter().zip(&widths).map(|(x, width)| x / width).sum::<f64>() / n;
        gradient
            .iter_mut()
            .zip(x.iter().zip(&widths))
            .for_each(|(g, (x, width))| *g = -(x / width - 0.99 * mean) / width);
        0.5 * x.iter().zip(&*gradient).map(|(x, g)| x * g).sum::<f64>()
    });
    (target, sd)
}

#[test]
fn each_metric_learns_what_its_form_can() {
    let steps = |dim: usize, metric| {
        let (target, sd) =
            stretched((0..dim).map(|i| 10f64.powf(-3.0 * i as f64 / dim as f64)).collect());
        let posterior = Nuts { metric, draws: 3000, start: Start::Declared, ..Nuts::default() }
            .sample(&target, &Key::new(1).into())
            .unwrap();
        matches_moments(format!("{metric:?}"), &posterior.summary(), &vec![0.0; dim], &sd);
        posterior.statistic("n_steps").unwrap().iter().sum::<f64>() / 12_000.0
    };
    let (diagonal, dense, low_rank) =
        (steps(10, Metric::Diagonal), steps(10, Metric::Dense), steps(150, Metric::Auto));
    assert!(
        dense < 8.0 && low_rank < 20.0 && diagonal > 1.5 * dense,
        "{diagonal} {dense} {low_rank}"
    );
}

#[test]
fn a_skewed_target_is_sampled_without_bias() {
    // The logarithm of an exponential variable.
    let target = custom(2, |x, gradient| {
        gradient.iter_mut().zip(x).for_each(|(g, x)| *g = 1.0 - x.exp());
        x.iter().map(|x| x - x.exp()).sum()
    });
    let posterior = Nuts { draws: 30_000, target_accept: 0.9, ..Nuts::default() }
        .sample(&target, &Key::new(2).into())
        .unwrap();
    matches_moments(
        "gumbel",
        &posterior.summary(),
        &[-0.577_215_664_901_532_9; 2],
        &[std::f64::consts::PI / 6f64.sqrt(); 2],
    );
}

#[test]
fn a_funnel_and_separate_peaks_fail_the_verdict() {
    let funnel = custom(6, |x, g| {
        let (precision, squares) = ((-3.0 * x[0]).exp(), x[1..].iter().map(|x| x * x).sum::<f64>());
        (1..6).for_each(|i| g[i] = -x[i] * precision);
        g[0] = -x[0] + 1.5 * squares * precision - 7.5;
        -0.5 * x[0] * x[0] - 0.5 * squares * precision - 7.5 * x[0]
    });
    let summary = Nuts { start: Start::Declared, ..Nuts::default() }
        .sample(&funnel, &Key::new(0).into())
        .unwrap()
        .summary();
    assert!(!summary.converged() && summary.to_string().contains("NOT CONVERGED"));

    let squared = rheplicant::Pipeline::new([
        Level::new(0.0).erase(),
        Lambda::on_data(Field::square).erase(),
    ])
    .unwrap();
    let model = Model::builder(squared, &State::new(&grid(1, 1)))
        .observe(1.0.into(), NoiseModel::homoscedastic(0.01));
    let summary = model
        .free("level.level", Prior::normal(0.1, 1.0))
        .build()
        .unwrap()
        .sample(Auto::default(), Key::new(0))
        .unwrap()
        .summary();
    assert!(
        summary.problems.iter().any(|problem| matches!(problem, Problem::RHat { .. }))
            && summary.to_string().contains("2 separate peaks"),
        "{summary}"
    );
}

#[test]
fn a_frozen_chain_or_an_undefined_diagnostic_never_passes() {
    let verdict = |change: fn(usize, f64) -> f64| {
        let mut stream = Key::new(0).stream();
        let draws = Array::from_fn([4000, 1], |row, _| change(row, stream.normal()));
        Posterior::from_chains("test", &Site::pack([("x", [1, 1])]), 4, draws)
            .unwrap()
            .summary()
            .problems
    };
    assert_eq!(verdict(|_, z| z), []);
    assert!(
        verdict(|row, z| if row < 1000 { 0.0 } else { z })
            .contains(&Problem::Frozen { chain: 0, latent: "x".into() })
    );
    assert!(verdict(|_, _| 1.0).contains(&Problem::Undefined { latent: "x".into() }));
    assert!(
        verdict(|row, z| if row == 7 { f64::NAN } else { z })
            .contains(&Problem::Undefined { latent: "x".into() })
    );
}

#[test]
fn adaptation_survives_a_gradient_that_does_not_vary() {
    // The second coordinate has a flat density between walls, and so a gradient of zero.
    let target = custom(2, |x, gradient| {
        gradient.copy_from_slice(&[-x[0], 0.0]);
        if x[1].abs() < 1.0 { -0.5 * x[0] * x[0] } else { f64::NEG_INFINITY }
    });
    for metric in [Metric::Diagonal, Metric::Dense, Metric::LowRank] {
        let posterior = Nuts { metric, start: Start::Declared, ..Nuts::default() }
            .sample(&target, &Key::new(0).into())
            .unwrap();
        let flat = elements(&posterior.summary())[1];
        assert!((flat.sd - 3f64.sqrt().recip()).abs() < 5.0 * flat.mcse_sd, "{metric:?}: {flat:?}");
    }
}

#[test]
fn a_start_with_no_finite_density_names_its_cause() {
    let twin = assemble![
        Foreground::power_law(1.0, 2.5, 70e6),
        At::node("emi", Lambda::on_data(Field::ln))
    ]
    .unwrap();
    let model = Model::builder(twin, &State::new(&grid(1, 2)))
        .observe([0.0; 2].into(), NoiseModel::homoscedastic(1.0));
    let model = model.free("foregrounds.amplitude", Prior::uniform(-2.0, -1.0)).build().unwrap();
    for start in [Start::default(), Start::Declared, Start::Median, Start::Prior, Start::Uniform] {
        refused(
            model.sample(Nuts { start, ..Nuts::default() }, Key::new(0)),
            &["foregrounds.amplitude = -1.5", "at `emi`", "NaN"],
        );
    }
    let steep = custom(2, |_, gradient| {
        gradient.copy_from_slice(&[0.0, f64::NAN]);
        0.0
    });
    refused(Map::default().optimise(&steep, &Key::new(0).into()), &["gradient by `x[1]` is NaN"]);
}

#[test]
fn the_optimiser_converges_only_at_a_stationary_point() {
    let valley = custom(2, |x, g| {
        let (a, b) = (1.0 - x[0], x[1] - x[0] * x[0]);
        g.copy_from_slice(&[2.0 * a + 400.0 * x[0] * b, -200.0 * b]);
        -a * a - 100.0 * b * b
    });
    let best = |map: Map| map.optimise(&valley, &Key::new(0).into()).unwrap().swap_remove(0);
    let found = best(Map::default());
    assert!(found.converged);
    close("Rosenbrock", &found.point, &[1.0, 1.0], 1e-5);
    assert!(
        !best(Map {
            starts: Some(1),
            max_steps: 1,
            descent: Descent { steps: 3, ..Descent::default() },
            ..Map::default()
        })
        .converged
    );
}

#[test]
fn the_jacobian_is_a_switch_of_the_optimiser() {
    let model = Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
        .observe(0.0.into(), NoiseModel::homoscedastic(f64::INFINITY));
    let model = model.free("level", Prior::log_normal(0.0, 1.0)).build().unwrap();
    let peak = |jacobian| {
        model.sample(Map { jacobian, ..Map::default() }, Key::new(0)).unwrap().best()[0].at(0, 0)
    };
    close("modes", &[peak(false), peak(true)], &[(-1f64).exp(), 1.0], 1e-5);
}

fn spectrum_model(stage: Lambda, level: Field, sd: f64) -> Model {
    let twin = assemble![
        At::node("uniform_sky", Level::new(level)),
        At::node("beam", stage),
        Noise::new(0.1),
        Adc::new(1.0, 8)
    ]
    .unwrap();
    let state = State::new(&grid(12, 9));
    let data = Simulator::new(&twin, &state).unwrap().run(Key::new(1)).unwrap();
    Model::builder(twin, &state)
        .observe(data, NoiseModel::of_stage("noise"))
        .free("uniform_sky.level", Latent::new(Prior::normal(0.0, sd)).regularised())
        .build()
        .unwrap()
}

/// Whatever sparsity the factor assumes, it must agree with plain conjugate gradients, and end at once.
#[test]
fn the_factor_is_exact_whatever_the_sparsity() {
    let (spectrum, series) = (Field::per_channel([1.0; 9]), Field::per_sample([1.0; 12]));
    let mixing =
        |n: usize| Field::from(Array::from_fn([n, n], |i, j| 0.5f64.powi(i.abs_diff(j) as i32)));
    let cases = [
        (Lambda::on_data(Field::clone), spectrum.clone()),
        (Lambda::on_data(Field::clone), series.clone()),
        (Lambda::on_data(Field::clone), &spectrum * &series),
        (Lambda::on_data(move |data| data.matmul(&mixing(9))), spectrum.clone()),
        (Lambda::on_data(move |data| mixing(12).matmul(data)), series),
        (Lambda::on_data(|data| data + data.mean() * 1e-5), spectrum),
    ];
    for (index, (stage, level)) in cases.into_iter().enumerate() {
        let block = spectrum_model(stage, level, 3.0).linear_block(&["uniform_sky.level"]).unwrap();
        let [direct, plain] = [true, false].map(|factorise| {
            block.solve(&Values::new(), &Cg { factorise, ..Cg::default() }).unwrap()
        });
        assert!(direct.iterations <= 1, "case {index} took {} iterations", direct.iterations);
        close(index, direct.mean().unwrap()[0].values(), plain.mean().unwrap()[0].values(), 1e-8);
    }
}

#[test]
fn an_unconverged_solve_is_refused() {
    let graded = Lambda::on_data(|data| {
        data.matmul(&Array::from_fn([9, 9], |i, j| 1.0 / (1 + i + j) as f64).into())
    });
    let model = spectrum_model(graded, Field::per_channel([1.0; 9]), 1e4);
    let cg = Cg { factorise: false, max_iterations: Some(2), ..Cg::default() };
    refused(
        model.sample(Exact { cg, ..Exact::default() }, Key::new(0)),
        &["`uniform_sky.level`", "after 2 iterations", "allow more iterations"],
    );
}

#[test]
fn saturation_at_the_answer_is_never_called_exact() {
    let model = spectrum_model(Lambda::on_data(Field::clone), Field::scalar(128.3), 1e3);
    refused(
        model.sample(Exact::default(), Key::new(0)),
        &["saturates", "flag the saturated samples"],
    );
    assert_eq!(model.sample(Auto::default(), Key::new(0)).unwrap().engine, "nuts");
    // A prior mean that saturates is no obstacle when the answer does not.
    let twin = assemble![At::node("uniform_sky", Level::new(0.0)), Adc::new(1.0, 8)].unwrap();
    let model = Model::builder(twin, &State::new(&grid(1, 1)))
        .observe(5.0.into(), NoiseModel::homoscedastic(1.0));
    let posterior = model
        .free("uniform_sky.level", Prior::normal(1e3, 1e6))
        .build()
        .unwrap()
        .sample(Exact::default(), Key::new(0))
        .unwrap();
    close("mean", posterior.best()[0].values(), &[5.0], 1e-8);
}

#[test]
fn settings_outside_their_limits_are_refused() {
    let model = spectrum_model(Lambda::on_data(Field::clone), Field::scalar(1.0), 1.0);
    let nuts = |nuts: Nuts| model.sample(nuts, Key::new(0));
    refused(nuts(Nuts { chains: 0, ..Nuts::default() }), &["chains"]);
    refused(nuts(Nuts { draws: usize::MAX, ..Nuts::default() }), &["8 GiB"]);
    refused(nuts(Nuts { target_accept: f64::NAN, ..Nuts::default() }), &["target_accept"]);
    refused(nuts(Nuts { start: Start::At(vec![]), ..Nuts::default() }), &["length of the start"]);
    assert!(
        !nuts(Nuts { warmup: Some(0), draws: 4, ..Nuts::default() }).unwrap().summary().converged()
    );
}
