//! TOML values that remember where they were written, so that every error can point there.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use rheplicant::suggest;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::data::{Kind, read_text};
use crate::failure::{Failure, Origin, Result, Source};

/// Long lists of values belong in files of their own.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug)]
pub enum Value {
    Integer(i128),
    Float(f64),
    Boolean(bool),
    Text(String),
    List(Vec<Item>),
    Table(IndexMap<String, Item>),
}

#[derive(Clone, Debug)]
pub struct Item {
    /// The dotted keys that lead here.
    path: Arc<str>,
    origin: Origin,
    pub value: Value,
}

impl Item {
    pub fn read(path: &Path) -> Result<Self> {
        if let kind @ (Kind::Array | Kind::Hdf5 | Kind::Weights | Kind::Touchstone | Kind::Maps) =
            Kind::of(path)?
        {
            return Err(kind.misplaced(path, "an experiment file, in TOML"));
        }
        let folder = path.parent().unwrap_or(Path::new("")).into();
        Self::parse(Source {
            name: path.display().to_string(),
            text: read_text(path, MAX_BYTES)?,
            folder,
        })
    }

    fn parse(source: Source) -> Result<Self> {
        let source = Arc::new(source);
        let origin = |span| Origin { source: source.clone(), span };
        let root = DeTable::parse(&source.text).map_err(|error| {
            let remedy = if error.message().contains("recurs") {
                "tables and lists may nest 80 levels deep"
            } else {
                "text, formulas and numbers with units go in straight quotes, as in \"70 MHz\", \
                 and numbers take a decimal point"
            };
            Failure::at(
                &origin(error.span().unwrap_or(0..0)),
                format!("this is not valid TOML: {} ({remedy})", error.message()),
            )
        })?;
        Self::convert(
            "".into(),
            origin(0..0),
            &Spanned::new(0..0, DeValue::Table(root.into_inner())),
        )
    }

    fn convert(path: Arc<str>, origin: Origin, value: &Spanned<DeValue>) -> Result<Self> {
        let at = |span| Origin { span, ..origin.clone() };
        let unreadable = || {
            Failure::at(
                &at(value.span()),
                format!("{path}: cannot read this value; write a number, or text in quotes"),
            )
        };
        let value = match value.get_ref() {
            DeValue::Integer(n) => Value::Integer(
                i128::from_str_radix(n.as_str(), n.radix()).map_err(|_| unreadable())?,
            ),
            DeValue::Float(x) => Value::Float(x.as_str().parse().map_err(|_| unreadable())?),
            DeValue::Boolean(flag) => Value::Boolean(*flag),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => Value::List(
                items
                    .iter()
                    .map(|item| Self::convert(path.clone(), at(item.span()), item))
                    .collect::<Result<_>>()?,
            ),
            DeValue::Table(entries) => {
                let entry = |(key, value): (&Spanned<toml::de::DeString>, _)| {
                    let name = key.get_ref().to_string();
                    let path =
                        if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                    Ok((name, Self::convert(path.into(), at(key.span()), value)?))
                };
                Value::Table(entries.iter().map(entry).collect::<Result<_>>()?)
            }
        };
        Ok(Self { path, origin, value })
    }

    /// Applies `KEY=VALUE` from the command-line `option`. A value that is not TOML is text.
    pub fn set(&mut self, option: &str, setting: &str) -> Result<()> {
        let malformed = || {
            Failure::new(format!("{option} {setting}: write KEY=VALUE, as in twin.noise.sigma=1.5"))
        };
        let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
        let parse = |value: &str| {
            Self::parse(Source {
                name: option.into(),
                text: format!("{key} = {value}"),
                folder: PathBuf::new(),
            })
        };
        let change = parse(value)
            .or_else(|_| parse(&toml::Value::from(value.trim()).to_string()))
            .map_err(|_| malformed())?;
        // The key's own depth says where merging stops, so that a table given as a value replaces.
        let depth = std::iter::successors(parse("0").ok(), |item| {
            item.entries().ok()?.values().next().cloned()
        })
        .count();
        self.merge(change, depth.saturating_sub(1));
        Ok(())
    }

