//! Markov random fields, PC priors and INLA, against dense algebra, quadrature and NUTS.

use std::f64::consts::TAU;

use faer::linalg::solvers::DenseSolveCore;
use faer::{Mat, Side};
use rheplicant::{Array, Key, State, linspace, var};
use rheplicant_fields::{
    Component, Geometry, Inla, Integration, LatentGaussian, Observations, Pc, Sparse, Strategy,
    measured,
};
use rheplicant_infer::{
    Evaluator, Exact, FieldPrior, Model, NoiseModel, Nuts, Prior, Site, Target, Values,
};
use serde_json::Value;

use crate::support::*;

/// The number that follows `marker` in a description.
fn stated(description: &Value, marker: &str) -> f64 {
    let rest = text(description).split(marker).nth(1).unwrap();
    rest.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap().parse().unwrap()
}

/// The reference's data, its correlation, its intercept's sd, and the priors of its two sds.
fn ar1_case(json: &Value) -> (Vec<f64>, f64, f64, [Pc; 2]) {
    let priors = ["field_sd", "noise_sd"].map(|name| {
        let bound = stated(&json["priors"], &format!("P({name} > "));
        Pc::sd(bound, stated(&json["priors"], &format!("P({name} > {bound}) = "))).unwrap()
    });
    let model = &json["model"];
    (numbers(&json["y"]), stated(model, "field_sd^2 "), stated(model, "Normal(0, sd "), priors)
}

#[track_caller]
fn within(what: &str, got: &[f64], want: &[f64], sd: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    let gaps = got.iter().zip(want).zip(sd).map(|((got, want), sd)| (got - want).abs() / sd);
    let worst = gaps.max_by(f64::total_cmp).unwrap();
    println!("{what}: {worst:.4} sd");
    assert!(worst < tolerance, "{what}: {worst} sd\n{got:?}\n{want:?}");
}

#[test]
fn inla_matches_the_reference() {
    let json = reference("engines/latent_ar1");
    let (y, rho, level, [field, noise]) = ar1_case(&json);
    let model = LatentGaussian::new(y.clone(), Observations::Gaussian(var("noise_sd")))
        .hyper("field_sd", field)
        .hyper("noise_sd", noise)
        .intercept("b", level)
        .effect("u", Component::ar1(y.len(), rho).unwrap().sd(var("field_sd")), 0..y.len());
    let [mean, sd, eta, eta_sd] =
        ["mean", "sd", "eta_mean", "eta_sd"].map(|key| numbers(&json[key]));
    let solve =
        |integration| Inla { integration, ..Inla::default() }.solve(&model, Key::new(1)).unwrap();
    // The noise's sd may be near zero, which skews its logarithm.
    assert!(solve(Integration::Composite).warning.unwrap().contains("far from Gaussian"));
    let (fit, tolerance) = (solve(Integration::Auto), 0.03);
    assert_eq!(fit.warning, None);
    within("evidence", &[fit.log_evidence], &[number(&json["log_evidence"])], &[1.0], tolerance);
    let hypers = ["field_sd", "noise_sd"].map(|name| &fit.marginals[name]);
    within("means", &hypers.map(|m| m.mean.at(0, 0)), &mean, &sd, tolerance);
    within("widths", &hypers.map(|m| m.sd.at(0, 0)), &sd, &sd, tolerance);
    within("eta", fit.predictor.mean.values(), &eta, &eta_sd, tolerance);
    within("eta's widths", fit.predictor.sd.values(), &eta_sd, &eta_sd, tolerance);
    let summary = fit.draws(4000, Key::new(2)).unwrap().summary();
    let all = |pick: fn(&rheplicant_fields::Marginals) -> &Array| {
        fit.marginals.values().flat_map(|m| pick(m).values()).copied().collect::<Vec<_>>()
    };
    matches_moments("draws", &summary, &all(|m| &m.mean), &all(|m| &m.sd));
}

