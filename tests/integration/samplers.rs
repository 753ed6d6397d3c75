//! Custom posteriors, custom samplers, and what the samplers without gradients promise beyond the shelf.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rand::RngExt;
use rheplicant::{Array, Field, Key, Lambda, Operator, Pipeline, State, Stream, var};
use rheplicant_infer::*;

use crate::hmc::on_threads;
use crate::shelf::{chains, runoff};
use crate::support::*;

#[expect(dead_code, reason = "its `main` is for the command line")]
#[path = "../../examples/custom_sampler.rs"]
mod example;

fn bits(posterior: &Posterior) -> Vec<u64> {
    let draws = (0..posterior.shape().iter().product()).flat_map(|at| posterior.draw(at));
    draws.chain(&posterior.log_evidence).map(|value| value.to_bits()).collect()
}

fn plan(blocks: impl Into<Vec<Block>>, draws: usize) -> Plan {
    Plan { nuts: Nuts { draws, warmup: Some(300), ..Nuts::default() }, ..Plan::new(blocks) }
}

fn block(latents: &[&str], engine: BlockEngine, steps: usize) -> Block {
    Block { engine: Some(engine), steps: Some(steps), ..Block::new(latents.iter().copied()) }
}

#[test]
fn a_sampler_from_outside_is_run_by_name_and_exported() {
    assert!(include_str!("../../examples/custom_sampler.rs").lines().count() < 60);
    let (mut engines, target) = (Registry::default(), example::thermometer().unwrap());
    engines.register("prior", example::PriorSampler { points: 50_000 }).unwrap();
    let posterior = engines.run("prior", &target, Key::new(1)).unwrap();
    // Four readings of precision 25 and a mean offset of 0.35, under a prior of precision 1.
    matches_moments("by name", &posterior.summary(), &[35.0 / 101.0], &[101f64.powf(-0.5)]);
    let instance = target.sample(example::PriorSampler { points: 50_000 }, Key::new(1)).unwrap();
    assert_eq!(bits(&instance), bits(&posterior));

    let sandbox = Sandbox::new();
    posterior.write_netcdf(sandbox.path("prior.nc")).unwrap();
    let file = rust_hdf5::H5File::open(sandbox.path("prior.nc")).unwrap();
    let read = |path: &str| file.dataset(path).unwrap().read_raw::<f64>().unwrap();
    assert_eq!(read("posterior/offset"), posterior.draws("offset").unwrap().values());
    let weighted = read("weighted/offset").into_iter().zip(read("weighted_stats/weight"));
    assert!((weighted.map(|(x, weight)| x * weight).sum::<f64>() - 35.0 / 101.0).abs() < 0.005);

    refused(engines.run("priour", &target, Key::new(1)), &["did you mean `prior`"]);
    refused(engines.register("nuts", Nuts::default()), &["`nuts`", "new"]);
}

#[test]
fn resampling_takes_each_point_its_share_of_times_in_a_shuffled_order() {
    let (sites, mut stream) = (Site::pack([("row", [1, 1])]), Key::new(1).stream());
    for seed in 0..20 {
        let mut logs: Vec<_> = (0..50).map(|_| 1e4 + 3.0 * stream.normal()).collect();
        (logs[0], logs[49]) = (f64::NAN, f64::NEG_INFINITY);
        let rows = Array::from_fn([50, 1], |row, _| row as f64);
        let posterior =
            Posterior::from_weighted("", &sites, rows, &logs, 1000, Key::new(seed)).unwrap();
        let (draws, weighted) =
            (posterior.draws("row").unwrap(), posterior.weighted.as_ref().unwrap());
        for (row, weight) in weighted.weights.iter().enumerate() {
            let count = draws.values().iter().filter(|&&value| value == row as f64).count();
            assert!((count as f64 - 1000.0 * weight).abs() < 1.0, "{row}: {count} for {weight}");
        }
        assert!(!draws.values().is_sorted() && !posterior.summary().converged());
    }
    let from = |logs: &[f64]| {
        Posterior::from_weighted("", &sites, Array::column([1.0, 2.0]), logs, 10, Key::new(0))
    };
    assert!(
        from(&[0.0]).is_err()
            && from(&[f64::NEG_INFINITY; 2]).is_err()
            && from(&[0.0, f64::INFINITY]).is_err()
    );
}

