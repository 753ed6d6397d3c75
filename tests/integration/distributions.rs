//! Every distribution, on the host and as the prior of a twin's latent or of a custom posterior.

use rheplicant::{Array, Expr, Key, State, var};
use rheplicant_infer::*;
use serde_json::Value;

use crate::support::*;

const INF: f64 = f64::INFINITY;

fn distribution(name: &str, args: &[f64]) -> Option<Distribution> {
    use Distribution as D;
    Some(match (name, args) {
        ("normal", &[a, b]) => D::normal(a, b),
        ("log_normal", &[a, b]) => D::log_normal(a, b),
        ("half_normal", &[a]) => D::half_normal(a),
        ("truncated_normal", &[a, b, c, d]) => D::truncated_normal(a, b, c, d),
        ("uniform", &[a, b]) => D::uniform(a, b),
        ("log_uniform", &[a, b]) => D::log_uniform(a, b),
        ("exponential", &[a]) => D::exponential(a),
        ("gamma", &[a, b]) => D::gamma(a, b),
        ("inverse_gamma", &[a, b]) => D::inverse_gamma(a, b),
        ("beta", &[a, b]) => D::beta(a, b),
        ("student_t", &[a, b, c]) => D::student_t(a, b, c),
        ("cauchy", &[a, b]) => D::cauchy(a, b),
        ("half_cauchy", &[a]) => D::half_cauchy(a),
        ("laplace", &[a, b]) => D::laplace(a, b),
        ("poisson", &[a]) => D::poisson(a),
        ("bernoulli_logit", &[a]) => D::bernoulli_logit(a),
        ("binomial", &[a, b]) => D::binomial(a, b),
        ("negative_binomial", &[a, b]) => D::negative_binomial(a, b),
        ("multivariate_normal" | "dirichlet", _) => return None,
        _ => panic!("no distribution {name}{args:?}"),
    })
}

/// Each family of one number in the reference file: its name, its case and its arguments.
fn univariate() -> Vec<(String, Value, Vec<f64>, Distribution)> {
    let case = |(name, case): (&String, &Value)| {
        let args: Vec<_> = entries(&case["params"]).flat_map(|(_, value)| numbers(value)).collect();
        distribution(name, &args).map(|own| (name.clone(), case.clone(), args, own))
    };
    entries(&reference("engines/distributions")["distributions"]).filter_map(case).collect()
}

fn written(name: &str, args: impl IntoIterator<Item = impl ToString>) -> Prior {
    let args: Vec<_> = args.into_iter().map(|arg| arg.to_string()).collect();
    format!("{name}({})", args.join(", ")).parse().unwrap()
}

/// Relative, and absolute below 1.
#[track_caller]
fn near(what: &str, got: &[f64], want: &Value, tolerance: f64) {
    assert_eq!(got.len(), numbers(want).len(), "{what}");
    for (got, want) in got.iter().zip(numbers(want)) {
        assert!(
            (got - want).abs() <= tolerance * want.abs().max(1.0),
            "{what}: {got} is not {want}"
        );
    }
}

/// A model whose data say nothing, so that its density is that of its priors and factors.
fn silent() -> ModelBuilder {
    Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
        .observe(0.0.into(), NoiseModel::homoscedastic(INF))
}

#[test]
fn distributions_on_the_host_match_the_reference() {
    let file = reference("engines/distributions");
    for (name, case, _, own) in univariate() {
        for point in list(&case["points"]) {
            let (x, want) = (number(&point["x"]), &point["grad"]);
            let gradient = own.gradient(x);
            near(&name, &[own.log_density(x)], &point["log_density"], 1e-10);
            near(&name, &[gradient.log_density], &point["log_density"], 1e-10);
            close(&name, &[own.cdf(x)], &[number(&point["cdf"])], 1e-10);
            let slopes = entries(&case["params"]).map(|(key, _)| &**key).zip(gradient.by_args);
            for (key, slope) in slopes.chain([("x", gradient.by_value)]) {
                want.get(key).into_iter().for_each(|want| near(&name, &[slope], want, 1e-8));
            }
        }
        let quantiles = case.get("quantiles").map(numbers).unwrap_or_default();
        for (level, want) in numbers(&file["quantile_levels"]).into_iter().zip(quantiles) {
            close(&name, &[own.quantile(level)], &[want], 1e-10);
        }
    }
    let case = &file["distributions"]["multivariate_normal"];
    let gaussian = MultivariateNormal::new(
        numbers(&case["params"]["loc"]),
        &array(&case["params"]["covariance"]),
    );
    for (point, gaussian) in list(&case["points"]).iter().zip(std::iter::repeat(&gaussian.unwrap()))
    {
        let x = numbers(&point["x"]);
        near("normal", &[gaussian.log_density(&x)], &point["log_density"], 1e-10);
        near("by x", &gaussian.gradient(&x), &point["grad"]["x"], 1e-8);
        near(
            "by covariance",
            gaussian.covariance_gradient(&x).values(),
            &point["grad"]["covariance"],
            1e-8,
        );
    }
    let case = &file["distributions"]["dirichlet"];
    let dirichlet = Dirichlet::new(numbers(&case["params"]["concentration"])).unwrap();
    for point in list(&case["points"]) {
        let [by_x, by_concentration] = dirichlet.gradient(&numbers(&point["x"]));
        near(
            "dirichlet",
            &[dirichlet.log_density(&numbers(&point["x"]))],
            &point["log_density"],
            1e-10,
        );
        near("by shares", &by_x, &point["grad"]["x"], 1e-8);
        near("by concentration", &by_concentration, &point["grad"]["concentration"], 1e-8);
    }
}

