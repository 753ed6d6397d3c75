//! What the library refuses to declare, compress or remember.

use rheplicant::{Array, Key, var};
use rheplicant_campaign::*;
use rheplicant_infer::{Latent, NoiseModel, Prior, Values};

use super::cases::*;
use crate::support::*;

#[test]
fn a_memory_refuses_what_would_count_twice_and_is_left_as_it_was() {
    let (parts, stream) = (bag([2, 1]), &mut Key::new(6).stream());
    let case = Case::new(stream, [2, 1]);
    let term = |night: Night| case.term(&parts, &night);
    let mut memory = Memory::new(&parts);
    memory.remember(term(case.night("a").input("beam", "1"))).unwrap();
    let before = memory.marginal(&Values::new()).unwrap();
    let changed = |change: fn(&mut Term)| {
        let mut own = term(case.night("b"));
        change(&mut own);
        own
    };
    let linked = theta_and_air([2, 1], Prior::normal(0.0, 1.0))
        .linked("air", Transition::ornstein_uhlenbeck(2.0, 1.0))
        .build()
        .unwrap();
    for (term, words) in [
        (term(case.night("a")), "count twice"),
        (term(case.night("b").input("beam", "1")), "same `beam`"),
        (changed(|term| term.record.prior_share = [1, 2]), "share of the prior"),
        (changed(|term| term.record.estimator.log_determinant = false), "one way"),
        (changed(|term| term.record.residual_chi2 = f64::NAN), "not finite"),
        (case.term(&linked, &case.night("b")), "columns are `air`"),
    ] {
        refused(memory.remember(term), &[words]);
    }
    assert_eq!(
        (memory.marginal(&Values::new()).unwrap(), memory.archive().entries().len()),
        (before, 1)
    );
    memory.remember(term(case.night("b").input("beam", "2"))).unwrap();
    let both = Allow { duplicate: true, shared_inputs: true };
    memory.remember_with(term(case.night("a").input("beam", "1")), both).unwrap();

    let mut chain = Memory::new(&linked);
    chain.remember(case.term(&linked, &case.night("a").time(1.0))).unwrap();
    refused(
        chain.remember_with(case.term(&linked, &case.night("a").time(2.0)), both),
        &["count twice"],
    );
    refused(chain.remember(case.term(&linked, &case.night("b").time(1.0))), &["the time of `a`"]);
    refused(chain.remember(case.term(&linked, &case.night("b"))), &["every night or none"]);

    let modelled = theta_and_air([2, 1], Prior::normal(0.4, 2.5))
        .per_night("air")
        .represents("beam", ["theta"])
        .build()
        .unwrap();
    let mut memory = Memory::new(&modelled);
    ["a", "b"]
        .iter()
        .for_each(|id| memory.remember(term(case.night(id).input("beam", "1"))).unwrap());
    refused(Memory::open(memory.archive().clone(), &parts, None), &["same `beam`"]);
    let mut limits = Limits { floors: [("theta".to_owned(), 10.0)].into(), ..Limits::default() };
    refused(memory.audit(&limits), &["`theta`", "systematic floor"]);
    limits.modelled = vec!["beam".into()];
    assert!(memory.audit(&limits).unwrap().floors["theta"].below_floor);
    limits.modelled = vec!["bean".into()];
    refused(memory.audit(&limits), &["did you mean `beam`"]);
}

#[test]
fn unsound_declarations_and_nights_are_refused() {
    let (normal, drift) = (
        || Prior::normal(0.0, 1.0),
        |tau: rheplicant::Expr| Transition::ornstein_uhlenbeck(tau, 1.0),
    );
    let usual = || theta_and_air([1, 2], normal());
    for (builder, words) in [
        (usual().per_night("air").per_night("theta"), "needs a global"),
        (usual().latent("free", Latent::unconstrained().init(1.0)), "`free` has no prior"),
        (theta_and_air([1, 1], Prior::uniform(0.0, 1.0)).per_night("air"), "normal prior"),
        (usual().per_night("aire"), "did you mean `air`"),
        (usual().per_night("air").per_night("air"), "two scopes"),
        (usual().linked("air", drift(var("air").exp())), "not global"),
        (usual().linked("air", drift((-1.0).into())), "above zero"),
        (usual().linked("air", Transition::new(0.5, 1.0, 1.0)), "2 x 2"),
        (
            usual()
                .latent("b", normal())
                .linked("air", drift(1.0.into()))
                .linked("b", drift(1.0.into())),
            "second linked",
        ),
        (usual().latent("b", Prior::normal(var("air"), 1.0)).per_night("air"), "not global"),
        (usual().per_night("air").represents("beam", ["air"]), "must be a global"),
        (theta_and_air([5000, 1], normal()), "at most 4096"),
    ] {
        refused(builder.build(), &[words]);
    }
    let parts = Factorization::builder().latent("theta", normal()).build().unwrap();
    let of = |column: [f64; 3]| {
        Compressor::of_matrices(&parts, [("theta", Array::column(column))], None).unwrap()
    };
    let (data, radiometer) = (Array::row([1.0, 2.0, 4.0]), NoiseModel::radiometer(25.0, 4.0));
    let night = Night::new(&data, &NoiseModel::homoscedastic(1.0)).unwrap();
    refused(Night::new(&data, &NoiseModel::homoscedastic(f64::NAN)), &["sigma"]);
    refused(Night::new(&data, &NoiseModel::inferred(var("theta"))), &["inferred"]);
    refused(of([1.0, f64::NAN, 1.0]).compress(&night), &["not finite"]);
    refused(of([1.0; 3]).compress(&night.clone().template("short", 1.0.into())), &["`short`"]);
    refused(Compressor::of_matrices(&parts, [("other", data.clone())], None), &["`other`"]);
    // A template that the design can imitate leaves only rounding, which must not be scaled up.
    let inside = of([0.1, 0.7, 0.3]).compress(&night.template("same", Array::row([0.3, 2.1, 0.9])));
    assert_eq!(inside.unwrap().record.projections[0].1, 0.0);

    let varying = Night::new(&data, &radiometer).unwrap();
    refused(of([1.0; 3]).compress(&varying), &["freeze the noise"]);
    let frozen = of([1.0; 3]).freeze_noise(Array::row([2.0; 3])).compress(&varying).unwrap();
    assert_eq!(frozen.record.estimator.noise_frozen_at, "reference");
    same(
        "frozen",
        frozen.form.log_likelihood(&at(&2.0.into())).unwrap(),
        varying.log_likelihood(&Array::row([2.0; 3])).unwrap(),
    );

    let errors = [(1, vec![2.0, 6.0]), (4, vec![1.0, 3.0])];
    assert!(
        shrinkage_power(&errors)
            .unwrap()
            .to_string()
            .contains("-0.500. That is -1/2 by construction")
    );
    refused(shrinkage_power(&errors[..1]), &["two or more"]);
    refused(Memory::new(&parts).archive().coherent_mode(), &["no nights"]);
}
