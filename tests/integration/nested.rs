//! Nested sampling, against evidences that are known in closed form or by quadrature.

use std::f64::consts::{PI, TAU};

use rheplicant::Key;
use rheplicant_infer::*;

use crate::shelf::{Known, evidences, runoff};
use crate::support::*;

/// The latents `x0`, `x1` and so on, uniform within `bounds`.
fn in_box(bounds: &[[f64; 2]]) -> CustomBuilder<'static> {
    let add = |declared: CustomBuilder<'static>, (at, &[low, high]): (usize, &[f64; 2])| {
        declared.latent(format!("x{at}"), Prior::uniform(low, high))
    };
    bounds.iter().enumerate().fold(Custom::builder(), add)
}

fn boxed(
    bounds: &[[f64; 2]],
    likelihood: impl Fn(&[f64]) -> f64 + Send + Sync + 'static,
) -> Custom<'static> {
    in_box(bounds).log_likelihood(likelihood).build().unwrap()
}

fn last(name: &str, most: usize) -> Known {
    evidences(name, most).pop().unwrap()
}

fn log_normal(x: f64, mean: f64, sd: f64) -> f64 {
    Distribution::normal(mean, sd).log_density(x)
}

fn run(settings: &Nested, target: &dyn Target, seed: u64) -> Posterior {
    settings.fit(target, &Key::new(seed).into()).unwrap()
}

fn by(replacement: Replacement) -> Nested {
    Nested { replacement, ..Nested::default() }
}

/// The evidence's miss, in reported errors.
fn pull(posterior: &Posterior, truth: f64) -> f64 {
    (posterior.log_evidence.unwrap() - truth) / posterior.log_evidence_error.unwrap()
}

#[track_caller]
fn has_evidence(posterior: &Posterior, truth: f64) {
    let summary = posterior.summary();
    assert!(pull(posterior, truth).abs() < 3.5, "not {truth}: {summary}");
    assert!(summary.converged(), "{summary}");
}

#[test]
fn reference_evidences_are_met_by_each_replacement() {
    let cases = reference("engines/evidences");
    for settings in [Replacement::Auto, Replacement::Slice].map(by) {
        let shells = evidences("gaussian_shells", 10);
        for (known, case) in shells.iter().zip(list(&cases["gaussian_shells"]["cases"])) {
            let found = known.passes(settings.clone(), 1).nested.unwrap().information;
            let information = number(&case["information"]);
            assert!((found - information).abs() < 4.0 * (information / 500.0).sqrt(), "{found}");
        }
        last("eggbox", 2).passes(settings.clone(), 2);
        let flat_top = last("plateau", 2).passes(settings.clone(), 3);
        assert_eq!(flat_top.nested.unwrap().stopped_by, Stop::Plateau);
        last("correlated_gaussian", 10).passes(settings, 5);
    }
    let eggbox = last("eggbox", 2).target;
    let modes =
        run(&Nested { live: Some(2000), ..Nested::default() }, &eggbox, 4).nested.unwrap().modes;
    let counts =
        ["interior", "edge", "corner"].map(|kind| number(&cases["eggbox"]["modes"][kind]) as usize);
    let masses = counts.into_iter().zip(numbers(&cases["eggbox"]["modes"]["mass_each"]));
    let masses: Vec<_> = masses.flat_map(|(count, mass)| vec![mass; count]).collect();
    assert_eq!(modes.len(), masses.len());
    for (mode, mass) in modes.iter().zip(masses) {
        assert!((mode.mass - mass).abs() < 4.0 * (mass / 2000.0).sqrt(), "{mode:?}");
    }
}

#[test]
#[ignore = "slow"]
fn reference_correlated_gaussian_is_met_in_fifty_dimensions() {
    last("correlated_gaussian", 50).passes(Nested { live: Some(400), ..Nested::default() }, 5);
}

#[test]
#[ignore = "slow"]
fn reference_evidences_scatter_as_their_errors_say_and_without_bias() {
    for (dim, replacement) in
        [(2, Replacement::Region), (5, Replacement::Auto), (5, Replacement::Slice)]
    {
        let Known { target, log_evidence, .. } = last("gaussian_shells", dim);
        let truth = log_evidence.unwrap();
        let pulls: Vec<_> =
            (0..50).map(|seed| pull(&run(&by(replacement), &target, seed), truth)).collect();
        let mean = pulls.iter().sum::<f64>() / 50.0;
        let scatter = (pulls.iter().map(|pull| (pull - mean).powi(2)).sum::<f64>() / 49.0).sqrt();
        println!("{replacement:?}: mean pull {mean:.2}, scatter {scatter:.2}");
        assert!(
            (0.7..1.4).contains(&scatter) && mean.abs() < 3.5 / 50f64.sqrt(),
            "{mean}, {scatter}"
        );
    }
}

