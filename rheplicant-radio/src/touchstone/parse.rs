//! From the lines of a Touchstone file to a sweep.

use std::path::Path;

use num_complex::Complex64;

use super::header::{Format, Keywords, Kind, Options, Order, number};
use super::{NoisePoint, Touchstone, convert};
use crate::{FileError, cut_short};

#[derive(Clone, Copy, Default, PartialEq)]
enum Section {
    #[default]
    Header,
    Information,
    Network,
    Noise,
    End,
}

/// What has been read so far.
#[derive(Default)]
struct Parser {
    converts: bool,
    suffix_ports: Option<usize>,
    section: Section,
    /// Inside the `BEGIN` and `END` that a field logger puts around an analyser's reply.
    in_dump: bool,
    options: Option<Options>,
    /// Present in version 2.
    keywords: Option<Keywords>,
    ports: usize,
    places: Vec<[usize; 2]>,
    z0: Vec<Complex64>,
    /// The numbers of an unfinished record.
    record: Vec<f64>,
    /// The line on which each record begins.
    lines: Vec<usize>,
    freq: Vec<f64>,
    s: Vec<Complex64>,
    noise: Vec<NoisePoint>,
    /// The numbers of all `! Port Impedance` comments, and whether the last line was one.
    commented: Vec<f64>,
    in_impedances: bool,
    notices: Vec<String>,
}

pub(super) fn parse(text: &str, path: &Path, converts: bool) -> Result<Touchstone, FileError> {
    let suffix = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let suffix_ports = suffix.strip_prefix('s').and_then(|n| n.strip_suffix('p')?.parse().ok());
    let mut parser = Parser { converts, suffix_ports, ..Parser::default() };
    let mut count = 0;
    for line in text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')) {
        count += 1;
        parser.line(line, count).map_err(|problem| FileError::line(path, count, problem))?;
    }
    parser.check_end(text).map_err(|problem| FileError::line(path, count.max(1), problem))?;
    parser.finish(path)
}

impl Parser {
    fn line(&mut self, line: &str, at: usize) -> Result<(), String> {
        let (text, comment) = line.split_once('!').unwrap_or((line, ""));
        self.statement(text.trim(), at)?;
        self.comment(comment.trim(), at);
        Ok(())
    }

    fn statement(&mut self, text: &str, at: usize) -> Result<(), String> {
        if let Some((name, value)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let name = name.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
            return self.keyword(&name, value.trim());
        }
        match self.section {
            _ if text.is_empty() => {}
            Section::Information => {}
            Section::Header if text.eq_ignore_ascii_case("begin") => self.in_dump = true,
            _ if self.in_dump && text.eq_ignore_ascii_case("end") => {
                (self.in_dump, self.section) = (false, Section::End);
            }
            Section::End => return Err("there is more after the end; keep one sweep a file".into()),
            _ if text.starts_with('#') => self.option_line(&text[1..], at)?,
            Section::Header => match &mut self.keywords {
                Some(keywords) => keywords.extend_reference(text)?,
                None => {
                    self.begin_version_1(text)?;
                    self.numbers(text, at)?;
                }
            },
            Section::Network | Section::Noise => self.numbers(text, at)?,
        }
        Ok(())
    }

