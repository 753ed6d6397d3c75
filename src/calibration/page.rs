//! The `report.html` of a calibration.

use rheplicant_calibrate::{Calibrated, SPECTRA};
use rheplicant_infer::Summary;
use rheplicant_plot::{Band, Chart, Ink, Page, Quantity, Result};

use super::results::{Results, UNITS};

const SIZE: [u32; 2] = [400, 170];
const MAX_LOADS: usize = 16;
const MAX_CHOICES: usize = 8;

impl Results {
    pub fn page(&self, summary: &Summary) -> Result<Page> {
        let ((name, text), problems) = (self.night.document.sources(), self.problems());
        let headline = match problems.is_empty() {
            true => "The receiver is calibrated.",
            false => "The calibration failed its checks. Do not use these numbers.",
        };
        let reasons = [&problems[..], &self.overview(), &summary.notes].concat();
        let mut page = Page::new(&format!("Calibration of {name}")).verdict(
            problems.is_empty(),
            headline,
            &reasons,
        );
        if let Some(antenna) = &self.antenna {
            page = self.add_antenna(page, antenna)?;
        }
        let [solution, loads] = self.tables();
        page = page.section("Solution").table(&solution.cells());
        for ((name, unit), [mean, sd]) in SPECTRA.into_iter().zip(UNITS).zip(&self.spectra) {
            page = page.figure(
                self.banded(name, unit, mean, sd).draw()?,
                &format!("`{name}`, with its 90% band."),
            );
        }
        page = page.section("Loads").table(&loads.cells());
        for load in self.solution.loads.iter().take(MAX_LOADS) {
            let chart = self.chart("residual", "K").dots(self.freq(), &load.residuals, Ink::BLACK);
            let caption =
                format!("`{}`: its calibrated temperature less the stated one.", load.name);
            page = page.figure(chart.draw()?, &caption);
        }
        if let Some((_, best)) = self.solution.evidences.first() {
            let choices = self.solution.evidences.iter().take(MAX_CHOICES).map(|(terms, log)| {
                vec![terms.scale.to_string(), terms.waves.to_string(), format!("{:.1}", log - best)]
            });
            let header = ["scale and offset", "noise waves", "log evidence, less the best"];
            let table: Vec<_> =
                [header.map(String::from).into()].into_iter().chain(choices).collect();
            page = page.section("Number of terms").table(&table);
        }
        let page = page.section("Legendre coefficients").table(&summary.table().cells());
        Ok(page.section("Settings").preformatted(&text))
    }

    fn add_antenna(&self, page: Page, antenna: &Calibrated) -> Result<Page> {
        let spectrum = self.banded("temperature", "K", &antenna.temperature, &antenna.sigma);
        let parts = [
            ("noise", &antenna.noise),
            ("solution", &antenna.solution),
            ("thermometers", &antenna.thermometers),
        ];
        let mut errors = self.chart("standard deviation", "K");
        for (index, (name, sd)) in parts.into_iter().enumerate() {
            errors = errors.line(self.freq(), sd, Ink::series(index)).named(name);
        }
        Ok(page
            .section("Calibrated spectrum")
            .figure(spectrum.draw()?, "The antenna's temperature, with its 90% band.")
            .figure(errors.draw()?, "Its errors by cause. Only the noise averages down."))
    }

    fn chart(&self, name: &str, unit: &str) -> Chart {
        Chart::new(Quantity::new("frequency", "Hz"), Quantity::new(name, unit), SIZE)
    }

    fn banded(&self, name: &str, unit: &str, mean: &[f64], sd: &[f64]) -> Chart {
        let (Band { low, high, .. }, freq) = (Band::gaussian(mean, sd), self.freq());
        self.chart(name, unit).band(freq, &low, &high, Ink::BLUE).line(freq, mean, Ink::BLUE)
    }
}