#[test]
#[ignore = "slow"]
fn reference_unequal_modes_keep_their_masses() {
    let case = &reference("engines/evidences")["unequal_modes"];
    let target = last("unequal_modes", 5).target;
    for (replacement, tolerance) in [(Replacement::Region, 0.05), (Replacement::Slice, 0.1)] {
        for seed in 0..3 {
            let posterior = run(&Nested { live: Some(2000), ..by(replacement) }, &target, seed);
            has_evidence(&posterior, number(&case["log_evidence"]));
            let modes = posterior.nested.unwrap().modes;
            println!("{replacement:?}: mass {:.3}", modes[0].mass);
            assert_eq!(modes.len(), 2);
            assert!(
                (modes[0].mass - number(&case["mode_masses"][0])).abs() < tolerance,
                "{modes:?}"
            );
            let error = 4.0 / modes[0].ess.sqrt();
            assert!((modes[0].mean[0] + 4.0).abs() < 0.5 * error, "{modes:?}");
            assert!((modes[0].covariance[1][1] / 0.25 - 1.0).abs() < 2.0 * error, "{modes:?}");
        }
    }
}

#[test]
fn reference_runoff_is_met_by_dynamic_runs_cold_or_warm() {
    let known = runoff(false);
    let (first, dynamic) = (known.passes(Nested::default(), 6), Some(Dynamic::default()));
    let cold = Nested { dynamic, ..Nested::default() };
    let warm = Nested { warm: Some((&first).into()), ..cold.clone() };
    let sliced = Nested { replacement: Replacement::Slice, ..cold.clone() };
    let errors = [cold, warm, sliced].map(|settings| {
        let posterior = known.passes(settings, 7);
        assert!(posterior.nested.unwrap().ess >= 10_000.0);
        posterior.log_evidence_error.unwrap()
    });
    assert!(errors[1] < 0.5 * errors[0], "{errors:?}");

    let goal = Dynamic { ess: 1000.0, evidence_error: Some(0.08), ..Dynamic::default() };
    let precise = known.passes(Nested { dynamic: Some(goal), ..Nested::default() }, 8);
    assert!(precise.log_evidence_error.unwrap() <= 0.08);
}

/// Such a run has only a few points near the peak, which cannot guide a batch.
#[test]
fn a_dynamic_run_that_follows_an_early_stop_has_no_bias() {
    let sandbox = Sandbox::new();
    for seed in ["seed=1", "seed=3"] {
        let early = "fit.nested={dynamic={ess=1000},stop={contour=-1e6}}";
        let [found, right] = ["nested", "importance"].map(|engine| {
            sandbox.fit(&["edges.toml", "--engine", engine, "--set", seed, "--set", early])
        });
        let [miss, error] = [
            number(&found["log_evidence"]) - number(&right["log_evidence"]),
            number(&found["log_evidence_error"]),
        ];
        assert!(miss.abs() < 3.5 * error && error < 0.3, "{seed}: {miss} +- {error}");
    }
}

/// The best of thousands of points in two dimensions is within a hair of the peak.
#[test]
fn a_collapsed_run_reports_the_chi_squared_of_the_peak() {
    let sandbox = Sandbox::new();
    let [found, right] = ["nested", "map"]
        .map(|engine| number(&sandbox.fit(&["joint.toml", "--engine", engine])["chi2"]));
    assert!((found - right).abs() < 1.0, "{found}, not {right}");
}

#[test]
fn too_few_weighted_points_fail_the_verdict_with_their_own_remedy() {
    let target = boxed(&[[-5.0, 5.0]], |x| log_normal(x[0], 0.0, 0.2));
    let summary = run(&Nested { live: Some(25), ..Nested::default() }, &target, 19).summary();
    let is_remedy = |problem: &Problem| problem.to_string().contains("`live`");
    assert!(summary.problems.iter().any(is_remedy), "{summary}");
}