#[test]
fn a_twin_with_that_field_matches_the_reference() {
    let json = reference("engines/latent_ar1");
    let (y, rho, level, [field, noise]) = ar1_case(&json);
    let model = Model::builder(Level::new(Array::row(y.clone())), &State::new(&grid(1, y.len())))
        .observe(y.clone().into(), NoiseModel::inferred(var("noise_sd")))
        .latent("field_sd", field)
        .latent("noise_sd", noise)
        .latent("b", Prior::normal(0.0, level))
        .free("level", Component::ar1(y.len(), rho).unwrap().sd(var("field_sd")).mean(var("b")))
        .build()
        .unwrap();
    assert_eq!(model.fallback(), None);
    let both = |first: &str, second: &str| [numbers(&json[first]), numbers(&json[second])].concat();
    let (mean, sd) = (both("mean", "eta_mean"), both("sd", "eta_sd"));
    let inla = model
        .sample(Inla { integration: Integration::Grid, step: 1.0, ..Inla::default() }, Key::new(1))
        .unwrap();
    within(
        "evidence",
        &[inla.log_evidence.unwrap()],
        &[number(&json["log_evidence"])],
        &[1.0],
        0.03,
    );
    let mut summary = inla.summary();
    assert!(summary.converged(), "{summary}");
    summary.latents.shift_remove("b");
    let found: Vec<_> = elements(&summary).iter().map(|s| s.mean).collect();
    within("means", &found, &mean, &sd, 0.15);
}

/// Counts over an AR(1) of correlation 0.8, written out by hand: the log of its sd, the intercept
/// and the innovations.
#[derive(Clone)]
struct Counts {
    y: Vec<f64>,
    /// A datum's log-likelihood and its slope.
    law: fn(f64, f64) -> [f64; 2],
    sites: Vec<Site>,
}

impl Counts {
    fn unit_field(point: &[f64]) -> Vec<f64> {
        let mut field = point[2..].to_vec();
        (1..field.len()).for_each(|i| field[i] = 0.8 * field[i - 1] + 0.6 * field[i]);
        field
    }
}

impl Target for Counts {
    fn sites(&self) -> &[Site] {
        &self.sites
    }

    fn evaluator(&self) -> rheplicant_infer::Result<Box<dyn Evaluator + '_>> {
        Ok(Box::new(self.clone()))
    }
}

impl Evaluator for Counts {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> rheplicant_infer::Result<f64> {
        let (sd, rate, mut carried) = (point[0].exp(), -(0.01f64).ln() / 2.0, 0.0);
        let mut value = point[0] - rate * sd - 0.125 * point[1] * point[1];
        (gradient[0], gradient[1]) = (1.0 - rate * sd, -0.25 * point[1]);
        for (i, unit) in Self::unit_field(point).into_iter().enumerate().rev() {
            let [own, slope] = (self.law)(self.y[i], point[1] + sd * unit);
            value += own - 0.5 * point[2 + i] * point[2 + i];
            (gradient[0], gradient[1]) = (gradient[0] + slope * sd * unit, gradient[1] + slope);
            carried = 0.8 * carried + sd * slope;
            gradient[2 + i] = carried * if i == 0 { 1.0 } else { 0.6 } - point[2 + i];
        }
        Ok(value)
    }

    fn physical(&mut self, point: &[f64], values: &mut [f64]) -> rheplicant_infer::Result<()> {
        values[0] = point[0].exp();
        values[1] = point[1];
        let eta = Self::unit_field(point).into_iter().map(|unit| point[1] + point[0].exp() * unit);
        values[2..].iter_mut().zip(eta).for_each(|(value, eta)| *value = eta);
        Ok(())
    }
}

