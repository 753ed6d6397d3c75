//! Neural posteriors against closed forms.

use std::f64::consts::TAU;

use rheplicant::{Array, Axis, Key, Mask, State, var};
use rheplicant_infer::{Model, NoiseModel, Prior, Problem, Values};
use rheplicant_learn::*;

use crate::support::*;

const CHANNELS: usize = 8;
const SIGMA: f64 = 0.5;
const PRIOR_SD: f64 = 2.0;

/// The regressor, whose offset correlates the intercept with the slope at -0.93.
fn regressor(channel: usize) -> f64 {
    1.715 + (2.0 * channel as f64 / (CHANNELS - 1) as f64 - 1.0)
}

fn line(prior_sd: f64, noise: NoiseModel) -> Model {
    let state = State::new(&grid(1, CHANNELS));
    let data =
        Array::from_fn([1, CHANNELS], |_, n| 0.8 - 0.6 * regressor(n) + 0.4 * (n as f64).sin());
    Model::builder(Level::new(state.grid().over_band(|_| 0.0)), &state)
        .observe(data, noise)
        .latent("a", Prior::normal(0.0, prior_sd))
        .latent("b", Prior::normal(0.0, prior_sd))
        .bind("level", "a + b*(1.715 + x)".parse().unwrap())
        .build()
        .unwrap()
}

/// The means, the standard deviations and the correlation, from the normal equations.
fn exact(data: &Array) -> ([f64; 2], [f64; 2], f64) {
    let sum = |term: &dyn Fn(usize) -> f64| (0..CHANNELS).map(term).sum::<f64>() / SIGMA.powi(2);
    let prior = PRIOR_SD.powi(-2);
    let (aa, ab, bb) =
        (sum(&|_| 1.0) + prior, sum(&regressor), sum(&|n| regressor(n).powi(2)) + prior);
    let (a, b) = (sum(&|n| data.at(0, n)), sum(&|n| data.at(0, n) * regressor(n)));
    let det = aa * bb - ab * ab;
    let mean = [(bb * a - ab * b) / det, (aa * b - ab * a) / det];
    (mean, [(bb / det).sqrt(), (aa / det).sqrt()], -ab / (aa * bb).sqrt())
}

#[test]
fn a_neural_posterior_matches_the_exact_one_of_a_linear_problem() {
    let model = line(PRIOR_SD, NoiseModel::homoscedastic(SIGMA));
    let npe = Npe { simulations: 50_000, ..Npe::default() };
    let Trained { best, history } = npe.train(&model, Key::new(1)).unwrap();
    println!("{history}");
    let nights = model.prior_predictive(Key::new(2)).unwrap().with_noise().take(3);
    for data in nights.map(|night| night.unwrap().1).chain([model.data().clone()]) {
        let (mean, sd, rho) = exact(&data);
        assert!((rho + 0.93).abs() < 0.003, "{rho}");
        let posterior = best.sample(&data, 20_000, Key::new(3)).unwrap();
        let (summary, [a, b]) =
            (posterior.summary(), ["a", "b"].map(|x| posterior.draws(x).unwrap()));
        let found = elements(&summary);
        let products = a.values().iter().zip(b.values());
        let covariance = products.map(|(a, b)| (a - found[0].mean) * (b - found[1].mean));
        let correlation = covariance.sum::<f64>() / (20_000.0 * found[0].sd * found[1].sd);
        let shifts = [0, 1].map(|i| (found[i].mean - mean[i]) / sd[i]);
        let ratios = [0, 1].map(|i| found[i].sd / sd[i]);
        println!(
            "shifts {shifts:.3?}, widths {ratios:.3?}, correlation {correlation:.4} for {rho:.4}"
        );
        assert!(summary.converged(), "{summary}");
        assert!(shifts.iter().all(|shift| shift.abs() < 0.2));
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.15));
        assert!((correlation - rho).abs() < 0.05);
        let at: Values = [("a".into(), mean[0].into()), ("b".into(), mean[1].into())].into();
        let peak = -(TAU * sd[0] * sd[1] * (1.0 - rho * rho).sqrt()).ln();
        // Two widths that are each within 15% move the peak's height by at most this.
        assert!((best.log_density(&data, &at).unwrap() - peak).abs() < 0.3);
    }
    // The standard error of 0.005 is a sixth of the margin.
    let coverage = best.coverage(0.9, 3600, Key::new(4)).unwrap();
    println!("{coverage:?}");
    assert!(coverage.fractions.values().all(|fraction| (0.87..=0.93).contains(&fraction.at(0, 0))));
    assert!(coverage.is_calibrated());
    refused(best.sample(&model.data().map(|_| 1e3), 100, Key::new(0)), &["feature 0", "widen"]);
}

