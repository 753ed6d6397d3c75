//! Gaussian processes as the priors of latents, in the library and in experiment files.

use rheplicant::{Array, Axis, Field, Grid, Key, Mask, State, linspace, var};
use rheplicant_gp::{GpPrior, Kernel, Points, Regression, bare_model};
use rheplicant_infer::{
    Auto, Cg, Laplace, Model, ModelBuilder, NoiseModel, Nuts, Prior, Statistics, Target, Values,
};

use crate::gp::{log_normal, values};
use crate::support::*;

const SIGMA: f64 = 0.05;

#[track_caller]
fn same_mean(name: &str, found: &Statistics, want: &Statistics) {
    assert!((found.mean - want.mean).abs() < 4.5 * found.mcse_mean.hypot(want.mcse_mean), "{name}");
}

fn is_gap(channel: usize) -> bool {
    (9..14).contains(&channel)
}

/// A spectrum of 24 channels with a gap, and a regression of the rest on `kernel`.
fn spectrum(kernel: &Kernel) -> (Grid, ModelBuilder, Regression) {
    let (grid, mut stream) = (grid(1, 24), Key::new(7).stream());
    let noisy = |freq: &f64| 3.0 + (freq / 3e6).sin() + SIGMA * stream.normal();
    let data: Vec<_> = grid.freq().iter().map(noisy).collect();
    let kept = |all: &[f64]| (0..24).filter(|&i| !is_gap(i)).map(|i| all[i]).collect::<Vec<_>>();
    let points = Points::line(kept(grid.freq())).unwrap();
    let gp = Regression::new(kernel.clone(), points, kept(&data), SIGMA).unwrap().mean(3.0);
    let noise = NoiseModel::homoscedastic(SIGMA).flagged(Mask::from_fn([1, 24], |_, i| is_gap(i)));
    let builder = Model::builder(Level::new(Field::per_channel([0.0; 24])), &State::new(&grid));
    (grid, builder.observe(Array::row(data), noise), gp)
}

#[test]
fn a_linear_latent_is_solved_exactly() {
    for (text, notes) in [("2 * matern32(6 MHz)", 0), ("2 * rbf(9 MHz)", 1)] {
        let (kernel, none) = (text.parse().unwrap(), Values::new());
        let (grid, builder, gp) = spectrum(&kernel);
        let prior = GpPrior::along(Axis::Freq, kernel, &grid).mean(3.0);
        let model = builder.free("level", prior).build().unwrap();
        let posterior = model.sample(Auto::default(), Key::new(1)).unwrap();
        let (found, all) = (elements(&posterior.summary()), Points::line(grid.freq()).unwrap());
        let want = gp.predict(&all, &none).unwrap();
        assert_eq!(posterior.engine, "exact");
        assert_eq!(posterior.notes.iter().filter(|note| note.contains("jitter")).count(), notes);
        close(text, &found.iter().map(|s| s.mean).collect::<Vec<_>>(), &want.mean, 1e-6);
        close(text, &found.iter().map(|s| s.sd * s.sd).collect::<Vec<_>>(), &want.variance, 1e-6);
        let evidence = gp.evidence(&none).unwrap().log_evidence;
        close(text, &[posterior.log_evidence.unwrap()], &[evidence], 1e-6);
        let solved = model.linear_block(&["level"]).unwrap().solve(&none, &Cg::default()).unwrap();
        let want = gp.condition(&none).unwrap().covariance(&all).unwrap();
        close(text, solved.covariance().unwrap().unwrap().values(), want.values(), 1e-6);
        let forecast = model.fisher(&none).unwrap().with_priors().unwrap().covariance().unwrap();
        close(text, forecast.matrix().values(), want.values(), 1e-6);
    }
}

