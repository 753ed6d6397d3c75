//! Chains in lockstep, and the batched density beneath them.

use rheplicant::{Array, At, Execution, Field, Grid, Key, Lambda, Simulator, State, var};
use rheplicant_infer::*;
use rheplicant_radio::*;

use crate::engines::{custom, stretched};
use crate::support::*;

/// The straight line of the reference file, with its noise level unknown.
pub fn runoff() -> ModelBuilder {
    let file = reference("engines/runoff");
    let x = Field::per_channel(numbers(&file["x"]));
    let state = State::new(&grid(1, x.shape()[1]));
    let line = Model::builder(Level::new(&x), &state)
        .observe(array(&file["y"]), NoiseModel::inferred(var("sigma")))
        .bind("level", var("a") + var("b") * x);
    let priors = list(&file["names"]).iter().zip(list(&file["uniform_priors"]));
    priors.fold(line, |model, (name, bounds)| {
        model.latent(text(name), Prior::uniform(number(&bounds[0]), number(&bounds[1])))
    })
}

/// A linear model with two unknowns in each channel and one for the whole band, and its exact
/// means and widths.
pub fn arrow(channels: usize, execution: Execution) -> (Model, [Vec<f64>; 2]) {
    let grid = Grid::new([0.0, 1.0, 2.0, 3.0], rheplicant::linspace(6e7, 8e7, channels)).unwrap();
    let (state, spectrum) = (State::new(&grid), Field::per_channel(vec![1.0; channels]));
    let cells = Level::new(grid.over_time(|t| 1.0 + t) * spectrum);
    let twin = assemble![At::node("uniform_sky", cells), Noise::new(0.1)].unwrap();
    let data = Simulator::new(&twin, &state).unwrap().run(Key::new(1)).unwrap();
    let each = || Latent::new(Prior::normal(0.0, 30.0)).shape([1, channels]);
    let model = Model::builder(twin, &state)
        .observe(data, NoiseModel::of_stage("noise"))
        .latent("a", each())
        .latent("c", Prior::normal(0.0, 3.0))
        .latent("b", each())
        .bind("uniform_sky.level", "a + b*t + c*t^2".parse().unwrap());
    let exact = model.clone().build().unwrap().sample(Exact::default(), Key::new(0)).unwrap();
    let exact = elements(&exact.summary());
    let moments = [exact.iter().map(|s| s.mean).collect(), exact.iter().map(|s| s.sd).collect()];
    (model.execution(execution).build().unwrap(), moments)
}

pub fn on_threads<T: Send>(count: usize, job: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap().install(job)
}

fn mean_steps(posterior: &Posterior) -> f64 {
    let steps = posterior.statistic("n_steps").unwrap();
    steps.iter().sum::<f64>() / steps.len() as f64
}

#[test]
fn a_batch_of_densities_equals_one_point_at_a_time() {
    for (seed, execution) in (0..).zip(executions()) {
        let (model, mut stream) = (arrow(3 + seed, execution).0, Key::new(seed as u64).stream());
        let (target, mut batched) = (&model, model.batch_density().unwrap());
        let points = Array::from_fn([7, target.dim()], |_, _| stream.normal());
        let [values, gradients] =
            batched.evaluate(&points.clone().into()).unwrap().map(|batch| batch.read().unwrap());
        let (mut evaluator, mut gradient) = (target.evaluator().unwrap(), vec![0.0; target.dim()]);
        for row in 0..7 {
            let value = evaluator.evaluate(points.row_values(row), &mut gradient).unwrap();
            close("value", values.row_values(row), &[value], 1e-12);
            close("gradient", gradients.row_values(row), &gradient, 1e-12);
        }
        refused(batched.evaluate(&Array::full([2, 1], 0.0).into()), &["widths"]);
    }
}

#[test]
fn hmc_matches_the_runoff_reference() {
    let (model, want) = (runoff().build().unwrap(), &reference("engines/runoff")["exact"]);
    let lengths = [Length::Chees, Length::Steps(8), Length::Time(2.0)];
    for (length, start) in
        lengths.into_iter().zip([Start::default(), Start::Declared, Start::Prior])
    {
        let hmc = Hmc { length, start, draws: 2000, target_accept: 0.95, ..Hmc::default() };
        let summary = model.sample(hmc, Key::new(1)).unwrap().summary();
        let [mean, sd] = ["mean", "sd"].map(|key| numbers(&want[key]));
        matches_moments(format!("{length:?}"), &summary, &mean, &sd);
    }
}

#[test]
fn hmc_matches_exact_solves_under_every_metric() {
    let metrics = [Metric::Fixed, Metric::Diagonal, Metric::Dense, Metric::LowRank];
    for (seed, metric) in (0..).zip(metrics) {
        let channels = 2 + (30.0 * Key::new(seed).stream().uniform()) as usize;
        let (model, [mean, sd]) = arrow(channels, Execution::Compiled);
        let posterior = model.sample(Hmc { metric, ..Hmc::default() }, Key::new(seed)).unwrap();
        matches_moments(format!("{metric:?}, {channels}"), &posterior.summary(), &mean, &sd);
        assert!(mean_steps(&posterior) < 6.0, "{metric:?}: {}", mean_steps(&posterior));
    }
}

#[test]
fn thousands_of_chains_sharpen_the_answer() {
    let (model, [mean, sd]) = arrow(1, Execution::Compiled);
    let hmc = Hmc { chains: 2048, draws: 300, warmup: Some(100), ..Hmc::default() };
    let posterior = model.sample(hmc, Key::new(4)).unwrap();
    assert_eq!(posterior.shape(), [2048, 300]);
    matches_moments("2048 chains", &posterior.summary(), &mean, &sd);
}

