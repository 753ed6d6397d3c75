//! What a column can mean, and how a header names it.

use rheplicant::Dimension;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Freq,
    Value,
    Time,
    Weight,
    Flag,
    Sigma,
    Switch,
}

impl Role {
    pub const ALL: [Self; 7] =
        [Self::Freq, Self::Value, Self::Time, Self::Weight, Self::Flag, Self::Sigma, Self::Switch];

    /// The role's key under `data.columns`.
    pub fn key(self) -> &'static str {
        self.usual_names()[0]
    }

    fn usual_names(self) -> &'static [&'static str] {
        match self {
            Self::Freq => &["freq", "frequency"],
            Self::Value => &["value", "data", "temperature"],
            Self::Time => &["time"],
            Self::Weight => &["weight", "weights"],
            Self::Flag => &["flag", "flags", "flagged"],
            Self::Sigma => &["sigma"],
            Self::Switch => &["switch"],
        }
    }

    pub fn dimension(self) -> Option<Dimension> {
        match self {
            Self::Freq => Some(Dimension::Frequency),
            Self::Time => Some(Dimension::Time),
            Self::Value | Self::Sigma => Some(Dimension::Temperature),
            _ => None,
        }
    }
}

/// A column that is looked for.
pub struct Column {
    pub role: Role,
    /// Its heading. Without one the role's usual names are tried, and it may be absent.
    pub name: Option<String>,
    /// The size of its unit, as the experiment states it.
    pub unit: Option<f64>,
}

impl Column {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.role.key())
    }

    /// The headings that are this column: those with its name or, if none is and the experiment gave
    /// the name, those that contain it as whole words, as `a: Tsky [K]` contains `Tsky`.
    pub fn find(&self, headings: &[Heading]) -> Vec<usize> {
        let names =
            self.name.as_deref().map_or(self.role.usual_names().to_vec(), |name| vec![name]);
        let names: Vec<_> = names
            .into_iter()
            .map(|name| Heading::new(name).words)
            .filter(|words| !words.is_empty())
            .collect();
        let matching = |test: fn(&[String], &[String]) -> bool| {
            (0..headings.len())
                .filter(|&at| names.iter().any(|name| test(&headings[at].words, name)))
                .collect::<Vec<_>>()
        };
        let same = matching(|heading, name| heading == name);
        if same.is_empty() && self.name.is_some() {
            matching(|heading, name| heading.windows(name.len()).any(|part| part == name))
        } else {
            same
        }
    }
}

/// One cell of a header.
#[derive(Clone)]
pub struct Heading {
    pub text: String,
    /// In lower case, without punctuation or the unit.
    words: Vec<String>,
    pub unit: Option<String>,
}

impl Heading {
    /// Whether `unit` stands in the brackets, or is a word after the first.
    pub fn states(&self, unit: &str) -> bool {
        self.unit.iter().chain(self.words.iter().skip(1)).any(|own| own.eq_ignore_ascii_case(unit))
    }

    /// The unit is what stands in brackets, or else a last word that is one: `freq_MHz`.
    pub fn new(text: &str) -> Self {
        let (name, bracketed) = match text
            .trim()
            .strip_suffix([']', ')'])
            .and_then(|open| open.rsplit_once(['[', '(']))
        {
            Some((name, unit)) => (name, Some(unit.trim())),
            None => (text, None),
        };
        let mut words: Vec<_> =
            name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let trailing = words.len() > 1
            && bracketed.is_none()
            && words.last().is_some_and(|word| rheplicant::unit(word).is_ok());
        let unit = if trailing { words.pop() } else { bracketed };
        Self {
            text: text.into(),
            words: words.iter().map(|word| word.to_lowercase()).collect(),
            unit: unit.map(String::from),
        }
    }
}
