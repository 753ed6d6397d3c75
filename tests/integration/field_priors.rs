//! Penalties, their weights, scores, and the samplers for them.

use faer::Mat;
use faer::linalg::solvers::DenseSolveCore;
use rheplicant::{Array, Field, Key, linspace};
use rheplicant_fields::{Geometry, Penalty, Score, Weighting, measured, noise_level};
use rheplicant_infer::{
    Annealed, Auto, Cg, Engine, Exact, Hmc, Langevin, Laplace, Latent, Map, Model, NoiseModel,
    Nuts, Posterior, Problem, Values, Vi,
};
use rheplicant_learn::{ScoreMatching, ScoreNetwork, Training};
use serde_json::Value;

use crate::support::*;

/// The deconvolution of the reference file.
struct Case {
    json: Value,
    geometry: Geometry,
    response: Array,
    sigma: f64,
    weight: f64,
}

impl Case {
    fn new() -> Self {
        let json = reference("engines/field_priors");
        let [data, nodes] = ["y", "x"].map(|key| linspace(0.0, 1.0, list(&json[key]).len()));
        let width =
            text(&json["forward"]).split("t_j)/").nth(1).unwrap().split(')').next().unwrap();
        let width: f64 = width.parse().unwrap();
        let blur = |i: usize, node: f64| (-0.5 * ((data[i] - node) / width).powi(2)).exp();
        let response = Array::from_fn([data.len(), nodes.len()], |i, j| {
            blur(i, nodes[j]) / nodes.iter().map(|&node| blur(i, node)).sum::<f64>()
        });
        let (sigma, weight) = (&json["noise_sd"], &json["wiener_posterior"]["morozov_lambda"]);
        let (sigma, weight) = (number(sigma), number(weight));
        Self { geometry: Geometry::line(&nodes).unwrap(), response, sigma, weight, json }
    }

    fn wiener(&self) -> Penalty {
        Penalty::matern(&self.geometry, number(&self.json["lengthscale"]), 1).unwrap()
    }

    fn model(&self, prior: impl Into<Latent>) -> Model {
        let (data, noise) =
            (numbers(&self.json["y"]).into(), NoiseModel::homoscedastic(self.sigma));
        measured(prior, Some(self.response.clone()), data, noise).unwrap()
    }

    fn gaussian(&self) -> Model {
        self.model(self.wiener().weighted(self.weight).unwrap())
    }

    /// The variances of the Gaussian prior along its axes, and those axes as columns.
    fn prior(&self) -> (Array, Array) {
        let (size, stiffness) = (self.response.shape()[1], self.geometry.stiffness());
        let mut precision =
            Mat::from_fn(size, size, |i, j| f64::from(i == j) * self.geometry.weights()[i]);
        let length = number(&self.json["lengthscale"]);
        stiffness.entries().for_each(|(i, j, value)| precision[(i, j)] += length * length * value);
        let eigen = precision.self_adjoint_eigen(faer::Side::Lower).unwrap();
        (
            Array::from_fn([1, size], |_, k| 0.5 / (self.weight * eigen.S()[k])),
            Array::from_fn([size; 2], |i, k| eigen.U()[(i, k)]),
        )
    }

    fn exact_score(&self) -> impl Fn(&Field, &Field) -> rheplicant::Result<Field> + use<> {
        let (variances, axes) = self.prior();
        move |x, t| {
            let axes = Field::from(axes.clone());
            Ok(-(x.matmul(&axes) / (Field::from(variances.clone()) + t.square()))
                .matmul(&axes.transpose()))
        }
    }

    fn scored(&self) -> Model {
        let (mean, spread) =
            (Array::full(self.geometry.shape(), 0.0), self.prior().0.at(0, 0).sqrt());
        self.model(Score::new(mean, spread, self.exact_score()).unwrap())
    }

    fn prior_draws(&self, count: usize, seed: u64) -> Array {
        let ((variances, axes), mut stream) = (self.prior(), Key::new(seed).stream());
        let white = Array::from_fn([count, axes.shape()[0]], |_, k| {
            stream.normal() * variances.at(0, k).sqrt()
        });
        Field::from(white).matmul(&Field::from(axes).transpose()).to_array().unwrap()
    }

