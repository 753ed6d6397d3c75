//! Joins a recording's spectra, switch log and thermistors, which each have their own clock.

use indexmap::IndexMap;
use rheplicant::{Dimension, Switch};

use super::layout::{
    ADC_PEAKS, BAND, LABEL, SETTLE, SWITCH_STATES, TIME_ZERO, UNITS, ZERO_CELSIUS,
};
use super::{Observation, RhinoFile};
use crate::FileError;
use crate::interpolate::{Outside, interpolate};

/// What a recording does not say about itself.
#[derive(Clone, Debug, Default)]
pub struct RhinoOptions {
    /// The hertz in one unit of the frequencies: 1e6 for MHz. The current layout needs it, unless
    /// the file is a simulation.
    pub freq_unit: Option<f64>,
    /// The dead time after each transition, in seconds. It is 5, or 0 for a simulation.
    pub settle: Option<f64>,
    /// New names for switch positions, by the names in the file.
    pub rename: IndexMap<String, String>,
    /// The thermistor column, from 0, of every position, by its new name. Several may share one.
    /// Without it no thermistor is read, unless the file labels its own.
    pub thermistors: Option<IndexMap<String, usize>>,
    /// Whether the thermistors are in kelvin, and not in Celsius.
    pub kelvin: bool,
}

impl RhinoFile {
    /// Reads the recording. A sample takes the last transition at or before it.
    pub fn observation(&self, options: &RhinoOptions) -> Result<Observation, FileError> {
        let (file, at) = (&self.file, &self.layout);
        if !file.exists(&at.waterfall) {
            return Err(file.error(&at.waterfall, "is missing, so this is not a RHINO recording"));
        }
        let [samples, channels] = file.shape(&at.waterfall)?;
        file.matches(&at.waterfall, channels, &at.freq)?;
        file.matches(&at.waterfall, samples, &at.time)?;
        let (freq, mut time) = (self.channels(options.freq_unit)?, file.rising(&at.time)?);
        let settle = options.settle.or(file.number_attribute(&at.switch_times, SETTLE));
        let settle = settle.unwrap_or(5.0);
        if !(0.0..f64::INFINITY).contains(&settle) {
            let problem = format!("the settling time is {settle} s; give one of 0 or more");
            return Err(FileError::file(&file.path, problem));
        }

        let transitions = self.transitions(&options.rename)?;
        let mut log: Vec<_> = transitions.iter().collect();
        log.sort_by(|a, b| a.0.total_cmp(&b.0));
        let dropped = time.partition_point(|&time| time < log[0].0);
        if dropped == samples {
            return Err(file.error(&at.switch_times, "begins after the last sample"));
        }
        time.drain(..dropped);
        let latest = |time: f64| log[log.partition_point(|entry| entry.0 <= time) - 1];
        let switch = Switch::new(time.iter().map(|&time| &latest(time).1));
        let settled = time.iter().map(|&time| time - latest(time).0 >= settle).collect();

        let [i, q] = ADC_PEAKS.map(|name| {
            let read = || {
                let mut peaks = file.list(name)?;
                file.matches(name, peaks.len(), &at.time).map(|()| peaks.split_off(dropped))
            };
            file.has(name).then(read).transpose()
        });
        Ok(Observation {
            thermistors: self.thermistors(options, &switch, &time)?,
            adc_peaks: [i?, q?],
            time_zero: file.number_attribute(&at.time, TIME_ZERO).unwrap_or(time[0]),
            local_epoch: at.tuning.as_ref().map(|_| self.epoch(&at.time).unwrap_or_default()),
            // The largest comes last, so that a refusal costs nothing.
            waterfall: file.rows(&at.waterfall, dropped)?,
            freq,
            time,
            switch,
            settled,
            transitions,
            dropped,
        })
    }

    fn epoch(&self, name: &str) -> Option<String> {
        self.file.text_attribute(name, "epoch")
    }

    fn own_unit(&self) -> Option<f64> {
        match self.file.text_attribute(&self.layout.freq, UNITS).map(|u| rheplicant::unit(&u)) {
            Some(Ok((size, Dimension::Frequency))) => Some(size),
            _ => self.layout.tuning.as_ref().map(|_| 1.0),
        }
    }

    /// For frequencies with no unit, the name and size of the one that puts them in the radio band.
    /// It is advice for the user: reading never assumes it.
    pub fn fitting_unit(&self) -> Option<(&'static str, f64)> {
        let fits = |&(_, size): &(_, f64)| self.channels(Some(size)).is_ok();
        [("Hz", 1.0), ("MHz", 1e6)].into_iter().find(fits).filter(|_| self.own_unit().is_none())
    }

