//! Correlated noise, predictive draws, the Jeffreys prior and the limits of Laplace's method.

use rheplicant::{Array, Axis, Key, Mask, State, var};
use rheplicant_infer::diagnostics::pareto_k;
use rheplicant_infer::*;
use rheplicant_radio::{Foreground, GlobalSignal};

use crate::reference_inference::flat;
use crate::support::*;

fn ar1_matrix(len: usize, rho: f64) -> Array {
    Array::from_fn([len; 2], |i, j| rho.powi(i.abs_diff(j) as i32))
}

/// The log density of a Gaussian about zero, by elimination on its dense covariance.
fn gaussian(mut residual: Vec<f64>, mut covariance: Vec<Vec<f64>>) -> f64 {
    let mut total = 0.0;
    for k in 0..residual.len() {
        let (pivot, row) = (covariance[k][k], covariance[k].clone());
        total -= 0.5 * (residual[k].powi(2) / pivot + (std::f64::consts::TAU * pivot).ln());
        for i in k + 1..residual.len() {
            let ratio = covariance[i][k] / pivot;
            residual[i] -= ratio * residual[k];
            covariance[i].iter_mut().zip(&row).for_each(|(entry, above)| *entry -= ratio * above);
        }
    }
    total
}

#[test]
fn correlated_noise_has_the_dense_gaussians_likelihood_under_any_flags() {
    let (shape, mut stream) = ([5, 6], Key::new(0).stream());
    let [data, sigma] = [(); 2].map(|()| Array::from_fn(shape, |_, _| 1.0 + stream.uniform()));
    let patterns = [
        Mask::from_fn(shape, |_, _| false),
        Mask::from_fn(shape, |t, n| t == 1 || n == 0),
        Mask::from_fn(shape, |_, _| stream.uniform() < 0.35),
    ];
    for (flags, (axis, len, rho)) in patterns
        .iter()
        .flat_map(|flags| [(Axis::Time, 5, 0.7), (Axis::Freq, 6, -0.42)].map(|case| (flags, case)))
    {
        let cells: Vec<_> =
            (0..30).map(|i| (i / 6, i % 6)).filter(|&(t, n)| !flags.at(t, n)).collect();
        let entry = |a: (usize, usize), b: (usize, usize)| {
            let (along, across) = if axis == Axis::Time {
                (a.0.abs_diff(b.0), a.1 == b.1)
            } else {
                (a.1.abs_diff(b.1), a.0 == b.0)
            };
            f64::from(across)
                * f64::powi(rho, along as i32)
                * sigma.at(a.0, a.1)
                * sigma.at(b.0, b.1)
        };
        // The level's prior, with a variance of 4, adds to every entry of the data's covariance.
        let density = |prior: f64| {
            gaussian(
                cells.iter().map(|&(t, n)| data.at(t, n)).collect(),
                cells
                    .iter()
                    .map(|&a| cells.iter().map(|&b| entry(a, b) + prior).collect())
                    .collect(),
            )
        };
        let noise = NoiseModel::homoscedastic(sigma.clone()).flagged(flags.clone());
        for noise in [noise.clone().ar1(axis, rho), noise.correlated(axis, ar1_matrix(len, rho))] {
            let spoilt =
                Array::from_fn(shape, |t, n| if flags.at(t, n) { f64::NAN } else { data.at(t, n) });
            let model = Model::builder(Level::new(0.0), &State::new(&grid(5, 6)))
                .observe(spoilt, noise)
                .free("level", Prior::normal(0.0, 2.0))
                .build()
                .unwrap();
            assert_eq!(model.fallback(), None);
            close(
                "likelihood",
                &[model.density(&Values::new()).unwrap().log_likelihood],
                &[density(0.0)],
                1e-12,
            );
            close(
                "evidence",
                &[model.sample(Auto::default(), Key::new(0)).unwrap().log_evidence.unwrap()],
                &[density(4.0)],
                1e-12,
            );

            // Its own draws must come out white: chi-squared has its expected mean and spread.
            let chi2 = |night: Result<(Values, Array)>| {
                night.and_then(|(truth, data)| model.with_data(&data)?.fit(&truth)).unwrap().chi2
            };
            let mean = model
                .prior_predictive(Key::new(1))
                .unwrap()
                .with_noise()
                .take(150)
                .map(chi2)
                .sum::<f64>()
                / 150.0;
            assert!(
                (mean - cells.len() as f64).abs() < 4.0 * (2.0 * cells.len() as f64 / 150.0).sqrt(),
                "{mean} from {} cells",
                cells.len()
            );
        }
    }
}

#[test]
fn impossible_correlations_are_refused() {
    let model = |noise| {
        Model::builder(Level::new(0.0), &State::new(&grid(1, 2)))
            .observe([1.0; 2].into(), noise)
            .free("level", Prior::normal(1.0, 1.0))
            .build()
    };
    let (unit, matrix) = (
        || NoiseModel::homoscedastic(1.0),
        |values: [f64; 4]| Array::new([2, 2], values.into()).unwrap(),
    );
    refused(model(unit().ar1(Axis::Freq, 1.0)), &["between -1 and 1"]);
    refused(model(unit().correlated(Axis::Time, ar1_matrix(2, 0.5))), &["2 x 2", "1 x 1"]);
    refused(model(unit().correlated(Axis::Freq, matrix([1.0, 0.5, 0.4, 1.0]))), &["symmetric"]);
    refused(
        model(unit().correlated(Axis::Freq, matrix([1.0, 2.0, 2.0, 1.0]))),
        &["positive definite"],
    );
    refused(model(NoiseModel::radiometer(1.0, 1.0).ar1(Axis::Freq, 0.5)), &["radiometer"]);
}

