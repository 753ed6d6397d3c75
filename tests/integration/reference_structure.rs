//! Collapsed sampling, plans, identifiability and forecasts against exact answers.

use burn::module::Module;
use rheplicant::{Array, Field, Grid, Key, Operator, Parameter, State};
use rheplicant_infer::*;
use serde_json::Value;

use crate::reference_inference::{by_name, declared, flat};
use crate::support::*;

#[test]
fn ranks_and_null_spaces_match() {
    let file = reference("inference/identifiability");
    for (name, case) in entries(&file["cases"]) {
        let ((twin, state), want) = (tour(&case["twin"]), &case["expected"]);
        let names: Vec<_> = list(&case["latents"]).iter().map(text).collect();
        let builder = Model::builder(twin, &state)
            .observe(Array::full(state.grid().shape(), 0.0), NoiseModel::homoscedastic(1.0));
        let prior = |name: &str| Prior::normal(field(&case["at"][name]), 0.1);
        let model = names
            .iter()
            .fold(builder, |model, name| declare(model, name, prior(name)))
            .build()
            .unwrap();
        let report = model.identifiability(&names, &Values::new(), number(&file["rtol"])).unwrap();
        assert_eq!(
            [report.n_par(), report.rank(), report.nullity()].map(|n| n as f64),
            ["n_par", "rank", "nullity"].map(|key| number(&want[key])),
            "{name}"
        );
        close(name, &report.singular_values, &numbers(&want["singular_values"]), 1e-9);
        close(name, &report.column_norms, &numbers(&want["column_norms"]), 1e-9);
        close(name, &[report.weakest_identified()], &[number(&want["weakest_identified"])], 1e-9);
        let projector: Vec<f64> =
            (0..report.n_par()).map(|i| report.null_vectors().map(|v| v[i] * v[i]).sum()).collect();
        close(name, &projector, &numbers(&want["null_projector_diagonal"]), 1e-9);
        for latent in &names {
            let share = report
                .participation()
                .map(|shares| shares[latent] / report.nullity() as f64)
                .sum::<f64>();
            assert!(
                (share - number(&want["null_share"][latent])).abs() < 1e-9,
                "{name}: {latent} has {share}"
            );
        }
        // A step along a null direction must leave the prediction alone, to first order.
        for direction in report.directions() {
            let moved: Vec<_> = flat(model.init())
                .iter()
                .zip(flat(&direction))
                .map(|(x, step)| x + 1e-4 * step)
                .collect();
            close(
                name,
                model.predict(&by_name(&model, &moved)).unwrap().values(),
                model.predict(&Values::new()).unwrap().values(),
                1e-11,
            );
        }
        assert_eq!(model.check_identifiable().is_ok(), report.nullity() == 0);
    }
}

fn seven_positions(file: &Value) -> Model {
    let (twin, state) = tour(&file["twin"]);
    let model = Model::builder(twin, &state)
        .observe(array(&file["observed"]), NoiseModel::homoscedastic(number(&file["noise_std"])));
    let (mean, sd, channels) =
        (numbers(&file["prior_mean"]), numbers(&file["prior_std"]), state.grid().shape()[1]);
    let sites = Site::pack(
        list(&file["latents"])
            .iter()
            .map(text)
            .map(|name| (name, [1, if WAVES.contains(&name) { channels } else { 1 }])),
    );
    sites
        .iter()
        .fold(model, |model, site| {
            declare(model, &site.name, Prior::normal(site.array(&mean), site.array(&sd)))
        })
        .build()
        .unwrap()
}