/// Every argument is a latent with a flat prior, and the value is a latent or, for counts, is measured.
#[test]
fn distributions_in_a_twin_match_the_reference() {
    for (name, case) in entries(&reference("engines/distributions")["distributions"]) {
        let params = || entries(&case["params"]).filter(|(key, _)| *key != "covariance");
        let prior = match &**name {
            "multivariate_normal" => {
                Prior::multivariate_normal(var("loc"), &array(&case["params"]["covariance"]))
                    .unwrap()
            }
            _ => written(name, params().map(|(key, _)| key)),
        };
        let declared = params().fold(silent(), |model, (key, value)| {
            model.latent(key, Latent::new(Prior::flat(-INF, INF)).init(array(value)))
        });
        for point in list(&case["points"]) {
            let x = array(&point["x"]);
            let declared = match point["grad"].get("x") {
                Some(_) => declared.clone().latent("x", Latent::new(prior.clone()).init(x)),
                None => declared
                    .clone()
                    .measure("counts", x, prior.clone())
                    .latent("x", Prior::flat(-INF, INF)),
            };
            for execution in executions() {
                let model = declared
                    .clone()
                    .bind("level", Expr::call("sum", [var("x")]))
                    .execution(execution);
                let density = model.build().unwrap().density(&Values::new()).unwrap();
                near(name, &[density.log_posterior], &point["log_density"], 1e-10);
                for (key, want) in entries(&point["grad"]).filter(|(key, _)| *key != "covariance") {
                    near(&format!("{name} by {key}"), density.gradient[key].values(), want, 1e-8);
                }
            }
        }
    }
}

/// The largest gap between the levels and those of as many uniform draws, times the root of their number.
fn kolmogorov(mut levels: Vec<f64>) -> f64 {
    levels.sort_by(f64::total_cmp);
    let count = levels.len() as f64;
    let gaps =
        levels.iter().zip(0..).map(|(level, rank)| (level - (f64::from(rank) + 0.5) / count).abs());
    gaps.fold(0.0, f64::max) * count.sqrt()
}