/// Under a diagonal metric the longest direction is ten times the others, and ChEES must find that.
#[test]
fn chees_follows_the_widest_direction_of_a_closure() {
    let steps = |metric| {
        let (target, sd) = stretched((0..10).map(|i| 0.5f64.powi(i)).collect());
        let hmc = Hmc { metric, start: Start::Declared, ..Hmc::default() };
        let posterior = hmc.sample(&target, &Key::new(1).into()).unwrap();
        matches_moments(format!("{metric:?}"), &posterior.summary(), &[0.0; 10], &sd);
        mean_steps(&posterior)
    };
    let [diagonal, dense, low_rank] = [Metric::Diagonal, Metric::Dense, Metric::LowRank].map(steps);
    assert!(diagonal > 10.0 && dense < 4.0 && low_rank < 6.0, "{diagonal} {dense} {low_rank}");
}

#[test]
fn hmc_is_the_same_on_any_threads_and_op_by_op() {
    let hmc =
        Hmc { chains: 3, draws: 4, warmup: Some(3), length: Length::Steps(2), ..Hmc::default() };
    let draws = |model: &Model| model.sample(hmc.clone(), Key::new(2)).unwrap().draws("b").unwrap();
    let compiled = arrow(3, Execution::Compiled).0;
    assert_eq!(on_threads(1, || draws(&compiled)), on_threads(4, || draws(&compiled)));
    for execution in executions() {
        close("draws", draws(&arrow(3, execution).0).values(), draws(&compiled).values(), 1e-6);
    }
    let untraceable = Lambda::on_data(|data| data + data.to_array().unwrap().at(0, 0) * 0.0);
    let twin = assemble![At::node("uniform_sky", Level::new(0.0)), At::node("beam", untraceable)];
    let model = Model::builder(twin.unwrap(), &State::new(&grid(1, 1)))
        .observe(2.0.into(), NoiseModel::homoscedastic(0.01))
        .latent("b", Prior::normal(0.0, 10.0))
        .bind("uniform_sky.level", var("b"))
        .build()
        .unwrap();
    assert!(model.fallback().is_some());
    close("fallback", draws(&model).values(), &[2.0; 12], 0.025);
}

#[test]
fn a_diverging_trajectory_is_rejected_and_fails_the_verdict() {
    let cliff = custom(1, |x, gradient| {
        assert!(x[0].is_finite());
        gradient[0] = if x[0] < 2.0 { -x[0] } else { f64::NAN };
        if x[0] < 2.0 { -0.5 * x[0] * x[0] } else { f64::NAN }
    });
    let hmc = Hmc { length: Length::Steps(4), start: Start::Declared, chains: 4, ..Hmc::default() };
    let posterior = hmc.sample(&cliff, &Key::new(0).into()).unwrap();
    assert!(posterior.draws("x").unwrap().values().iter().all(|&x| x < 2.0));
    let summary = posterior.summary();
    assert!(matches!(summary.problems[0], Problem::Divergences { .. }), "{summary}");
    // The mean of a standard normal that is cut at 2.
    let x = elements(&summary)[0];
    assert!((x.mean + 0.055_247_862_678_989_96).abs() < 4.5 * x.mcse_mean, "{x:?}");
}

#[test]
fn hmc_settings_outside_their_limits_are_refused() {
    let model = arrow(1, Execution::Compiled).0;
    let hmc = |hmc: Hmc| model.sample(hmc, Key::new(0));
    refused(hmc(Hmc { chains: 65_537, ..Hmc::default() }), &["chains", "65536"]);
    refused(hmc(Hmc { chains: 65_536, ..Hmc::default() }), &["draws", "8 GiB"]);
    refused(hmc(Hmc { chains: 4, length: Length::Chees, ..Hmc::default() }), &["at least 16"]);
    refused(hmc(Hmc { length: Length::Steps(0), ..Hmc::default() }), &["steps"]);
    refused(hmc(Hmc { length: Length::Time(f64::NAN), ..Hmc::default() }), &["length"]);
    let wide = |hmc: Hmc| hmc.sample(&custom(2000, |_, _| 0.0), &Key::new(0).into());
    refused(wide(Hmc { chains: 65_536, draws: 4, ..Hmc::default() }), &["fewer chains"]);
    refused(wide(Hmc { metric: Metric::Dense, ..Hmc::default() }), &["1000 unknowns"]);
    refused(hmc(Hmc { thin: 0, ..Hmc::default() }), &["thin"]);
}

#[test]
fn an_experiment_file_chooses_hmc() {
    let sandbox = Sandbox::new();
    let call = ["foreground.toml", "--engine", "hmc", "--set", "fit.hmc.steps=3"];
    let (hmc, nuts) = (sandbox.fit(&call), sandbox.fit(&call[..1]));
    assert_eq!((text(&hmc["engine"]), number(&hmc["chains"])), ("hmc", 16.0));
    let [hmc, nuts] = [&hmc, &nuts].map(|fit| |key| number(&fit["latents"]["fg_beta"][key]));
    assert!((hmc("mean") - nuts("mean")).abs() < 4.5 * hmc("mcse_mean").hypot(nuts("mcse_mean")));
    let both = [&["run"], &call[..], &["--set", "fit.hmc.length=2"]].concat();
    sandbox.refuses(&both, &["either `steps` or `length`"]);
}