#[test]
fn pareto_smoothing_recovers_a_known_tail() {
    // The weights `U^-k` have a Pareto tail of shape `k`, whose estimate has an error of about 0.05.
    let mut stream = Key::new(1).stream();
    for k in [0.3, 0.9] {
        let raw: Vec<_> = (0..100_000).map(|_| -k * (1.0 - stream.uniform()).ln()).collect();
        let mut smooth = raw.clone();
        assert!((diagnostics::pareto_smooth(&mut smooth) - k).abs() < 0.2);
        let changed: Vec<_> =
            raw.iter().zip(&smooth).filter(|(raw, smooth)| raw != smooth).collect();
        assert!((940..=949).contains(&changed.len()), "{}", changed.len());
        let shift = changed.iter().map(|(raw, smooth)| (*raw - *smooth).abs()).sum::<f64>() / 949.0;
        assert!(shift < 0.1 * k, "{shift}");
    }
}

#[test]
fn a_missing_capability_is_refused_before_any_call() {
    let known = runoff(false);
    let engines = Registry::default();
    for name in ["nuts", "hmc", "laplace", "vi", "ensemble"] {
        refused(
            engines.run(name, &known.target, Key::new(0)),
            &[name, "needs a gradient", "`de_mczs`"],
        );
    }
    refused(engines.run("exact", &known.target, Key::new(0)), &["model of a twin", "`de_mczs`"]);
    let gradient = plan([block(&["a", "b", "sigma"], BlockEngine::Gradient, 1)], 10);
    refused(known.target.sample(gradient, Key::new(0)), &["needs a gradient"]);
    let able = engines.accepting(&known.target);
    assert!(Moves::ALL.iter().all(|moves| able.contains(&moves.name())) && able.contains(&"map"));
    assert_eq!(known.target.calls(), Calls::default());

    let declared =
        |prior: Prior| Custom::builder().latent("a", prior).log_likelihood(|x| -x[0] * x[0]);
    let flat = declared(Prior::flat(0.0, f64::INFINITY)).build().unwrap();
    let from_prior = Importance { proposal: Proposal::Prior, ..Importance::default() };
    refused(flat.sample(from_prior, Key::new(0)), &["proper prior", "`a`"]);
    assert_eq!(flat.sample(Importance::default(), Key::new(0)).unwrap().log_evidence, None);
    refused(declared(Prior::normal(var("x"), 1.0)).build(), &["`a`", "earlier latent `x`"]);
    refused(
        declared(Prior::normal(0.0, 1.0)).latent("b", Latent::unconstrained()).build(),
        &["`b` has no prior"],
    );
    refused(
        Custom::builder().latent("a", Prior::normal(0.0, 1.0)).build(),
        &["likelihood is missing"],
    );
    refused(Custom::builder().log_likelihood(|_| 0.0).build(), &["no latents"]);
}

