//! A far field exported from CST as text.

use std::path::Path;

use rheplicant::Array;
use rheplicant_radio::{FileError, cut_short, read_text};

use super::header::{Header, Scale, titles};

/// A grid of a tenth of a degree takes about 1 GB.
const MAX_BYTES: u64 = 1 << 30;
/// Angles are matched as whole numbers of this part of a degree.
const STEP: f64 = 1e6;
const HALF_TURN: i64 = 180 * STEP as i64;

/// An antenna's power pattern at one frequency, on a grid of angles.
#[derive(Clone, Debug, PartialEq)]
pub struct FarField {
    theta: Vec<f64>,
    phi: Vec<f64>,
    power: Array,
    quantity: String,
    is_from_parts: bool,
}

struct Row {
    line: usize,
    angles: [i64; 2],
    /// From the total, and from the two polarisations.
    power: [f64; 2],
}

impl FarField {
    /// Reads an export. The header says which columns hold what, and each row is placed by its own
    /// angles. Theta may be signed or run to 360 degrees, and phi may hold both ends of the circle.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let path = path.as_ref();
        let text = read_text(path, MAX_BYTES)?;
        let (header, rows) = parse(path, &text)?;
        // Some programs write only the polarisations, and leave zeros for the total.
        let is_from_parts =
            header.total.1 != Scale::Decibels && rows.iter().all(|row| row.power[0] == 0.0);
        let power = |row: &Row| row.power[usize::from(is_from_parts)];
        if let Some(row) = rows.iter().find(|row| !(0.0..f64::INFINITY).contains(&power(row))) {
            let problem = "the power is negative or not finite; check the unit in the header";
            return Err(FileError::line(path, row.line, problem));
        }
        if rows.iter().all(|row| power(row) == 0.0) {
            return Err(FileError::file(path, "it has no rows with any power; export it again"));
        }
        let ([theta, phi], power) = place(path, &rows, power)?;
        Ok(Self { theta, phi, power, quantity: header.quantity, is_from_parts })
    }

    /// Whether the text has the header of an export.
    pub fn is_export(text: &str) -> bool {
        let is_total = |column: &(String, String)| column.0.starts_with("abs");
        text.split(['\n', '\r']).take(100).filter_map(titles).flatten().any(|c| is_total(&c))
    }

    /// The angles from the boresight, in degrees, rising.
    pub fn theta_deg(&self) -> &[f64] {
        &self.theta
    }

    /// The azimuths from the model's x axis, in degrees, rising from 0 to under 360.
    pub fn phi_deg(&self) -> &[f64] {
        &self.phi
    }

    /// Linear power, with a row for each theta and a column for each phi.
    pub fn power(&self) -> &Array {
        &self.power
    }

    /// The title and the unit of the column of totals, such as `Abs(Dir.)[dBi]`.
    pub fn quantity(&self) -> &str {
        &self.quantity
    }

    /// Whether that column was all zero, so that the power is the sum of the two polarisations.
    pub fn is_from_parts(&self) -> bool {
        self.is_from_parts
    }

    /// The lowest and the highest theta, in degrees.
    pub fn theta_range(&self) -> [f64; 2] {
        [self.theta[0], self.theta[self.theta.len() - 1]]
    }

    /// The power at these angles in degrees, interpolated bilinearly. It is zero outside the range
    /// of theta.
    pub fn at(&self, theta: f64, phi: f64) -> f64 {
        let [low, high] = self.theta_range();
        if !(low - 1e-9..=high + 1e-9).contains(&theta) {
            return 0.0;
        }
        let row = self.theta.partition_point(|&own| own <= theta).clamp(1, self.theta.len() - 1);
        let down = (theta - self.theta[row - 1]) / (self.theta[row] - self.theta[row - 1]);
        let phi = self.phi[0] + (phi - self.phi[0]).rem_euclid(360.0);
        let next = self.phi.partition_point(|&own| own <= phi).max(1);
        let end = self.phi.get(next).map_or(self.phi[0] + 360.0, |&end| end);
        let across = (phi - self.phi[next - 1]) / (end - self.phi[next - 1]);
        let along = |row| {
            self.power.at(row, next - 1) * (1.0 - across)
                + self.power.at(row, next % self.phi.len()) * across
        };
        along(row - 1) * (1.0 - down.clamp(0.0, 1.0)) + along(row) * down.clamp(0.0, 1.0)
    }
}

