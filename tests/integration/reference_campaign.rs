//! Streaming, the chain and the reduced basis, against their reference cases.

use rheplicant::{Array, Expr, Field, Grid, State, var};
use rheplicant_campaign::*;
use rheplicant_infer::{Latent, Model, NoiseModel, Prior, Target, Values};
use serde_json::Value;

use crate::support::*;

const RTOL: f64 = 1e-9;

fn row(value: &Value) -> Array {
    Array::row(numbers(value))
}

fn normal(mean: &Value, sd: &Value) -> Prior {
    Prior::normal(row(mean), row(sd))
}

fn theta(at: &Value) -> Values {
    Values::from([("theta".into(), row(at))])
}

fn night(epoch: &Value) -> Night {
    let noise = NoiseModel::homoscedastic(Field::per_channel(numbers(&epoch["noise_std"])));
    Night::new(&row(&epoch["observed"]), &flagged(noise, &epoch["flags"]))
        .unwrap()
        .id(text(&epoch["id"]))
}

#[track_caller]
fn check_form(what: &str, form: &Form, expected: &Value) {
    let (f, b, c) = form.expanded();
    close(format!("{what} F"), f.values(), &numbers(&expected["F"]), RTOL);
    close(format!("{what} b"), &b, &numbers(&expected["b"]), RTOL);
    close(format!("{what} c"), &[c], &numbers(&expected["c"]), RTOL);
}

fn check_memory(memory: &Memory, expected: &Value) {
    check_form("total", &memory.marginal(&Values::new()).unwrap(), &expected["total"]);
    let (found, want) = (memory.gaussian().unwrap(), &expected["posterior"]);
    close("mean", found.mean["theta"].values(), &numbers(&want["mean"]), RTOL);
    close("covariance", found.covariance.values(), &numbers(&want["covariance"]), RTOL);
    close("evidence", &[found.log_evidence], &numbers(&want["log_evidence"]), RTOL);
    // The same through an engine, which sees the memory as a model.
    let exact =
        memory.sample(&rheplicant_infer::Exact::default(), rheplicant::Key::new(1)).unwrap();
    close(
        "engine's evidence",
        &[exact.log_evidence.unwrap()],
        &numbers(&want["log_evidence"]),
        RTOL,
    );
    close("engine's mean", exact.best()["theta"].values(), &numbers(&want["mean"]), RTOL);
    for point in list(&expected["points"]) {
        let at = theta(&point["at"]);
        close(
            "log L",
            &[memory.log_likelihood(&at).unwrap()],
            &numbers(&point["log_likelihood"]),
            RTOL,
        );
        if let Some(want) = point.get("log_posterior") {
            close("log posterior", &[memory.log_posterior(&at).unwrap()], &numbers(want), RTOL);
        }
    }
}

