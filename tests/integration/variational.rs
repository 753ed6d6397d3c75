//! Variational inference and ensembles, against exact answers.

use std::f64::consts::TAU;
use std::ops::ControlFlow;

use faer::linalg::solvers::DenseSolveCore;
use faer::{Col, Mat, Side};
use rheplicant::{Execution, Field, Key, State, var};
use rheplicant_infer::*;
use serde_json::Value;

use crate::engines::{custom, stretched};
use crate::hmc::{arrow, on_threads, runoff};
use crate::support::*;

/// The numbers in a reference file's description of a model.
fn figures(description: &Value) -> Vec<f64> {
    let words = text(description).split([' ', '(', ')', ',', ';', '/']);
    words.filter_map(|word| word.parse().ok()).collect()
}

fn guided(guide: Guide) -> Vi {
    Vi { guide, ..Vi::default() }
}

fn has(posterior: &Posterior, wanted: fn(&Problem) -> bool) -> bool {
    posterior.summary().problems.iter().any(wanted)
}

/// One datum of `level`, with this noise.
fn datum(value: f64, sigma: f64) -> ModelBuilder {
    Model::builder(Level::new(0.0), &State::new(&grid(1, 1)))
        .observe(value.into(), NoiseModel::homoscedastic(sigma))
}

#[test]
fn guides_match_the_runoff_reference() {
    let (model, file) = (runoff().build().unwrap(), reference("engines/runoff"));
    let fit = |guide| {
        let posterior = model.sample(Vi { draws: 40_000, ..guided(guide) }, Key::new(1)).unwrap();
        (posterior.losses[0].last, elements(&posterior.summary())[1].sd, posterior)
    };
    let (full, low, plain) = (fit(Guide::FullRank), fit(Guide::LowRank(2)), fit(Guide::MeanField));
    println!("{:?}", [&full, &low, &plain].map(|fit| (fit.0, fit.1, fit.2.pareto_k)));
    let bound = -number(&file["exact"]["log_evidence_with_constant"]);
    let (narrowest, widest) =
        (numbers(&file["mode"]["laplace_sd"])[1], numbers(&file["exact"]["sd"])[1]);
    for (loss, sd, _) in [&full, &low] {
        assert!(
            (bound..bound + 0.22).contains(loss) && (narrowest..widest).contains(sd),
            "{loss} {sd}"
        );
    }
    // Dropping the correlation of a Gaussian costs this much. The loss has an sd of 1 per draw.
    let kept = (1.0 - number(&file["exact"]["corr_ab"]).powi(2)).sqrt();
    assert!((plain.0 - full.0 + kept.ln()).abs() < 0.04, "{} {}", plain.0, full.0);
    close("sd", &[plain.1], &[full.1 * kept], 0.05);
    assert!(has(&plain.2, |problem| matches!(problem, Problem::TooNarrow { .. })));
    assert!(has(&plain.2, |problem| matches!(problem, Problem::PoorGuide { .. })));
    let point = model.sample(guided(Guide::Point), Key::new(1)).unwrap();
    close("point", point.draw(0), &numbers(&file["mode"]["point"]), 1e-6);
    assert!(point.summary().converged());
}

