//! The routes that a model's structure allows, and their calibration.

use rheplicant::{Array, At, Field, Key, Lambda, Mask, Simulator, State, var};
use rheplicant_infer::*;
use rheplicant_radio::*;

use crate::reference_inference::{declared, flat};
use crate::support::*;

/// The mean and standard deviation of a density on an even grid of points.
pub fn quadrature(points: &[f64], log_density: impl Fn(f64) -> f64) -> [f64; 2] {
    let logs: Vec<_> = points.iter().map(|&x| log_density(x)).collect();
    let top = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let moment = |power: i32| {
        points.iter().zip(&logs).map(|(x, log)| x.powi(power) * (log - top).exp()).sum::<f64>()
    };
    [moment(1) / moment(0), (moment(2) / moment(0) - (moment(1) / moment(0)).powi(2)).sqrt()]
}

#[test]
fn radiometer_noise_of_twenty_percent_gives_the_exact_answer() {
    let state = State::new(&grid(20, 20));
    let data = Simulator::new(&RadiometerNoise::new(25.0, 1.0), &state.with_data(100.0).unwrap())
        .unwrap()
        .run(Key::new(3))
        .unwrap();
    let model = Model::builder(Level::new(0.0), &state)
        .observe(data.clone(), NoiseModel::radiometer(25.0, 1.0));
    let model = model.free("level", Prior::normal(100.0, 50.0)).build().unwrap();
    let posterior = |log_det: f64| {
        let cell = |d: f64, mu: f64| -0.5 * ((d - mu) / (0.2 * mu)).powi(2) - log_det * mu.ln();
        quadrature(&rheplicant::linspace(85.0, 120.0, 2000), |mu| {
            data.values().iter().map(|&d| cell(d, mu)).sum::<f64>()
                - 0.5 * ((mu - 100.0) / 50.0).powi(2)
        })
    };
    let ([mean, sd], [biased, _]) = (posterior(1.0), posterior(0.0));
    assert!(biased - mean > 3.5 * sd, "leaving out the log-determinant should be far off");
    for engine in [&Auto::default() as &dyn Engine, &Plan::new([Block::new(["level"])])] {
        matches_moments(
            "level",
            &engine.fit(&model, &Key::new(1).into()).unwrap().summary(),
            &[mean],
            &[sd],
        );
    }
}

/// Here the linear block's Jacobian, or the noise, moves with the other latent, so the determinant
/// of its information matters. The block's own evidence gives the exact marginal by quadrature.
#[test]
fn collapsing_is_exact_when_the_information_varies() {
    let state = State::new(&grid(6, 5));
    let twin = assemble![
        Foreground::power_law(3.0, 1.0, 40e6),
        Bandpass::new(Field::per_channel([1.0; 5])),
        Noise::new(1.0)
    ]
    .unwrap();
    let data = Simulator::new(&twin, &state).unwrap().run(Key::new(1)).unwrap();
    let base = Model::builder(twin.without("noise").unwrap(), &state)
        .free("bandpass.bandpass", Latent::new(Prior::normal(0.0, 1.5)).regularised());
    let base = base.latent("theta", Prior::normal(0.5, 0.5));
    let models = [
        base.clone()
            .observe(data.clone(), NoiseModel::homoscedastic(1.0))
            .bind("foregrounds.spectral_index", var("theta")),
        base.observe(data, NoiseModel::inferred(var("theta").exp())),
    ];
    for model in models.map(|model| model.build().unwrap()) {
        let block = model.linear_block(&["bandpass.bandpass"]).unwrap();
        let evidence = |theta: f64| {
            block
                .solve(&Values::from([("theta".into(), theta.into())]), &Cg::default())
                .unwrap()
                .log_evidence()
                .unwrap()
                .unwrap()
        };
        let [mean, sd] = quadrature(&rheplicant::linspace(-2.5, 3.5, 300), |theta| {
            evidence(theta) - 2.0 * (theta - 0.5).powi(2)
        });
        let nuts = Nuts { draws: 4000, ..Nuts::default() };
        let posterior =
            model.sample(Auto { nuts: nuts.clone(), ..Auto::default() }, Key::new(2)).unwrap();
        let (collapsed, whole) = (
            elements(&posterior.summary()),
            elements(&model.sample(nuts, Key::new(3)).unwrap().summary()),
        );
        let theta = collapsed[5];
        assert!(
            posterior.engine == "collapsed_nuts"
                && (theta.mean - mean).abs() < 4.5 * theta.mcse_mean
                && (theta.sd - sd).abs() < 4.5 * theta.mcse_sd,
            "{theta:?}: {mean} {sd}"
        );
        assert!(
            collapsed
                .iter()
                .zip(&whole)
                .all(|(a, b)| (a.mean - b.mean).abs() < 4.5 * a.mcse_mean.hypot(b.mcse_mean))
        );
        // A wrong gradient would leave the draws right, but the steps short.
        assert!(posterior.statistic("step_size").unwrap()[0] > 0.5);
    }
}