#[test]
fn inla_agrees_with_nuts_on_counts() {
    let y = numbers(&reference("engines/latent_ar1")["y"]);
    let y: Vec<_> = y.iter().map(|value| (1.2 * value + 0.6).exp().round().min(20.0)).collect();
    type Law = fn(f64, f64) -> [f64; 2];
    let laws: [(Observations, Law); 3] = [
        (Observations::Poisson, |y, eta| [y * eta - eta.exp(), y - eta.exp()]),
        (Observations::Binomial(20.0.into()), |y, eta| {
            [y * eta - 20.0 * eta.exp().ln_1p(), y - 20.0 / (1.0 + (-eta).exp())]
        }),
        (Observations::NegativeBinomial(8.0.into()), |y, eta| {
            let mean = eta.exp();
            [y * eta - (y + 8.0) * (8.0 + mean).ln(), y - (y + 8.0) * mean / (8.0 + mean)]
        }),
    ];
    for (observations, law) in laws {
        let sites = Site::pack([("all", [1, y.len() + 2])]);
        let nuts = Nuts { draws: 3000, target_accept: 0.9, ..Nuts::default() };
        let want = nuts.sample(&Counts { y: y.clone(), law, sites }, &Key::new(1).into()).unwrap();
        let (mean, sd): (Vec<_>, Vec<_>) =
            elements(&want.summary()).iter().map(|s| (s.mean, s.sd)).unzip();
        let model = LatentGaussian::new(y.clone(), observations)
            .hyper("sd", Pc::sd(2.0, 0.01).unwrap())
            .intercept("b", 2.0)
            .effect("u", Component::ar1(y.len(), 0.8).unwrap().sd(var("sd")), 0..y.len());
        for (strategy, tolerance) in [
            (Strategy::Variational, 0.1),
            (Strategy::SimplifiedLaplace, 0.1),
            (Strategy::Gaussian, 0.4),
        ] {
            let fit = Inla { strategy, ..Inla::default() }.solve(&model, Key::new(1)).unwrap();
            let parts = [&fit.marginals["sd"], &fit.marginals["b"], &fit.predictor];
            within(
                &format!("{strategy:?}"),
                &parts.map(|m| m.mean.values()).concat(),
                &mean,
                &sd,
                tolerance,
            );
            within("widths", &parts.map(|m| m.sd.values()).concat(), &sd, &sd, 0.1);
        }
    }
}

#[test]
fn evidence_and_waic_match_quadrature_for_one_unknown() {
    let ln_factorial = |k: f64| (1..=k as usize).map(|i| (i as f64).ln()).sum::<f64>();
    let choose = |n: f64, k: f64| ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
    let chance = |eta: f64| 1.0 / (1.0 + (-eta).exp());
    let binomial = |n: f64, y: f64, p: f64| choose(n, y) + y * p.ln() + (n - y) * (1.0 - p).ln();
    type Law<'a> = &'a dyn Fn(f64, f64) -> f64;
    let laws: [(Observations, u32, Law); 5] = [
        (Observations::Gaussian(2.0.into()), 6, &|y, eta| {
            -(y - eta).powi(2) / 8.0 - (2.0 * TAU.sqrt()).ln()
        }),
        (Observations::Poisson, 6, &|y, eta| y * eta - eta.exp() - ln_factorial(y)),
        (Observations::Bernoulli, 2, &|y, eta| binomial(1.0, y, chance(eta))),
        (Observations::Binomial(9.0.into()), 6, &|y, eta| binomial(9.0, y, chance(eta))),
        (Observations::NegativeBinomial(3.0.into()), 6, &|y, eta| {
            binomial(y + 2.0, y, chance(eta - 3f64.ln())) + chance(3f64.ln() - eta).ln()
        }),
    ];
    for (observations, kinds, law) in laws {
        let y: Vec<_> = (0..120).map(|i| f64::from(i % kinds)).collect();
        let levels = linspace(-4.0, 4.0, 801);
        let joint =
            |b: f64| y.iter().map(|&y| law(y, b + 0.3)).sum::<f64>() - 0.5 * (b * b + TAU.ln());
        let masses: Vec<_> = levels.iter().map(|&b| 0.01 * joint(b).exp()).collect();
        let evidence: f64 = masses.iter().sum();
        let mean = |f: &dyn Fn(f64) -> f64| {
            levels.iter().zip(&masses).map(|(&b, m)| m * f(b + 0.3)).sum::<f64>() / evidence
        };
        let score = |&y: &f64| {
            let variance = mean(&|eta| law(y, eta).powi(2)) - mean(&|eta| law(y, eta)).powi(2);
            2.0 * (variance - mean(&|eta| law(y, eta).exp()).ln())
        };
        let with_gap = [&y[..], &[f64::NAN]].concat();
        let model = LatentGaussian::new(with_gap, observations).offset(0.3).intercept("b", 1.0);
        let fit = Inla::default().solve(&model, Key::new(1)).unwrap();
        let got = [fit.log_evidence, fit.waic, fit.predictor.mean.at(0, 120)];
        within(
            "one unknown",
            &got,
            &[evidence.ln(), y.iter().map(score).sum(), mean(&|eta| eta)],
            &[1.0, 5.0, 0.1],
            0.01,
        );
    }
}