#[test]
fn calls_and_nans_are_counted_and_stay_inside_the_support() {
    let [calls, nans] = [0, 0].map(AtomicU64::new);
    // The likelihood presses against the bounds, where rounding soon puts a value on them.
    let declared = |second: Prior| {
        let custom = Custom::builder().latent("a", Prior::uniform(1.0, 2.0)).latent("b", second);
        custom.log_likelihood(|x| {
            assert!(1.0 < x[0] && x[0] < 2.0 && 0.0 < x[1] && x[1] < 1.0, "{x:?}");
            calls.fetch_add(1, Relaxed);
            nans.fetch_add(u64::from(x[1] < 0.01), Relaxed);
            if x[1] < 0.01 { f64::NAN } else { -(x[0] - 1.0).ln() }
        })
    };
    for second in [Prior::beta(1.0, 0.02), Prior::uniform(0.0, 2.0 - var("a"))] {
        let (custom, before) =
            (declared(second).build().unwrap(), [&calls, &nans].map(|count| count.load(Relaxed)));
        let posterior =
            custom.sample(Metropolis { start: Start::Prior, ..Metropolis::default() }, Key::new(1));
        let (points, nans) = (calls.load(Relaxed) - before[0], nans.load(Relaxed) - before[1]);
        assert!(nans > 0 && custom.calls() == Calls { points, nans });
        let posterior = posterior.unwrap();
        assert!(
            posterior.notes.concat().contains(&format!("{points} points. At {nans} it was NaN"))
        );
        assert!(posterior.draws("b").unwrap().values().iter().all(|&b| b >= 0.01));
    }
}

#[test]
fn a_likelihood_that_is_nowhere_finite_ends_in_an_error_that_names_the_point() {
    let custom =
        Custom::builder().latent("gain", Prior::uniform(1.0, 3.0)).log_likelihood(|_| f64::NAN);
    let (custom, engines) = (custom.build().unwrap(), Registry::default());
    for name in ["auto", "metropolis", "de_mcz", "importance", "map"] {
        refused(engines.run(name, &custom, Key::new(0)), &["gain = 2", "log-likelihood is NaN"]);
    }
    let declared = Metropolis { start: Start::Declared, ..Metropolis::new(Moves::Adaptive) };
    refused(custom.sample(declared, Key::new(0)), &["gain = 2"]);
}

#[test]
fn adaptation_survives_a_chain_that_cannot_move_and_finds_unknown_scales() {
    let declared =
        || Custom::builder().latent("x", Latent::new(Prior::normal(0.0, 1.0)).shape([1, 2]));
    let needle = declared().log_likelihood(|x| if x == [0.0; 2] { 0.0 } else { f64::NEG_INFINITY });
    let alone =
        Metropolis { chains: 1, start: Start::Declared, ..Metropolis::new(Moves::Adaptive) };
    let problems = needle.build().unwrap().sample(alone, Key::new(0)).unwrap().summary().problems;
    assert!(problems.iter().any(|problem| matches!(problem, Problem::Frozen { .. })));

    // A ridge that is a thousand times thinner than it is long, and far narrower than the prior.
    let ridge = declared().log_likelihood(|x| {
        -0.5 * ((x[0] + x[1]) / 1e-2).powi(2) - 0.5 * ((x[0] - x[1]) / 1e-5).powi(2)
    });
    let ridge = ridge.build().unwrap();
    let blind = Metropolis { start: Start::Declared, warmup: 20_000, ..chains(Moves::Adaptive, 2) };
    for engine in Moves::ALL.map(|moves| chains(moves, 2)).into_iter().chain([blind]) {
        let summary = ridge.sample(engine.clone(), Key::new(1)).unwrap().summary();
        matches_moments(format!("{engine:?}"), &summary, &[0.0; 2], &[5e-3; 2]);
    }
}

#[test]
fn a_random_walk_takes_the_steps_that_it_is_given() {
    // For a Gaussian and steps `s` times as wide, the acceptance is `(2 / pi) atan(2 / s)`.
    let custom = Custom::builder()
        .latent("x", Prior::uniform(0.0, 1e4))
        .log_likelihood(|x| -0.5 * (x[0] - 700.0).powi(2));
    let custom = custom.build().unwrap();
    for (covariance, width) in [(None, 2.38), (Some(Array::scalar(0.25)), 0.5)] {
        let walk = Metropolis { covariance, ..Metropolis::new(Moves::RandomWalk) };
        let posterior = custom.sample(walk, Key::new(1)).unwrap();
        let rate = posterior.statistic("acceptance_rate").unwrap().iter().sum::<f64>() / 20_000.0;
        assert!(
            (rate - std::f64::consts::FRAC_2_PI * f64::atan(2.0 / width)).abs() < 0.015,
            "{rate}"
        );
    }
}