#[test]
fn importance_sampling_counts_nan_and_refuses_an_infinite_likelihood() {
    let engine = Importance { proposal: Proposal::Prior, points: 10_000, ..Importance::default() };
    let fit = |beyond: f64| {
        let target = boxed(&[[0.0, 1.0]], move |x| if x[0] < 0.75 { -x[0] } else { beyond });
        engine.fit(&target, &Key::new(20).into())
    };
    let posterior = fit(f64::NAN).unwrap();
    assert!(pull(&posterior, (1.0 - f64::exp(-0.75)).ln()).abs() < 3.5);
    assert!(posterior.notes.concat().contains("NaN at 2"), "{:?}", posterior.notes);
    assert!(posterior.best()["x0"].at(0, 0) < 0.75);
    refused(fit(f64::INFINITY), &["log-likelihood", "infinite"]);
}

#[test]
fn compare_counts_factors_as_data() {
    let sandbox = Sandbox::new();
    for (out, factors) in [
        ("none", "{}"),
        ("normal", "{a={values=2.56,distribution='normal(fg_beta,0.02)'}}"),
        ("student", "{b={values=2.56,distribution='student_t(4,fg_beta,0.02)'}}"),
        ("moved", "{a={values=2.54,distribution='normal(fg_beta,0.02)'}}"),
        ("formula", "{a='-0.5*((fg_beta-2.56)/0.02)^2'}"),
        ("renamed", "{b='-0.5 * ((fg_beta - 2.56) / 0.02)^2'}"),
    ] {
        let factors = format!("fit.factors={factors}");
        let args =
            ["run", "foreground.toml", "--engine", "nested", "--out", out, "--set", &factors];
        let outcome = sandbox.call(&args);
        assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
    }
    for [a, b] in [["none", "normal"], ["normal", "moved"], ["none", "formula"]] {
        sandbox.refuses(&["compare", a, b], &["different data", "factors"]);
    }
    for [a, b] in [["normal", "student"], ["formula", "renamed"]] {
        assert_eq!(sandbox.call(&["compare", a, b]).status, 0, "{a} and {b}");
    }
}

#[test]
fn each_stopping_rule_ends_a_run_under_its_own_name() {
    use Stop::*;
    let target =
        boxed(&[[-5.0, 5.0]; 2], |x| log_normal(x[0], 0.0, 0.2) + log_normal(x[1], 1.0, 0.3));
    for rule in [
        Remaining(0.1),
        LiveFraction(0.1),
        EvidenceError(0.2),
        Ess(1000.0),
        Contour(0.5),
        Spread(0.1),
        RelativeSpread(0.1),
        PeakFraction(0.1),
        Iterations(20),
        Samples(1500),
        Evaluations(2000),
        Efficiency(0.95),
    ] {
        let posterior = run(&Nested { stop: vec![rule], ..Nested::default() }, &target, 9);
        let incomplete = Problem::Incomplete { budget: rule.name() };
        assert_eq!(posterior.nested.as_ref().unwrap().stopped_by, rule);
        assert_eq!(posterior.summary().problems.contains(&incomplete), rule.is_budget());
        if !rule.is_budget() {
            has_evidence(&posterior, -100f64.ln());
        }
    }
}

#[test]
fn batches_and_threads_change_no_bit_of_a_nested_run() {
    for settings in [Replacement::Region, Replacement::Slice].map(by) {
        let one = |threads, is_batched| {
            let height = |x: &[f64]| -x.iter().map(|x| x.powi(4)).sum::<f64>();
            let declared = in_box(&[[-3.0, 3.0]; 3]).log_likelihood(height);
            let all = move |points: &[f64], out: &mut [f64]| {
                out.iter_mut().zip(points.chunks(3)).for_each(|(out, x)| *out = height(x))
            };
            let target = if is_batched { declared.batched(all) } else { declared }.build().unwrap();
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let posterior = pool.install(|| run(&settings, &target, 10));
            (posterior.draws("x0").unwrap(), posterior.nested)
        };
        assert!(one(1, false) == one(4, false) && one(1, false) == one(4, true));
    }
}