fn dense(matrix: &Sparse) -> Mat<f64> {
    let mut dense = Mat::zeros(matrix.shape()[0], matrix.shape()[1]);
    matrix.entries().for_each(|(i, j, value)| dense[(i, j)] = value);
    dense
}

/// The pseudo-inverse, scaled so that the geometric mean of its diagonal is 1 if asked.
fn inverse(precision: &Mat<f64>, scaled: bool) -> Mat<f64> {
    let (eigen, size) = (precision.self_adjoint_eigen(Side::Lower).unwrap(), precision.nrows());
    let keep = |k: usize| {
        if eigen.S()[k] > 1e-11 * eigen.S()[size - 1] { 1.0 / eigen.S()[k] } else { 0.0 }
    };
    let covariance: Mat<f64> =
        Mat::from_fn(size, size, |i, k| eigen.U()[(i, k)] * keep(k)) * eigen.U().transpose();
    let log_mean = (0..size).map(|i| covariance[(i, i)].ln()).sum::<f64>() / size as f64;
    covariance * if scaled { (-log_mean).exp() } else { 1.0 }
}

/// Each kind of component with its covariance, worked out densely. `parameter` makes an argument.
fn shelf(parameter: impl Fn(f64) -> rheplicant::Expr) -> Vec<(&'static str, Component, Mat<f64>)> {
    let (line, unit) =
        (Geometry::line(&[0.0, 1.0, 1.5, 3.0, 3.2, 5.0]).unwrap(), |n| Mat::<f64>::identity(n, n));
    let map = Geometry::graph(5, [[0, 1], [1, 2], [2, 0], [2, 3], [4, 3], [3, 4]]).unwrap();
    let (walk, laplacian) = (inverse(&dense(&line.stiffness()), true), dense(&map.stiffness()));
    let (besag, degrees) = (
        inverse(&laplacian, true),
        Mat::from_fn(5, 5, |i, j| f64::from(i == j) * laplacian[(i, i)]),
    );
    let ar1 = |n: usize| Mat::from_fn(n, n, |i, j| 0.6f64.powi(i.abs_diff(j) as i32));
    let bym2 = unit(5) * 0.4 + &besag * 0.6;
    // A second-order walk, less its constant, and with a rise of sd 100 from end to end.
    let bends =
        Mat::from_fn(5, 7, |i, j| [1.0, -2.0, 1.0].get(j.wrapping_sub(i)).copied().unwrap_or(0.0));
    let curvature = bends.transpose() * &bends;
    let scale = inverse(&curvature, false)[(0, 0)] / inverse(&curvature, true)[(0, 0)];
    let rise = Mat::from_fn(7, 1, |i, _| 0.01 * (f64::from(i == 6) - f64::from(i == 0)));
    let second = inverse(&(curvature * scale + &rise * rise.transpose()), false);
    let islands = Geometry::graph(5, [[0, 1], [3, 4]]).unwrap();
    let apart = Mat::from_fn(5, 5, |i, j| {
        f64::from(i == j) - f64::from(i != j && (i + j == 1 || i + j == 7))
    });
    let mass = Mat::from_fn(6, 6, |i, j| f64::from(i == j) * line.weights()[i]);
    let (length, own) = (0.6 / 12f64.sqrt(), &degrees + &laplacian);
    let root = &mass + dense(&line.stiffness()) * (length * length);
    let matern = inverse(&(&root * inverse(&mass, false) * &root), false) * (4.0 * length);
    let own_sparse = Sparse::from_dense(&Array::from_fn([5, 5], |i, j| own[(i, j)])).unwrap();
    let (p, rw1) = (|| parameter(0.6), || Component::random_walk(&line, 1).unwrap());
    let kinds = [
        ("iid", Component::iid(3), unit(3)),
        ("ar1", Component::ar1(11, p()), ar1(11)),
        ("rw1", Ok(rw1()), walk.clone()),
        (
            "rw2",
            Component::random_walk(&Geometry::line(&linspace(0.0, 3.0, 7)).unwrap(), 2),
            second,
        ),
        ("besag", Component::besag(&map), besag.clone()),
        ("islands", Component::besag(&islands), apart),
        ("bym2", Component::bym2(&map, p()), bym2.clone()),
        ("car", Component::car(&map, p()), inverse(&(degrees * 0.4 + &laplacian * 0.6), false)),
        (
            "leroux",
            Component::leroux(&map, p()),
            inverse(&(unit(5) * 0.4 + &laplacian * 0.6), false),
        ),
        ("matern", Component::matern(&line, 2, p()), matern),
        ("own", Component::precision(own_sparse), inverse(&own, false)),
        ("replicates", rw1().replicates(2), unit(2).kron(&walk)),
        (
            "ar1 by bym2",
            Component::ar1(3, p()).unwrap().times(Component::bym2(&map, p()).unwrap()),
            ar1(3).kron(&bym2),
        ),
        ("rw1 by besag", rw1().times(Component::besag(&map).unwrap()), walk.kron(&besag)),
    ];
    kinds
        .into_iter()
        .map(|(name, component, covariance)| (name, component.unwrap(), covariance))
        .collect()
}