#[test]
fn a_waterfall_has_the_product_of_two_kernels() {
    let grid = Grid::new([0.0, 1.0, 3.0], linspace(1.0, 4.0, 4)).unwrap();
    let kernels = (var("v") * Kernel::matern12(var("tau")), Kernel::matern12(var("len")));
    let prior = GpPrior::waterfall(kernels.0, kernels.1, &grid).mean(var("t")).scale(var("freq"));
    let field = Array::from_fn([3, 4], |t, n| (3.0 * t as f64 + n as f64).sin());
    let mut at = values([("v", 1.5), ("tau", 2.0), ("len", 3.0)]);
    let build = |execution| {
        let builder =
            Model::builder(Level::new(Field::per_cell(field.clone())), &State::new(&grid))
                .observe(field.map(f64::cos), NoiseModel::homoscedastic(0.5))
                .execution(execution);
        let add = |builder: ModelBuilder, name| builder.latent(name, Prior::log_normal(0.0, 1.0));
        ["v", "tau", "len"]
            .into_iter()
            .fold(builder, add)
            .free("level", prior.clone())
            .build()
            .unwrap()
    };
    at.insert("level".into(), field.clone());
    let (t, f) = (|i: usize| grid.time()[i / 4], |i: usize| grid.freq()[i % 4]);
    let residual: Vec<_> = (0..12).map(|i| field.values()[i] - t(i)).collect();
    let want = log_normal(&residual, |i, j| {
        1.5 * f(i) * f(j) * (-(t(i) - t(j)).abs() / 2.0 - (f(i) - f(j)).abs() / 3.0).exp()
    });
    for execution in executions().into_iter().take(2) {
        let model = build(execution);
        close("density", &[model.trace(&at).unwrap()["level"].log_density], &[want], 1e-8);
        let (point, mut gradient) = (model.to_standard(&at).unwrap(), [0.0; 15]);
        close(
            "round trip",
            model.to_physical(&point).unwrap()["level"].values(),
            field.values(),
            1e-12,
        );
        let mut evaluator = model.evaluator().unwrap();
        evaluator.evaluate(&point, &mut gradient).unwrap();
        let difference = |i: usize| {
            let [ahead, behind] = [1e-6, -1e-6].map(|step| {
                let moved: Vec<_> = (0..15).map(|j| point[j] + step * f64::from(i == j)).collect();
                evaluator.value(&moved).unwrap()
            });
            (ahead - behind) / 2e-6
        };
        close("gradient", &gradient, &(0..15).map(difference).collect::<Vec<_>>(), 1e-7);
        let by_tau = |tau: f64| {
            let mut moved = at.clone();
            moved["tau"] = tau.into();
            model.density(&moved).unwrap()
        };
        let want = (by_tau(2.0 + 1e-6).log_posterior - by_tau(2.0 - 1e-6).log_posterior) / 2e-6;
        close("physical gradient", by_tau(2.0).gradient["tau"].values(), &[want], 1e-6);
    }
}

#[test]
fn latent_hyperparameters_in_a_twin_agree_with_the_evidence() {
    let kernel: Kernel = "sd^2 * matern52(length)".parse().unwrap();
    let (grid, builder, gp) = spectrum(&kernel);
    let hyper = |builder: ModelBuilder| {
        builder
            .latent("sd", Prior::log_normal(0.0, 0.5))
            .latent("length", Prior::log_normal(8e6f64.ln(), 0.5))
    };
    let prior = GpPrior::along(Axis::Freq, kernel, &grid).mean(3.0);
    let twin = hyper(builder).free("level", prior).build().unwrap();
    let found = twin.sample(Auto::default(), Key::new(1)).unwrap().summary();
    assert!(found.converged() && found.engine == "collapsed_nuts", "{found}");

    let alone = hyper(gp.model()).build().unwrap().sample(Nuts::default(), Key::new(2)).unwrap();
    for (name, want) in &alone.summary().latents {
        let (found, want) = (found.latents[name][0], want[0]);
        same_mean(name, &found, &want);
    }
    let pooled = gp.predict_pooled(&Points::line(grid.freq()).unwrap(), &alone, 400).unwrap();
    for (i, found) in found.latents["level"].iter().enumerate() {
        let sd = pooled.variance[i].sqrt();
        assert!(
            (found.mean - pooled.mean[i]).abs() < 0.12 * sd && (found.sd / sd - 1.0).abs() < 0.1,
            "{i}"
        );
    }
}