    /// Asserts the moments of the draws themselves: means in sds, and sds as a fraction.
    #[track_caller]
    fn assert_near(&self, posterior: &Posterior, tolerances: [f64; 2]) {
        let draws = posterior.draws("field").unwrap();
        let [mean, sd] = ["mean", "sd"].map(|key| numbers(&self.json["wiener_posterior"][key]));
        let (count, mut worst) = (draws.shape()[0] as f64, [0.0f64; 2]);
        for i in 0..mean.len() {
            let column = || (0..draws.shape()[0]).map(|row| draws.at(row, i));
            let found = column().sum::<f64>() / count;
            let spread =
                (column().map(|x| (x - found).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
            worst = [
                worst[0].max((found - mean[i]).abs() / sd[i]),
                worst[1].max((spread / sd[i] - 1.0).abs()),
            ];
        }
        println!("{}: {worst:.3?}", posterior.engine);
        assert!(worst[0] < tolerances[0] && worst[1] < tolerances[1], "{worst:?}");
        assert!(posterior.summary().converged(), "{}", posterior.summary());
    }
}

#[test]
fn penalties_match_the_reference() {
    let case = Case::new();
    let (geometry, eps) = (&case.geometry, number(&case.json["eps"]));
    for (name, penalty) in [
        ("wiener", Ok(case.wiener())),
        ("tv", Penalty::total_variation(geometry).eps(eps)),
        ("sparse_field", Penalty::sparse(geometry).eps(eps)),
        ("sparse_laplacian", Penalty::sparse_laplacian(geometry).eps(eps)),
        ("maxent", Penalty::max_entropy(geometry, number(&case.json["maxent_default_level"]))),
    ] {
        let (penalty, want) = (penalty.unwrap(), &case.json["penalties_at_x"][name]);
        let x = Array::row(numbers(&case.json["x"]));
        let (value, gradient) = penalty.evaluate(&x).unwrap();
        close(name, &[value], &[number(&want["value"])], 1e-10);
        close(name, gradient.values(), &numbers(&want["gradient"]), 1e-10);
        // As a prior it is that penalty times the weight.
        let prior_slope = |weight: f64| {
            let at = Values::from([("field".into(), x.clone())]);
            case.model(penalty.weighted(weight).unwrap()).density(&at).unwrap().gradient["field"]
                .clone()
        };
        let (one, three) = (prior_slope(1.0), prior_slope(3.0));
        let slope: Vec<_> =
            one.values().iter().zip(three.values()).map(|(a, b)| (a - b) / 2.0).collect();
        close(name, &slope, gradient.values(), 1e-9);
    }
}

#[test]
fn weights_match_the_reference() {
    let case = Case::new();
    let (want, model) =
        (&case.json["wiener_posterior"], case.model(case.wiener().weighted(1.0).unwrap()));
    let found = Weighting::default().calibrate(&model, "field").unwrap();
    println!("weight {}", found.weight);
    close("weight", &[found.weight], &[case.weight], 1e-5);
    let for_map = 2.0 * case.sigma.powi(2) * found.weight;
    close("for the peak", &[for_map], &[number(&want["morozov_lambda_map"])], 1e-5);
    let [exact, peak] = [
        found.model.sample(Exact::default(), Key::new(1)).unwrap(),
        found.model.sample(Map::default(), Key::new(1)).unwrap(),
    ];
    close("peak", peak.best()["field"].values(), exact.best()["field"].values(), 1e-8);
    close("mean", exact.best()["field"].values(), &numbers(&want["mean"]), 1e-6);
    assert!(exact.notes.iter().any(|note| note.contains("1 times the noise")), "{:?}", exact.notes);
    let best = Weighting::Evidence.calibrate(&model, "field").unwrap().weight;
    close("by evidence", &[best], &[number(&want["max_evidence_lambda"])], 1e-5);

    for (factor, warns) in [(30.0, false), (300.0, true), (1e-3, true)] {
        let model = case.model(case.wiener().weighted(factor * case.weight).unwrap());
        let model = Weighting::default().review(&model, "field").unwrap();
        let notes = model.sample(Exact::default(), Key::new(1)).unwrap().notes;
        assert_eq!(notes.iter().any(|note| note.contains("the data suggest")), warns, "{notes:?}");
    }
}

#[test]
fn every_penalty_can_be_calibrated_and_an_equation_with_no_root_is_refused() {
    let case = Case::new();
    let geometry = &case.geometry;
    for penalty in [
        Penalty::matern(geometry, 0.2, 3).unwrap(),
        Penalty::total_variation(geometry),
        Penalty::sparse(geometry),
        Penalty::sparse_laplacian(geometry).eps(0.1).unwrap(),
        Penalty::max_entropy(geometry, 0.01).unwrap(),
    ] {
        let model = case.model(penalty.weighted(1.0).unwrap());
        let found = Weighting::Discrepancy(1.1).calibrate(&model, "field").unwrap();
        let peak = found.model.sample(Map::default(), Key::new(1)).unwrap();
        assert!(peak.summary().converged(), "{}", peak.summary());
        close("residual", &[peak.fit.unwrap().residual_rms], &[1.1 * case.sigma], 2e-3);
        let calibrate = |wanted| Weighting::Discrepancy(wanted).calibrate(&model, "field");
        refused(calibrate(0.05), &["no weight", "raise the discrepancy"]);
        refused(calibrate(100.0), &["no weight", "lower the discrepancy"]);
    }
    refused(Weighting::default().calibrate(&case.scored(), "field"), &["`field`", "penalty"]);
}

#[test]
fn exact_draws_and_the_automatic_choice_match_the_reference() {
    let case = Case::new();
    case.assert_near(&case.gaussian().sample(Auto::default(), Key::new(1)).unwrap(), [0.07, 0.05]);
    // Without a factor, each draw solves the perturbed system.
    let by_solves = Exact { cg: Cg { factorise: false, ..Cg::default() }, ..Exact::default() };
    case.assert_near(&case.gaussian().sample(by_solves, Key::new(2)).unwrap(), [0.07, 0.05]);
    let steps = case.model(Penalty::total_variation(&case.geometry).weighted(5.0).unwrap());
    let route = |model: &Model| Auto::default().route(model).unwrap().engine;
    assert_eq!(
        [&case.gaussian(), &steps, &case.scored()].map(route),
        ["exact", "annealed_hmc", "annealed_hmc"]
    );
    refused(steps.sample(Exact::default(), Key::new(1)), &["`field`", "normal prior"]);
    assert_eq!(steps.sample(Laplace::default(), Key::new(1)).unwrap().log_evidence, None);
}

#[test]
fn annealing_and_langevin_on_an_exact_score_match_the_reference() {
    let case = Case::new();
    let model = case.scored();
    case.assert_near(&model.sample(Annealed::default(), Key::new(1)).unwrap(), [0.15, 0.12]);
    let long = Langevin { draws: 3000, thin: 40, ..Langevin::default() };
    case.assert_near(&model.sample(long.clone(), Key::new(2)).unwrap(), [0.1, 0.15]);
    let tested = Langevin { metropolis: true, thin: 5, ..long };
    case.assert_near(&case.gaussian().sample(tested, Key::new(3)).unwrap(), [0.06, 0.04]);
    let peak = model.sample(Map::default(), Key::new(4)).unwrap();
    assert!(peak.summary().converged(), "{}", peak.summary());
    close(
        "peak",
        peak.best()["field"].values(),
        &numbers(&case.json["wiener_posterior"]["mean"]),
        2e-3,
    );
}

#[test]
fn engines_that_need_a_value_refuse_a_score() {
    let model = Case::new().scored();
    let engines: [&dyn Engine; 4] =
        [&Nuts::default(), &Hmc::default(), &Laplace::default(), &Vi::default()];
    for engine in engines {
        refused(engine.check(&model), &["`field`", "only a score", "annealed_hmc"]);
        refused(engine.fit(&model, &Key::new(1).into()), &["only a score"]);
    }
    refused(model.density(&Values::new()), &["only a score"]);
}

#[test]
fn annealing_agrees_with_nuts_under_priors_that_have_a_value() {
    let case = Case::new();
    for prior in [
        Penalty::total_variation(&case.geometry).weighted(8.0),
        Penalty::max_entropy(&case.geometry, 0.3).unwrap().weighted(200.0),
    ] {
        let model = case.model(prior.unwrap());
        let nuts = Nuts { draws: 2000, target_accept: 0.95, ..Nuts::default() };
        let want = elements(&model.sample(nuts, Key::new(1)).unwrap().summary());
        let found =
            model.sample(Annealed { draws: 500, ..Annealed::default() }, Key::new(2)).unwrap();
        assert!(found.summary().converged(), "{}", found.summary());
        for (got, want) in elements(&found.summary()).iter().zip(want) {
            assert!(
                (got.mean - want.mean).abs() < 4.5 * got.mcse_mean.hypot(want.mcse_mean),
                "{got:?} {want:?}"
            );
            assert!(
                (got.sd - want.sd).abs() < 5.0 * got.mcse_sd.hypot(want.mcse_sd),
                "{got:?} {want:?}"
            );
        }
    }
}

#[test]
fn annealing_reaches_separate_peaks_and_says_that_they_do_not_mix() {
    // Equal Gaussians of sd 0.05 about -1 and 1, under data that say little.
    let score = |x: &Field, t: &Field| {
        let variance = t.square() + 0.0025;
        Ok(((x / &variance).tanh() - x) / variance)
    };
    let prior = Score::new(Array::full([1, 2], 0.0), 1.0, score).unwrap();
    let model = measured(prior, None, [0.0, 0.0].into(), NoiseModel::homoscedastic(2.0)).unwrap();
    let annealed = Annealed { draws: 400, retries: 0, steps: 3, ..Annealed::default() };
    let run = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| model.sample(annealed.clone(), Key::new(1)).unwrap())
    };
    let (posterior, draws) = (run(1), run(3).draws("field").unwrap());
    assert_eq!(posterior.draws("field").unwrap(), draws);
    assert!(draws.values().iter().all(|x| (x.abs() - 1.0).abs() < 0.25));
    let share = draws.values().iter().filter(|&&x| x > 0.0).count() as f64 / 800.0;
    assert!((share - 0.5).abs() < 4.0 * (0.25f64 / 800.0).sqrt(), "{share}");
    assert!(posterior.summary().problems.iter().any(|p| matches!(p, Problem::Unmixed { .. })));
}