#[test]
fn flat_and_forbidden_likelihoods_give_the_right_evidence() {
    let flat = run(&Nested::default(), &boxed(&[[0.0, 1.0]; 2], |_| -3.0), 11);
    assert!(
        (flat.log_evidence.unwrap() + 3.0).abs() < 1e-10
            && flat.log_evidence_error.unwrap() < 1e-10
    );
    assert!(flat.summary().converged());
    for outside in [f64::NEG_INFINITY, -1e300, f64::NAN] {
        // The allowed square is a hundredth of the prior.
        let inside = |x: &[f64]| x.iter().map(|&x| log_normal(x, 0.0, 0.1)).sum();
        let target = boxed(&[[-10.0, 10.0]; 2], move |x| {
            if x[0].abs().max(x[1].abs()) < 1.0 { inside(x) } else { outside }
        });
        let posterior = run(&Nested::default(), &target, 12);
        has_evidence(&posterior, -400f64.ln());
        assert!(posterior.log_evidence_error.unwrap() < 0.15);
        assert_eq!(posterior.notes.iter().any(|note| note.contains("NaN")), outside.is_nan());
    }
    let steps = boxed(&[[0.0, 1.0]], |x| (8.0 * x[0]).floor());
    has_evidence(
        &run(&Nested::default(), &steps, 13),
        ((0..8).map(|k| f64::from(k).exp()).sum::<f64>() / 8.0).ln(),
    );
    let fit = |target: &dyn Target| Nested::default().fit(target, &Key::new(1).into());
    refused(fit(&boxed(&[[0.0, 1.0]], |_| f64::NEG_INFINITY)), &["no start"]);
    refused(fit(&boxed(&[[0.0, 1.0]], |_| f64::INFINITY)), &["log-likelihood", "infinite"]);
}

#[test]
fn a_mode_across_the_seam_of_a_phase_is_one_mode() {
    let target = boxed(&[[0.0, TAU], [-5.0, 5.0]], |x| {
        log_normal((x[0] - 0.05 + PI).rem_euclid(TAU), PI, 0.2) + log_normal(x[1], 0.0, 0.5)
    });
    for settings in [Replacement::Region, Replacement::Slice].map(by) {
        let posterior = run(&Nested { periodic: vec!["x0".into()], ..settings }, &target, 14);
        has_evidence(&posterior, -(10.0 * TAU).ln());
        let [mode] = &posterior.nested.unwrap().modes[..] else { panic!("several modes") };
        let error = 4.0 / mode.ess.sqrt();
        assert!((mode.mean[0] - 0.05).abs() < 0.2 * error, "{mode:?}");
        assert!((mode.covariance[0][0].sqrt() / 0.2 - 1.0).abs() < error, "{mode:?}");
    }
    assert_eq!(run(&Nested::default(), &target, 14).nested.unwrap().modes.len(), 2);
}