#[test]
fn counts_go_through_nuts_or_laplace() {
    let (counts, rho) = ([30.0, 55.0], (-0.5f64).exp());
    let prior =
        GpPrior::new(0.25 * Kernel::matern12(2.0), Points::line([0.0, 1.0]).unwrap()).mean(3.5);
    let poisson = var("f") * Array::row(counts) - var("f").exp();
    let model = bare_model().latent("f", prior).factor("counts", poisson).build().unwrap();
    let mut sums = [[0.0; 2]; 3];
    for cell in 0..200 * 200 {
        let [a, b] = [cell / 200, cell % 200].map(|i| (f64::from(i) - 100.0) / 50.0);
        let data: f64 =
            [a, b].iter().zip(counts).map(|(d, n)| n * (3.5 + d) - (3.5 + d).exp()).sum();
        let weight = (data - 2.0 * (a * a - 2.0 * rho * a * b + b * b) / (1.0 - rho * rho)).exp();
        for (power, sums) in (0..).zip(&mut sums) {
            sums.iter_mut().zip([a, b]).for_each(|(sum, d)| *sum += weight * (3.5 + d).powi(power));
        }
    }
    let mean = sums[1].map(|sum| sum / sums[0][0]);
    let sd = [0, 1].map(|i| (sums[2][i] / sums[0][0] - mean[i].powi(2)).sqrt());
    matches_moments(
        "nuts",
        &model.sample(Auto::default(), Key::new(1)).unwrap().summary(),
        &mean,
        &sd,
    );
    let laplace = model.sample(Laplace::default(), Key::new(1)).unwrap();
    let laplace = elements(&laplace.summary());
    assert!((0..2).all(|i| (laplace[i].mean - mean[i]).abs() < 0.15 * sd[i]), "{laplace:?}");
}

#[test]
fn the_smooth_receiver_fills_its_gaps_with_bands_that_cover() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.call(&["new", "mine", "--from", "smooth_receiver"]).status, 0);
    let summary = sandbox.fit(&["mine.toml"]);
    assert_eq!(summary["engine"], "exact");
    let spans = [63.0..=64.0, 70.0..=72.5, 79.0..=80.5];
    let freq = linspace(60.0, 85.0, 256);
    let gaps: Vec<_> =
        (0..256).filter(|&i| spans.iter().any(|span| span.contains(&freq[i]))).collect();
    assert_eq!(gaps.len(), 256usize.div_ceil(5));
    let mut covered = 0;
    for name in WAVES {
        let [low, high, truth] =
            ["q05", "q95", "truth"].map(|key| numbers(&summary["latents"][name][key]));
        covered += gaps.iter().filter(|&&i| (low[i]..high[i]).contains(&truth[i])).count();
        assert!(gaps.iter().all(|&i| high[i] - low[i] < 5.0), "{name} is not pinned down");
    }
    // The twelve gaps are about as many independent trials.
    assert!(covered as f64 > 0.7 * 4.0 * gaps.len() as f64, "{covered}");
}