fn gain_and_sky(channels: usize, stage: Lambda) -> ModelBuilder {
    let sky = At::node("uniform_sky", Level::new(Field::per_channel(vec![1.0; channels])));
    let twin = assemble![sky, At::node("beam", stage), Gain::new(1.0)].unwrap();
    Model::builder(twin, &State::new(&grid(2, channels)))
        .observe(Array::full([2, channels], 1.0), NoiseModel::homoscedastic(0.1))
}

#[test]
fn auto_says_what_it_chose_and_why() {
    let route = |model: ModelBuilder| {
        Auto { nuts: Nuts { draws: 100, ..Nuts::default() }, ..Auto::default() }
            .route(&model.build().unwrap())
            .unwrap()
    };
    let (sky, gain) = (
        || Latent::new(Prior::normal(1.0, 1.0)).regularised(),
        || Latent::new(Prior::normal(1.0, 0.1)),
    );
    let small = gain_and_sky(4, Lambda::on_data(Field::clone)).free("uniform_sky.level", sky());
    assert_eq!(route(small.clone()).engine, "exact");
    assert!(
        route(small.clone().free("gain.gain", gain()))
            .reason
            .starts_with("`uniform_sky.level` can be integrated out")
    );
    assert!(
        route(small.free("gain.gain", gain().linear()))
            .reason
            .starts_with("`gain.gain` can be integrated out")
    );
    assert_eq!(
        route(
            gain_and_sky(600_000, Lambda::on_data(Field::clone))
                .free("uniform_sky.level", sky())
                .free("gain.gain", gain())
        )
        .engine,
        "nuts"
    );
    let coupled = gain_and_sky(20_000, Lambda::on_data(|data| data + data.mean()))
        .free("uniform_sky.level", sky())
        .free("gain.gain", gain());
    assert_eq!(route(coupled).engine, "plan");
}

#[test]
fn a_block_too_large_to_factorise_is_solved_by_cg_alone() {
    let model = gain_and_sky(20_000, Lambda::on_data(|data| data + data.mean()))
        .free("uniform_sky.level", Prior::normal(0.0, 1.0))
        .build()
        .unwrap();
    let gaussian = model
        .linear_block(&["uniform_sky.level"])
        .unwrap()
        .solve(&Values::new(), &Cg::default())
        .unwrap();
    // Only the mean level is driven. Two samples see it twice over, so its precision is 1 + 2 (2 / 0.1)^2.
    close("mean", &flat(&gaussian.mean().unwrap()), &[400.0 / 801.0; 20_000], 1e-9);
    assert!(gaussian.sd().unwrap().is_none() && model.check_identifiable().unwrap().is_none());
}

#[test]
fn a_plan_is_checked_against_its_model() {
    let model = gain_and_sky(4, Lambda::on_data(Field::clone))
        .free("uniform_sky.level", Latent::new(Prior::normal(1.0, 1.0)).regularised());
    let engines = |gain: Prior, blocks: &[Block]| {
        Plan::new(blocks).engines(&model.clone().free("gain.gain", gain).build().unwrap())
    };
    let (sky, gain, both) = (
        Block::new(["uniform_sky.level"]),
        Block::new(["gain.gain"]),
        Block::new(["uniform_sky.level", "gain.gain"]),
    );
    let (normal, positive) = (|| Prior::normal(1.0, 0.1), || Prior::log_normal(0.0, 0.1));
    assert_eq!(
        engines(normal(), &[sky.clone(), gain.clone()]).unwrap(),
        [BlockEngine::Conjugate; 2]
    );
    refused(engines(normal(), &[]), &["in 0 blocks"]);
    refused(
        engines(normal(), &[sky.clone(), both.clone()]),
        &["`uniform_sky.level` is in 2 blocks"],
    );
    refused(
        engines(normal(), &[sky.clone(), Block::new(["gain.gian"])]),
        &["did you mean `gain.gain`"],
    );
    refused(engines(normal(), &[sky.clone(), gain.clone(), Block::new([""; 0])]), &["empty"]);
    refused(
        engines(normal(), std::slice::from_ref(&both)),
        &["not linear in `uniform_sky.level`, `gain.gain`"],
    );
    refused(engines(positive(), &[both]), &["mixes", "set its engine"]);
    refused(
        engines(
            positive(),
            &[sky.clone(), Block { engine: Some(BlockEngine::Conjugate), ..gain.clone() }],
        ),
        &["no fixed normal prior"],
    );
    refused(engines(normal(), &[sky, Block { steps: Some(3), ..gain }]), &["`steps`"]);
}

