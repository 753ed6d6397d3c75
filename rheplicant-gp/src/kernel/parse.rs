//! Reads a kernel from a formula.

use std::str::FromStr;

use rheplicant::{Error, Expr, Result};

use super::Kernel;

const MAX_DEGREE: f64 = 32.0;

/// Each kernel that text can name, with its arguments.
const KERNELS: [(&str, &[&str]); 12] = [
    ("rbf", &["length"]),
    ("matern12", &["length"]),
    ("matern32", &["length"]),
    ("matern52", &["length"]),
    ("rational_quadratic", &["length", "alpha"]),
    ("periodic", &["period", "smoothness"]),
    ("cosine", &["period"]),
    ("linear", &["centre", "length"]),
    ("polynomial", &["centre", "length", "degree"]),
    ("white", &["sd"]),
    ("constant", &["variance"]),
    ("mixing", &["weights"]),
];

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected =
            "a variance times a kernel, such as 400 * matern32(10 MHz), or a sum of those";
        read(&text.parse()?)?.ok_or_else(|| Error::setting("the kernel", text, expected))
    }
}

/// `None` for a formula with no kernel in it.
fn read(formula: &Expr) -> Result<Option<Kernel>> {
    let Some((name, args)) = formula.as_call() else { return Ok(None) };
    let parts = args.iter().map(read).collect::<Result<Vec<_>>>()?;
    if parts.iter().all(Option::is_none) {
        return leaf(name, args);
    }
    let part = |i: usize| parts[i].clone().unwrap_or_else(|| Kernel::constant(args[i].clone()));
    match (name, &parts[..]) {
        ("+", [_, _]) => Ok(Some(part(0) + part(1))),
        ("*", [_, _]) => Ok(Some(part(0) * part(1))),
        ("/", [_, None]) => Ok(Some((1.0 / args[1].clone()) * part(0))),
        _ => {
            let found = format!("`{}`", if name == "neg" { "-" } else { name });
            let expected = "`+` or `*`, since the others need not give a covariance";
            Err(Error::setting("an operation on a kernel", found, expected))
        }
    }
}

fn leaf(name: &str, args: &[Expr]) -> Result<Option<Kernel>> {
    let Some(&(name, wanted)) = KERNELS.iter().find(|kernel| kernel.0.eq_ignore_ascii_case(name))
    else {
        let is_sign = !name.starts_with(char::is_alphabetic);
        return match is_sign || Expr::call(name, [Expr::from(1.0)]).constant().is_ok() {
            true => Ok(None),
            false => Err(Error::unknown("kernel", name, KERNELS.map(|kernel| kernel.0))),
        };
    };
    if args.len() != wanted.len() {
        let expected = format!("{}, as in {name}({})", wanted.len(), wanted.join(", "));
        return Err(Error::setting("the number of the kernel's arguments", args.len(), expected));
    }
    let arg = |index: usize| args[index].clone();
    Ok(Some(match name {
        "rbf" => Kernel::rbf(arg(0)),
        "matern12" => Kernel::matern12(arg(0)),
        "matern32" => Kernel::matern32(arg(0)),
        "matern52" => Kernel::matern52(arg(0)),
        "rational_quadratic" => Kernel::rational_quadratic(arg(0), arg(1)),
        "periodic" => Kernel::periodic(arg(0), arg(1)),
        "cosine" => Kernel::cosine(arg(0)),
        "linear" => Kernel::linear(arg(0), arg(1)),
        "polynomial" => Kernel::polynomial(arg(0), arg(1), degree(&args[2])?),
        "white" => Kernel::white(arg(0)),
        "constant" => Kernel::constant(arg(0)),
        _ => Kernel::mixing(arg(0)),
    }))
}

fn degree(arg: &Expr) -> Result<u8> {
    match arg.constant()? {
        degree if degree.fract() == 0.0 && (0.0..=MAX_DEGREE).contains(&degree) => Ok(degree as u8),
        other => Err(Error::setting("the degree", other, format!("whole, from 0 to {MAX_DEGREE}"))),
    }
}