#[test]
fn posterior_predictive_draws_have_the_posteriors_spread_plus_the_noise() {
    let model = |name| {
        Model::builder(Level::new(0.0), &State::new(&grid(2, 2)))
            .observe(Array::full([2, 2], 3.0), NoiseModel::homoscedastic(2.0))
            .latent(name, Prior::normal(0.0, 1e3))
            .bind("level", var(name))
            .build()
            .unwrap()
    };
    let (own, other) = (model("a"), model("b"));
    let posterior = own.sample(Exact { draws: 20_000, ..Exact::default() }, Key::new(0)).unwrap();
    let draws = || own.posterior_predictive(&posterior, Key::new(1)).unwrap();
    for (draws, sd) in [(draws(), 1.0), (draws().with_noise(), 5f64.sqrt())] {
        let cells = Array::column(
            draws.take(2000).map(|draw| draw.unwrap().1.at(1, 1)).collect::<Vec<_>>(),
        );
        matches_moments(
            "cell",
            &Posterior::from_chains("predictive", own.sites(), 2, cells).unwrap().summary(),
            &[3.0],
            &[sd],
        );
    }
    refused(other.posterior_predictive(&posterior, Key::new(1)).map(drop), &["`a`", "`b`"]);
}

#[test]
fn the_jeffreys_prior_has_its_known_forms() {
    let state = State::new(&grid(1, 30));
    let prior_at = |model: &ModelBuilder, at: [f64; 2]| {
        let at: Values = ["a", "b"]
            .into_iter()
            .zip(at)
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let density =
            model.clone().jeffreys(["a", "b"], false).build().unwrap().density(&at).unwrap();
        density.log_posterior - density.log_likelihood
    };
    let two = |model: ModelBuilder, noise, [a, b]: [f64; 2]| {
        model
            .observe(Array::full([1, 30], 1.0), noise)
            .latent("a", Latent::unconstrained().init(a))
            .latent("b", Latent::unconstrained().init(b))
    };
    // For a power law under radiometer noise it is flat in the log amplitude and the index.
    let law = two(
        Model::builder(Foreground::power_law(1.0, 1.0, 70e6), &state),
        NoiseModel::radiometer(10.0, 1.0),
        [0.1, 2.0],
    );
    let law = law.bind("amplitude", var("a").exp()).bind("spectral_index", var("b"));
    close("flat", &[prior_at(&law, [0.5, 1.0])], &[prior_at(&law, [-0.3, 3.0])], 1e-10);
    // For a trough it is proportional to the depth, although the centre is in hertz.
    let trough = |noise| {
        two(Model::builder(GlobalSignal::gaussian(0.5, 72e6, 5e6), &state), noise, [0.5, 72e6])
            .bind("depth", var("a"))
            .bind("centre", var("b"))
    };
    let known = trough(NoiseModel::homoscedastic(1.0));
    close(
        "depth",
        &[prior_at(&known, [0.6, 72e6]) - prior_at(&known, [0.2, 72e6])],
        &[3f64.ln()],
        1e-10,
    );

    let inferred =
        trough(NoiseModel::inferred(var("sigma"))).latent("sigma", Prior::half_normal(1.0));
    refused(inferred.clone().jeffreys(["a", "b"], false).build(), &["sigma^-2"]);
    refused(inferred.clone().jeffreys(["sigma"], true).build(), &["second prior on `sigma`"]);
    assert!(inferred.jeffreys(["a", "b"], true).build().is_ok());
    refused(
        known
            .latent("c", Latent::unconstrained().init(0.0))
            .bind("width", var("c") * 0.0 + 5e6)
            .jeffreys(["a", "c"], false)
            .build(),
        &["rank 1 of 2"],
    );
}

#[test]
fn laplace_owns_up_to_a_posterior_that_is_not_gaussian() {
    let model = Model::builder(Level::new(0.0), &State::new(&grid(1, 8)))
        .observe(Array::full([1, 8], 0.0), NoiseModel::homoscedastic(0.05));
    let model = model
        .latent("a", Latent::new(Prior::normal(0.0, 1.0)).regularised())
        .latent("b", Prior::normal(1.5, 0.5));
    let banana = model.bind("level", var("a").pow(2.0) + var("b") - 2.0).build().unwrap();
    let summary = banana.sample(Laplace::default(), Key::new(0)).unwrap().summary();
    assert!(!summary.converged() && summary.to_string().contains("Sample by NUTS"), "{summary}");
    assert_eq!(flat(banana.init()), [0.0, 1.5]);
}

#[test]
fn the_pareto_shape_of_known_tails_is_recovered() {
    let mut stream = Key::new(0).stream();
    for shape in [0.2, 0.5, 1.0] {
        let logs: Vec<_> = (0..400_000).map(|_| -shape * stream.uniform().ln()).collect();
        // The estimate rests on the largest 1898 weights.
        assert!(
            (pareto_k(&logs) - shape).abs() < 4.0 * (1.0 + shape) / 1898f64.sqrt(),
            "{shape}: {}",
            pareto_k(&logs)
        );
    }
}
