//! Delimited text as lines, cells and numbers, however it was saved.

use std::borrow::Cow;

/// A space stands for any run of white space.
pub const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];
/// Cells that begin like a comment, but stand for a lost number.
const SPREADSHEET_ERRORS: [&str; 8] =
    ["#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"];

pub type Cells<'a> = Vec<Cow<'a, str>>;

/// The lines with their numbers, whichever way they end.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')))
}

pub fn has_content(line: &str) -> bool {
    let start = line.trim_start();
    let is_error = || SPREADSHEET_ERRORS.iter().any(|error| start.starts_with(error));
    (!start.starts_with(['#', '%', '!']) || is_error())
        && line
            .chars()
            .any(|c| !c.is_whitespace() && !SEPARATORS.contains(&c) && !"\"\x1a".contains(c))
}

pub fn starts_with_numbers(text: &str) -> bool {
    lines(text).find(|(_, text)| has_content(text)).is_some_and(|(_, text)| is_row_of_numbers(text))
}

pub fn is_row_of_numbers(line: &str) -> bool {
    has_content(line)
        && line
            .split(SEPARATORS)
            .map(|cell| cell.trim_matches('"'))
            .find(|cell| !cell.is_empty())
            .is_some_and(is_number)
}

pub fn separator(row: &str) -> char {
    SEPARATORS.into_iter().find(|&separator| row.contains(separator)).unwrap_or(' ')
}

pub fn split(line: &str, separator: char) -> Cells<'_> {
    if line.contains('"') {
        let padded = line
            .split(separator)
            .map(str::trim)
            .filter(|cell| separator != ' ' || !cell.is_empty());
        let line = padded.collect::<Vec<_>>().join(&separator.to_string());
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .delimiter(separator as u8)
            .buffer_capacity(line.len() + 1)
            .from_reader(line.as_bytes());
        return reader
            .records()
            .flatten()
            .take(1)
            .flat_map(|record| {
                record.iter().map(|cell| cell.trim().to_owned().into()).collect::<Cells>()
            })
            .collect();
    }
    match separator {
        ' ' => line.split_whitespace().map(Cow::from).collect(),
        _ => line.split(separator).map(|cell| cell.trim().into()).collect(),
    }
}

pub fn is_number(cell: &str) -> bool {
    number(cell, true).or(number(cell, false)).is_some()
}

pub fn number(cell: &str, decimal_comma: bool) -> Option<f64> {
    cell.parse().ok().or_else(|| match &*cell.to_lowercase() {
        "true" | "yes" => Some(1.0),
        "false" | "no" => Some(0.0),
        // A typeset minus, and Fortran's exponent.
        other => other
            .replace('\u{2212}', "-")
            .replace('d', "e")
            .replace(',', if decimal_comma { "." } else { "," })
            .parse()
            .ok(),
    })
}

/// Whether commas mark decimals: no cell has a point, and one has a comma that cannot mark thousands.
pub fn has_decimal_comma<S: AsRef<str>>(cells: impl Iterator<Item = S>) -> bool {
    let mut proven = false;
    for cell in cells {
        if cell.as_ref().contains('.') {
            return false;
        }
        let parts = cell.as_ref().trim_start_matches(['-', '+']).split_once(',');
        proven |= parts.is_some_and(|(whole, rest)| {
            !rest.contains(',') && (rest.len() != 3 || whole.len() > 3 || whole == "0")
        });
    }
    proven
}

pub fn excerpt(text: &str) -> String {
    text.chars().take(40).flat_map(char::escape_debug).collect()
}
