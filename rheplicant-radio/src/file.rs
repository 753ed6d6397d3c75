//! What the readers of files share: their error, and reading text.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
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
    pub(crate) fn file(path: &Path, problem: impl Display) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }

    pub(crate) fn line(path: &Path, line: usize, problem: impl Display) -> Self {
        Self::Line { path: path.into(), line, problem: problem.to_string() }
    }
}

/// The text of a file of at most `limit` bytes, in UTF-8 or as its byte-order mark says. Other
/// bytes become U+FFFD, which is harmless in a comment and is never part of a number.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    let failed = |error| FileError::file(path, format!("cannot read it: {error}"));
    let file = File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        bytes.reserve_exact(size as usize);
        // A pipe has no size to check beforehand.
        file.take(limit + 1).read_to_end(&mut bytes).map_err(failed)?;
    }
    if size.max(bytes.len() as u64) > limit {
        let problem = format!("it is over {} MiB, the limit for its kind of file", limit >> 20);
        return Err(FileError::file(path, problem));
    }
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if text.contains('\0') {
        return Err(FileError::file(path, "it is a binary file; give a text file, in UTF-8"));
    }
    Ok(text.into_owned())
}
