//! Delimited text: finds the header and the separator, and reads columns by name.

use std::borrow::Cow;
use std::path::Path;

use rheplicant::{Array, suggest};

use super::columns::{Column, Heading, Role};
use crate::failure::{Failure, Result};

/// A space stands for any run of white space.
pub const SEPARATORS: [char; 5] = ['\t', ';', ',', '|', ' '];
/// Cells that begin like a comment, but stand for a lost number.
const SPREADSHEET_ERRORS: [&str; 8] =
    ["#N/A", "#VALUE!", "#DIV/0!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"];
/// How far down a header is looked for.
const MAX_PREAMBLE: usize = 1000;

type Cells<'a> = Vec<Cow<'a, str>>;

/// The columns of a file that were asked for.
pub struct Table<'a> {
    path: &'a Path,
    /// The line of each row, counted from 1.
    pub lines: Vec<usize>,
    columns: Vec<Found<'a>>,
    decimal_comma: bool,
    /// The headings of the other columns.
    pub unused: Vec<String>,
}

struct Found<'a> {
    role: Role,
    heading: String,
    /// The size of the unit.
    unit: f64,
    cells: Cells<'a>,
}

impl<'a> Table<'a> {
    /// Columns that have a name must be there, and so must the `required` roles.
    pub fn with_header(
        path: &'a Path,
        text: &'a str,
        wanted: &[Column],
        required: &[Role],
    ) -> Result<Self> {
        let needed: Vec<_> = wanted
            .iter()
            .filter(|column| column.name.is_some() || required.contains(&column.role))
            .collect();
        let (header_line, separator, mut headings) = find_header(path, text, &needed)?;
        let mut rows = lines(text)
            .filter(|&(line, text)| line > header_line && has_content(text))
            .map(|(line, text)| (line, split(text, separator)))
            .peekable();
        // A second header row may hold the units.
        let bare = |cell: &str| cell.trim_matches(['[', ']', '(', ')']).to_owned();
        let is_units = |cells: &Cells| {
            cells.len() == headings.len()
                && cells.iter().any(|c| c == "-" || rheplicant::unit(&bare(c)).is_ok())
                && !cells.iter().any(|c| is_number(c))
        };
        if let Some((_, units)) = rows.next_if(|(_, cells)| is_units(cells)) {
            headings
                .iter_mut()
                .zip(units)
                .for_each(|(heading, unit)| _ = heading.unit.get_or_insert(bare(&unit)));
        }
        let (mut columns, mut places) = (Vec::new(), Vec::new());
        for column in wanted {
            let at = match column.find(&headings)[..] {
                [] => continue,
                [at] if !places.contains(&at) => at,
                [_] if column.name.is_none() => continue,
                _ => {
                    return Err(Failure::on_line(
                        path,
                        header_line,
                        format!(
                            "`{}` does not pick out one column of its own; give the full heading \
                             under data.columns.{}",
                            column.name(),
                            column.role.key()
                        ),
                    ));
                }
            };
            // An error bar with no unit of its own is in that of its value.
            let value = columns.iter().find(|found: &&Found| found.role == Role::Value);
            let unit = unit_size(
                column,
                &headings[at],
                value.filter(|_| column.role == Role::Sigma).map_or(1.0, |value| value.unit),
            )
            .map_err(|problem| Failure::on_line(path, header_line, problem))?;
            columns.push(Found {
                role: column.role,
                heading: headings[at].text.clone(),
                unit,
                cells: Vec::new(),
            });
            places.push(at);
        }
        let others = headings
            .iter()
            .enumerate()
            .filter(|(at, heading)| !places.contains(at) && !heading.text.is_empty());
        let unused = others.map(|(_, heading)| heading.text.clone()).collect();
        let mut lines = Vec::new();
        for (line, mut cells) in rows {
            if cells.len() == headings.len()
                && cells.iter().zip(&headings).all(|(cell, heading)| *cell == heading.text)
            {
                continue;
            }
            if cells.len() < headings.len()
                || cells[headings.len()..].iter().any(|cell| !cell.is_empty())
            {
                let problem = format!(
                    "this row has {} cells, but the header on line {header_line} has {}",
                    cells.len(),
                    headings.len()
                );
                return Err(Failure::on_line(
                    path,
                    line,
                    format!("{problem}; complete the row, or start it with # to skip it"),
                ));
            }
            lines.push(line);
            columns
                .iter_mut()
                .zip(&places)
                .for_each(|(column, &at)| column.cells.push(std::mem::take(&mut cells[at])));
        }
        if lines.is_empty() {
            return Err(Failure::on_line(
                path,
                header_line,
                "there are no rows under this header; check that the file is complete",
            ));
        }
        let numeric = columns.iter().filter(|column| column.role != Role::Switch);
        let decimal_comma = has_decimal_comma(numeric.flat_map(|column| &column.cells));
        Ok(Self { path, lines, unused, columns, decimal_comma })
    }