#[test]
#[ignore = "factorises a large matrix some thousands of times"]
fn the_loss_on_the_plume_reference_is_near_its_bound() {
    let file = reference("engines/gp_plume");
    let [side, south, height, rows, west, width, columns, radius] = figures(&file["grid"])[..]
    else {
        panic!("unexpected grid")
    };
    let place = |&cell: &f64| {
        let latitude = (south + height * (cell / side).floor() / rows).to_radians();
        let (sin, cos) = (west + width * (cell % side) / columns).to_radians().sin_cos();
        Col::from_fn(3, |axis| {
            radius * [latitude.cos() * cos, latitude.cos() * sin, latitude.sin()][axis]
        })
    };
    let (places, y): (Vec<_>, _) =
        (numbers(&file["cells"]).iter().map(place).collect(), numbers(&file["anomaly"]));
    let (n, y, priors) = (y.len(), Col::from_iter(y), figures(&file["model"]));
    let priors = &priors[priors.len() - 6..];
    let distance = Mat::from_fn(n, n, |i, j| (&places[i] - &places[j]).norm_l2() * 3f64.sqrt());
    let target = custom(3, |u, gradient| {
        let [length, variance, noise] =
            [0, 1, 2].map(|k| (priors[2 * k] + priors[2 * k + 1] * u[k]).exp());
        let (r, white) = (&distance / length, Mat::<f64>::identity(n, n) * noise * noise);
        let decay = Mat::from_fn(n, n, |i, j| variance * (-r[(i, j)]).exp());
        let kernel = Mat::from_fn(n, n, |i, j| decay[(i, j)] * (1.0 + r[(i, j)]));
        let factor = (&kernel + &white).llt(Side::Lower).unwrap();
        let inverse = factor.inverse();
        let alpha = &inverse * &y;
        let by_length = Mat::from_fn(n, n, |i, j| decay[(i, j)] * r[(i, j)].powi(2));
        for (k, change) in [by_length, kernel, white * 2.0].iter().enumerate() {
            let terms =
                Mat::from_fn(n, n, |i, j| (alpha[i] * alpha[j] - inverse[(i, j)]) * change[(i, j)]);
            gradient[k] = 0.5 * terms.sum() * priors[2 * k + 1] - u[k];
        }
        let squares = y.transpose() * &alpha + u.iter().map(|u| u * u).sum::<f64>();
        -0.5 * (squares + (n + 3) as f64 * TAU.ln())
            - (0..n).map(|i| factor.L()[(i, i)].ln()).sum::<f64>()
    });
    let vi = Vi {
        steps: 500,
        particles: 2,
        rate: 0.03,
        draws: 1000,
        start: Start::Median,
        ..Vi::default()
    };
    let loss = vi.sample(&target, &Key::new(0).into()).unwrap().losses[0].last;
    println!("{loss}");
    assert!((-0.1..1.0).contains(&(loss + number(&file["log_evidence"]))), "{loss}");
}

#[test]
fn a_gaussian_posterior_and_its_evidence_are_recovered() {
    for (seed, guide) in (0..).zip([Guide::FullRank, Guide::LowRank(3), Guide::FullRank]) {
        let channels = 1 + (20.0 * Key::new(seed).stream().uniform()) as usize;
        let (model, [mean, sd]) = arrow(channels, Execution::Compiled);
        let posterior = model.sample(guided(guide), Key::new(seed)).unwrap();
        matches_moments(format!("{guide:?}, {channels}"), &posterior.summary(), &mean, &sd);
        let evidence = model.sample(Exact::default(), Key::new(0)).unwrap().log_evidence.unwrap();
        let Loss { curve, last } = &posterior.losses[0];
        assert!(curve.len() == 100 && (curve[99] - last).abs() < 0.01, "{curve:?}");
        assert!((last + evidence).abs() < 0.01, "{guide:?}: {last} {evidence}");
    }
}

/// With no curvature to start from, each guide has to learn all that its form can hold.
#[test]
fn guides_learn_a_closure_from_a_blind_start() {
    let (target, sd) = stretched(vec![0.3, 0.1, 0.2, 0.05, 0.15]);
    let fit = |guide| {
        let vi = Vi { steps: 6000, start: Start::At(vec![0.5; 5]), ..guided(guide) };
        vi.sample(&target, &Key::new(3).into()).unwrap()
    };
    for guide in [Guide::LowRank(1), Guide::FullRank] {
        matches_moments(format!("{guide:?}"), &fit(guide).summary(), &[0.0; 5], &sd);
    }
    // The best mean-field widths are those with all else held fixed.
    let (plain, narrowing) =
        (fit(Guide::MeanField), ((1.0 + 99.0 / 5.0) * (1.0 - 0.99 / 5.0_f64)).sqrt());
    for (found, sd) in elements(&plain.summary()).iter().zip(&sd) {
        assert!((found.sd - sd / narrowing).abs() < 4.5 * found.mcse_sd, "{found:?}");
    }
    assert!(plain.summary().to_string().contains("understates"));
}

#[test]
fn a_guide_that_cannot_be_trusted_fails_the_verdict() {
    let model = datum(30.0, 1.0).free("level", Prior::normal(0.0, 10.0)).build().unwrap();
    let hasty = Vi { steps: 100, start: Start::Median, ..Vi::default() };
    let unsettled = |problem: &Problem| *problem == Problem::Unsettled { latent: "level".into() };
    assert!(has(&model.sample(hasty.clone(), Key::new(0)).unwrap(), unsettled));
    let point = Vi { guide: Guide::Point, polish: 0, ..hasty };
    let stopped = |problem: &Problem| matches!(problem, Problem::NotStationary { .. });
    assert!(has(&model.sample(point, Key::new(0)).unwrap(), stopped));

    let level = |value: &str| {
        let model = datum(1.0, 0.1).latent("a", Latent::new(Prior::normal(0.1, 1.0)).init(0.9));
        model
            .bind("level", value.parse().unwrap())
            .build()
            .unwrap()
            .sample(Vi::default(), Key::new(0))
            .unwrap()
    };
    assert!(has(&level("a^2"), |problem| *problem == Problem::SeveralPeaks { count: 2 }));
    let uneven =
        datum(1.0, 0.1).latent("a", Prior::normal(3.0, 1.0)).bind("level", var("a").pow(2.0));
    let each = Vi { start: Start::At(vec![-3.0]), ..Ensemble::default().each };
    let both = uneven
        .build()
        .unwrap()
        .sample(Ensemble { each, ..Ensemble::default() }, Key::new(0))
        .unwrap();
    assert!(has(&both, |problem| matches!(problem, Problem::Stragglers { members: 16, .. })));
    assert!(elements(&both.summary())[0].sd.is_nan());
    let cut = level("a + 0*ln(a - 0.8)");
    assert!(has(&cut, |problem| matches!(problem, Problem::GuideOutside { .. })));
    assert!(cut.draws("a").unwrap().values().iter().all(|a| a.is_finite()));
}

