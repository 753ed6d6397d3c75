//! The columns of a table, with no experiment to say what they mean.

use std::path::Path;

use super::cells::{self, SEPARATORS, has_content, is_number, lines, split};
use super::{header, matrix};
use crate::failure::{Failure, Result};

pub struct Survey {
    pub rows: usize,
    pub columns: Vec<Extent>,
}

pub struct Extent {
    pub heading: Option<String>,
    /// How many cells are finite numbers, and the least and greatest of them.
    pub finite: usize,
    pub range: [f64; 2],
}

impl Survey {
    pub fn read(path: &Path) -> Result<Self> {
        let text = super::read_numbers(path)?;
        let is_row = |line: &str| {
            has_content(line)
                && line.split(SEPARATORS).any(|cell| is_number(cell.trim_matches('"')))
        };
        // A title may hold a number, so the last row tells the table's form.
        let (last_line, last) =
            lines(&text).filter(|(_, line)| is_row(line)).last().ok_or_else(|| {
                Failure::in_file(path, "it holds no rows of numbers; check that it is complete")
            })?;
        let separator = cells::separator(last);
        let width = split(last, separator).len();
        let is_data = |line: &str| {
            let cells = split(line, separator);
            has_content(line) && cells.len() > width / 2 && cells.iter().any(|c| is_number(c))
        };
        let mut data = lines(&text).filter(|(_, line)| is_data(line));
        let (first_line, first) = data.next().unwrap_or((last_line, last));
        // The first row may carry notes after its numbers.
        let (usual_line, usual) = data.next().unwrap_or((first_line, first));
        let width = split(usual, separator).len().min(split(first, separator).len());
        let above = lines(&text).take_while(|&(line, _)| line < first_line);
        let headings = above
            .map(|(_, line)| header::headings(line.trim_start_matches(['#', '%', '!']), separator))
            .filter(|headings| {
                (width - usize::from(first.ends_with(separator))..=width).contains(&headings.len())
            })
            .filter(|headings| !headings.iter().any(|h| rheplicant::unit(&h.text).is_ok()))
            .last()
            .unwrap_or_default();

        let rows = || lines(&text).filter(|&(line, text)| line >= first_line && is_row(text));
        let cells = rows().flat_map(|(_, row)| split(row, separator));
        let decimal_comma = separator != ',' && cells::has_decimal_comma(cells);
        let extent = |at| Extent {
            heading: headings.get(at).map(|heading: &super::columns::Heading| heading.text.clone()),
            finite: 0,
            range: [f64::NAN; 2],
        };
        let mut survey = Self { rows: 0, columns: (0..width).map(extent).collect() };
        for (line, row) in rows() {
            let cells = split(row, separator);
            if line > first_line {
                let model = if line > usual_line { usual_line } else { first_line };
                matrix::check_width(path, line, cells.len(), model, width)?;
            }
            survey.rows += 1;
            for (column, cell) in survey.columns.iter_mut().zip(cells) {
                if let Some(value) = cells::number(&cell, decimal_comma).filter(|v| v.is_finite()) {
                    column.finite += 1;
                    column.range = [column.range[0].min(value), column.range[1].max(value)];
                }
            }
        }
        Ok(survey)
    }
}