#[test]
fn draws_and_quantiles_follow_the_reference_distributions() {
    let awkward = [
        Distribution::gamma(0.05, 3.0),
        Distribution::gamma(1e6, 1e-3),
        Distribution::inverse_gamma(0.3, 1e4),
        Distribution::beta(0.3, 0.4),
        Distribution::beta(5e4, 300.0),
        Distribution::student_t(0.4, 3.0, 1e-3),
        Distribution::student_t(1e5, 0.0, 1.0),
        Distribution::truncated_normal(75e6, 1e6, 0.0, INF),
        Distribution::truncated_normal(0.0, 1.0, -INF, -30.0),
        Distribution::truncated_normal(0.0, 100.0, 1.0, 1.1),
    ];
    let counts = [Distribution::poisson(1e5), Distribution::binomial(1e4, 0.999)];
    let cases =
        univariate().into_iter().map(|(_, case, _, own)| (own, case.get("quantiles").is_none()));
    let mut stream = Key::new(1).stream();
    for (own, is_count) in
        cases.chain(awkward.map(|own| (own, false))).chain(counts.map(|own| (own, true)))
    {
        let level = |_| {
            let x = own.draw(&mut stream);
            own.cdf(x) - if is_count { stream.uniform() * own.log_density(x).exp() } else { 0.0 }
        };
        // Uniform levels pass this in all but one case of a thousand.
        assert!(kolmogorov((0..1000).map(level).collect()) < 1.95, "{own:?}");
        for level in [1e-9, 1e-3, 0.3, 0.5, 0.9, 0.999] {
            let x = own.quantile(level);
            match is_count {
                true => {
                    assert!(own.cdf(x - 1.0) < level && level <= own.cdf(x), "{own:?} at {level}")
                }
                false => {
                    assert!((own.cdf(x) - level).abs() < 1e-7 * level + 1e-11, "{own:?} at {level}")
                }
            }
        }
    }
    let (shares, matrix) =
        (Dirichlet::new([0.01, 2.0, 0.5]).unwrap(), Array::new([2, 2], vec![1.0, 0.8, 0.8, 4.0]));
    let levels = (0..1000).map(|_| Distribution::beta(2.0, 0.51).cdf(shares.draw(&mut stream)[1]));
    assert!(kolmogorov(levels.collect()) < 1.95);
    let gaussian = MultivariateNormal::new([1.0, 2.0], &matrix.unwrap()).unwrap();
    let sum = Distribution::normal(3.0, 6.6f64.sqrt());
    assert!(
        kolmogorov((0..1000).map(|_| sum.cdf(gaussian.draw(&mut stream).iter().sum())).collect())
            < 1.95
    );
}

#[test]
fn bounds_and_bad_arguments_of_distributions_are_told_apart() {
    for (own, x) in [
        (Distribution::gamma(2.0, 1.0), -1.0),
        (Distribution::log_normal(0.0, 1.0), 0.0),
        (Distribution::uniform(0.0, 1.0), 1.5),
        (Distribution::poisson(2.0), 0.5),
        (Distribution::poisson(0.0), 1.0),
        (Distribution::binomial(3.0, 0.5), 4.0),
        (Distribution::normal(0.0, 1.0), INF),
    ] {
        assert_eq!(own.log_density(x), -INF, "{own:?}");
    }
    for (own, x) in [(Distribution::poisson(0.0), 0.0), (Distribution::binomial(3.0, 1.0), 3.0)] {
        assert!(own.log_density(x).abs() < 1e-13 && own.quantile(0.3) == x, "{own:?}");
    }
    for (own, part) in [
        (Distribution::normal(0.0, -1.0), "sd is -1"),
        (Distribution::gamma(-2.5, 1.0), "shape is -2.5"),
        (Distribution::uniform(1.0, 0.0), "upper bound"),
        (Distribution::binomial(3.0, 1.5), "1 - p"),
        (Distribution::cauchy(f64::NAN, 1.0), "centre is NaN"),
    ] {
        let found = [
            own.log_density(1.0),
            own.cdf(1.0),
            own.quantile(0.5),
            own.draw(&mut Key::new(0).stream()),
        ];
        assert!(found.iter().all(|value| value.is_nan()), "{own:?}: {found:?}");
        refused(own.check(), &[part]);
    }
    let build =
        |latent: Latent| silent().latent("a", latent).bind("level", var("a").element(0)).build();
    let parsed = |text: &str| Latent::new(text.parse().unwrap());
    refused(build(parsed("poisson(2)")), &["`a`", "continuous"]);
    refused(build(parsed("dirichlet(2)")), &["`a`", "give it a size"]);
    refused(build(parsed("dirichlet(1, 2)").init([0.5, 0.6])), &["inside the prior"]);
    refused(build(parsed("ordered(normal(0, 1))").init([2.0, 1.0])), &["inside the prior"]);
    refused(build(parsed("normal(0, inf)")), &["sd is inf"]);
    refused(build(parsed("flat(0, inf)")).unwrap().check_prior(), &["`a` is `flat`"]);
    refused(
        build(parsed("flat(0, inf)")).unwrap().prior_predictive(Key::new(0)),
        &["proper prior"],
    );
    refused("ordered(dirichlet(1, 2))".parse::<Prior>(), &["a prior of one number"]);
    refused("gama(1, 2)".parse::<Prior>(), &["did you mean `gamma`"]);
    let matrix = |values: [f64; 4]| {
        Prior::multivariate_normal(0.0, &Array::new([2, 2], values.into()).unwrap())
    };
    refused(matrix([1.0, 2.0, 2.0, 1.0]), &["positive definite"]);
    refused(matrix([1.0, 0.5, 0.0, 1.0]), &["row 1, column 0"]);
    refused(build(Latent::new(matrix([1.0, 0.0, 0.0, 1.0]).unwrap()).shape([1, 3])), &["each row"]);
    let counted = |values: [f64; 2], rate: Expr| {
        silent()
            .free("level", Prior::normal(0.0, 1.0))
            .measure("n", values, Prior::poisson(rate))
            .build()
    };
    refused(counted([1.0, 2.5], var("level").exp()), &["`n`", "2.5", "whole number"]);
    refused(counted([1.0, 2.0], Array::row([1.0; 3]).into()), &["`n`", "1 x 2"]);
}

