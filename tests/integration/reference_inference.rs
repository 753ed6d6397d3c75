//! Models and engines against exact answers.

use rheplicant::{Array, Field, Grid, Key, State, var};
use rheplicant_infer::diagnostics::{Diagnoser, split_r_hat};
use rheplicant_infer::*;
use rheplicant_radio::{Foreground, ForegroundFamily, GlobalSignal};
use serde_json::Value;

use crate::support::*;

pub fn flat(values: &Values) -> Vec<f64> {
    values.values().flat_map(|array| array.values().to_vec()).collect()
}

/// The tour with the latents that `file` lists, under the priors that `priors` gives.
pub fn declared(file: &Value, priors: &Value, observed: &Value, noise: NoiseModel) -> ModelBuilder {
    let (twin, state) = tour(&file["twin"]);
    let latents = list(&file["latents"])
        .iter()
        .zip(numbers(&priors["prior_mean"]).into_iter().zip(numbers(&priors["prior_std"])));
    let model = Model::builder(twin, &state).observe(array(observed), noise);
    latents.fold(model, |model, (name, (mean, sd))| {
        declare(model, text(name), Prior::normal(mean, sd))
    })
}

pub fn by_name(model: &Model, point: &[f64]) -> Values {
    model.sites().iter().map(|site| (site.name.clone(), site.array(point))).collect()
}

#[test]
fn noise_models_give_the_exact_likelihood() {
    for (name, case) in entries(&reference("inference/noise_likelihoods")["cases"]) {
        let (prediction, want) = (array(&case["prediction"]), &case["expected"]);
        let noise = flagged(noise_model(&case["noise"]), &case["flags"]);
        let noise =
            if case["include_logdet"] == true { noise } else { noise.without_log_determinant() };
        for execution in executions() {
            let state = State::new(&grid(prediction.shape()[0], prediction.shape()[1]));
            let model = Model::builder(Level::new(prediction.clone()), &state)
                .observe(array(&case["observed"]), noise.clone());
            let (model, at) = (
                model.free("level", Latent::unconstrained()).execution(execution).build().unwrap(),
                Values::new(),
            );
            let (density, fit, sigma) =
                (model.density(&at).unwrap(), model.fit(&at).unwrap(), model.sigma(&at).unwrap());
            close(name, &[density.log_likelihood], &[number(&want["log_likelihood"])], 1e-12);
            close(
                name,
                &[fit.chi2, fit.count as f64],
                &[number(&want["chi2"]), number(&want["n_observed"])],
                1e-12,
            );
            close(
                name,
                &flat(&density.gradient),
                &numbers(&want["gradient_wrt_prediction"]),
                1e-12,
            );
            close(
                name,
                Array::from_fn(prediction.shape(), |t, n| sigma.at(t, n).powi(-2)).values(),
                &numbers(&want["inverse_variance"]),
                1e-12,
            );
        }
    }
}

#[test]
fn linearity_verdicts_match() {
    let file = reference("inference/linearity");
    let (twin, state) = tour(&file["twin"]);
    for (name, case) in entries(&file["cases"]) {
        for execution in executions() {
            let observed = Array::full(state.grid().shape(), 0.0);
            let builder = Model::builder(twin.clone(), &state)
                .observe(observed, NoiseModel::homoscedastic(1.0))
                .execution(execution.clone());
            let model = list(&case["latents"]).iter().fold(builder, |model, latent| {
                let (name, path) = (
                    text(&latent["name"]),
                    format!("{}.{}", text(&latent["node"]), text(&latent["field"])),
                );
                let value = if latent["fn"] == "exp" { var(name).exp() } else { var(name) };
                model
                    .latent(name, Latent::unconstrained().init(numbers(&latent["init"])))
                    .bind(&path, value)
            });
            let names: Vec<_> =
                list(&case["latents"]).iter().map(|latent| text(&latent["name"])).collect();
            let verdict = model.build().unwrap().check_linearity(
                &names,
                &Values::new(),
                &Model::PROBE_SCALES,
            );
            assert_eq!(
                verdict.is_ok(),
                case["expected"]["accepted"] == true,
                "{name}: {verdict:?}"
            );
            if name.contains("saturates") && matches!(execution, rheplicant::Execution::Compiled) {
                refused(verdict, &["saturates"]);
            }
        }
    }
}