#[test]
fn an_ensemble_finds_both_modes_of_the_reference() {
    let case = &reference("engines/evidences")["unequal_modes"];
    let (dim, bounds, modes) =
        (number(&case["dim"]), figures(&case["prior"]), figures(&case["likelihood"]));
    let centres = [modes[1], modes[4]];
    let mixture = move |x: &[Field]| {
        let [a, b] = [&modes[..3], &modes[3..]].map(|mode| {
            ((&x[0] - mode[1]) / mode[2]).square().sum() * -0.5
                + (mode[0].ln() - dim * mode[2].ln())
        });
        Ok((b - &a).softplus() + a)
    };
    let model = datum(0.0, f64::INFINITY)
        .latent("point", Latent::new(Prior::uniform(bounds[0], bounds[1])).shape([1, dim as usize]))
        .factor_with("modes", ["point"], mixture)
        .build()
        .unwrap();
    for polish in [0, 200] {
        let mut ensemble = Ensemble { members: 64, ..Ensemble::default() };
        ensemble.each.polish = polish;
        let posterior = model.sample(ensemble, Key::new(0)).unwrap();
        let found = centres.map(|centre| {
            (0..64).filter(|&i| posterior.draw(i).iter().all(|x| (x - centre).abs() < 1e-3)).count()
        });
        println!("{found:?}");
        assert!(found[0] > 0 && found[1] > 0 && posterior.losses.len() == 64, "{found:?}");
        assert!(polish == 0 || (found[0] + found[1] == 64 && posterior.summary().converged()));
    }
}

#[test]
fn the_weight_of_the_prior_moves_an_ensemble_as_it_should() {
    let model = datum(2.0, 1.0).free("level", Prior::normal(0.0, 1.0)).build().unwrap();
    for prior_weight in [0.0, 0.5, 3.0] {
        let points = Ensemble { prior_weight, members: 3, ..Ensemble::default() };
        let found = model.sample(points.clone(), Key::new(1)).unwrap().draws("level").unwrap();
        let mean = 2.0 / (1.0 + prior_weight);
        close(prior_weight, found.values(), &[mean; 3], 1e-3);
        let each = Vi { start: Start::Prior, ..Vi::default() };
        match model.sample(Ensemble { each, ..points }, Key::new(1)) {
            Ok(mixture) => {
                let sd = (prior_weight / (1.0 + prior_weight)).sqrt();
                matches_moments(prior_weight, &mixture.summary(), &[mean], &[sd]);
                assert_eq!(mixture.shape(), [3, 2000]);
            }
            error => refused(error, &["prior_weight is 0"]),
        }
    }
}

#[test]
fn a_factor_that_cannot_be_compiled_is_still_fitted() {
    let untraceable =
        |x: &[Field]| Ok((&x[0] - 2.0).square() * -0.5 + x[0].to_array()?.at(0, 0) * 0.0);
    let model = datum(1.0, 1.0).free("level", Prior::normal(0.0, 1.0)).factor_with(
        "pull",
        ["level"],
        untraceable,
    );
    let vi = Vi { steps: 300, rate: 0.03, particles: 2, draws: 1000, ..Vi::default() };
    let summary = model.build().unwrap().sample(vi, Key::new(0)).unwrap().summary();
    matches_moments("fallback", &summary, &[1.0], &[3f64.sqrt().recip()]);
    let is_explained = |note: &String| note.contains("op by op") && note.contains("`pull`");
    assert!(summary.notes.iter().any(is_explained), "{summary}");
}