fn score_error(case: &Case, network: &ScoreNetwork) -> f64 {
    let (blur, clean) = (Field::scalar(0.2), Field::from(case.prior_draws(1000, 7)));
    let x =
        &clean + Field::from(Key::new(8).normal(clean.shape(), &rheplicant::device::cpu())) * &blur;
    let (got, want) = (network.score(&x, &blur).unwrap(), case.exact_score()(&x, &blur).unwrap());
    ((got - &want).square().sum() / want.square().sum()).sqrt().to_array().unwrap().at(0, 0)
}

#[test]
#[ignore = "trains for several seconds"]
fn a_learned_score_matches_the_reference() {
    let case = Case::new();
    let bare = ScoreMatching { gaussian_base: false, ..ScoreMatching::default() };
    let network = bare.fit(&case.prior_draws(20_000, 1), Key::new(2)).unwrap().best;
    let error = score_error(&case, &network);
    println!("relative error of the score: {error:.3}");
    assert!(error < 0.15);
    let model = case.model(Score::learned(network, case.geometry.shape()).unwrap());
    let annealed = Annealed { draws: 500, levels: 10, moves: 2, ..Annealed::default() };
    case.assert_near(&model.sample(annealed, Key::new(3)).unwrap(), [0.4, 0.3]);
}

