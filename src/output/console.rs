//! What the command prints.

use std::fmt::Display;
use std::io::{self, Write};

use crate::ranks;

/// Prints to standard output. A reader that has gone away, as `head` does, is no error.
pub fn say(text: impl Display) {
    if ranks::is_first() {
        _ = writeln!(io::stdout(), "{text}");
    }
}