#[test]
fn a_batched_likelihood_gives_the_same_runs() {
    let (largest, each) =
        (AtomicUsize::new(0), |x: &[f64]| -8.0 * (x[0] - x[1]).powi(2) - x[1].powi(4));
    let declared = || {
        Custom::builder().latent("a", Prior::cauchy(0.0, 1.0)).latent("b", Prior::gamma(2.0, 2.0))
    };
    let batched = declared().batched(|points, out| {
        largest.fetch_max(out.len(), Relaxed);
        out.iter_mut().zip(points.chunks(2)).for_each(|(out, x)| *out = each(x));
    });
    let targets = [batched.build().unwrap(), declared().log_likelihood(each).build().unwrap()];
    for (name, batch) in [("map", 20), ("de_mczs", 20), ("importance", 4096)] {
        let [first, second] = targets
            .each_ref()
            .map(|target| Registry::default().run(name, target, Key::new(1)).unwrap());
        assert!(bits(&first) == bits(&second) && largest.load(Relaxed) == batch, "{name}");
    }
}

/// An engine of each kind, and a plan with a block of each.
fn short_runs() -> Vec<Box<dyn Engine + Sync>> {
    let blocks = [
        block(&["a"], BlockEngine::Metropolis(Moves::DeMczs), 2),
        block(&["b"], BlockEngine::Gradient, 1),
        block(&["sigma"], BlockEngine::Importance, 2),
    ];
    let short =
        |moves| Box::new(Metropolis { draws: 1000, warmup: 1000, ..Metropolis::new(moves) }) as _;
    let others: [Box<dyn Engine + Sync>; 3] = [
        Box::new(Importance { points: 30_000, ..Importance::default() }),
        Box::new(Map::evolving()),
        Box::new(plan(blocks, 300)),
    ];
    Moves::ALL.map(short).into_iter().chain(others).collect()
}

#[test]
fn runs_without_gradients_are_the_same_on_any_threads_and_after_an_interruption() {
    let (custom, twin) = (runoff(true).target, crate::hmc::runoff().build().unwrap());
    let (arrow, _) = crate::hmc::arrow(3, rheplicant::Execution::Compiled);
    let conjugate = plan(
        [Block::new(["a", "b"]), block(&["c"], BlockEngine::Metropolis(Moves::Adaptive), 2)],
        300,
    );
    let engines = short_runs();
    let cases =
        engines.iter().flat_map(|engine| [(&**engine, &custom as &dyn Target), (&**engine, &twin)]);
    for (engine, target) in cases.chain([(&conjugate as _, &arrow as _)]) {
        // Counts the chances to stop, and takes all from the one numbered `limit`.
        let stopping = |limit: usize| {
            let asked = std::sync::Arc::new(AtomicUsize::new(0));
            let counter = asked.clone();
            (
                Driver::from(Key::new(1)).with_stop(move || counter.fetch_add(1, Relaxed) >= limit),
                asked,
            )
        };
        let (driver, asked) = stopping(usize::MAX);
        let whole = on_threads(1, || engine.fit(target, &driver)).unwrap();
        assert!(
            bits(&whole)
                == bits(&on_threads(4, || engine.fit(target, &Key::new(1).into())).unwrap())
        );

        let (sandbox, asked) = (Sandbox::new(), asked.load(Relaxed));
        let saving = |driver: Driver| {
            let folder = Checkpoints::open(sandbox.path("saved"), target, &0, Key::new(1));
            on_threads(1, || engine.fit(target, &driver.with_checkpoints(folder.unwrap())))
        };
        let late = if whole.engine == "importance" { asked - 4 } else { asked * 5 / 8 };
        assert_eq!(saving(stopping(late).0).err(), Some(Error::Stopped), "{}", whole.engine);
        assert!(bits(&whole) == bits(&saving(Key::new(1).into()).unwrap()), "{}", whole.engine);
    }
}