/// The evidence, means and sds for data that are a field of this covariance plus noise of sd 0.5.
fn conditioned(covariance: &Mat<f64>, y: &[f64]) -> (f64, Vec<f64>, Vec<f64>) {
    let (size, data) = (y.len(), Mat::from_fn(y.len(), 1, |i, _| y[i]));
    let total = (covariance + Mat::<f64>::identity(size, size) * 0.25).llt(Side::Lower).unwrap();
    let (weights, log_det) =
        (total.inverse() * &data, (0..size).map(|i| total.L()[(i, i)].ln()).sum::<f64>());
    let (mean, left) = (covariance * &weights, covariance * total.inverse() * 0.25);
    (
        -0.5 * ((data.transpose() * weights)[(0, 0)] + size as f64 * TAU.ln()) - log_det,
        (0..size).map(|i| mean[(i, 0)]).collect(),
        (0..size).map(|i| left[(i, i)].sqrt()).collect(),
    )
}

fn noise(count: usize) -> Vec<f64> {
    let mut values = vec![0.0; count];
    Key::new(5).stream().fill_normal(&mut values);
    values
}

#[test]
fn every_component_matches_dense_algebra_under_inla_and_in_a_model() {
    let shelves = shelf(Into::into).into_iter().zip(shelf(|_| var("p")));
    for ((name, component, covariance), (_, varying, _)) in shelves {
        let (y, shape) = (noise(covariance.nrows()), component.shape());
        let (evidence, mean, sd) = conditioned(&(&covariance * 4.0), &y);
        let alone = LatentGaussian::new(y.clone(), Observations::Gaussian(0.5.into()));
        let fit = Inla::default()
            .solve(&alone.effect("u", component.clone().sd(2.0), 0..y.len()), Key::new(1))
            .unwrap();
        close(name, &[fit.log_evidence], &[evidence], 1e-7);
        close(name, fit.marginals["u"].mean.values(), &mean, 1e-7);
        close(name, fit.marginals["u"].sd.values(), &sd, 1e-7);
        matches_moments(name, &fit.draws(2000, Key::new(2)).unwrap().summary(), &mean, &sd);

        // With a latent for its parameter, it is coloured another way.
        let data = Array::new(shape, y).unwrap();
        let mut builder =
            Model::builder(Level::new(data.clone()), &State::new(&grid(shape[0], shape[1])))
                .observe(data.clone(), NoiseModel::homoscedastic(0.5))
                .latent("p", Prior::uniform(0.3, 0.9));
        builder = builder.free("level", varying.sd(var("p") / 0.3));
        let fixed =
            measured(component.sd(2.0), None, data, NoiseModel::homoscedastic(0.5)).unwrap();
        let free = builder.build().unwrap();
        for model in [free.fix("p", 0.6).unwrap(), fixed] {
            let posterior =
                model.sample(Exact { draws: 10, ..Exact::default() }, Key::new(1)).unwrap();
            assert!(
                !posterior.notes.concat().contains("op by op"),
                "{name}: {:?}",
                posterior.notes
            );
            close(name, &[posterior.log_evidence.unwrap()], &[evidence], 1e-7);
            let found = elements(&posterior.summary());
            close(name, &found.iter().map(|s| s.mean).collect::<Vec<_>>(), &mean, 1e-7);
            close(name, &found.iter().map(|s| s.sd).collect::<Vec<_>>(), &sd, 1e-7);
            let forecast = model.fisher(&posterior.best()).unwrap().with_priors().unwrap();
            let forecast = forecast.covariance().unwrap().sd();
            close(name, forecast[forecast.len() - 1].values(), &sd, 1e-6);
            // The prior's own density, within the directions in which the field varies.
            let eigen = (&covariance * 4.0).self_adjoint_eigen(Side::Lower).unwrap();
            let term = |k: usize| {
                let along: f64 = mean.iter().enumerate().map(|(i, x)| x * eigen.U()[(i, k)]).sum();
                -0.5 * (along * along / eigen.S()[k] + (TAU * eigen.S()[k]).ln())
            };
            let want = (0..mean.len()).filter(|&k| eigen.S()[k] > 1e-8).map(term).sum();
            let density = model.density(&posterior.best()).unwrap();
            close(name, &[density.log_posterior - density.log_likelihood], &[want], 1e-6);
        }
        let (mut evaluator, point) = (free.evaluator().unwrap(), noise(free.dim()));
        let mut gradient = point.clone();
        evaluator.evaluate(&point, &mut gradient).unwrap();
        let mut at =
            |step: f64| evaluator.value(&[&[point[0] + step], &point[1..]].concat()).unwrap();
        close(name, &[(at(1e-5) - at(-1e-5)) / 2e-5], &gradient[..1], 1e-5);
    }
}