#[test]
fn experiment_files_take_latent_hyperparameters_and_a_nonlinear_binding() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "drift.toml",
        r#"
        grid = { time = { step = "10 s", count = 12 }, freq = { from = "60 MHz", to = "80 MHz", count = 2 } }
        twin = { foregrounds = { amplitude = 100, spectral_index = 2, ref_freq = "70 MHz" }, gain = "exp(0.05*sin(t/30))", noise.sigma = 5 }
        data.flags.time = [["40 s", "50 s"]]
        fit.without = ["noise"]
        [latents]
        tau = { prior = "log_normal(ln(50 s), 0.3)" }
        drift = { size = "time", bind.gain.gain = "exp(drift)", prior = { kind = "gp", kernel = "0.05^2 * matern32(tau)" } }
        "#,
    );
    let summary = sandbox.fit(&["drift.toml"]);
    let [mean, sd] = ["mean", "sd"].map(|key| numbers(&summary["latents"]["drift"][key]));
    assert!((0..12).all(|i| (mean[i] - 0.05 * (i as f64 / 3.0).sin()).abs() < 3.5 * sd[i]));
    assert!(sd[4] > sd[1] && sd[4] < 0.04, "{sd:?}");

    let refuses = |setting: &str, parts: &[&str]| {
        sandbox.refuses(&["check", "smooth_receiver.toml", "--set", setting], parts);
    };
    refuses("latents.t_cos.prior.kernel=matern52(30)", &["t_cos", "30 MHz"]);
    refuses("latents.t_cos.prior.kernel=matern52(30 s)", &["t_cos", "Hz"]);
    refuses("latents.t_cos.prior.kernel=matern(30 MHz)", &["t_cos", "did you mean"]);
    refuses("latents.t_cos.prior.kernel=matern52(width)", &["t_cos", "`width`"]);
    refuses("latents.t_cos.prior.kernel=0*matern52(30 MHz)", &["t_cos", "factorised"]);
    refuses(
        "latents.t_cos.prior.kernel=white(0)+0*rbf(3 MHz)",
        &["t_cos", "factorisable", "`white`"],
    );
    refuses("twin.noise_wave.t_cos=3", &["t_cos", "profile"]);
    refuses("data.flags.freq=[\"63 MHz\", \"64 MHz\"]", &["[low, high]"]);
}

#[test]
fn a_waterfall_is_integrated_out_beside_an_offset_and_under_inferred_noise() {
    let (grid, mut stream) =
        (Grid::new([0.0, 1.0, 3.0], linspace(1.0, 5.0, 5)).unwrap(), Key::new(3).stream());
    let data = Array::from_fn([3, 5], |t, n| {
        2.0 + (0.3 * t as f64 + 0.5 * n as f64).sin() + 0.2 * stream.normal()
    });
    let (time, freq) = (var("v") * Kernel::matern12(4.0), Kernel::matern32(var("len")));
    let hyper = |builder: ModelBuilder| {
        let priors = [("v", 0.0), ("len", 1.0), ("sigma", -1.5)].into_iter();
        priors.fold(builder, |builder, (name, mean)| {
            builder.latent(name, Prior::log_normal(mean, 0.4))
        })
    };
    let builder = Model::builder(Level::new(Field::per_cell(data.clone())), &State::new(&grid))
        .observe(data.clone(), NoiseModel::inferred(var("sigma")));
    let twin = hyper(builder)
        .latent("offset", Prior::normal(0.0, 3.0))
        .latent("field", GpPrior::waterfall(time.clone(), freq.clone(), &grid))
        .bind("level", var("offset") + var("field"));
    let found = twin.build().unwrap().sample(Auto::default(), Key::new(1)).unwrap().summary();
    assert!(found.converged() && found.engine == "collapsed_nuts", "{found}");

    let axes = [0, 1]
        .map(|k| (0..15).map(|i| [grid.time()[i / 5], grid.freq()[i % 5]][k]).collect::<Vec<_>>());
    let kernel = time.on_axis(0) * freq.on_axis(1) + Kernel::constant(9.0);
    let gp =
        Regression::new(kernel, Points::new(&axes).unwrap(), data.values(), var("sigma")).unwrap();
    let alone = hyper(gp.model()).build().unwrap().sample(Nuts::default(), Key::new(2)).unwrap();
    for (name, want) in &alone.summary().latents {
        let (found, want) = (found.latents[name][0], want[0]);
        same_mean(name, &found, &want);
        assert!(found.ess_bulk > 0.5 * want.ess_bulk, "a wrong gradient would slow {name}");
    }
}