#[test]
fn a_mixture_finds_both_peaks_and_keeps_inside_the_prior() {
    let state = State::new(&grid(4, 2));
    let model = Model::builder(Level::new(0.0), &state)
        .observe(Array::full([4, 2], 1.0), NoiseModel::homoscedastic(0.4))
        .latent("root", Prior::uniform(-1.5, 1.5))
        .bind("level", var("root") * var("root"))
        .build()
        .unwrap();
    let embedding = Embedding::new(|night| vec![night.values().iter().sum()]);
    let architecture = Architecture { width: 24, depth: 2, ..Npe::default().architecture };
    let training = Training { rate: 5e-3, ..Npe::default().training };
    let npe = Npe { embedding, architecture, training, ..Npe::default() };
    let trained = npe.train(&model, Key::new(1)).unwrap().best;
    let draws = trained.sample(model.data(), 8000, Key::new(2)).unwrap().draws("root").unwrap();
    assert!(draws.values().iter().all(|root| root.abs() < 1.5));

    let lattice: Vec<f64> = (0..300).map(|i| -1.495 + 0.01 * f64::from(i)).collect();
    let exact: Vec<_> = lattice.iter().map(|x| (-25.0 * (x * x - 1.0f64).powi(2)).exp()).collect();
    let total: f64 = exact.iter().sum();
    let density = |&x: &f64| trained.log_density(model.data(), &[("root".into(), x.into())].into());
    let learnt: Vec<_> = lattice.iter().map(|x| 0.01 * density(x).unwrap().exp()).collect();
    let apart: f64 = learnt.iter().zip(&exact).map(|(q, p)| 0.5 * (q - p / total).abs()).sum();
    assert!(apart < 0.08 && (learnt.iter().sum::<f64>() - 1.0).abs() < 1e-3, "{apart}");
    // The draws follow that density: a fraction of 8000 has a standard error of at most 0.0056.
    for edge in [45, 55, 150, 245, 255] {
        let below = draws.values().iter().filter(|&&x| x < lattice[edge] - 0.005).count();
        assert!((below as f64 / 8000.0 - learnt[..edge].iter().sum::<f64>()).abs() < 0.025);
    }
}

#[test]
fn simulated_pairs_are_the_prior_predictive_with_flags_masked() {
    let flags = Mask::per_channel((0..CHANNELS).map(|n| n == 2).collect::<Vec<_>>());
    for noise in [
        NoiseModel::homoscedastic(SIGMA).ar1(Axis::Freq, 0.5),
        NoiseModel::radiometer(1e3, 1.0).floor(0.1),
    ] {
        let model = line(PRIOR_SD, noise.flagged(flags.clone()));
        let pairs = model.simulate_pairs(2..7, Key::new(9)).unwrap();
        let nights = model.prior_predictive(Key::new(9)).unwrap().with_noise().skip(2).take(5);
        for (row, (values, night)) in nights.map(Result::unwrap).enumerate() {
            let masked = night.map(|value| if value.is_nan() { 0.0 } else { value });
            close("data", pairs.data.row_values(row), masked.values(), 1e-13);
            assert_eq!(pairs.values.row_values(row), ["a", "b"].map(|name| values[name].at(0, 0)));
            assert_eq!(pairs.data.at(row, 2), 0.0);
        }
    }
}

#[test]
fn a_poor_neural_posterior_fails_its_checks_and_a_saved_one_fits_only_its_model() {
    let (sandbox, noise) = (Sandbox::new(), || NoiseModel::homoscedastic(SIGMA));
    let (model, usual) = (line(PRIOR_SD, noise()), Npe::default);
    let brief =
        Npe { simulations: 300, training: Training { steps: 3, ..usual().training }, ..usual() };
    let summary = model.sample(brief.clone(), Key::new(0)).unwrap().summary();
    assert!(matches!(summary.problems[..], [Problem::Inefficient { .. }]), "{summary}");

    let (trained, path) = (brief.train(&model, Key::new(0)).unwrap().best, sandbox.path("npe.bpk"));
    trained.save(&path).unwrap();
    let load = |model: &Model| NeuralPosterior::load(&path, model, &Embedding::default());
    let [before, after] = [trained, load(&model).unwrap()]
        .map(|npe| npe.sample(model.data(), 50, Key::new(1)).unwrap().draws("a").unwrap());
    assert_eq!(before, after);
    refused(load(&line(3.0, noise())), &["npe.bpk", "priors"]);
    refused(load(&line(PRIOR_SD, NoiseModel::homoscedastic(0.4))), &["noise"]);
    refused(load_operator(&path), &["neural posterior's"]);

    let weighed = model.factor("survey", "-a^2".parse().unwrap()).unwrap();
    refused(usual().train(&weighed, Key::new(0)), &["factors", "`survey`"]);
    for (npe, name) in [
        (Npe { components: 0, ..usual() }, "components"),
        (Npe { simulations: 0, ..usual() }, "simulations"),
        (Npe { simulations: 100_000_000, ..usual() }, "simulations"),
        (Npe { simulations: 4, ..usual() }, "validation"),
        (Npe { embedding: Embedding::new(|_| Vec::new()), ..usual() }, "embedding"),
    ] {
        refused(npe.train(&model, Key::new(0)), &[name]);
    }
}