#[test]
fn a_score_on_a_gaussian_base_starts_near_and_survives_a_file() {
    let (case, sandbox, usual) = (Case::new(), Sandbox::new(), ScoreMatching::default());
    let training = Training { steps: 20, ..usual.training };
    let brief = ScoreMatching { copies: 4000, training, ..usual };
    let network = brief.fit(&case.prior_draws(4000, 1), Key::new(2)).unwrap().best;
    // A covariance from 4000 draws of 24 values is off by about sqrt(24 / 4000).
    assert!(score_error(&case, &network) < 0.1);
    network.save(sandbox.path("score.bpk")).unwrap();
    let loaded = ScoreNetwork::load(sandbox.path("score.bpk")).unwrap();
    assert_eq!(score_error(&case, &loaded), score_error(&case, &network));
    refused(rheplicant_learn::load_operator(sandbox.path("score.bpk")), &["score prior"]);
    refused(brief.fit(&Array::full([50, 3], 1.0), Key::new(1)), &["spread"]);
}

#[test]
fn stiffness_gives_the_integral_of_the_squared_slope() {
    let ratio = |geometry: &Geometry, x: &[f64]| {
        let energy: f64 = geometry.stiffness().entries().map(|(i, j, k)| x[i] * k * x[j]).sum();
        energy / x.iter().zip(geometry.weights()).map(|(x, w)| w * x * x).sum::<f64>()
    };
    // On the sphere a harmonic of degree l gives l (l + 1), whichever way it points.
    let nside = 16;
    let ring = |i: usize| {
        let (near, n) = (i.min(4 * nside - i).min(nside), nside as f64);
        let cap = (1.0 - (near * near) as f64 / (3.0 * n * n)) * (2.0 * n - i as f64).signum();
        let z = if near < nside { cap } else { (2.0 * n - i as f64) / (1.5 * n) };
        let shift = if near < nside || (i - nside).is_multiple_of(2) { 0.5 } else { 0.0 };
        (0..4 * near).map(move |j| {
            let (sine, cosine) =
                ((j as f64 + shift) * std::f64::consts::FRAC_PI_2 / near as f64).sin_cos();
            [(1.0 - z * z).sqrt() * cosine, (1.0 - z * z).sqrt() * sine, z]
        })
    };
    let (sphere, centres): (_, Vec<_>) =
        (Geometry::sphere(nside).unwrap(), (1..4 * nside).flat_map(ring).collect());
    type Harmonic = fn(&[f64; 3]) -> f64;
    let harmonics: [(f64, Harmonic); 4] =
        [(2.0, |v| v[2]), (2.0, |v| v[0]), (6.0, |v| v[0] * v[1]), (12.0, |v| v[0] * v[1] * v[2])];
    for (want, harmonic) in harmonics {
        close(
            "sphere",
            &[ratio(&sphere, &centres.iter().map(harmonic).collect::<Vec<_>>())],
            &[want],
            0.01,
        );
    }
    let pi = std::f64::consts::PI;
    let (rows, columns): (Vec<_>, _) =
        (linspace(0.0, 1.0, 60).iter().map(|t| t * t).collect(), linspace(2.0, 0.0, 50));
    let wave = Array::from_fn([60, 50], |i, j| (pi * rows[i]).cos() * (pi * columns[j]).cos());
    close(
        "waterfall",
        &[ratio(&Geometry::waterfall(&rows, &columns).unwrap(), wave.values())],
        &[2.0 * pi * pi],
        0.005,
    );
    refused(Geometry::line(&[0.0, 1.0, 1.0]), &["position 2", "rising"]);
    refused(Geometry::sphere(3), &["power of two"]);
}