    fn channels(&self, stated: Option<f64>) -> Result<Vec<f64>, FileError> {
        let (file, name) = (&self.file, &self.layout.freq);
        let freq = file.finite(name)?;
        let own = self.own_unit();
        let span = format!("runs from {} to {}", freq[0], freq[freq.len() - 1]);
        match stated.or(own) {
            None => Err(file.error(name, format!("{span} and has no unit; state Hz or MHz"))),
            Some(_) if own.zip(stated).is_some_and(|(own, stated)| own != stated) => {
                Err(file.error(name, "has a unit of its own, which differs; leave the unit out"))
            }
            Some(unit) if freq.iter().all(|value| BAND.contains(&(value * unit))) => {
                Ok(freq.iter().map(|value| value * unit).collect())
            }
            Some(unit) => Err(file.error(
                name,
                format!("{span}, which in units of {unit} Hz is not within 1 MHz to 10 GHz; check the unit"),
            )),
        }
    }

    fn transitions(
        &self,
        rename: &IndexMap<String, String>,
    ) -> Result<Vec<(f64, String)>, FileError> {
        let (file, name) = (&self.file, &self.layout.switch_times);
        let times = file.finite(name)?;
        let labels = if self.layout.tuning.is_some() {
            if self.epoch(name) != self.epoch(&self.layout.time) {
                return Err(file.error(name, "counts from another epoch than the samples"));
            }
            let label = |key: String| {
                let missing = || file.error(name, format!("lacks the attribute `{key}`"));
                file.text_attribute(name, &key).ok_or_else(missing)
            };
            (0..times.len())
                .map(|k| label(format!("switch_state_{k}")))
                .collect::<Result<_, _>>()?
        } else {
            file.texts(SWITCH_STATES)?
        };
        file.matches(SWITCH_STATES, labels.len(), name)?;
        let renamed = labels.into_iter().map(|label| rename.get(&label).cloned().unwrap_or(label));
        Ok(times.into_iter().zip(renamed).collect())
    }

    fn thermistors(
        &self,
        options: &RhinoOptions,
        switch: &Switch,
        time: &[f64],
    ) -> Result<IndexMap<String, Vec<f64>>, FileError> {
        let (file, name) = (&self.file, &self.layout.temperatures);
        let columns: Vec<(String, usize)> = match &options.thermistors {
            Some(columns) => {
                let column = |label: &str| match columns.get(label) {
                    Some(&column) => Ok((label.into(), column)),
                    None => Err(file.error(
                        name,
                        format!("has no column for `{label}`; give one for every switch position"),
                    )),
                };
                switch.names().map(column).collect::<Result<_, _>>()?
            }
            None => {
                let label = |column| {
                    let label = file.text_attribute(name, &format!("{LABEL}{column}"))?;
                    Some((options.rename.get(&label).cloned().unwrap_or(label), column))
                };
                (0..self.thermistor_count()).map_while(label).collect()
            }
        };
        if columns.is_empty() {
            return Ok(IndexMap::new());
        }
        let ([rows, count], clock) = (file.shape(name)?, &self.layout.temperature_times);
        file.matches(name, rows, clock)?;
        let (times, table) = (file.rising(clock)?, file.rows(name, 0)?);
        let offset = if options.kelvin { 0.0 } else { ZERO_CELSIUS };
        let series = |(label, column): (String, usize)| {
            if column >= count {
                let problem =
                    format!("has no column {column} for `{label}`; choose one under {count}");
                return Err(file.error(name, problem));
            }
            let kelvin = |row| table.at(row, column) + offset;
            // A failed reading is logged as -273 Celsius.
            if let Some(row) = (0..rows).find(|&row| !(1.0..f64::INFINITY).contains(&kelvin(row))) {
                let found = format!("is {} K in row {row} of column {column}", kelvin(row));
                return Err(file.error(name, format!("{found}; use another column for `{label}`")));
            }
            let outside = |Outside { target, overshoot }| {
                let problem = format!("misses the sample at {target} s by {overshoot} s");
                file.error(clock, format!("{problem}; read the recording without thermistors"))
            };
            Ok((label, interpolate(&times, kelvin, time).map_err(outside)?))
        };
        columns.into_iter().map(series).collect()
    }
}
