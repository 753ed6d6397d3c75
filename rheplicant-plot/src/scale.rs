//! Axes that can be read: short numbers, with the unit, the prefix and any offset in the label.

/// What an axis shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quantity {
    /// Its name.
    pub name: String,
    /// Its unit, without a prefix, or nothing if it has none.
    pub unit: String,
}

impl Quantity {
    /// A quantity whose values are in `unit`. `Hz`, `K`, `m` and `s` get prefixes as needed.
    pub fn new(name: impl Into<String>, unit: impl Into<String>) -> Self {
        Self { name: name.into(), unit: unit.into() }
    }

    pub(crate) fn frequency() -> Self {
        Self::new("frequency", "Hz")
    }

    pub(crate) fn time() -> Self {
        Self::new("time", "s")
    }

    pub(crate) fn renamed(&self, name: impl Into<String>) -> Self {
        Self::new(name, &self.unit)
    }
}

/// The map from values to the numbers on an axis.
pub(crate) struct Scale {
    offset: f64,
    factor: f64,
    /// The ends, as shown.
    pub range: [f64; 2],
    pub label: String,
}

impl Scale {
    pub fn new(quantity: &Quantity, [low, high]: [f64; 2]) -> Self {
        let (low, high) = if (high - low).is_finite() { (low, high) } else { (0.0, 1.0) };
        let size = low.abs().max(high.abs());
        let pad = if high - low > 1e-14 * size && size > 1e-290 {
            0.0
        } else {
            0.1 * if size > 1e-290 { size } else { 1.0 }
        };
        let (low, high) = (low - pad, high + pad);
        // Where the first digits never change, they move into the label.
        let grain = ((high - low).log10().ceil() + 1.0) as i32;
        let text = format!(
            "{:.1$e}",
            0.5 * (low + high),
            (size.log10().floor() as i32).saturating_sub(grain).clamp(0, 15) as usize
        );
        let offset: f64 = if high - low < 2e-3 * size { text.parse().unwrap_or(0.0) } else { 0.0 };
        let order = (low - offset).abs().max((high - offset).abs()).log10().floor() as i32;
        let power = if (-2..=4).contains(&order) { 0 } else { order.div_euclid(3) * 3 };
        let prefix = [(9, "G"), (6, "M"), (3, "k"), (0, ""), (-3, "m"), (-6, "µ"), (-9, "n")]
            .into_iter()
            .find(|prefix| prefix.0 == power);
        let (factor, unit) = match (&*quantity.unit, prefix) {
            ("s", _) if (4..7).contains(&order) => (3600.0, "h".into()),
            (unit, _) if power == 0 => (1.0, unit.into()),
            (unit @ "Hz", Some((_, prefix))) | (unit @ ("K" | "m" | "s"), Some((..0, prefix))) => {
                (10f64.powi(power), format!("{prefix}{unit}"))
            }
            (unit, _) => (10f64.powi(power), format!("1e{power} {unit}").trim_end().to_owned()),
        };
        let mut label = shortened(&quantity.name);
        if offset != 0.0 {
            let number = if (1e-4..1e6).contains(&offset.abs()) {
                offset.abs().to_string()
            } else {
                format!("{:e}", offset.abs())
            };
            label = format!(
                "{label} {} {number} {}",
                if offset > 0.0 { '−' } else { '+' },
                quantity.unit
            )
            .trim_end()
            .into();
        }
        if !unit.is_empty() {
            label += &format!(" ({unit})");
        }
        Self { offset, factor, range: [low, high].map(|value| (value - offset) / factor), label }
    }

    pub fn show(&self, value: f64) -> f64 {
        (value - self.offset) / self.factor
    }

    pub fn tick(&self, shown: f64) -> String {
        let places =
            (2.0 - (self.range[1] - self.range[0]).log10().floor()).clamp(1.0, 12.0) as usize;
        let text = format!("{shown:.places$}");
        let text = text.trim_end_matches('0').trim_end_matches('.');
        if text == "-0" { "0".into() } else { text.replace('-', "−") }
    }
}

/// The smallest and largest of the finite values. It is not finite if there are none.
pub(crate) fn extent(values: impl IntoIterator<Item = f64>) -> [f64; 2] {
    rheplicant::slices::extent(values.into_iter().filter(|value| value.is_finite()))
}

/// A name cut to fit an axis. Its end is kept, since that is where paths differ.
pub(crate) fn shortened(name: &str) -> String {
    const LONGEST: usize = 24;
    let letters: Vec<char> = name.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    match letters.len().checked_sub(LONGEST + 1) {
        Some(excess) => std::iter::once(&'…').chain(&letters[excess + 2..]).collect(),
        None => letters.into_iter().collect(),
    }
}