#[test]
fn a_gaussian_prior_on_the_sphere_is_solved_exactly() {
    let (sphere, mut stream) = (Geometry::sphere(4).unwrap(), Key::new(1).stream());
    let data = Array::from_fn(sphere.shape(), |_, _| stream.normal());
    let prior = Penalty::matern(&sphere, 0.5, 1).unwrap().mean(0.3).unwrap().weighted(2.0).unwrap();
    let model = measured(prior, None, data.clone(), NoiseModel::homoscedastic(0.5)).unwrap();
    let summary = model.sample(Auto::default(), Key::new(2)).unwrap().summary();
    let mut precision =
        Mat::from_fn(192, 192, |i, j| f64::from(i == j) * (4.0 + 4.0 * sphere.weights()[i]));
    sphere.stiffness().entries().for_each(|(i, j, value)| precision[(i, j)] += value);
    let covariance = precision.llt(faer::Side::Lower).unwrap().inverse();
    let mean = &covariance * Mat::from_fn(192, 1, |i, _| 4.0 * (data.at(0, i) - 0.3));
    for (i, found) in elements(&summary).iter().enumerate() {
        close(
            "sphere",
            &[found.mean, found.sd],
            &[0.3 + mean[(i, 0)], covariance[(i, i)].sqrt()],
            1e-8,
        );
    }
}