#[test]
fn a_wholly_flagged_channel_is_prior_only_and_a_degeneracy_is_refused() {
    let (base, wide) = (gain_and_sky(4, Lambda::on_data(Field::clone)), || Prior::normal(1.0, 2.0));
    let flags =
        NoiseModel::homoscedastic(0.1).flagged(Mask::per_channel([false, false, true, false]));
    let model =
        base.clone().observe(Array::full([2, 4], 3.0), flags).free("uniform_sky.level", wide());
    let summary = model.build().unwrap().sample(Auto::default(), Key::new(0)).unwrap().summary();
    assert!(
        summary
            .to_string()
            .contains("Prior-only, since all their data are flagged: `uniform_sky.level[2]`.")
    );
    assert_eq!((summary.latents[0][2].mean, summary.latents[0][2].sd), (1.0, 2.0));

    let both = base.free("uniform_sky.level", wide()).free("gain.gain", wide()).build().unwrap();
    for engine in
        [&Auto::default() as &dyn Engine, &Nuts::default(), &Map::default(), &Laplace::default()]
    {
        refused(
            engine.fit(&both, &Key::new(0).into()),
            &["rank 4 of 5", "`gain.gain` 50%", "`uniform_sky.level` 50%", "regularised"],
        );
    }
    refused(both.fisher(&Values::new()).unwrap().covariance(), &["rank 4 of 5"]);
    let singular = both.fisher(&Values::new()).unwrap();
    let (plain, lifted) = (singular.matrix(), singular.with_jitter(3.0).unwrap());
    let want = Array::from_fn(plain.shape(), |i, j| plain.at(i, j) + 3.0 * f64::from(i == j));
    close("jitter", lifted.matrix().values(), want.values(), 1e-10);
    assert!(both.fisher(&Values::new()).unwrap().with_priors().unwrap().covariance().is_ok());

    // A depth that starts at zero hides the centre there, but nowhere else.
    let trough = Model::builder(GlobalSignal::gaussian(0.5, 70e6, 5e6), &State::new(&grid(1, 9)))
        .observe(Array::full([1, 9], 0.0), NoiseModel::homoscedastic(0.1));
    let trough = trough
        .free("depth", Prior::normal(0.0, 1.0))
        .free("centre", Prior::uniform(65e6, 80e6))
        .build()
        .unwrap();
    assert_eq!(
        trough.identifiability(&["depth", "centre"], &Values::new(), 1e-8).unwrap().nullity(),
        1
    );
    assert!(trough.check_identifiable().is_ok());
}

#[test]
fn the_tours_pulls_have_unit_variance() {
    const NIGHTS: usize = 400;
    let file = reference("inference/noise_wave_linear");
    let model =
        declared(&file, &file["cases"]["tour"], &file["observed"], NoiseModel::homoscedastic(0.5))
            .build()
            .unwrap();
    let pull = |night: Result<(Values, Array)>| {
        let (truth, data) = night.unwrap();
        let gaussian = model
            .with_data(&data)
            .unwrap()
            .linear_block(&WAVES)
            .unwrap()
            .solve(&Values::new(), &Cg::default())
            .unwrap();
        let [mean, sd, truth] = [gaussian.mean().unwrap(), gaussian.sd().unwrap().unwrap(), truth]
            .map(|values| flat(&values));
        (0..mean.len()).map(|i| (mean[i] - truth[i]) / sd[i]).collect::<Vec<_>>()
    };
    let pulls: Vec<_> =
        model.prior_predictive(Key::new(1)).unwrap().with_noise().take(NIGHTS).map(pull).collect();
    for element in 0..pulls[0].len() {
        let moment = |power| {
            pulls.iter().map(|night| night[element].powi(power)).sum::<f64>() / NIGHTS as f64
        };
        let error = (NIGHTS as f64).sqrt().recip();
        assert!(
            moment(1).abs() < 4.0 * error && (moment(2) - 1.0).abs() < 4.0 * 2f64.sqrt() * error,
            "element {element}: {} {}",
            moment(1),
            moment(2)
        );
    }
}

