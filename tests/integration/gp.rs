//! Gaussian processes on their own.

use std::f64::consts::{PI, TAU};

use faer::linalg::solvers::Solve;
use faer::{Mat, Side};
use rheplicant::{Array, Execution, Field, Key, linspace, var};
use rheplicant_compile::{Function, Port};
use rheplicant_gp::{Kernel, Method, Orthogonal, Points, Regression};
use rheplicant_infer::{
    Auto, Guide, Hmc, Laplace, Map, Model, Nested, Nuts, Prior, Target, Values, Vi,
};
use serde_json::Value;

use crate::support::*;

const NAMES: [&str; 3] = ["lengthscale", "variance", "noise_sd"];

pub fn values<const N: usize>(pairs: [(&str, f64); N]) -> Values {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn line(value: &Value) -> Points {
    Points::line(numbers(value)).unwrap()
}

fn matern(points: Points, y: Vec<f64>) -> Regression {
    let kernel = var("variance") * Kernel::matern32(var("lengthscale"));
    Regression::new(kernel, points, y, var("noise_sd")).unwrap()
}

fn case() -> (Value, Regression, Values) {
    let case = reference("engines/gp_matern32");
    let gp = matern(line(&case["x"]), numbers(&case["y"]));
    let at = values(NAMES.map(|name| (name, number(&case[name]))));
    (case, gp, at)
}

/// Unsorted times with a repeat, and values there.
fn scattered(count: usize, seed: u64) -> (Vec<f64>, Vec<f64>) {
    let mut stream = Key::new(seed).stream();
    let mut x: Vec<_> = (0..count).map(|_| 10.0 * stream.uniform()).collect();
    x[1] = x[count - 1];
    let y = x.iter().map(|x| x.sin() + 0.3 * stream.normal()).collect();
    (x, y)
}

/// The log density of `y` under a covariance that is written out.
pub fn log_normal(y: &[f64], covariance: impl Fn(usize, usize) -> f64) -> f64 {
    let factor = Mat::from_fn(y.len(), y.len(), covariance).llt(Side::Lower).unwrap();
    let solved = factor.solve(Mat::from_fn(y.len(), 1, |i, _| y[i]));
    let each = |i: usize| y[i] * solved[(i, 0)] + (TAU * factor.L()[(i, i)].powi(2)).ln();
    -0.5 * (0..y.len()).map(each).sum::<f64>()
}

#[track_caller]
fn check_gradient(what: &str, gp: &Regression, at: &Values) {
    let gradient = gp.evidence(at).unwrap().gradient;
    for (name, found) in &gradient {
        let difference = |element: usize| {
            let [ahead, behind] = [1e-6, -1e-6].map(|step| {
                let (mut moved, mut own) = (at.clone(), at[name].values().to_vec());
                own[element] += step;
                moved[name] = Array::new(found.shape(), own).unwrap();
                gp.evidence(&moved).unwrap().log_evidence
            });
            (ahead - behind) / 2e-6
        };
        let want: Vec<_> = (0..found.values().len()).map(difference).collect();
        close(format!("{what}: {name}"), found.values(), &want, 1e-5);
    }
}

#[test]
fn evidence_and_conditioning_match_the_reference_by_every_method() {
    let (case, gp, at) = case();
    for method in [Method::Dense, Method::Markov, Method::Sparse(line(&case["x"]))] {
        let (what, gp) = (format!("{method:?}"), gp.clone().method(method));
        let evidence = gp.evidence(&at).unwrap();
        close(&what, &[evidence.log_evidence], &numbers(&case["log_evidence"]), 1e-10);
        for name in NAMES {
            close(&what, evidence.gradient[name].values(), &numbers(&case["gradient"][name]), 1e-8);
        }
        let found = gp.predict(&line(&case["predict"]["x"]), &at).unwrap();
        close(&what, &found.mean, &numbers(&case["predict"]["mean"]), 1e-9);
        close(&what, &found.variance, &numbers(&case["predict"]["variance"]), 1e-9);
        assert_eq!([evidence.jitter, found.jitter], [0.0; 2]);
    }
}

#[test]
fn the_collapsed_bound_matches_the_reference() {
    let (case, gp, at) = case();
    let gp = gp.method(Method::Sparse(line(&case["sparse"]["inducing_x"])));
    let bound = gp.evidence(&at).unwrap().log_evidence;
    close("bound", &[bound], &numbers(&case["sparse"]["collapsed_bound"]), 1e-10);
    check_gradient("bound", &gp, &at);
}

#[test]
#[ignore = "it takes several seconds"]
fn paths_and_draws_have_the_reference_moments() {
    let (case, gp, at) = case();
    let wanted = line(&case["predict"]["x"]);
    let check = |what: &str, draws: &Array, mean: &[f64], variance: &[f64]| {
        let count = draws.shape()[0] as f64;
        for i in 0..wanted.count() {
            let gaps = (0..draws.shape()[0]).map(|draw| draws.at(draw, i) - mean[i]);
            let pull = gaps.clone().sum::<f64>() / (count * variance[i]).sqrt();
            let ratio = (gaps.map(|gap| gap * gap).sum::<f64>() / count / variance[i]).sqrt();
            let allowed = 4.5 / (2.0 * count).sqrt();
            assert!(
                pull.abs() < 4.5 && (ratio - 1.0).abs() < allowed,
                "{what} {i}: {pull}, {ratio}"
            );
        }
    };
    let paths = |gp: &Regression, count: usize, features: usize| {
        let gp = gp.condition(&at).unwrap();
        let path = |draw| gp.path_with(features, Key::new(1).child(draw as u64)).unwrap();
        let all = (0..count).flat_map(|draw| path(draw).at(&wanted).unwrap());
        Array::new([count, wanted.count()], all.collect()).unwrap()
    };
    let [mean, variance] = ["mean", "variance"].map(|key| numbers(&case["predict"][key]));
    check("paths", &paths(&gp, 4000, 1024), &mean, &variance);
    let draws = gp.condition(&at).unwrap().draws(&wanted, 4000, Key::new(2)).unwrap();
    check("draws", &draws, &mean, &variance);

    let sparse = gp.method(Method::Sparse(line(&case["sparse"]["inducing_x"])));
    let kernel =
        "0.5 * rbf(4) * periodic(7, 0.8) + 0.3 * rational_quadratic(2, 0.7) * cosine(5) + 1";
    let mixed =
        Regression::new(kernel.parse().unwrap(), line(&case["x"]), numbers(&case["y"]), 0.4);
    for (what, gp) in [("sparse", sparse), ("mixed", mixed.unwrap().mean(0.1 * var("x0")))] {
        let exact = gp.predict(&wanted, &at).unwrap();
        check(what, &paths(&gp, 1000, 128), &exact.mean, &exact.variance);
    }
}

#[test]
fn a_path_compiles_and_has_a_gradient() {
    let (_, gp, at) = case();
    let path = gp.condition(&at).unwrap().path(Key::new(5)).unwrap();
    let ends = path.at(&Points::line([70.3 - 1e-6, 70.3, 70.3 + 1e-6]).unwrap()).unwrap();
    let function = Function::new(vec![Port::hot([1, 1])], &Execution::Compiled, move |x, _| {
        path.eval(&[x[0].clone().into()]).map(|value| vec![value.tensor()])
    });
    let function = function.unwrap().gradient(&[0]).unwrap();
    assert_eq!(function.fallback(), None);
    let mut found = [0.0; 2];
    function.runner().run(&[&[70.3]], &mut [&mut found]).unwrap();
    close("path", &found, &[ends[1], (ends[2] - ends[0]) / 2e-6], 1e-6);
}

#[test]
fn kernels_follow_their_formulas() {
    type Formula = fn(f64, f64) -> f64;
    let kernels: [(&str, Formula); 10] = [
        ("rbf(a)", |x, y| (-(x - y).powi(2) / 8.0).exp()),
        ("matern12(a) / 4", |x, y| (-(x - y).abs() / 2.0).exp() / 4.0),
        ("b^2 * matern52(a)", |x, y| {
            let s = 5f64.sqrt() * (x - y).abs() / 2.0;
            0.49 * (1.0 + s + s * s / 3.0) * (-s).exp()
        }),
        ("rational_quadratic(a, b)", |x, y| (1.0 + (x - y).powi(2) / 5.6).powf(-0.7)),
        ("periodic(a, b)", |x, y| (-2.0 * (PI * (x - y) / 2.0).sin().powi(2) / 0.49).exp()),
        ("cosine(a) + b", |x, y| (PI * (x - y)).cos() + 0.7),
        ("linear(b, a)", |x, y| (x - 0.7) * (y - 0.7) / 4.0),
        ("polynomial(5, a, 3)", |x, y| (1.0 + (x - 5.0) * (y - 5.0) / 4.0).powi(3)),
        ("white(b)", |x, y| 0.49 * f64::from(x == y)),
        ("(constant(b) + rbf(a)) * cosine(4)", |x, y| {
            (0.7 + (-(x - y).powi(2) / 8.0).exp()) * (PI * (x - y) / 2.0).cos()
        }),
    ];
    let ((x, y), at) = (scattered(12, 1), values([("a", 2.0), ("b", 0.7), ("m", 0.1)]));
    for (text, formula) in kernels {
        let gp = Regression::new(
            text.parse().unwrap(),
            Points::line(x.clone()).unwrap(),
            y.clone(),
            0.3,
        );
        let gp = gp.unwrap().mean(var("m") * var("x0"));
        let residual: Vec<_> = x.iter().zip(&y).map(|(x, y)| y - 0.1 * x).collect();
        let want = log_normal(&residual, |i, j| formula(x[i], x[j]) + 0.09 * f64::from(i == j));
        close(text, &[gp.evidence(&at).unwrap().log_evidence], &[want], 1e-10);
        check_gradient(text, &gp, &at);
    }
}

#[test]
fn each_axis_can_have_its_own_length_or_kernel() {
    let ((u, y), (v, _)) = (scattered(15, 2), scattered(15, 3));
    let slope = Kernel::custom([var("a")], |p, q, args| Ok(&p[0] * &q[0] * &args[0]));
    let kernel = Kernel::matern12(var("lengths")) + Kernel::rbf(3.0).on_axis(0) * slope.on_axis(1);
    let gp = Regression::new(kernel, Points::new(&[&u, &v]).unwrap(), y.clone(), 0.3).unwrap();
    let at = Values::from([("lengths".into(), [2.0, 5.0].into()), ("a".into(), 0.01.into())]);
    let want = log_normal(&y, |i, j| {
        (-((u[i] - u[j]) / 2.0).hypot((v[i] - v[j]) / 5.0)).exp()
            + (-(u[i] - u[j]).powi(2) / 18.0).exp() * 0.01 * v[i] * v[j]
            + 0.09 * f64::from(i == j)
    });
    close("evidence", &[gp.evidence(&at).unwrap().log_evidence], &[want], 1e-11);
    check_gradient("axes", &gp, &at);
}

#[test]
fn markov_forms_agree_with_dense_ones() {
    let kernels = [
        "b * matern12(a)",
        "matern52(a) + b",
        "matern52(a) / b",
        "b * matern32(a) * cosine(3 * b) + white(b)",
        "periodic(a, b)",
        "b * matern12(9 * a) * periodic(a, 1.5)",
        "(matern12(a) + matern52(b)) * matern32(4)",
    ];
    let at = values([("a", 2.0), ("b", 0.7), ("m", 0.1), ("s", 0.3)]);
    for (seed, text) in (0..).zip(kernels) {
        let (x, y) = scattered(30, seed);
        let wanted = Points::line([-3.0, x[4], 5.5, 0.2, 14.0]).unwrap();
        let noise = var("s") * (1.0 + var("x0") * (0.1 * (seed % 2) as f64));
        let gp =
            Regression::new(text.parse().unwrap(), Points::line(x).unwrap(), y, noise).unwrap();
        let [dense, markov] = [Method::Dense, Method::Markov].map(|method| {
            let gp = gp.clone().mean(var("m")).method(method);
            let (evidence, found) = (gp.evidence(&at).unwrap(), gp.predict(&wanted, &at).unwrap());
            let gradient = evidence.gradient.values().map(|each| each.at(0, 0)).collect();
            [vec![evidence.log_evidence], gradient, found.mean, found.variance]
        });
        dense.iter().zip(&markov).for_each(|(dense, markov)| close(text, markov, dense, 1e-8));
    }
}

#[test]
fn a_long_series_takes_the_markov_form_by_itself() {
    // An Ornstein-Uhlenbeck process without noise is an autoregression.
    let (count, rho, mut stream) = (100_000, (-0.1f64).exp(), Key::new(1).stream());
    let (mut y, mut want) = (Vec::<f64>::new(), 0.0);
    for _ in 0..count {
        let (z, sd) = (stream.normal(), y.last().map_or(1.0, |_| (1.0 - rho * rho).sqrt()));
        y.push(rho * y.last().unwrap_or(&0.0) + sd * z);
        want -= 0.5 * (z * z + TAU.ln()) + sd.ln();
    }
    let points = Points::line(linspace(1.0, count as f64, count)).unwrap();
    let gp = |kernel| Regression::new(kernel, points.clone(), y.clone(), 0.0).unwrap();
    let found = gp(Kernel::matern12(10.0)).evidence(&Values::new()).unwrap().log_evidence;
    close("evidence", &[found], &[want], 1e-10);
    refused(gp(Kernel::rbf(10.0)).evidence(&Values::new()), &["100000 x 100000", "sparse"]);
}

#[test]
fn outputs_mix() {
    let ((x, first), (_, second)) = (scattered(10, 4), scattered(10, 5));
    let (points, y) = (Points::line(x.clone()).unwrap(), [first.clone(), second.clone()].concat());
    let outputs = |each: usize| (0..2 * each).map(|i| i / each).collect::<Vec<_>>();
    let stacked = Points::line(x.repeat(2)).unwrap().on_outputs(outputs(10)).unwrap();
    let (none, kernels) = (Values::new(), [Kernel::matern32(2.0), 0.5 * Kernel::rbf(1.0)]);
    let evidence = |kernel: Kernel, points: &Points, y: &[f64]| {
        Regression::new(kernel, points.clone(), y, 0.3)
            .unwrap()
            .evidence(&none)
            .unwrap()
            .log_evidence
    };
    let identity = Kernel::mixing(Array::from_fn([2, 2], |i, j| f64::from(i == j)));
    let apart = [first, second].map(|y| evidence(kernels[0].clone(), &points, &y));
    let together = evidence(identity * kernels[0].clone(), &stacked, &y);
    close("identity", &[together], &[apart[0] + apart[1]], 1e-11);

    let learned = Kernel::mixing(var("w")) * kernels[0].clone();
    let at = Values::from([("w".into(), Array::new([2, 2], vec![1.0, 0.2, -0.6, 0.5]).unwrap())]);
    check_gradient(
        "mixing",
        &Regression::new(learned, stacked.clone(), y.clone(), 0.3).unwrap(),
        &at,
    );

    let (u, table) = ([[0.6, -0.8], [0.8, 0.6]], Array::new([2, 10], y.clone()).unwrap());
    for rank in [1, 2] {
        let term =
            |k: usize| Kernel::mixing(Array::column([u[0][k], u[1][k]])) * kernels[k].clone();
        let sum = (0..rank).map(term).reduce(|a, b| a + b).unwrap();
        let whole = Regression::new(sum, stacked.clone(), y.clone(), 0.3).unwrap();
        let mixing = Array::from_fn([2, rank], |i, k| u[i][k]);
        let split = Orthogonal::new(mixing, &kernels[..rank], &points, &table, var("sd")).unwrap();
        let at = values([("sd", 0.3)]);
        let model = split.model().latent("sd", Prior::half_normal(1.0)).build().unwrap();
        let point = model.to_standard(&at).unwrap();
        let found = [
            split.log_evidence(&at).unwrap(),
            model.evaluator().unwrap().log_likelihood(&point).unwrap(),
        ];
        close("orthogonal", &found, &[whole.evidence(&none).unwrap().log_evidence; 2], 1e-11);
        let want =
            whole.predict(&Points::line([4.2; 2]).unwrap().on_outputs(outputs(1)).unwrap(), &none);
        let (want, found) =
            (want.unwrap(), split.predict(&Points::line([4.2]).unwrap(), &at).unwrap());
        close("mean", &[found[0].mean[0], found[1].mean[0]], &want.mean, 1e-10);
        close("variance", &[found[0].variance[0], found[1].variance[0]], &want.variance, 1e-10);
    }
}

#[test]
fn jitter_is_reported_and_bad_input_is_refused() {
    let (points, none) = (Points::line(linspace(0.0, 1.0, 40)).unwrap(), Values::new());
    let gp = |kernel: Kernel, noise: f64| {
        Regression::new(kernel, points.clone(), vec![1.0; 40], noise).unwrap()
    };
    assert_eq!(gp(Kernel::rbf(1.0), 0.0).evidence(&none).unwrap().jitter, 1e-10);

    let distance = || Kernel::custom([], |a, b, _| Ok((&a[0] - &b[0]).abs()));
    let advice = ["kernel matrix of 40 points", "not factorisable", "more noise", "`white`"];
    refused(gp(distance(), 0.01).evidence(&none), &advice);
    refused(gp(distance(), 0.01).predict(&points, &none), &advice);
    let model = gp(var("v") * distance(), 0.01).model().latent("v", Prior::half_normal(1.0));
    refused(model.build(), &advice);

    let lopsided = Kernel::custom([], |a, b, _| Ok(&a[0] * 2.0 + &b[0] + Field::scalar(5.0)));
    refused(gp(lopsided, 1.0).evidence(&none), &["not symmetric"]);
    refused(gp(Kernel::rbf(-1.0), 0.1).evidence(&none), &["length is -1", "above zero"]);
    refused(gp(Kernel::rbf(1.0), -0.1).evidence(&none), &["noise is -0.1"]);
    refused(
        gp(Kernel::rbf(var("len")), 0.1).evidence(&values([("lens", 1.0)])),
        &["`len`", "lens"],
    );
    refused(gp(Kernel::rbf(1.0).on_axis(1), 0.1).evidence(&none), &["axis is 1"]);
    refused(gp(Kernel::mixing(1.0), 0.1).evidence(&none), &["on_outputs"]);
    refused(gp(Kernel::rbf(1.0), 0.1).method(Method::Markov).evidence(&none), &["Matern", "dense"]);
    refused(gp(Kernel::white(1.0), 0.1).condition(&none).unwrap().path(Key::new(0)), &["`draws`"]);
    refused(Regression::new(Kernel::rbf(1.0), points.clone(), [f64::NAN; 40], 0.1), &["flagged"]);
    let (listed, elsewhere) = (Array::row(linspace(0.0, 1.0, 40)), linspace(2.0, 3.0, 40));
    for method in [Method::Dense, Method::Markov] {
        let listed = gp(Kernel::matern32(1.0), 0.1).mean(listed.clone()).method(method);
        listed.evidence(&none).unwrap();
        refused(
            listed.predict(&Points::line(elsewhere.clone()).unwrap(), &none),
            &["mean is a list"],
        );
    }
    refused("2 * matern3(1)".parse::<Kernel>(), &["`matern3`", "matern32"]);
    refused("rbf(1) - rbf(2)".parse::<Kernel>(), &["`-`"]);
    refused("rbf(1, 2)".parse::<Kernel>(), &["rbf(length)"]);
}

fn with_priors(gp: &Regression, priors: [[f64; 2]; 3]) -> Model {
    let latents = NAMES.into_iter().zip(priors);
    let add = |model: rheplicant_infer::ModelBuilder, (name, [mean, sd]): (&str, [f64; 2])| {
        model.latent(name, Prior::log_normal(mean, sd))
    };
    latents.fold(gp.model(), add).build().unwrap()
}

#[test]
fn engines_run_a_process_alone_on_the_reference_values() {
    let (_, gp, _) = case();
    let [dense, markov] = [Method::Dense, Method::Markov].map(|method| {
        with_priors(&gp.clone().method(method), [[1.0, 0.5], [0.0, 0.5], [-2.0, 0.5]])
    });
    let peak = dense.sample(Map::default(), Key::new(1)).unwrap();
    assert!(peak.summary().converged());
    assert!(
        markov.density(&peak.best()).unwrap().gradient.values().all(|g| g.at(0, 0).abs() < 0.05)
    );

    // The midpoint rule in standard coordinates gives the moments and the evidence.
    let (mut evaluator, mut sums, mut at) = (markov.evaluator().unwrap(), [[0.0; 3]; 3], [0.0; 3]);
    for cell in 0..24 * 24 * 24 {
        let point = [cell / 576, cell / 24 % 24, cell % 24].map(|i| (f64::from(i) - 11.5) * 0.4);
        let weight = evaluator.value(&point).unwrap().exp() * 0.064;
        evaluator.physical(&point, &mut at).unwrap();
        for (power, sums) in (0..).zip(&mut sums) {
            sums.iter_mut().zip(at).for_each(|(sum, value)| *sum += weight * value.powi(power));
        }
    }
    let mean = sums[1].map(|sum| sum / sums[0][0]);
    let sd = [0, 1, 2].map(|i| (sums[2][i] / sums[0][0] - mean[i].powi(2)).sqrt());
    let posterior = dense.sample(Auto::default(), Key::new(2)).unwrap();
    matches_moments("nuts", &posterior.summary(), &mean, &sd);
    let summary = markov.sample(Hmc::default(), Key::new(4)).unwrap().summary();
    matches_moments("hmc", &summary, &mean, &sd);
    let vi = Vi { guide: Guide::FullRank, ..Vi::default() };
    let loss = markov.sample(vi, Key::new(5)).unwrap().losses[0].last;
    assert!((loss + sums[0][0].ln()).abs() < 0.2, "{loss}");
    let nested = dense.sample(Nested::default(), Key::new(6)).unwrap();
    let error = nested.log_evidence.unwrap() - sums[0][0].ln();
    assert!(error.abs() < 4.0 * nested.log_evidence_error.unwrap(), "{error}");
    let laplace = dense.sample(Laplace::default(), Key::new(3)).unwrap().log_evidence.unwrap();
    assert!((laplace - sums[0][0].ln()).abs() < 0.1, "{laplace}, {}", sums[0][0].ln());
}

#[test]
#[ignore = "it takes several seconds"]
fn the_plume_matches_the_reference_from_end_to_end() {
    let case = reference("engines/gp_plume");
    let place = |cell: &f64| {
        [-104.2 + 0.8 * (cell % 20.0) / 19.0, 31.6 + 0.8 * (cell / 20.0).floor() / 19.0]
    };
    let on_map = |cells: &[f64]| {
        let [east, north] =
            [0, 1].map(|k| cells.iter().map(|cell| place(cell)[k]).collect::<Vec<_>>());
        Points::sphere(&east, &north, 6371.0).unwrap()
    };
    let gp = matern(on_map(&numbers(&case["cells"])), numbers(&case["anomaly"]));
    let model = with_priors(&gp, [[3.0, 0.5], [5.0, 1.0], [2.3, 0.5]]);
    let nuts = Nuts { warmup: Some(200), draws: 600, ..Nuts::default() };
    let posterior = model.sample(nuts, Key::new(1)).unwrap();
    let want = |key: &str| NAMES.map(|name| number(&case["posterior"][name][key]));
    let summary = posterior.summary();
    matches_moments("plume", &summary, &want("mean"), &want("sd"));
    let quantiles = |name: &str| numbers(&case["posterior"][name]["q05_q50_q95"]);
    close("noise", &summary.latents["noise_sd"][0].quantiles, &quantiles("noise_sd"), 0.012);

    let cells = linspace(0.0, 399.0, 400).into_iter().map(f64::round).collect::<Vec<_>>();
    let truth = cells.iter().map(place).map(|[east, north]| {
        40.0 * (-((east + 103.8).powi(2) + (north - 32.0).powi(2)) / (2.0 * 0.08 * 0.08)).exp()
    });
    let scores = |map: rheplicant_gp::Prediction| {
        let errors: Vec<_> =
            truth.clone().zip(&map.mean).map(|(truth, mean)| mean - truth).collect();
        let within = errors.iter().zip(&map.variance).filter(|(e, v)| e.abs() < 2.0 * v.sqrt());
        let rmse = (errors.iter().map(|e| e * e).sum::<f64>() / 400.0).sqrt();
        [rmse, within.count() as f64 / 400.0, 1880.0 + map.mean.iter().fold(0.0, |a, b| b.max(a))]
    };
    let want =
        ["rmse", "within_2sd", "peak"].map(|key| number(&case["map_at_posterior_median"][key]));
    let median = values(NAMES.map(|name| (name, quantiles(name)[1])));
    let found = scores(gp.predict(&on_map(&cells), &median).unwrap());
    (0..3).for_each(|i| close("map", &[found[i]], &[want[i]], 1e-3));
    let pooled = scores(gp.predict_pooled(&on_map(&cells), &posterior, 100).unwrap());
    (0..3).for_each(|i| close("pooled map", &[pooled[i]], &[want[i]], 0.03));
}