    fn merge(&mut self, change: Self, depth: usize) {
        match (&mut self.value, change.value) {
            (Value::Table(own), Value::Table(changes)) if depth > 0 => {
                for (key, item) in changes {
                    match own.get_mut(&key) {
                        Some(old) => old.merge(item, depth - 1),
                        None => _ = own.insert(key, item),
                    }
                }
            }
            (_, value) => *self = Self { value, ..change },
        }
    }

    /// The file's name, and its text followed by each option that changed it.
    pub fn sources(&self) -> (&str, String) {
        fn collect<'a>(item: &'a Item, found: &mut Vec<&'a Arc<Source>>) {
            if !found.iter().any(|source| Arc::ptr_eq(source, &item.origin.source)) {
                found.push(&item.origin.source);
            }
            item.entries()
                .into_iter()
                .flat_map(IndexMap::values)
                .for_each(|entry| collect(entry, found));
        }
        let mut found = Vec::new();
        collect(self, &mut found);
        let options: String = found[1..]
            .iter()
            .map(|source| format!("\n# {} {}", source.name, source.text))
            .collect();
        (&found[0].name, found[0].text.clone() + &options)
    }

    /// Another value, as if it had been written here.
    pub fn holding(&self, value: Value) -> Self {
        Self { path: self.path.clone(), origin: self.origin.clone(), value }
    }

    pub fn error(&self, message: impl Display) -> Failure {
        match &*self.path {
            "" => Failure::in_file(Path::new(&self.origin.source.name), message),
            path => Failure::at(&self.origin, format!("{path}: {message}")),
        }
    }

    /// Gives a library's error this item's place.
    pub fn blame<T>(&self, result: Result<T, impl Display>) -> Result<T> {
        result.map_err(|error| self.error(error))
    }

    pub fn expected(&self, what: &str) -> Failure {
        self.error(format!("expected {what}"))
    }

    /// The entries of a table whose keys are the user's own names.
    pub fn entries(&self) -> Result<&IndexMap<String, Item>> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.expected("a table, such as { key = value }")),
        }
    }

    /// Refuses anything but a table with only these keys.
    pub fn keys(&self, known: &[&str]) -> Result<&Self> {
        let entries = self
            .entries()
            .map_err(|_| self.expected(&format!("a table with keys among {}", known.join(", "))))?;
        match entries.iter().find(|(key, _)| !known.contains(&key.as_str())) {
            Some((key, item)) => {
                Err(item.error(format!("unknown key `{key}`; {}", suggest(key, known))))
            }
            None => Ok(self),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().ok()?.get(key)
    }

    pub fn require(&self, key: &str) -> Result<&Self> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing; add it")))
    }

    /// The entry `key` as `read` takes it, if it is there.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The deepest item on the way down `keys`.
    pub fn nearest(&self, keys: &[&str]) -> &Self {
        keys.split_first()
            .and_then(|(key, rest)| Some(self.get(key)?.nearest(rest)))
            .unwrap_or(self)
    }

    /// The items of a list, or this one alone.
    pub fn each(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.expected("text in quotes")),
        }
    }

    pub fn texts(&self) -> Result<Vec<&str>> {
        self.each().iter().map(Self::text).collect()
    }

    pub fn file(&self) -> Result<PathBuf> {
        Ok(self.origin.source.folder.join(self.text()?))
    }

    pub fn boolean(&self) -> Result<bool> {
        match self.value {
            Value::Boolean(flag) => Ok(flag),
            _ => Err(self.expected("true or false")),
        }
    }

    pub fn whole<T: TryFrom<i128>>(&self) -> Result<T> {
        let whole = match self.value {
            Value::Integer(value) => Some(value),
            Value::Float(value) if value.fract() == 0.0 && value.abs() < 1e15 => {
                Some(value as i128)
            }
            _ => None,
        };
        whole.and_then(|value| T::try_from(value).ok()).ok_or_else(|| {
            self.expected("a whole number that is not negative, and of a sensible size")
        })
    }

    /// The option that this text names, in any letter case.
    pub fn choice<T: Clone>(&self, options: &[(&str, T)]) -> Result<T> {
        let name = self.text()?;
        let found = options
            .iter()
            .find(|option| option.0.eq_ignore_ascii_case(&name.trim().replace(['-', ' '], "_")));
        let unknown = || {
            self.error(format!(
                "`{name}` is not known; {}",
                suggest(name, options.iter().map(|option| option.0))
            ))
        };
        found.map(|option| option.1.clone()).ok_or_else(unknown)
    }
}