#[test]
fn the_noise_wave_posterior_is_exact() {
    let file = reference("inference/noise_wave_linear");
    for (name, case) in entries(&file["cases"]) {
        let (want, at) = (&case["expected"], Values::new());
        let noise = flagged(NoiseModel::homoscedastic(field(&case["noise_std"])), &case["flags"]);
        for execution in executions() {
            let model = declared(&file, case, &file["observed"], noise.clone())
                .execution(execution)
                .build()
                .unwrap();
            let block = model.linear_block(&WAVES).unwrap();
            let gaussian = block.solve(&at, &Cg::default()).unwrap();
            assert!(
                gaussian.iterations <= 3,
                "{name}: {} iterations with an exact factor",
                gaussian.iterations
            );
            close(name, &flat(&gaussian.mean().unwrap()), &numbers(&want["mean"]), 1e-8);
            close(name, &flat(&gaussian.sd().unwrap().unwrap()), &numbers(&want["sd"]), 1e-8);
            close(
                name,
                gaussian.covariance().unwrap().unwrap().values(),
                &numbers(&want["covariance"]),
                1e-8,
            );
            close(
                name,
                &[gaussian.log_evidence().unwrap().unwrap()],
                &[number(&want["log_evidence"])],
                1e-8,
            );
            close(
                name,
                &[model.fit(&gaussian.mean().unwrap()).unwrap().chi2],
                &[number(&want["chi2_at_mean"])],
                1e-8,
            );
            let plain = block.solve(&at, &Cg { factorise: false, ..Cg::default() }).unwrap();
            close(name, &flat(&plain.mean().unwrap()), &numbers(&want["mean"]), 1e-8);
        }
        // Draws from the factor, and from perturbed solves, must both have the exact moments.
        let model = declared(&file, case, &file["observed"], noise).build().unwrap();
        for factorise in [true, false] {
            let gaussian = model
                .linear_block(&WAVES)
                .unwrap()
                .solve(&at, &Cg { factorise, ..Cg::default() })
                .unwrap();
            let draws = gaussian.draws(2000, Key::new(5)).unwrap();
            let summary =
                Posterior::from_chains("draws", model.sites(), 4, draws).unwrap().summary();
            matches_moments(name, &summary, &numbers(&want["mean"]), &numbers(&want["sd"]));
        }
    }
}

#[test]
fn the_linear_operator_is_the_prediction_and_has_an_adjoint() {
    let file = reference("inference/noise_wave_linear");
    let model =
        declared(&file, &file["cases"]["tour"], &file["observed"], NoiseModel::homoscedastic(1.0))
            .build()
            .unwrap();
    let mut operator = model.linear_operator(&WAVES, &Values::new()).unwrap();
    close("offset", operator.offset().values(), &numbers(&file["expected"]["offset"]), 1e-12);
    let truth = WAVES.map(|name| numbers(&file["twin"][name])).concat();
    let (product, y) = (operator.apply(&truth).unwrap(), array(&file["observed"]));
    let prediction: Vec<_> =
        product.values().iter().zip(operator.offset().values()).map(|(ax, b)| ax + b).collect();
    close("A x + b", &prediction, &numbers(&file["expected"]["prediction_at_truth"]), 1e-12);
    close("predict", model.predict(&by_name(&model, &truth)).unwrap().values(), &prediction, 1e-12);
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    close(
        "adjoint",
        &[dot(product.values(), y.values())],
        &[dot(&truth, &operator.adjoint(&y).unwrap())],
        1e-12,
    );
}