    fn option_line(&mut self, text: &str, at: usize) -> Result<(), String> {
        if self.section != Section::Header {
            return Err("an option line follows the data; keep one sweep a file".into());
        }
        if self.options.is_some() {
            // The standard lets the first count. Other units or formats leave that in doubt.
            let same = |first: &Options, second: &Options| {
                (first.unit, first.kind, first.format) == (second.unit, second.kind, second.format)
            };
            let second = Options::parse(text).ok();
            if self.options.as_ref().zip(second.as_ref()).is_some_and(|(a, b)| !same(a, b)) {
                return Err("this option line contradicts an earlier one; keep one".into());
            }
            self.notice(format!("line {at} is a second option line, and is ignored"));
        } else if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            // Digits alone are the length that an analyser sends before a transfer.
            let options = Options::parse(text)?;
            if text.is_empty() {
                self.notice("the option line is bare, which means GHz, S, MA and 50 ohms".into());
            }
            match options.kind {
                Kind::S => {}
                _ if self.converts => self.notice("Z or Y values were converted to S".into()),
                _ => return Err("it holds Z- or Y-parameters; use `read_converted`".into()),
            }
            self.options = Some(options);
        }
        Ok(())
    }

    fn keyword(&mut self, name: &str, value: &str) -> Result<(), String> {
        match (self.section, name, &mut self.keywords) {
            (Section::Information, "end information", _) => self.section = Section::Header,
            (Section::Information, ..) => {}
            (Section::Header, "version", None) if matches!(value, "2" | "2.0" | "2.1") => {
                self.keywords = Some(Keywords::default());
            }
            (.., None) => {
                return Err("keywords need `[Version] 2.0` or 2.1 on the first line".into());
            }
            (Section::Header, "begin information", _) => self.section = Section::Information,
            (Section::Header, "network data", Some(keywords)) if value.is_empty() => {
                let ((ports, order), reference) = (keywords.layout()?, keywords.reference.take());
                self.begin(ports, order, reference)?;
            }
            (Section::Header, _, Some(keywords)) => keywords.set(name, value)?,
            (Section::Network, "noise data", _) if value.is_empty() => {
                self.check_record()?;
                self.section = Section::Noise;
            }
            (Section::Network | Section::Noise, "end", _) => self.section = Section::End,
            _ => return Err(format!("[{name:.40}] cannot stand here; move or remove it")),
        }
        Ok(())
    }

    /// Field solvers give each point's port impedances in a comment after it, which may run on.
    fn comment(&mut self, text: &str, at: usize) {
        const TITLE: &str = "port impedance";
        let titled = text.get(..TITLE.len()).is_some_and(|start| start.eq_ignore_ascii_case(TITLE));
        if !titled && !self.in_impedances {
            return;
        }
        let words = text[if titled { TITLE.len() } else { 0 }..].split_whitespace();
        let values = words.map(number).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        self.in_impedances = self.section == Section::Network && !values.is_empty();
        if self.in_impedances {
            self.commented.extend(values);
        } else if titled {
            self.notice(format!("line {at} says `{text:.80}`; the option line's is used"));
        }
    }

    fn notice(&mut self, notice: String) {
        if self.notices.len() < 20 {
            self.notices.push(notice);
        }
    }

    fn begin_version_1(&mut self, first_row: &str) -> Result<(), String> {
        if self.options.is_none() {
            return Err(
                "this comes before any option line, such as `# MHz S RI R 50`; add one, or \
                        start a comment with `!`"
                    .into(),
            );
        }
        let count = first_row.split_whitespace().try_fold(0, |n, w| number(w).map(|_| n + 1))?;
        match (self.suffix_ports, count) {
            (Some(2), _) | (None, 9) => self.begin(2, Order::Columns, None),
            (Some(ports), _) => self.begin(ports, Order::Rows, None),
            (None, 3) => self.begin(1, Order::Rows, None),
            _ => Err(format!(
                "the row has {count} numbers, but one port takes 3 and two take 9; for more ports, \
                 end the file's name in .s3p, .s4p and so on"
            )),
        }
    }

    fn begin(
        &mut self,
        ports: usize,
        order: Order,
        z0: Option<Vec<Complex64>>,
    ) -> Result<(), String> {
        let options =
            self.options.as_ref().ok_or("the data come before any option line; add one")?;
        if !(1..=Touchstone::MAX_PORTS).contains(&ports) {
            return Err(format!(
                "it has {ports} ports; the limit is 1 to {}",
                Touchstone::MAX_PORTS
            ));
        }
        if let Some(named) = self.suffix_ports.filter(|&named| named != ports) {
            return Err(format!("it has {ports} port(s), but its name ends in .s{named}p"));
        }
        self.z0 = z0.unwrap_or_else(|| match options.z0[..] {
            [all] => vec![all; ports],
            _ => options.z0.clone(),
        });
        if self.z0.len() != ports {
            return Err(format!("there are {} impedances for {ports} port(s)", self.z0.len()));
        }
        if options.kind != Kind::S && self.z0.iter().any(|z0| z0.im != 0.0) {
            return Err("Z or Y values need a real reference impedance".into());
        }
        (self.ports, self.places, self.section) = (ports, order.places(ports), Section::Network);
        Ok(())
    }

    fn numbers(&mut self, text: &str, at: usize) -> Result<(), String> {
        let (due, version_1) = (1 + 2 * self.places.len(), self.keywords.is_none());
        let free = !version_1 && self.section == Section::Network;
        let before = self.record.len();
        for word in text.split_ascii_whitespace() {
            self.record.push(number(word)?);
            if self.record.len() == 1 {
                self.lines.push(at);
            } else if free && self.record.len() == due {
                self.point()?;
            } else if self.record.len() > due.max(9) {
                break;
            }
        }
        // In version 1, only a step back in frequency marks the noise block.
        let unit = self.options.as_ref().map_or(1.0, |options| options.unit);
        let steps_back = || self.freq.last().is_some_and(|&last| self.record[0] * unit <= last);
        if version_1 && self.ports == 2 && self.record.len() == 5 && steps_back() {
            self.section = Section::Noise;
        }
        let (found, ports) = (self.record.len(), self.ports);
        match self.section {
            _ if free => Ok(()),
            Section::Noise => self.noise_point(unit),
            _ if found == due => self.point(),
            // Beyond two ports a record runs over several lines, each ending on a whole pair.
            _ if ports > 2 && found < due && found % 2 == 1 => Ok(()),
            _ => Err(format!(
                "the row has {} numbers, but a point of {ports} port(s) takes {due}: a frequency \
                 and a pair for each parameter",
                before + text.split_ascii_whitespace().count()
            )),
        }
    }

    fn point(&mut self) -> Result<(), String> {
        let Some(options) = &self.options else { return Ok(()) };
        let (n, start, freq) = (self.ports, self.s.len(), self.record[0] * options.unit);
        if !(0.0..f64::INFINITY).contains(&freq) {
            return Err(format!("the frequency is {freq} Hz; it must be finite and not negative"));
        }
        self.s.resize(start + n * n, Complex64::ZERO);
        let matrix = &mut self.s[start..];
        for (&[i, j], pair) in self.places.iter().zip(self.record[1..].chunks_exact(2)) {
            if options.format == Format::MagnitudeAngle && pair[0] < 0.0 {
                return Err(format!("the magnitude is {}; is the format DB or RI?", pair[0]));
            }
            matrix[i * n + j] = options.format.value(pair[0], pair[1]);
            if self.places.len() < n * n {
                matrix[j * n + i] = matrix[i * n + j];
            }
        }
        if options.kind != Kind::S {
            // Version 1 writes them in units of the reference, version 2 in ohms or siemens.
            let sign = if options.kind == Kind::Z { 1.0 } else { -1.0 };
            let power = if self.keywords.is_some() { -0.5 * sign } else { 0.0 };
            let scaled = |i: usize, j: usize| {
                matrix[i * n + j] * (self.z0[i].re * self.z0[j].re).powf(power)
            };
            let s = convert::scattering(n, scaled).ok_or("this point has no S-parameters")?;
            matrix.iter_mut().zip(s).for_each(|(value, s)| *value = sign * s);
        }
        if !matrix.iter().all(|value| value.is_finite()) {
            return Err("a value is too large; is the format on the option line right?".into());
        }
        self.freq.push(freq);
        self.record.clear();
        Ok(())
    }

    fn noise_point(&mut self, unit: f64) -> Result<(), String> {
        let [freq, min_figure, magnitude, angle, resistance] = self.record[..] else {
            return Err("a row of the noise block takes 5 numbers".into());
        };
        let ohms = if self.keywords.is_some() { 1.0 } else { self.z0[0].re };
        let (freq, optimum) = (freq * unit, Format::MagnitudeAngle.value(magnitude, angle));
        self.noise.push(NoisePoint { freq, min_figure, optimum, resistance: resistance * ohms });
        self.record.clear();
        Ok(())
    }

    fn check_record(&self) -> Result<(), String> {
        let Some(line) = self.lines.last().filter(|_| !self.record.is_empty()) else {
            return Ok(());
        };
        Err(format!(
            "the point that begins on line {line} has {} of its {} numbers; the file is cut short, \
             or a number is missing",
            self.record.len(),
            1 + 2 * self.places.len()
        ))
    }

    /// Looks for every sign that the file was cut short.
    fn check_end(&mut self, text: &str) -> Result<(), String> {
        self.check_record()?;
        if self.freq.is_empty() {
            return Err("the file ends without any rows of data".into());
        }
        if self.in_dump {
            return Err("there is no END for its BEGIN, so the file is cut short".into());
        }
        if let Some(Keywords { points, noise_points, .. }) = self.keywords {
            let counts =
                [("", points, self.freq.len()), ("Noise ", noise_points, self.noise.len())];
            for (what, stated, found) in counts {
                if let Some(stated) = stated.filter(|&stated| stated != found) {
                    return Err(format!(
                        "[Number of {what}Frequencies] is {stated}, but the file has {found}"
                    ));
                }
            }
        }
        if let Some(problem) = cut_short(text) {
            return Err(problem);
        }
        let last = text.rsplit(['\n', '\r']).next().unwrap_or_default();
        if !last.contains('!') && last.ends_with(|c: char| c.is_ascii_digit() || c == '.') {
            self.notice("the last row has no line end; check that the file is whole".into());
        }
        Ok(())
    }

    fn finish(mut self, path: &Path) -> Result<Touchstone, FileError> {
        let (ports, points) = (self.ports, self.freq.len());
        if !self.commented.is_empty() {
            let pairs = self.commented.chunks_exact(2);
            self.z0 = pairs.map(|pair| Complex64::new(pair[0], pair[1])).collect();
            let usable = |z0: &Complex64| z0.re > 0.0 || z0.im != 0.0;
            if self.commented.len() != 2 * ports * points || !self.z0.iter().all(usable) {
                let problem = "its `Port Impedance` comments do not give one impedance for each \
                               port and point; export it again, renormalised to 50 ohms";
                return Err(FileError::file(path, problem));
            }
            self.notice("the reference impedances are those in its comments".into());
        }
        if let Some(first) = self.freq.windows(2).position(|pair| pair[0] >= pair[1]) {
            self.sort(first + 1).map_err(|(at, problem)| FileError::line(path, at, problem))?;
        }
        let Self { freq, s, z0, noise, notices, .. } = self;
        Ok(Touchstone { path: path.into(), ports, freq, s, z0, noise, notices })
    }

    /// Puts rows that strayed within the sweep back in order. `stray` is the first of them.
    fn sort(&mut self, stray: usize) -> Result<(), (usize, String)> {
        let mut order: Vec<usize> = (0..self.freq.len()).collect();
        order.sort_by(|&a, &b| self.freq[a].total_cmp(&self.freq[b]));
        if let Some(pair) = order.windows(2).find(|pair| self.freq[pair[0]] == self.freq[pair[1]]) {
            let problem = format!("the frequency repeats line {}; keep one", self.lines[pair[0]]);
            return Err((self.lines[pair[1]], problem));
        }
        let line = self.lines[stray];
        // A row beyond the sweep's ends is more likely a slip or a second sweep. And in version 2,
        // disorder may be a missing number that shifted the rest.
        if self.keywords.is_some() || order[0] != 0 || order[order.len() - 1] != order.len() - 1 {
            return Err((line, "the frequency falls here; put the rows in rising order".into()));
        }
        self.notice(format!("line {line} is out of frequency order, so the rows were sorted"));
        self.freq = order.iter().map(|&point| self.freq[point]).collect();
        for values in [&mut self.s, &mut self.z0].into_iter().filter(|v| v.len() > self.ports) {
            let rows: Vec<_> = values.chunks_exact(values.len() / order.len()).collect();
            *values = order.iter().flat_map(|&point| rows[point]).copied().collect();
        }
        Ok(())
    }
}