#[test]
fn several_intrinsic_effects_on_a_large_mesh_match_dense_algebra() {
    // The mesh is large enough for a factor in supernodes.
    let axis = linspace(0.0, 1.0, 22);
    let (mesh, line) = (Geometry::waterfall(&axis, &axis).unwrap(), Geometry::line(&axis).unwrap());
    let (size, y) = (484, noise(484));
    let mass = Mat::from_fn(size, size, |i, j| f64::from(i == j) * mesh.weights()[i]);
    let square = 0.09 / 16.0;
    let step = inverse(&(&mass + dense(&mesh.stiffness()) * square), false);
    let matern = &step * &mass * &step * &mass * &step * (4.0 * TAU * square);
    assert!((matern[(253, 253)] - 1.0).abs() < 0.1, "{}", matern[(253, 253)]);
    let walk = inverse(&dense(&line.stiffness()), true);
    let covariance = Mat::from_fn(size, size, |i, j| {
        9.0 + matern[(i, j)] + walk[(i / 22, j / 22)] + 0.25 * walk[(i % 22, j % 22)]
    });
    let (evidence, mean, sd) = conditioned(&covariance, &y);
    let model = LatentGaussian::new(y, Observations::Gaussian(0.5.into()))
        .intercept("b", 3.0)
        .effect("field", Component::matern(&mesh, 3, 0.3).unwrap(), 0..size)
        .effect("rows", Component::besag(&line).unwrap(), (0..size).map(|i| i / 22))
        .effect("columns", Component::besag(&line).unwrap().sd(0.5), (0..size).map(|i| i % 22));
    let fit = Inla::default().solve(&model, Key::new(1)).unwrap();
    close("evidence", &[fit.log_evidence], &[evidence], 1e-8);
    close("mean", fit.predictor.mean.values(), &mean, 1e-7);
    close("sd", fit.predictor.sd.values(), &sd, 1e-7);
    assert!(fit.marginals["rows"].mean.values().iter().sum::<f64>().abs() < 1e-10);
}