fn parse(path: &Path, text: &str) -> Result<(Header, Vec<Row>), FileError> {
    let mut lines = (1..).zip(text.split(if text.contains('\n') { '\n' } else { '\r' }));
    let missing = "it is not a CST far-field export, whose header starts `Theta [deg.] Phi [deg.]`";
    let (number, line, columns) = lines
        .find_map(|(number, line)| Some((number, line, titles(line)?)))
        .ok_or_else(|| FileError::file(path, missing))?;
    let header = Header::parse(line, &columns).map_err(|why| FileError::line(path, number, why))?;
    let (mut rows, mut cells, mut last) = (Vec::new(), Vec::new(), number);
    let separator = if header.has_commas { ',' } else { ';' };
    for (line, text) in lines {
        let fail = |problem: String| FileError::line(path, line, problem);
        cells.clear();
        if text.contains(separator) {
            cells.extend(text.split(separator).map(str::trim).filter(|cell| !cell.is_empty()));
        } else {
            cells.extend(text.split_ascii_whitespace());
        }
        let is_filler = |cell: &&str| cell.bytes().all(|byte| b"-\"".contains(&byte));
        if cells.iter().all(is_filler) || cells[0].starts_with('#') {
            continue;
        }
        if cells.len() != header.width {
            return Err(fail(format!(
                "it has {} values, where the header names {}; check that the file is whole",
                cells.len(),
                header.width
            )));
        }
        let value = |at: usize| {
            let cell = cells[at];
            let number = cell.parse().or_else(|_| cell.replace('"', "").replace(',', ".").parse());
            number.map_err(|_| fail(format!("`{cell:.40}` is not a number")))
        };
        let angle = |(at, unit): (usize, f64)| match value(at)? * unit {
            degrees @ -360.001..=360.001 => Ok((degrees * STEP).round() as i64),
            degrees => Err(fail(format!("the angle {degrees} is not within 360 degrees of zero"))),
        };
        let power = |(at, scale): (usize, Scale)| value(at).map(|value| scale.power(value));
        let total = power(header.total)?;
        let parts = match header.parts {
            Some([first, second]) if total == 0.0 => {
                let (first, second) = (power(first)?, power(second)?);
                // A negative magnitude is refused, so the other must not hide it.
                if first.min(second) < 0.0 { f64::NAN } else { first + second }
            }
            _ => 0.0,
        };
        let angles = [angle(header.angles[0])?, angle(header.angles[1])?];
        rows.push(Row { line, angles, power: [total, parts] });
        last = line;
    }
    cut_short(text).map_or(Ok((header, rows)), |why| Err(FileError::line(path, last, why)))
}

/// The cells that a row fills, each with a rank. The plainest spelling of a direction ranks first.
fn cells_of([theta, phi]: [i64; 2], is_signed: bool) -> impl Iterator<Item = ([i64; 2], u8)> {
    let turn = |angle: i64| angle.rem_euclid(2 * HALF_TURN);
    let is_flipped = !(0..=HALF_TURN).contains(&theta);
    let rank = 2 * u8::from(is_flipped) + u8::from(turn(phi) != phi);
    let cell = match turn(theta) {
        over if over > HALF_TURN => [2 * HALF_TURN - over, turn(phi + HALF_TURN)],
        theta => [theta, turn(phi)],
    };
    // A pole is written once for each cut through it, and serves both sides.
    let is_shared = is_signed && cell[0] % HALF_TURN == 0;
    let opposite = ([cell[0], turn(cell[1] + HALF_TURN)], rank + 4);
    std::iter::once((cell, rank)).chain(is_shared.then_some(opposite))
}

/// The distinct angles in degrees, and the power on their grid.
fn place(
    path: &Path,
    rows: &[Row],
    power: impl Fn(&Row) -> f64,
) -> Result<([Vec<f64>; 2], Array), FileError> {
    let is_signed = rows.iter().any(|row| !(0..=HALF_TURN).contains(&row.angles[0]));
    let cells =
        || rows.iter().flat_map(|row| cells_of(row.angles, is_signed).map(move |c| (row, c)));
    let axes = [0, 1].map(|axis| {
        let mut angles: Vec<_> = cells().map(|(_, (cell, _))| cell[axis]).collect();
        angles.sort_unstable();
        angles.dedup();
        angles
    });
    let degrees = axes.each_ref().map(|a| a.iter().map(|&a| a as f64 / STEP).collect::<Vec<_>>());
    let (shape @ [height, width], phi) = (axes.each_ref().map(Vec::len), &degrees[1]);
    let fail = |problem: String| {
        FileError::file(path, format!("{problem}; export the whole pattern on a regular grid"))
    };
    let widest = phi.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
    let narrowest = phi.windows(2).map(|pair| pair[1] - pair[0]).fold(360.0, f64::min);
    let closing = phi[0] + 360.0 - phi[width - 1];
    if height < 2 || width < 3 || height.saturating_mul(width) > 4 * rows.len() {
        return Err(fail(format!("{} rows hold {height} thetas and {width} phis", rows.len())));
    }
    // A cut file of signed thetas leaves two gaps, so the closing step alone does not show it.
    if closing > 1.5 * widest || (is_signed && widest.max(closing) > 1.5 * narrowest) {
        return Err(fail(format!("phi has a gap of {} degrees", widest.max(closing))));
    }
    let (mut values, mut ranks) = (vec![f64::NAN; height * width], vec![0_u8; height * width]);
    for (row, (cell, rank)) in cells() {
        let [down, across] = [0, 1].map(|axis| axes[axis].partition_point(|&a| a < cell[axis]));
        let (at, bit) = (down * width + across, 1 << rank);
        if ranks[at] & bit != 0 {
            let problem = "an earlier row has the same angles; keep one frequency in each file";
            return Err(FileError::line(path, row.line, problem));
        }
        if ranks[at] & (bit - 1) == 0 {
            values[at] = power(row);
        }
        ranks[at] |= bit;
    }
    if let Some(at) = ranks.iter().position(|&ranks| ranks == 0) {
        let (theta, phi) = (degrees[0][at / width], phi[at % width]);
        return Err(fail(format!("it has no row for theta {theta} and phi {phi}")));
    }
    Ok((degrees, Array::from_fn(shape, |down, across| values[down * width + across])))
}