/// The same latents in a twin and in a custom posterior, neither of which has anything to say.
fn both(latents: &[(&str, Latent)]) -> (Model, Custom<'static>) {
    let sum = |total: Expr, (name, _): &(&str, _)| total + Expr::call("sum", [var(name)]);
    let twin = silent().bind("level", latents.iter().fold(0.0.into(), sum));
    let twin = latents
        .iter()
        .fold(twin, |twin, (name, latent)| twin.latent(*name, latent.clone().regularised()));
    let custom = Custom::builder().with_gradient(|_, _| 0.0);
    let custom =
        latents.iter().fold(custom, |custom, (name, latent)| custom.latent(*name, latent.clone()));
    (twin.build().unwrap(), custom.build().unwrap())
}

/// The cube must carry a uniform density to the prior, so the log prior is minus the log of the map's
/// determinant. The density, the inverse and the gradient must agree with it.
#[track_caller]
fn check_chart(what: &str, target: &dyn Target) {
    let (dim, mut evaluator, mut stream) =
        (target.dim(), target.evaluator().unwrap(), Key::new(2).stream());
    let point_of = |cube: &[f64]| {
        let mut point = vec![0.0; dim];
        target.cube_to_point(cube, &mut point);
        point
    };
    let moved = |from: &[f64], at: usize, by: f64| {
        (0..dim).map(|i| from[i] + by * f64::from(i == at)).collect::<Vec<_>>()
    };
    for _ in 0..10 {
        let cube: Vec<_> = (0..dim).map(|_| 0.01 + 0.98 * stream.uniform()).collect();
        let (point, mut gradient, mut values) = (point_of(&cube), cube.clone(), cube.clone());
        let slope = |at| {
            (point_of(&moved(&cube, at, 1e-6))[at] - point_of(&moved(&cube, at, -1e-6))[at]) / 2e-6
        };
        let want = -(0..dim).map(|at| slope(at).ln()).sum::<f64>();
        let density = evaluator.evaluate(&point, &mut gradient).unwrap();
        for found in [target.log_prior(&point), density, evaluator.value(&point).unwrap()] {
            assert!((found - want).abs() < 1e-5, "{what}: {found} is not {want}");
        }
        for (at, own) in gradient.iter().enumerate() {
            let [up, down] = [1e-5, -1e-5].map(|by| target.log_prior(&moved(&point, at, by)));
            assert!(
                (own - (up - down) / 2e-5).abs() < 1e-5 * (1.0 + own.abs()),
                "{what}: gradient {at}"
            );
        }
        evaluator.physical(&point, &mut values).unwrap();
        evaluator.physical(&target.standard(&values).unwrap(), &mut gradient).unwrap();
        close(what, &gradient, &values, 1e-9);
    }
}

#[test]
fn each_reference_prior_has_its_quantiles_in_the_cube() {
    for (name, _, args, own) in
        univariate().into_iter().filter(|case| case.1.get("quantiles").is_some())
    {
        let (twin, custom) = both(&[("a", written(&name, args).into())]);
        for target in [&twin as &dyn Target, &custom] {
            check_chart(&name, target);
            let (mut point, mut value, mut evaluator) = ([0.0], [0.0], target.evaluator().unwrap());
            target.cube_to_point(&[0.2], &mut point);
            evaluator.physical(&point, &mut value).unwrap();
            close(&name, &[own.cdf(value[0])], &[0.2], 1e-9);
            let physical =
                target.without_jacobian().unwrap().evaluator().unwrap().value(&point).unwrap();
            assert!((physical - own.log_density(value[0])).abs() < 1e-10, "{name}");
            // The coordinate must be of order 1, with the bulk of the prior near zero.
            let [low, high] = [0.16, 0.84].map(|level| {
                target.cube_to_point(&[level], &mut point);
                point[0]
            });
            assert!(
                (-2.5..-0.5).contains(&low) && (0.5..2.5).contains(&high),
                "{name}: {low} {high}"
            );
        }
    }
}