#[test]
fn every_route_finds_the_seven_position_posterior() {
    let file = reference("inference/joint_seven_positions");
    let (model, want) = (seven_positions(&file), &file["expected"]);
    let [mean, sd, mode] = ["mean", "sd", "mode"].map(|key| numbers(&want[key]));
    let mut plan = Plan::new([
        Block::new(WAVES),
        Block { steps: Some(2), ..Block::new(["fg_log_amp", "fg_beta"]) },
    ]);
    plan.nuts.draws = 3000;
    assert_eq!(plan.engines(&model).unwrap(), [BlockEngine::Conjugate, BlockEngine::Gradient]);
    let unfactorised = Plan { cg: Cg { factorise: false, ..Cg::default() }, ..plan.clone() };
    let engines: [(&str, &dyn Engine); 5] = [
        ("collapsed_nuts", &Auto::default()),
        ("nuts", &Nuts::default()),
        ("plan", &plan),
        ("plan", &unfactorised),
        ("laplace", &Laplace::default()),
    ];
    for (name, engine) in engines {
        let posterior = engine.fit(&model, &Key::new(4).into()).unwrap();
        assert_eq!(posterior.engine, name);
        matches_moments(name, &posterior.summary(), &mean, &sd);
        if name == "plan" {
            let rho = format!(
                "correlation {:.3} with",
                numbers(&want["block_canonical_correlations"])[0]
            );
            assert!(
                posterior.notes.iter().any(|note| note.contains(&rho))
                    && posterior.notes[0].contains("acceptance 1.00"),
                "{:?}",
                posterior.notes
            );
        }
        if let Some(log_evidence) = posterior.log_evidence {
            close("Laplace's evidence", &[log_evidence], &[number(&want["log_evidence"])], 1e-6);
        }
    }
    let peak = plan.estimate(&model, Key::new(0)).unwrap();
    assert!(
        flat(&peak.best())
            .iter()
            .zip(mode.iter().zip(&sd))
            .all(|(got, (mode, sd))| (got - mode).abs() < 0.01 * sd)
    );
    close(
        "peak",
        &[model.density(&peak.best()).unwrap().log_posterior],
        &[number(&want["log_posterior_at_mode"])],
        1e-9,
    );

    for point in list(&want["collapsed_log_posterior"]) {
        let at: Values = ["fg_log_amp", "fg_beta"]
            .into_iter()
            .zip(numbers(&point["at"]))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let evidence = model
            .linear_block(&WAVES)
            .unwrap()
            .solve(&at, &Cg::default())
            .unwrap()
            .log_evidence()
            .unwrap()
            .unwrap();
        let priors = numbers(&file["prior_mean"])
            .into_iter()
            .zip(numbers(&file["prior_std"]))
            .skip(mean.len() - 2)
            .zip(numbers(&point["at"]));
        let prior: f64 = priors
            .map(|((m, s), x)| {
                -0.5 * ((x - m) / s).powi(2) - (s * std::f64::consts::TAU.sqrt()).ln()
            })
            .sum();
        close("collapsed density", &[evidence + prior], &[number(&point["value"])], 1e-6);
    }
}

