//! What the readers of files share: their error, and reading text.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A file that cannot be read, or cannot give what was asked of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum FileError {
    #[error("{}: {problem}", .path.display())]
    File { path: PathBuf, problem: String },
    #[error("{}:{line}: {problem}", .path.display())]
    Line { path: PathBuf, line: usize, problem: String },
    #[error("{}: `{name}` {problem}", .path.display())]
    Dataset { path: PathBuf, name: String, problem: String },
}

impl FileError {
    /// A problem with the whole file.
    pub fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }

    /// A problem on a line, counted from 1.
    pub fn line(path: &Path, line: usize, problem: impl Display) -> Self {
        Self::Line { path: path.into(), line, problem: problem.to_string() }
    }
}

/// The size of a regular file. Opening anything else, such as a pipe, could wait for ever.
pub fn size(path: &Path) -> Result<u64, FileError> {
    match std::fs::metadata(path) {
        Ok(metadata) if metadata.is_file() => Ok(metadata.len()),
        Ok(_) => Err(unreadable(path, "it is not a regular file")),
        Err(error) => Err(unreadable(path, error)),
    }
}

fn unreadable(path: &Path, error: impl Display) -> FileError {
    FileError::file(path, format!("cannot read it: {error}; check the path"))
}

/// The text of a file of at most `limit` bytes, in UTF-8 or as its byte-order mark says. Other
/// bytes become U+FFFD, which is harmless in a comment and is never part of a number.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    let size = size(path)?;
    if size > limit {
        let problem = format!("it has {size} bytes, and the limit is {limit}");
        return Err(FileError::file(path, format!("{problem}; keep large arrays in .npy files")));
    }
    let bytes = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(FileError::file(path, "it is binary where text is needed; save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Why rows of numbers seem to stop within their last number, if they do. Cutting `1.50e-02` to
/// `1.5` leaves a number, but not one in the fixed format of those above it.
pub fn cut_short(text: &str) -> Option<String> {
    let rows = text.rsplit(['\n', '\r']).take(100);
    let mut ends = rows.map(|row| {
        let data = row.split(['!', '#']).next()?.trim_end();
        data.rsplit([' ', '\t', ',', ';', '|'])
            .next()
            .filter(|word| word.contains(char::is_numeric))
    });
    let last = ends.next()?.filter(|last| text.ends_with(last))?;
    let tail = |word: &str| word.split_once('.').map_or(0, |(_, tail)| tail.len());
    let above: Vec<_> = ends.flatten().filter(|word| word.parse::<f64>().is_ok()).collect();
    let length = tail(above.get(1)?);
    // A writer that drops trailing zeros makes short numbers of its own.
    let padded = above.iter().any(|word| word.split(['e', 'E']).any(|part| part.ends_with('0')))
        || above.iter().all(|word| word.contains(['e', 'E']));
    (padded && tail(last) < length && above.iter().all(|word| tail(word) == length)).then(|| {
        format!(
            "the file ends in `{last:.40}`, which is shorter than the numbers above it, so it \
             seems cut short; if it is whole, end the line"
        )
    })
}
