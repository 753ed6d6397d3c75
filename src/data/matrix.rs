//! Delimited text with no header.

use std::path::Path;

use rheplicant::Array;

use super::cells::{excerpt, has_content, has_decimal_comma, lines, number, separator, split};
use crate::failure::{Failure, Result};

/// A file of nothing but numbers and comments, with a row for each line.
pub fn read(path: &Path, text: &str) -> Result<Array> {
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