#[test]
fn priors_that_tie_elements_or_depend_on_others_are_sampled_as_declared() {
    let covariance = Array::new([2, 2], vec![1.0, -1.2, -1.2, 4.0]).unwrap();
    let parsed = |text: &str| Latent::new(text.parse().unwrap());
    let (twin, custom) = both(&[
        ("k", parsed("uniform(2, 4)")),
        ("g", parsed("gamma(k, 2)")),
        ("shares", parsed("dirichlet(1, 2, 5)")),
        ("sorted", parsed("ordered(uniform(0, k))").shape([1, 3])),
        ("pair", Prior::multivariate_normal(var("k"), &covariance).unwrap().into()),
        ("cut", parsed("truncated_normal(k, 1, k, inf)")),
    ]);
    // The mean and the variance of `k`, and of a product of it with a beta variable.
    let (k, spread) = (3.0, 1.0 / 3.0);
    let share = |a: f64, total: f64| [a / total, a * (total - a) / (total * total * (total + 1.0))];
    let scaled =
        |[mean, variance]: [f64; 2]| [k * mean, (k * k + spread) * variance + spread * mean * mean];
    let half = (2.0 / std::f64::consts::PI).sqrt();
    let moments = [[k, spread], [k / 2.0, (k + spread) / 4.0]]
        .into_iter()
        .chain([1.0, 2.0, 5.0].map(|a| share(a, 8.0)))
        .chain([1.0, 2.0, 3.0].map(|rank| scaled(share(rank, 4.0))))
        .chain([[k, 1.0 + spread], [k, 4.0 + spread], [k + half, 1.0 - half * half + spread]]);
    let (mean, sd): (Vec<_>, Vec<_>) =
        moments.map(|[mean, variance]| (mean, variance.sqrt())).unzip();
    for target in [&twin as &dyn Target, &custom] {
        check_chart("tied", target);
        let nuts =
            Nuts { draws: 2000, target_accept: 0.95, start: Start::Median, ..Nuts::default() };
        matches_moments(
            "chains",
            &nuts.fit(target, &Key::new(1).into()).unwrap().summary(),
            &mean,
            &sd,
        );
        let drawn = Importance { proposal: Proposal::Prior, points: 4000, draws: 4000 };
        let drawn = drawn.fit(target, &Key::new(2).into()).unwrap();
        matches_moments("draws", &drawn.summary(), &mean, &sd);
        assert!(drawn.log_evidence.unwrap().abs() < 1e-12);
    }
}

#[test]
fn a_linear_latent_with_a_full_covariance_is_solved_exactly() {
    let prior =
        Prior::multivariate_normal(1.0, &Array::new([2, 2], vec![2.0, 1.0, 1.0, 2.0]).unwrap());
    let declared = Model::builder(
        Level::new(rheplicant::Field::per_channel([0.0; 2])),
        &State::new(&grid(1, 2)),
    )
    .observe([4.0, 1.0].into(), NoiseModel::homoscedastic(1.0));
    let posterior = declared
        .free("level", prior.unwrap())
        .build()
        .unwrap()
        .sample(Auto::default(), Key::new(1))
        .unwrap();
    assert_eq!(posterior.engine, "exact");
    // The gain `C (C + I)^-1` is `[[5, 1], [1, 5]] / 8`, and so is the posterior's covariance.
    close("mean", posterior.best()[0].values(), &[1.0 + 15.0 / 8.0, 1.0 + 3.0 / 8.0], 1e-9);
    assert!(
        elements(&posterior.summary()).iter().all(|s| (s.sd / 0.625f64.sqrt() - 1.0).abs() < 0.05)
    );
    let marginal =
        MultivariateNormal::new([1.0; 2], &Array::new([2, 2], vec![3.0, 1.0, 1.0, 3.0]).unwrap());
    close(
        "evidence",
        &[posterior.log_evidence.unwrap()],
        &[marginal.unwrap().log_density(&[4.0, 1.0])],
        1e-9,
    );

    // Here `a` enters the prediction linearly, but it also shapes the density of `b`.
    let shaped = Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
        .observe(0.0.into(), NoiseModel::homoscedastic(1.0))
        .latent("a", Prior::normal(5.0, 0.5))
        .latent("b", Prior::student_t(var("a"), 0.0, 1.0))
        .bind("level", var("a") + var("b"));
    assert_eq!(Auto::default().route(&shaped.build().unwrap()).unwrap().engine, "nuts");
}