#[test]
fn reference_streaming() {
    let file = reference("inference/streaming");
    let parts = Factorization::builder()
        .latent("theta", normal(&file["prior_mean"], &file["prior_std"]))
        .latent("phi", normal(&file["nuisance_prior_mean"], &file["nuisance_prior_std"]))
        .per_night("phi");
    let (parts, expected) = (parts.build().unwrap(), &file["expected"]);
    let mut memory = Memory::new(&parts);
    for (epoch, want) in list(&file["epochs"]).iter().zip(list(&expected["terms"])) {
        let matrices =
            [("theta", array(&epoch["design"])), ("phi", array(&epoch["nuisance_design"]))];
        let compressor =
            Compressor::of_matrices(&parts, matrices, Some(row(&epoch["offset"]))).unwrap();
        let term = compressor
            .compress(&night(epoch).template("ripple", row(&epoch["template_ripple"])))
            .unwrap();
        check_form(text(&epoch["id"]), &term.form, want);
        let record = &term.record;
        let counts = ["n_observed", "residual_dof"].map(|key| number(&want[key]) as usize);
        assert_eq!([record.n_observed, record.residual_dof], counts);
        let summary = ["residual_chi2", "ripple_projection"].map(|key| number(&want[key]));
        close(
            "residuals",
            &[record.residual_chi2, record.projections[0].1, 1.0],
            &[summary[0], summary[1], 1.0],
            RTOL,
        );
        memory.remember(term).unwrap();
    }
    check_memory(&memory, expected);

    let scores = memory.held_out(&Values::new()).unwrap();
    assert_eq!(scores.len(), list(&expected["held_out"]).len());
    for (score, want) in scores.iter().zip(list(&expected["held_out"])) {
        close(
            "held out",
            &[score.chi2, score.dof as f64, score.z.unwrap()],
            &["chi2", "dof", "z"].map(|key| number(&want[key])),
            RTOL,
        );
    }
    let (mode, want) = (memory.archive().coherent_mode().unwrap(), &expected["coherent_mode"]);
    assert_eq!(mode.chi2_dof, want["chi2_dof"].as_u64().map(|dof| dof as usize));
    close(
        "chi2",
        &[mode.chi2_mean, mode.chi2_z.unwrap()],
        &["chi2_mean", "chi2_z"].map(|key| number(&want[key])),
        RTOL,
    );
    let (ripple, want) = (mode.templates["ripple"], &want["templates"]["ripple"]);
    close(
        "ripple",
        &[ripple.mean, ripple.scatter, ripple.z],
        &["mean", "scatter", "z"].map(|key| number(&want[key])),
        RTOL,
    );

    let want = &expected["systematic_floor"];
    let floors = [("theta".to_owned(), number(&want["floor"]))].into();
    let floor = &memory.systematic_floor(&floors, &Values::new()).unwrap()["theta"];
    close("sigma", &[floor.sigma], &numbers(&want["sigma"]), RTOL);
    close("direction", &floor.direction, &numbers(&want["direction"]), RTOL);
    assert_eq!(
        (floor.below_floor, floor.crossing_night),
        (want["below_floor"] == true, number(&want["crossing_epoch"]))
    );
}

fn chain(file: &Value, case: &Value, transition: Transition, more: &[&str]) -> Memory {
    let width = numbers(&case["transition"]["process_std"]).len();
    let parts = Factorization::builder()
        .latent("theta", normal(&file["prior_mean"], &file["prior_std"]))
        .latent("zeta", Latent::unconstrained().init(Array::full([1, width], 0.0)))
        .linked("zeta", transition);
    let parts = more.iter().fold(parts, |parts, name| parts.latent(name, Prior::normal(0.0, 1.0)));
    let parts = parts.build().unwrap();
    let mut memory = Memory::new(&parts);
    for epoch in list(&case["epochs"]) {
        let matrices =
            [("theta", array(&epoch["design"])), ("zeta", array(&epoch["linked_design"]))];
        let compressor = Compressor::of_matrices(&parts, matrices, None).unwrap();
        memory.remember(compressor.compress(&night(epoch)).unwrap()).unwrap();
    }
    memory
}

#[test]
fn reference_chain() {
    let file = reference("inference/chain");
    for (name, case) in entries(&file["cases"]) {
        let (given, expected) = (&case["transition"], &case["expected"]);
        let general = Transition::new(
            array(&given["phi"]),
            row(&given["process_std"]),
            row(&given["initial_std"]),
        );
        let mut transitions = vec![general.initial_mean(row(&given["initial_mean"]))];
        transitions.extend(
            case.get("tau")
                .map(|tau| Transition::ornstein_uhlenbeck(number(tau), number(&case["sigma"]))),
        );
        for transition in transitions {
            let (memory, want) = (chain(&file, case, transition, &[]), &expected["smoother"]);
            check_memory(&memory, expected);
            let smoothed = memory.smooth("zeta", &theta(&want["at"])).unwrap();
            close(format!("{name} mean"), smoothed.mean.values(), &numbers(&want["mean"]), RTOL);
            close(
                format!("{name} variance"),
                smoothed.variance.values(),
                &numbers(&want["variance"]),
                RTOL,
            );
        }
        let Some(points) = expected.get("hyper") else { continue };
        let free = Transition::ornstein_uhlenbeck(var("log_tau").exp(), var("log_sigma").exp());
        let memory = chain(&file, case, free, &["log_tau", "log_sigma"]);
        for want in list(points) {
            let (mut at, logs) =
                (theta(&want["at"]), ["tau", "sigma"].map(|key| number(&want[key]).ln()));
            at.extend([("log_tau".into(), logs[0].into()), ("log_sigma".into(), logs[1].into())]);
            let point = memory.factorization().prior().to_standard(&at).unwrap();
            let (mut evaluator, mut gradient) =
                (memory.evaluator().unwrap(), vec![0.0; point.len()]);
            let values = [
                memory.log_likelihood(&at).unwrap(),
                evaluator.log_likelihood(&point).unwrap(),
                evaluator.evaluate(&point, &mut gradient).unwrap() - memory.log_prior(&point),
            ];
            close("hyper", &values, &[number(&want["log_likelihood"]); 3], RTOL);
            // Their priors are standard normals.
            let own = [0, 1].map(|i| gradient[point.len() - 2 + i] + logs[i]);
            close("gradient", &own, &numbers(&want["gradient_wrt_log_tau_log_sigma"]), RTOL);
        }
    }
}