#[test]
fn the_foreground_posterior_matches_quadrature() {
    let file = reference("inference/foreground_posterior");
    for (name, case) in entries(&file["cases"]) {
        let builder = declared(&file, &file, &case["observed"], noise_model(&case["noise"]));
        for execution in executions() {
            let model = builder.clone().execution(execution).build().unwrap();
            for point in list(&case["expected"]["points"]) {
                let density = model.density(&by_name(&model, &numbers(&point["at"]))).unwrap();
                close(name, &[density.log_likelihood], &[number(&point["log_likelihood"])], 1e-10);
                close(name, &[density.log_posterior], &[number(&point["log_posterior"])], 1e-10);
                close(name, &flat(&density.gradient), &numbers(&point["gradient"]), 1e-8);
            }
        }
        let (model, want) = (builder.build().unwrap(), &case["expected"]["posterior"]);
        for polish in [Polish::GaussNewton, Polish::Lbfgs] {
            let peak = model.sample(Map { polish, ..Map::default() }, Key::new(1)).unwrap();
            assert!(peak.summary().converged(), "{name} {polish:?}");
            close(name, &flat(&peak.best()), &numbers(&want["mode"]), 1e-7);
        }
        for metric in [Metric::Diagonal, Metric::Dense, Metric::LowRank, Metric::Fixed] {
            let starts = [Start::default(), Start::Declared];
            for start in &starts[..if metric == Metric::Fixed { 1 } else { 2 }] {
                let summary = model
                    .sample(Nuts { metric, start: start.clone(), ..Nuts::default() }, Key::new(2))
                    .unwrap()
                    .summary();
                matches_moments(
                    format!("{name} {metric:?} {start:?}"),
                    &summary,
                    &numbers(&want["mean"]),
                    &numbers(&want["sd"]),
                );
            }
        }
    }
}

#[test]
fn chain_diagnostics_match_arviz() {
    for (name, case) in entries(&reference("inference/mcmc_diagnostics")["cases"]) {
        let (draws, want) = (array(&case["draws"]), &case["expected"]);
        let [chains, length] = draws.shape();
        let d = Diagnoser::new(chains, length).unwrap().diagnose(draws.values());
        let found = [
            ("rhat_rank", d.r_hat),
            ("rhat_split", split_r_hat(draws.values(), length).unwrap()),
            ("ess_bulk", d.ess_bulk),
            ("ess_tail", d.ess_tail),
            ("ess_mean", d.ess_mean),
            ("mcse_mean", d.mcse_mean),
            ("mcse_sd", d.mcse_sd),
        ];
        found.iter().for_each(|(key, got)| {
            close(format!("{name} {key}"), &[*got], &[number(&want[key])], 1e-8)
        });
        let single: Vec<_> = draws
            .values()
            .chunks(length)
            .map(|chain| split_r_hat(chain, length).unwrap())
            .collect();
        close(name, &single, &numbers(&want["single_chain_split_rhat"]), 1e-8);
    }
}

#[test]
fn the_edges_profile_has_its_spot_values() {
    let file = reference("edges2018");
    let spots = list(&file["spot_values"]["T_21_K_for_A_0p5_nu0_78_w_19_tau_7"]);
    let [freq, want] = ["nu_MHz", "T_21_K"]
        .map(|key| spots.iter().map(|spot| number(&spot[key])).collect::<Vec<_>>());
    let state = State::new(
        &Grid::new([0.0], freq.iter().map(|mhz| mhz * 1e6).collect::<Vec<_>>()).unwrap(),
    );
    let got = rheplicant::Operator::forward(&GlobalSignal::flattened(0.5, 78e6, 19e6, 7.0), &state)
        .unwrap()
        .into_data()
        .unwrap();
    close("profile", got.values(), &want, 1e-10);
}

/// Millikelvins must survive under thousands of kelvin, with nearly parallel columns and a prior
/// 1e8 times wider than the posterior.
#[test]
fn an_ill_conditioned_foreground_is_recovered_exactly() {
    let truth = numbers(
        &reference("edges2018")["least_squares"]["linearised_physical"]["with_signal"]["a_K"],
    );
    let state = State::new(&Grid::new([0.0], rheplicant::linspace(51e6, 99e6, 123)).unwrap());
    let twin = Foreground::smooth(ForegroundFamily::PhysicalLinear, truth.clone(), 75e6);
    let data = rheplicant::Operator::forward(&twin, &state).unwrap().into_data().unwrap();
    let model =
        Model::builder(twin, &state).observe(data, NoiseModel::homoscedastic(Field::scalar(1e-3)));
    let model = model.free("coefficients", Prior::normal(0.0, 1e7)).build().unwrap();
    let posterior = model.sample(Auto::default(), Key::new(0)).unwrap();
    close("coefficients", &flat(&posterior.best()), &truth, 1e-8);
    assert!(posterior.fit.unwrap().residual_rms < 1e-8);
}
