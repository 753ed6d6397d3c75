//! A folder of exports, each named after its frequency.

use std::path::{Path, PathBuf};

use rheplicant_radio::FileError;

/// The files of `folder` whose names end in a frequency and then `suffix`, by rising frequency in
/// hertz. The frequency is in MHz unless a unit follows it: `Horn70.5.txt`, `horn_0.07GHz.txt`.
pub fn beam_files(
    folder: impl AsRef<Path>,
    suffix: &str,
) -> Result<Vec<(f64, PathBuf)>, FileError> {
    let folder = folder.as_ref();
    let fail = |problem: String| FileError::file(folder, problem);
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.map_err(|error| fail(format!("cannot list it: {error}; check the path")))?;
    let named = |entry: std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let stem = name.strip_suffix(&suffix.to_lowercase()).filter(|_| !name.starts_with('.'))?;
        Some((frequency(stem)?, entry.path()))
    };
    let mut files: Vec<_> = entries.into_iter().filter_map(named).collect();
    files.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    if let Some(pair) = files.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let [first, second] = [0, 1].map(|at| pair[at].1.file_name().unwrap_or_default().display());
        return Err(fail(format!("{first} and {second} name the same frequency; remove one")));
    }
    if files.is_empty() {
        return Err(fail(format!(
            "no name in it ends in a frequency, as Horn70.5{suffix} does; rename the files, or \
             list them with their frequencies"
        )));
    }
    Ok(files)
}

fn frequency(stem: &str) -> Option<f64> {
    let units = [("ghz", 9), ("mhz", 6), ("khz", 3), ("hz", 0), ("", 6)];
    let (rest, exponent) =
        units.iter().find_map(|&(unit, n)| Some((stem.strip_suffix(unit)?, n)))?;
    let rest = if rest.len() < stem.len() { rest.trim_end_matches([' ', '_']) } else { rest };
    let digits = |text: &str| text.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let start = match rest[..digits(rest)].strip_suffix(['.', ',']) {
        Some(whole) if digits(whole) < whole.len() => digits(whole),
        _ => digits(rest),
    };
    // The exponent goes into the text, so that each unit gives the very same number.
    format!("{}e{exponent}", rest[start..].replace(',', ".")).parse().ok()
}
