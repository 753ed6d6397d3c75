//! The option line and the keywords that say how to read a file's numbers.

use num_complex::Complex64;

use super::Touchstone;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    S,
    Z,
    Y,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    RealImaginary,
    MagnitudeAngle,
    DecibelAngle,
}

impl Format {
    pub fn value(self, a: f64, b: f64) -> Complex64 {
        match self {
            Self::RealImaginary => Complex64::new(a, b),
            Self::MagnitudeAngle => Complex64::from_polar(a, b.to_radians()),
            Self::DecibelAngle => Complex64::from_polar(10f64.powf(a / 20.0), b.to_radians()),
        }
    }
}

#[derive(PartialEq)]
pub(super) struct Options {
    /// Hertz in one unit of the first column.
    pub unit: f64,
    pub kind: Kind,
    pub format: Format,
    /// One for all ports, or one for each.
    pub z0: Vec<Complex64>,
}

impl Options {
    /// Reads what follows the `#`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut unit, mut kind, mut format, mut z0) = (None, None, None, None);
        let text = text.to_ascii_uppercase();
        let mut words = text.split_whitespace().peekable();
        // A bare `#` asks for the standard's defaults. A line that names only some may have lost
        // the rest, and a wrong unit or format gives plausible numbers.
        if words.peek().is_none() {
            (unit, format) = (Some(1e9), Some(Format::MagnitudeAngle));
        }
        while let Some(word) = words.next() {
            let repeated = match word {
                "HZ" => unit.replace(1.0).is_some(),
                "KHZ" => unit.replace(1e3).is_some(),
                "MHZ" => unit.replace(1e6).is_some(),
                "GHZ" => unit.replace(1e9).is_some(),
                "S" => kind.replace(Kind::S).is_some(),
                "Z" => kind.replace(Kind::Z).is_some(),
                "Y" => kind.replace(Kind::Y).is_some(),
                "H" | "G" => {
                    return Err(format!("it holds {word}-parameters; export S-parameters"));
                }
                "RI" => format.replace(Format::RealImaginary).is_some(),
                "MA" => format.replace(Format::MagnitudeAngle).is_some(),
                "DB" => format.replace(Format::DecibelAngle).is_some(),
                "R" => {
                    let first = words.next().ok_or("`R` needs an impedance, as in `R 50`")?;
                    let more = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
                    let rest = std::iter::from_fn(|| words.next_if(more));
                    let all = [first].into_iter().chain(rest).take(Touchstone::MAX_PORTS + 1);
                    z0.replace(all.map(impedance).collect::<Result<_, _>>()?).is_some()
                }
                _ => {
                    return Err(format!(
                        "`{word:.40}` has no meaning on the option line, which reads like \
                         `# MHz S RI R 50`; a comment starts with `!`"
                    ));
                }
            };
            if repeated {
                return Err(format!("`{word}` repeats a setting of the option line; keep one"));
            }
        }
        Ok(Self {
            unit: unit.ok_or("the option line has no unit; add Hz, kHz, MHz or GHz")?,
            kind: kind.unwrap_or(Kind::S),
            format: format.ok_or("the option line has no format; add RI, MA or DB")?,
            z0: z0.unwrap_or(vec![50.0.into()]),
        })
    }
}

/// Which entries of the matrix a record holds, and in what order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Rows,
    Columns,
    Lower,
    Upper,
}

impl Order {
    /// The row and column of each pair in a record.
    pub fn places(self, ports: usize) -> Vec<[usize; 2]> {
        let all = (0..ports * ports).map(|i| [i / ports, i % ports]);
        let place = |[i, j]: [usize; 2]| match self {
            Self::Rows => Some([i, j]),
            Self::Columns => Some([j, i]),
            Self::Lower => (j <= i).then_some([i, j]),
            Self::Upper => (j >= i).then_some([i, j]),
        };
        all.filter_map(place).collect()
    }
}

