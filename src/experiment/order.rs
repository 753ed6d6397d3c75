//! Guards values that go by position against a table whose rows had to be sorted.

use super::document::{Item, Value};
use crate::data::{Kind, Recording};
use crate::failure::Result;

/// Such values could follow either the file's order or the sorted one, so they are refused.
pub fn check(document: &Item, recording: &Recording) -> Result<()> {
    let sorted = recording.values.shape().into_iter().zip(recording.reordered);
    let lengths: Vec<_> = sorted.filter_map(|(len, moved)| moved.then_some(len)).collect();
    if lengths.is_empty() {
        return Ok(());
    }
    let side = ["flags", "weights"].into_iter().filter_map(|key| document.get("data")?.get(key));
    // A table of flags goes by time and frequency.
    let side = side.filter(|item| item.entries().is_err());
    let sections = ["environment", "site", "twin", "latents", "fit"].map(|key| document.get(key));
    let temperature = document.get("grid").and_then(|grid| grid.get("temperature"));
    let sections = sections.into_iter().flatten().chain(temperature);
    let mut found = side.chain(sections.filter_map(|section| by_position(section, &lengths)));
    match found.next() {
        Some(item) => Err(item.error(format!(
            "these values go by position, but the rows of {} are not in ascending time and \
             frequency; sort both alike",
            recording.path.display()
        ))),
        None => Ok(()),
    }
}

/// A sweep has frequencies of its own.
fn is_sweep(file: &Item) -> bool {
    matches!(file.file().and_then(|path| Kind::of(&path)), Ok(Kind::Touchstone | Kind::Hdf5))
}

fn by_position<'a>(item: &'a Item, lengths: &[usize]) -> Option<&'a Item> {
    match &item.value {
        Value::Table(entries) => entries.iter().find_map(|(key, entry)| match &**key {
            "file" if is_sweep(entry) => None,
            "file" | "matrix" | "covariance" => Some(entry),
            "coefficients" | "size" | "into" | "without" | "jeffreys" | "blocks" => None,
            _ => by_position(entry, lengths),
        }),
        Value::List(items) if items.iter().any(|item| matches!(item.value, Value::Table(_))) => {
            items.iter().find_map(|item| by_position(item, lengths))
        }
        Value::List(items) => lengths.contains(&items.len()).then_some(item),
        _ => None,
    }
}