#[test]
fn each_engine_updates_a_block_of_the_runoff_reference() {
    let known = runoff(true);
    for engine in
        Moves::ALL.map(BlockEngine::Metropolis).into_iter().chain([BlockEngine::Importance])
    {
        let blocks = [block(&["b", "a"], engine, 10), block(&["sigma"], BlockEngine::Gradient, 2)];
        let notes = known.passes(plan(blocks.clone(), 2000), 1).notes.concat();
        assert!(
            notes.contains(&format!("Block `b`, `a`: {}, acceptance 0.", engine.name())),
            "{notes}"
        );
    }
    let (blind, derived) =
        (runoff(false), plan([Block::new(["a", "b"]), Block::new(["sigma"])], 1500));
    assert_eq!(
        derived.engines(&blind.target).unwrap(),
        [BlockEngine::Metropolis(Moves::DeMczs); 2]
    );
    blind.passes(derived.clone(), 2);
    let peak = derived.estimate(&blind.target, Key::new(3)).unwrap();
    close("peak", peak.draw(0), &numbers(&reference("engines/runoff")["mode"]["point"]), 1e-6);
}

#[test]
fn gibbs_matches_the_reference_with_the_chains_own_generator() {
    let case = &reference("engines/runoff")["gibbs_case"];
    let x = numbers(&case["x"]);
    let (low, high) =
        x.iter().fold((f64::MIN, f64::MAX), |(low, high), x| (low.max(x - 1.0), high.min(x + 1.0)));
    let each = move |mu: &[f64]| {
        x.iter().map(|&x| Distribution::uniform(mu[0] - 1.0, mu[0] + 1.0).log_density(x)).sum()
    };
    let custom = Custom::builder()
        .latent("mu", Prior::uniform(0.0, 10.0))
        .log_likelihood(each)
        .build()
        .unwrap();
    let run = |block: Block| custom.sample(plan([block], 2500), Key::new(1));
    let gibbs = |draw: fn(&[f64], &mut Stream) -> Vec<f64>| run(Block::new(["mu"]).gibbs(draw));
    let conditional = Block::new(["mu"])
        .gibbs(move |_, stream| vec![Distribution::uniform(low, high).draw(stream)]);
    let posterior = on_threads(1, || run(conditional.clone())).unwrap();
    assert_eq!(bits(&posterior), bits(&on_threads(4, || run(conditional.clone())).unwrap()));
    let (summary, draws) = (posterior.summary(), posterior.draws("mu").unwrap());
    let s = summary.latents["mu"][0];
    assert!(
        draws.values().len() == 10_000 && draws.values().iter().all(|mu| (low..=high).contains(mu))
    );
    assert!(
        (s.mean - number(&case["mean"])).abs() < 0.02
            && (s.sd / number(&case["sd"]) - 1.0).abs() < 0.02
    );
    assert!(
        summary.converged()
            && summary.engine == "gibbs"
            && summary.to_string().contains("not applicable")
    );

    let tenths = gibbs(|_, stream| vec![f64::from(stream.random_range(49..52)) / 10.0]).unwrap();
    assert_eq!(
        elements(&tenths.summary())[0].quantiles.map(|q| (q * 10.0).round()),
        [49.0, 50.0, 51.0]
    );
    refused(gibbs(|_, _| vec![5.0, 5.0]), &["`mu`", "values from the closure is 2"]);
    refused(gibbs(|_, _| vec![11.0]), &["`mu`", "inside the prior"]);
    refused(gibbs(|_, _| vec![9.0]), &["`mu`", "posterior is above zero"]);
    refused(
        run(Block { engine: Some(BlockEngine::Gibbs), ..Block::new(["mu"]) }),
        &["closure", "missing"],
    );

    // A proposal that scales the value is not symmetric, and needs its ratio.
    let scaling = Block::new(["mu"]).hastings(|mu, stream| {
        let log = 0.3 * stream.normal();
        (vec![mu[0] * log.exp()], log)
    });
    let summary = custom.sample(plan([scaling], 30_000), Key::new(2)).unwrap().summary();
    matches_moments("Hastings", &summary, &[number(&case["mean"])], &[number(&case["sd"])]);
}