    pub fn texts(&self, role: Role) -> Option<&[Cow<'a, str>]> {
        self.columns.iter().find(|column| column.role == role).map(|column| &column.cells[..])
    }

    /// A column's numbers in base units. Each must be finite, but for the rows that are `ignored`.
    pub fn numbers(&self, role: Role, ignored: impl Fn(usize) -> bool) -> Result<Option<Vec<f64>>> {
        let Some(column) = self.columns.iter().find(|column| column.role == role) else {
            return Ok(None);
        };
        let read = |(row, cell): (usize, &Cow<str>)| match number(cell, self.decimal_comma) {
            Some(value) if value.is_finite() => Ok(value * column.unit),
            _ if ignored(row) => Ok(f64::NAN),
            _ => {
                let remedy = match role {
                    _ if cell.contains(',') => {
                        "a comma here could mark decimals or thousands, so write a plain number \
                         with a decimal point"
                    }
                    Role::Value | Role::Sigma => {
                        "correct it, or flag the row or give it a weight of 0"
                    }
                    _ => "correct it, or start the row with # to skip it",
                };
                Err(self.error(
                    row,
                    format!(
                        "`{}` is `{}`, which is not a finite number; {remedy}",
                        column.heading,
                        excerpt(cell)
                    ),
                ))
            }
        };
        column.cells.iter().enumerate().map(read).collect::<Result<_>>().map(Some)
    }

    pub fn error(&self, row: usize, message: impl std::fmt::Display) -> Failure {
        Failure::on_line(self.path, self.lines[row], message)
    }
}

/// The last line above the numbers that names every needed column, its separator and its headings.
fn find_header(path: &Path, text: &str, needed: &[&Column]) -> Result<(usize, char, Vec<Heading>)> {
    let (mut header, mut nearest) = (None, (0, 0, Vec::new()));
    for (line, text) in lines(text).take(MAX_PREAMBLE).filter(|(_, text)| text.len() < 1 << 16) {
        if header.is_some() && is_row_of_numbers(text) {
            break;
        }
        let candidates = SEPARATORS
            .into_iter()
            .filter(|&separator| separator == ' ' || text.contains(separator));
        for separator in candidates {
            let headings = headings(text.trim_start_matches(['#', '%', '!']), separator);
            let mut places: Vec<_> = needed
                .iter()
                .filter_map(|column| column.find(&headings).first().copied())
                .collect();
            places.sort_unstable();
            places.dedup();
            if places.len() == needed.len() {
                // A comment under the real header may mention the columns too.
                if header.is_none() || has_content(text) {
                    header = Some((line, separator, headings));
                }
                break;
            }
            if places.len() > nearest.0 {
                nearest = (places.len(), line, headings);
            }
        }
    }
    header.ok_or_else(|| {
        let (_, line, headings) = nearest;
        let missing =
            needed.iter().find(|column| column.find(&headings).is_empty()).unwrap_or(&needed[0]);
        let remedy = format!("name the right one under data.columns.{}", missing.role.key());
        match line {
            0 => Failure::in_file(
                path,
                format!(
                    "no header names a column `{}`; add a header row, or {remedy}",
                    missing.name()
                ),
            ),
            _ => {
                let hint = suggest(
                    missing.name(),
                    headings.iter().map(|heading| excerpt(&heading.text)).take(30),
                );
                Failure::on_line(
                    path,
                    line,
                    format!("there is no column `{}`; {remedy} ({hint})", missing.name()),
                )
            }
        }
    })
}