#[test]
fn forecasts_and_the_jeffreys_prior_match() {
    let file = reference("inference/fisher");
    let (twin, state) = tour(&file["twin"]);
    let observed: Value = vec![vec![1.0; state.grid().shape()[1]]; state.grid().shape()[0]].into();
    for (name, case) in entries(&file["cases"]) {
        let (noise, want) =
            (flagged(noise_model(&case["noise"]), &case["flags"]), &case["expected"]);
        let model = declared(&file, &file, &observed, noise.clone()).build().unwrap();
        let at = by_name(&model, &numbers(&file["at"]));
        let fisher = model.fisher(&at).unwrap();
        let covariance = fisher.covariance().unwrap();
        close(name, fisher.matrix().values(), &numbers(&want["fisher"]), 1e-9);
        close(name, covariance.matrix().values(), &numbers(&want["covariance"]), 1e-9);
        close(
            name,
            covariance.block("fg_beta", "fg_log_amp").unwrap().values(),
            &numbers(&want["covariance"][1][0]),
            1e-9,
        );
        close(
            name,
            fisher.with_priors().unwrap().covariance().unwrap().matrix().values(),
            &numbers(&want["posterior_covariance"]),
            1e-9,
        );
        close(
            name,
            covariance.propagate().unwrap().values(),
            &numbers(&want["prediction_sd"]),
            1e-9,
        );

        // The data are the prediction, so that the likelihood's gradient does not swamp the prior's.
        let bare = Model::builder(twin.clone(), &state).observe(model.predict(&at).unwrap(), noise);
        let bare = at.iter().fold(bare, |model, (name, value)| {
            model.latent(name, Latent::unconstrained().init(value.clone()))
        });
        let bare = bare
            .bind("foregrounds.amplitude", rheplicant::var("fg_log_amp").exp())
            .bind("foregrounds.spectral_index", rheplicant::var("fg_beta"));
        let [with, without] = [bare.clone().jeffreys(at.keys(), false), bare]
            .map(|model| model.build().unwrap().density(&at).unwrap());
        close(
            name,
            &[with.log_posterior - without.log_posterior],
            &[number(&want["jeffreys_log_density"])],
            1e-9,
        );
        let gradient: Vec<_> = flat(&with.gradient)
            .iter()
            .zip(flat(&without.gradient))
            .map(|(with, without)| with - without)
            .collect();
        close(name, &gradient, &numbers(&want["jeffreys_gradient"]), 1e-9);
    }
}

#[test]
fn prior_sensitivity_and_laplace_match() {
    let file = reference("inference/foreground_posterior");
    for (name, case) in entries(&file["cases"]) {
        let model =
            declared(&file, &file, &case["observed"], noise_model(&case["noise"])).build().unwrap();
        let (found, want) =
            (model.prior_sensitivity().unwrap(), &case["expected"]["prior_sensitivity"]);
        close(name, &flat(&found.sigma_post), &numbers(&want["sigma_post"]), 1e-8);
        close(name, &flat(&found.shift_sigma), &numbers(&want["shift_sigma"]), 1e-5);
        close(
            name,
            &flat(found.shift_sigma_refit.as_ref().unwrap()),
            &numbers(&want["shift_sigma_refit"]),
            1e-5,
        );
        close(name, &flat(&found.criterion_std), &numbers(&want["criterion_std"]), 1e-5);
        close(
            name,
            found.shift_at("fg_beta", 0.01).unwrap()["fg_beta"].values(),
            &[number(&want["beta_shift_if_prior_std_0_01"])],
            1e-5,
        );
        assert!(found.verified && found.worst().1.abs() >= found.shift_sigma[0].at(0, 0).abs());

        let (posterior, exact) = (
            model.sample(Laplace::default(), Key::new(1)).unwrap(),
            &case["expected"]["posterior"],
        );
        let h = numbers(&exact["neg_hessian_at_mode"]);
        let at_mode =
            model.density(&by_name(&model, &numbers(&exact["mode"]))).unwrap().log_posterior;
        close(
            name,
            &[posterior.log_evidence.unwrap()],
            &[at_mode + std::f64::consts::TAU.ln() - 0.5 * (h[0] * h[3] - h[1] * h[2]).ln()],
            1e-9,
        );
        close(name, posterior.draw(0), &numbers(&exact["mode"]), 1e-7);
    }
}

/// `design * x + offset` across the band.
#[derive(Module, Debug)]
struct Affine {
    x: Parameter,
    #[module(skip)]
    design: Array,
    #[module(skip)]
    offset: Array,
}

impl Operator for Affine {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        state.with_data(
            self.x.field().matmul(&Field::from(self.design.clone()).transpose())
                + Field::from(self.offset.clone()),
        )
    }
}