#[test]
fn nuts_agrees_with_inla_on_a_bym2_field_with_unknown_mixing() {
    let map = Geometry::waterfall(&linspace(0.0, 1.0, 4), &linspace(0.0, 1.0, 4)).unwrap();
    let y: Vec<_> = noise(16).iter().enumerate().map(|(i, e)| e + 0.2 * i as f64 - 1.5).collect();
    let field = Component::bym2(&map, var("mixing")).unwrap().sd(var("sd"));
    let (sd, mixing) = (Pc::sd(2.0, 0.01).unwrap(), Pc::mixing(&map, 0.5, 0.7).unwrap());
    let data = Array::new([4, 4], y.clone()).unwrap();
    let model = Model::builder(Level::new(data.clone()), &State::new(&grid(4, 4)))
        .observe(data, NoiseModel::homoscedastic(1.0))
        .latent("sd", sd.clone())
        .latent("mixing", mixing.clone())
        .free("level", field.clone());
    let nuts = Nuts { draws: 2000, target_accept: 0.95, ..Nuts::default() };
    let summary = model.build().unwrap().sample(nuts, Key::new(1)).unwrap().summary();
    let alone = LatentGaussian::new(y, Observations::Gaussian(1.0.into()))
        .hyper("sd", sd)
        .hyper("mixing", mixing)
        .effect("level", field, 0..16);
    let fit = Inla { drop: 10.0, ..Inla::default() }.solve(&alone, Key::new(1)).unwrap();
    let all = fit.marginals.values().flat_map(|m| m.mean.values().iter().zip(m.sd.values()));
    let (mean, sd): (Vec<f64>, Vec<f64>) = all.unzip();
    matches_moments("bym2", &summary, &mean, &sd);
}

#[test]
fn a_composite_design_agrees_with_a_grid_for_three_hyperparameters() {
    let (count, white) = (600, noise(1200));
    let mut field = white[..count].to_vec();
    (1..count).for_each(|i| field[i] = 0.9 * field[i - 1] + 0.19f64.sqrt() * field[i]);
    let y: Vec<_> = (0..count).map(|i| field[i] + 0.5 * white[count + i]).collect();
    let model = LatentGaussian::new(y, Observations::Gaussian(var("noise")))
        .hyper("noise", Prior::log_normal(0.0, 1.0))
        .hyper("sd", Pc::default())
        .hyper("rho", Pc::persistence(0.7, 0.8).unwrap())
        .effect("u", Component::ar1(count, var("rho")).unwrap().sd(var("sd")), 0..count);
    let solve = |integration| {
        Inla { integration, step: 1.2, drop: 8.0, ..Inla::default() }
            .solve(&model, Key::new(1))
            .unwrap()
    };
    let [grid, composite, mode] =
        [Integration::Grid, Integration::Composite, Integration::Mode].map(solve);
    within(
        "evidence",
        &[composite.log_evidence, mode.log_evidence],
        &[grid.log_evidence; 2],
        &[1.0; 2],
        0.05,
    );
    for (name, truth) in [("noise", 0.5), ("sd", 1.0), ("rho", 0.9)] {
        let (got, want) = (&composite.marginals[name], &grid.marginals[name]);
        within(name, got.mean.values(), want.mean.values(), want.sd.values(), 0.15);
        within(name, got.sd.values(), want.sd.values(), want.sd.values(), 0.1);
        within(name, want.mean.values(), &[truth], want.sd.values(), 3.5);
    }
}