#[test]
fn a_closure_works_beside_an_exact_block_and_under_other_priors() {
    // A level with an unknown noise variance, and a prior whose width is that of the noise.
    let (data, [shape, scale]) = ([2.9, 3.4, 2.6, 3.3, 2.2, 3.8], [4.0, 2.0]);
    let noise = rheplicant::Expr::call("sqrt", [var("variance")]);
    let model = Model::builder(Level::new(0.0), &State::new(&grid(1, 6)))
        .observe(data.into(), NoiseModel::inferred(noise.clone()))
        .latent("variance", Prior::inverse_gamma(shape, scale))
        .free("level", Prior::normal(0.0, noise));
    let variance = Block::new(["variance"]).gibbs(move |all, stream| {
        let squares = data.iter().fold(all[1] * all[1], |sum, y| sum + (y - all[1]).powi(2));
        vec![Distribution::inverse_gamma(shape + 3.5, scale + squares / 2.0).draw(stream)]
    });
    let posterior = model
        .build()
        .unwrap()
        .sample(plan([variance, Block::new(["level"])], 1500), Key::new(1))
        .unwrap();
    let (sum, squares) = (data.iter().sum::<f64>(), data.iter().map(|y| y * y).sum::<f64>());
    let mean = (scale + (squares - sum * sum / 7.0) / 2.0) / (shape + 2.0);
    let sd = [mean / (shape + 1.0).sqrt(), (mean / 7.0).sqrt()];
    matches_moments("normal and inverse gamma", &posterior.summary(), &[mean, sum / 7.0], &sd);
    assert!(posterior.notes.concat().contains("conjugate, acceptance 1.00"));

    // With no data, shares that a closure draws must leave their concentration at its prior.
    let custom = Custom::builder().latent("k", Prior::uniform(0.5, 3.0)).log_likelihood(|_| 0.0);
    let custom = custom
        .latent("shares", Latent::new(Prior::dirichlet(var("k"))).shape([1, 2]))
        .build()
        .unwrap();
    let shares = Block::new(["shares"])
        .gibbs(|all, stream| Dirichlet::new([all[0]; 2]).unwrap().draw(stream));
    let posterior = custom
        .sample(plan([Block { steps: Some(3), ..Block::new(["k"]) }, shares], 5000), Key::new(1));
    let share = (0.25 * 3.5f64.ln() / 5.0).sqrt();
    matches_moments(
        "shares",
        &posterior.unwrap().summary(),
        &[1.75, 0.5, 0.5],
        &[2.5 / 12f64.sqrt(), share, share],
    );
}

#[test]
fn a_twin_with_no_derivative_is_fitted_from_its_values() {
    // The twin rounds its level to tenths, so the posterior is a staircase with a gradient of zero.
    let round = Lambda::on_data(|level: &Field| level.map(|x| (x * 10.0).round() * 0.1));
    let twin = Pipeline::new([Level::new(0.0).erase(), round.erase()]).unwrap();
    let model = Model::builder(twin, &State::new(&grid(1, 1)))
        .observe(3.0.into(), NoiseModel::homoscedastic(0.3));
    let model = model
        .free("level.level", Latent::new(Prior::uniform(-50.0, 50.0)).regularised())
        .build()
        .unwrap();
    let start = Start::Map(Map::evolving());
    for moves in Moves::ALL {
        let posterior = model
            .sample(Metropolis { start: start.clone(), ..Metropolis::new(moves) }, Key::new(1));
        matches_moments(
            moves.name(),
            &posterior.unwrap().summary(),
            &[3.0],
            &[(0.09f64 + 0.01 / 12.0).sqrt()],
        );
    }
}

