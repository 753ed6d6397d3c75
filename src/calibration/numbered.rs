//! Text tables whose columns are known by number, as calibration programs write them.

use std::path::{Path, PathBuf};

use crate::data::{lines, read_text};
use crate::failure::{Failure, Result};

const MAX_BYTES: u64 = 512 << 20;

pub struct Numbered {
    path: PathBuf,
    width: usize,
    /// The line of each row, counted from 1.
    lines: Vec<usize>,
    values: Vec<f64>,
    /// For each column, the first line and cell that is not a number.
    unread: Vec<Option<(usize, String)>>,
}

impl Numbered {
    /// Headings above the rows are skipped, `BEGIN` and `END` may enclose them, and the first row
    /// may carry extra cells.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_BYTES)?;
        let mut content: Vec<_> = lines(&text)
            .map(|(line, text)| (line, uncommented(text)))
            .filter(|(_, text)| !text.is_empty() && !text.starts_with(['%', '!']))
            .collect();
        let ended = content.pop_if(|(_, text)| *text == "END").is_some();
        if !ended && content.iter().any(|(_, text)| *text == "BEGIN") {
            return Err(Failure::in_file(
                path,
                "it has BEGIN but no END; check that it is complete",
            ));
        }
        let is_heading = |text: &str| text.starts_with(|c: char| c.is_alphabetic() || c == '"');
        let rows = &content[content.iter().take_while(|(_, text)| is_heading(text)).count()..];
        let &(model_line, model) = rows.get(1).ok_or_else(|| {
            Failure::in_file(path, "it has under two rows of numbers; check that it is complete")
        })?;
        // Commas separate cells only if nothing else does, since they may mark decimals.
        let spaced = model.split(',').any(|cell| cell.trim().contains(char::is_whitespace));
        let separator =
            [';', ','].into_iter().find(|&c| model.contains(c) && (c == ';' || !spaced));
        let split = |text: &'_ str, visit: &mut dyn FnMut(&str)| match separator {
            Some(separator) => text.split(separator).map(str::trim).for_each(visit),
            None => text.split_whitespace().for_each(visit),
        };
        let mut width = 0;
        split(model, &mut |_| width += 1);
        let (mut values, mut unread) = (Vec::new(), vec![None; width]);
        for (row, &(line, text)) in rows.iter().enumerate() {
            let mut count = 0;
            split(text, &mut |cell| {
                if count < width {
                    values.push(cell.parse().unwrap_or_else(|_| {
                        unread[count]
                            .get_or_insert_with(|| (line, cell.chars().take(40).collect()));
                        f64::NAN
                    }));
                }
                count += 1;
            });
            if count < width || (count > width && row > 0) {
                let problem =
                    format!("this row has {count} cells, but line {model_line} has {width}");
                let remedy = "complete it, or start it with # to skip it";
                return Err(Failure::on_line(path, line, format!("{problem}; {remedy}")));
            }
        }
        let lines = rows.iter().map(|row| row.0).collect();
        Ok(Self { path: path.into(), width, lines, values, unread })
    }

    /// Columns count from 1.
    pub fn column(&self, number: usize) -> Result<Vec<f64>> {
        match number.checked_sub(1).and_then(|at| self.unread.get(at)) {
            Some(None) => {
                Ok(self.values[number - 1..].iter().step_by(self.width).copied().collect())
            }
            Some(Some((line, cell))) => {
                let remedy = if cell.contains(',') { "use decimal points" } else { "correct it" };
                let problem = format!("`{}` is not a number; {remedy}", cell.escape_debug());
                Err(Failure::on_line(&self.path, *line, problem))
            }
            None => Err(Failure::in_file(
                &self.path,
                format!("it has columns 1 to {}, and no column {number}; correct that", self.width),
            )),
        }
    }

    /// A column that rises, times its `unit`.
    pub fn frequencies(&self, number: usize, unit: f64) -> Result<Vec<f64>> {
        let freq: Vec<_> = self.column(number)?.into_iter().map(|freq| freq * unit).collect();
        let rises = |at: usize| freq[at].is_finite() && (at == 0 || freq[at] > freq[at - 1]);
        match (0..freq.len()).find(|&at| !rises(at)) {
            Some(at) => Err(Failure::on_line(
                &self.path,
                self.lines[at],
                "the frequency is not above that of the row before; sort the rows, one for each channel",
            )),
            None => Ok(freq),
        }
    }
}

fn uncommented(line: &str) -> &str {
    let slashes =
        line.match_indices('/').map(|(at, _)| at).find(|&at| line[at..].starts_with("//"));
    line[..line.find('#').into_iter().chain(slashes).min().unwrap_or(line.len())].trim()
}
