//! Bad input, with the place in the user's file that it came from.

use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use miette::{LabeledSpan, MietteDiagnostic, MietteHandlerOpts, NamedSource, ReportHandler};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

const BAD_INPUT: u8 = 2;
/// As shells report Ctrl-C.
const STOPPED: u8 = 130;

/// The text of an experiment file, or of one `--set` option.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
    /// What the paths in it are relative to.
    pub folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

#[derive(Debug)]
pub struct Failure {
    message: String,
    origin: Option<Origin>,
    code: u8,
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), origin: None, code: BAD_INPUT }
    }

    pub fn stopped(message: impl Display) -> Self {
        Self { code: STOPPED, ..Self::new(message) }
    }

    /// The exit status.
    pub fn code(&self) -> u8 {
        self.code
    }

    pub fn at(origin: &Origin, message: impl Display) -> Self {
        let before =
            &origin.source.text.as_bytes()[..origin.span.start.min(origin.source.text.len())];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        Self {
            message: format!("{}:{line}: {message}", origin.source.name),
            origin: Some(origin.clone()),
            code: BAD_INPUT,
        }
    }

    pub fn in_file(path: &Path, message: impl Display) -> Self {
        Self::new(format!("{}: {message}", path.display()))
    }

    pub fn on_line(path: &Path, line: usize, message: impl Display) -> Self {
        Self::new(format!("{}:{line}: {message}", path.display()))
    }

    pub fn report(self) {
        let mut text = format!("error: {}\n", self.message);
        // A snippet of a very long line would bury the message.
        let short = |origin: &Origin| {
            origin.span.len() < 400 && origin.source.text.lines().all(|line| line.len() < 400)
        };
        if let Some(Origin { source, span }) = self.origin.filter(short) {
            let diagnostic =
                MietteDiagnostic::new(self.message).with_label(LabeledSpan::underline(span));
            let report = miette::Report::new(diagnostic)
                .with_source_code(NamedSource::new(&source.name, source.text.clone()));
            let handler = MietteHandlerOpts::new().wrap_lines(false).force_graphical(true).build();
            text = std::fmt::from_fn(|f| handler.debug(report.as_ref(), f)).to_string();
        }
        // There is nowhere left to report a closed standard error.
        _ = std::io::stderr().write_all(text.as_bytes());
    }
}
