//! What the columns of a CST far-field export mean.

/// How a column's numbers give power.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scale {
    /// A field in decibels is 20 log10 of it, so the power is the same function in both cases.
    Decibels,
    Field,
    Power,
}

impl Scale {
    pub fn power(self, value: f64) -> f64 {
        match self {
            Self::Decibels => 10f64.powf(value / 10.0),
            Self::Field => value * value.abs(),
            Self::Power => value,
        }
    }
}

#[derive(Debug)]
pub(super) struct Header {
    pub width: usize,
    /// The columns of theta and of phi, each with the degrees in its unit.
    pub angles: [(usize, f64); 2],
    pub total: (usize, Scale),
    /// The two polarisations, if both are there.
    pub parts: Option<[(usize, Scale); 2]>,
    /// The title and unit of the total.
    pub quantity: String,
    pub has_commas: bool,
}

const FIELDS: &[&str] = &["e", "h", "v", "efield", "hfield", "epattern", "hpattern"];
const POWERS: &[&str] = &["dir", "directivity", "gain", "grlz", "realizedgain", "p", "power"];
const PARTS: [[&str; 2]; 4] =
    [["theta", "phi"], ["cross", "copol"], ["horiz", "verti"], ["left", "right"]];

/// The letters and digits, in lower case.
fn plain(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

/// Each column's title and unit, if the line is a header: `Theta [deg.]  Phi [deg.]  Abs(...)[dBi]`.
pub(super) fn titles(line: &str) -> Option<Vec<(String, String)>> {
    let columns = line.split(']').filter_map(|column| column.split_once('['));
    let columns: Vec<_> = columns.map(|(title, unit)| (plain(title), plain(unit))).collect();
    let has = |name: &str| columns.iter().any(|column| column.0 == name);
    (has("theta") && has("phi")).then_some(columns)
}

impl Header {
    pub fn parse(line: &str, columns: &[(String, String)]) -> Result<Self, String> {
        let position = |title: &str| columns.iter().position(|column| column.0 == title);
        let [theta, phi] = ["theta", "phi"].map(|title| {
            let at = position(title).unwrap_or_default();
            match &*columns[at].1 {
                "deg" | "degree" | "degrees" => Ok((at, 1.0)),
                "rad" => Ok((at, 1f64.to_degrees())),
                other => Err(format!("{title} is in `{other}`; export it in degrees")),
            }
        });
        let find = |names: &[&str]| names.iter().find_map(|name| position(&format!("abs{name}")));
        let (total, is_field) = match (find(POWERS), find(FIELDS)) {
            (Some(at), _) => (at, false),
            (None, Some(at)) => (at, true),
            (None, None) => {
                return Err("no column is a total directivity, gain, power or field, such as \
                            Abs(Dir.) or Abs(E); export one of those"
                    .into());
            }
        };
        let scale = |at: usize| match (&*columns[at].1, is_field) {
            (unit, _) if unit.starts_with("db") => Ok((at, Scale::Decibels)),
            ("" | "vm" | "am" | "v" | "a", true) => Ok((at, Scale::Field)),
            ("" | "wm2" | "vam2" | "wm" | "w", false) => Ok((at, Scale::Power)),
            (unit, _) => Err(format!(
                "the unit `{unit}` of column {} does not fit its title; export it in dBi",
                at + 1
            )),
        };
        let parts = PARTS.iter().find_map(|[first, second]| {
            Some([scale(find(&[first])?).ok()?, scale(find(&[second])?).ok()?])
        });
        let written = line.split_inclusive(']').filter(|column| column.contains('[')).nth(total);
        Ok(Self {
            width: columns.len(),
            angles: [theta?, phi?],
            total: scale(total)?,
            parts,
            quantity: written.unwrap_or_default().replace([' ', '\t', '"', ',', ';'], ""),
            has_commas: line.replace([' ', '"'], "").contains("],"),
        })
    }
}