#[test]
fn adam_in_tensor_code_follows_its_definition() {
    let (adam, mut stream) = (Adam::new(0.1).cosine(6), Key::new(0).stream());
    let (mut x, mut moments) = (Field::scalar(1.0), [0.0; 2].map(Field::scalar));
    let (mut want, mut mean, mut square) = (1.0, 0.0, 0.0);
    for step in 0..8 {
        let g = stream.normal();
        (x, moments) = adam.step(&x, &g.into(), moments, &f64::from(step).into());
        (mean, square) = (0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g);
        let rate = 0.1 * (TAU / 4.0 * f64::from(step.min(6)) / 6.0).cos().powi(2);
        let spread = f64::sqrt(square / (1.0 - 0.999f64.powi(step + 1))) + 1e-8;
        want -= rate * mean / (1.0 - 0.9f64.powi(step + 1)) / spread;
        close(step, x.to_array().unwrap().values(), &[want], 1e-12);
    }
}

#[test]
fn training_can_be_watched_and_stopped() {
    let model = datum(5.0, 1.0).free("level", Prior::normal(0.0, 1.0)).build().unwrap();
    let mut seen = Vec::new();
    let watch = |taken, losses: &[Loss]| {
        seen.push((taken, losses.len()));
        if taken < 60 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let posterior = Ensemble::default().watch(&model, &Key::new(0).into(), watch).unwrap();
    assert_eq!(seen, [(20, 16), (40, 16), (60, 16)]);
    assert!(
        posterior.losses.iter().all(|loss| loss.curve.len() == 3 && loss.curve[2] < loss.curve[0])
    );
}

#[test]
fn guides_are_the_same_on_any_threads_and_op_by_op() {
    for guide in [Guide::Point, Guide::MeanField, Guide::LowRank(2), Guide::FullRank] {
        let each = Vi {
            guide,
            steps: 4,
            particles: 3,
            draws: 5,
            polish: 0,
            start: Start::Prior,
            ..Vi::default()
        };
        let ensemble = Ensemble { members: 3, each, ..Ensemble::default() };
        let draws = |execution| {
            arrow(2, execution).0.sample(ensemble.clone(), Key::new(2)).unwrap().draws("b").unwrap()
        };
        let compiled = on_threads(1, || draws(Execution::Compiled));
        assert_eq!(compiled, on_threads(4, || draws(Execution::Compiled)));
        for execution in executions() {
            close(format!("{guide:?}"), draws(execution).values(), compiled.values(), 1e-8);
        }
    }
}

#[test]
fn variational_settings_outside_their_limits_are_refused() {
    let model = arrow(600, Execution::Compiled).0;
    let vi = |vi: Vi| model.sample(vi, Key::new(0));
    refused(vi(guided(Guide::FullRank)), &["1201", "low-rank"]);
    refused(vi(guided(Guide::LowRank(0))), &["rank"]);
    refused(vi(Vi { particles: 0, ..Vi::default() }), &["particles"]);
    refused(vi(Vi { steps: 0, ..Vi::default() }), &["steps"]);
    refused(vi(Vi { rate: f64::NAN, ..Vi::default() }), &["learning rate"]);
    refused(vi(Vi { draws: usize::MAX, ..Vi::default() }), &["8 GiB"]);
    refused(
        model.sample(Ensemble { members: 0, ..Ensemble::default() }, Key::new(0)),
        &["members"],
    );
    let free = datum(1.0, 1.0).latent("a", Latent::unconstrained()).bind("level", var("a"));
    refused(free.build().unwrap().sample(Vi::default(), Key::new(0)), &["`a` has no prior"]);
}

#[test]
fn an_experiment_file_chooses_vi_or_an_ensemble() {
    let sandbox = Sandbox::new();
    let vi = sandbox.fit(&["joint.toml", "--engine", "vi", "--set", "fit.vi.guide=full_rank"]);
    let laplace = sandbox.fit(&["joint.toml", "--engine", "laplace"]);
    assert_eq!(vi["engine"], "vi");
    assert!((number(&vi["losses"][0]["last"]) + number(&laplace["log_evidence"])).abs() < 0.05);
    let plain = sandbox.call(&["run", "joint.toml", "--engine", "vi"]);
    assert!(
        plain.status == 3 && plain.stdout.contains("understates its error"),
        "{}",
        plain.stdout
    );
    for members in 1..4 {
        let count = format!("fit.ensemble.members={members}");
        let fit = sandbox.fit(&["foreground.toml", "--engine", "ensemble", "--set", &count]);
        assert_eq!(list(&fit["losses"]).len(), members);
    }
    sandbox.refuses(&["run", "joint.toml", "--set", "fit.vi.rank=2"], &["low_rank"]);
    sandbox.refuses(&["run", "joint.toml", "--set", "fit.vi.members=2"], &["members"]);
}
