//! Delimited text with a header, whose columns are read by name.

use std::borrow::Cow;
use std::path::Path;

use super::cells::{
    Cells, excerpt, has_content, has_decimal_comma, is_number, lines, number, split,
};
use super::columns::{Column, Heading, Role};
use super::header::{find_header, unit_size};
use crate::failure::{Failure, Result};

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
    heading: Heading,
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
                heading: headings[at].clone(),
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
            let is_total = |word| cells[0].trim_end_matches(':').eq_ignore_ascii_case(word);
            if !places.contains(&0) && ["total", "totals", "grand total"].into_iter().any(is_total)
            {
                let problem = "this row holds totals, not data; start it with # to skip it";
                return Err(Failure::on_line(path, line, problem));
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

    pub fn heading(&self, role: Role) -> Option<&Heading> {
        self.columns.iter().find(|column| column.role == role).map(|column| &column.heading)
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
                        column.heading.text,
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
