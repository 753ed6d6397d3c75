//! The formula language.

use indexmap::IndexMap;
use rheplicant::{Basis, Expr, Field, Grid, Result};

use crate::support::{close, refused};

pub fn eval(text: &str) -> Result<Vec<f64>> {
    let values = IndexMap::from([("a".to_owned(), Field::per_channel([2.0, 3.0]))]);
    let grid = Grid::new([0.0, 4.0], [60e6, 70e6, 100e6])?;
    Ok(text.parse::<Expr>()?.eval(&values, Some(&grid))?.to_array()?.into_values())
}

#[test]
fn formulas_follow_the_usual_rules() {
    let cases: [(&str, &[f64]); 12] = [
        ("1 + 2*3 - 4/8", &[6.5]),
        ("-2^2", &[-4.0]),
        ("2^-1^2 + 2**3", &[8.5]),
        ("8 - 2 - 1", &[5.0]),
        ("1.5e3 mK + .5K", &[2.0]),
        ("freq / 10 MHz", &[6.0, 7.0, 10.0]),
        ("x^3", &[-1.0, -0.125, 1.0]),
        ("t * a[1]", &[0.0, 12.0]),
        ("exp(ln(a)) / mean(a)", &[0.8, 1.2]),
        ("legendre(a)", &[-1.0, 0.5, 5.0]),
        ("polynomial_t(a)", &[-1.0, 5.0]),
        ("unit_mean(a)", &[2.0, 3.0, -2.0]),
    ];
    cases.iter().for_each(|(text, want)| close(text, &eval(text).unwrap(), want, 1e-15));
}

#[test]
fn bad_formulas_say_what_is_wrong() {
    refused(eval("1 + * 2"), &["character 5"]);
    refused(eval("2 pi"), &["no unit `pi`", "write *"]);
    refused(eval("sine(x)"), &["did you mean `sin`"]);
    refused(eval("frq"), &["did you mean `freq`"]);
    refused(eval("a + x"), &["2 values", "3 values"]);
    refused(eval("a[2]"), &["under 2"]);
    refused(eval("exp(1, 2)"), &["arguments of `exp`"]);
    refused(eval(&"(".repeat(100_000)), &["at most 256"]);
    refused(eval(&"1+".repeat(100_000)), &["at most 256"]);
}

#[test]
fn a_basis_on_real_coordinates_stays_smooth_across_a_gap() {
    let matrix = Basis::Legendre.matrix_at(&[0.0, 1.0, 4.0], 3).unwrap();
    assert_eq!(matrix.values(), [1.0, -1.0, 1.0, 1.0, -0.5, -0.125, 1.0, 1.0, 1.0]);
}