#[test]
fn pc_priors_are_normalised_and_have_their_stated_chances() {
    let map = Geometry::waterfall(&linspace(0.0, 1.0, 4), &linspace(0.0, 1.0, 5)).unwrap();
    type Test = fn(f64) -> bool;
    let priors: [(_, Test, f64); 6] = [
        (Pc::sd(2.0, 0.05), |sd| sd > 2.0, 0.05),
        (Pc::range(3.0, 0.1, 1), |range| range < 3.0, 0.1),
        (Pc::range(3.0, 0.1, 2), |range| range < 3.0, 0.1),
        (Pc::correlation(0.5, 0.3), |rho| rho.abs() > 0.5, 0.3),
        (Pc::persistence(0.7, 0.8), |rho| rho > 0.7, 0.8),
        (Pc::mixing(&map, 0.5, 2.0 / 3.0), |mixing| mixing < 0.5, 2.0 / 3.0),
    ];
    for (prior, test, chance) in priors {
        // With its datum flagged, the model is the prior.
        let blind = NoiseModel::homoscedastic(f64::INFINITY);
        let model = measured(prior.unwrap(), None, 0.0.into(), blind).unwrap();
        let (mut evaluator, mut sums) = (model.evaluator().unwrap(), [0.0; 2]);
        for u in linspace(-25.0, 25.0, 25_001) {
            let (mass, mut value) = (0.002 * evaluator.value(&[u]).unwrap().exp(), [0.0]);
            evaluator.physical(&[u], &mut value).unwrap();
            sums = [sums[0] + mass, sums[1] + mass * f64::from(test(value[0]))];
        }
        close("mass and chance", &sums, &[1.0, chance], 1e-3);
        model.density(&Values::new()).unwrap();
    }
    refused(Pc::persistence(0.0, 0.5), &["the chance", "between 0.707 and 1"]);
    refused(Pc::sd(1.0, 1.0), &["the chance"]);
}

#[test]
fn bad_latent_gaussian_models_are_refused() {
    let start =
        |y: f64| LatentGaussian::new([1.0, y, 0.0], Observations::Poisson).intercept("b", 1.0);
    let solve = |model: LatentGaussian| Inla::default().solve(&model, Key::new(1));
    let (iid, ar1) = (|| Component::iid(3).unwrap(), |rho: f64| Component::ar1(3, rho).unwrap());
    refused(solve(start(1.5)), &["datum 1", "a count"]);
    refused(solve(start(1.0).effect("u", iid(), 0..2)), &["`u`", "2 x 3"]);
    refused(solve(start(1.0).effect("u", iid(), 0..)), &["`u`"]);
    refused(solve(start(1.0).effect("u", ar1(1.0), 0..3)), &["`u`", "rho"]);
    refused(solve(start(1.0).effect("u", iid().sd(var("s")), 0..3)), &["`u`", "`s`"]);
    refused(solve(start(1.0).effect("b", iid(), 0..3)), &["`b`", "new"]);
    refused(solve(start(1.0).hyper("s", Pc::default())), &["`s`", "unused"]);
    refused(solve(start(1.0).offset([1.0, 2.0])), &["the offset"]);
    let matrix = |entries: [f64; 4]| {
        Sparse::from_dense(&Array::new([2, 2], entries.into()).unwrap()).unwrap()
    };
    refused(Component::precision(matrix([1.0, -1.0, -1.0, 1.0])), &["not positive definite"]);
    refused(Component::precision(matrix([1.0, 0.5, 0.0, 1.0])), &["mirror image"]);
    refused(Component::matern(&Geometry::sphere(1).unwrap(), 1, 0.5), &["at least 2"]);
    let long = Geometry::line(&linspace(0.0, 1.0, 3000)).unwrap();
    let rigid = Component::matern(&long, 2, 4.0).unwrap();
    refused(solve(start(1.0).effect("u", rigid, 0..3)), &["`u`", "shorten the length or range"]);
    refused(Component::random_walk(&long, 2), &["2048"]);
}