#[test]
fn the_truths_rank_is_uniform_in_the_joint_example() {
    const NIGHTS: usize = 120;
    let sandbox = Sandbox::new();
    let ranks = |seed: usize| {
        let summary = sandbox.fit(&["joint.toml", "--seed", &seed.to_string()]);
        assert_eq!(summary["engine"], "collapsed_nuts");
        entries(&summary["latents"])
            .filter_map(|(_, latent)| latent.get("truth_quantile"))
            .flat_map(numbers)
            .collect::<Vec<_>>()
    };
    let nights: Vec<_> = (0..NIGHTS).map(ranks).collect();
    // The Dvoretzky-Kiefer-Wolfowitz bound, for a chance of 1% that any element fails by luck.
    let bound = ((2.0 * nights[0].len() as f64 / 0.01).ln() / (2.0 * NIGHTS as f64)).sqrt();
    for element in 0..nights[0].len() {
        let mut ranks: Vec<_> = nights.iter().map(|night| night[element]).collect();
        ranks.sort_by(f64::total_cmp);
        assert!(
            ranks
                .iter()
                .enumerate()
                .all(|(i, rank)| (rank - (i as f64 + 0.5) / NIGHTS as f64).abs() < bound),
            "element {element}"
        );
    }
}

#[test]
fn the_degenerate_example_names_both_directions() {
    for command in ["run", "check", "forecast"] {
        Sandbox::new().refuses(
            &[command, "degenerate.toml"],
            &[
                "rank 32 of 34",
                "direction 1",
                "direction 2",
                "`fg_log_amp`",
                "`fg_beta`",
                "`t_unc`",
            ],
        );
    }
}

#[test]
fn experiment_files_reach_plans_laplace_checks_and_forecasts() {
    let sandbox = Sandbox::new();
    let blocks = "fit.blocks=[{latents=['t_unc','t_cos','t_sin','t_rx']}, \
                  {latents=['fg_log_amp','fg_beta'], steps=2}]";
    let checks = "checks={prior_sensitivity=true, posterior_predictive=3, prior_predictive=2}";
    let plan =
        sandbox.fit(&["joint.toml", "--set", blocks, "--set", "fit.draws=3000", "--set", checks]);
    assert!(
        plan["engine"] == "plan"
            && number(&plan["latents"]["fg_beta"]["prior_shift_sigma"]).abs() < 0.1
    );
    assert_eq!(
        ["prior", "posterior"].map(|kind| sandbox.npy(&format!("fit/{kind}_predictive.npy")).len()),
        [1024, 1536]
    );
    assert!(sandbox.fit(&["joint.toml", "--engine", "laplace"])["log_evidence"].is_f64());
    let jeffreys = [
        "foreground.toml",
        "--set",
        "latents.fg_beta={into='foregrounds.spectral_index'}",
        "--set",
        "fit.jeffreys=['fg_beta']",
    ];
    assert!((number(&sandbox.fit(&jeffreys)["latents"]["fg_beta"]["mean"]) - 2.55).abs() < 0.01);

    // For a linear model the forecast is the posterior.
    assert_eq!(sandbox.call(&["forecast", "tour.toml", "--out", "forecast"]).status, 0);
    let (forecast, fit) =
        (read_json(&sandbox.path("forecast/forecast.json")), sandbox.fit(&["tour.toml"]));
    WAVES.iter().for_each(|name| {
        close(
            name,
            &numbers(&forecast["latents"][name]["sd"]),
            &numbers(&fit["latents"][name]["sd"]),
            1e-10,
        )
    });
    assert_eq!(
        ["prediction_sd", "covariance"]
            .map(|name| sandbox.npy(&format!("forecast/{name}.npy")).len()),
        [512, 1024]
    );
}