pub fn headings(line: &str, separator: char) -> Vec<Heading> {
    let mut cells: Vec<String> = Vec::new();
    for cell in split(line, separator) {
        match cells.last_mut() {
            // Between spaces, `a: Tsky [K]` is still one heading.
            Some(last)
                if separator == ' ' && (last.ends_with(':') || cell.starts_with(['[', '('])) =>
            {
                *last += &format!(" {cell}")
            }
            _ => cells.push(cell.into_owned()),
        }
    }
    while cells.last().is_some_and(String::is_empty) {
        cells.pop();
    }
    cells.iter().map(|cell| Heading::new(cell)).collect()
}

fn unit_size(column: &Column, heading: &Heading, unstated: f64) -> Result<f64, String> {
    let (Some(wanted), key) = (column.role.dimension(), column.role.key()) else { return Ok(1.0) };
    let written = heading.unit.as_deref().filter(|unit| !["", "-"].contains(unit));
    let known = written.and_then(|unit| rheplicant::unit(unit).ok());
    let remedy = format!("state it under [data], as in units.{key} = \"{}\"", wanted.symbol());
    match (known, column.unit) {
        (Some((_, found)), _) if found != wanted => Err(format!(
            "`{}` cannot be the {key} column, whose unit is one such as {}; check data.columns",
            heading.text,
            wanted.symbol()
        )),
        (Some((size, _)), Some(stated)) if size != stated => {
            Err(format!("the unit of `{}` contradicts data.units.{key}; correct one", heading.text))
        }
        (Some((size, _)), _) | (None, Some(size)) => Ok(size),
        (None, None) if written.is_some() => {
            Err(format!("the unit of `{}` is not known; {remedy}", heading.text))
        }
        (None, None) if matches!(column.role, Role::Freq | Role::Time) => Err(format!(
            "`{}` has no unit; add one to the heading in brackets, or {remedy}",
            heading.text
        )),
        (None, None) => Ok(unstated),
    }
}

/// A file of nothing but numbers and comments, with a row for each line.
pub fn matrix(path: &Path, text: &str) -> Result<Array> {
    let content = || lines(text).filter(|(_, text)| has_content(text));
    let (first_line, first) = content().next().ok_or_else(|| {
        Failure::in_file(path, "it holds no numbers; check that the file is complete")
    })?;
    let separator = separator(first);
    let row = |text| {
        let mut cells = split(text, separator);
        cells.pop_if(|last| last.is_empty() && first.trim_end().ends_with(separator));
        cells
    };
    let (width, mut values) = (row(first).len(), Vec::new());
    let decimal_comma = separator != ','
        && text.contains(',')
        && has_decimal_comma(content().flat_map(|(_, text)| row(text)));
    for (line, text) in content() {
        let cells = row(text);
        check_width(path, line, cells.len(), first_line, width)?;
        for cell in cells {
            let problem = || {
                format!(
                    "`{}` is not a number; start a line with # to skip it, or name the columns",
                    excerpt(&cell)
                )
            };
            let value = if cell.is_empty() { Some(f64::NAN) } else { number(&cell, decimal_comma) };
            values.push(value.ok_or_else(|| Failure::on_line(path, line, problem()))?);
        }
    }
    Array::new([values.len() / width, width], values).map_err(Failure::new)
}

pub fn separator(row: &str) -> char {
    SEPARATORS.into_iter().find(|&separator| row.contains(separator)).unwrap_or(' ')
}

/// Refuses a row of `found` cells, if the one on line `first` has another `width`.
pub fn check_width(
    path: &Path,
    line: usize,
    found: usize,
    first: usize,
    width: usize,
) -> Result<()> {
    if found == width {
        return Ok(());
    }
    let problem = format!("this row has {found} values, but line {first} has {width}; complete it");
    Err(Failure::on_line(path, line, problem))
}

pub fn starts_with_numbers(text: &str) -> bool {
    lines(text).find(|(_, text)| has_content(text)).is_some_and(|(_, text)| is_row_of_numbers(text))
}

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

fn is_row_of_numbers(line: &str) -> bool {
    has_content(line)
        && line
            .split(SEPARATORS)
            .map(|cell| cell.trim_matches('"'))
            .find(|cell| !cell.is_empty())
            .is_some_and(is_number)
}

pub fn is_number(cell: &str) -> bool {
    number(cell, true).or(number(cell, false)).is_some()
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

fn excerpt(text: &str) -> String {
    text.chars().take(40).flat_map(char::escape_debug).collect()
}
