//! The reports on a memory, for nights whose information is known by hand.

use rheplicant::{Array, Key};
use rheplicant_campaign::*;
use rheplicant_infer::{Auto, NoiseModel, Prior, Values};

use crate::support::*;

/// Two nights that each measure `a` to 0.25 and `b` to 2. They give `a = 3` and `b = 1`.
fn memory(a: Prior, b_column: [f64; 2]) -> Memory {
    let parts = Factorization::builder().latent("a", a).latent("b", Prior::normal(0.0, 30.0));
    let parts = parts.build().unwrap();
    let matrices = [("a", Array::column([2.0, 0.0])), ("b", Array::column(b_column))];
    let compressor = Compressor::of_matrices(&parts, matrices, None).unwrap();
    let mut memory = Memory::new(&parts);
    for data in [[5.9, 0.2], [6.1, 0.3]] {
        let night = Night::new(&Array::row(data), &NoiseModel::homoscedastic(0.5)).unwrap();
        memory.remember(compressor.compress(&night).unwrap()).unwrap();
    }
    memory
}

#[test]
fn an_audit_gives_the_range_of_the_information_and_what_is_unconstrained() {
    let audit = |column| memory(Prior::normal(0.0, 9.0), column).audit(&Limits::default()).unwrap();
    let (whole, blind) = (audit([0.0, 0.25]), audit([0.0; 2]));
    let Conditioning { smallest_eigenvalue, condition_number } = whole.conditioning[0];
    close("range", &[smallest_eigenvalue, condition_number], &[0.5, 64.0], 1e-12);
    assert_eq!((whole.ids.len(), whole.n_observed, whole.reduced), (2, 4, 0));
    assert!(whole.unconstrained.is_empty() && whole.bias_ratios["a"] == 0.0);
    assert_eq!(blind.unconstrained, ["b"]);
    assert!(blind.conditioning[0].condition_number.is_infinite());
}

#[test]
fn the_misfit_is_the_distance_from_what_the_nights_show() {
    let at = |a: f64| Values::from([("a".into(), a.into()), ("b".into(), 1.0.into())]);
    let free = memory(Prior::normal(0.0, 9.0), [0.0, 0.25]);
    assert_eq!(free.misfit(&at(3.0)).unwrap(), 0.0);
    // A chi-squared of 8 on 2 degrees of freedom has the chance exp(-4), which is 2.09 sigma.
    assert!((free.misfit(&at(3.5)).unwrap() - 2.09).abs() < 0.02);
    let misses = |memory: &Memory| {
        let notes = memory.sample(&Auto::default(), Key::new(1)).unwrap().notes;
        assert!(notes.iter().all(|note| !note.contains("per degree of freedom")), "{notes:?}");
        notes.iter().any(|note| note.contains("misses the nights"))
    };
    assert!(!misses(&free) && misses(&memory(Prior::normal(0.0, 0.01), [0.0, 0.25])));
}