#[test]
fn reweighting_finds_its_fixed_point_and_the_samplers_the_exact_posterior() {
    let file = reference("inference/iterative_gls");
    let (observed, want) = (array(&file["observed"]), &file["expected"]);
    let twin = Affine {
        x: array(&file["prior_mean"]).into(),
        design: array(&file["design"]),
        offset: array(&file["offset"]),
    };
    let model = Model::builder(twin, &State::new(&grid(1, observed.shape()[1])))
        .observe(observed, noise_model(&file["noise"]));
    let model = model
        .free("x", Prior::normal(array(&file["prior_mean"]), array(&file["prior_std"])))
        .build()
        .unwrap();
    let found = Gls::default().solve(&model, &["x"], &Values::new()).unwrap();
    assert!(found.converged && found.gaussian.log_evidence().unwrap().is_none());
    close(
        "iterates",
        &found.iterates[..3].iter().flat_map(flat).collect::<Vec<_>>(),
        &numbers(&want["first_iterates"]),
        1e-9,
    );
    close(
        "fixed point",
        &flat(&found.gaussian.mean().unwrap()),
        &numbers(&want["fixed_point"]),
        1e-9,
    );
    close("sigma", found.sigma.values(), &numbers(&want["noise_std"]), 1e-9);
    close(
        "covariance",
        found.gaussian.covariance().unwrap().unwrap().values(),
        &numbers(&want["covariance_at_fixed_point"]),
        1e-9,
    );
    assert!(
        !Gls { min_solves: 2, max_solves: 2, ..Gls::default() }
            .solve(&model, &["x"], &Values::new())
            .unwrap()
            .converged
    );

    let (exact, nuts) = (&want["exact_posterior"], Nuts { draws: 5000, ..Nuts::default() });
    let blocks = [
        Block::new(["x"]),
        Block { engine: Some(BlockEngine::Gradient), steps: Some(1), ..Block::new(["x"]) },
    ];
    let [conjugate, gradient] =
        blocks.map(|block| Plan { nuts: nuts.clone(), ..Plan::new([block]) });
    for engine in [&conjugate as &dyn Engine, &gradient, &Auto { nuts, ..Auto::default() }] {
        let posterior = engine.fit(&model, &Key::new(2).into()).unwrap();
        matches_moments(
            &posterior.engine,
            &posterior.summary(),
            &numbers(&exact["mean"]),
            &numbers(&exact["sd"]),
        );
        close("mode", &flat(&posterior.best()), &numbers(&exact["mode"]), 1e-6);
    }
    refused(model.sample(Exact::default(), Key::new(0)), &["noise depends on the prediction"]);
}

#[derive(Module, Debug)]
struct Decay {
    p: Parameter,
}

impl Operator for Decay {
    fn forward(&self, state: &State) -> rheplicant::Result<State> {
        let p = self.p.field();
        state.with_data(p.element(0) * (-p.element(1) * state.time()).exp())
    }
}

#[test]
fn the_calibrators_take_the_same_steps() {
    let file = reference("inference/calibrators");
    let model = Model::builder(
        Decay { p: array(&file["init"]).into() },
        &State::new(&Grid::new(numbers(&file["t"]), [70e6]).unwrap()),
    );
    let model = model
        .observe(Array::column(numbers(&file["observed"])), NoiseModel::homoscedastic(1.0))
        .free("p", Latent::unconstrained())
        .build()
        .unwrap();
    for (name, case) in entries(&file["cases"]) {
        let descent = Descent::fixed(
            if name == "adam" { Rule::ADAM } else { Rule::Plain },
            number(&case["learning_rate"]),
            number(&case["n_steps"]) as usize,
        );
        let (values, losses) = descent.calibrate(&model).unwrap();
        close(name, &flat(&values), &numbers(&case["expected"]["params"]), 1e-9);
        close(name, &losses, &numbers(&case["expected"]["losses"]), 1e-9);
        refused(
            descent.calibrate_with(&model, |prediction, data| -(prediction - data).square()),
            &["negate a score"],
        );
    }
    refused(Descent::fixed(Rule::Plain, 0.0, 5).calibrate(&model), &["learning rate"]);
    refused(Descent::fixed(Rule::Plain, 1e6, 500).calibrate(&model), &["lower the learning rate"]);
}