#[test]
fn uneven_ranks_and_a_posterior_beyond_the_prior_fail_the_verdict() {
    // Later points come out higher, as they would from a sampler that favours the centre.
    let calls = std::sync::atomic::AtomicU32::new(0);
    let bonus = move || 1e-4 * f64::from(calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
    let drifting = boxed(&[[-1.0, 1.0]], move |x| bonus() - x[0] * x[0]);
    let short = Nested { stop: vec![Stop::Iterations(100)], ..Nested::default() };
    let problems = run(&short, &drifting, 15).summary().problems;
    assert!(
        problems.iter().any(|problem| matches!(problem, Problem::NotUniform { .. })),
        "{problems:?}"
    );

    let state = rheplicant::State::new(&grid(1, 4));
    let model = Model::builder(Level::new(0.0), &state)
        .observe(rheplicant::Array::full([1, 4], 20.0), NoiseModel::homoscedastic(0.01))
        .free("level", Prior::normal(0.0, 1.0));
    let whole = Nested { collapse: false, ..Nested::default() };
    let problems = run(&whole, &model.build().unwrap(), 16).summary().problems;
    assert!(problems.contains(&Problem::BeyondPrior { latent: "level".into() }), "{problems:?}");
}

#[test]
fn integrating_out_linear_latents_leaves_the_evidence_alone() {
    use rheplicant_radio::{Foreground, assemble};
    let state = rheplicant::State::new(&grid(1, 16));
    let twin = assemble![Foreground::power_law(100.0, 2.5, 70e6)].unwrap();
    let clean = rheplicant::Simulator::new(&twin, &state).unwrap().run(Key::new(0)).unwrap();
    let mut stream = Key::new(17).stream();
    let data = rheplicant::Array::from_fn([1, 16], |_, n| clean.at(0, n) + stream.normal());
    // The index changes the amplitude's Jacobian, and the noise level its weight.
    let model = Model::builder(twin, &state)
        .observe(data, NoiseModel::inferred(rheplicant::var("sigma")))
        .free("foregrounds.amplitude", Prior::normal(90.0, 20.0))
        .free("foregrounds.spectral_index", Prior::uniform(2.0, 3.0))
        .latent("sigma", Prior::log_uniform(0.1, 10.0))
        .build()
        .unwrap();
    let [collapsed, whole] =
        [true, false].map(|collapse| run(&Nested { collapse, ..Nested::default() }, &model, 18));
    assert_eq!(collapsed.nested.as_ref().unwrap().unknowns.len(), 2);
    let error = collapsed.log_evidence_error.unwrap().hypot(whole.log_evidence_error.unwrap());
    assert!((collapsed.log_evidence.unwrap() - whole.log_evidence.unwrap()).abs() < 3.5 * error);
    for (a, b) in elements(&collapsed.summary()).iter().zip(elements(&whole.summary())) {
        assert!((a.mean - b.mean).abs() < 4.0 * a.mcse_mean.hypot(b.mcse_mean), "{a:?} {b:?}");
    }
}

#[test]
fn nested_settings_are_refused_by_name() {
    let check = |settings: Nested| settings.check(&boxed(&[[0.0, 1.0]], |_| 0.0));
    let plain = Nested::default;
    refused(check(Nested { live: Some(3), ..plain() }), &["live points"]);
    refused(check(Nested { batch: Some(400), ..plain() }), &["batch", "half"]);
    refused(check(Nested { slice_steps: Some(0), ..plain() }), &["slice_steps"]);
    refused(check(Nested { stop: vec![], ..plain() }), &["stopping rules"]);
    refused(check(Nested { stop: vec![Stop::Remaining(f64::NAN)], ..plain() }), &["remaining"]);
    refused(check(Nested { periodic: vec!["x9".into()], ..plain() }), &["x9", "periodic"]);
}

#[test]
fn compare_tabulates_bayes_factors_of_runs_on_the_same_data_only() {
    let sandbox = Sandbox::new();

    let text = sandbox.read("edges.toml");
    let plain = text.lines().filter(|line| !line.contains("global_signal")).collect::<Vec<_>>();
    sandbox.write("plain.toml", plain.join("\n"));
    assert_eq!(sandbox.call(&["simulate", "edges.toml", "--out", "night"]).status, 0);
    let fit = |file, out, more: &[&str]| {
        let outcome =
            sandbox.call(&[&["run", file, "--engine", "nested", "--out", out], more].concat());
        assert_eq!(outcome.status, 0, "{}{}", outcome.stdout, outcome.stderr);
        read_json(&sandbox.path(out).join("summary.json"))
    };
    let data = ["--set", "data={file='night/waterfall.npy'}"];
    let (with, without) = (fit("edges.toml", "with", &data), fit("plain.toml", "without", &data));
    assert_eq!(with["nested"]["stopped_by"]["remaining"], 0.01);
    let table = sandbox.call(&["compare", "without", "with/summary.json", "--json"]);
    let rows: serde_json::Value = serde_json::from_str(&table.stdout).unwrap();
    let gap = number(&without["log_evidence"]) - number(&with["log_evidence"]);
    assert!(gap < -100.0 && rows[1]["run"] == "without" && rows[1]["log_bayes_factor"] == gap);
    assert_eq!(rows[1]["log_bayes_factor_error"], with["log_evidence_error"]);
    assert!(sandbox.call(&["compare", "with", "without"]).stdout.contains(&format!("{gap:.3}")));

    let warm = fit(
        "edges.toml",
        "warm",
        &[&data[..], &["--set", "fit.nested.warm='with/posterior.nc'"]].concat(),
    );
    let [errors, evidences] = ["log_evidence_error", "log_evidence"]
        .map(|key| [&with, &warm].map(|run| number(&run[key])));
    assert!(
        errors[1] < 0.7 * errors[0]
            && (evidences[0] - evidences[1]).abs() < 3.5 * errors[0].hypot(errors[1])
    );

    fit("plain.toml", "other", &[]);
    sandbox.refuses(&["compare", "with", "other"], &["different data", "--data"]);
    sandbox.call(&["run", "edges.toml", "--engine", "map", "--out", "peak"]);
    sandbox.refuses(&["compare", "with", "peak"], &["no evidence", "--engine nested"]);
    sandbox.refuses(&["compare", "with", "nowhere"], &["nowhere"]);
    sandbox.refuses(
        &["check", "edges.toml", "--set", "fit.nested.stop.dlogz=1"],
        &["dlogz", "remaining"],
    );
}
