//! The square-root information form.

use std::f64::consts::TAU;

use rheplicant::{Array, Key};
use rheplicant_campaign::Form;
use rheplicant_infer::{Root, Values};

use super::cases::*;
use crate::support::*;

#[test]
fn the_triangle_has_the_products_of_its_rows_at_every_size() {
    let stream = &mut Key::new(4).stream();
    for [count, dim] in [[1, 40], [3, 3], [37, 9], [700, 20], [100, 130], [300, 130]] {
        // The last column repeats the first, and another is empty.
        let rows = random(stream, [count, dim]);
        let entry = |i: usize, j: usize| if j == 1 { 0.0 } else { rows.at(i, j % (dim - 1)) };
        let mut root = Root::zero(dim);
        (0..2).for_each(|_| root.absorb(count, entry));
        assert_eq!(root.drop_dependent(dim, 1e-11), count.min(dim - 2));
        let got =
            Array::from_fn([dim; 2], |a, b| root.rows().iter().map(|row| row[a] * row[b]).sum());
        let want = Array::from_fn([dim; 2], |a, b| {
            (0..count).map(|i| 2.0 * entry(i, a) * entry(i, b)).sum()
        });
        close(format!("{count} x {dim}"), got.values(), want.values(), 1e-13);
    }
}

#[test]
fn forms_marginalise_in_any_units_and_refuse_what_diverges() {
    let columns = vec![("hertz".to_owned(), [1, 1]), ("kelvin".to_owned(), [1, 1])];
    let rows = Array::new([3, 2], vec![1e-12, 0.0, 0.0, 1e6, 0.0, 0.0]).unwrap();
    let form = Form::new(columns.clone(), &rows, &[1.0, 2.0, 1e9], 5e17).unwrap();
    assert_eq!(form.marginalise(&[]).unwrap(), form);
    same(
        "integral",
        form.marginalise(&["kelvin", "hertz"]).unwrap().parts().2,
        TAU.ln() + 1e6f64.ln(),
    );
    let flat = Form::new(columns, &Array::row([1.0, 1.0]), &[0.5], 0.0).unwrap();
    refused(flat.marginalise(&["kelvin", "hertz"]), &["`hertz` diverges"]);
    refused(flat.marginalise(&["kelvin", "kelvin"]), &["twice"]);
    refused(flat.marginalise(&["kelven"]), &["did you mean `kelvin`"]);
    refused(flat.log_likelihood(&Values::new()), &["`hertz` needs a value"]);
    refused(flat.clone().combine(&Form::null(Vec::new())), &["columns are none"]);
    let held = flat.with_prior("hertz", &[0.0], &[3.0]).unwrap().marginalise(&["hertz"]).unwrap();
    let at = Values::from([("kelvin".into(), 2.5.into())]);
    same("with a prior", held.log_likelihood(&at).unwrap(), -0.2 - 0.5 * 10f64.ln());
}