/// What version 2 states before its data.
#[derive(Default)]
pub(super) struct Keywords {
    pub ports: Option<usize>,
    pub points: Option<usize>,
    pub noise_points: Option<usize>,
    pub reference: Option<Vec<Complex64>>,
    pub two_port_order: Option<Order>,
    pub matrix: Option<Order>,
}

impl Keywords {
    /// `name` is in lower case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let bad = |expected| format!("[{name}] is `{value:.40}`, but must be {expected}");
        let count = || value.parse().map_err(|_| bad("a whole number"));
        let repeated = match (name, value.to_ascii_lowercase().as_str()) {
            ("number of ports", _) => self.ports.replace(count()?).is_some(),
            ("number of frequencies", _) => self.points.replace(count()?).is_some(),
            ("number of noise frequencies", _) => self.noise_points.replace(count()?).is_some(),
            ("reference", _) => {
                let repeated = self.reference.replace(Vec::new()).is_some();
                self.extend_reference(value)?;
                repeated
            }
            ("two-port data order", "12_21") => self.two_port_order.replace(Order::Rows).is_some(),
            ("two-port data order", "21_12") => {
                self.two_port_order.replace(Order::Columns).is_some()
            }
            ("two-port data order", _) => return Err(bad("12_21 or 21_12")),
            ("matrix format", "full") => self.matrix.replace(Order::Rows).is_some(),
            ("matrix format", "lower") => self.matrix.replace(Order::Lower).is_some(),
            ("matrix format", "upper") => self.matrix.replace(Order::Upper).is_some(),
            ("matrix format", _) => return Err(bad("Full, Lower or Upper")),
            ("mixed-mode order", _) => {
                return Err("it holds mixed-mode parameters; export single-ended ones".into());
            }
            _ => return Err(format!("[{name:.40}] is not a keyword of the header; remove it")),
        };
        if repeated { Err(format!("[{name}] is given twice; keep one")) } else { Ok(()) }
    }

    /// Takes a line that continues `[Reference]`.
    pub fn extend_reference(&mut self, text: &str) -> Result<(), String> {
        for word in text.split_whitespace() {
            match &mut self.reference {
                Some(known) if known.len() < self.ports.unwrap_or(Touchstone::MAX_PORTS) => {
                    known.push(impedance(word)?);
                }
                _ => return Err(format!("`{word:.40}` comes before [Network Data]; move it")),
            }
        }
        Ok(())
    }

    /// The number of ports and the order of a record, once the header is complete.
    pub fn layout(&self) -> Result<(usize, Order), String> {
        let missing = |name| format!("[{name}] must come before the data; add it");
        let ports = self.ports.ok_or_else(|| missing("Number of Ports"))?;
        self.points.ok_or_else(|| missing("Number of Frequencies"))?;
        Ok(match self.matrix.unwrap_or(Order::Rows) {
            Order::Rows if ports == 2 => {
                (ports, self.two_port_order.ok_or_else(|| missing("Two-Port Data Order"))?)
            }
            order => (ports, order),
        })
    }
}

/// A real impedance, or a complex one as scikit-rf writes it: `(10+10j)`.
fn impedance(word: &str) -> Result<Complex64, String> {
    let value = match word.strip_prefix('(').and_then(|inner| inner.strip_suffix(')')) {
        Some(inner) => inner.to_ascii_lowercase().parse().unwrap_or(Complex64::ZERO),
        None => number(word)?.into(),
    };
    if value.re > 0.0 && value.is_finite() {
        return Ok(value);
    }
    Err(format!("the reference impedance is `{word:.40}`, but must be above zero"))
}

/// A finite number.
pub(super) fn number(word: &str) -> Result<f64, String> {
    word.parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(|| {
        let hint = if word.contains([',', ';']) {
            "Touchstone takes decimal points and spaces, not commas or semicolons"
        } else {
            "correct it, or start a comment with `!`"
        };
        format!("`{word:.40}` is not a finite number; {hint}")
    })
}
