//! Finds a table's header, and the units that it states.

use std::path::Path;

use rheplicant::suggest;

use super::cells::{SEPARATORS, excerpt, has_content, is_row_of_numbers, lines, split};
use super::columns::{Column, Heading, Role};
use crate::failure::{Failure, Result};

/// How far down a header is looked for.
const MAX_PREAMBLE: usize = 1000;

/// The last line above the numbers that names every needed column, its separator and its headings.
pub fn find_header(
    path: &Path,
    text: &str,
    needed: &[&Column],
) -> Result<(usize, char, Vec<Heading>)> {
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
        // Data need two columns, so one alone was asked for by a `{ file, column }`.
        let remedy = match needed {
            [_] => "name the right one as `column`".to_owned(),
            _ => format!("name the right one under data.columns.{}", missing.role.key()),
        };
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

/// The size of the one of `units` that a heading states, or else 1.
pub fn size_among(units: &[(&str, f64)], heading: &Heading) -> Result<f64, String> {
    let written = heading.unit.as_deref().filter(|unit| !["", "-"].contains(unit));
    match (units.iter().find(|unit| heading.states(unit.0)), written) {
        (Some(unit), _) => Ok(unit.1),
        // A last word, as in `flux_74_MHz`, need not be the column's own unit.
        (None, Some(unit)) if !heading.text.trim_end().ends_with(unit) => Err(format!(
            "the unit `{unit}` of `{}` is not known here; write one of {} in the brackets",
            heading.text,
            units.iter().map(|unit| unit.0).collect::<Vec<_>>().join(", ")
        )),
        (None, _) => Ok(1.0),
    }
}

pub fn unit_size(column: &Column, heading: &Heading, unstated: f64) -> Result<f64, String> {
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