#[test]
fn evolution_converges_only_at_a_peak_and_finds_the_highest() {
    let declared =
        || Custom::builder().latent("x", Latent::new(Prior::uniform(-5.12, 5.12)).shape([1, 3]));
    let rastrigin = |x: &[f64]| {
        x.iter().map(|x| 10.0 * (std::f64::consts::TAU * (x - 1.0)).cos() - (x - 1.0).powi(2)).sum()
    };
    let valley = |x: &[f64]| {
        x.windows(2).map(|x| -100.0 * (x[1] - x[0] * x[0]).powi(2) - (1.0 - x[0]).powi(2)).sum()
    };
    for custom in [declared().log_likelihood(rastrigin), declared().log_likelihood(valley)] {
        let custom = custom.build().unwrap();
        let peak = custom.sample(Map::default(), Key::new(1)).unwrap();
        assert!(peak.summary().converged(), "{}", peak.summary());
        close("peak", peak.draw(0), &[1.0; 3], 1e-4);
        let evolution = Evolution { generations: 5, ..Evolution::default() };
        let problems = custom
            .sample(Map { evolution, ..Map::default() }, Key::new(1))
            .unwrap()
            .summary()
            .problems;
        assert!(problems.iter().any(|problem| matches!(problem, Problem::NotStationary { .. })));
    }
}

#[test]
fn a_dense_metric_is_a_gaussians_covariance_after_a_few_draws() {
    let (dim, mut stream) = (6, Key::new(1).stream());
    let covariance = Array::from_fn([dim; 2], |i, j| {
        0.9f64.powi(i.abs_diff(j) as i32) * ((1 + i) * (1 + j)) as f64
    });
    let gaussian = MultivariateNormal::new(vec![0.0; dim], &covariance).unwrap();
    // Any points will do, and distant ones make the regulariser negligible.
    let points = Array::from_fn([dim + 2, dim], |_, _| 1e4 * stream.normal());
    let gradients = points.values().chunks(dim).flat_map(|x| gaussian.gradient(x)).collect();
    let found = diagnostics::dense_metric(&points, &Array::new(points.shape(), gradients).unwrap());
    close("covariance", found.unwrap().values(), covariance.values(), 1e-6);
}

#[test]
fn sampler_settings_outside_their_limits_are_refused() {
    let (target, de) = (runoff(false).target, Metropolis::default);
    let walk = |covariance| Metropolis {
        covariance: Some(covariance),
        ..Metropolis::new(Moves::RandomWalk)
    };
    for (engine, part) in [
        (Metropolis { chains: 2, ..de() }, "at least 3"),
        (Metropolis { thin: 0, ..de() }, "thin"),
        (Metropolis { draws: usize::MAX, ..de() }, "8 GiB"),
        (Metropolis { warmup: usize::MAX, ..de() }, "warmup"),
        (Metropolis { thin: 100_000, ..de() }, "archive"),
        (Metropolis { covariance: Some(1.0.into()), ..de() }, "left out for `de_mczs`"),
        (walk(1.0.into()), "3 x 3"),
        (walk(Array::full([3, 3], 1.0)), "positive definite"),
    ] {
        refused(engine.check(&target), &[part]);
    }
    refused(Importance { points: usize::MAX, ..Importance::default() }.check(&target), &["points"]);
    let around = Proposal::Around { mean: vec![0.0], covariance: 1.0.into() };
    refused(
        Importance { proposal: around, ..Importance::default() }.check(&target),
        &["3 unknowns"],
    );
    for (evolution, part) in [
        (Evolution { population: Some(2), ..Evolution::default() }, "population"),
        (Evolution { crossover: f64::NAN, ..Evolution::default() }, "crossover"),
    ] {
        refused(Map { evolution: evolution.clone(), ..Map::default() }.check(&target), &[part]);
        refused(
            Metropolis { start: Start::Map(Map { evolution, ..Map::default() }), ..de() }
                .fit(&target, &Key::new(0).into()),
            &[part],
        );
    }
}