#[test]
fn a_very_smooth_prior_keeps_its_digits() {
    // On an even line the prior's axes are cosines.
    let (count, sigma, step) = (200, 0.01, 1.0 / 199.0);
    let (line, mut stream) =
        (Geometry::line(&linspace(0.0, 1.0, count)).unwrap(), Key::new(1).stream());
    let data =
        Array::from_fn([1, count], |_, i| 0.3 + 0.1 * step * i as f64 + sigma * stream.normal());
    for (order, length) in [(1, 0.3), (2, 40.0), (3, 1.3), (4, 0.25), (4, 2.0)] {
        let root = Mat::from_fn(count, count, |i, k| {
            let angle = std::f64::consts::PI * k as f64 * step;
            let stiffness = 1.0 + (2.0 * length * (0.5 * angle).sin() / step).powi(2);
            let variance = if k == 0 || k == count - 1 { 0.5 } else { 1.0 } / stiffness.powi(order);
            (angle * i as f64).cos() * variance.sqrt()
        });
        let total = &root * root.transpose() + Mat::<f64>::identity(count, count) * (sigma * sigma);
        let (factor, y) =
            (total.llt(faer::Side::Lower).unwrap(), Mat::from_fn(count, 1, |i, _| data.at(0, i)));
        let weights = factor.inverse() * &y;
        let term = |i: usize| {
            -0.5 * (y[(i, 0)] * weights[(i, 0)] + std::f64::consts::TAU.ln())
                - factor.L()[(i, i)].ln()
        };
        let prior = Penalty::matern(&line, length, order as usize).unwrap().weighted(1.0).unwrap();
        let model = measured(prior, None, data.clone(), NoiseModel::homoscedastic(sigma)).unwrap();
        let posterior = model.sample(Exact { draws: 10, ..Exact::default() }, Key::new(2)).unwrap();
        close(order, &[posterior.log_evidence.unwrap()], &[(0..count).map(term).sum()], 1e-6);
        let mean: Vec<_> =
            (0..count).map(|i| y[(i, 0)] - sigma * sigma * weights[(i, 0)]).collect();
        close(order, posterior.best()["field"].values(), &mean, 1e-5);
    }
    let rigid = Penalty::matern(&line, 1e6, 1).unwrap().weighted(1.0).unwrap();
    refused(measured(rigid, None, data, NoiseModel::homoscedastic(sigma)), &["shorten the length"]);
}

#[test]
fn a_convex_model_needs_one_start() {
    let case = Case::new();
    let model = case.model(Penalty::total_variation(&case.geometry).weighted(8.0).unwrap());
    let [one, many] = [None, Some(16)]
        .map(|starts| model.sample(Map { starts, ..Map::default() }, Key::new(1)).unwrap());
    assert!(one.notes.concat().contains("1 of 1 starts"), "{:?}", one.notes);
    close("peak", one.best()["field"].values(), many.best()["field"].values(), 2e-3);
}

#[test]
fn the_noise_level_ignores_steps_and_gaps() {
    let mut stream = Key::new(1).stream();
    let mut series: Vec<_> =
        (0..4000).map(|i| f64::from(i / 500) + 0.01 * stream.normal()).collect();
    series[7] = f64::NAN;
    close("sd", &[noise_level(&series).unwrap()], &[0.01], 0.08);
    refused(noise_level(&[1.0, f64::NAN, 2.0]), &["differences"]);
}