#[test]
fn reference_reduced_basis() {
    const RTOL: f64 = 1e-6;
    let file = reference("inference/reduced_basis");
    let names: Vec<_> = list(&file["latents"]).iter().map(text).collect();
    let values = |at: &Value| -> Values {
        names
            .iter()
            .zip(numbers(at))
            .map(|(name, value)| (name.to_string(), value.into()))
            .collect()
    };
    let (freq, expected) = (numbers(&file["freq_hz"]), &file["expected"]);
    let (blank, state) =
        (Array::full([1, freq.len()], 0.0), State::new(&Grid::new([0.0], freq).unwrap()));
    let noise = NoiseModel::homoscedastic(field(&file["reference_noise_std"]));
    let model = Model::builder(Level::new(blank.clone()), &state)
        .observe(blank, noise)
        .bind("level", text(&file["model"]).parse::<Expr>().unwrap());
    let declare = |model: rheplicant_infer::ModelBuilder, (name, at): (String, Array)| {
        model.latent(name, Prior::normal(at, 0.3))
    };
    let model = values(&file["reference_point"]).into_iter().fold(model, declare).build().unwrap();
    let parts = Factorization::of(&model).unwrap().build().unwrap();
    let support =
        entries(&file["support"]).map(|(name, ends)| (name, [0, 1].map(|end| number(&ends[end]))));
    assert_eq!(file["method"], "svd");
    let settings = Reduction {
        size: Some(number(&file["n_basis"]) as usize),
        bank: Bank::Points(list(&file["bank_points"]).iter().map(values).collect()),
        ..Reduction::new(support)
    };
    let basis = Basis::new(&model, &parts, &settings).unwrap();
    let (compressor, mut memory) =
        (Compressor::reduced(&basis).unwrap(), Memory::with_basis(&basis).unwrap());
    let nights: Vec<_> = list(&file["epochs"]).iter().map(night).collect();
    nights.iter().for_each(|night| memory.remember(compressor.compress(night).unwrap()).unwrap());
    for point in list(&expected["points"]) {
        let at = values(&point["at"]);
        let engine = memory.evaluator().unwrap().log_likelihood(&model.to_standard(&at).unwrap());
        let both = [memory.log_likelihood(&at).unwrap(), engine.unwrap()];
        close("reduced", &both, &[number(&point["log_likelihood"]); 2], RTOL);
        let raw =
            nights.iter().map(|night| night.log_likelihood(&model.predict(&at).unwrap()).unwrap());
        close("raw", &[raw.sum()], &numbers(&point["raw_log_likelihood"]), RTOL);
    }
    let [size, cells] = basis.rows().shape();
    let diagonal = |cell| {
        (0..size).map(|k| (basis.rows().at(k, cell) * basis.weights().at(0, cell)).powi(2)).sum()
    };
    close(
        "projector",
        &(0..cells).map(diagonal).collect::<Vec<_>>(),
        &numbers(&expected["whitened_projector_diagonal"]),
        RTOL,
    );
    basis.fidelity().unwrap().refuse_above(1e-10).unwrap();

    let unseeded =
        Basis::new(&model, &parts, &Reduction { size: Some(3), seeded: false, ..settings });
    let fidelity = unseeded.unwrap().fidelity().unwrap();
    let lost: Vec<_> = fidelity.lost.values().map(|lost| lost.unwrap()).collect();
    close("lost", &lost, &numbers(&expected["unseeded_rank3_residual_fraction"]), RTOL);
    refused(fidelity.refuse_above(0.01), &["`depth`", "seed"]);
}