#[test]
fn an_experiment_file_chooses_each_engine_without_gradients() {
    let sandbox = Sandbox::new();
    let nuts = sandbox.fit(&["foreground.toml"]);
    let beta = |fit: &serde_json::Value, key: &str| number(&fit["latents"]["fg_beta"][key]);
    let blocks =
        "fit.blocks=[{ latents = ['fg_log_amp', 'fg_beta'], engine = 'de_mczs', steps = 10 }]";
    let engines = Moves::ALL.map(Moves::name).into_iter().chain([
        "importance",
        "differential_evolution",
        "plan",
    ]);
    for engine in engines {
        let fit = sandbox.fit(&[
            "foreground.toml",
            "--engine",
            engine,
            "--set",
            blocks,
            "--set",
            "fit.importance.points=9000",
        ]);
        assert_eq!(text(&fit["engine"]), engine);
        let own = fit["latents"]["fg_beta"]["mcse_mean"].as_f64().unwrap_or(0.0);
        assert!(
            (beta(&fit, "mean") - beta(&nuts, "mean")).abs()
                < 4.5 * beta(&nuts, "mcse_mean").hypot(own),
            "{engine}"
        );
    }
    for (setting, part) in [
        ("fit.chains=2", "at least 3"),
        ("fit.importance.proposal=priour", "did you mean `prior`"),
        ("fit.metropolis.covariance=[[1, 0], [0]]", "rows of one length"),
        ("fit.map.generation=3", "did you mean `generations`"),
    ] {
        sandbox
            .refuses(&["run", "foreground.toml", "--engine", "de_mcz", "--set", setting], &[part]);
    }
}

#[test]
fn an_experiment_file_takes_every_kind_of_prior_and_counts() {
    let sandbox = Sandbox::new();
    let extra = r#"
        [latents.rate]
        prior = "gamma(2, 1)"
        [latents.shares]
        prior = "dirichlet(1, 3)"
        [latents.sorted]
        prior = "ordered(uniform(0, 3))"
        size = 2
        [latents.pair]
        prior = { mean = [1, -1], covariance = [[1, 0.5], [0.5, 4]] }
        [fit.factors]
        events = { values = [3, 7, 4, 6], distribution = "poisson(rate)" }
        idle = "0 * (shares[0] + sorted[0] + pair[0])"
    "#;
    sandbox.write("priors.toml", sandbox.read("foreground.toml") + extra);
    let fit = sandbox.fit(&["priors.toml"]);
    for (name, want) in [
        ("rate", &[4.4][..]),
        ("shares", &[0.25, 0.75]),
        ("sorted", &[1.0, 2.0]),
        ("pair", &[1.0, -1.0]),
    ] {
        let [mean, error] = ["mean", "mcse_mean"].map(|key| numbers(&fit["latents"][name][key]));
        assert!(
            (0..want.len()).all(|at| (mean[at] - want[at]).abs() < 4.5 * error[at]),
            "{name}: {mean:?}"
        );
    }
    for (setting, parts) in [
        ("latents.fg_beta.prior='student_t(3 K, 2, 1)'", ["fg_beta.prior", "plain number"]),
        (
            "latents.fg_beta.prior='truncated_normal(2, 1, 0, 5 K)'",
            ["fg_beta.prior", "leave the unit out"],
        ),
        ("latents.pair.prior.covariance=[[1, 3], [3, 4]]", ["covariance", "positive definite"]),
        ("fit.factors.events.values=[1.5]", ["events", "whole number"]),
    ] {
        sandbox.refuses(&["check", "priors.toml", "--set", setting], &parts);
    }
}
